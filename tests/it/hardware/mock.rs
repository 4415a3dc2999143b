//! Machines with and without Intel PT, made up in private mount namespaces.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use nix::unistd::geteuid;
use tempfile::TempDir;

use super::strace::{self, Fields};
use crate::support::{Client, Process, wait_until};

pub const NO_PMU: &str = "mount -t tmpfs none /sys/bus/event_source/devices";

pub const INTEL_PT: &str = "
    mount -t tmpfs none /sys/bus/event_source/devices
    mkdir /sys/bus/event_source/devices/intel_pt
    cd /sys/bus/event_source/devices/intel_pt
    mkdir format caps
    echo $((0x7777)) >type
    echo config:10 >format/tsc
    echo config:24-27 >format/psb_period
    echo 1 >caps/psb_cyc
    echo 3f >caps/psb_periods
";

/// Runs the arguments that are still to be added, with a sysfs that this script has set up.
pub fn with_sysfs(script: &str) -> Command {
    let mut command = Command::new("unshare");
    command.arg(if geteuid().is_root() { "-m" } else { "-Urm" });
    command.args(["sh", "-ec", &format!("{script}\nexec \"$@\""), "sh"]);
    command
}

/// Builds the library that makes every perf event seem to open, and returns its `LD_PRELOAD=`.
pub fn preload_mock(folder: &TempDir) -> String {
    let library = folder.path().join("mock_pmu.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/hardware/mock_pmu.c");
    let mut compiler = Command::new("gcc");
    Process::spawn(
        compiler
            .args(["-shared", "-fPIC", source, "-o"])
            .arg(&library),
    )
    .output();
    format!("LD_PRELOAD={}", library.display())
}

/// A server that debugs `/bin/true` under strace, on a machine that seems to have Intel PT.
pub struct MockMachine {
    pub client: Client,
    strace: Process,
    folder: TempDir,
}

impl MockMachine {
    pub fn serve(server: &str, engine: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let strace = Process::spawn(
            with_sysfs(INTEL_PT)
                // Without -f, strace leaves the server's children for it to trace.
                .args(["strace", "-vy", "-e", "trace=perf_event_open,mmap", "-o"])
                .arg(folder.path().join("strace.log"))
                .args(["-E", &preload_mock(&folder), server, "gdbserver"])
                .args(["--reverse-connect", &address, "--", "/bin/true"])
                .env("TRACESTUB_TRACE_ENGINE", engine),
        );
        listener.set_nonblocking(true).unwrap();
        let mut connection = None;
        wait_until("the server connects", || {
            connection = listener.accept().ok();
            connection.is_some()
        });
        let mut client = Client::over(connection.unwrap().0);
        client.handshake();
        Self {
            client,
            strace,
            folder,
        }
    }

    /// Every perf event that the server opened.
    pub fn finish(mut self) -> Vec<Fields> {
        // Losing its client makes a server kill the program and exit, and strace finish its log.
        drop(self.client);
        self.strace.finish();
        strace::parse(&fs::read_to_string(self.folder.path().join("strace.log")).unwrap())
    }
}
