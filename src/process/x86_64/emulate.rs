//! Carries out the instructions that statements commonly begin with, which saves a single step.
//! Wherever the CPU might do anything else, such as fault, this declines.

use std::io::{IoSlice, IoSliceMut};

use iced_x86::{Code, ConditionCode, Instruction, Mnemonic, OpKind, Register};
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};

use super::{Abi, Registers, instruction::TRAP_FLAG, runs_64_bit_code};
use crate::process::{
    Executed, Target, Tid,
    condition::{sign_extend, zero_extend},
    ptrace,
};

const CARRY: u64 = 1;
const PARITY: u64 = 1 << 2;
const ADJUST: u64 = 1 << 4;
const ZERO: u64 = 1 << 6;
const SIGN: u64 = 1 << 7;
const OVERFLOW: u64 = 1 << 11;
const RESUME: u64 = 1 << 16;
const ALIGNMENT_CHECK: u64 = 1 << 18;

const NT_X86_SHSTK: usize = 0x204;
/// A jump to any address from here up may fault at the jump itself.
const USER_SPACE_END: u64 = 1 << 47;

const RED_ZONE: u64 = 128;
/// How far above the stack pointer memory is taken to be the thread's own.
const FRAME: u64 = 4096;

/// The registers after the instruction, whose effect on memory has then been made.
pub fn emulate(target: &Target, tid: Tid, step: &Executed) -> Option<Registers> {
    let instruction = step.code.decode(Abi::X86_64, step.before.rip);
    if !runs_64_bit_code(&step.before)
        || step.before.eflags & (TRAP_FLAG | ALIGNMENT_CHECK) != 0
        || !target.debug_registers.is_empty()
        || instruction.has_lock_prefix()
        || instruction.has_segment_prefix()
    {
        return None;
    }
    let mut cpu = Cpu {
        instruction,
        registers: step.before,
        tid,
        is_alone: target.threads.len() == 1,
        has_size_prefix: step.code.bytes().first() == Some(&0x66),
    };
    cpu.registers.rip = instruction.next_ip();
    cpu.execute()?;
    let mut after = cpu.registers;
    after.orig_rax = u64::MAX;
    after.eflags &= !RESUME;
    Some(after)
}

struct Cpu {
    instruction: Instruction,
    registers: Registers,
    tid: Tid,
    is_alone: bool,
    has_size_prefix: bool,
}

impl Cpu {
    /// A store is the last thing that can fail, so declining leaves no trace.
    fn execute(&mut self) -> Option<()> {
        use Mnemonic::*;
        let value = match self.instruction.mnemonic() {
            Nop | Endbr64 => return Some(()),
            Mov | Movzx => self.read(1)?,
            Movsx | Movsxd => sign_extend(self.read(1)?, self.bits(1)),
            Lea => self.address(1)?,
            Push if self.instruction.stack_pointer_increment() == -8 => {
                let value = self.read(0)?;
                return self.push(value);
            }
            Pop if self.instruction.code() == Code::Pop_r64 => self.pop()?,
            Leave if self.instruction.code() == Code::Leaveq => {
                self.registers.rsp = self.registers.rbp;
                self.registers.rbp = self.pop()?;
                return Some(());
            }
            Cmp | Test => return self.calculate().map(drop),
            Add | Sub | And | Or | Xor => self.calculate()?,
            _ => return self.branch(),
        };
        self.write(value)
    }

    fn branch(&mut self) -> Option<()> {
        let (instruction, next) = (self.instruction, self.registers.rip);
        let is_call = matches!(instruction.code(), Code::Call_rel32_64 | Code::Call_rm64);
        let is_return = instruction.code() == Code::Retnq;
        let has_shadow_stack =
            || ptrace::read_register_set(self.tid, NT_X86_SHSTK, &mut [0; 8]).is_ok();
        // Intel's and AMD's processors disagree on what an operand-size prefix does to a branch.
        if self.has_size_prefix || (is_call || is_return) && has_shadow_stack() {
            return None;
        }
        let destination = match instruction.code() {
            Code::Call_rel32_64 | Code::Jmp_rel32_64 | Code::Jmp_rel8_64 => {
                instruction.near_branch64()
            }
            Code::Call_rm64 | Code::Jmp_rm64 => self.read(0)?,
            Code::Retnq => self.pop()?,
            _ if !instruction.is_jcc_short_or_near() => return None,
            _ if self.holds(instruction.condition_code()) => instruction.near_branch64(),
            _ => next,
        };
        self.registers.rip = Some(destination).filter(|&it| it < USER_SPACE_END)?;
        if is_call { self.push(next) } else { Some(()) }
    }

    fn holds(&self, condition: ConditionCode) -> bool {
        use ConditionCode::*;
        let is_set = |flags| self.registers.eflags & flags != 0;
        let less = is_set(SIGN) != is_set(OVERFLOW);
        let positive = match condition {
            o | no => is_set(OVERFLOW),
            b | ae => is_set(CARRY),
            e | ne => is_set(ZERO),
            be | a => is_set(CARRY | ZERO),
            s | ns => is_set(SIGN),
            p | np => is_set(PARITY),
            l | ge => less,
            le | g => less || is_set(ZERO),
            None => true,
        };
        positive != matches!(condition, no | ae | ne | a | ns | np | ge | g)
    }

    fn push(&mut self, value: u64) -> Option<()> {
        self.registers.rsp = self.registers.rsp.wrapping_sub(8);
        self.store(self.registers.rsp, 8, value)
    }

    fn pop(&mut self) -> Option<u64> {
        let value = self.load(self.registers.rsp, 8)?;
        self.registers.rsp = self.registers.rsp.wrapping_add(8);
        Some(value)
    }

    /// Sets the flags.
    fn calculate(&mut self) -> Option<u64> {
        let bits = self.bits(0);
        let (a, b) = (self.read(0)?, zero_extend(self.read(1)?, bits));
        // Bit `n` of `carries` is the carry or borrow out of bit `n`.
        let (result, carries) = match self.instruction.mnemonic() {
            Mnemonic::Add => (a.wrapping_add(b), a & b | (a | b) & !a.wrapping_add(b)),
            Mnemonic::Sub | Mnemonic::Cmp => {
                (a.wrapping_sub(b), !a & b | (!a | b) & a.wrapping_sub(b))
            }
            Mnemonic::Or => (a | b, 0),
            Mnemonic::Xor => (a ^ b, 0),
            _ => (a & b, 0),
        };
        let result = zero_extend(result, bits);
        let top = |value: u64| value >> (bits - 1) & 1 != 0;
        for (flag, set) in [
            (CARRY, top(carries)),
            (PARITY, (result as u8).count_ones().is_multiple_of(2)),
            (ADJUST, carries >> 3 & 1 != 0),
            (ZERO, result == 0),
            (SIGN, top(result)),
            (OVERFLOW, top(carries ^ carries << 1)),
        ] {
            self.registers.eflags = self.registers.eflags & !flag | (flag * u64::from(set));
        }
        Some(result)
    }

    fn bits(&self, operand: u32) -> u64 {
        8 * match self.instruction.op_kind(operand) {
            OpKind::Register => self.instruction.op_register(operand).size(),
            _ => self.instruction.memory_size().size(),
        } as u64
    }

    /// The whole of the general register whose low bits `part` names.
    fn whole(&mut self, part: Register) -> Option<&mut u64> {
        if !part.is_gpr() || (Register::AH..=Register::BH).contains(&part) {
            return None;
        }
        let r = &mut self.registers;
        #[rustfmt::skip]
        let all = [
            &mut r.rax, &mut r.rcx, &mut r.rdx, &mut r.rbx,
            &mut r.rsp, &mut r.rbp, &mut r.rsi, &mut r.rdi,
            &mut r.r8, &mut r.r9, &mut r.r10, &mut r.r11,
            &mut r.r12, &mut r.r13, &mut r.r14, &mut r.r15,
        ];
        all.into_iter().nth(part.full_register().number())
    }

    fn address(&mut self, operand: u32) -> Option<u64> {
        let instruction = self.instruction;
        instruction.virtual_address(operand, 0, |register, _, _| {
            match register.is_segment_register() {
                true => Some(0),
                false => self.whole(register).copied(),
            }
        })
    }

    fn read(&mut self, operand: u32) -> Option<u64> {
        let bits = self.bits(operand);
        match self.instruction.op_kind(operand) {
            OpKind::Register => {
                let whole = self.whole(self.instruction.op_register(operand))?;
                Some(zero_extend(*whole, bits))
            }
            OpKind::Memory => {
                let address = self.address(operand)?;
                self.load(address, bits / 8)
            }
            _ => self.instruction.try_immediate(operand).ok(),
        }
    }

    fn write(&mut self, value: u64) -> Option<()> {
        let bits = self.bits(0);
        if self.instruction.op0_kind() == OpKind::Memory {
            let address = self.address(0)?;
            return self.store(address, bits / 8, value);
        }
        let whole = self.whole(self.instruction.op0_register())?;
        let kept = if bits < 32 { *whole >> bits << bits } else { 0 };
        *whole = kept | zero_extend(value, bits);
        Some(())
    }

    fn load(&self, address: u64, size: u64) -> Option<u64> {
        let (place, mut value) = ([self.place(address, size)?], [0; 8]);
        let mut buffer = [IoSliceMut::new(&mut value[..size as usize])];
        process_vm_readv(self.tid.as_pid(), &mut buffer, &place).ok()?;
        Some(u64::from_le_bytes(value))
    }

    /// Unlike `/proc/PID/mem`, this call respects the page's protection.
    fn store(&self, address: u64, size: u64, value: u64) -> Option<()> {
        let (place, bytes) = ([self.place(address, size)?], value.to_le_bytes());
        let buffer = [IoSlice::new(&bytes[..size as usize])];
        (process_vm_writev(self.tid.as_pid(), &buffer, &place).ok()).map(drop)
    }

    /// An aligned access lies in one page, so it happens whole or not at all. The kernel's copy
    /// need not be atomic, though, so memory that other threads may use is left to the CPU.
    fn place(&self, address: u64, size: u64) -> Option<RemoteIoVec> {
        let height = address.wrapping_sub(self.registers.rsp.wrapping_sub(RED_ZONE));
        let is_plain = matches!(size, 1 | 2 | 4 | 8) && address.is_multiple_of(size);
        (is_plain && (self.is_alone || height < FRAME)).then_some(RemoteIoVec {
            base: address as usize,
            len: size as usize,
        })
    }
}
