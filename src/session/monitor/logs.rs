//! The `set` commands, with which gdbserver's users turn its log on and off.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::{protocol::Failure, session::Outcome};

pub const HELP: &str = "\
set debug 0|1                  Log what the server does
set remote-debug 0|1           Log every packet
set debug-format all|none      Whether lines of the log have a time
";

/// What the user has asked for since the server started.
pub struct LogSwitches {
    pub everything: AtomicBool,
    pub packets: AtomicBool,
    pub times: AtomicBool,
}

pub static LOG_SWITCHES: LogSwitches = LogSwitches {
    everything: AtomicBool::new(false),
    packets: AtomicBool::new(false),
    times: AtomicBool::new(true),
};

pub fn set(line: &str) -> Outcome<String> {
    let usage = || Failure::new(format_args!("the settings are:\n{}", HELP.trim_end()));
    let (name, value) = line.split_once(' ').ok_or_else(usage)?;
    let (switch, subject) = match name {
        "debug" => (&LOG_SWITCHES.everything, "Debug output"),
        "remote-debug" => (&LOG_SWITCHES.packets, "Protocol debug output"),
        "debug-format" => (&LOG_SWITCHES.times, "All extra debug format options"),
        _ => return Err(usage()),
    };
    let (on, state) = match value.trim() {
        "1" | "on" | "all" => (true, "enabled"),
        "0" | "off" | "none" => (false, "disabled"),
        _ => return Err(usage()),
    };
    switch.store(on, Relaxed);
    Ok(format!("{subject} {state}.\n"))
}
