use std::{collections::BTreeSet, ffi::OsStr, fs, path::Path};

use nix::unistd::Pid;

/// The other processes whose executable has the file name of `name`.
pub fn processes_named(name: &OsStr) -> BTreeSet<Pid> {
    let wanted = Path::new(name).file_name();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let matching = entries.filter_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let executable = fs::read_link(entry.path().join("exe")).ok()?;
        (executable.file_name() == wanted && pid != Pid::this()).then_some(pid)
    });
    matching.collect()
}
