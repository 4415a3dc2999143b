use std::ffi::OsString;

use nix::sys::utsname::uname;

pub struct Machine {
    pub hostname: OsString,
    pub kernel_release: OsString,
    pub kernel_build: OsString,
}

impl Machine {
    pub fn this() -> nix::Result<Self> {
        let names = uname()?;
        Ok(Self {
            hostname: names.nodename().into(),
            kernel_release: names.release().into(),
            kernel_build: names.version().into(),
        })
    }

    /// The numbers that the kernel's release begins with, such as `6.1.0`.
    pub fn kernel_version(&self) -> String {
        let release = self.kernel_release.to_string_lossy();
        let version = release
            .split(|it: char| !it.is_ascii_digit() && it != '.')
            .next();
        let numbers = version.unwrap_or_default().split_terminator('.').take(3);
        numbers.collect::<Vec<_>>().join(".")
    }
}
