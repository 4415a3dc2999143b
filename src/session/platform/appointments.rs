//! Debug servers that were asked for, and whose connections are still to come.
//!
//! A connection does not say whose it is, so each peer has one appointment at a time. Clients
//! behind the same address or tunnel take turns, each for a few round trips.

use std::{cell::RefCell, collections::HashMap, ffi::OsString, path::PathBuf, time::Duration};

use tokio::{
    sync::Notify,
    time::{self, Instant},
};

use crate::transport::Peer;

/// Half of the time that LLDB gives us to answer `qLaunchGDBServer`.
const LONGEST_TURN: Duration = Duration::from_secs(5);
const LIFETIME: Duration = Duration::from_secs(60);

pub struct Order {
    pub directory: PathBuf,
    pub program: Vec<OsString>,
}

#[derive(Default)]
pub struct Appointments {
    open: RefCell<HashMap<Peer, (Instant, Order)>>,
    kept: Notify,
}

impl Appointments {
    pub async fn make(&self, peer: Peer, order: Order) {
        while let Some(made) = self.made(peer).filter(|made| made.elapsed() < LONGEST_TURN) {
            let _ = time::timeout_at(made + LONGEST_TURN, self.kept.notified()).await;
        }
        self.open.borrow_mut().insert(peer, (Instant::now(), order));
    }

    pub fn expects(&self, peer: Peer) -> bool {
        self.made(peer).is_some()
    }

    pub fn keep(&self, peer: Peer) -> Option<Order> {
        self.kept.notify_waiters();
        Some(self.open.borrow_mut().remove(&peer)?.1)
    }

    fn made(&self, peer: Peer) -> Option<Instant> {
        let mut open = self.open.borrow_mut();
        open.retain(|_, (made, _)| made.elapsed() < LIFETIME);
        Some(open.get(&peer)?.0)
    }
}
