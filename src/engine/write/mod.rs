//! Changing the keyspace.
//!
//! Every change of a key goes through [`Engine::apply`](super::Engine::apply), whether it is a command, a
//! loaded value, a replayed record or a primary's. That takes a [`Writer`], which owns one of a few lanes
//! of private state, and then the lock of the key's bucket. Locks are taken in that order, after the turn
//! if a write needs that too, and no caller's code runs under any.

mod apply;
mod change;
mod edit;
mod flush;
mod housekeeping;
mod journal;
mod lane;
mod listener;
mod prefix;
mod role;
mod sizes;
mod writer;

pub(crate) use apply::{Halt, Origin, Request};
pub use change::Cause;
pub(super) use change::KEY_BATCH;
pub(crate) use edit::Edit;
pub(super) use flush::Flushed;
pub(super) use housekeeping::Ageing;
pub use journal::JournalStats;
pub(crate) use journal::{Change, Journal};
pub(crate) use lane::Count;
pub(super) use lane::{LaneState, Lanes};
pub(super) use listener::Listener;
pub use listener::Removal;
pub(crate) use role::FollowerEpoch;
pub(super) use role::Role;
pub(crate) use sizes::{BySize, SizeTally};
pub(super) use writer::Writer;
