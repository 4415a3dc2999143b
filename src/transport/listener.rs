//! The listening sockets of one address.

use std::{
    io::{self, ErrorKind},
    net::SocketAddr,
    task::{Context, Poll, ready},
};

use nix::errno::Errno;
use socket2::{SockAddr, Socket, Type};
use tokio::io::{Interest, unix::AsyncFd};

use super::{Access, Address, Host, socket_file::SocketFile, stream::register};

const BACKLOG: i32 = 128;
/// A free IPv4 port may be taken in IPv6.
const TRIES_FOR_A_FREE_PORT: usize = 16;

/// The first sentence is gdbserver's, which scripts look for.
#[derive(Debug, thiserror::Error)]
#[error("Can't bind address: {}.\n{}", self.reason(), self.advice())]
pub struct BindError {
    address: Address,
    cause: io::Error,
}

impl BindError {
    fn reason(&self) -> String {
        let errno = self.cause.raw_os_error().map(Errno::from_raw);
        errno.map_or_else(|| self.cause.to_string(), |errno| errno.desc().into())
    }

    fn advice(&self) -> String {
        let address = &self.address;
        match (self.cause.kind(), address) {
            (ErrorKind::AddrInUse, Address::Tcp(_, port)) => format!(
                "`ss -ltnp sport = :{port}` shows what holds {address}. End that, or choose \
                 another port; port 0 picks a free one."
            ),
            (ErrorKind::AddrInUse, _) => {
                format!("Another server listens on {address}. End it, or choose another name.")
            }
            (ErrorKind::AlreadyExists, Address::Unix(path)) => format!(
                "{} is not a socket. If it is the program, put an address such as :1234 first.",
                path.display()
            ),
            (ErrorKind::PermissionDenied, Address::Tcp(_, 1..1024)) => {
                format!("Only root may listen on {address}. Choose a port above 1023.")
            }
            (_, Address::Tcp(..)) => format!("Check that {address} is an address of this machine."),
            _ => format!("Check that {address} is a short name in a folder that you can write to."),
        }
    }
}

pub struct Listener {
    sockets: Vec<AsyncFd<Socket>>,
    /// With the port that was picked, and an absolute path.
    address: Address,
    file: Option<SocketFile>,
}

impl Listener {
    pub fn bind(address: &Address, access: &Access) -> Result<Self, BindError> {
        let mut tries = match address {
            Address::Tcp(_, 0) => TRIES_FOR_A_FREE_PORT,
            _ => 1,
        };
        loop {
            tries -= 1;
            match Self::bind_all(address, access) {
                Err(error) if error.kind() == ErrorKind::AddrInUse && tries > 0 => {}
                outcome => {
                    let address = address.clone();
                    return outcome.map_err(|cause| BindError { address, cause });
                }
            }
        }
    }

    fn bind_all(address: &Address, access: &Access) -> io::Result<Self> {
        let mut listener = Self {
            sockets: Vec::new(),
            address: address.clone(),
            file: None,
        };
        let mut lack = ErrorKind::AddrNotAvailable.into();
        for each in address.resolve()? {
            match listener.add(each, access) {
                Ok(()) => {}
                // Many machines have only one of IPv4 and IPv6.
                Err(error) if is_lacking(&error) => lack = error,
                Err(error) => return Err(error),
            }
        }
        match listener.sockets.is_empty() {
            true => Err(lack),
            false => Ok(listener),
        }
    }

    fn add(&mut self, address: SockAddr, access: &Access) -> io::Result<()> {
        let socket = Socket::new(address.domain(), Type::STREAM, None)?;
        match (&mut self.address, address.as_socket()) {
            (Address::Tcp(host, port), Some(mut address)) => {
                if address.is_ipv6() {
                    // `*` has a socket of its own for IPv4, whereas `[::]` takes both kinds.
                    socket.set_only_v6(*host == Host::Every)?;
                }
                socket.set_reuse_address(true)?;
                address.set_port(*port);
                socket.bind(&address.into())?;
                *port = socket.local_addr()?.as_socket().map_or(0, |it| it.port());
            }
            (Address::Unix(path), _) => {
                let mode = if access.any_user { 0o666 } else { 0o600 };
                let file = self.file.insert(SocketFile::bind(&socket, path, mode)?);
                *path = file.path().into();
            }
            _ => socket.bind(&address)?,
        }
        socket.listen(BACKLOG)?;
        self.sockets.push(register(socket, Interest::READABLE)?);
        Ok(())
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Empty for a Unix socket.
    pub fn tcp_addresses(&self) -> impl Iterator<Item = SocketAddr> {
        (self.sockets.iter()).filter_map(|socket| socket.get_ref().local_addr().ok()?.as_socket())
    }

    /// Whether other machines can reach it.
    pub fn is_exposed(&self) -> bool {
        (self.tcp_addresses()).any(|address| !address.ip().to_canonical().is_loopback())
    }

    pub(super) fn poll_accept(&mut self, context: &mut Context) -> Poll<io::Result<Socket>> {
        // Taking turns keeps a flood on one socket from starving another.
        self.sockets.rotate_left(1);
        let mut polls = self.sockets.iter().map(|socket| {
            loop {
                let mut ready = ready!(socket.poll_read_ready(context))?;
                if let Ok(outcome) = ready.try_io(|socket| socket.get_ref().accept()) {
                    return Poll::Ready(outcome.map(|(connection, _)| connection));
                }
            }
        });
        polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
    }
}

fn is_lacking(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EADDRNOTAVAIL | libc::EAFNOSUPPORT)
    )
}
