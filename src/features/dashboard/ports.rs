//! The `dashboard` setting. Caches that name one address share its server, which stops with the last.

use std::fmt::Display;
use std::net::SocketAddr;
use std::process;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::board::Payer;
use super::http::Server;
use super::worker::Worker;
use crate::base::fallible::{Arc, Weak};
use crate::base::os::lock::{Backoff, unpoisoned};
use crate::engine::Engine;
use crate::{Builder, Cache, Error, Result};

impl Builder {
    /// Serves the dashboard at `address`. Port 0 takes a free one, which [`Cache::dashboard_address`] tells.
    pub fn dashboard(self, address: impl Into<SocketAddr>) -> Self {
        self.set("dashboard", address.into())
    }
}

impl Cache {
    /// Where the dashboard is served, unless it is off.
    pub fn dashboard_address(&self) -> Option<SocketAddr> {
        self.config_get("dashboard").ok()?.parse().ok()
    }
}

/// A cache's place on a port, which it gives up when this is dropped.
pub(crate) struct Listing {
    address: SocketAddr,
    engine: Weak<Engine>,
}

impl Listing {
    /// Shows the cache at the address in its settings, if they have one.
    pub(crate) fn open(engine: &Arc<Engine>) -> Result<Option<Self>> {
        let Some(wanted) = engine.config().dashboard.0 else { return Ok(None) };
        let refusal = |cause: &dyn Display| Error::Listen(format!("the dashboard cannot listen on {wanted}: {cause}"));
        let listed = with_ports(|ports| {
            // A forked child has its parent's list, but none of the sockets.
            ports.retain(|port| port.worker.board().is_ok());
            if let Some(port) = ports.iter().find(|port| port.address == wanted) {
                return port.worker.board()?.add(engine, Payer::Cache).map(|()| wanted);
            }
            let (server, waker) = Server::bind(wanted).map_err(|cause| refusal(&cause))?;
            let (address, worker) = (server.address(), Worker::start(Some((server, waker)))?);
            worker.board()?.add(engine, Payer::Cache)?;
            ports.push(Port { address, worker });
            Ok(address)
        });
        let address =
            listed.ok_or_else(|| refusal(&"this process was forked while a cache was opening or closing"))??;
        // Port 0 has become a real one, and reading the setting back tells which.
        engine.reconfigure(|config| {
            config.dashboard.0 = Some(address);
            Ok(())
        })?;
        Ok(Some(Self { address, engine: Arc::downgrade(engine) }))
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        // The server stops under the lock, so whoever opens the address next finds it free.
        let has_others = |port: &Port| port.worker.board().is_ok_and(|board| board.remove(&self.engine) > 0);
        with_ports(|ports| ports.retain(|port| port.address != self.address || has_others(port)));
    }
}

struct Port {
    address: SocketAddr,
    worker: Worker,
}

/// Runs `change` on the process's ports, one caller at a time.
///
/// Returns `None` in a child that was forked in the middle of a change. A mutex alone would have it
/// wait for ever, so a gate in front of the mutex records which process has passed.
fn with_ports<T>(change: impl FnOnce(&mut Vec<Port>) -> T) -> Option<T> {
    const NOBODY: u32 = 0;
    static GATE: AtomicU32 = AtomicU32::new(NOBODY);
    static PORTS: Mutex<Vec<Port>> = Mutex::new(Vec::new());

    struct Passed;
    impl Drop for Passed {
        fn drop(&mut self) {
            GATE.store(NOBODY, Release);
        }
    }

    let (ourselves, mut backoff) = (process::id(), Backoff::default());
    let _passed = loop {
        match GATE.compare_exchange(NOBODY, ourselves, Acquire, Relaxed) {
            Ok(_) => break Passed,
            Err(holder) if holder == ourselves => backoff.wait(),
            Err(_) => return None,
        }
    };
    let mut ports = unpoisoned(PORTS.lock());
    Some(change(&mut ports))
}
