//! The machine that the server runs on: its description, processes and files.

mod machine;
mod processes;

pub use machine::Machine;
pub use processes::processes_named;
