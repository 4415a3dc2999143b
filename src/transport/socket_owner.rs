//! Which user is behind a TCP connection from this machine.
//!
//! Once its owner has closed a socket, the kernel lists it with inode 0 and as root's. Such an
//! entry must never count, or anyone could send their packets and hang up.

use std::{
    io::Read,
    net::{IpAddr, SocketAddr},
};

use bytes::BufMut;
use nix::unistd::Uid;
use socket2::{Domain, Protocol, Socket, Type};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_SIZE: u32 = 72;
const TCP_LISTEN: u8 = 10;

/// The owner of the socket at `theirs` that is connected to `ours`.
pub fn owner_of(theirs: SocketAddr, ours: SocketAddr) -> Option<Uid> {
    // The tables take milliseconds to read, but not every kernel has sock_diag.
    ask_sock_diag(theirs, ours).or_else(|| search_tables(theirs, ours))
}

fn canonical(address: SocketAddr) -> (IpAddr, u16) {
    (address.ip().to_canonical(), address.port())
}

/// See sock_diag(7) for `inet_diag_req_v2` and `inet_diag_msg`, which follow an `nlmsghdr`.
fn ask_sock_diag(theirs: SocketAddr, ours: SocketAddr) -> Option<Uid> {
    let ends = [canonical(theirs), canonical(ours)];
    let family = if ends[0].0.is_ipv4() {
        libc::AF_INET
    } else {
        libc::AF_INET6
    };
    let mut request = Vec::new();
    request.put_u32_ne(REQUEST_SIZE);
    request.put_u16_ne(SOCK_DIAG_BY_FAMILY);
    request.put_u16_ne(libc::NLM_F_REQUEST as u16);
    request.put_bytes(0, 8);
    request.put_slice(&[family as u8, libc::IPPROTO_TCP as u8, 0, 0]);
    let every_state = u32::MAX;
    request.put_u32_ne(every_state);
    ends.iter().for_each(|end| request.put_u16(end.1));
    for (ip, _) in ends {
        request.put_u128(match ip {
            IpAddr::V4(ip) => u128::from(ip.to_bits()) << 96,
            IpAddr::V6(ip) => ip.to_bits(),
        });
    }
    let (any_interface, no_cookie) = (0, u64::MAX);
    request.put_u32_ne(any_interface);
    request.put_u64_ne(no_cookie);

    let protocol = Protocol::from(libc::NETLINK_SOCK_DIAG);
    let domain = Domain::from(libc::AF_NETLINK);
    let mut socket = Socket::new(domain, Type::DGRAM.nonblocking(), Some(protocol)).ok()?;
    socket.send(&request).ok()?;
    let mut reply = [0; 512];
    let length = socket.read(&mut reply).ok()?;
    let (header, message) = reply[..length].split_at_checked(16)?;
    let word = |at: usize| Some(u32::from_ne_bytes(*message.get(at..)?.first_chunk()?));
    let (user, inode) = (word(64)?, word(68)?);
    // With no such connection, the kernel answers with whatever listens on that port.
    let found = header[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes() && message[1] != TCP_LISTEN;
    (found && inode != 0).then(|| user.into())
}

fn search_tables(theirs: SocketAddr, ours: SocketAddr) -> Option<Uid> {
    let tables = [procfs::net::tcp, procfs::net::tcp6].into_iter();
    let mut entries = tables.flat_map(|read| read().unwrap_or_default());
    let entry = entries.find(|entry| {
        canonical(entry.local_address) == canonical(theirs)
            && canonical(entry.remote_address) == canonical(ours)
            && entry.inode != 0
    });
    Some(entry?.uid.into())
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn both_sources_know_an_open_socket_and_disown_a_closed_one() {
        for host in ["127.0.0.1", "::1", "::ffff:127.0.0.1"] {
            let listener = TcpListener::bind((host, 0)).unwrap();
            let ours = listener.local_addr().unwrap();
            let client = TcpStream::connect(ours).unwrap();
            let theirs = client.local_addr().unwrap();
            let answers = |a, b| [ask_sock_diag(a, b), search_tables(a, b)];
            assert_eq!(answers(theirs, ours), [Some(Uid::effective()); 2], "{host}");
            assert_eq!(answers(ours, ours), [None; 2], "{host}");
            drop(client);
            assert_eq!(answers(theirs, ours), [None; 2], "{host}");
        }
    }
}
