//! What a client's paths refer to.

use std::{
    env,
    ffi::OsStr,
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{self, Path, PathBuf},
};

use nix::{errno::Errno, unistd::User};

const MOST_COMPLETIONS: usize = 4096;

/// Each client has its own, so the process's stays as it is. That one is the default.
#[derive(Clone, Default)]
pub struct WorkingDirectory(PathBuf);

impl WorkingDirectory {
    pub fn path(&self) -> io::Result<PathBuf> {
        path::absolute(self.0.join("."))
    }

    pub fn change(&mut self, path: &Path) -> io::Result<()> {
        let path = self.resolve(path).canonicalize()?;
        if !path.is_dir() {
            return Err(Errno::ENOTDIR.into());
        }
        self.0 = path;
        Ok(())
    }

    /// Also expands `~` and `~USER`.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        let mut parts = path.iter();
        let home = match parts
            .next()
            .and_then(|first| first.to_str()?.strip_prefix('~'))
        {
            Some("") => env::home_dir(),
            Some(name) => User::from_name(name).ok().flatten().map(|user| user.dir),
            None => None,
        };
        home.map_or_else(|| self.0.join(path), |home| home.join(parts.as_path()))
    }

    /// The paths that begin with `start`, in order. Those of directories end in a slash.
    pub fn complete(&self, start: &Path, only_directories: bool) -> Vec<Vec<u8>> {
        let start = start.as_os_str().as_bytes();
        let (folder, stem) = start.split_at(memchr::memrchr(b'/', start).map_or(0, |it| it + 1));
        let listing = fs::read_dir(self.resolve(OsStr::from_bytes(folder).as_ref()).join("."));
        let matching = listing.into_iter().flatten().flatten().filter_map(|entry| {
            let name = entry.file_name();
            let rest = name.as_bytes().strip_prefix(stem)?;
            match entry.path().is_dir() {
                true => Some([start, rest, b"/"].concat()),
                false => (!only_directories).then(|| [start, rest].concat()),
            }
        });
        let mut paths: Vec<_> = matching.take(MOST_COMPLETIONS).collect();
        paths.sort();
        paths
    }
}
