//! Bytes straight from the kernel, so that what is given back stops being resident at once.

#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::{io, slice};

use super::mapping::Mapping;
use super::system::page_size;

/// A run of whole pages that grows and shrinks in place.
///
/// # Invariants
///
/// The first `len` bytes of `mapping` are accessible, and are reached only through `self`.
pub(crate) struct MappedBytes {
    mapping: Mapping,
    len: usize,
}

impl MappedBytes {
    /// No bytes yet, and addresses for `most`.
    pub(crate) fn reserve(most: usize) -> io::Result<Self> {
        Ok(Self { mapping: Mapping::reserve(most)?, len: 0 })
    }

    /// Makes the length `len`, rounded up to whole pages. If that fails, nothing changes.
    #[must_use]
    pub(crate) fn resize(&mut self, len: usize) -> bool {
        let len = len.next_multiple_of(page_size());
        let is_done = if len > self.len {
            len <= self.mapping.len() && self.mapping.open(self.len..len)
        } else {
            // SAFETY: `&mut self` excludes every borrow of these bytes.
            unsafe { self.mapping.discard(len..self.len) }
        };
        if is_done {
            self.len = len;
        }
        is_done
    }
}

impl Deref for MappedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: by the invariant the bytes are accessible, and the kernel has initialized them.
        unsafe { slice::from_raw_parts(self.mapping.base().as_ptr(), self.len) }
    }
}

impl DerefMut for MappedBytes {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and `&mut self` excludes every other borrow.
        unsafe { slice::from_raw_parts_mut(self.mapping.base().as_ptr(), self.len) }
    }
}
