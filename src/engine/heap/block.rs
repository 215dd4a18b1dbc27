//! Blocks: the entries and holes that lie end to end in a segment.
//!
//! Every block starts with a 32-bit *form* that says what it is and how long, so a segment can be
//! walked from its start:
//!
//! ```text
//! 0 | descriptor 1  | length 30     an entry; its block is the length, rounded up to 8
//! 1 | listed 1 | size 30       a hole
//! ```
//!
//! A *listed* hole has an owner, which may fill it at any moment. A *loose* one has none: it
//! belongs to the next [`Cursor`](super::Cursor) that passes. Anyone may split a block that they
//! own, but only a cursor joins blocks. So the start of a block stays one while a cursor is in its segment.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use crate::base::os::atomic::Ordering::{Acquire, Release};

/// Blocks start, and end, at multiples of this.
pub(crate) const GRAIN: usize = 8;

const HOLE: u32 = 1 << 31;
const LISTED: u32 = 1 << 30;
const DESCRIPTOR: u32 = 1 << 30;
const LENGTH: u32 = (1 << 30) - 1;

/// The bytes that an entry of `len` takes in a segment.
#[inline(always)]
pub(crate) const fn size_for(len: usize) -> usize {
    (len + GRAIN - 1) & !(GRAIN - 1)
}

/// The first word of a block.
#[derive(Clone, Copy)]
pub(crate) struct Form(u32);

impl Form {
    #[inline(always)]
    pub(crate) fn entry(len: usize, has_descriptor: bool) -> Self {
        assert!(len <= LENGTH as usize);
        Self(len as u32 | if has_descriptor { DESCRIPTOR } else { 0 })
    }

    /// Whatever was written to the block before it got this form can be read afterwards.
    ///
    /// # Safety
    ///
    /// A block starts at `start`, and its memory is not given back meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn at(start: NonNull<u8>) -> Self {
        // SAFETY: passed on to the caller.
        Self(unsafe { word_at(start) }.load(Acquire))
    }

    /// Of an entry.
    #[inline(always)]
    pub(crate) fn has_descriptor(self) -> bool {
        self.0 & DESCRIPTOR != 0
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        (self.0 & LENGTH) as usize
    }

    #[inline(always)]
    pub(crate) fn size(self) -> usize {
        size_for(self.len())
    }

    #[inline(always)]
    pub(crate) fn is_entry(self) -> bool {
        self.0 & HOLE == 0
    }

    #[inline(always)]
    pub(super) fn is_loose(self) -> bool {
        self.0 & (HOLE | LISTED) == HOLE
    }
}

/// # Safety
///
/// As for [`Form::at`].
#[cfg(not(all(test, feature = "loom")))]
#[inline(always)]
unsafe fn word_at<'a>(start: NonNull<u8>) -> &'a crate::base::os::atomic::AtomicU32 {
    // SAFETY: blocks are aligned, and their first word is only ever accessed atomically.
    unsafe { start.cast().as_ref() }
}

#[cfg(all(test, feature = "loom"))]
use super::modelled::word_at;

/// The ownership of one block. Dropping it leaks the block until the heap goes.
///
/// # Invariants
///
/// - `start..start + size` is one block of a live heap, and its form gives that size.
/// - Its form is not that of a loose hole, and only `self` may change it.
#[must_use]
pub(crate) struct Block {
    start: NonNull<u8>,
    size: usize,
}

// SAFETY: a block is plain memory with one owner.
unsafe impl Send for Block {}

impl Block {
    /// # Safety
    ///
    /// The arguments meet the type's invariants.
    #[inline(always)]
    pub(crate) unsafe fn from_raw(start: NonNull<u8>, size: usize) -> Self {
        Self { start, size }
    }

    /// Makes a listed hole of the range.
    ///
    /// # Safety
    ///
    /// The caller owns the range, which is a nonzero multiple of [`GRAIN`] long, and no cursor is within it.
    #[inline(always)]
    pub(super) unsafe fn listed(start: NonNull<u8>, size: usize) -> Self {
        let block = Self { start, size };
        block.mark_listed();
        block
    }

    #[inline(always)]
    pub(crate) fn start(&self) -> NonNull<u8> {
        self.start
    }

    #[inline(always)]
    pub(crate) fn address(&self) -> usize {
        self.start.addr().get()
    }

    #[inline(always)]
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    #[inline(always)]
    fn set_form(&self, form: u32) {
        // SAFETY: by the invariants the block is there, and its form is ours to change.
        unsafe { word_at(self.start) }.store(form, Release);
    }

    /// Shows cursors an entry here.
    ///
    /// # Safety
    ///
    /// The block holds the header and key of an entry of this form, and they no longer change.
    #[inline(always)]
    pub(crate) unsafe fn publish(&self, form: Form) {
        assert!(form.size() == self.size);
        self.set_form(form.0);
    }

    #[inline(always)]
    pub(super) fn mark_listed(&self) {
        self.set_form(HOLE | LISTED | self.size as u32);
    }

    /// Leaves the block to the next cursor. Its bytes stay as they are, since a cursor may be reading its key.
    #[inline(always)]
    pub(super) fn loosen(self) {
        self.set_form(HOLE | self.size as u32);
    }

    /// The first `size` bytes of this listed hole, and the rest if there is any.
    #[inline(always)]
    pub(super) fn split(self, size: usize) -> (Self, Option<Self>) {
        assert!(size > 0 && size <= self.size && size.is_multiple_of(GRAIN));
        if size == self.size {
            return (self, None);
        }
        // SAFETY: both parts are ours. The second gets its form first, so a cursor that sees
        // the first one's new size finds a block after it.
        unsafe {
            let rest = Self::listed(self.start.add(size), self.size - size);
            (Self::listed(self.start, size), Some(rest))
        }
    }
}
