//! Deadlines: how a caller says when a key should die, and how dead keys that nobody reads are found.
//!
//! A read never returns a dead key, whatever happens here: it checks the deadline in the entry's header.

mod active;
mod cycle;
mod idle;
mod stale;
mod timers;
mod when;

pub(super) use active::{Expirer, ExpirySettings};
use cycle::{Cycle, CycleSettings};
pub(super) use idle::Idleness;
pub(crate) use stale::Excuse;
pub(super) use timers::Timers;
pub use when::Expiry;
pub(crate) use when::{Lifetime, Target, When};
