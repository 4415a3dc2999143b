use std::fs;

use nix::errno::Errno;

use crate::process::{
    Debugger, Error, Origin, Pid, Process, Result, StopReason, Target, Tid,
    kernel::{
        ptrace,
        status::{has_exited, status_field},
    },
};

impl Debugger {
    /// Seizes every thread of `pid` and stops it, sending no signal.
    pub fn attach(&mut self, pid: Pid) -> Result<Pid> {
        let refusal = |cause: String| Error::Attach { pid, cause };
        if self.processes.contains_key(&pid) {
            return Err(refusal("it is already being debugged here".into()));
        }
        if let Some(group) = status_field(Tid::leader_of(pid), "Tgid")
            && group != pid.to_string()
        {
            return Err(refusal(format!("that is a thread of process {group}")));
        }
        let mut seized = seize_all(pid).map_err(refusal)?;
        let open = |&tid: &Tid| Target::open(pid, tid, Origin::Attached, self.reaper.clone()).ok();
        let target = seized.iter().find_map(open);
        let target = target.ok_or_else(|| refusal("it has exited".into()))?;
        self.adopt(Process::new(target));

        // The client has yet to see the process, so it cannot decide on signals or children.
        let policy = std::mem::replace(&mut self.policy, crate::process::Policy::UNATTENDED);
        while !seized.is_empty()
            && let Some(process) = self.processes.get_mut(&pid)
        {
            process.add_seized(&seized);
            self.owners.extend(seized.iter().map(|&tid| (tid, pid)));
            self.halt(pid, StopReason::Started);
            // A clone that was under way when its caller was seized makes a thread that is not
            // ours, and only the caller's stop shows that it is over.
            seized = seize_all(pid).unwrap_or_default();
        }
        self.policy = policy;
        let Ok(process) = self.process_mut(pid) else {
            self.discard_exit(pid);
            return Err(refusal("it has exited".into()));
        };
        // Waiting for a name often catches the exec, but the client never knew what it replaced.
        for thread in process.target.threads.values_mut() {
            if thread.reason == Some(StopReason::Exec) {
                thread.reason = Some(StopReason::Started);
            }
        }
        Ok(pid)
    }
}

/// Threads that are not seized yet can start others, so look until no new one turns up. Children
/// of seized threads are ours from birth, and their parents' events introduce them.
fn seize_all(pid: Pid) -> Result<Vec<Tid>, String> {
    let ourselves = nix::unistd::gettid().to_string();
    let mut seen = std::collections::BTreeSet::new();
    let mut seized = Vec::new();
    loop {
        let Ok(tasks) = fs::read_dir(format!("/proc/{pid}/task")) else {
            return match seized.is_empty() {
                true => Err("there is no such process; `pgrep NAME` finds the id of one".into()),
                false => Ok(seized),
            };
        };
        let tids = tasks.filter_map(|task| task.ok()?.file_name().to_str()?.parse().ok());
        let fresh: Vec<Tid> = tids.map(Tid).filter(|&tid| seen.insert(tid)).collect();
        if fresh.is_empty() {
            return Ok(seized);
        }
        for tid in fresh {
            match ptrace::seize(tid, false) {
                // Stopping it at once keeps a busy program from outrunning this loop.
                Ok(()) => {
                    let _ = ptrace::interrupt(tid);
                    seized.push(tid);
                }
                Err(_) if has_exited(tid) => {}
                Err(_) if status_field(tid, "TracerPid").as_ref() == Some(&ourselves) => {}
                Err(errno) if seized.is_empty() => return Err(explain(tid, errno)),
                Err(errno) => tracing::warn!("thread {tid} is left out: {}", explain(tid, errno)),
            }
        }
    }
}

/// Says why ptrace was refused, and what would help.
pub(super) fn explain(tid: Tid, errno: Errno) -> String {
    if errno != Errno::EPERM {
        return errno.desc().into();
    }
    if let Some(tracer) = status_field(tid, "TracerPid").filter(|tracer| tracer != "0") {
        return format!("it is already traced by pid {tracer}; detach that debugger first");
    }
    if tid == Tid::leader_of(Pid::this()) {
        return "that is the debug server itself".into();
    }
    let us = nix::unistd::getuid();
    let owners = status_field(tid, "Uid").unwrap_or_default();
    if !us.is_root() && owners.split_whitespace().any(|uid| uid != us.to_string()) {
        return "it belongs to another user; run tracestub as that user or as root".into();
    }
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match scope.trim() {
        "3" => "kernel.yama.ptrace_scope is 3, which forbids ptrace until the next boot".into(),
        scope @ ("1" | "2") => format!(
            "kernel.yama.ptrace_scope is {scope}; run tracestub with CAP_SYS_PTRACE, or \
             `sysctl kernel.yama.ptrace_scope=0`"
        ),
        _ => "the operation is not permitted; the process may have turned dumping off, or a \
              container may forbid ptrace (allow it with `--cap-add=SYS_PTRACE`)"
            .into(),
    }
}
