//! Runs the debug server.

use std::{os::fd::OwnedFd, process::ExitCode};

use anyhow::{Context, anyhow, bail, ensure};

use super::{announce, arguments::Server, logging, runtime::run_until_signal};
use crate::{
    host::only_process_named,
    process::{Debugger, Event, Launch, Pid},
    protocol::{self, Dialect, Request, packets::Connection},
    session::{Session, Standing},
    transport::{self, Address, Door, Endpoint, FirstPacket, Listener, Stream},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Everyday,
    LldbServer,
}

/// What can be done towards a connection before the program starts, so that mistakes show early.
enum Prepared<'a> {
    Open(Stream),
    Listening(Listener),
    ToCall(&'a Address),
}

pub fn run(server: &Server, form: Form) -> anyhow::Result<ExitCode> {
    ensure!(
        server.attach.is_none() || server.program.is_empty(),
        "name either a program or a process to --attach to, not both"
    );
    let endpoint = endpoint(server, form)?;
    let inherit = |number| {
        transport::inherit(number).with_context(|| format!("cannot use descriptor {number}"))
    };
    let mut inherited = match endpoint {
        Endpoint::Descriptor(number) => Some(inherit(number)?),
        _ => None,
    };
    let pipe = server.pipe.map(inherit).transpose()?;
    logging::start(&server.log)?;
    if server.setsid {
        // It fails for a group leader, which is independent enough.
        let _ = nix::unistd::setsid();
    }
    run_until_signal(async {
        // Dropping it, however we get there, leaves no program harmed or behind.
        let mut debugger = Debugger::new()?;
        let prepared = prepare(server, &endpoint, inherited.take())?;
        let mut standing = Standing::default();
        standing.wrapper.clone_from(&server.wrapper);
        standing.keep_aslr = server.no_disable_randomization;
        standing.disabled.clone_from(&server.disable_packet);
        standing.is_extended = server.multi;
        take_charge(server, form, &mut debugger, &mut standing)?;
        let (mut stream, mut door) = tokio::select! {
            biased;
            connected = connect(server, prepared, pipe) => connected?,
            end = program_end(&mut debugger, server.multi) => return Err(end),
        };
        loop {
            // Only GDB is expected back. For any other client, the address is given up at once.
            if door.is_some() && (server.once || !standing.is_extended && !is_gdb(&stream).await) {
                door = None;
            }
            let settings = server.trace.settings();
            let mut session = Session::new(stream, &mut debugger, &mut standing, settings);
            if server.no_acks {
                session.stop_acknowledging();
            }
            if matches!(endpoint, Endpoint::Serial(_)) {
                session.end_with_program();
            }
            if let Err(error) = session.run().await {
                tracing::info!("the connection was lost: {error}");
            }
            drop(session);
            let Some(door) = door.as_mut().filter(|_| standing.is_wanted(&debugger)) else {
                break;
            };
            stream = tokio::select! {
                biased;
                visitor = door.admit() => visitor.stream,
                end = program_end(&mut debugger, standing.is_extended) => return Err(end),
            };
        }
        drop(door);
        // Over a pipe, GDB waits for our end.
        if !matches!(endpoint, Endpoint::Stdio) {
            standing.linger(&mut debugger).await;
        }
        Ok(())
    })
}

async fn is_gdb(stream: &Stream) -> bool {
    let packet = FirstPacket::peek(stream).await.ok();
    match packet.and_then(|packet| protocol::parse(&packet.payload)) {
        Some(Ok(Request::Connection(Connection::Supported(offered)))) => {
            Dialect::of_features(&offered) == Dialect::Gdb
        }
        _ => false,
    }
}

fn endpoint(server: &Server, form: Form) -> anyhow::Result<Endpoint> {
    if let Some(number) = server.fd {
        return Ok(Endpoint::Descriptor(number));
    }
    let text = server.address.as_ref();
    let text = text.context("say where to listen, such as :1234")?;
    let endpoint = Endpoint::parse(text);
    Ok(
        match endpoint.map_err(|why| anyhow!("{text:?} is no address: {why}"))? {
            // lldb-server takes any word for a socket's name. More often it is a slip.
            Endpoint::Listen(Address::Unix(_))
                if form == Form::Everyday && !text.as_encoded_bytes().contains(&b'/') =>
            {
                bail!("{text:?} is neither a command nor an address such as :1234; see --help")
            }
            Endpoint::Listen(address) if server.reverse_connect => Endpoint::Connect(address),
            endpoint => endpoint,
        },
    )
}

fn prepare<'a>(
    server: &Server,
    endpoint: &'a Endpoint,
    inherited: Option<OwnedFd>,
) -> anyhow::Result<Prepared<'a>> {
    const UNFIT: &str = "the connection must be a socket, a pipe or a terminal";
    Ok(match endpoint {
        Endpoint::Listen(address) => {
            Prepared::Listening(Listener::bind(address, &server.access.rules())?)
        }
        Endpoint::Connect(address) => Prepared::ToCall(address),
        Endpoint::Descriptor(_) => {
            Prepared::Open(Stream::new(inherited.context(UNFIT)?).context(UNFIT)?)
        }
        Endpoint::Stdio => Prepared::Open(transport::take_stdio().context(UNFIT)?),
        Endpoint::Serial(line) => {
            let failure = || format!("cannot use {} as a serial line", line.path.display());
            Prepared::Open(line.open().with_context(failure)?)
        }
    })
}

fn take_charge(
    server: &Server,
    form: Form,
    debugger: &mut Debugger,
    standing: &mut Standing,
) -> anyhow::Result<()> {
    if let Some(process) = &server.attach {
        debugger.attach(match process.to_str().and_then(|it| it.parse().ok()) {
            Some(pid) => Pid::from_raw(pid),
            None => only_process_named(process)?,
        })?;
    } else if !server.program.is_empty() {
        let launch = Launch {
            arguments: server.program.clone(),
            keep_aslr: standing.keep_aslr,
            ..Launch::default()
        };
        standing
            .launch(debugger, launch)
            .map_err(|error| match form {
                // These are gdbserver's last words, which scripts written for it wait for.
                Form::Everyday => anyhow!("{error}\nError creating process\n\nExiting"),
                Form::LldbServer => error.into(),
            })?;
    }
    Ok(())
}

async fn connect(
    server: &Server,
    prepared: Prepared<'_>,
    pipe: Option<OwnedFd>,
) -> anyhow::Result<(Stream, Option<Door>)> {
    let listener = match prepared {
        Prepared::Open(stream) => return Ok((stream, None)),
        Prepared::ToCall(address) => {
            let failure = || format!("cannot connect to {address}; a client must listen there");
            return Ok((
                transport::connect(address).await.with_context(failure)?,
                None,
            ));
        }
        Prepared::Listening(listener) => listener,
    };
    if let Some(path) = &server.named_pipe {
        let fifo = announce::open_fifo(path).await;
        fifo.and_then(|fifo| announce::to_pipe(fifo, &listener))
            .with_context(|| format!("cannot write to {}", path.display()))?;
    } else if let Some(pipe) = pipe {
        announce::to_pipe(pipe.into(), &listener).context("cannot write to the --pipe")?;
    } else {
        announce::debug_server(&listener);
    }
    let access = server.access.rules();
    announce::exposure(&listener, &access);
    let mut door = Door::new(vec![listener], access);
    Ok((door.admit().await.stream, Some(door)))
}

/// A stopped program can still be killed, and its parent waits until we have noticed.
async fn program_end(debugger: &mut Debugger, stays: bool) -> anyhow::Error {
    loop {
        if let Event::Exited { pid, exit } = debugger.next_event().await
            && !stays
            && debugger.processes().next().is_none()
        {
            return anyhow!("process {pid} {exit} before a client connected");
        }
    }
}
