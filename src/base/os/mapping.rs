//! A range of addresses that costs nothing until it is used.

#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};

use super::kernel;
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
        // SAFETY: without a fixed address, a new mapping disturbs no other.
        let base = unsafe { libc::mmap(ptr::null_mut(), len, libc::PROT_NONE, kernel::MAP_FLAGS, -1, 0) };
        let Some(base) = NonNull::new(base).filter(|base| base.as_ptr() != libc::MAP_FAILED) else {
            return Err(io::Error::last_os_error());
        };
        // SAFETY: the mapping is ours, and new.
        unsafe { kernel::fault_page_by_page(base.as_ptr(), len) };
        Ok(Self { base: base.cast(), len })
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
        unsafe { kernel::discard(self.start_of(&bytes), bytes.len()) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: by the invariant the mapping is ours.
        unsafe { libc::munmap(self.base.as_ptr().cast(), self.len) };
    }
}
