use std::{ffi::OsString, path::PathBuf};

use clap::{Args, Parser, Subcommand};

use crate::trace::{self, EngineChoice};

/// A debug server for LLDB that can tell how the program got where it is.
#[derive(Parser)]
#[command(
    version,
    args_conflicts_with_subcommands = true,
    arg_required_else_help = true
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Subcommand)]
pub enum Command {
    /// The same server under the name that lldb-server gives it
    #[command(alias = "g")]
    Gdbserver(Server),
    /// Say what this machine allows, and how to fix each lack
    Doctor,
}

#[derive(Args)]
pub struct Server {
    /// Where to listen, as [HOST]:PORT. With no host, on loopback only
    pub address: Option<String>,
    /// The program to start, and its arguments
    #[arg(trailing_var_arg = true, value_name = "PROGRAM")]
    pub program: Vec<OsString>,
    /// Debug a running process
    #[arg(long, value_name = "PID", conflicts_with = "program")]
    pub attach: Option<i32>,
    /// Connect to the address instead of listening on it
    #[arg(long)]
    pub reverse_connect: bool,
    /// Talk over this open descriptor
    #[arg(long, value_name = "NUMBER")]
    pub fd: Option<i32>,
    /// Run in a session of its own
    #[arg(long, short = 'S')]
    pub setsid: bool,
    #[arg(long, hide = true)]
    pub native_regs: bool,
    #[command(flatten)]
    pub trace: Trace,
    #[command(flatten)]
    pub log: Log,
}

#[derive(Args)]
#[command(next_help_heading = "Tracing")]
pub struct Trace {
    /// How control flow is recorded
    #[arg(
        long,
        env = "TRACESTUB_TRACE_ENGINE",
        value_enum,
        default_value_t,
        value_name = "ENGINE"
    )]
    trace_engine: EngineChoice,
    /// Trace every thread from the start, without waiting to be asked
    #[arg(long, env = "TRACESTUB_TRACE", value_parser = clap::builder::BoolishValueParser::new())]
    trace: bool,
    /// The size of each thread's trace with --trace, in KiB; a power of two
    #[arg(long, env = "TRACESTUB_TRACE_SIZE", default_value_t = 64, value_name = "KIB", value_parser = trace_size)]
    trace_size: u64,
    /// How much translated code is kept, in MiB
    #[arg(
        long,
        env = "TRACESTUB_CODE_CACHE",
        default_value_t = 256,
        value_name = "MIB"
    )]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=512))]
    code_cache: u16,
}

fn trace_size(text: &str) -> anyhow::Result<u64> {
    let kibibytes: u32 = text.parse()?;
    let size = u64::from(kibibytes) << 10;
    trace::Options {
        size,
        ..trace::Options::SMALLEST
    }
    .check_size()?;
    Ok(kibibytes.into())
}

impl Trace {
    pub fn settings(&self) -> trace::Settings {
        let options = trace::Options {
            size: self.trace_size << 10,
            ..trace::Options::SMALLEST
        };
        trace::Settings {
            engine: self.trace_engine,
            code_cache_size: usize::from(self.code_cache) << 20,
            from_start: self.trace.then_some(options),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Logging")]
pub struct Log {
    /// What to log: a level such as `debug`, or `tracestub::packets=debug` for the packets alone
    #[arg(
        long = "log",
        env = "TRACESTUB_LOG",
        default_value = "warn",
        value_name = "FILTER"
    )]
    pub filter: tracing_subscriber::filter::Targets,
    /// Log to this file instead of standard error
    #[arg(long = "log-file", value_name = "PATH")]
    pub file: Option<PathBuf>,
    /// lldb-server's way to ask for a log; any value means `--log debug`
    #[arg(long = "log-channels", hide = true)]
    pub channels: Option<String>,
    #[arg(long = "log-flags", hide = true)]
    pub flags: Option<String>,
}
