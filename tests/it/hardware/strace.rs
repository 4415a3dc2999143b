//! Reads perf events out of an strace log.

use std::collections::BTreeMap;

/// The fields of a `perf_event_attr`, with the call's other arguments and the event's mappings.
pub type Fields = BTreeMap<String, String>;

/// The kernel takes fields beyond the structure's size as zero.
pub fn field<'a>(fields: &'a Fields, name: &str) -> &'a str {
    fields.get(name).map_or("0", String::as_str)
}

pub fn parse(log: &str) -> Vec<Fields> {
    let mut events: Vec<Fields> = Vec::new();
    for line in log.lines() {
        if let Some(call) = line.strip_prefix("perf_event_open({") {
            events.push(parse_open(call));
        } else if let Some(call) = line
            .strip_prefix("mmap(")
            .filter(|c| c.contains("mock-event"))
        {
            let arguments: Vec<_> = call.rsplit_once(") ").unwrap().0.split(", ").collect();
            let mappings = events.last_mut().unwrap().entry("mappings".into());
            *mappings.or_default() +=
                &format!("{} {} at {};", arguments[1], arguments[2], arguments[5]);
        }
    }
    events
}

fn parse_open(call: &str) -> Fields {
    let (attr, rest) = call.rsplit_once("}, ").unwrap();
    let arguments: Vec<_> = rest.split(", ").collect();
    let [pid, cpu, group, flags] = arguments[..] else {
        panic!("{call}");
    };
    let target = match pid {
        _ if flags.contains("PERF_FLAG_PID_CGROUP") => "cgroup",
        "-1" => "all",
        "0" => "server",
        _ => "thread",
    };
    let bit = |set| if set { "1" } else { "0" };
    let others = [
        ("target", target),
        ("cpu", cpu),
        ("grouped", bit(group != "-1")),
        ("cloexec", bit(flags.contains("PERF_FLAG_FD_CLOEXEC"))),
    ];
    (attr.split(", ").filter_map(|pair| pair.split_once('=')))
        .map(|(name, value)| (name, value.split(" /*").next().unwrap()))
        .chain(others)
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}
