use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use nix::{errno::Errno, unistd::Pid};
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

/// Where the executable is, or was before it was deleted or replaced by a new build.
fn executable_of(pid: Pid) -> io::Result<PathBuf> {
    let path = fs::read_link(executable_link(pid))?;
    let former = path.as_os_str().as_bytes().strip_suffix(b" (deleted)");
    let former = former.filter(|_| !path.exists()).map(OsStr::from_bytes);
    Ok(former.map_or_else(|| path.clone(), PathBuf::from))
}

/// The other processes whose executable has the file name of `name`.
pub fn processes_named(name: &OsStr) -> BTreeSet<Pid> {
    let wanted = Path::new(name).file_name();
    let is_named = |&pid: &Pid| executable_of(pid).is_ok_and(|path| path.file_name() == wanted);
    other_pids().filter(is_named).collect()
}

pub fn only_process_named(name: &OsStr) -> io::Result<Pid> {
    let (pids, name) = (Vec::from_iter(processes_named(name)), name.display());
    Err(io::Error::other(match pids[..] {
        [pid] => return Ok(pid),
        [] => format!("no process that you may debug is named '{name}'; start it first"),
        _ => {
            let pids: Vec<_> = pids.iter().map(Pid::to_string).collect();
            let pids = pids.join(", ");
            format!("several processes are named '{name}'; attach to one by its id: {pids}")
        }
    }))
}

/// nix's `kill` knows no real-time signals.
pub fn send_signal(pid: Pid, signal: i32) -> nix::Result<()> {
    // SAFETY: takes no pointer.
    Errno::result(unsafe { libc::kill(pid.as_raw(), signal) }).map(drop)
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
        let (executable, abi) = match executable_of(pid) {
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

    /// Every process but this one.
    pub fn all() -> impl Iterator<Item = Self> {
        other_pids().filter_map(Self::of)
    }

    /// Every process but this one that no debugger holds.
    pub fn untraced() -> impl Iterator<Item = Self> {
        Self::all().filter(|entry| entry.status.tracerpid == 0)
    }
}
