//! Threads, registers, memory, breakpoints and running, as packets.

use nix::sys::signal::Signal;

use super::{Client, Stop, hex_bytes, hex_number, thread_id};

/// Numbered as in the target description.
#[derive(Clone, Copy)]
pub enum Register {
    Rax = 0,
    Rdi = 4,
    Rsp = 7,
    Rip = 16,
}

impl Client {
    /// The process id, which is also the id of the main thread.
    pub fn pid(&mut self) -> u64 {
        let info = self.request("qProcessInfo");
        hex_number(
            info.split(';')
                .find_map(|pair| pair.strip_prefix("pid:"))
                .unwrap(),
        )
    }

    pub fn threads(&mut self) -> Vec<u64> {
        let mut threads = Vec::new();
        let mut reply = self.request("qfThreadInfo");
        while let Some(list) = reply.strip_prefix('m') {
            threads.extend(list.split(',').map(thread_id));
            reply = self.request("qsThreadInfo");
        }
        threads
    }

    pub fn register(&mut self, tid: u64, register: Register) -> u64 {
        let reply = self.request(&format!("p{:x};thread:{tid:x};", register as u8));
        u64::from_le_bytes(hex_bytes(&reply).try_into().unwrap())
    }

    pub fn set_register(&mut self, tid: u64, register: Register, value: u64) {
        let value = const_hex::encode(value.to_le_bytes());
        self.expect_ok(&format!("P{:x}={value};thread:{tid:x};", register as u8));
    }

    pub fn pc(&mut self, tid: u64) -> u64 {
        self.register(tid, Register::Rip)
    }

    pub fn read_memory(&mut self, address: u64, length: usize) -> Result<Vec<u8>, String> {
        let reply = self.try_request(&format!("m{address:x},{length:x}"))?;
        Ok(const_hex::decode(reply).unwrap())
    }

    pub fn write_memory(&mut self, address: u64, bytes: &[u8]) {
        self.expect_ok(&format!(
            "M{address:x},{:x}:{}",
            bytes.len(),
            const_hex::encode(bytes)
        ));
    }

    pub fn insert_breakpoint(&mut self, address: u64) {
        self.expect_ok(&format!("Z0,{address:x},1"));
    }

    pub fn remove_breakpoint(&mut self, address: u64) {
        self.expect_ok(&format!("z0,{address:x},1"));
    }

    /// Has these signals delivered without a stop.
    pub fn pass_signals(&mut self, signals: &[Signal]) {
        let numbers: Vec<_> = signals
            .iter()
            .map(|&signal| format!("{:02x}", signal as u8))
            .collect();
        self.expect_ok(&format!("QPassSignals:{}", numbers.join(";")));
    }

    /// Sends a packet whose answer is a stop reply.
    pub fn request_stop(&mut self, payload: &str) -> Stop {
        Stop::parse(&self.request(payload))
    }

    /// The stop reply to a request that has been sent.
    pub fn receive_stop(&mut self) -> Stop {
        Stop::parse(&String::from_utf8(self.receive().unwrap()).unwrap())
    }

    pub fn interrupt(&mut self) {
        self.send_raw(b"\x03");
    }

    pub fn resume(&mut self) -> Stop {
        self.request_stop("vCont;c")
    }

    pub fn resume_with(&mut self, tid: u64, signal: Signal) -> Stop {
        self.request_stop(&format!("vCont;C{:02x}:{tid:x};c", signal as u8))
    }

    /// Steps one thread while the others stay stopped.
    pub fn step(&mut self, tid: u64) {
        assert_eq!(
            self.request_stop(&format!("vCont;s:{tid:x}"))
                .expect_trap("trace"),
            tid
        );
    }

    /// Moves a thread past the breakpoint that it stands on, as a debugger does.
    pub fn step_over_breakpoint(&mut self, tid: u64) {
        let address = self.pc(tid);
        self.remove_breakpoint(address);
        self.step(tid);
        self.insert_breakpoint(address);
    }

    /// Lets the program run while `meanwhile` does, and then interrupts it.
    pub fn run_during(&mut self, meanwhile: impl FnOnce()) {
        self.send("vCont;c");
        meanwhile();
        self.interrupt();
        self.receive_stop().expect_signal(Signal::SIGSTOP);
    }

    /// Runs until a thread reaches the address, and returns that thread. Signals that are
    /// reported on the way are delivered.
    #[track_caller]
    pub fn run_to(&mut self, address: u64) -> u64 {
        self.insert_breakpoint(address);
        let mut stop = self.resume();
        while let Stop::Thread {
            tid,
            signal: Some(signal),
            ..
        } = stop
            && signal != Signal::SIGTRAP
        {
            stop = self.resume_with(tid, signal);
        }
        let tid = stop.expect_trap("breakpoint");
        assert_eq!(self.pc(tid), address);
        self.remove_breakpoint(address);
        tid
    }

    /// Runs to the end, where a test program exits with 0 if its own checks held.
    #[track_caller]
    pub fn run_to_success(&mut self) {
        assert_eq!(self.resume(), Stop::Exited(0));
    }
}
