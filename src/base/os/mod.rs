//! What the cache asks of the system and the processor, behind safe types.

pub(crate) mod addresses;
pub(crate) mod bytes;
pub(crate) mod cgroup;
pub(crate) mod copy;
pub(crate) mod cpu;
pub(crate) mod fair_lock;
pub(crate) mod file;
pub(crate) mod fork;
pub(crate) mod huge;
mod kernel;
mod library;
pub(crate) mod lock;
pub(crate) mod mapping;
pub(crate) mod region;
pub(crate) mod sanitizer;
pub(crate) mod system;
pub(crate) mod thread;
pub(crate) mod time;
pub(crate) mod unshared;
pub(crate) mod wakeup;

// The atomics of everything that loom's models check.
#[cfg(all(test, feature = "loom"))]
pub(crate) use loom::sync::atomic;
#[cfg(not(all(test, feature = "loom")))]
pub(crate) use std::sync::atomic;
