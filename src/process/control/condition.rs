//! Breakpoint conditions, in the bytecode of the GDB manual's appendix "Agent Expressions".
//!
//! All that can be checked beforehand is. Jumps may only go forwards, which is all that GDB needs,
//! so every condition ends.

use smallvec::SmallVec;

use crate::process::{Error, Result};

/// For all conditions of one breakpoint, in bytes.
const LONGEST: usize = 16 << 10;

/// What a condition can look at. `None` if it is not there.
pub trait Machine {
    fn register(&mut self, number: usize) -> Option<u64>;
    fn memory(&mut self, address: u64, size: usize) -> Option<u64>;
}

#[derive(Clone, Copy)]
enum Operation {
    Constant(u64),
    Register(usize),
    Load(usize),
    /// With the instruction's operand as the second argument.
    Unary(fn(u64, u64) -> u64, u64),
    Binary(fn(u64, u64) -> Option<u64>),
    Pick(usize),
    Pop,
    /// Moves the top of the stack beneath the others of so many values.
    Rotate(usize),
    Jump(usize),
    JumpIf(usize),
    End,
}

impl Operation {
    /// Takes the next instruction off `code`.
    fn decode(code: &mut &[u8]) -> Result<Self, String> {
        let mut take = |size| {
            let bytes = code
                .split_off(..size)
                .ok_or("it ends inside an instruction");
            bytes.map(|bytes| bytes.iter().fold(0, |all, &it| all << 8 | u64::from(it)))
        };
        Ok(match take(1)? {
            0x02 => Self::Binary(|a, b| Some(a.wrapping_add(b))),
            0x03 => Self::Binary(|a, b| Some(a.wrapping_sub(b))),
            0x04 => Self::Binary(|a, b| Some(a.wrapping_mul(b))),
            0x05 => Self::Binary(|a, b| Some((a as i64).checked_div(b as i64)? as u64)),
            0x06 => Self::Binary(u64::checked_div),
            0x07 => Self::Binary(|a, b| Some((a as i64).checked_rem(b as i64)? as u64)),
            0x08 => Self::Binary(u64::checked_rem),
            0x09 => Self::Binary(|a, b| a.checked_shl(b.try_into().ok()?)),
            0x0a => Self::Binary(|a, b| Some((a as i64).checked_shr(b.try_into().ok()?)? as u64)),
            0x0b => Self::Binary(|a, b| a.checked_shr(b.try_into().ok()?)),
            0x0e => Self::Unary(|a, _| (a == 0).into(), 0),
            0x0f => Self::Binary(|a, b| Some(a & b)),
            0x10 => Self::Binary(|a, b| Some(a | b)),
            0x11 => Self::Binary(|a, b| Some(a ^ b)),
            0x12 => Self::Unary(|a, _| !a, 0),
            0x13 => Self::Binary(|a, b| Some((a == b).into())),
            0x14 => Self::Binary(|a, b| Some(((a as i64) < b as i64).into())),
            0x15 => Self::Binary(|a, b| Some((a < b).into())),
            0x16 => Self::Unary(sign_extend, take(1)?),
            opcode @ 0x17..=0x1a => Self::Load(1 << (opcode - 0x17)),
            0x20 => Self::JumpIf(take(2)? as usize),
            0x21 => Self::Jump(take(2)? as usize),
            opcode @ 0x22..=0x25 => Self::Constant(take(1 << (opcode - 0x22))?),
            0x26 => Self::Register(take(2)? as usize),
            0x27 => Self::End,
            0x28 => Self::Pick(0),
            0x29 => Self::Pop,
            0x2a => Self::Unary(zero_extend, take(1)?),
            0x2b => Self::Rotate(2),
            0x32 => Self::Pick(take(1)? as usize),
            0x33 => Self::Rotate(3),
            opcode => return Err(format!("{opcode:#04x} is no operation of a condition")),
        })
    }

    /// How many values it needs on the stack, and how many it leaves in their place.
    fn stack_effect(self) -> (usize, usize) {
        match self {
            Self::Constant(_) | Self::Register(_) => (0, 1),
            Self::Load(_) | Self::Unary(..) | Self::End => (1, 1),
            Self::Binary(_) => (2, 1),
            Self::Pick(depth) => (depth + 1, depth + 2),
            Self::Pop | Self::JumpIf(_) => (1, 0),
            Self::Rotate(count) => (count, count),
            Self::Jump(_) => (0, 0),
        }
    }
}

fn sign_extend(value: u64, bits: u64) -> u64 {
    let unused = 64u64.saturating_sub(bits) as u32;
    (value.unbounded_shl(unused) as i64).unbounded_shr(unused) as u64
}

fn zero_extend(value: u64, bits: u64) -> u64 {
    value & !u64::MAX.unbounded_shl(bits as u32)
}

/// Its jumps hold indices of operations.
struct Expression(Vec<Operation>);

impl Expression {
    fn compile(bytecode: &[u8], registers: usize) -> Result<Self, String> {
        let (mut operations, mut offsets, mut rest) = (Vec::new(), Vec::new(), bytecode);
        while !rest.is_empty() {
            offsets.push(bytecode.len() - rest.len());
            operations.push(Operation::decode(&mut rest)?);
        }
        // The fewest values on the stack before each operation, if any path leads there.
        let mut depths = vec![None; operations.len() + 1];
        depths[0] = Some(0usize);
        for (index, operation) in operations.iter_mut().enumerate() {
            let Some(depth) = depths[index] else { continue };
            let (needed, left) = operation.stack_effect();
            let depth = left + depth.checked_sub(needed).ok_or("it empties its stack")?;
            let mut reach = |next: usize| {
                depths[next] = Some(depths[next].map_or(depth, |other| other.min(depth)));
            };
            match operation {
                Operation::Jump(target) | Operation::JumpIf(target) => {
                    let found = offsets.binary_search(target);
                    *target = found.map_err(|_| "it jumps to where no instruction starts")?;
                    if *target <= index {
                        return Err("it jumps backwards, and so might never end".into());
                    }
                    reach(*target);
                }
                Operation::Register(number) if *number >= registers => {
                    return Err(format!("there is no register {number}"));
                }
                _ => {}
            }
            if !matches!(operation, Operation::Jump(_) | Operation::End) {
                reach(index + 1);
            }
        }
        match depths[operations.len()] {
            Some(_) => Err("it has no end".into()),
            None => Ok(Self(operations)),
        }
    }

    fn evaluate(&self, machine: &mut impl Machine) -> Option<u64> {
        let mut stack = SmallVec::<u64, 16>::new();
        let mut next = 0;
        loop {
            let operation = *self.0.get(next)?;
            next += 1;
            let result = match operation {
                Operation::Constant(value) => value,
                Operation::Register(number) => machine.register(number)?,
                Operation::Load(size) => machine.memory(stack.pop()?, size)?,
                Operation::Unary(apply, operand) => apply(stack.pop()?, operand),
                Operation::Binary(apply) => {
                    let right = stack.pop()?;
                    apply(stack.pop()?, right)?
                }
                Operation::Pick(depth) => *stack.iter().nth_back(depth)?,
                Operation::Pop => {
                    stack.pop();
                    continue;
                }
                Operation::Rotate(count) => {
                    stack.rchunks_mut(count).next()?.rotate_right(1);
                    continue;
                }
                Operation::Jump(target) => {
                    next = target;
                    continue;
                }
                Operation::JumpIf(target) => {
                    next = if stack.pop()? != 0 { target } else { next };
                    continue;
                }
                Operation::End => return stack.pop(),
            };
            stack.push(result);
        }
    }
}

/// When a breakpoint stops a thread.
pub struct Condition(Vec<Expression>);

impl Condition {
    /// True if any of `expressions` is. Registers are numbered below `registers`.
    pub fn compile(expressions: &[Vec<u8>], registers: usize) -> Result<Self> {
        let refusal = |why| Error::Refused(format!("the breakpoint's condition is unfit: {why}"));
        if expressions.iter().map(Vec::len).sum::<usize>() > LONGEST {
            return Err(refusal(format!("it is longer than {LONGEST} bytes")));
        }
        let compiled = (expressions.iter()).map(|it| Expression::compile(it, registers));
        compiled
            .collect::<Result<_, _>>()
            .map(Self)
            .map_err(refusal)
    }

    /// One that cannot be evaluated holds, so that the client tries it and tells the user why.
    pub fn holds(&self, machine: &mut impl Machine) -> bool {
        self.0.iter().any(|it| it.evaluate(machine) != Some(0))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// Each register holds its number, and each address its size.
    struct Echo;

    impl Machine for Echo {
        fn register(&mut self, number: usize) -> Option<u64> {
            Some(number as u64)
        }

        fn memory(&mut self, address: u64, size: usize) -> Option<u64> {
            (address != 0).then_some(size as u64)
        }
    }

    #[test]
    fn operations_follow_the_manual() {
        for (bytecode, value) in [
            ("2207 2202 03 27", Some(5)),
            ("22f9 1608 2202 05 27", Some(-3)),
            ("22f9 1608 2202 07 27", Some(-1)),
            ("22f9 1608 2201 0a 27", Some(-4)),
            ("22f9 1608 223c 0b 27", Some(15)),
            ("22f9 1608 2a04 27", Some(9)),
            ("22ff 1608 2201 14 27", Some(1)),
            ("22ff 1608 2201 15 27", Some(0)),
            ("2201 2202 2b 03 27", Some(1)),
            ("2201 2202 2203 33 29 29 27", Some(3)),
            ("2201 2202 2203 3202 27", Some(1)),
            ("231234 27", Some(0x1234)),
            ("260007 19 27", Some(4)),
            ("2201 200008 2205 27 2206 27", Some(6)),
            ("2200 200008 2205 27 2206 27", Some(5)),
            ("2201 2200 06 27", None),
            ("2200 17 27", None),
        ] {
            let code = const_hex::decode(bytecode.replace(' ', "")).unwrap();
            let found = Expression::compile(&code, 8).unwrap().evaluate(&mut Echo);
            assert_eq!(found.map(|it| it as i64), value, "{bytecode}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            cases: 8192,
            ..Default::default()
        })]

        #[test]
        fn what_is_accepted_has_a_value_unless_arithmetic_or_memory_fails(
            body in prop::collection::vec(0..0x35u8, 0..6),
        ) {
            let code = [&[0x22, 3, 0x22, 5], &body[..], &[0x27]].concat();
            let can_fail = body.iter().any(|it| matches!(it, 0x05..=0x0b | 0x17..=0x1a));
            if let Ok(expression) = Expression::compile(&code, 8) {
                prop_assert!(expression.evaluate(&mut Echo).is_some() || can_fail);
            }
        }
    }
}
