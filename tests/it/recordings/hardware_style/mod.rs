//! Seeded streams with what only hardware writes, made with libipt's encoder.

mod machine;
mod packets;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tracestub::pt::{self, Cause, Decoder};

use self::machine::{BASE, Machine};
use super::bundle::{History, assert_same_addresses};
use crate::support::libipt;

fn decode(trace: &[u8], code: &[u8]) -> History {
    let mut history = History::default();
    let read = |address: u64, mut buffer: &mut [u8]| {
        let rest = code.get(address.wrapping_sub(BASE) as usize..);
        std::io::Write::write(&mut buffer, rest.unwrap_or_default()).unwrap()
    };
    Decoder::new(read).decode(trace, &mut history);
    history
}

#[test]
fn our_decoder_and_libipt_both_find_what_ran() {
    for seed in 0..60 {
        eprintln!("seed {seed}");
        let machine = Machine::run(seed, 20_000);
        let ours = decode(&machine.trace, &machine.code);
        assert_same_addresses(&ours.addresses, &machine.executed);
        let causes: Vec<_> = ours.gaps.iter().map(|gap| gap.cause).collect();
        assert_eq!(causes, vec![Cause::Overflow; machine.overflows]);

        let theirs = libipt::decode(&machine.trace, &mut |page, length| {
            let rest = machine.code.get(page.checked_sub(BASE)? as usize..)?;
            Some(rest.get(..length)?.to_vec())
        });
        assert_same_addresses(&theirs.addresses, &ours.addresses);
        // The cycle counts are random, so the times that libipt works out from them are too.
        let mut problems = theirs.problems;
        problems.retain(|problem| !problem.starts_with("time going backwards"));
        assert_eq!(problems.len(), machine.overflows, "{problems:?}");
    }
}

#[test]
fn a_bad_packet_is_a_gap_and_decoding_goes_on_at_the_next_psb() {
    let machine = Machine::run(1, 20_000);
    let blocks: Vec<_> = pt::blocks(&machine.trace)
        .map(|block| block.offset)
        .collect();
    let (before, after) = (&machine.trace[..blocks[10]], &machine.trace[blocks[11]..]);
    let whole = decode(
        &[before, &[0xd5, 0x06, 0x06], after].concat(),
        &machine.code,
    );
    let (head, tail) = (decode(before, &machine.code), decode(after, &machine.code));
    assert!(machine.executed.starts_with(&head.addresses));
    assert!(machine.executed.ends_with(&tail.addresses) && !tail.addresses.is_empty());
    assert_same_addresses(&whole.addresses, &[head.addresses, tail.addresses].concat());
    let mut errors = whole.gaps.iter().filter(|gap| gap.cause != Cause::Overflow);
    let error = errors.next().map(|gap| (gap.offset, gap.cause));
    assert_eq!(error, Some((before.len(), Cause::UnknownPacket(0xd5))));
    assert_eq!(errors.next(), None);
}

#[test]
fn a_trace_that_is_cut_anywhere_shows_only_what_ran() {
    let machine = Machine::run(2, 3_000);
    for length in 0..machine.trace.len() {
        let history = decode(&machine.trace[..length], &machine.code);
        assert!(
            machine.executed.starts_with(&history.addresses),
            "cut at {length}"
        );
    }
}

#[test]
fn a_loop_that_never_reaches_its_packet_is_a_gap() {
    let machine = Machine::run(3, 100);
    let mut gaps = decode(&machine.trace, &[0xeb, 0xfe]).gaps.into_iter();
    assert_eq!(
        gaps.next().map(|gap| gap.cause),
        Some(Cause::EndlessLoop(BASE))
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..Default::default() })]

    #[test]
    fn damage_does_not_reach_past_the_next_psb(
        damage in prop::collection::vec((0.0..1.0, any::<u8>()), 1..20),
    ) {
        static MACHINE: std::sync::LazyLock<Machine> = std::sync::LazyLock::new(|| Machine::run(4, 5_000));
        let last_block = pt::blocks(&MACHINE.trace).last().unwrap().offset;
        let last_but_one = pt::blocks(&MACHINE.trace[..last_block]).last().unwrap().offset;
        let mut trace = MACHINE.trace.clone();
        for (place, byte) in damage {
            trace[(place * last_but_one as f64) as usize] = byte;
        }
        let intact = decode(&trace[last_block..], &MACHINE.code).addresses;
        prop_assert!(decode(&trace, &MACHINE.code).addresses.ends_with(&intact));
    }
}
