//! Where the two debuggers give one packet different meanings.

/// What GDB calls each of Linux's signals 1 to 31. SIGSTKFLT is its "unknown signal".
const GDB_NUMBERS: [u8; 31] = [
    1, 2, 3, 4, 5, 6, 10, 8, 9, 30, 11, 31, 13, 14, 15, 143, 20, 19, 17, 18, 21, 22, 16, 24, 25,
    26, 27, 28, 23, 32, 12,
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Lldb,
    Gdb,
}

impl Dialect {
    /// Every GDB since 7.2 offers this feature whatever its settings, and no LLDB does.
    pub fn of_features(offered: &[String]) -> Self {
        match offered.iter().any(|feature| feature == "qRelocInsn+") {
            true => Self::Gdb,
            false => Self::Lldb,
        }
    }

    /// The number that stands for one of Linux's signals in packets.
    pub fn wire_signal(self, signal: i32) -> i32 {
        match (self, signal) {
            (Self::Gdb, 1..=31) => GDB_NUMBERS[signal as usize - 1].into(),
            (Self::Gdb, 32) => 77,
            (Self::Gdb, 33..=63) => signal + 12,
            (Self::Gdb, 64) => 78,
            _ => signal,
        }
    }

    /// `None` if Linux has no such signal.
    pub fn native_signal(self, wire: i32) -> Option<i32> {
        (1..=64).find(|&signal| self.wire_signal(signal) == wire)
    }
}
