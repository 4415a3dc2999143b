//! A made-up program, and a CPU that wanders through it and traces itself as hardware does.

use proptest::prelude::Rng as _;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::packets::{Kind, encode};

/// Just below a 4 GiB border, so that addresses need every kind of compression.
pub const BASE: u64 = 0x7fff_ffff_0000 - (1 << 32) + 0xf000;
pub const CODE_SIZE: usize = 2 * 4096;
const SLOT: usize = 32;
const SLOTS: usize = CODE_SIZE / SLOT;

const MODE_64_BIT: [u64; 2] = [1 << 32, 0];
const MODE_TSX: u64 = 0x20;
const IN_TRANSACTION: u64 = 1 << 32;
const ABORTED: u64 = 2 << 32;

#[derive(Clone, Copy)]
enum Operation {
    Plain,
    Ptwrite,
    Conditional(u64),
    Jump(u64),
    Call(u64),
    IndirectJump,
    IndirectCall,
    Return,
    SystemCall,
}

pub struct Machine {
    random: TestRng,
    pub code: Vec<u8>,
    /// By offset, with each instruction's length.
    operations: Vec<Option<(Operation, u64)>>,
    pub trace: Vec<u8>,
    pub executed: Vec<u64>,
    pub overflows: usize,
    pc: u64,
    last_ip: u64,
    time: u64,
    in_transaction: bool,
    outcomes: Vec<bool>,
    /// Targets that wait until the outcomes have been written.
    deferred: Vec<u64>,
    returns: Vec<u64>,
}

impl Machine {
    pub fn run(seed: u8, steps: usize) -> Self {
        let mut machine = Self {
            random: TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]),
            code: Vec::new(),
            operations: vec![None; CODE_SIZE],
            trace: Vec::new(),
            executed: Vec::new(),
            overflows: 0,
            pc: BASE,
            last_ip: 0,
            time: 1,
            in_transaction: false,
            outcomes: Vec::new(),
            deferred: Vec::new(),
            returns: Vec::new(),
        };
        (0..SLOTS).for_each(|slot| machine.write_slot(slot));
        machine.synchronize(true);
        (0..steps).for_each(|_| machine.step());
        machine.ip(Kind::Fup, machine.pc);
        machine.packet(Kind::Disable, [0, 0]);
        machine
    }

    fn below(&mut self, limit: usize) -> usize {
        self.random.next_u32() as usize % limit
    }

    fn any_slot(&mut self) -> u64 {
        BASE + (self.below(SLOTS) * SLOT) as u64
    }

    fn add(&mut self, operation: Operation, bytes: &[u8]) {
        self.operations[self.code.len()] = Some((operation, bytes.len() as u64));
        self.code.extend(bytes);
    }

    /// Plain instructions and a branch. Direct ones lead forwards, so that no address comes twice
    /// between two packets: a trace cannot say at which of the two an interrupt came.
    fn write_slot(&mut self, slot: usize) {
        let (end, later) = ((slot + 1) * SLOT, SLOTS - slot - 1);
        let forwards = (end + SLOT * self.below(later.clamp(1, 8))) as u64 + BASE;
        let anywhere = self.any_slot();
        let relative = |opcode: &[u8], target: u64| {
            [
                opcode,
                &(target.wrapping_sub(BASE + end as u64) as u32).to_le_bytes(),
            ]
            .concat()
        };
        let (operation, branch) = match if later == 0 { 0 } else { self.below(12) } {
            0 => (Operation::IndirectJump, vec![0xff, 0xe0]),
            1 => (Operation::IndirectCall, vec![0xff, 0xd0]),
            2 => (Operation::SystemCall, vec![0x0f, 0x05]),
            3 => (Operation::Jump(forwards), relative(&[0xe9], forwards)),
            4 | 5 => (Operation::Call(forwards), relative(&[0xe8], forwards)),
            6 | 7 => (Operation::Return, vec![0xc3]),
            _ => (
                Operation::Conditional(anywhere),
                relative(&[0x0f, 0x85], anywhere),
            ),
        };
        while let room @ 1.. = end - branch.len() - self.code.len() {
            match self.below(16) {
                0 if room >= 4 => self.add(Operation::Ptwrite, &[0xf3, 0x0f, 0xae, 0xe0]),
                1..12 if room >= 10 => {
                    self.add(Operation::Plain, b"\x48\xb8\xe8\xc3\x74\xff\0\0\0\0")
                }
                1..14 if room >= 3 => self.add(Operation::Plain, &[0x48, 0x01, 0xd8]),
                _ => self.add(Operation::Plain, &[0x90]),
            }
        }
        self.add(operation, &branch);
    }

    fn raw(&mut self, kind: Kind, payload: [u64; 2]) {
        self.trace.extend(encode(kind, payload));
    }

    /// Packets that may come anywhere.
    fn noise(&mut self) {
        let bits = self.below(40);
        let value = self.random.next_u64() >> (63 - bits);
        match self.below(12) {
            0 => self.raw(Kind::Pad, [0, 0]),
            1 => self.raw(Kind::Mtc, [value & 0xff, 0]),
            2 | 3 => self.raw(Kind::Cyc, [value, 0]),
            _ => {}
        }
    }

    fn flush(&mut self) {
        let outcomes = std::mem::take(&mut self.outcomes);
        if !outcomes.is_empty() {
            let bits = outcomes
                .iter()
                .fold(0, |bits, &it| bits << 1 | u64::from(it));
            let kind = if outcomes.len() > 6 {
                Kind::LongTnt
            } else {
                Kind::ShortTnt
            };
            self.raw(kind, [outcomes.len() as u64, bits]);
        }
        for target in std::mem::take(&mut self.deferred) {
            self.ip(Kind::Tip, target);
        }
    }

    fn packet(&mut self, kind: Kind, payload: [u64; 2]) {
        self.flush();
        self.noise();
        self.raw(kind, payload);
    }

    fn ip(&mut self, kind: Kind, ip: u64) {
        self.flush();
        let shortest = match self.last_ip ^ ip {
            0..0x1_0000 => 0,
            0x1_0000..0x1_0000_0000 => 1,
            _ => 2,
        };
        let (compression, bits) = [(1, 16), (2, 32), (3, 48), (4, 48), (6, 64)]
            [shortest.max(self.below(9).saturating_sub(4))];
        self.packet(kind, [compression, ip << (64 - bits) >> (64 - bits)]);
        self.last_ip = ip;
    }

    fn outcome(&mut self, taken: bool) {
        self.outcomes.push(taken);
        if self.outcomes.len() == 47 || self.below(10) == 0 {
            self.flush();
        }
    }

    fn stamp(&mut self) {
        self.time += self.below(10_000) as u64;
        self.packet(Kind::Tsc, [self.time, 0]);
    }

    fn synchronize(&mut self, is_enabled: bool) {
        self.packet(Kind::Psb, [0, 0]);
        (self.last_ip, self.returns) = (0, Vec::new());
        self.stamp();
        self.packet(Kind::Tma, [self.time & 0xffff, 0]);
        self.packet(Kind::Cbr, [30, 0]);
        self.packet(Kind::Pip, [0x1234_5000, 0]);
        self.packet(Kind::Vmcs, [0x6789_a000, 0]);
        self.packet(Kind::Mode, MODE_64_BIT);
        self.packet(
            Kind::Mode,
            [
                MODE_TSX | (IN_TRANSACTION * u64::from(self.in_transaction)),
                0,
            ],
        );
        if is_enabled {
            self.ip(Kind::Fup, self.pc);
        }
        self.packet(Kind::PsbEnd, [0, 0]);
    }

    /// Tracing is off while the kernel runs.
    fn visit_kernel(&mut self) {
        self.packet(Kind::Disable, [0, 0]);
        match self.below(8) {
            0 => self.synchronize(false),
            1 => self.packet(Kind::Pip, [0x1234_5000, 0]),
            2 => self.stamp(),
            3 => self.packet(Kind::Maintenance, [u64::MAX, 0]),
            4 => self.pc = self.any_slot(),
            _ => {}
        }
        self.ip(Kind::Enable, self.pc);
    }

    /// What may happen between two instructions.
    fn disturb(&mut self) {
        match self.below(400) {
            0 => self.synchronize(true),
            1 => {
                self.ip(Kind::Fup, self.pc);
                self.visit_kernel();
            }
            2 | 3 => {
                let aborts = self.in_transaction && self.below(2) == 0;
                self.in_transaction = !self.in_transaction;
                let state = if aborts {
                    ABORTED
                } else {
                    IN_TRANSACTION * u64::from(self.in_transaction)
                };
                self.packet(Kind::Mode, [MODE_TSX | state, 0]);
                self.ip(Kind::Fup, self.pc);
                if aborts {
                    self.pc = self.any_slot();
                    self.ip(Kind::Tip, self.pc);
                }
            }
            _ => {}
        }
    }

    fn overflow(&mut self) {
        self.packet(Kind::Overflow, [0, 0]);
        self.overflows += 1;
        (self.last_ip, self.returns, self.in_transaction) = (0, Vec::new(), false);
        self.pc = self.any_slot();
        let resumption = if self.below(2) == 0 {
            Kind::Fup
        } else {
            Kind::Enable
        };
        self.ip(resumption, self.pc);
    }

    fn push_return(&mut self) {
        self.returns.push(self.pc);
        self.returns.drain(..self.returns.len().saturating_sub(64));
    }

    fn branch_anywhere(&mut self, may_defer: bool) {
        self.pc = self.any_slot();
        if may_defer && !self.outcomes.is_empty() && self.below(2) == 0 {
            return self.deferred.push(self.pc);
        }
        self.ip(Kind::Tip, self.pc);
        if self.below(40) == 0 {
            self.overflow();
        }
    }

    fn step(&mut self) {
        self.disturb();
        let at = self.pc;
        let (operation, length) = self.operations[(at - BASE) as usize].unwrap();
        self.executed.push(at);
        self.pc += length;
        match operation {
            Operation::Plain => {}
            Operation::Ptwrite => {
                const FUP_FOLLOWS: u64 = 1 << 8;
                self.packet(Kind::Ptwrite, [0x0202_8282, FUP_FOLLOWS]);
                self.ip(Kind::Fup, at);
            }
            Operation::Conditional(target) => {
                let taken = self.below(2) == 0;
                self.outcome(taken);
                self.pc = if taken { target } else { self.pc };
            }
            Operation::Jump(target) => self.pc = target,
            Operation::Call(target) if target == self.pc => {}
            Operation::Call(target) => {
                self.push_return();
                self.pc = target;
            }
            Operation::IndirectJump => self.branch_anywhere(true),
            Operation::IndirectCall => {
                self.push_return();
                self.branch_anywhere(true);
            }
            Operation::Return => match self.returns.pop() {
                Some(address) => {
                    self.outcome(true);
                    self.pc = address;
                }
                None => self.branch_anywhere(false),
            },
            Operation::SystemCall => self.visit_kernel(),
        }
    }
}
