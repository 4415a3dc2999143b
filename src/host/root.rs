//! The files of a process that has mounts of its own, as one in a container has.

use std::{
    fs, io,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, OpenHow, ResolveFlag, openat2},
};

pub struct Root(OwnedFd);

/// A path of ours that leads to a file below a [`Root`] for as long as this lives.
pub struct Route {
    pub path: PathBuf,
    _through: Option<OwnedFd>,
}

impl From<PathBuf> for Route {
    fn from(path: PathBuf) -> Self {
        let _through = None;
        Self { path, _through }
    }
}

impl Root {
    /// `None` if the process sees the same mounts as we do.
    pub fn of(pid: u32) -> io::Result<Option<Self>> {
        // A thread that has exited has none, and that may be the leader.
        let threads = fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
        let mounts = |thread: PathBuf| Some((thread.join("ns/mnt").read_link().ok()?, thread));
        let found = threads.map(|entry| entry.path()).find_map(mounts);
        let (theirs, thread) = found.ok_or(Errno::EACCES)?;
        if theirs == fs::read_link("/proc/self/ns/mnt")? {
            return Ok(None);
        }
        Ok(Some(Self(fs::File::open(thread.join("root"))?.into())))
    }

    /// Absolute links are followed from this root too, and one at the end only with `follow`.
    pub fn route(&self, path: &Path, follow: bool) -> io::Result<Route> {
        let open = |path: &Path| {
            let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC);
            openat2(&self.0, path, how.resolve(ResolveFlag::RESOLVE_IN_ROOT))
        };
        let route = |through: OwnedFd| Route {
            path: format!("/proc/self/fd/{}", through.as_raw_fd()).into(),
            _through: Some(through),
        };
        let whole = open(path).map(route);
        let (Some(folder), Some(name), false) =
            (path.parent(), path.file_name(), follow && whole.is_ok())
        else {
            return Ok(whole?);
        };
        let mut found = route(open(&Path::new("/").join(folder))?);
        found.path.push(name);
        // The kernel would look for a dangling link's target among our own files.
        match follow && found.path.is_symlink() {
            true => Ok(whole?),
            false => Ok(found),
        }
    }
}
