//! Command lines.

mod announce;
mod arguments;
mod logging;
mod platform;
mod recordings;
mod runtime;
mod serve;

use std::process::ExitCode;

use self::{
    arguments::{Arguments, Command},
    serve::Form,
};

pub fn run() -> ExitCode {
    let arguments = Arguments::read();
    let outcome = match arguments.command {
        Some(Command::Doctor) => return crate::doctor::run(),
        Some(Command::Gdbserver(server)) => serve::run(&server, Form::LldbServer),
        Some(Command::Platform(platform)) => platform::run(&platform),
        Some(Command::Recordings(command)) => recordings::run(command),
        None => serve::run(&arguments.server, Form::Everyday),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("tracestub: {error:#}");
        ExitCode::FAILURE
    })
}
