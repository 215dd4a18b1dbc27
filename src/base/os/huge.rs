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

/// Asks the kernel to copy the range at `start` into a huge page, which takes some 300 µs. It can from Linux 6.1.
/// All of the range becomes resident, so all of it has to be paid for.
pub(crate) fn gather(start: usize) {
    #[cfg(not(portable))]
    if are_allowed() {
        const MADV_COLLAPSE: libc::c_int = 25;
        for advice in [libc::MADV_HUGEPAGE, MADV_COLLAPSE, libc::MADV_NOHUGEPAGE] {
            // SAFETY: none of these changes any contents.
            unsafe { libc::madvise(std::ptr::without_provenance_mut(start), HUGE_PAGE, advice) };
        }
    }
    #[cfg(portable)]
    let _ = start;
}

/// `MADV_COLLAPSE` would overrule an administrator who has turned huge pages off.
#[cfg(not(portable))]
fn are_allowed() -> bool {
    use std::io::Read;

    let (file, mut text) = (std::fs::File::open("/sys/kernel/mm/transparent_hugepage/enabled"), [0; 64]);
    file.and_then(|mut file| file.read(&mut text)).is_ok_and(|len| !text[..len].ends_with(b"[never]\n"))
}
