//! Runs the debug server.

use std::{
    os::fd::{FromRawFd, OwnedFd},
    process::ExitCode,
};

use anyhow::Context;
use tokio::{
    net::{TcpListener, TcpStream},
    signal::unix::{SignalKind, signal},
};

use super::{arguments::Server, logging};
use crate::{
    process::{Debugger, Launch, Pid},
    session::Session,
    transport::Stream,
};

pub fn run(server: Server) -> anyhow::Result<ExitCode> {
    logging::start(&server.log)?;
    if server.setsid {
        // It fails for a group leader, which is independent enough.
        let _ = nix::unistd::setsid();
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        // Dropping it, however we get there, leaves no program harmed or behind.
        let mut debugger = Debugger::new()?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut hangup = signal(SignalKind::hangup())?;
        tokio::select! {
            outcome = serve(&server, &mut debugger) => outcome?,
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hangup.recv() => {}
        }
        Ok(ExitCode::SUCCESS)
    })
}

async fn serve(server: &Server, debugger: &mut Debugger) -> anyhow::Result<()> {
    if let Some(pid) = server.attach {
        debugger.attach(Pid::from_raw(pid))?;
    }
    let arguments = match server.program.split_first() {
        Some((first, rest)) if first == "--" => rest.to_vec(),
        _ => server.program.clone(),
    };
    if !arguments.is_empty() {
        debugger.launch(Launch {
            arguments,
            ..Launch::default()
        })?;
    }
    let stream = connect(server).await?;
    let mut session = Session::new(stream, debugger, server.trace.settings());
    if let Err(error) = session.run().await {
        tracing::info!("the connection was lost: {error}");
    }
    Ok(())
}

async fn connect(server: &Server) -> anyhow::Result<Stream> {
    if let Some(number) = server.fd {
        // SAFETY: the caller has handed this descriptor to us.
        return Ok(Stream::new(
            unsafe { OwnedFd::from_raw_fd(number) }.try_clone()?,
        )?);
    }
    let address = server
        .address
        .as_deref()
        .context("say where to listen, such as :1234")?;
    let (host, port) = address
        .rsplit_once(':')
        .context("the address must be [HOST]:PORT")?;
    let host = Some(host.trim_matches(['[', ']'])).filter(|host| !host.is_empty());
    let address = (host.unwrap_or("127.0.0.1"), port.parse::<u16>()?);
    let socket = if server.reverse_connect {
        TcpStream::connect(address).await?
    } else {
        let listener = TcpListener::bind(address).await?;
        let local = listener.local_addr()?;
        eprintln!("Listening on {local}\nIn LLDB: gdb-remote {local}");
        listener.accept().await?.0
    };
    socket.set_nodelay(true)?;
    Ok(Stream::new(socket.into_std()?)?)
}
