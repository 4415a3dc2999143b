//! Who may connect. The protocol runs code for whoever does, and has no authentication.

use std::{
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use ipnet::{IpNet, Ipv4Net};
use nix::{
    ifaddrs::getifaddrs,
    sys::socket::{getsockopt, sockopt::PeerCredentials},
    unistd::Uid,
};
use socket2::Socket;

use super::socket_owner::owner_of;

#[derive(Clone, Debug, Default)]
pub struct Access {
    /// Serve every user of this machine, not only ours and root.
    pub any_user: bool,
    /// The other machines that may connect; all, if it is empty.
    pub networks: Vec<Network>,
}

/// `ADDRESS[/BITS]`
#[derive(Clone, Copy, Debug)]
pub struct Network(pub IpNet);

impl FromStr for Network {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let network = text
            .parse()
            .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        let network = network.map_err(|_| "write it like 192.0.2.7, 192.0.2.0/24 or fd00::/8")?;
        // Peers are compared in their IPv4 form.
        let unmapped = || match network.addr().to_canonical() {
            IpAddr::V4(ip) => Ipv4Net::new(ip, network.prefix_len().checked_sub(96)?).ok(),
            IpAddr::V6(_) => None,
        };
        Ok(Self(unmapped().map_or(network, IpNet::V4)))
    }
}

/// All that we know of who is at the other end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Peer {
    /// The user is unknown if it does not matter.
    Local(Option<Uid>),
    Remote(IpAddr),
}

impl Access {
    /// The error says why the peer is refused, and what would help.
    pub(super) fn check(&self, connection: &Socket) -> Result<Peer, String> {
        let ends = connection
            .peer_addr()
            .and_then(|it| Ok((it, connection.local_addr()?)));
        let (theirs, ours) = ends.map_err(|error| error.to_string())?;
        let Some((theirs, ours)) = theirs.as_socket().zip(ours.as_socket()) else {
            let credentials = getsockopt(connection, PeerCredentials);
            return self.check_user(|| Some(credentials.ok()?.uid().into()));
        };
        let ip = theirs.ip().to_canonical();
        if is_on_this_machine(ip, ours) {
            self.check_user(|| owner_of(theirs, ours))
        } else if self.networks.is_empty() || self.networks.iter().any(|it| it.0.contains(&ip)) {
            Ok(Peer::Remote(ip))
        } else {
            Err(format!("it comes from {ip}, which no --allow covers"))
        }
    }

    fn check_user(&self, user: impl FnOnce() -> Option<Uid>) -> Result<Peer, String> {
        if self.any_user {
            return Ok(Peer::Local(None));
        }
        let us = Uid::effective();
        let problem = match user() {
            Some(user) if user == us || user.is_root() => return Ok(Peer::Local(Some(user))),
            Some(user) => format!("it comes from uid {user}"),
            None => "its user is unknown, perhaps because it has hung up".into(),
        };
        Err(format!(
            "{problem}, and only uid {us} and root are served; if a port forwarder runs as \
             another user, --any-user lifts this rule"
        ))
    }
}

/// In doubt it is, since that is the stricter case.
fn is_on_this_machine(ip: IpAddr, ours: SocketAddr) -> bool {
    if ip.is_loopback() || ip == ours.ip().to_canonical() {
        return true;
    }
    let Ok(interfaces) = getifaddrs() else {
        return true;
    };
    interfaces
        .filter_map(|it| it.address)
        .any(|address| match ip {
            IpAddr::V4(ip) => address.as_sockaddr_in().is_some_and(|it| it.ip() == ip),
            IpAddr::V6(ip) => address.as_sockaddr_in6().is_some_and(|it| it.ip() == ip),
        })
}
