//! The connections to one server: one that reads, with tracking on, and one that writes.
//!
//! A server runs each connection's commands in order, and `CLIENT PAUSE WRITE`, which every planned
//! failover uses, holds writes back. On one connection, reads and heartbeats would wait behind them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use redis::Value;

use super::connection::{Connection, is_outage, reword_refusal};
use super::copies::Copies;
use super::dial::{Wanted, first_to_answer};
use super::endpoint::{Address, Endpoint};
use super::redial::{Dialled, Redial};
use super::swaps::SwapCount;
use super::trust::LinkId;
use crate::engine::count;
use crate::{Error, RemoteFault, Result};

pub(super) struct Link {
    pub(super) id: LinkId,
    /// Fetches, invalidations and heartbeats. The link lasts as long as this does.
    pub(super) reads: Arc<Connection>,
    /// Opened by the first write. It vouches for no copy, so it can be replaced at no cost.
    pub(super) writes: Redial<Connection>,
    /// If the server is a replica: a primary that the same name has been found to lead to.
    successor: Redial<Connection>,
    /// From before the first fetch. `None` in a cluster, which has no SWAPDB, or if the server will not say.
    pub(super) first_swap_count: Option<SwapCount>,
    /// False once the server has refused a TOUCH.
    pub(super) may_touch: AtomicBool,
}

impl Dialled for Link {
    fn connection(&self) -> &Connection {
        &self.reads
    }
}

impl Link {
    /// Connects, logs in and turns tracking on.
    pub(super) async fn open(
        id: LinkId,
        address: &Address,
        wanted: Wanted,
        endpoint: &Endpoint,
        copies: &Arc<Copies>,
        deadline: Instant,
    ) -> Result<Self> {
        let open = |peer| {
            let copies = copies.clone();
            Connection::open(address, peer, endpoint, move |body| invalidate(&copies, body), deadline)
        };
        let reads = Arc::new(first_to_answer(address, wanted, deadline, open).await?);
        // Not NOLOOP: it would also hide the evictions that this connection's commands cause.
        let tracking = reads.ask::<()>(&[b"CLIENT", b"TRACKING", b"ON"], deadline).await;
        tracking.map_err(reword_refusal(RemoteFault::NoTracking, "CLIENT TRACKING is needed"))?;
        let (writes, successor) = Default::default();
        let mut link = Self { id, reads, writes, successor, first_swap_count: None, may_touch: true.into() };
        if !link.is_cluster() {
            link.first_swap_count = match link.count_swaps(deadline).await {
                Err(error) if is_outage(&error) => return Err(error),
                counted => counted.ok(),
            };
        }
        Ok(link)
    }

    pub(super) fn address(&self) -> &Address {
        &self.reads.address
    }

    pub(super) fn is_cluster(&self) -> bool {
        self.reads.greeting.is_cluster()
    }

    /// The connection for writes. It must reach the server that `reads` does, or a read could miss the write before it.
    pub(super) async fn writer(&self, endpoint: &Endpoint, deadline: Instant) -> Result<Arc<Connection>> {
        let open = || async move {
            let writer = Connection::open(self.address(), self.reads.peer.clone(), endpoint, |_| (), deadline).await?;
            // Behind a proxy, a failover leads the same address to another server.
            if !self.is_cluster() {
                self.confirm_role(deadline).await?;
                if writer.greeting != self.reads.greeting {
                    return Err(self.give_up("its address leads to another server"));
                }
            }
            Ok(Arc::new(writer))
        };
        self.writes.get(self.address(), deadline, open).await
    }

    /// Ends the link if its server has been demoted or promoted.
    pub(super) async fn confirm_role(&self, deadline: Instant) -> Result<()> {
        let is_unchanged = self.reads.greet(deadline).await? == self.reads.greeting;
        if is_unchanged { Ok(()) } else { Err(self.give_up("the server has changed its role")) }
    }

    /// The server has refused a write as READONLY. Returns whether that was due to a failover, and then ends the link.
    pub(super) async fn ends_for_failover(&self, endpoint: &Endpoint, deadline: Instant) -> bool {
        let address = self.address();
        if !self.reads.greeting.is_replica() {
            return self.confirm_role(deadline).await.is_err() && !self.reads.is_open();
        }
        // The near cache may have opened just after a failover, before the name had moved.
        let open = |peer| Connection::open(address, peer, endpoint, |_| (), deadline);
        let search = || async move { first_to_answer(address, Wanted::Primary, deadline, open).await.map(Arc::new) };
        let has_successor = self.successor.get(address, deadline, search).await.is_ok();
        if has_successor {
            self.give_up("its name leads to a primary");
        }
        has_successor
    }

    fn give_up(&self, reason: &str) -> Error {
        self.reads.wire.fail(io::Error::other(reason));
        self.reads.broke(&io::Error::other(reason))
    }

    pub(super) async fn count_swaps(&self, deadline: Instant) -> Result<SwapCount> {
        let info: String = self.reads.ask(&SwapCount::COMMAND, deadline).await?;
        SwapCount::parse(&info).ok_or_else(|| self.reads.nonsense("INFO"))
    }

    /// Whether a SWAPDB could go unnoticed.
    pub(super) fn is_blind_to_swaps(&self) -> bool {
        self.first_swap_count.is_none() && !self.is_cluster()
    }

    pub(super) fn takes_touches(&self) -> bool {
        self.may_touch.load(Relaxed)
    }
}

fn invalidate(copies: &Copies, body: &[Value]) {
    let [Value::Array(keys), ..] = body else { return copies.forget_all() };
    for key in keys {
        if let Value::BulkString(key) = key {
            copies.forget(key);
        }
    }
    count(&copies.counters.invalidations, keys.len() as u64);
}
