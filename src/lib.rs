//! A gdb-remote debug server that serves Intel PT traces on any x86-64 Linux machine.
//!
//! Each module uses only those below it:
//!
//! - [`cli`] turns a command line into a running server, or into the [`doctor`]'s report.
//! - [`session`] holds one client's conversation.
//! - [`transport`] moves bytes, and [`protocol`] gives them meaning.
//! - [`recording`] saves traces with their modules, and turns them into calls and timelines.
//! - [`host`] knows the machine's files and processes.
//! - [`trace`] records threads, in the format of [`pt`].
//! - [`process`] controls programs through ptrace.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("tracestub runs on x86-64 Linux only");

pub mod cli;
pub mod doctor;
pub mod host;
pub mod process;
pub mod protocol;
pub mod pt;
pub mod recording;
pub mod session;
pub mod trace;
pub mod transport;
