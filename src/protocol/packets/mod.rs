//! Every packet that we answer, in one table for each feature.

use std::sync::LazyLock;

use super::Failure;

/// A packet with no arguments.
macro_rules! bare {
    ($name:literal, $request:expr) => {
        Packet {
            name: $name,
            has_arguments: false,
            parse: |_| Ok($request.into()),
        }
    };
}

/// A packet whose name is followed by what `$parser` reads.
macro_rules! with {
    ($name:literal, $parser:expr) => {
        Packet {
            name: $name,
            has_arguments: true,
            parse: |input| crate::protocol::syntax::whole(input, $parser).map(Into::into),
        }
    };
}

/// A packet whose name is followed by JSON.
macro_rules! with_json {
    ($name:literal, $request:expr) => {
        Packet {
            name: $name,
            has_arguments: true,
            parse: |input| Ok($request(crate::protocol::syntax::json(input)?).into()),
        }
    };
}

macro_rules! features {
    ($($module:ident :: $kind:ident,)*) => {
        $(mod $module; pub use $module::*;)*

        #[derive(Debug)]
        pub enum Request {
            $($kind($kind),)*
        }

        $(impl From<$kind> for Request {
            fn from(request: $kind) -> Self {
                Self::$kind(request)
            }
        })*

        pub fn all() -> impl Iterator<Item = &'static Packet> {
            [$($kind::PACKETS),*].into_iter().flatten()
        }
    };
}

features! {
    branch_trace::BranchTrace,
    connection::Connection,
    execution::Execution,
    files::Files,
    inspection::Inspection,
    lifecycle::Lifecycle,
    launch_setting::LaunchSetting,
    lookup::Lookup,
    memory::Memory,
    platform::Platform,
    monitor::Monitor,
    registers::Registers,
    threads::Threads,
    trace::Trace,
}

pub struct Packet {
    /// With its separator, if it has one.
    pub name: &'static str,
    has_arguments: bool,
    parse: fn(&[u8]) -> Result<Request, String>,
}

/// By first byte, the longest name first.
static INDEX: LazyLock<[Vec<&Packet>; 128]> = LazyLock::new(|| {
    let mut packets: Vec<&Packet> = all().collect();
    packets.sort_by_key(|packet| std::cmp::Reverse(packet.name.len()));
    let mut index = [const { Vec::new() }; 128];
    for packet in packets {
        index[usize::from(packet.name.as_bytes()[0])].push(packet);
    }
    index
});

/// The packet that `payload` is one of, if we know it.
pub fn identify(payload: &[u8]) -> Option<&'static Packet> {
    let candidates = INDEX.get(usize::from(*payload.first()?))?;
    candidates.iter().copied().find(|packet| {
        let arguments = payload.strip_prefix(packet.name.as_bytes());
        arguments.is_some_and(|arguments| packet.has_arguments || arguments.is_empty())
    })
}

/// `None` for a packet that we do not know.
pub fn parse(payload: &[u8]) -> Option<Result<Request, Failure>> {
    let packet = identify(payload)?;
    let name = packet.name.trim_end_matches([':', ';', ',']);
    let malformed = |why| Failure::new(format!("malformed {name} packet: {why}")).with_code(0x03);
    Some((packet.parse)(&payload[packet.name.len()..]).map_err(malformed))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            cases: 4096,
            ..Default::default()
        })]

        #[test]
        fn any_arguments_give_a_request_or_a_named_error(
            packet: Index,
            arguments in "[-0-9a-fp.,:;={}\"\\[\\]]{0,24}",
        ) {
            let packets: Vec<_> = all().filter(|packet| packet.has_arguments).collect();
            let payload = format!("{}{arguments}", packet.get(&packets).name);
            if let Err(failure) = parse(payload.as_bytes()).unwrap() {
                prop_assert!(failure.message.starts_with("malformed"));
            }
        }
    }
}
