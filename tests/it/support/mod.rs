//! What the tests drive the server with and judge it by. None of it uses the crate's own code.

mod client;
mod debugging;
mod engine;
mod history;
pub mod libipt;
mod lldb;
mod process;
mod program;
mod registers;
mod scenario;
mod server;
mod stepper;
mod stop;
mod tracing;

use std::time::{Duration, Instant};

pub use client::{Client, frame};
pub use debugging::Register;
pub use engine::Engine;
pub use history::{assert_same_history, region_of};
pub use lldb::Lldb;
pub use process::Process;
pub use program::{Build, Invocation, Program};
pub use registers::Registers;
pub use scenario::at_main;
pub use server::Server;
pub use stepper::{step_from_start, step_region, step_regions};
pub use stop::Stop;
pub use tracing::ROOMY_TRACE;

/// Turns a hang into a failure. No passing test comes near it.
const PATIENCE: Duration = Duration::from_secs(120);

fn hex_number(text: &str) -> u64 {
    u64::from_str_radix(text.trim_start_matches("0x"), 16)
        .unwrap_or_else(|_| panic!("{text:?} is no hex number"))
}

/// The thread in `TID` or `pPID.TID`.
pub fn thread_id(text: &str) -> u64 {
    hex_number(text.split_once('.').map_or(text, |(_, tid)| tid))
}

/// For what no event announces, such as the state of a process.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "waited in vain until {what}");
        std::thread::sleep(Duration::from_micros(200));
    }
}

pub fn online_cpus() -> usize {
    let count = nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN);
    count.unwrap().unwrap() as usize
}

fn hex_bytes(text: &str) -> Vec<u8> {
    const_hex::decode(text).unwrap_or_else(|_| panic!("{text:?} is no hex string"))
}
