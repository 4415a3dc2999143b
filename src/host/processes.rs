use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use nix::unistd::Pid;
use procfs::{FromRead, process::Status};

use crate::process::x86_64::Abi;

fn other_pids() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let this = Pid::this();
    pids.map(Pid::from_raw).filter(move |&pid| pid != this)
}

fn executable_link(pid: Pid) -> String {
    format!("/proc/{pid}/exe")
}

/// The other processes whose executable has the file name of `name`.
pub fn processes_named(name: &OsStr) -> BTreeSet<Pid> {
    let wanted = Path::new(name).file_name();
    let is_named = |&pid: &Pid| {
        fs::read_link(executable_link(pid)).is_ok_and(|path| path.file_name() == wanted)
    };
    other_pids().filter(is_named).collect()
}

/// A line of a process list.
pub struct ProcessEntry {
    pub status: Status,
    pub executable: PathBuf,
    pub arguments: Vec<Vec<u8>>,
    /// Unknown for other users' processes.
    pub abi: Option<Abi>,
}

impl ProcessEntry {
    /// `None` also for a zombie or a kernel thread.
    pub fn of(pid: Pid) -> Option<Self> {
        // The name in there need not be UTF-8.
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = Status::from_read(String::from_utf8_lossy(&status).as_bytes()).ok()?;
        let line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        let words = line
            .strip_suffix(b"\0")
            .unwrap_or(&line)
            .split(|&byte| byte == 0);
        let arguments: Vec<_> = words.map(<[u8]>::to_vec).collect();
        let (executable, abi) = match fs::read_link(executable_link(pid)) {
            Ok(path) => (path, Some(Abi::of_executable(executable_link(pid)))),
            Err(_) if line.is_empty() => return None,
            Err(_) => (OsStr::from_bytes(arguments.first()?).into(), None),
        };
        Some(Self {
            status,
            executable,
            arguments,
            abi,
        })
    }

    /// Every process but this one that no debugger holds.
    pub fn untraced() -> impl Iterator<Item = Self> {
        (other_pids().filter_map(Self::of)).filter(|entry| entry.status.tracerpid == 0)
    }
}
