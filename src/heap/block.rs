//! Ownership of one allocation.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::{class, ctl};
use crate::os::cpu;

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
        SmallClass::of(len).map_or_else(|| ctl::rounded(len), SmallClass::size)
    }
}

/// A class that shares slabs on every page size. Looking it up takes a fifth of the instructions of working it out.
#[derive(Clone, Copy)]
struct SmallClass {
    number: u8,
    size: u16,
}

impl SmallClass {
    const COUNT: usize = 35;
    const MAX_LEN: usize = class::size(Self::COUNT - 1);

    #[inline(always)]
    fn of(len: usize) -> Option<Self> {
        static BY_QUANTA: [SmallClass; SmallClass::MAX_LEN / QUANTUM + 1] = {
            let (mut table, mut quanta) = ([SmallClass { number: 0, size: 0 }; _], 0);
            while quanta < table.len() {
                let number = class::of(quanta * QUANTUM);
                table[quanta] = SmallClass { number: number as u8, size: class::size(number) as u16 };
                quanta += 1;
            }
            table
        };
        (len <= Self::MAX_LEN).then(|| BY_QUANTA[len.div_ceil(QUANTUM)])
    }

    #[inline(always)]
    fn size(self) -> usize {
        self.size.into()
    }

    /// Below 64, as the compiler can tell.
    #[inline(always)]
    fn index(self) -> usize {
        usize::from(self.number % 64)
    }
}

/// Free blocks by class, linked through their first bytes.
///
/// # Invariants
///
/// Each list owns its blocks, which are all of its class, and each holds the address of the next.
pub(super) struct Stack {
    tops: [Link; 64],
    bytes: usize,
}

/// Beyond this the processor's own prefetcher has caught on.
const PREFETCHED_BYTES: usize = 1024;

type Link = Option<NonNull<u8>>;

// SAFETY: the stack owns its blocks, which are `Send`.
unsafe impl Send for Stack {}

impl Default for Stack {
    fn default() -> Self {
        Self { tops: [None; _], bytes: 0 }
    }
}

impl Stack {
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns a block that is too large for any list.
    #[inline(always)]
    pub(super) fn push(&mut self, block: Block) -> Result<(), Block> {
        let Some(class) = SmallClass::of(block.len) else { return Err(block) };
        let next = self.tops[class.index()].replace(block.start);
        // SAFETY: we own the block, which is large and aligned enough for a pointer.
        unsafe { block.start.cast::<Link>().write(next) };
        self.bytes += class.size();
        Ok(())
    }

    #[inline(always)]
    pub(super) fn pop(&mut self, len: usize) -> Option<Block> {
        let class = SmallClass::of(len)?;
        let start = self.tops[class.index()]?;
        // SAFETY: by the invariant, the block is ours and starts with a link.
        let next = unsafe { start.cast::<Link>().read() };
        self.tops[class.index()] = next;
        self.bytes -= class.size();
        // The next write's lock will wait for its copy, so have that block's lines ready.
        if let Some(next) = next {
            cpu::prefetch_lines_to_write(next.addr().get(), len.min(PREFETCHED_BYTES));
        }
        // INVARIANT: `len` is of the block's class.
        Some(Block { start, len: len.max(QUANTUM) })
    }

    pub(super) fn has(&self, len: usize) -> bool {
        SmallClass::of(len).is_some_and(|class| self.tops[class.index()].is_some())
    }

    pub(super) fn pop_largest(&mut self) -> Option<Block> {
        self.pop(class::size(self.tops[..SmallClass::COUNT].iter().rposition(Option::is_some)?))
    }
}
