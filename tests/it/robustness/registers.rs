//! The registers of the XSAVE area, compared with what the program's own instructions see.

use crate::support::{Build, Client, Engine, Lldb, Program, Registers, Server};

/// Where `vector_registers.c` keeps the masks.
const FIRST_MASK: usize = 32;
const STRIDE: usize = 64;

struct Session {
    program: Program,
    client: Client,
    registers: Registers,
    tid: u64,
    /// The widest registers of this CPU, each with its place in the program's buffers.
    widest: Vec<(String, std::ops::Range<usize>)>,
    _server: Server,
}

fn widest(is_64_bit: bool) -> Vec<(String, std::ops::Range<usize>)> {
    let avx512 = is_x86_feature_detected!("avx512bw");
    let (stem, size) = match (avx512, is_x86_feature_detected!("avx")) {
        (true, _) => ("zmm", 64),
        (_, true) => ("ymm", 32),
        _ => ("xmm", 16),
    };
    let count = if is_64_bit { size.max(32) / 2 } else { 8 };
    let place = |index: usize, size: usize| STRIDE * index..STRIDE * index + size;
    let vectors = (0..count).map(|n| (format!("{stem}{n}"), place(n, size)));
    let masks = (0..8).map(|n| (format!("k{n}"), place(FIRST_MASK + n, 8)));
    vectors.chain(masks.filter(|_| avx512)).collect()
}

impl Session {
    fn run_to(&mut self, symbol: &str) {
        let address = self.program.symbol(symbol);
        self.client.insert_breakpoint(address);
        self.client.resume().expect_trap("breakpoint");
        self.client.remove_breakpoint(address);
    }

    fn memory(&mut self, symbol: &str, length: usize) -> Vec<u8> {
        let address = self.program.symbol(symbol);
        self.client.read_memory(address, length).unwrap()
    }

    fn read(&mut self, name: &str) -> Vec<u8> {
        self.registers.read(&mut self.client, name)
    }

    fn write(&mut self, name: &str, value: &[u8]) {
        self.registers.write(&mut self.client, name, value);
    }

    /// Gives each of the widest registers a value of its own, and returns them as one buffer.
    fn overwrite(&mut self) -> Vec<u8> {
        let values: Vec<u8> = (0..40 * STRIDE).map(|at| (at % 251) as u8).collect();
        for (name, place) in self.widest.clone() {
            self.write(&name, &values[place]);
        }
        values
    }

    fn assert_program_sees(&mut self, values: &[u8]) {
        self.run_to("workers_done");
        let stored = self.memory("stored", values.len());
        for (name, place) in &self.widest {
            assert_eq!(stored[place.clone()], values[place.clone()], "{name}");
        }
    }
}

/// Runs a scenario at the checkpoint of a 64-bit program, traced and not, and of a 32-bit one.
fn at_checkpoint(arguments: &[&str], scenario: impl Fn(&mut Session)) {
    let wide = Engine::none_and_each().map(|engine| (Build::StaticO0, engine));
    for (build, engine) in wide.chain([(Build::Static32, None)]) {
        let program = Program::build("vector_registers.c", build);
        let program = arguments.iter().fold(program, Program::arg);
        let server = Server::launch(&program, engine);
        let mut client = server.connect();
        let tid = client.pid();
        let mut session = Session {
            registers: Registers::of(&mut client, tid),
            widest: widest(matches!(build, Build::StaticO0)),
            _server: server,
            program,
            client,
            tid,
        };
        session.run_to("main");
        session.client.trace_process_if(engine);
        session.run_to("checkpoint");
        scenario(&mut session);
    }
}

#[test]
fn every_vector_register_reads_as_the_program_loaded_it() {
    at_checkpoint(&[], |session| {
        let loaded = session.memory("loaded", 40 * STRIDE);
        for (name, place) in session.widest.clone() {
            assert_eq!(session.read(&name), loaded[place.clone()], "{name}");
            for (stem, size) in [("xmm", 16), ("ymm", 32)] {
                if name.contains("mm") && size < place.len() {
                    let part = format!("{stem}{}", &name[3..]);
                    assert_eq!(session.read(&part), loaded[place.start..][..size], "{part}");
                }
            }
        }
    });
}

#[test]
fn the_program_sees_writes_also_to_registers_that_it_never_used() {
    for arguments in [&[][..], &["initial"]] {
        at_checkpoint(arguments, |session| {
            let mut values = session.overwrite();
            // This leaves the rest of the wider register alone.
            session.write("xmm3", &[0xab; 16]);
            values[3 * STRIDE..][..16].fill(0xab);
            session.write("mxcsr", &0x3f80u32.to_le_bytes());
            session.assert_program_sees(&values);
            assert_eq!(session.memory("mxcsr_after", 4), 0x3f80u32.to_le_bytes());
        });
    }
}

#[test]
fn saved_registers_and_the_whole_block_both_bring_everything_back() {
    for save in ["QSaveRegisterState", "g"] {
        at_checkpoint(&[], |session| {
            let suffix = format!(";thread:{:x};", session.tid);
            let saved = session.client.request(&format!("{save}{suffix}"));
            session.overwrite();
            session.client.expect_ok(&match save {
                "g" => format!("G{saved}{suffix}"),
                _ => format!("QRestoreRegisterState:{saved}{suffix}"),
            });
            let loaded = session.memory("loaded", 40 * STRIDE);
            session.assert_program_sees(&loaded);
        });
    }
}

#[test]
fn the_x87_registers_are_as_fsave_stores_them() {
    const ONE: [u8; 10] = [0, 0, 0, 0, 0, 0, 0, 0x80, 0xff, 0x3f];
    at_checkpoint(&[], |session| {
        let environment = session.memory("x87_before", 28);
        for (name, offset) in [("fctrl", 0), ("fstat", 4), ("ftag", 8)] {
            assert_eq!(session.read(name), environment[offset..][..2], "{name}");
        }
        assert_eq!(session.read("st2"), ONE);
        assert_eq!(session.read("mm2"), ONE[..8]);

        // The stack grows down from physical register 7. This empties that one.
        session.write("st0", &ONE);
        session.write("ftag", &0xd3ffu16.to_le_bytes());
        session.run_to("workers_done");
        let after = session.memory("x87_after", 108);
        assert_eq!(after[8..10], 0xd3ffu16.to_le_bytes());
        assert_eq!(after[28..38], ONE);
    });
}

#[test]
fn a_value_that_the_cpu_would_fault_on_is_refused() {
    at_checkpoint(&[], |session| {
        let block = session.client.request("g");
        let valid = const_hex::encode([session.read("mxcsr"), session.read("mxcsrmask")].concat());
        let invalid = block.replacen(&valid, &format!("ffffffff{}", &valid[8..]), 1);
        session
            .client
            .try_request(&format!("G{invalid}"))
            .unwrap_err();
        assert_eq!(session.client.request("g"), block);
    });
}

#[test]
fn lldb_reads_and_writes_the_widest_register() {
    let program = Program::build("vector_registers.c", Build::StaticO0);
    let server = Server::launch(&program, None);
    let mut vectors = widest(true).into_iter().filter(|it| it.0.contains("mm"));
    let (name, place) = vectors.next_back().unwrap();
    let ones = vec!["0x11"; place.len()].join(" ");
    let (read, last) = (
        format!("register read {name}"),
        format!("print/x stored[{}]", place.end - 1),
    );
    let commands = [
        &Lldb::break_at("checkpoint"),
        &Lldb::break_at("workers_done"),
        "continue",
        &read,
        &format!("register write {name} '{{{ones}}}'"),
        "continue",
        &last,
    ];
    let lldb = Lldb::run(&server, &program, &commands);
    let loaded = place.map(|index| format!("{:#04x}", (index * 7 + index / STRIDE) as u8));
    lldb.expect(&read, &[&loaded.collect::<Vec<_>>().join(" ")]);
    lldb.expect(&last, &["0x11"]);
}
