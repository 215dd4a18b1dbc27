//! `memcpy`, without the call for the lengths that most keys and small values have.

#![allow(unsafe_code)]

use std::ptr;

/// # Safety
///
/// `to` is valid for `from.len()` bytes that do not overlap `from`.
#[inline(always)]
pub(crate) unsafe fn copy(from: &[u8], to: *mut u8) {
    let (len, from) = (from.len(), from.as_ptr());
    // SAFETY: each arm stays within the first `len` bytes of both sides.
    unsafe {
        let both_ends = |width: usize| {
            ptr::copy_nonoverlapping(from, to, width);
            ptr::copy_nonoverlapping(from.add(len - width), to.add(len - width), width);
        };
        match len {
            16..=32 => both_ends(16),
            33..=64 => both_ends(32),
            8..16 => both_ends(8),
            _ => ptr::copy_nonoverlapping(from, to, len),
        }
    }
}

/// Copies `from` to the start of `to`, if it fits.
#[inline(always)]
pub(crate) fn copy_into(from: &[u8], to: &mut [u8]) -> bool {
    // SAFETY: `to` is long enough, and as an exclusive borrow cannot overlap `from`.
    (from.len() <= to.len()).then(|| unsafe { copy(from, to.as_mut_ptr()) }).is_some()
}
