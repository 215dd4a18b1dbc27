//! Finding dead keys that nobody reads.

mod cycle;
mod timers;

pub(crate) use cycle::{Cycle, CycleSettings};
pub(crate) use timers::Timers;
