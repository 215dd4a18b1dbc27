//! The stream of changes, for whatever keeps a copy of the keyspace.

use super::Cause;
use crate::base::clock::{Deadline, Timebase};
use crate::base::config::Config;
use crate::base::error::Result;
use crate::engine::SnapshotStats;

/// One change of the keyspace. Applying it twice is the same as applying it once.
pub(crate) enum Change<'a> {
    Stored {
        key: &'a [u8],
        value: &'a [u8],
        deadline: Deadline,
    },
    /// `value` is all of the new value. `old_len` is 0 if the append has created the key.
    Appended {
        key: &'a [u8],
        value: &'a [u8],
        old_len: usize,
        deadline: Deadline,
    },
    Deadline {
        key: &'a [u8],
        deadline: Deadline,
    },
    /// Never for a replacement, nor for the entries of a flush.
    Removed {
        key: &'a [u8],
        cause: Cause,
    },
    /// `to` is stored and `from` is deleted, together.
    Renamed {
        from: &'a [u8],
        to: &'a [u8],
        value: &'a [u8],
        deadline: Deadline,
    },
    Flushed,
}

impl<'a> Change<'a> {
    /// The key, if the change is to just one.
    #[inline]
    pub(crate) fn key(&self) -> Option<&'a [u8]> {
        match *self {
            Self::Stored { key, .. }
            | Self::Appended { key, .. }
            | Self::Deadline { key, .. }
            | Self::Removed { key, .. } => Some(key),
            Self::Renamed { .. } | Self::Flushed => None,
        }
    }
}

pub(crate) trait Journal: Send + Sync {
    /// Before a command that may record about `bytes`, with no lock held. May wait, or refuse it.
    fn admit(&self, bytes: usize) -> Result<()>;

    /// Whether [`admit`](Self::admit) would agree without waiting.
    fn admits_at_once(&self, _bytes: usize) -> bool {
        true
    }

    /// Under the key's lock, so the changes of each key come in order; for a flush, with every
    /// writer stopped. Must not wait for long.
    fn record(&self, change: Change<'_>, time: &Timebase);

    /// After a command, whether or not it changed anything, with no lock held. May wait.
    fn settle(&self) -> Result<()>;

    /// Whether settling waits for a sync, which a batch should therefore share.
    fn settles_on_disk(&self) -> bool;

    /// When settings have changed, with every writer stopped.
    fn adopt(&self, config: &Config);

    fn stats(&self) -> (JournalStats, SnapshotStats);
}

/// The state of the log and of replication. [`FIGURES`](crate::FIGURES) says what each number means.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct JournalStats {
    pub aof_enabled: bool,
    pub aof_refusing_writes: bool,
    pub aof_current_size: u64,
    pub aof_base_size: u64,
    pub aof_buffer_length: u64,
    pub aof_dropped_tail: u64,
    pub aof_rewrite_in_progress: bool,
    pub aof_rewrites: u64,
    pub aof_failed_rewrites: u64,

    pub connected_replicas: u64,
    pub primary_offset: u64,
    pub backlog_size: u64,
    pub backlog_overruns: u64,
    pub link_is_up: bool,
    pub replica_offset: u64,
}
