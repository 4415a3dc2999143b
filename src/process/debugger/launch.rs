use std::{
    collections::BTreeMap,
    env,
    ffi::{CString, OsStr, OsString},
    fs::File,
    io::{self, IsTerminal, PipeReader, PipeWriter, Read, Write},
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    },
    path::{Path, PathBuf},
    ptr,
};

use nix::{
    errno::Errno,
    sys::{
        personality::{self, Persona},
        signal::{self, SigSet},
    },
    unistd::{self, AccessFlags, ForkResult},
};

use super::attach;
use crate::process::{
    Debugger, Error, Origin, Pid, Process, Result, StopReason, Target, Tid,
    kernel::{
        inherited,
        ptrace::{self, Restart},
        wait::Status,
    },
};

/// The program's standard input, output and error; `None` leaves it ours.
pub type Stdio = [Option<OwnedFd>; 3];

#[derive(Debug, Default)]
pub struct Launch {
    /// The program, then its arguments.
    pub arguments: Vec<OsString>,
    /// Its whole environment; `None` gives it ours.
    pub environment: Option<BTreeMap<OsString, OsString>>,
    pub directory: Option<PathBuf>,
    pub keep_aslr: bool,
    pub stdio: Stdio,
    /// Gives it a process group of its own, SIGPIPE's default action, and none of our other
    /// descriptors.
    pub isolated: bool,
    /// Looks for a bare name only in PATH.
    pub search_like_shell: bool,
}

/// All that the child needs, since it must not allocate between fork and exec.
struct Prepared {
    path: CString,
    arguments: Vec<CString>,
    environment: Vec<CString>,
    directory: Option<File>,
}

/// What the child tells us, each followed by an errno.
const ASLR_STAYS_ON: u8 = 0;
const SETUP_FAILED: u8 = 1;
const EXEC_FAILED: u8 = 2;

impl Debugger {
    /// Starts a program and stops it at its first instruction.
    pub fn launch(&mut self, launch: Launch) -> Result<Pid> {
        let program = launch.arguments.first().cloned().unwrap_or_default();
        let failure = |cause: String| Error::Launch {
            program: program.to_string_lossy().into_owned(),
            cause,
        };
        let prepared = prepare(&launch).map_err(failure)?;
        let (pid, go, mut news) =
            fork(&launch, &prepared).map_err(|error| failure(error.to_string()))?;
        let [_, _, errors] = launch.stdio;

        let leader = Tid::leader_of(pid);
        if let Err(errno) = ptrace::seize(leader, true) {
            let cause = attach::explain(leader, errno);
            let _ = signal::kill(pid, signal::SIGKILL);
            self.reaper.wait_for(leader)?;
            return Err(failure(format!("ptrace was refused: {cause}")));
        }
        let _ = (&go).write(&[1]);
        let exit = loop {
            match self.reaper.wait_for(leader)? {
                Status::Exec => break None,
                Status::Dead(exit) => break Some(exit),
                Status::Signal(signal) => ptrace::restart(leader, Restart::Continue, Some(signal))?,
                _ => ptrace::restart(leader, Restart::Continue, None)?,
            }
        };

        let mut item = [0; 2];
        while news.read_exact(&mut item).is_ok() {
            let errno = Errno::from_raw(item[1].into());
            match item[0] {
                ASLR_STAYS_ON => warn_of_aslr(errno, errors.as_ref()),
                SETUP_FAILED => return Err(failure(format!("set-up failed: {}", errno.desc()))),
                _ => return Err(failure(explain_exec(errno, &prepared))),
            }
        }
        if let Some(exit) = exit {
            return Err(failure(format!("it {exit} while starting")));
        }
        let mut target = Target::after_exec(pid, Origin::Launched, self.reaper.clone())?;
        target.thread_mut(leader)?.reason = Some(StopReason::Started);
        Ok(self.adopt(Process::new(target)))
    }
}

/// On the program's terminal if it has one, since LLDB throws away what its own server prints.
fn warn_of_aslr(errno: Errno, errors: Option<&OwnedFd>) {
    let warning = format!(
        "cannot turn address randomisation off ({}), so addresses will vary between runs; in a \
         container, `--security-opt seccomp=unconfined` allows it",
        errno.desc()
    );
    match errors.filter(|file| file.is_terminal()) {
        Some(terminal) => _ = unistd::write(terminal, format!("tracestub: {warning}\n").as_bytes()),
        None => tracing::warn!("{warning}"),
    }
}

fn explain_exec(errno: Errno, prepared: &Prepared) -> String {
    let exists = Path::new(OsStr::from_bytes(prepared.path.as_bytes())).exists();
    let advice = match errno {
        Errno::ENOENT if exists => "its loader or script interpreter is missing",
        Errno::ENOENT => "the program was not found; check the path",
        Errno::EACCES => "it is not executable; check its mode and that its mount allows exec",
        Errno::ENOEXEC => "it is neither a program for this machine nor a script with a #! line",
        _ => "the kernel refused it",
    };
    format!("execve failed: {} ({advice})", errno.desc())
}

fn prepare(launch: &Launch) -> Result<Prepared, String> {
    let c_string = |text: &OsStr| {
        CString::new(text.as_bytes()).map_err(|_| "an argument or variable holds a NUL".to_owned())
    };
    let variables: Vec<_> = match launch.environment.clone() {
        Some(variables) => variables.into_iter().collect(),
        None => env::vars_os().collect(),
    };
    let entry = |(name, value): &(OsString, OsString)| {
        c_string(&[name.as_os_str(), value].join(OsStr::new("=")))
    };
    let open = |path: &PathBuf| {
        let flags = libc::O_PATH | libc::O_DIRECTORY;
        let folder = File::options().read(true).custom_flags(flags).open(path);
        folder.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => format!("No such file or directory: {}", path.display()),
            _ => format!("cannot enter {}: {error}", path.display()),
        })
    };
    let program = launch.arguments.first().ok_or("no program was named")?;
    Ok(Prepared {
        path: c_string(locate(program, launch.search_like_shell).as_os_str())?,
        arguments: (launch.arguments.iter().map(|it| c_string(it))).collect::<Result<_, _>>()?,
        environment: variables.iter().map(entry).collect::<Result<_, _>>()?,
        directory: launch.directory.as_ref().map(open).transpose()?,
    })
}

/// As with other debug servers, a bare name is looked up in the current folder and then in PATH.
pub(super) fn locate(program: &OsStr, like_shell: bool) -> PathBuf {
    let is_program =
        |path: &PathBuf| path.is_file() && unistd::access(path, AccessFlags::X_OK).is_ok();
    let is_bare = !program.as_bytes().contains(&b'/');
    let here = std::path::absolute(program)
        .ok()
        .filter(|_| !(is_bare && like_shell));
    let search = env::var_os("PATH").filter(|_| is_bare);
    let folders = search.iter().flat_map(env::split_paths);
    let mut candidates = here.into_iter().chain(folders.map(|it| it.join(program)));
    // A bare name would make exec look in the current folder after all; an empty one finds nothing.
    let unfound = if is_bare && like_shell {
        "".as_ref()
    } else {
        program
    };
    candidates.find(is_program).unwrap_or(unfound.into())
}

/// Returns the child, the pipe that lets it exec, and the pipe with its news.
fn fork(launch: &Launch, prepared: &Prepared) -> io::Result<(Pid, PipeWriter, PipeReader)> {
    let pointers = |strings: &[CString]| -> Vec<*const libc::c_char> {
        let strings = strings.iter().map(|string| string.as_ptr());
        strings.chain([ptr::null()]).collect()
    };
    let (argv, envp) = (
        pointers(&prepared.arguments),
        pointers(&prepared.environment),
    );
    let (mut await_go, go) = io::pipe()?;
    let (news, mut tell) = io::pipe()?;
    // SAFETY: the child makes only async-signal-safe calls, and ends in exec or _exit.
    if let ForkResult::Parent { child } = unsafe { unistd::fork() }? {
        return Ok((child, go, news));
    }
    drop(go);
    let mut say = |what: u8, errno: Errno| drop(tell.write(&[what, errno as u8]));
    if !launch.keep_aslr {
        let persona = personality::get().map(|it| it | Persona::ADDR_NO_RANDOMIZE);
        if let Err(errno) = persona.and_then(personality::set) {
            say(ASLR_STAYS_ON, errno);
        }
    }
    if let Err(errno) = set_up_child(launch, prepared) {
        say(SETUP_FAILED, errno);
    } else if await_go.read_exact(&mut [0]).is_ok() {
        // SAFETY: both lists end in null, and point into `prepared`, which is alive.
        unsafe { libc::execve(prepared.path.as_ptr(), argv.as_ptr(), envp.as_ptr()) };
        say(EXEC_FAILED, Errno::last());
    }
    // SAFETY: ends the child without running the parent's exit handlers.
    unsafe { libc::_exit(127) }
}

fn set_up_child(launch: &Launch, prepared: &Prepared) -> nix::Result<()> {
    SigSet::empty().thread_set_mask()?;
    // LLDB ignores SIGPIPE for its own sake, and passes that on to a server that it starts.
    inherited::restore_actions(!launch.isolated)?;
    if let Some(directory) = &prepared.directory {
        unistd::fchdir(directory)?;
    }
    let redirect = [unistd::dup2_stdin, unistd::dup2_stdout, unistd::dup2_stderr];
    for (file, redirect) in launch.stdio.iter().zip(redirect) {
        file.as_ref().map(redirect).transpose()?;
    }
    if launch.isolated {
        // Not a session: when the leader of one with a terminal ends, its children get SIGHUP.
        unistd::setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        // SAFETY: takes no pointer, and closes nothing before exec.
        unsafe {
            libc::syscall(
                libc::SYS_close_range,
                3,
                u32::MAX,
                libc::CLOSE_RANGE_CLOEXEC,
            )
        };
    }
    Ok(())
}
