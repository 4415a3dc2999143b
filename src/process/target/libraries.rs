//! The dynamic linker's list of loaded objects, as `<link.h>` lays it out.

use object::elf::DT_DEBUG;

use crate::process::{Error, Result, Target};

/// Bounds every walk through memory that the program may have corrupted.
const MOST_ENTRIES: u64 = 1 << 16;

/// As many as glibc has.
const MOST_NAMESPACES: usize = 16;

#[derive(Debug)]
pub struct Library {
    pub path: Vec<u8>,
    pub link_map: u64,
    pub load_bias: u64,
    pub dynamic_section: u64,
    /// The address of the `r_debug` that lists it.
    pub namespace: u64,
}

#[derive(Debug, Default)]
pub struct LibraryList {
    pub main_link_map: Option<u64>,
    pub libraries: Vec<Library>,
}

impl Target {
    fn word_at(&self, base: u64, index: u64) -> Result<u64> {
        self.read_word(base.wrapping_add(index * self.abi.word_size() as u64))
    }

    pub fn auxiliary_value(&self, key: u64) -> Option<u64> {
        let vector = self.auxiliary_vector().ok()?;
        let value = |bytes: &[u8]| bytes.iter().rfold(0, |all, &it| all << 8 | u64::from(it));
        let words: Vec<u64> = vector.chunks(self.abi.word_size()).map(value).collect();
        let (entries, _) = words.as_chunks::<2>();
        Some(entries.iter().find(|entry| entry[0] == key)?[1])
    }

    /// Where the dynamic linker leaves the address of its `r_debug`.
    pub fn debug_pointer_address(&self) -> Result<u64> {
        let missing = || Error::Refused("the program has no dynamic linker interface".into());
        let dynamic = self.dynamic_section().ok_or_else(missing)?;
        for index in (0..MOST_ENTRIES).step_by(2) {
            match self.word_at(dynamic, index)? {
                0 => break,
                tag if tag == DT_DEBUG.0 as u64 => {
                    return Ok(dynamic + (index + 1) * self.abi.word_size() as u64);
                }
                _ => {}
            }
        }
        Err(missing())
    }

    fn dynamic_section(&self) -> Option<u64> {
        let table = self.auxiliary_value(libc::AT_PHDR)?;
        let count = self.auxiliary_value(libc::AT_PHNUM)?.min(MOST_ENTRIES);
        let size = self.auxiliary_value(libc::AT_PHENT)?;
        // In both ELF classes p_type comes first, and p_vaddr is the third word.
        let address_of = |wanted: u32| {
            let mut headers = (0..count).map(|index| table.wrapping_add(index.wrapping_mul(size)));
            let header =
                headers.find(|&at| self.word_at(at, 0).is_ok_and(|it| it as u32 == wanted))?;
            self.word_at(header, 2).ok()
        };
        let bias = address_of(libc::PT_PHDR).map_or(0, |linked| table.wrapping_sub(linked));
        Some(address_of(libc::PT_DYNAMIC)?.wrapping_add(bias))
    }

    pub fn libraries(&self) -> Result<LibraryList> {
        let debug = self.read_word(self.debug_pointer_address()?)?;
        if debug == 0 {
            return Err(Error::Refused("the dynamic linker has not run yet".into()));
        }
        let mut list = LibraryList::default();
        self.add_namespace(debug, &mut list)?;
        Ok(list)
    }

    /// Includes what `dlmopen` has loaded. The list is empty until the dynamic linker has run.
    pub fn libraries_of_all_namespaces(&self) -> Result<LibraryList> {
        let mut debug = self.read_word(self.debug_pointer_address()?)?;
        let mut list = LibraryList::default();
        for _ in 0..MOST_NAMESPACES {
            if debug == 0 {
                break;
            }
            self.add_namespace(debug, &mut list)?;
            let has_next = self.word_at(debug, 0)? as u32 >= 2;
            debug = if has_next { self.word_at(debug, 5)? } else { 0 };
        }
        Ok(list)
    }

    fn add_namespace(&self, debug: u64, list: &mut LibraryList) -> Result<()> {
        let (mut previous, mut link_map) = (0, self.word_at(debug, 1)?);
        // Checking the back links also rules out a cycle.
        while link_map != 0
            && self.word_at(link_map, 4)? == previous
            && (list.libraries.len() as u64) < MOST_ENTRIES
        {
            let path = self.read_path(self.word_at(link_map, 1)?);
            if list.main_link_map.is_none() {
                list.main_link_map = Some(link_map);
            } else if !path.is_empty() {
                list.libraries.push(Library {
                    path,
                    link_map,
                    load_bias: self.word_at(link_map, 0)?,
                    dynamic_section: self.word_at(link_map, 2)?,
                    namespace: debug,
                });
            }
            (previous, link_map) = (link_map, self.word_at(link_map, 3)?);
        }
        Ok(())
    }
}
