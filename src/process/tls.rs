//! Where glibc keeps thread-local variables (Drepper, "ELF Handling For Thread-Local Storage").

use super::{Error, Result, Target, Tid, x86_64};

/// The addresses of two of the descriptions that glibc keeps for debuggers. Each is three `u32`s,
/// of which the last is the offset of a field in `struct link_map`.
#[derive(Clone, Copy, Debug)]
pub struct TlsFields {
    pub module_id: u64,
    pub static_offset: u64,
}

impl TlsFields {
    pub const MODULE_ID: &str = "_thread_db_link_map_l_tls_modid";
    pub const STATIC_OFFSET: &str = "_thread_db_link_map_l_tls_offset";
}

impl Target {
    /// The start of a thread's block for the module with `link_map`; 0 means a static executable.
    pub fn tls_block(&self, tid: Tid, link_map: u64, fields: Option<TlsFields>) -> Result<u64> {
        let refusal = |why: &str| Error::Refused(format!("no thread-local storage: {why}"));
        let pointer = x86_64::thread_pointer(self.abi, &self.thread(tid)?.registers()?);
        if pointer == 0 {
            return Err(refusal("the thread has not set it up yet"));
        }
        let word = self.abi.word_size() as u64;
        // glibc marks what is missing with 0 or a small negative number.
        let is_real = |value: u64| value != 0 && value < (u64::MAX >> (64 - 8 * word)) - 1;
        let mut module = 1;
        if link_map != 0 {
            let fields = fields.ok_or_else(|| refusal("the C library does not describe it"))?;
            let field = |description: u64| {
                let mut offset = [0; 4];
                self.read_exact(description.wrapping_add(8), &mut offset)?;
                self.read_word(link_map.wrapping_add(u32::from_le_bytes(offset).into()))
            };
            match field(fields.static_offset)? {
                offset if is_real(offset) => return Ok(pointer.wrapping_sub(offset)),
                _ => module = field(fields.module_id)?,
            }
        }
        // The thread's vector has two words for each module, and its length before its start.
        let vector = self.read_word(pointer.wrapping_add(word))?;
        let block = match (1..=self.read_word(vector.wrapping_sub(2 * word))?).contains(&module) {
            true => self.read_word(vector.wrapping_add(module.wrapping_mul(2 * word)))?,
            false => 0,
        };
        let unused = || refusal("the thread has not used this module's yet");
        Some(block).filter(|&it| is_real(it)).ok_or_else(unused)
    }
}
