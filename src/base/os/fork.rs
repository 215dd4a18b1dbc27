//! Noticing that this process is a forked child.
//!
//! A child inherits the cache's locks in whatever state its parent's other
//! threads left them, and not those threads. Waiting for one would hang.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

static FORKS: AtomicU32 = AtomicU32::new(0);
static WATCHING: AtomicBool = AtomicBool::new(false);

extern "C" fn in_new_child() {
    FORKS.fetch_add(1, Relaxed);
    super::unshared::close_in_child();
}

/// Remembers the process that it was made in.
#[derive(Clone, Copy)]
pub(crate) struct Process(u32);

impl Process {
    pub(crate) fn current() -> Self {
        // Not a `Once`: a child forked in the middle of one would wait for ever.
        // Two threads may both register, which only counts each fork twice.
        // SAFETY: the handler touches atomics and closes descriptors, which is safe after a fork.
        if !WATCHING.load(Relaxed) && unsafe { libc::pthread_atfork(None, None, Some(in_new_child)) } == 0 {
            WATCHING.store(true, Relaxed);
        }
        Self(FORKS.load(Relaxed))
    }

    /// Whether the caller runs in a child of that process.
    #[inline]
    pub(crate) fn has_forked(self) -> bool {
        FORKS.load(Relaxed) != self.0
    }
}
