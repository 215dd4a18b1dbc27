//! Cache lines: fetching them early, and keeping hot ones apart.

#![allow(unsafe_code)]

use std::ops::Deref;

pub(crate) const CACHE_LINE: usize = 64;

/// Starts loading the line at `address`. Any address will do: a prefetch never faults.
#[inline(always)]
pub(crate) fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch accesses nothing.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch accesses nothing.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// As [`prefetch`], for a line that is about to be written: it also takes the line from other cores.
#[inline(always)]
pub(crate) fn prefetch_to_write(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch accesses nothing, and processors without this one treat it as a no-op.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    prefetch(address);
}

/// [`prefetch_to_write`] for every line of `len` bytes, at least one, from `start`.
#[inline(always)]
pub(crate) fn prefetch_lines_to_write(start: usize, len: usize) {
    let last = start + len - 1;
    prefetch_to_write(start);
    prefetch_to_write(last);
    let mut address = start + CACHE_LINE;
    while address < last {
        prefetch_to_write(address);
        address += CACHE_LINE;
    }
}

/// Starts loading the line that `item` begins in.
#[inline(always)]
pub(crate) fn prefetch_item<T>(item: &T) {
    prefetch(std::ptr::from_ref(item).addr());
}

/// Gives a value cache lines of its own, so that writes to it slow no reader of its neighbours.
/// Two lines, because processors fetch them in pairs.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Padded<T>(pub(crate) T);

impl<T> Deref for Padded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
