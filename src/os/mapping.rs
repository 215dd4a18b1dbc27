//! A range of addresses that costs nothing until it is used.

#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};

use super::system::page_size;

/// Reserved addresses. They start inaccessible, so that strict overcommit does not charge the host for them.
///
/// # Invariants
///
/// `base..base + len` is a private anonymous mapping of whole pages that only `self` unmaps.
pub(crate) struct Mapping {
    base: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, and this type never reads or writes it.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(crate) fn reserve(len: usize) -> io::Result<Self> {
        let len = len.max(1).next_multiple_of(page_size());
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: without a fixed address, a new mapping disturbs no other.
        let base = unsafe { libc::mmap(ptr::null_mut(), len, libc::PROT_NONE, flags, -1, 0) };
        let Some(base) = NonNull::new(base).filter(|base| base.as_ptr() != libc::MAP_FAILED) else {
            return Err(io::Error::last_os_error());
        };
        // A huge page would make 2 MiB resident where the ledger counted one small page.
        // SAFETY: the advice changes no contents. Kernels without huge pages refuse it, harmlessly.
        unsafe { libc::madvise(base.as_ptr(), len, libc::MADV_NOHUGEPAGE) };
        let mapping = Self { base: base.cast(), len };
        mapping.lock_only_what_is_touched();
        Ok(mapping)
    }

    /// After the host's `mlockall(MCL_FUTURE)`, opening a range would make all of it resident at once.
    fn lock_only_what_is_touched(&self) {
        let start = self.start_of(&(0..self.len));
        // SAFETY: nothing lives in a new mapping. The kernel refuses this advice for locked pages.
        if unsafe { libc::madvise(start, page_size(), libc::MADV_DONTNEED) } != 0 {
            // SAFETY: the range is our mapping, and locking changes no contents.
            unsafe { libc::mlock2(start, self.len, libc::MLOCK_ONFAULT) };
        }
    }

    #[inline]
    pub(crate) fn base(&self) -> NonNull<u8> {
        self.base
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    fn start_of(&self, bytes: &Range<usize>) -> *mut libc::c_void {
        assert!(bytes.start <= bytes.end && bytes.end <= self.len);
        self.base.as_ptr().wrapping_add(bytes.start).cast()
    }

    /// Makes whole pages readable and writable, for good. They read as zeros at first.
    #[must_use]
    pub(crate) fn open(&self, bytes: Range<usize>) -> bool {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the range lies in our mapping, and gaining access invalidates nothing.
        unsafe { libc::mprotect(self.start_of(&bytes), bytes.len(), access) == 0 }
    }

    /// Gives whole pages back to the kernel; they read as zeros again.
    /// Before Linux 5.18, it fails if the host has locked them.
    ///
    /// # Safety
    ///
    /// Nothing that lives in the range minds being zeroed.
    pub(crate) unsafe fn discard(&self, bytes: Range<usize>) -> bool {
        // SAFETY: the range lies in our mapping, and the caller gives up its contents.
        let advise = |advice| unsafe { libc::madvise(self.start_of(&bytes), bytes.len(), advice) == 0 };
        advise(libc::MADV_DONTNEED) || advise(libc::MADV_DONTNEED_LOCKED)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: by the invariant the mapping is ours.
        unsafe { libc::munmap(self.base.as_ptr().cast(), self.len) };
    }
}
