//! What the planner must know of a single instruction.

use iced_x86::{
    Code, ConditionCode, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};

/// The rest are stepped in place, with the program's own registers.
#[inline]
pub fn is_translatable(instruction: &Instruction) -> bool {
    let flow_is_known = match instruction.flow_control() {
        FlowControl::Next => true,
        FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch => {
            instruction.op0_kind() == OpKind::NearBranch64
        }
        _ => {
            matches!(
                instruction.code(),
                Code::Call_rel32_64
                    | Code::Call_rm64
                    | Code::Jmp_rm64
                    | Code::Retnq
                    | Code::Retnq_imm16
            ) || (instruction.code() == Code::Syscall && instruction.len() == 2)
        }
    };
    let touches_gs = instruction.segment_prefix() == Register::GS
        || instruction.op0_register() == Register::GS
        || matches!(
            instruction.mnemonic(),
            Mnemonic::Rdgsbase | Mnemonic::Wrgsbase | Mnemonic::Lgs
        );
    // It may set one of `UNTRANSLATABLE_FLAGS`.
    let loads_flags = matches!(instruction.code(), Code::Popfq | Code::Popfw);
    flow_is_known && !touches_gs && !loads_flags
}

/// The low nibble of the opcode of a `jcc`.
pub fn condition_of(instruction: &Instruction) -> Option<u8> {
    let condition = || instruction.condition_code() as u8 - ConditionCode::o as u8;
    instruction.is_jcc_short_or_near().then(condition)
}

/// Whether it stores to anything but the stack.
pub fn may_change_code(instruction: &Instruction) -> bool {
    let mut factory = InstructionInfoFactory::new();
    factory
        .info(instruction)
        .used_memory()
        .iter()
        .any(|memory| {
            !matches!(
                memory.access(),
                OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess
            ) && memory.base() != Register::RSP
        })
}
