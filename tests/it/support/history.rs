//! Comparing histories: the addresses of the instructions that a thread ran, oldest first.

use super::Program;

/// How many instructions to show on each side of a difference.
const CONTEXT: usize = 6;

#[track_caller]
pub fn assert_same_history(program: &Program, traced: &[u64], expected: &[u64]) {
    assert!(!expected.is_empty(), "there is nothing to compare");
    if traced == expected {
        return;
    }
    let agreed = traced
        .iter()
        .zip(expected)
        .take_while(|(a, b)| a == b)
        .count();
    let excerpt = |history: &[u64]| -> String {
        let around = history.iter().enumerate().take(agreed + CONTEXT);
        (around.skip(agreed.saturating_sub(CONTEXT)))
            .map(|(index, &address)| format!("{index:>9}: {}\n", program.describe(address)))
            .collect()
    };
    panic!(
        "the histories differ at instruction {agreed}\ntraced, of {}:\n{}expected, of {}:\n{}",
        traced.len(),
        excerpt(traced),
        expected.len(),
        excerpt(expected),
    );
}

/// The part of a history from `region_begin` up to `region_end`.
#[track_caller]
pub fn region_of<'a>(program: &Program, history: &'a [u64]) -> &'a [u64] {
    let find = |marker| {
        let address = program.symbol(marker);
        let position = history.iter().position(|&other| other == address);
        position.unwrap_or_else(|| panic!("no {marker} in {} instructions", history.len()))
    };
    &history[find("region_begin")..find("region_end")]
}
