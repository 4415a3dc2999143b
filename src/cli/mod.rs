//! Command lines.

mod arguments;
mod logging;
mod serve;

use std::process::ExitCode;

use clap::Parser;

use self::arguments::{Arguments, Command};

pub fn run() -> ExitCode {
    let arguments = Arguments::parse();
    let outcome = match arguments.command {
        Some(Command::Doctor) => return crate::doctor::run(),
        Some(Command::Gdbserver(server)) => serve::run(server),
        None => serve::run(arguments.server),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("tracestub: {error:#}");
        ExitCode::FAILURE
    })
}
