//! Unmodified programs run from start to exit under `process trace start`, with native output.

use std::io::Write;

use tempfile::NamedTempFile;

use crate::support::{Engine, Invocation, Lldb, Server};

fn assert_runs_traced(program: &Invocation) {
    let native = program.spawn().output();
    assert!(!native.is_empty());

    let mut server = Server::launch(program, Engine::fast());
    let dump = "thread trace dump instructions --raw --all";
    let at_exit = "breakpoint set --name _exit --shlib libc.so.6";
    let commands = ["process trace start", at_exit, "continue", dump, "continue"];
    let lldb = Lldb::run(&server, program, &commands);
    lldb.expect_events(&["stop reason = breakpoint", "exited with status = 0"]);
    assert!(
        server.process.output() == native,
        "the output differs from a native run's"
    );
    // Tracing lasted to the end: the default 4 KiB are full of history.
    let instructions = lldb.history(dump).len();
    assert!(instructions > 2000, "only {instructions} instructions");
}

fn assert_xz_compresses(options: &[&str]) {
    let mut input = NamedTempFile::new().unwrap();
    let text: String = (0..60_000u64)
        .map(|n| format!("{} {}\n", n * n % 9973, n % 89))
        .collect();
    input.write_all(text.as_bytes()).unwrap();
    let args = [options, &["--stdout", input.path().to_str().unwrap()]].concat();
    assert_runs_traced(&Invocation::new("/usr/bin/xz", &args));
}

#[test]
fn python3() {
    let script = "
import decimal, hashlib, json, re, signal, threading, zlib
signal.signal(signal.SIGALRM, lambda *_: print('signalled'))
signal.raise_signal(signal.SIGALRM)
text = json.dumps({str(n): [n ** 3, hex(n)] for n in range(5000)})
worker = threading.Thread(target=lambda: print(len(re.findall('0x[a-f]+', text))))
worker.start()
worker.join()
print(hashlib.sha256(zlib.compress(text.encode())).hexdigest(), decimal.Decimal(2).sqrt())
";
    assert_runs_traced(&Invocation::new("/usr/bin/python3", &["-I", "-c", script]));
}

#[test]
fn xz() {
    assert_xz_compresses(&["-T1"]);
}

#[test]
fn xz_with_two_threads() {
    assert_xz_compresses(&["-T2", "--block-size=64KiB"]);
}

#[test]
fn sqlite3() {
    let script = "
        create table t as with recursive c(n) as (select 1 union all select n + 1 from c limit 20000)
            select n, n * n % 1009 as k, printf('%x', n * 7919) as s from c;
        create index by_k on t(k);
        select a.k, count(*), max(b.s), avg(b.n) from t a join t b on a.n = b.k group by 1 limit 50;";
    assert_runs_traced(&Invocation::new(
        "/usr/bin/sqlite3",
        &["-init", "/dev/null", ":memory:", script],
    ));
}
