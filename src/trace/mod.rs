//! What is traced, within which limits, and by which engine.

mod backend;
mod error;
mod flow;
pub mod hardware;
mod settings;
mod software;
mod step;
mod tracer;
mod translate;

pub use backend::{CpuState, describe_engine};
pub use error::Error;
pub use settings::{EngineChoice, Options, ProcessOptions, Settings};
pub use tracer::{Data, State, Tracer};
