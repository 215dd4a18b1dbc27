//! Choosing what goes.
//!
//! Every policy works the same way. The [`Tracker`] keeps a few bits in each
//! entry's header up to date. A [`Hand`] sweeps the index in order, which lets
//! it prefetch far ahead, scores what it passes, and keeps the best candidates
//! in a small pool. There are no lists, so a hit never writes a shared pointer.

mod adaptive;
mod hand;
mod lfu;
mod lru;
mod pool;
mod route;
mod tracker;
mod word;

pub(crate) use adaptive::Learner;
pub(crate) use hand::{Hand, Terrain};
pub(crate) use pool::{Candidate, POOL_SIZE};
pub(crate) use tracker::{Pulse, Tracker, Tuning};
pub(crate) use word::EPOCHS;

use crate::policy::Policy;
