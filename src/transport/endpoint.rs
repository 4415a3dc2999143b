//! Where the client is, in any of the ways that lldb-server lets one say it.

use std::{
    ffi::{OsStr, OsString},
    fmt, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    os::{fd::RawFd, unix::ffi::OsStrExt},
    path::PathBuf,
};

use socket2::SockAddr;

use super::SerialLine;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Listen(Address),
    Connect(Address),
    Descriptor(RawFd),
    Stdio,
    Serial(SerialLine),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(Host, u16),
    Unix(PathBuf),
    Abstract(OsString),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Host {
    Loopback,
    Every,
    Named(String),
}

impl Endpoint {
    pub fn parse(text: &OsStr) -> Result<Self, String> {
        let bytes = text.as_bytes();
        let Some(separator) = memchr::memmem::find(bytes, b"://") else {
            return Self::without_scheme(text);
        };
        let rest = OsStr::from_bytes(&bytes[separator + 3..]);
        let lossy = rest.to_string_lossy();
        let tcp = || Address::tcp(lossy.trim_end_matches('/'));
        Ok(match &bytes[..separator] {
            _ if rest.is_empty() => return Err("nothing follows the ://".into()),
            b"tcp" | b"listen" => Self::Listen(tcp()?),
            b"connect" | b"tcp-connect" => Self::Connect(tcp()?),
            b"unix" | b"accept" | b"unix-accept" => Self::Listen(Address::Unix(rest.into())),
            b"unix-connect" => Self::Connect(Address::Unix(rest.into())),
            b"unix-abstract" | b"unix-abstract-accept" => {
                Self::Listen(Address::Abstract(rest.into()))
            }
            b"unix-abstract-connect" => Self::Connect(Address::Abstract(rest.into())),
            b"fd" => Self::Descriptor(lossy.parse().map_err(|_| "fd:// takes a number")?),
            b"serial" | b"file" => Self::Serial(SerialLine::parse(&lossy)?),
            _ => return Err("the scheme is unknown; --help lists the forms of an address".into()),
        })
    }

    fn without_scheme(text: &OsStr) -> Result<Self, String> {
        let lossy = text.to_string_lossy();
        Ok(match &*lossy {
            "-" | "stdio" => Self::Stdio,
            port if port.bytes().all(|it| it.is_ascii_digit()) => {
                Self::Listen(Address::tcp(&format!(":{port}"))?)
            }
            pair if pair.contains(':') && !pair.contains('/') => Self::Listen(Address::tcp(pair)?),
            _ => Self::Listen(Address::Unix(text.into())),
        })
    }
}

impl Address {
    fn tcp(text: &str) -> Result<Self, String> {
        let (host, port) = text.rsplit_once(':').ok_or("it must be [HOST]:PORT")?;
        let port = port.parse();
        let port = port.map_err(|_| "the port must be a number from 0 to 65535")?;
        let host = match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            Some(bracketed) => bracketed,
            // `::1234` must not come to mean every address.
            None if host.contains(':') => return Err("write IPv6 as [ADDRESS]:PORT".into()),
            None => host,
        };
        let host = match host {
            "" | "localhost" => Host::Loopback,
            "*" => Host::Every,
            name => Host::Named(name.into()),
        };
        Ok(Self::Tcp(host, port))
    }

    /// All that it stands for, IPv4 first.
    pub(super) fn resolve(&self) -> io::Result<Vec<SockAddr>> {
        let both = |v4: Ipv4Addr, v6: Ipv6Addr, port| {
            [IpAddr::V4(v4), IpAddr::V6(v6)].map(|ip| SocketAddr::new(ip, port).into())
        };
        Ok(match self {
            Self::Tcp(Host::Loopback, port) => {
                both(Ipv4Addr::LOCALHOST, Ipv6Addr::LOCALHOST, *port).into()
            }
            Self::Tcp(Host::Every, port) => {
                both(Ipv4Addr::UNSPECIFIED, Ipv6Addr::UNSPECIFIED, *port).into()
            }
            Self::Tcp(Host::Named(name), port) => {
                let mut found: Vec<_> = (name.as_str(), *port).to_socket_addrs()?.collect();
                found.sort();
                found.dedup();
                found.into_iter().map(SockAddr::from).collect()
            }
            Self::Unix(path) => vec![SockAddr::unix(path)?],
            Self::Abstract(name) => {
                vec![SockAddr::unix([OsStr::new("\0"), name].join("".as_ref()))?]
            }
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(Host::Loopback, port) => write!(f, "localhost:{port}"),
            Self::Tcp(Host::Every, port) => write!(f, "*:{port}"),
            Self::Tcp(Host::Named(ip), port) if ip.contains(':') => write!(f, "[{ip}]:{port}"),
            Self::Tcp(Host::Named(name), port) => write!(f, "{name}:{port}"),
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
            Self::Abstract(name) => write!(f, "unix-abstract://{}", name.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_means_what_it_does_to_lldb_server() {
        let tcp = |host| Endpoint::Listen(Address::Tcp(host, 7));
        let forms = [
            (":7", tcp(Host::Loopback)),
            ("7", tcp(Host::Loopback)),
            ("listen://localhost:7", tcp(Host::Loopback)),
            ("*:7", tcp(Host::Every)),
            ("tcp://[::1]:7", tcp(Host::Named("::1".into()))),
            ("[127.0.0.1]:7", tcp(Host::Named("127.0.0.1".into()))),
            (
                "connect://:7",
                Endpoint::Connect(Address::Tcp(Host::Loopback, 7)),
            ),
            ("/a:7", Endpoint::Listen(Address::Unix("/a:7".into()))),
            ("fd://7", Endpoint::Descriptor(7)),
        ];
        for (text, endpoint) in forms {
            assert_eq!(Endpoint::parse(text.as_ref()), Ok(endpoint), "{text}");
        }
    }

    #[test]
    fn a_slip_is_not_taken_for_something_else() {
        for text in [
            "",
            ":",
            ":70000",
            "::1234",
            "host:port",
            "udp://:7",
            "unix://",
        ] {
            assert!(Endpoint::parse(text.as_ref()).is_err(), "{text}");
        }
    }
}
