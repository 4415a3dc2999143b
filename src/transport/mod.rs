//! How bytes reach the client, and who may be one.

mod access;
mod direct;
mod door;
mod endpoint;
mod listener;
mod opening;
mod serial;
mod socket_file;
mod socket_owner;
mod stream;
mod tcp;

pub use access::{Access, Network, Peer};
pub use direct::{connect, inherit, take_stdio};
pub use door::{Door, Visitor};
pub use endpoint::{Address, Endpoint, Host};
pub use listener::{BindError, Listener};
pub use opening::FirstPacket;
pub use serial::SerialLine;
pub use stream::Stream;
