//! Replicas: a primary's snapshot and then its changes, over any byte stream.
//!
//! ```text
//! primary: changes --> backlog --Cache::feed--> host's stream --Cache::follow--> replica
//! ```
//!
//! The feed is the log's format, with notices between the records. Both ends run on threads of the
//! host's, so the library opens no socket and starts no thread for this.

mod backlog;
mod feed;
mod follow;

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::engine::JournalStats;
use backlog::Backlog;
use follow::Link;

/// A cache can be both ends at once: a replica may feed others.
#[derive(Default)]
pub(crate) struct Replication {
    pub(crate) backlog: Backlog,
    link: Mutex<Link>,
}

impl Replication {
    pub(crate) fn add_to(&self, stats: &mut JournalStats) {
        self.backlog.add_to(stats);
        lock(&self.link).add_to(stats);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
