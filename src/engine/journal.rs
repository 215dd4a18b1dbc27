//! The stream of changes, for whatever keeps a copy of the keyspace.

use super::Cause;
use crate::clock::Deadline;
use crate::error::Result;

/// One change of the keyspace. Applying it twice is the same as applying it once.
#[allow(dead_code)]
pub(crate) enum Change<'a> {
    Stored {
        key: &'a [u8],
        value: &'a [u8],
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
    Flushed,
}

pub(crate) trait Journal: Send + Sync {
    /// Before a command that may record about `bytes`, with no lock held. May wait, or refuse it.
    fn admit(&self, bytes: usize) -> Result<()>;

    /// Under the key's lock, so the changes of each key come in order; for a flush, with every
    /// writer stopped. Must not wait for long. Returns a ticket, higher than all before it.
    fn record(&self, change: Change<'_>) -> u64;

    /// After a command, with no lock held and with its last ticket. May wait.
    fn settle(&self, ticket: u64) -> Result<()>;
}
