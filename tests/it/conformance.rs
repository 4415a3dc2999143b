//! Holds the server to protocol-spec/, whose README describes the format of the examples.

mod pages;
mod pattern;
mod replay;

use std::collections::BTreeSet;
use std::panic;

use tracestub::protocol::packets::{self, Packet};

use pages::Page;

fn title(packet: &Packet) -> &'static str {
    packet.name.trim_end_matches([':', ';', ','])
}

#[test]
fn every_example_holds() {
    let examples = Page::all().into_iter().flat_map(|page| page.examples);
    let failed: Vec<_> = examples
        .filter(|example| panic::catch_unwind(|| replay::run(example)).is_err())
        .map(|example| example.place)
        .collect();
    assert!(failed.is_empty(), "these examples fail: {failed:#?}");
}

#[test]
fn the_sections_are_the_packets_that_the_server_knows() {
    let pages = Page::all();
    let sections = pages.iter().flat_map(|page| &page.packets);
    let described: BTreeSet<_> = sections.map(String::as_str).collect();
    let known: BTreeSet<_> = packets::all().map(title).collect();
    let unmatched: Vec<_> = known.symmetric_difference(&described).collect();
    assert!(
        unmatched.is_empty(),
        "only known or only described: {unmatched:?}"
    );
}

#[test]
fn every_packet_has_an_example() {
    let pages = Page::all();
    let examples = pages.iter().flat_map(|page| &page.examples);
    let shown: BTreeSet<_> = (examples.flat_map(|example| &example.lines))
        .filter(|line| line.marker == ">")
        .filter_map(|line| Some(packets::identify(line.text.as_bytes())?.name))
        .collect();
    let names = packets::all().map(|packet| packet.name);
    let missing: Vec<_> = names.filter(|name| !shown.contains(name)).collect();
    assert!(missing.is_empty(), "no example sends {missing:?}");
}
