//! Files and sockets that a forked child does not inherit.
//!
//! A file's lock lasts until the last copy of its descriptor is closed. If the parent crashed, a
//! child that never touches the cache would keep the lock, and the parent could not start again.
//! The same goes for a port. Close-on-exec does nothing for a child that goes on running the same program.

#![allow(unsafe_code)]

use std::fs::File;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::fork::Process;

/// A bit for each descriptor that Linux gives out unless `fs.nr_open` is raised. Only the pages in use are resident.
/// Atomics and no lock, because a fork can come at any moment.
static TO_CLOSE: [AtomicU64; (1 << 20) / 64] = [const { AtomicU64::new(0) }; _];
static WORDS_USED: AtomicUsize = AtomicUsize::new(0);

/// Runs in a new child, before `fork` returns there.
pub(super) fn close_in_child() {
    for (index, word) in TO_CLOSE[..WORDS_USED.load(SeqCst)].iter().enumerate() {
        let bits = word.swap(0, SeqCst);
        for bit in (0..64).filter(|bit| bits >> bit & 1 == 1) {
            // SAFETY: an `Unshared` owns the descriptor, and never closes it in a child.
            unsafe { libc::close((64 * index + bit) as libc::c_int) };
        }
    }
}

/// An open file or socket that only the process that opened it may use.
///
/// # Invariants
///
/// The descriptor's bit in `TO_CLOSE` is set only while `self` owns it. In a child the number may
/// belong to another file, so it is neither unlocked nor closed there.
pub(crate) struct Unshared<T: AsRawFd> {
    file: ManuallyDrop<T>,
    owner: Process,
    /// Lets go of the lock or the port. A child that has yet to run has a copy, so closing alone might not.
    release: fn(&T),
}

impl Unshared<File> {
    pub(crate) fn file(file: File) -> Self {
        Self::new(file, |file| _ = file.unlock())
    }
}

impl<T: AsRawFd> Unshared<T> {
    #[cfg(feature = "dashboard")]
    pub(crate) fn listener(socket: T) -> Self {
        // SAFETY: the descriptor is open, and the call takes no pointer.
        Self::new(socket, |socket| _ = unsafe { libc::shutdown(socket.as_raw_fd(), libc::SHUT_RDWR) })
    }

    fn new(file: T, release: fn(&T)) -> Self {
        let this = Self { file: ManuallyDrop::new(file), owner: Process::current(), release };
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

impl<T: AsRawFd> Deref for Unshared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.file
    }
}

impl<T: AsRawFd> Drop for Unshared<T> {
    fn drop(&mut self) {
        if self.is_open() {
            (self.release)(&self.file);
            self.place().map(|(index, bit)| TO_CLOSE[index].fetch_and(!bit, SeqCst));
            // SAFETY: the file is not used again.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}
