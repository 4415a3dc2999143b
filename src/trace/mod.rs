//! What is traced, within which limits, and by which engine.

pub mod hardware;
