//! Files that a forked child does not inherit.
//!
//! A file's lock lasts until the last copy of its descriptor is closed. If the parent crashed, a
//! child that never touches the cache would keep the lock, and the parent could not start again.

#![allow(unsafe_code)]

use std::fs::File;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::fork::Process;

/// A bit for each descriptor that Linux gives out unless `fs.nr_open` is raised. Only the pages in use are resident.
/// Atomics and no lock, because a fork can come at any moment.
static TO_CLOSE: [AtomicU64; (1 << 20) / 64] = [const { AtomicU64::new(0) }; _];
static WORDS_USED: AtomicUsize = AtomicUsize::new(0);
static WATCHING: AtomicBool = AtomicBool::new(false);

extern "C" fn close_in_child() {
    for (index, word) in TO_CLOSE[..WORDS_USED.load(SeqCst)].iter().enumerate() {
        let bits = word.swap(0, SeqCst);
        for bit in (0..64).filter(|bit| bits >> bit & 1 == 1) {
            // SAFETY: an `UnsharedFile` owns the descriptor, and never closes it in a child.
            unsafe { libc::close((64 * index + bit) as libc::c_int) };
        }
    }
}

/// An open file that only the process that opened it may use.
///
/// # Invariants
///
/// The descriptor's bit in `TO_CLOSE` is set only while `self` owns it. In a child the number may
/// belong to another file, so it is neither unlocked nor closed there.
pub(crate) struct UnsharedFile {
    file: ManuallyDrop<File>,
    owner: Process,
}

impl UnsharedFile {
    pub(crate) fn new(file: File) -> Self {
        // Two threads may both register the handler. Its second run finds nothing to close.
        // SAFETY: the handler uses only atomics and `close`, which are safe after a fork.
        if !WATCHING.load(Relaxed) && unsafe { libc::pthread_atfork(None, None, Some(close_in_child)) } == 0 {
            WATCHING.store(true, Relaxed);
        }
        let this = Self { file: ManuallyDrop::new(file), owner: Process::current() };
        if let Some((index, bit)) = this.place() {
            WORDS_USED.fetch_max(index + 1, SeqCst);
            TO_CLOSE[index].fetch_or(bit, SeqCst);
        }
        this
    }

    fn place(&self) -> Option<(usize, u64)> {
        let number = self.file.as_raw_fd() as usize;
        (number / 64 < TO_CLOSE.len()).then_some((number / 64, 1 << (number % 64)))
    }

    /// False in a forked child.
    pub(crate) fn is_open(&self) -> bool {
        !self.owner.has_forked()
    }
}

impl Deref for UnsharedFile {
    type Target = File;

    fn deref(&self) -> &File {
        &self.file
    }
}

impl Drop for UnsharedFile {
    fn drop(&mut self) {
        if self.is_open() {
            // A child that is between `vfork` and `exec` has a copy, so closing alone might keep the lock.
            let _ = self.file.unlock();
            self.place().map(|(index, bit)| TO_CLOSE[index].fetch_and(!bit, SeqCst));
            // SAFETY: the file is not used again.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}
