//! The processes that platform mode starts.

use std::{
    collections::HashMap,
    ffi::OsString,
    io,
    os::fd::OwnedFd,
    path::Path,
    process::{ExitStatus, Stdio},
};

use nix::{
    errno::Errno,
    sys::{
        personality::{self, Persona},
        prctl,
        signal::SIGTERM,
    },
    unistd::{self, Pid},
};
use tokio::{process::Command, sync::oneshot};

use crate::process::Launch;

/// How to run this executable as a debug server.
pub struct DebugServerCommand {
    /// What it inherits from our own command line.
    pub options: Vec<OsString>,
}

impl DebugServerCommand {
    /// Serves a client that has been let in, until that one leaves or we end.
    pub async fn run(
        &self,
        connection: OwnedFd,
        acknowledging: bool,
        directory: &Path,
        program: &[OsString],
    ) -> io::Result<ExitStatus> {
        // This name stays good when the file is replaced.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("tracestub")
            .args(["gdbserver", "--fd=0"])
            .args((!acknowledging).then_some("--no-acks"))
            .args(&self.options)
            .arg("--")
            .args(program)
            .current_dir(directory)
            .stdin(connection);
        let parent = Pid::this();
        let end_with_parent = move || {
            // SIGTERM lets it put an attached program back in order.
            prctl::set_pdeathsig(SIGTERM)?;
            match unistd::getppid() == parent {
                true => Ok(()),
                false => Err(Errno::ESRCH.into()),
            }
        };
        // SAFETY: the closure makes two system calls and allocates nothing.
        let mut child = unsafe { command.pre_exec(end_with_parent) }.spawn()?;
        // It holds a copy of the connection.
        drop(command);
        child.wait().await
    }
}

/// Programs that a client has started with no debugger. They run on when it leaves.
#[derive(Default)]
pub struct Spawned(HashMap<Pid, oneshot::Sender<()>>);

impl Spawned {
    /// The process is not reaped before the caller next yields.
    pub fn start(&mut self, launch: Launch) -> io::Result<Pid> {
        let (program, arguments) = launch.arguments.split_first().ok_or(Errno::ENOENT)?;
        let [input, output, errors] = launch
            .stdio
            .map(|file| file.map_or_else(Stdio::null, Stdio::from));
        let mut command = Command::new(program);
        command
            .args(arguments)
            .stdin(input)
            .stdout(output)
            .stderr(errors);
        if let Some(variables) = launch.environment {
            command.env_clear().envs(variables);
        }
        if let Some(directory) = launch.directory {
            command.current_dir(directory);
        }
        let set_up = move || {
            if !launch.keep_aslr {
                // Where this is forbidden, running matters more.
                let _ = personality::get()
                    .and_then(|it| personality::set(it | Persona::ADDR_NO_RANDOMIZE));
            }
            Ok(unistd::setsid().map(drop)?)
        };
        // SAFETY: the closure only makes system calls, and allocates nothing.
        let mut child = unsafe { command.pre_exec(set_up) }.spawn()?;
        let pid = Pid::from_raw(child.id().ok_or(Errno::ESRCH)?.cast_signed());

        let (kill, killed) = oneshot::channel();
        tokio::spawn(async move {
            tokio::select! {
                _ = child.wait() => {}
                Ok(()) = killed => drop(child.kill().await),
            }
        });
        self.0.retain(|_, kill| !kill.is_closed());
        self.0.insert(pid, kill);
        Ok(pid)
    }

    /// Says whether `pid` was one of these, and still running.
    pub fn kill(&mut self, pid: Pid) -> bool {
        self.0
            .remove(&pid)
            .is_some_and(|kill| kill.send(()).is_ok())
    }
}
