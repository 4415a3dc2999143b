//! Recordings: making, reading and showing them.
