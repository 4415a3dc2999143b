//! The reference for every trace: the addresses that plain ptrace single-stepping sees.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use nix::sys::personality::{self, Persona};
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::Program;

const INT3: u8 = 0xcc;

/// The history of each thread from `region_begin` up to `region_end`, in the order of the labels.
pub fn step_regions(program: &Program) -> Vec<Vec<u64>> {
    let stepper = Stepper::launch(program, "region_end");
    // The marker starts with a nop, so the trap can stand in for it and never needs removing.
    stepper
        .memory
        .write_all_at(&[INT3], program.symbol("region_begin"))
        .unwrap();
    stepper.run()
}

/// The history of a program with just one region.
pub fn step_region(program: &Program) -> Vec<u64> {
    let [history] = step_regions(program)
        .try_into()
        .expect("exactly one region");
    history
}

/// The history from the first instruction after exec up to a symbol.
pub fn step_from_start(program: &Program, end: &str) -> Vec<u64> {
    let mut stepper = Stepper::launch(program, end);
    stepper.stepping.insert(stepper.pid, Region::default());
    stepper.run().remove(0)
}

#[derive(Default)]
struct Region {
    label: u32,
    history: Vec<u64>,
    /// Where the thread stood when it was last resumed.
    pc: u64,
}

struct Stepper {
    pid: Pid,
    memory: File,
    end: u64,
    stepping: HashMap<Pid, Region>,
    finished: BTreeMap<u32, Vec<u64>>,
    reaped: bool,
}

impl Stepper {
    fn launch(program: &Program, end: &str) -> Self {
        let mut command = program.command();
        // Its own group lets us wait for all its threads and for no other test's child.
        command
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        // SAFETY: the closure makes two system calls and allocates nothing.
        unsafe {
            command.pre_exec(|| {
                personality::set(Persona::ADDR_NO_RANDOMIZE)?;
                Ok(ptrace::traceme()?)
            })
        };
        let pid = command
            .spawn()
            .map(|child| Pid::from_raw(child.id() as i32))
            .unwrap();
        assert_eq!(
            waitpid(pid, None),
            Ok(WaitStatus::Stopped(pid, Signal::SIGTRAP))
        );
        ptrace::setoptions(
            pid,
            Options::PTRACE_O_TRACECLONE | Options::PTRACE_O_EXITKILL,
        )
        .unwrap();
        let memory = File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/{pid}/mem"));
        Self {
            pid,
            memory: memory.unwrap(),
            end: program.symbol(end),
            stepping: HashMap::new(),
            finished: BTreeMap::new(),
            reaped: false,
        }
    }

    fn run(mut self) -> Vec<Vec<u64>> {
        self.resume(self.pid, None);
        loop {
            match self.wait().unwrap() {
                WaitStatus::Stopped(tid, Signal::SIGTRAP) => {
                    self.trapped(tid);
                    self.resume(tid, None);
                }
                // A new thread, or the one that made it.
                WaitStatus::Stopped(tid, Signal::SIGSTOP) | WaitStatus::PtraceEvent(tid, ..) => {
                    self.resume(tid, None);
                }
                // A signal stops the thread before its instruction has run, or in its place.
                WaitStatus::Stopped(tid, signal) => self.resume(tid, Some(signal)),
                WaitStatus::Exited(tid, _) if tid != self.pid => {}
                end => {
                    self.reaped = end.pid() == Some(self.pid);
                    assert_eq!(
                        end,
                        WaitStatus::Exited(self.pid, 0),
                        "while single-stepping"
                    );
                    return std::mem::take(&mut self.finished).into_values().collect();
                }
            }
        }
    }

    fn wait(&self) -> nix::Result<WaitStatus> {
        waitpid(Pid::from_raw(-self.pid.as_raw()), Some(WaitPidFlag::__WALL))
    }

    fn trapped(&mut self, tid: Pid) {
        let registers = ptrace::getregs(tid).unwrap();
        let Some(region) = self.stepping.get_mut(&tid) else {
            let (label, history) = (registers.rdi as u32, vec![registers.rip - 1]);
            self.stepping.insert(
                tid,
                Region {
                    label,
                    history,
                    pc: 0,
                },
            );
            return;
        };
        // The kernel also traps on entering a signal handler, with another code. Nothing ran then.
        let code = ptrace::getsiginfo(tid).unwrap().si_code;
        let ran = matches!(code, libc::TRAP_TRACE | libc::TRAP_BRKPT);
        let repeating =
            registers.rip == region.pc && is_string_instruction(&self.memory, region.pc);
        if ran && !repeating {
            region.history.push(region.pc);
        }
        if registers.rip == self.end {
            let region = self.stepping.remove(&tid).unwrap();
            self.finished.insert(region.label, region.history);
        }
    }

    fn resume(&mut self, tid: Pid, signal: Option<Signal>) {
        match self.stepping.get_mut(&tid) {
            Some(region) => {
                region.pc = ptrace::getregs(tid).unwrap().rip;
                ptrace::step(tid, signal).unwrap();
            }
            None => ptrace::cont(tid, signal).unwrap(),
        }
    }
}

impl Drop for Stepper {
    fn drop(&mut self) {
        if !self.reaped {
            let _ = kill(self.pid, Signal::SIGKILL);
            while self.wait().is_ok() {}
        }
    }
}

/// Tells one iteration of `rep movs` and its kin from a branch to itself.
fn is_string_instruction(memory: &File, address: u64) -> bool {
    let mut bytes = [0; 15];
    let length = memory.read_at(&mut bytes, address).unwrap();
    let is_prefix = |byte: &&u8| matches!(byte, 0x40..=0x4f | 0x64..=0x67 | 0xf2 | 0xf3);
    let opcode = bytes[..length].iter().find(|byte| !is_prefix(byte));
    matches!(opcode, Some(0xa4..=0xa7 | 0xaa..=0xaf))
}
