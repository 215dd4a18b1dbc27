//! Choosing among the addresses that a name has.
//!
//! An address can be silent, or lead to a replica. So attempts overlap, as in RFC 8305: the next starts
//! when one fails or has had its head start, and the first to log in wins. The name is resolved
//! afresh each time, because a failover moves it.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio::time::timeout_at;

use super::connection::{Connection, is_outage, no_answer};
use super::endpoint::{Address, Peer};
use crate::{RemoteFault, Result};

/// The longest that an attempt runs before the next starts beside it.
const HEAD_START: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wanted {
    AnyRole,
    Primary,
}

/// The first connection that `open` makes to a server of the `wanted` role. `open` keeps to `deadline`.
pub(super) async fn first_to_answer<F: Future<Output = Result<Connection>>>(
    address: &Address,
    wanted: Wanted,
    deadline: Instant,
    open: impl Fn(Peer) -> F,
) -> Result<Connection> {
    let mut peers = timeout_at(deadline.into(), address.resolve()).await.map_err(|_| no_answer(address))??.into_iter();
    let (mut attempts, mut failure, mut replica) = (Vec::new(), no_answer(address), None);
    loop {
        attempts.extend(peers.next().map(|peer| Box::pin(open(peer))));
        if attempts.is_empty() {
            return Err(replica.unwrap_or(failure));
        }
        let ended = if peers.len() == 0 {
            Ok(next_to_end(&mut attempts).await)
        } else {
            // Every address gets its turn before the deadline.
            let share = deadline.saturating_duration_since(Instant::now()) / (peers.len() as u32 + 1);
            tokio::time::timeout(HEAD_START.min(share), next_to_end(&mut attempts)).await
        };
        match ended {
            Ok(Ok(connection)) if wanted == Wanted::Primary && connection.greeting.is_replica() => {
                replica = Some(RemoteFault::Unavailable.because(format_args!(
                    "{address} has become a replica; waiting for that name to lead to a primary again"
                )));
            }
            Ok(Err(error)) if is_outage(&error) => failure = error,
            Ok(result) => return result,
            Err(_head_start_is_over) => {}
        }
    }
}

/// Runs all of `futures` until one ends, and removes that one.
async fn next_to_end<F: Future>(futures: &mut Vec<Pin<Box<F>>>) -> F::Output {
    poll_fn(|context| {
        for position in 0..futures.len() {
            if let Poll::Ready(output) = futures[position].as_mut().poll(context) {
                futures.remove(position);
                return Poll::Ready(output);
            }
        }
        Poll::Pending
    })
    .await
}
