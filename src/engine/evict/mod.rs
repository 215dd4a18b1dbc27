//! Choosing what goes.
//!
//! The [`Tracker`] keeps a few bits in each entry's header up to date. There are no
//! lists, so a hit never writes a shared pointer. The adaptive policy judges the entries
//! that a sweep of the heap passes, or under `maxkeys` a [`Hand`], which walks the index in order.
//! For Redis's policies the hand scores what it passes, and keeps the best candidates in a small pool.

mod adaptive;
mod hand;
mod lfu;
mod lru;
mod pool;
mod route;
mod tracker;
mod word;

pub(crate) use adaptive::{Learner, Newcomer, OwnMisses};
pub(crate) use hand::{Hand, Terrain};
pub(crate) use pool::Candidate;
pub(crate) use tracker::{Pulse, Tracker, Tuning};
pub(crate) use word::EPOCHS;

use crate::base::policy::Policy;
