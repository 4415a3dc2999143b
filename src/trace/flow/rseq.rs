//! Finds restartable sequences (see rseq(2)) before they run.
//!
//! No software engine can record one. The kernel would not restart a translated copy, and would
//! restart a stepped one at every step.

use iced_x86::{Code, Instruction, Register};
use rustc_hash::FxHashSet;

use crate::process::Target;

pub const REASON: &str = "the program uses restartable sequences (rseq), which only Intel PT \
    hardware can trace; GLIBC_TUNABLES=glibc.pthread.rseq=0 turns most of them off";

/// The size and alignment of `struct rseq_cs`.
const DESCRIPTOR_SIZE: u64 = 32;
/// Generous bounds on a sequence's length, and on its distance from its announcement.
const NEARBY: u64 = 4096;

/// Holds for as long as no module comes or goes.
#[derive(Default)]
pub struct Search {
    /// Addresses that hold other data. Code takes the same few again and again.
    ruled_out: FxHashSet<u64>,
}

impl Search {
    /// Whether `instruction` takes the address of a descriptor for the code next to it. A thread
    /// stores that address just before it enters a sequence.
    pub fn is_announced_by(&mut self, target: &Target, instruction: &Instruction) -> bool {
        let address = match instruction.code() {
            Code::Lea_r64_m if instruction.memory_base() == Register::RIP => {
                instruction.memory_displacement64()
            }
            Code::Mov_rm64_imm32 => instruction.immediate(1),
            _ => return false,
        };
        let mut words = [[0; 8]; 4];
        if address < NEARBY
            || !address.is_multiple_of(DESCRIPTOR_SIZE)
            || self.ruled_out.contains(&address)
            || (target.read_exact(address, words.as_flattened_mut())).is_err()
        {
            return false;
        }
        let [version_and_flags, start, length, abort] = words.map(u64::from_le_bytes);
        // The version is 0 also before a descriptor is relocated or filled in.
        if version_and_flags as u32 != 0 {
            self.ruled_out.insert(address);
            return false;
        }
        start.abs_diff(instruction.ip()) < NEARBY
            && (1..NEARBY).contains(&length)
            && abort >= NEARBY
            && !(start..start + length).contains(&abort)
    }
}
