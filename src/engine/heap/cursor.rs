//! Walking one segment, which other writers go on using meanwhile.
//!
//! They may fill the holes that they have listed there, and remove entries. What they may not do is
//! reuse the block of a removed entry within the cursor's *fence*, which moves along with it: that
//! becomes a loose hole and keeps its bytes. So a cursor can read the header and key of any entry that it meets without a lock,
//! though only the index can say whether that entry is still, or already, part of the cache.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;

use super::{Block, Form, GRAIN, Heap};
use crate::base::os::cpu;

/// The bytes that a cursor fences at a time. With whole segments, too many overwritten entries would lie loose.
const FENCE_STEP: usize = 32 << 10;

/// An entry's header, and a key of ordinary length: a victim's key is hashed at once.
const PREFETCHED_BYTES: usize = 60;

/// A block that holds an entry.
///
/// # Invariants
///
/// For `'a`, the entry's header and key are there, and only their atomic words change.
#[derive(Clone, Copy)]
pub(crate) struct Occupied<'a> {
    start: NonNull<u8>,
    size: usize,
    keeper: PhantomData<&'a Cursor>,
}

impl Occupied<'_> {
    /// # Safety
    ///
    /// `form` was read at `start`, and the block is not reused or freed during the lifetime.
    #[inline(always)]
    pub(super) unsafe fn at(start: NonNull<u8>, form: Form) -> Option<Self> {
        form.is_entry().then_some(Self { start, size: form.size(), keeper: PhantomData })
    }

    #[inline(always)]
    pub(crate) fn start(self) -> NonNull<u8> {
        self.start
    }

    #[inline(always)]
    pub(crate) fn size(self) -> usize {
        self.size
    }
}

/// A block that a cursor has passed.
pub(crate) enum Passed<'a> {
    Entry(Occupied<'a>),
    Loose(usize),
    Listed,
}

/// The claim on a segment, and a position in it. Dropping it leaves the segment claimed for good.
///
/// # Invariants
///
/// - `start..end` is the blocks of a segment that is claimed for `self` alone.
/// - `at` and `mark` are starts of blocks, or `end`, and `mark <= at`.
/// - Blocks that start within `fenced` are not reused. It does not begin after `at`.
pub(crate) struct Cursor {
    start: NonNull<u8>,
    end: NonNull<u8>,
    at: NonNull<u8>,
    /// Where [`join`](Self::join) goes on from.
    mark: NonNull<u8>,
    fenced: Range<usize>,
}

// SAFETY: the claim has one owner, on whichever thread.
unsafe impl Send for Cursor {}

impl Cursor {
    /// # Safety
    ///
    /// The caller has just claimed this segment.
    pub(super) unsafe fn new(start: NonNull<u8>, capacity: usize) -> Self {
        cpu::prefetch(start.addr().get());
        // SAFETY: within the segment's allocation.
        Self { start, end: unsafe { start.add(capacity) }, at: start, mark: start, fenced: start.addr().get()..0 }
    }

    pub(super) fn segment(&self) -> NonNull<u8> {
        self.start
    }

    pub(crate) fn addresses(&self) -> Range<usize> {
        self.start.addr().get()..self.end.addr().get()
    }

    /// The bytes of all the segment's blocks.
    pub(crate) fn capacity(&self) -> usize {
        self.addresses().len()
    }

    #[inline(always)]
    pub(super) fn position(&self) -> NonNull<u8> {
        self.at
    }

    #[inline(always)]
    pub(crate) fn is_at_end(&self) -> bool {
        self.at == self.end
    }

    pub(crate) fn rewound(self) -> Self {
        Self { at: self.start, mark: self.start, fenced: self.start.addr().get()..0, ..self }
    }

    /// Passes one block, and starts loading the next one's header and key.
    #[inline(always)]
    pub(crate) fn pass(&mut self, heap: &Heap) -> Option<Passed<'_>> {
        let start = self.at;
        if start.addr().get() >= self.fenced.end && !self.fence_ahead(heap, FENCE_STEP) {
            return None;
        }
        // SAFETY: by the invariants a block starts here, and the next starts where it ends. The fence keeps
        // an entry's block from being reused.
        let (form, entry) = unsafe {
            let form = Form::at(start);
            self.at = start.add(form.size());
            (form, Occupied::at(start, form))
        };
        cpu::prefetch(self.at.addr().get());
        cpu::prefetch(self.at.addr().get() + PREFETCHED_BYTES - 1);
        Some(match entry {
            Some(entry) => Passed::Entry(entry),
            None if form.is_loose() => Passed::Loose(form.size()),
            None => Passed::Listed,
        })
    }

    /// Extends the fence to so many bytes from the cursor. False at the segment's end.
    #[inline(never)]
    pub(crate) fn fence_ahead(&mut self, heap: &Heap, bytes: usize) -> bool {
        let ahead = self.at.addr().get()..self.end.addr().get().min(self.at.addr().get().saturating_add(bytes));
        !ahead.is_empty() && {
            self.fenced.end = ahead.end;
            heap.segments.fence(ahead);
            true
        }
    }

    /// Lets the blocks before `address` be reused, as far as the cursor has passed them.
    #[inline]
    pub(super) fn unfence_before(&mut self, heap: &Heap, address: usize) {
        let behind = self.fenced.start..address.min(self.at.addr().get());
        if behind.len() >= FENCE_STEP / 4 {
            self.fenced.start = behind.end;
            heap.segments.unfence(behind);
        }
    }

    /// Leaves out of the next [`join`](Self::join) the blocks that have been passed so far.
    pub(crate) fn set_mark(&mut self) {
        self.mark = self.at;
    }

    /// Goes over the blocks from the mark to the cursor again, and passes on each stretch of loose holes as one.
    pub(super) fn join(&mut self, mut keep: impl FnMut(Block)) {
        let mut joiner = Joiner::default();
        while self.mark < self.at {
            // SAFETY: `mark` is the start of a block of our segment, behind the cursor, and stays one.
            unsafe {
                let size = Form::at(self.mark).size();
                joiner.add_if_loose(self.mark).map(&mut keep);
                self.mark = self.mark.add(size);
            }
        }
        joiner.finish().map(keep);
    }

    /// Joins all that can be joined, and passes on each hole. The cursor is then at the end.
    pub(super) fn join_all(&mut self, keep: impl FnMut(Block)) {
        (self.mark, self.at) = (self.start, self.end);
        self.join(keep);
    }

    pub(super) fn is_all_loose(&mut self) -> bool {
        let (capacity, mut is_whole) = (self.capacity(), false);
        self.join_all(|hole| {
            is_whole = hole.size() == capacity;
            hole.loosen();
        });
        is_whole
    }

    /// Shows the whole pages of each loose hole that lie after its form. Their contents are of no use to anyone.
    pub(super) fn for_each_vacant_range(&mut self, page: usize, mut see: impl FnMut(Range<usize>)) {
        self.join_all(|hole| {
            let pages = (hole.address() + GRAIN).next_multiple_of(page)..(hole.address() + hole.size()) / page * page;
            hole.loosen();
            (!pages.is_empty()).then(|| see(pages));
        });
    }
}

/// Loose holes in a row, on their way to becoming one. Until then they stay loose, so dropping this loses nothing.
#[derive(Default)]
pub(super) struct Joiner {
    start: Option<NonNull<u8>>,
    size: usize,
}

// SAFETY: it stands for holes that its owner's cursor has the right to.
unsafe impl Send for Joiner {}

impl Joiner {
    #[inline(always)]
    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// Takes in the block at `start` if it is a loose hole. Returns the earlier holes, as one, if it does not follow them.
    ///
    /// # Safety
    ///
    /// A block starts there, behind the caller's cursor in a segment that stays claimed until this
    /// joiner is finished or dropped. No other joiner has it.
    #[inline(always)]
    pub(super) unsafe fn add_if_loose(&mut self, start: NonNull<u8>) -> Option<Block> {
        // SAFETY: passed on to the caller.
        let form = unsafe { Form::at(start) };
        if !form.is_loose() {
            return None;
        }
        let follows = self.start.is_some_and(|first| first.addr().get() + self.size == start.addr().get());
        let earlier = if follows { None } else { self.finish() };
        self.start.get_or_insert(start);
        self.size += form.len();
        earlier
    }

    #[inline(always)]
    pub(super) fn finish(&mut self) -> Option<Block> {
        let size = std::mem::take(&mut self.size);
        // SAFETY: loose holes in a row, in a segment whose one cursor is ours and has passed them.
        self.start.take().map(|start| unsafe { Block::listed(start, size) })
    }
}
