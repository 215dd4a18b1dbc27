//! A live page of a cache's health and memory, with `/stats.json` and `/metrics` beside it.
//!
//! The `dashboard` setting serves it on a port. A host with an HTTP server of its own makes a
//! [`Dashboard`] and passes requests on to it.
//!
//! ```text
//! ports ──> Worker (one thread) ──> http::Server ──> routes ──> Board ──> metrics
//!              └── samples, once a second ─────────────────────> History
//! ```

mod board;
mod columns;
mod history;
mod http;
mod ports;
mod routes;
#[cfg(all(test, not(feature = "loom")))]
mod tests;
mod worker;

pub use http::Response;
pub(crate) use ports::Listing;

use std::fmt;

use crate::{Cache, Result};
use board::Payer;
use http::Site;
use worker::Worker;

/// The dashboard without a port. Until it is dropped, one thread records its caches' history.
///
/// ```
/// use kvcache::{Cache, dashboard::Dashboard};
///
/// let cache = Cache::open("name sessions")?;
/// let dashboard = Dashboard::new()?;
/// dashboard.add(&cache)?;
///
/// // In the host's handler for everything under `/debug/cache/`:
/// let response = dashboard.respond("/stats.json");
/// assert_eq!((response.status, response.content_type()), (200, "application/json"));
/// # Ok::<(), kvcache::Error>(())
/// ```
pub struct Dashboard(Worker);

impl Dashboard {
    /// A dashboard with no caches yet.
    pub fn new() -> Result<Self> {
        Worker::start(None).map(Self)
    }

    /// Shows `cache` until it closes; this does not keep it open. Its `name` must be new here.
    pub fn add(&self, cache: &Cache) -> Result<()> {
        self.0.board()?.add(&cache.engine, Payer::Host)
    }

    /// Answers a GET of `target`: the path below wherever the host has mounted the dashboard, with its
    /// query. `/` is the page, and the address that browsers use for it must end in a slash.
    pub fn respond(&self, target: &str) -> Response {
        self.0.board().map_or_else(|error| Response::refusal(503, error), |board| board.respond(target))
    }
}

impl fmt::Debug for Dashboard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dashboard").finish_non_exhaustive()
    }
}
