//! Huge pages, for one range at a time.
//!
//! A read of a random entry in a heap of 4 KiB pages misses the TLB, which makes it take half as long again.

#![allow(unsafe_code)]

use std::ptr::NonNull;

pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// Makes the first byte of the range resident, and with it all the rest if the kernel has a huge page for it.
///
/// The range then goes back to refusing huge pages. Otherwise the kernel might later put one where only a
/// part is paid for, and each range would count against the process's limit on mappings.
///
/// # Safety
///
/// The caller owns [`HUGE_PAGE`] bytes from `start`, and does not need their contents.
pub(crate) unsafe fn fault_in(start: NonNull<u8>) {
    #[cfg(not(portable))]
    // SAFETY: the advice changes no contents, and the caller owns the byte.
    unsafe {
        if libc::madvise(start.as_ptr().cast(), HUGE_PAGE, libc::MADV_HUGEPAGE) == 0 {
            start.write_volatile(0);
            libc::madvise(start.as_ptr().cast(), HUGE_PAGE, libc::MADV_NOHUGEPAGE);
        }
    }
    #[cfg(portable)]
    let _ = start;
}
