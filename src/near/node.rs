//! The life of the link to one server: connect on demand, back off, and send heartbeats until it fails.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use tokio::time::{sleep, timeout, timeout_at};

use super::endpoint::Address;
use super::link::{Link, no_answer};
use super::request::BLIND_COPY_MS;
use super::router::Router;
use super::swaps::SwapCount;
use super::wire::first_of;
use crate::clock::Deadline;
use crate::os::{system, time};
use crate::stats::count;
use crate::{Error, RemoteFault, Result};

const FIRST_BACKOFF: Duration = Duration::from_millis(20);
const LAST_BACKOFF: Duration = Duration::from_secs(1);
const BEATS_PER_LEASE: u32 = 4;
/// Not every change of owner comes with a new epoch, so the slot map is also read this often.
const BEATS_PER_MAP: u32 = 20;

#[derive(Default)]
pub(super) struct Node(Mutex<State>);

#[derive(Default)]
enum State {
    #[default]
    New,
    Linked(Arc<Link>),
    /// Requests get `error` at once until `retry`, and do not each wait for a server that is down.
    Down {
        error: Error,
        backoff: Duration,
        retry: Instant,
    },
}

impl Node {
    /// The open link, or a new one.
    pub(super) async fn link(&self, router: &Arc<Router>, address: &Address, deadline: Instant) -> Result<Arc<Link>> {
        let mut state = timeout_at(deadline.into(), self.0.lock()).await.map_err(|_| no_answer(address))?;
        let backoff = match &*state {
            State::Linked(link) if link.is_open() => return Ok(link.clone()),
            State::Down { error, retry, .. } if Instant::now() < *retry => return Err(error.clone()),
            State::Down { backoff, .. } => LAST_BACKOFF.min(*backoff * 2),
            State::New | State::Linked(_) => FIRST_BACKOFF,
        };
        let (id, began) = (router.links_opened.fetch_add(1, Relaxed), time::boot_ms());
        match Link::open(id, address, &router.endpoint, &router.copies, deadline).await {
            Ok(link) => {
                let link = Arc::new(link);
                renew(router, &link, began);
                count(&router.copies.counters.connections, 1);
                tokio::spawn(watch(router.clone(), link.clone()));
                *state = State::Linked(link.clone());
                Ok(link)
            }
            Err(error) => {
                // At random, so that a fleet does not come back in step.
                let pause = backoff / 2 + backoff * (system::random_seed() % 128) as u32 / 256;
                *state = State::Down { error: error.clone(), backoff, retry: Instant::now() + pause };
                Err(error)
            }
        }
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.0.try_lock().ok().is_none_or(|state| matches!(&*state, State::Linked(link) if link.is_open()))
    }
}

/// The server has answered something that was sent at `sent_ms`, so no older invalidation is outstanding.
fn renew(router: &Router, link: &Link, sent_ms: u64) {
    router.copies.trust.renew(link.id, Deadline(sent_ms + router.lease.as_millis() as u64 - 1));
}

/// Runs a link until it ends, and then drops what it vouched for.
async fn watch(router: Arc<Router>, link: Arc<Link>) {
    let copies = &router.copies;
    if link.is_blind_to_swaps() {
        let (address, seconds) = (&link.address, BLIND_COPY_MS / 1000);
        copies.local.engine.log(format_args!(
            "{address} does not answer INFO commandstats, which shows a SWAPDB, so copies last {seconds} s at most"
        ));
    }
    let ending = first_of(async { Err(link.broke(&link.wire.ended().await)) }, beat(&router, &link)).await;
    link.close();
    copies.release(link.id);
    copies.counters.connections.fetch_sub(1, Relaxed);
    if let Err(cause) = ending {
        count(&copies.counters.lost_connections, 1);
        copies.local.engine.log(format_args!("the near cache dropped the copies from one server: {cause}"));
    }
    // Requests that are under way get their time.
    let _ = timeout(router.timeout, link.wire.ended()).await;
    link.wire.hang_up();
}

/// Renews the lease for as long as the server is fit to vouch. Ends well if the link is no longer needed.
async fn beat(router: &Router, link: &Link) -> Result<()> {
    let (mut epochs, mut beats, mut swap_count) = (String::new(), 0_u32, link.first_swap_count);
    loop {
        sleep(router.lease / BEATS_PER_LEASE).await;
        // Longer than the lease: after a mere stall of the server, the copies are served again.
        let (sent_ms, deadline) = (time::boot_ms(), Instant::now() + router.lease + router.timeout);
        if !link.greeting.is_cluster() {
            check_single_server(router, link, &mut swap_count, deadline).await?;
            renew(router, link, sent_ms);
            continue;
        }
        let info: String = link.ask(&[b"CLUSTER", b"INFO"], deadline).await?;
        let now: String = info.lines().filter(|line| line.contains("_epoch:")).collect();
        if (now != epochs || beats.is_multiple_of(BEATS_PER_MAP)) && !router.read_map(link, deadline).await? {
            return Ok(());
        }
        (epochs, beats) = (now, beats.wrapping_add(1));
        // A primary that is cut off from the others still answers, but may have been replaced.
        if info.lines().any(|line| line == "cluster_state:ok") {
            renew(router, link, sent_ms);
        }
    }
}

/// Looks for the changes that come without an invalidation.
async fn check_single_server(
    router: &Router,
    link: &Link,
    swap_count: &mut Option<SwapCount>,
    deadline: Instant,
) -> Result<()> {
    // After a failover, the server's name may lead to the new primary.
    if link.greet(deadline).await? != link.greeting {
        return Err(RemoteFault::Unavailable.because(format_args!("{} has changed its role", link.address)));
    }
    if let Some(earlier) = *swap_count {
        // A reset between the two commands leaves no count of HELLO, and so ends the link: that is safe too.
        if !swap_count.insert(link.count_swaps(deadline).await?).rules_out_swap_since(earlier) {
            router.copies.forget_all();
        }
    }
    Ok(())
}
