//! The life of a link: heartbeats renew its lease until it fails.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tokio::time::{sleep, timeout};

use super::link::Link;
use super::request::BLIND_COPY_MS;
use super::router::Router;
use super::swaps::SwapCount;
use super::wire::first_of;
use crate::Result;
use crate::base::clock::Deadline;
use crate::base::os::time;
use crate::engine::count;

const BEATS_PER_LEASE: u32 = 4;
/// Not every change of owner comes with a new epoch, so the slot map is also read this often.
const BEATS_PER_MAP: u32 = 20;

/// Gives a new link its first lease, counted from `dialled_ms`, and keeps renewing it.
pub(super) fn start(router: &Arc<Router>, link: &Arc<Link>, dialled_ms: u64) {
    renew(router, link, dialled_ms);
    count(&router.copies.counters.connections, 1);
    tokio::spawn(watch(router.clone(), link.clone()));
}

/// The server has answered something that was sent at `sent_ms`, so no older invalidation is outstanding.
fn renew(router: &Router, link: &Link, sent_ms: u64) {
    router.copies.trust.renew(link.id, Deadline(sent_ms + router.lease.as_millis() as u64 - 1));
}

/// Runs a link until it ends, and then drops what it vouched for.
async fn watch(router: Arc<Router>, link: Arc<Link>) {
    let (copies, reads) = (&router.copies, &link.reads);
    if link.is_blind_to_swaps() {
        let (address, seconds) = (link.address(), BLIND_COPY_MS / 1000);
        copies.log(format_args!(
            "{address} does not answer INFO commandstats, which shows a SWAPDB, so copies last {seconds} s at most"
        ));
    }
    let heartbeats = first_of(beat(&router, &link), keep_writer_alive(&router, &link));
    let ending = first_of(async { Err(reads.broke(&reads.wire.ended().await)) }, heartbeats).await;
    reads.close();
    copies.release(link.id);
    copies.counters.connections.fetch_sub(1, Relaxed);
    if let Err(cause) = ending {
        count(&copies.counters.lost_connections, 1);
        copies.log(format_args!("the near cache dropped the copies from one server: {cause}"));
    }
    // Requests that are under way get their time.
    let _ = timeout(router.timeout, reads.wire.ended()).await;
    reads.wire.hang_up();
    link.writes.reset().await;
}

/// Stops servers and firewalls from dropping the connection for writes as idle, and gives it up if it goes silent.
async fn keep_writer_alive(router: &Router, link: &Link) -> Result<()> {
    loop {
        sleep(router.lease).await;
        if let Some(writer) = link.writes.current()
            && writer.greet(Instant::now() + router.lease + router.timeout).await.is_err()
        {
            link.writes.reset().await;
        }
    }
}

/// Renews the lease for as long as the server is fit to vouch. Ends well if the link is no longer needed.
async fn beat(router: &Router, link: &Link) -> Result<()> {
    let (mut epochs, mut beats, mut swap_count) = (String::new(), 0_u32, link.first_swap_count);
    loop {
        sleep(router.lease / BEATS_PER_LEASE).await;
        // Longer than the lease: after a mere stall of the server, the copies are served again.
        let (sent_ms, deadline) = (time::boot_ms(), Instant::now() + router.lease + router.timeout);
        if !link.is_cluster() {
            check_single_server(router, link, &mut swap_count, deadline).await?;
            renew(router, link, sent_ms);
            continue;
        }
        let info: String = link.reads.ask(&[b"CLUSTER", b"INFO"], deadline).await?;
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
    link.confirm_role(deadline).await?;
    if let Some(earlier) = *swap_count {
        // A reset between the two commands leaves no count of HELLO, and so ends the link: that is safe too.
        if !swap_count.insert(link.count_swaps(deadline).await?).rules_out_swap_since(earlier) {
            router.copies.forget_all();
        }
    }
    Ok(())
}
