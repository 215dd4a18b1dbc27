//! One cached item in one allocation.
//!
//! Most items are small, so separate key and value allocations would spend
//! much of the budget on pointers and add a cache miss to every hit. The
//! price: changing a value means replacing its entry.
//!
//! ```text
//! 0             6           8          11      12          16
//! +-------------+-----------+----------+-------+-----------+-----+-------+
//! | deadline 48 | key len 16| access 24| kind 8| value len | key | value |
//! +-------------+-----------+----------+-------+-----------+-----+-------+
//! ```
//!
//! An entry is a [`Draft`] until the index takes it, is seen as an [`Entry`]
//! while it is there, and is [`Unlinked`] from then until no reader has it.
//! Once published, only the deadline and the access word change.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::clock::Deadline;
use crate::heap::{Block, Heap};
use crate::os::copy::copy;

/// The longest key, in bytes.
pub const MAX_KEY_LEN: usize = u16::MAX as usize;
/// The longest value, in bytes, whatever the memory limit.
pub const MAX_VALUE_LEN: usize = 512 << 20;

pub(crate) const HEADER_LEN: usize = 16;

#[repr(C)]
struct Header {
    deadline_and_key_len: AtomicU64,
    /// The 24-bit LRU/LFU field, under eight bits that say how to read it.
    access: AtomicU32,
    value_len: u32,
}

const _: () = assert!(size_of::<Header>() == HEADER_LEN);

#[inline]
fn pack(deadline: Deadline, key_len: usize) -> u64 {
    deadline.0 << 16 | key_len as u64
}

/// The bytes that an entry needs.
#[inline]
pub(crate) fn len_for(key_len: usize, value_len: usize) -> usize {
    HEADER_LEN + key_len + value_len
}

/// Starts loading the line in which a key of ordinary length ends, for the entry at `address`.
#[inline]
pub(crate) fn prefetch_key(address: usize) {
    prefetch_key_if(true, address);
}

/// [`prefetch_key`] without a branch, for an entry whose header has been read.
#[inline(always)]
pub(crate) fn prefetch_key_if(is_wanted: bool, address: usize) {
    crate::os::cpu::prefetch(address + usize::from(is_wanted) * (HEADER_LEN + 31));
}

/// A view of an entry that something keeps alive for `'a`.
///
/// # Invariants
///
/// For `'a`, `header` is followed by the key and value that it describes, and neither changes.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    header: NonNull<Header>,
    keeper: PhantomData<&'a Header>,
}

// SAFETY: a view is a shared reference to atomics and to bytes that do not change.
unsafe impl Send for Entry<'_> {}
// SAFETY: as above.
unsafe impl Sync for Entry<'_> {}

impl<'a> Entry<'a> {
    /// # Safety
    ///
    /// `start` is a published entry that is not freed during `'a`.
    #[inline]
    pub(crate) unsafe fn from_raw(start: NonNull<u8>) -> Self {
        Self { header: start.cast(), keeper: PhantomData }
    }

    #[inline]
    pub(crate) fn start(self) -> NonNull<u8> {
        self.header.cast()
    }

    #[inline]
    pub(crate) fn address(self) -> usize {
        self.header.addr().get()
    }

    #[inline]
    fn header(self) -> &'a Header {
        // SAFETY: by the invariant.
        unsafe { self.header.as_ref() }
    }

    #[inline]
    fn key_len(self) -> usize {
        usize::from(self.header().deadline_and_key_len.load(Relaxed) as u16)
    }

    #[inline]
    pub(crate) fn key(self) -> &'a [u8] {
        // SAFETY: by the invariant, the key follows the header.
        unsafe { slice::from_raw_parts(self.start().add(HEADER_LEN).as_ptr(), self.key_len()) }
    }

    #[inline]
    pub(crate) fn value(self) -> &'a [u8] {
        let (offset, len) = (HEADER_LEN + self.key_len(), self.header().value_len as usize);
        // SAFETY: by the invariant, the value follows the key.
        unsafe { slice::from_raw_parts(self.start().add(offset).as_ptr(), len) }
    }

    /// Header, key and value together.
    #[inline]
    pub(crate) fn len(self) -> usize {
        len_for(self.key_len(), self.header().value_len as usize)
    }

    #[inline]
    pub(crate) fn deadline(self) -> Deadline {
        Deadline(self.header().deadline_and_key_len.load(Relaxed) >> 16)
    }

    #[inline]
    pub(crate) fn set_deadline(self, deadline: Deadline) {
        self.header().deadline_and_key_len.store(pack(deadline, self.key_len()), Relaxed);
    }

    #[inline]
    pub(crate) fn access(self) -> &'a AtomicU32 {
        &self.header().access
    }
}

/// A complete entry that no other thread can see yet. Dropping it frees it.
///
/// # Invariants
///
/// `block` is `heap`'s, and starts with a header, key and value as [`Entry`] requires.
pub(crate) struct Draft<'h> {
    block: ManuallyDrop<Block>,
    heap: &'h Heap,
}

impl<'h> Draft<'h> {
    /// An entry without a deadline, whose value is `value_len` bytes: `parts`, then zeros.
    #[inline(always)]
    pub(crate) fn new(heap: &'h Heap, block: Block, key: &[u8], parts: &[&[u8]], value_len: usize) -> Self {
        let given: usize = parts.iter().map(|part| part.len()).sum();
        assert!(key.len() <= MAX_KEY_LEN && value_len <= MAX_VALUE_LEN && given <= value_len);
        assert!(block.len() == len_for(key.len(), value_len));
        let header = Header {
            deadline_and_key_len: AtomicU64::new(pack(Deadline::NEVER, key.len())),
            access: AtomicU32::new(0),
            value_len: value_len as u32,
        };
        // SAFETY: we own the block, it is aligned, and the assertions make these writes fill it exactly.
        unsafe {
            block.start().cast().write(header);
            copy(key, block.start().add(HEADER_LEN).as_ptr());
            let mut next = block.start().add(HEADER_LEN + key.len()).as_ptr();
            for part in parts {
                copy(part, next);
                next = next.add(part.len());
            }
            if given < value_len {
                next.write_bytes(0, value_len - given);
            }
        }
        Self { block: ManuallyDrop::new(block), heap }
    }

    /// Private, because a pin on this view would not stop the draft being dropped.
    #[inline]
    fn entry(&self) -> Entry<'_> {
        // SAFETY: by the invariant; `&self` keeps the block, and `value_mut` away.
        unsafe { Entry::from_raw(self.block.start()) }
    }

    #[inline]
    pub(crate) fn start(&self) -> NonNull<u8> {
        self.block.start()
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.block.len()
    }

    #[inline]
    pub(crate) fn stamp(&mut self, deadline: Deadline, access: u32) {
        self.entry().set_deadline(deadline);
        self.entry().access().store(access, Relaxed);
    }

    pub(crate) fn value_mut(&mut self) -> &mut [u8] {
        let len = self.entry().value().len();
        // SAFETY: the value is the block's last `len` bytes, and `&mut self` excludes every view.
        unsafe { slice::from_raw_parts_mut(self.block.start().add(self.block.len() - len).as_ptr(), len) }
    }

    /// Gives up ownership, to the index or to an allocator.
    #[inline]
    pub(crate) fn into_block(self) -> Block {
        // SAFETY: `self` is never used or dropped after this.
        unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).block) }
    }
}

impl Drop for Draft<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: `self` is never used after this.
        self.heap.free(unsafe { ManuallyDrop::take(&mut self.block) });
    }
}

/// An entry that has left the index, though readers may still have it. Dropping it leaks it.
///
/// # Invariants
///
/// `self` owns the entry, which no index refers to.
#[must_use]
pub(crate) struct Unlinked(Entry<'static>);

impl Unlinked {
    /// # Safety
    ///
    /// The caller has just removed the index's only reference to `start`.
    #[inline]
    pub(crate) unsafe fn from_raw(start: NonNull<u8>) -> Self {
        // SAFETY: only `into_block` frees the entry, and `entry` shortens the lifetime.
        Self(unsafe { Entry::from_raw(start) })
    }

    #[inline]
    pub(crate) fn entry(&self) -> Entry<'_> {
        self.0
    }

    /// # Safety
    ///
    /// No reader has the entry any longer.
    #[inline]
    pub(crate) unsafe fn into_block(self) -> Block {
        // SAFETY: we own the entry, whose length is what its block was allocated for.
        unsafe { Block::from_raw(self.0.start(), self.0.len()) }
    }
}
