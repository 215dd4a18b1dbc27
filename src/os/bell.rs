//! Waking a thread of ours.

#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

const QUIET: u32 = 0;
const RUNG: u32 = 1;
const WAITING: u32 = u32::MAX;

/// `std::thread::park` without a `Thread`, which cannot be made fallibly. One thread waits; any may ring.
#[derive(Default)]
pub(crate) struct Bell(AtomicU32);

impl Bell {
    /// Ends the present wait or, if there is none, the next.
    pub(crate) fn ring(&self) {
        if self.0.swap(RUNG, Release) == WAITING {
            self.futex(libc::FUTEX_WAKE, 1, None);
        }
    }

    /// Waits for a ring, or for `timeout`. It may return early.
    pub(crate) fn wait(&self, timeout: impl Into<Option<Duration>>) {
        if self.0.fetch_sub(1, Acquire) == QUIET {
            self.futex(libc::FUTEX_WAIT, WAITING, timeout.into());
            self.0.swap(QUIET, Acquire);
        }
    }

    fn futex(&self, operation: libc::c_int, value: u32, timeout: Option<Duration>) {
        let timeout = timeout.map(|timeout| libc::timespec {
            tv_sec: timeout.as_secs().try_into().unwrap_or(i64::MAX),
            tv_nsec: timeout.subsec_nanos().into(),
        });
        let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
        // SAFETY: the word is live, and so is the timeout unless it is null.
        unsafe {
            libc::syscall(libc::SYS_futex, self.0.as_ptr(), operation | libc::FUTEX_PRIVATE_FLAG, value, timeout)
        };
    }
}
