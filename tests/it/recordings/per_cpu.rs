//! Per-CPU traces as hardware leaves them: threads change CPUs, and share a block.

use std::fs;

use serde_json::{Value, json};

use super::bundle::{Bundle, assert_same_addresses, items, text};
use crate::support::Program;

/// The bytes from one PSB to the next, and the records of its thread's coming and going.
#[derive(Clone)]
struct Turn {
    trace: Vec<u8>,
    switches: Vec<u8>,
}

impl Turn {
    fn tid(&self) -> &[u8] {
        &self.switches[20..24]
    }

    fn time(&self) -> u64 {
        u64::from_le_bytes(self.switches[24..32].try_into().unwrap())
    }
}

fn turns_of(bundle: &Bundle) -> Vec<Turn> {
    let mut turns = Vec::new();
    for cpu in items(&bundle.manifest()["cpus"]) {
        turns.extend(
            bundle
                .turns_on(cpu)
                .into_iter()
                .map(|(trace, switches)| Turn { trace, switches }),
        );
    }
    turns.sort_by_key(Turn::time);
    turns
}

/// Deals the turns out to the CPUs like cards, and leaves the threads to be found.
fn deal(bundle: &Bundle, turns: &[Turn], cpu_count: usize) {
    let cpu = |id: usize| {
        let (trace, switches) = (format!("{id}.trace"), format!("{id}.switches"));
        let own = || turns.iter().skip(id).step_by(cpu_count);
        fs::write(
            bundle.path.join(&trace),
            Vec::from_iter(own().flat_map(|it| it.trace.clone())),
        )
        .unwrap();
        fs::write(
            bundle.path.join(&switches),
            Vec::from_iter(own().flat_map(|it| it.switches.clone())),
        )
        .unwrap();
        json!({"id": id, "iptTrace": trace, "contextSwitchTrace": switches})
    };
    bundle.edit_manifest(|manifest| {
        manifest["cpus"] = Value::from_iter((0..cpu_count).map(cpu));
        manifest["processes"][0]["threads"] = json!([]);
    });
}

#[test]
fn threads_that_change_cpus_are_put_together_in_the_order_of_time() {
    let bundle = Bundle::of(&Program::new("workers.c").arg(4), &["--per-cpu"]);
    let mut expected = bundle.libipt_histories();
    expected.sort();
    // A kernel's `timeZero` is usually negative, which makes it nearly 2^64.
    let zero: u64 = text(&bundle.manifest()["tscPerfZeroConversion"]["timeZero"])
        .parse()
        .unwrap();
    let mut turns = turns_of(&bundle);
    for turn in &mut turns {
        let mut tsc = [0; 8];
        tsc[..7].copy_from_slice(&turn.trace[17..24]);
        let tsc = 2 * (u64::from_le_bytes(tsc) + zero + 13_270_192_700_680_812);
        turn.trace[17..24].copy_from_slice(&tsc.to_le_bytes()[..7]);
    }
    deal(&bundle, &turns, 7);
    let clock = json!({"timeMult": 1 << 30, "timeShift": 31, "timeZero": "18433473881008870804"});
    bundle.edit_manifest(|manifest| manifest["tscPerfZeroConversion"] = clock);

    let found = bundle.histories();
    assert_eq!(found.len(), 5);
    for ((_, found), (_, expected)) in found.iter().zip(&expected) {
        assert_same_addresses(found, expected);
    }
}

#[test]
fn what_another_thread_ran_in_the_same_block_is_not_attributed() {
    let bundle = Bundle::of(&Program::new("workers.c").arg(1), &["--per-cpu"]);
    let before = bundle.report();
    let mut turns = turns_of(&bundle);
    // One of the worker's turns, which has others around it, loses its PSB+.
    let leader = turns[0].tid().to_vec();
    let mut workers = (0..turns.len()).filter(|&index| turns[index].tid() != leader);
    let index = workers.nth(5).unwrap();
    let host = turns[..index]
        .iter()
        .rposition(|turn| turn.tid() == leader)
        .unwrap();
    let guest = turns.remove(index);
    let header = memchr::memmem::find(&guest.trace, b"\x99\x01\x02\x23").unwrap() + 4;
    turns[host].trace.extend(&guest.trace[header..]);
    deal(&bundle, &turns, 2);

    let after = bundle.report();
    let thread = |report: &Value, index: usize| report["processes"][0]["threads"][index].clone();
    assert_eq!(
        thread(&after, 0)["instructions"],
        thread(&before, 0)["instructions"]
    );
    assert_eq!(thread(&after, 0)["gapCount"], 0);
    assert!(text(&thread(&after, 1)["gaps"][0]["message"]).contains("context switch"));
}
