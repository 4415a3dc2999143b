//! `/proc/PID/maps`. It is parsed as bytes because file names need not be UTF-8.

use std::{fmt, fs::File, mem, ops::Range, os::fd::AsRawFd, path::Path};

use nom::{
    IResult, Parser,
    bytes::complete::{tag, take, take_till1},
    character::complete::{hex_digit1, space0},
    combinator::map_opt,
    sequence::{separated_pair, terminated},
};

pub const PAGE_SIZE: u64 = 4096;

pub fn overlap<T: Ord>(a: &Range<T>, b: &Range<T>) -> bool {
    a.start < b.end && b.start < a.end
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Permissions {
    pub read: bool,
    pub write: bool,
    pub execute: bool,
}

impl Permissions {
    pub fn from_letters(letters: &[u8]) -> Self {
        Self {
            read: letters.contains(&b'r'),
            write: letters.contains(&b'w'),
            execute: letters.contains(&b'x'),
        }
    }
}

impl fmt::Display for Permissions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letters = [(self.read, "r"), (self.write, "w"), (self.execute, "x")];
        (letters.iter().filter(|it| it.0)).try_for_each(|it| f.write_str(it.1))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub range: Range<u64>,
    pub permissions: Permissions,
    pub shared: bool,
    pub file_offset: u64,
    /// A path, a label such as `[stack]`, or nothing.
    pub name: Vec<u8>,
}

pub fn parse(text: &[u8]) -> Vec<Region> {
    let lines = text.split(|&byte| byte == b'\n');
    lines
        .filter_map(|line| Some(region(line).ok()?.1))
        .collect()
}

/// The first region that ends after `address`, in a time that does not grow with their number.
/// `None` tells nothing: Linux before 6.11 cannot be asked, and no version finds `[vsyscall]`.
pub fn query(maps: &Path, address: u64) -> Option<Region> {
    let file = File::open(maps).ok()?;
    let mut name = [0u8; libc::PATH_MAX as usize];
    // SAFETY: it consists of integers.
    let mut query: libc::procmap_query = unsafe { mem::zeroed() };
    query.size = size_of_val(&query) as u64;
    query.query_flags = libc::PROCMAP_QUERY_COVERING_OR_NEXT_VMA.into();
    query.query_addr = address;
    query.vma_name_addr = name.as_mut_ptr().expose_provenance() as u64;
    query.vma_name_size = name.len() as u32;
    // SAFETY: the kernel writes only to `query` and `name`, within the sizes given.
    if unsafe { libc::ioctl(file.as_raw_fd(), libc::PROCMAP_QUERY, &raw mut query) } != 0 {
        return None;
    }
    let has = |flag: libc::c_uint| query.vma_flags & u64::from(flag) != 0;
    // Its size counts a final NUL, if there is a name at all.
    let name = name.get(..query.vma_name_size.saturating_sub(1) as usize)?;
    Some(Region {
        range: query.vma_start..query.vma_end,
        permissions: Permissions {
            read: has(libc::PROCMAP_QUERY_VMA_READABLE),
            write: has(libc::PROCMAP_QUERY_VMA_WRITABLE),
            execute: has(libc::PROCMAP_QUERY_VMA_EXECUTABLE),
        },
        shared: has(libc::PROCMAP_QUERY_VMA_SHARED),
        file_offset: query.vma_offset,
        // As in the list.
        name: Vec::from_iter(name.split(|&byte| byte == b'\n')).join(&b"\\012"[..]),
    })
}

fn hex(input: &[u8]) -> IResult<&[u8], u64> {
    let value = |digits| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    map_opt(hex_digit1, value).parse(input)
}

fn region(line: &[u8]) -> IResult<&[u8], Region> {
    let skipped = || terminated(take_till1(|byte| byte == b' '), space0);
    let (name, ((start, end), letters, file_offset, _device, _inode)) = (
        terminated(separated_pair(hex, tag("-"), hex), space0),
        terminated(take(4usize), space0),
        terminated(hex, space0),
        skipped(),
        skipped(),
    )
        .parse(line)?;
    let region = Region {
        range: start..end,
        permissions: Permissions::from_letters(letters),
        shared: letters.contains(&b's'),
        file_offset,
        name: name.to_vec(),
    };
    Ok((&[], region))
}

#[cfg(test)]
mod tests {
    use procfs::KernelVersion;

    use super::*;

    fn kernel_has_query() -> bool {
        KernelVersion::current().unwrap() >= KernelVersion::new(6, 11, 0)
    }

    #[test]
    fn a_query_finds_what_the_list_holds_wherever_the_kernel_can_be_asked() {
        let mut child = std::process::Command::new("sleep")
            .arg("60")
            .spawn()
            .unwrap();
        let pid = nix::unistd::Pid::from_raw(child.id() as i32);
        nix::sys::signal::kill(pid, nix::sys::signal::SIGSTOP).unwrap();
        nix::sys::wait::waitpid(pid, Some(nix::sys::wait::WaitPidFlag::WUNTRACED)).unwrap();
        let path = format!("/proc/{pid}/maps");
        let mut listed = parse(&std::fs::read(&path).unwrap());
        listed.retain(|region| region.name != b"[vsyscall]");
        let after = |address| query(path.as_ref(), address);
        let found = Vec::from_iter(std::iter::successors(after(0), |it| after(it.range.end)));
        child.kill().unwrap();
        child.wait().unwrap();

        if kernel_has_query() || !found.is_empty() {
            assert_eq!(found, listed);
        }
        assert!(listed.len() > 3);
    }

    #[test]
    fn a_query_agrees_with_the_list_on_a_shared_file_with_an_odd_name() {
        let file = tempfile::NamedTempFile::with_prefix("two\nlines").unwrap();
        file.as_file().set_len(3 * PAGE_SIZE).unwrap();
        let mut options = memmap2::MmapOptions::new();
        let shared = options.offset(PAGE_SIZE).map_raw(file.as_file()).unwrap();
        let path = Path::new("/proc/self/maps");
        let listed = parse(&std::fs::read(path).unwrap());

        // Other tests change the rest of this process's map.
        for address in [shared.as_ptr().addr() as u64, parse as *const () as u64] {
            let expected = listed
                .iter()
                .find(|it| it.range.contains(&address))
                .unwrap();
            match query(path, address) {
                Some(found) => assert_eq!(&found, expected),
                None => assert!(!kernel_has_query()),
            }
        }
    }

    #[test]
    fn names_keep_spaces_and_bytes_that_are_not_utf8() {
        let regions = parse(
            b"1000-3000 r-xp 00002000 fe:00 12      /a b/\xff.so\n3000-4000 rw-s 00000000 00:00 0 \n",
        );
        assert_eq!(regions.len(), 2);
        assert_eq!(regions[0].name, b"/a b/\xff.so");
        assert_eq!(regions[0].range, 0x1000..0x3000);
        assert_eq!(regions[0].file_offset, 0x2000);
        assert!(regions[0].permissions.execute && !regions[0].shared);
        assert!(regions[1].name.is_empty() && regions[1].shared);
    }
}
