//! What the cache asks of the system and the processor, behind safe types.

pub(crate) mod bell;
pub(crate) mod bytes;
pub(crate) mod cgroup;
pub(crate) mod copy;
pub(crate) mod cpu;
pub(crate) mod file;
pub(crate) mod fork;
mod kernel;
mod library;
pub(crate) mod lock;
pub(crate) mod mapping;
#[cfg(feature = "dashboard")]
pub(crate) mod parent_only;
pub(crate) mod region;
pub(crate) mod sanitizer;
pub(crate) mod system;
pub(crate) mod thread;
pub(crate) mod time;

// The atomics of everything that loom's models check.
#[cfg(all(test, feature = "loom"))]
pub(crate) use loom::sync::atomic;
#[cfg(not(all(test, feature = "loom")))]
pub(crate) use std::sync::atomic;
