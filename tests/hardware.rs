//! What the hardware engine asks of the kernel, compared with what lldb-server asks.
//!
//! Each server runs under strace in a private mount namespace whose sysfs shows a made-up
//! `intel_pt` PMU. hardware/mock_pmu.c makes every perf event seem to open.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, geteuid};
use serde_json::{Value, json};

const LLDB_SERVER: &str = "/usr/lib/llvm-19/bin/lldb-server";
const TRACESTUB: &str = env!("CARGO_BIN_EXE_tracestub");
const PATIENCE: Duration = Duration::from_secs(60);

/// No real PMU has this type. strace prints it in hexadecimal.
const PT_TYPE: &str = "0x7777";

const MAKE_UP_SYSFS: &str = r#"
    set -e
    mount -t tmpfs none /sys/bus/event_source/devices
    mkdir /sys/bus/event_source/devices/intel_pt
    cd /sys/bus/event_source/devices/intel_pt
    mkdir format caps
    echo $((0x7777)) >type
    echo config:10 >format/tsc
    echo config:24-27 >format/psb_period
    echo 1 >caps/psb_cyc
    echo 3f >caps/psb_periods
    exec "$@"
"#;

/// A field, lldb-server's value, and ours.
type Difference<'a> = (&'a str, &'a str, &'a str);

const EVERY_EVENT: &[Difference] = &[
    // Programs that the server launches later must not inherit the event.
    ("cloexec", "0", "1"),
    // lldb-server gives the size in its build's headers; we give the oldest that has what we use.
    ("size", "PERF_ATTR_SIZE_VER7", "PERF_ATTR_SIZE_VER5"),
];

const THREAD_EVENT: &[Difference] = &[
    // We enable it once it has its buffer: the driver cannot start on a running thread before.
    ("disabled", "0", "1"),
];

const SWITCH_EVENT: &[Difference] = &[
    // Only the side-band records are wanted, so nothing needs counting.
    ("config", "PERF_COUNT_SW_CPU_CLOCK", "PERF_COUNT_SW_DUMMY"),
    // In the trace's group, the records would stop whenever a running trace is copied.
    ("grouped", "1", "0"),
    // We drain the ring as it fills; lldb-server lets a small one be overwritten.
    ("watermark", "0", "1"),
    ("wakeup_watermark", "0", "65536"),
    (
        "mappings",
        "36864 PROT_READ at 0;",
        "266240 PROT_READ|PROT_WRITE at 0;",
    ),
];

#[test]
fn a_thread_trace_differs_only_as_intended() {
    for (tsc, period, config) in [
        (false, None, "0"),
        (true, None, "0x400"),
        (false, Some(0), "0"),
        (true, Some(5), "0x5000400"),
    ] {
        let request = json!({"enableTsc": tsc, "psbPeriod": period});
        let [theirs, ours] = [LLDB_SERVER, TRACESTUB].map(|server| Start::run(server, &request));
        assert_eq!([&theirs.reply, &ours.reply], ["OK", "OK"]);
        let traces = compare(&theirs, &ours, ("type", PT_TYPE), THREAD_EVENT);
        assert_eq!(traces.len(), 1);
        assert_eq!(traces[0]["config"], config);
        assert_eq!(traces[0]["target"], "thread");
        let overwriting = "4096 PROT_READ|PROT_WRITE at 0;8192 PROT_READ at 0x1000;";
        assert_eq!(traces[0]["mappings"], overwriting);
    }
}

#[test]
fn cpu_traces_differ_only_as_intended() {
    let request = json!({
        "perCpuTracing": true,
        "psbPeriod": 2,
        "disableCgroupTracing": true,
    });
    let [theirs, ours] = [LLDB_SERVER, TRACESTUB].map(|server| Start::run(server, &request));
    assert_eq!([&theirs.reply, &ours.reply], ["OK", "OK"]);
    let traces = compare(&theirs, &ours, ("type", PT_TYPE), &[]);
    let switches = compare(&theirs, &ours, ("context_switch", "1"), SWITCH_EVENT);
    let cpus = tracestub::trace::hardware::online_cpus().unwrap().len();
    assert_eq!([traces.len(), switches.len()], [cpus, cpus]);
    assert_eq!(traces[0]["config"], "0x2000400");
    assert_eq!(traces[0]["target"], "all");
}

#[test]
fn cpu_traces_are_filtered_by_cgroup_unless_told_otherwise() {
    let ours = Start::run(TRACESTUB, &json!({"perCpuTracing": true}));
    assert_eq!(ours.reply, "OK");
    assert_eq!(ours.events_with(("type", PT_TYPE))[0]["target"], "cgroup");
}

#[test]
fn an_unsupported_period_is_refused_in_the_same_words() {
    let words = const_hex::encode("Invalid psb_period. Valid values are: 0, 1, 2, 3, 4, 5.");
    for server in [LLDB_SERVER, TRACESTUB] {
        let start = Start::run(server, &json!({"psbPeriod": 6}));
        assert!(start.reply.contains(&words), "{server}: {}", start.reply);
        assert!(start.events_with(("type", PT_TYPE)).is_empty());
    }
}

/// Asserts that the chosen events differ in exactly the intended ways, and returns ours.
fn compare<'a>(
    theirs: &Start,
    ours: &'a Start,
    choice: (&str, &str),
    intended: &[Difference],
) -> Vec<&'a Fields> {
    let intended: BTreeSet<_> = intended.iter().chain(EVERY_EVENT).copied().collect();
    let (theirs, ours) = (theirs.events_with(choice), ours.events_with(choice));
    assert_eq!(theirs.len(), ours.len());
    for (theirs, ours) in theirs.iter().zip(&ours) {
        let found: BTreeSet<_> = (theirs.keys().chain(ours.keys()))
            .map(|name| (name.as_str(), field(theirs, name), field(ours, name)))
            .filter(|(_, theirs, ours)| theirs != ours)
            .collect();
        assert_eq!(found, intended);
    }
    ours
}

/// The fields of a `perf_event_attr`, with the call's other arguments and the event's mappings.
type Fields = BTreeMap<String, String>;

/// The kernel takes fields beyond the structure's size as zero.
fn field<'a>(fields: &'a Fields, name: &str) -> &'a str {
    fields.get(name).map_or("0", String::as_str)
}

/// What came of one `jLLDBTraceStart`.
struct Start {
    reply: String,
    events: Vec<Fields>,
}

impl Start {
    fn run(server: &str, settings: &Value) -> Self {
        let mut request = json!({
            "type": "intel-pt",
            "iptTraceSize": 8192,
            "enableTsc": false,
            "processBufferSizeLimit": 1 << 30,
        });
        for (name, value) in settings.as_object().unwrap() {
            request[name] = value.clone();
        }
        let folder = tempfile::tempdir().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut server = Server::spawn(server, &listener, folder.path());
        let mut client = Client::accept(&listener, &mut server);
        client.ask("QEnableErrorStrings");
        let reply = client.ask(&format!("jLLDBTraceStart:{request}"));
        // Losing its client makes a server kill the program and exit, and strace finish its log.
        drop(client);
        wait_for("the server to exit", || server.0.try_wait().unwrap());
        let log = fs::read_to_string(folder.path().join("strace.log")).unwrap();
        let events = parse_strace(&log);
        Self { reply, events }
    }

    fn events_with(&self, (name, value): (&str, &str)) -> Vec<&Fields> {
        let chosen = |event: &&Fields| field(event, name) == value;
        self.events.iter().filter(chosen).collect()
    }
}

fn parse_strace(log: &str) -> Vec<Fields> {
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

/// strace, which leads a process group with the server in it.
struct Server(Child);

impl Server {
    fn spawn(program: &str, client: &TcpListener, folder: &Path) -> Self {
        let mock = folder.join("mock_pmu.so");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hardware/mock_pmu.c");
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", source, "-o"]).arg(&mock);
        assert!(compiler.status().expect("cc is needed").success());

        let child = Command::new("unshare")
            .arg(if geteuid().is_root() { "-m" } else { "-Urm" })
            .args(["sh", "-c", MAKE_UP_SYSFS, "sh"])
            // Without -f, strace leaves the server's children for it to trace.
            .args([
                "strace",
                "-v",
                "-y",
                "-e",
                "trace=perf_event_open,mmap",
                "-o",
            ])
            .arg(folder.join("strace.log"))
            .args(["-E", &format!("LD_PRELOAD={}", mock.display())])
            .args([program, "gdbserver", "--reverse-connect"])
            .args([&client.local_addr().unwrap().to_string(), "--", "/bin/true"])
            .env("TRACESTUB_TRACE_ENGINE", "hardware")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .process_group(0)
            .spawn();
        Self(child.expect("unshare is needed"))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            let _ = killpg(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGKILL);
            let _ = self.0.wait();
        }
    }
}

fn wait_for<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

struct Client(BufReader<TcpStream>);

impl Client {
    fn accept(listener: &TcpListener, server: &mut Server) -> Self {
        listener.set_nonblocking(true).unwrap();
        let (stream, _) = wait_for("the server to connect", || {
            assert_eq!(server.0.try_wait().unwrap(), None, "the server has exited");
            listener.accept().ok()
        });
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    fn ask(&mut self, request: &str) -> String {
        let escaped = request.replace('}', "}]");
        let checksum = escaped.bytes().fold(0, u8::wrapping_add);
        let packet = format!("${escaped}#{checksum:02x}");
        self.0.get_mut().write_all(packet.as_bytes()).unwrap();
        let mut reply = Vec::new();
        self.0.skip_until(b'$').unwrap();
        self.0.read_until(b'#', &mut reply).unwrap();
        reply.pop();
        self.0.read_exact(&mut [0; 2]).unwrap();
        self.0.get_mut().write_all(b"+").unwrap();
        String::from_utf8(reply).unwrap()
    }
}
