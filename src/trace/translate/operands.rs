//! Runs instructions that use the two borrowed registers, or data too far for the cache to reach.
//!
//! The program's r10 and r11 live in slots. Our r10 takes in whichever of them, or whichever
//! address, an instruction needs. Only if it needs two does the cursor make room in r11.

use iced_x86::{Encoder, Instruction, InstructionInfoFactory, OpAccess, OpKind, Register};

use super::{
    assembler::{Assembler, Gpr, R10, R11},
    recipe::{Content, Recipe},
    runtime::Slot,
};

/// The cache lies below this address, so all of it can reach data that does too.
pub const NEAR: u64 = 1 << 31;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Needs {
    r10: bool,
    r11: bool,
    far_address: Option<u64>,
}

/// Operands of other kinds give `Register::None`.
#[inline]
fn registers(it: &Instruction) -> [Register; 6] {
    [
        it.op0_register(),
        it.op1_register(),
        it.op2_register(),
        it.op3_register(),
        it.memory_base(),
        it.memory_index(),
    ]
}

impl Needs {
    #[inline]
    pub fn of(instruction: &Instruction) -> Self {
        use Register as R;
        let mut needs = Self::default();
        for register in registers(instruction) {
            needs.r10 |= matches!(register, R::R10L | R::R10W | R::R10D | R::R10);
            needs.r11 |= matches!(register, R::R11L | R::R11W | R::R11D | R::R11);
        }
        if instruction.memory_base() == Register::RIP {
            needs.far_address = Some(instruction.memory_displacement64()).filter(|&it| it >= NEAR);
        }
        needs
    }

    pub fn are_none(self) -> bool {
        self == Self::default()
    }

    pub fn can_be_met(self, instruction: &Instruction) -> bool {
        // These cannot be encoded together with r10.
        let is_high_byte = |register| (Register::AH..=Register::BH).contains(&register);
        instruction.memory_base() != Register::EIP
            && (self.far_address.is_none()
                || !(self.r10 && self.r11 || registers(instruction).into_iter().any(is_high_byte)))
    }
}

/// Tracks what the borrowed registers hold along one fragment, in a [`Recipe`].
pub struct Binder {
    info: InstructionInfoFactory,
    encoder: Encoder,
    /// The address that r10 holds as its scratch value.
    address_in_r10: Option<u64>,
}

/// The registers that hold a value of the program's, and whether the instruction changes it.
pub type Bindings = [Option<(Gpr, Content, bool)>; 2];

fn home(content: Content) -> (Slot, Register) {
    match content {
        Content::ProgramR10 => (Slot::R10, Register::R10),
        _ => (Slot::R11, Register::R11),
    }
}

impl Default for Binder {
    fn default() -> Self {
        Self {
            info: InstructionInfoFactory::new(),
            encoder: Encoder::new(64),
            address_in_r10: None,
        }
    }
}

impl Binder {
    /// Frees `register` for another value.
    #[inline]
    pub fn vacate(&mut self, code: &mut Assembler, state: &mut Recipe, register: Gpr) {
        if register == R10 {
            self.address_in_r10 = None;
        } else if state.content(R11) == Content::Cursor {
            code.mark(*state);
            code.store(Slot::Cursor, R11);
        }
        state.set((register, Content::Scratch));
        code.mark(*state);
    }

    /// Must come before any way out of a fragment.
    #[inline]
    pub fn restore_cursor(&mut self, code: &mut Assembler, state: &mut Recipe) {
        if state.content(R11) != Content::Cursor {
            std::hint::cold_path();
            self.vacate(code, state, R11);
            code.load(R11, Slot::Cursor);
            state.set((R11, Content::Cursor));
            code.mark(*state);
        }
    }

    /// Puts a value of the program's into `register`.
    pub fn fetch(
        &mut self,
        code: &mut Assembler,
        state: &mut Recipe,
        register: Gpr,
        value: Content,
    ) {
        if state.content(register) != value {
            self.vacate(code, state, register);
            code.load(register, home(value).0);
            state.set((register, value));
            code.mark(*state);
        }
    }

    /// Loads what `instruction` needs, and rewrites it to use that.
    pub fn bind(
        &mut self,
        code: &mut Assembler,
        state: &mut Recipe,
        instruction: &mut Instruction,
        needs: Needs,
    ) -> Bindings {
        let r10_is_taken = needs.r10 || needs.far_address.is_some();
        let renamed = needs.r11 && !r10_is_taken && state.content(R11) != Content::ProgramR11;
        let wanted = [
            needs.r10.then_some((R10, Content::ProgramR10)),
            (needs.r11).then_some((if renamed { R10 } else { R11 }, Content::ProgramR11)),
        ];
        let bindings = wanted.map(|wanted| {
            let (register, value) = wanted?;
            let (reads, writes) = self.access(instruction, home(value).1);
            if reads {
                self.fetch(code, state, register, value);
            } else if state.content(register) != value {
                self.vacate(code, state, register);
            }
            Some((register, value, writes))
        });
        if renamed {
            rename_r11(instruction);
        }
        if let Some(address) = needs.far_address {
            let (register, name) = match needs.r10 {
                true => (R11, Register::R11),
                false => (R10, Register::R10),
            };
            let offset = self.reach(code, state, register, address);
            instruction.set_memory_base(name);
            instruction.set_memory_displacement64(offset as u64);
            instruction.set_memory_displ_size(u32::from(offset != 0));
        }
        bindings
    }

    /// Makes `register` point near `address`, and returns what is left to add.
    fn reach(
        &mut self,
        code: &mut Assembler,
        state: &mut Recipe,
        register: Gpr,
        address: u64,
    ) -> i32 {
        let base = self.address_in_r10.filter(|_| register == R10);
        let offset = base.and_then(|base| i32::try_from(address.wrapping_sub(base) as i64).ok());
        offset.unwrap_or_else(|| {
            self.load_address(code, state, register, address);
            0
        })
    }

    pub fn load_address(
        &mut self,
        code: &mut Assembler,
        state: &mut Recipe,
        register: Gpr,
        address: u64,
    ) {
        self.vacate(code, state, register);
        code.constant(register, address);
        if register == R10 {
            self.address_in_r10 = Some(address);
        }
    }

    /// Whether the old value of `register` matters to the instruction, and whether it changes.
    fn access(&mut self, instruction: &Instruction, register: Register) -> (bool, bool) {
        let used = self.info.info(instruction).used_registers().iter();
        let used = used.filter(|used| used.register().full_register() == register);
        // With a zero source these leave the destination alone, whatever the manual says.
        let keeps = matches!(
            instruction.mnemonic(),
            iced_x86::Mnemonic::Bsf | iced_x86::Mnemonic::Bsr
        );
        used.fold((keeps, false), |(reads, writes), used| {
            let replaces = used.access() == OpAccess::Write && used.register() == register;
            let only_reads = matches!(used.access(), OpAccess::Read | OpAccess::CondRead);
            (reads || !replaces, writes || !only_reads)
        })
    }

    /// After the instruction, which `state` must already count as done.
    pub fn write_back(&mut self, code: &mut Assembler, state: &mut Recipe, bindings: Bindings) {
        let written = bindings.into_iter().flatten().filter(|binding| binding.2);
        for (register, value, _) in written.clone() {
            state.set((register, value));
        }
        code.mark(*state);
        for (register, value, _) in written {
            code.store(home(value).0, register);
        }
    }

    /// `None` if it cannot be encoded as it now is.
    pub fn encode(&mut self, code: &mut Assembler, instruction: &Instruction) -> Option<()> {
        let outcome = self.encoder.encode(instruction, code.here().into());
        let mut bytes = self.encoder.take_buffer();
        if outcome.is_ok() {
            code.raw(&bytes);
        }
        bytes.clear();
        self.encoder.set_buffer(bytes);
        outcome.ok().map(drop)
    }
}

fn rename_r11(instruction: &mut Instruction) {
    let renamed = |register: Register| match register {
        Register::R11 => Register::R10,
        Register::R11D => Register::R10D,
        Register::R11W => Register::R10W,
        Register::R11L => Register::R10L,
        other => other,
    };
    for index in 0..instruction.op_count() {
        if instruction.op_kind(index) == OpKind::Register {
            instruction.set_op_register(index, renamed(instruction.op_register(index)));
        }
    }
    instruction.set_memory_base(renamed(instruction.memory_base()));
    instruction.set_memory_index(renamed(instruction.memory_index()));
}
