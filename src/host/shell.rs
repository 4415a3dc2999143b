//! `platform shell`

use std::{
    ffi::OsStr,
    future, io,
    path::Path,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use nix::{
    sys::signal::{SIGKILL, killpg},
    unistd::{self, Pid},
};
use tokio::{
    net::unix::pipe,
    process::{Child, Command},
    time,
};

const MOST_OUTPUT: usize = 1 << 20;
const CUT_SHORT: &[u8] = b"\n[tracestub: the output was cut off after 1 MiB]\n";

/// A shell and its commands, which end together if it is given up on.
struct Job(Child);

impl Job {
    fn kill(&self) {
        // There is no id once the shell has been reaped.
        if let Some(id) = self.0.id() {
            let _ = killpg(Pid::from_raw(id.cast_signed()), SIGKILL);
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Returns how the command ended, and its output and errors. Cancelling it kills the command.
pub async fn run_shell(
    command: &OsStr,
    directory: &Path,
    limit: Option<Duration>,
) -> io::Result<(ExitStatus, Vec<u8>)> {
    let (reader, writer) = io::pipe()?;
    let mut reader = pipe::Receiver::from_owned_fd(reader.into())?;
    let mut job = Job(Command::new("/bin/sh")
        .arg("-c")
        .arg(command)
        .current_dir(directory)
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()?);

    let mut output = Vec::new();
    let collect = async {
        while reader.readable().await.is_ok() {
            match reader.try_io(|| read_into(&mut output, &reader)) {
                Ok(0) => break,
                _ => tokio::task::consume_budget().await,
            }
        }
        future::pending().await
    };
    let status = tokio::select! {
        status = job.0.wait() => status?,
        () = time::sleep(limit.unwrap_or(Duration::MAX)) => {
            job.kill();
            job.0.wait().await?
        }
        never = collect => never,
    };
    while output.len() <= MOST_OUTPUT && matches!(read_into(&mut output, &reader), Ok(1..)) {}
    if output.len() > MOST_OUTPUT {
        output.truncate(MOST_OUTPUT);
        output.extend_from_slice(CUT_SHORT);
    }
    // What it started in the background would die of SIGPIPE if nobody read on.
    tokio::spawn(async move { tokio::io::copy(&mut reader, &mut tokio::io::sink()).await });
    Ok((status, output))
}

/// Drops what it reads once `output` is over the limit.
fn read_into(output: &mut Vec<u8>, reader: &pipe::Receiver) -> io::Result<usize> {
    let mut buffer = [0; 16 << 10];
    let length = unistd::read(reader, &mut buffer)?;
    if output.len() <= MOST_OUTPUT {
        output.extend_from_slice(&buffer[..length]);
    }
    Ok(length)
}
