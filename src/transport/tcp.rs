use std::{os::fd::AsFd, time::Duration};

use socket2::{SockRef, TcpKeepalive};

/// A client that vanished from an idle connection is noticed within a minute.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(30))
    .with_interval(Duration::from_secs(10))
    .with_retries(3);

/// There are no such probes while a reply is unacknowledged, and the kernel would go on resending it
/// for a quarter of an hour, with the program stopped.
const LONGEST_UNACKNOWLEDGED: Duration = Duration::from_secs(60);

/// Sets up a TCP connection for debugging. Any other descriptor refuses, harmlessly.
pub fn tune(descriptor: &impl AsFd) {
    let socket = SockRef::from(descriptor);
    if socket.set_tcp_nodelay(true).is_ok() {
        let _ = socket.set_tcp_keepalive(&KEEPALIVE);
        let _ = socket.set_tcp_user_timeout(Some(LONGEST_UNACKNOWLEDGED));
    }
}
