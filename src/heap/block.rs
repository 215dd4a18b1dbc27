//! Ownership of one allocation.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::{class, ctl};
use crate::os::cpu::{self, CACHE_LINE};

/// The smallest block, and the alignment of every one.
pub(super) const QUANTUM: usize = 16;

/// Uninitialized bytes in a cache's arena. Dropping a block leaks it.
///
/// # Invariants
///
/// - `start` came from `mallocx` for `len` bytes, at least [`QUANTUM`], and only `self` owns it.
/// - It stays mapped, because an arena that still has a block is never destroyed.
#[must_use]
pub(crate) struct Block {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a block is plain memory with one owner.
unsafe impl Send for Block {}

impl Block {
    /// # Safety
    ///
    /// The arguments meet the type's invariants, or `len` rounds to the same size as one that does.
    #[inline]
    pub(crate) unsafe fn from_raw(start: NonNull<u8>, len: usize) -> Self {
        Self { start, len }
    }

    #[inline]
    pub(crate) fn start(&self) -> NonNull<u8> {
        self.start
    }

    #[inline]
    pub(crate) fn address(&self) -> usize {
        self.start.addr().get()
    }

    /// The bytes that were asked for.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The bytes that jemalloc sets aside.
    pub(crate) fn size(&self) -> usize {
        Self::size_for(self.len)
    }

    /// The bytes that jemalloc sets aside for a request of `len`.
    #[inline]
    pub(crate) fn size_for(len: usize) -> usize {
        if len <= Stack::MAX_LEN { class::size(class::of(len)) } else { ctl::rounded(len) }
    }
}

/// Free blocks by class, linked through their first bytes.
///
/// # Invariants
///
/// Each list owns its blocks, which are all of its class, and each holds the address of the next.
pub(super) struct Stack {
    tops: [Link; Self::CLASSES],
    bytes: usize,
}

type Link = Option<NonNull<u8>>;

// SAFETY: the stack owns its blocks, which are `Send`.
unsafe impl Send for Stack {}

impl Default for Stack {
    fn default() -> Self {
        Self { tops: [None; _], bytes: 0 }
    }
}

impl Stack {
    /// The largest size that shares slabs on every page size.
    pub(super) const MAX_LEN: usize = 14_336;
    const CLASSES: usize = 35;

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// `block` is at most [`Self::MAX_LEN`] long.
    #[inline]
    pub(super) fn push(&mut self, block: Block) {
        let class = class::of(block.len);
        let next = self.tops[class].replace(block.start);
        // SAFETY: we own the block, which is large and aligned enough for a pointer.
        unsafe { block.start.cast::<Link>().write(next) };
        self.bytes += class::size(class);
    }

    #[inline]
    pub(super) fn pop(&mut self, len: usize) -> Option<Block> {
        let class = class::of(len);
        let top = self.tops.get_mut(class)?;
        let start = (*top)?;
        // SAFETY: by the invariant, the block is ours and starts with a link.
        *top = unsafe { start.cast::<Link>().read() };
        self.bytes -= class::size(class);
        // The next write's lock will wait for its copy, so have that block's lines ready.
        if let Some(next) = *top {
            let last = len.min(2 * CACHE_LINE) - 1;
            for offset in [0, last / 2, last] {
                cpu::prefetch_to_write(next.addr().get() + offset);
            }
        }
        // INVARIANT: `len` is of the block's class.
        Some(Block { start, len: len.max(QUANTUM) })
    }

    pub(super) fn has(&self, len: usize) -> bool {
        self.tops.get(class::of(len)).is_some_and(Option::is_some)
    }

    pub(super) fn pop_largest(&mut self) -> Option<Block> {
        self.pop(class::size(self.tops.iter().rposition(Option::is_some)?))
    }
}
