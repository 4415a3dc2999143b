//! Over a slow link LLDB gets stacks ahead and compressed, and shows the same.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    thread::{self, JoinHandle},
    time::Duration,
};

use crate::support::{Lldb, Program, Server};

/// Returns all that it passed on.
fn forward(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> Vec<u8> {
    to.set_nodelay(true).unwrap();
    let (mut all, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        thread::sleep(delay);
        all.extend(&buffer[..length]);
        let _ = to.write_all(&buffer[..length]);
    }
    let _ = to.shutdown(Shutdown::Write);
    all
}

/// A way to `server` for one client, which ends with the requests and the replies.
fn slow_link(server: SocketAddr) -> (SocketAddr, JoinHandle<[Vec<u8>; 2]>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let link = thread::spawn(move || {
        let ends = (
            listener.accept().unwrap().0,
            TcpStream::connect(server).unwrap(),
        );
        let copies = (ends.0.try_clone().unwrap(), ends.1.try_clone().unwrap());
        let replies = thread::spawn(|| forward(copies.1, copies.0, Duration::ZERO));
        let requests = forward(ends.0, ends.1, Duration::from_millis(5));
        [requests, replies.join().unwrap()]
    });
    (address, link)
}

#[test]
fn a_distant_lldb_shows_the_same_without_reading_the_stack() {
    const MARK: &str = "process plugin packet send qEcho:mark";
    const SHOWING: [&str; 2] = ["bt", "memory read --count 16 $sp"];
    const CHANGED: &str = "memory read --format x --size 1 --count 1 $sp+8";
    let program = Program::new("checkpoints.c");
    let stop = Lldb::break_at("checkpoint");
    let commands = [
        &stop, "continue", MARK, "continue", SHOWING[0], SHOWING[1], MARK,
    ];
    let commands = [&commands[..], &["memory write $sp+8 0x5a", CHANGED]].concat();
    let near = Lldb::run(&Server::launch(&program, None), &program, &commands);

    let mut server = Server::launch(&program, None);
    let link;
    (server.address, link) = slow_link(server.address);
    let far = Lldb::run(&server, &program, &commands);
    let frames = |lldb: &Lldb| Vec::from_iter(lldb.reply("bt").lines().skip(1).map(String::from));
    assert_eq!(frames(&far), frames(&near));
    assert_eq!(far.reply(SHOWING[1]), near.reply(SHOWING[1]));
    far.expect(CHANGED, &[": 0x5a"]);

    let [requests, replies] = link
        .join()
        .unwrap()
        .map(|bytes| bytes.escape_ascii().to_string());
    let while_showing = requests.split("qEcho:mark").nth(1).unwrap();
    assert!(!while_showing.contains("$x7fffffff"), "{while_showing}");
    assert!(replies.contains("$C"), "nothing was compressed");
}

#[test]
fn lldb_need_not_ask_each_thread_why_it_stopped() {
    let program = Program::new("workers.c").arg(4);
    let mut server = Server::launch(&program, None);
    let link;
    (server.address, link) = slow_link(server.address);
    let stop = Lldb::break_at("workers_done");
    let lldb = Lldb::run(
        &server,
        &program,
        &[&stop, "continue", "finish", "thread list"],
    );
    lldb.expect("thread list", &["stop reason = step out", "thread #5"]);
    let [requests, _] = link.join().unwrap();
    let requests = requests.escape_ascii().to_string();
    assert!(!requests.contains("qThreadStopInfo") && !requests.contains("$p10;"));
}
