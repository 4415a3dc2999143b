//! GDB's agent bytecode, compiled and evaluated as a breakpoint's condition.

#![no_main]

use tracestub::process::{Condition, Machine};

const REGISTERS: usize = 24;

/// Counts the reads. No instruction may run twice, so there are no more than there are bytes.
struct Watched(usize);

impl Machine for Watched {
    fn register(&mut self, number: usize) -> Option<u64> {
        assert!(number < REGISTERS);
        self.0 += 1;
        Some([0, 1, u64::MAX, 1 << 63][number % 4])
    }

    fn memory(&mut self, address: u64, size: usize) -> Option<u64> {
        std::assert_matches!(size, 1 | 2 | 4 | 8);
        self.0 += 1;
        (address != 0).then_some(!address)
    }
}

libfuzzer_sys::fuzz_target!(|bytecode: &[u8]| {
    if let Ok(condition) = Condition::compile(&[bytecode.to_vec()], REGISTERS) {
        let mut machine = Watched(0);
        condition.holds(&mut machine);
        assert!(machine.0 <= bytecode.len());
    }
});
