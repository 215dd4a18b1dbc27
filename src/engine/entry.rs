//! One cached item in one block.
//!
//! Most items are small, so separate key and value allocations would spend
//! much of the budget on pointers and add a cache miss to every hit. The
//! price: changing a value means replacing its entry.
//!
//! ```text
//! 0       4                8             14           16
//! +-------+----------------+-------------+------------+-----+---------+-------+
//! | form  | access         | deadline 48 | key len 16 | key | padding | value |
//! +-------+----------------+-------------+------------+-----+---------+-------+
//! ```
//!
//! The [`Form`] gives the entry's length, and the access word has the 24-bit LRU/LFU field. The value
//! ends where the block ends, at a multiple of 8, so a value whose length is a multiple of 2, 4 or 8 is
//! aligned to that, as a struct needs.
//!
//! An entry that needs more has a *descriptor*: one aligned word after the key, which says where the
//! value starts and how long it is. Its value can be aligned further, and can have room to grow.
//! The descriptor also has [`Marks`], for entries that can go idle, be served stale, stand for a missing key, or
//! are [`compressed`].
//!
//! An entry is a [`Draft`] until the index takes it, is seen as an [`Entry`]
//! while it is there, and is [`Unlinked`] from then until no reader has it.

#![allow(unsafe_code)]

mod compressed;
mod marks;

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

pub(crate) use compressed::Frame;
pub(crate) use marks::{DICTIONARIES, EntryKind, Marks, Staleness};

use crate::base::clock::Deadline;
use crate::base::os::copy::copy;
use crate::engine::heap::{self, Block, Form, GRAIN, Heap, Occupied};

/// The longest key, in bytes.
pub const MAX_KEY_LEN: usize = u16::MAX as usize;
/// The longest value, in bytes, whatever the memory limit.
pub const MAX_VALUE_LEN: usize = 512 << 20;

pub(crate) const HEADER_LEN: usize = 16;

/// The access word of a draft. No policy writes it.
pub(crate) const UNSTAMPED: u32 = u32::MAX;

#[repr(C)]
struct Header {
    /// The heap's.
    _form: AtomicU32,
    /// The 24-bit LRU/LFU field, under eight bits that say how to read it.
    access: AtomicU32,
    deadline_and_key_len: AtomicU64,
}

const _: () = assert!(size_of::<Header>() == HEADER_LEN);

#[inline]
fn pack(deadline: Deadline, key_len: usize) -> u64 {
    deadline.0 << 16 | key_len as u64
}

#[inline]
fn pack_descriptor(marks: Marks, value_offset: usize, value_len: usize) -> u64 {
    marks.bits() | (value_offset as u64) << 32 | value_len as u64
}

#[inline]
fn descriptor_offset(key_len: usize) -> usize {
    heap::size_for(HEADER_LEN + key_len)
}

/// Where the parts of an entry go.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    form: Form,
    marks: Marks,
    value_offset: usize,
    value_len: usize,
}

impl Layout {
    /// `alignment` is 0, or the power of two that every value starts at. `spare` is room for the value to grow into.
    #[inline(always)]
    pub(crate) fn new(key_len: usize, value_len: usize, alignment: usize, spare: usize) -> Self {
        Self::marked(Marks::NONE, key_len, value_len, alignment, spare)
    }

    #[inline(always)]
    pub(crate) fn marked(marks: Marks, key_len: usize, value_len: usize, alignment: usize, spare: usize) -> Self {
        if alignment | spare == 0 && marks == Marks::NONE {
            let form = Form::entry(HEADER_LEN + key_len + value_len, false);
            return Self { form, marks, value_offset: form.size() - value_len, value_len };
        }
        std::hint::cold_path();
        let alignment = alignment.max(GRAIN);
        let value_offset = (descriptor_offset(key_len) + marks.descriptor_len()).next_multiple_of(alignment);
        // Every block is a multiple of the alignment long, so every block starts at one.
        Self {
            form: Form::entry(value_offset + (value_len + spare).next_multiple_of(alignment), true),
            marks,
            value_offset,
            value_len,
        }
    }

    #[inline(always)]
    pub(crate) fn size(self) -> usize {
        self.form.size()
    }

    /// The bytes that the value takes in the block.
    #[inline(always)]
    fn stored_len(self) -> usize {
        if self.marks.dictionary().is_some() { self.size() - self.value_offset } else { self.value_len }
    }
}

/// Starts loading the line in which a key of ordinary length ends, for the entry at `address`.
#[inline]
pub(crate) fn prefetch_key(address: usize) {
    crate::base::os::cpu::prefetch(address + HEADER_LEN + 31);
}

/// The header and key of an entry: what a cursor may look at, though the entry may be a draft or removed.
///
/// # Invariants
///
/// For `'a`, `header` is followed by the key that it describes, which does not change.
#[derive(Clone, Copy)]
pub(crate) struct Head<'a> {
    header: NonNull<Header>,
    keeper: PhantomData<&'a Header>,
}

// SAFETY: a view is a shared reference to atomics and to bytes that do not change.
unsafe impl Send for Head<'_> {}
// SAFETY: as above.
unsafe impl Sync for Head<'_> {}

impl<'a> From<Occupied<'a>> for Head<'a> {
    #[inline(always)]
    fn from(block: Occupied<'a>) -> Self {
        // INVARIANT: as `Occupied`'s.
        Self { header: block.start().cast(), keeper: PhantomData }
    }
}

impl<'a> Head<'a> {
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
    pub(crate) fn deadline(self) -> Deadline {
        Deadline(self.header().deadline_and_key_len.load(Relaxed) >> 16)
    }

    #[inline]
    pub(super) fn access(self) -> &'a AtomicU32 {
        &self.header().access
    }
}

/// A view of an entry that something keeps alive for `'a`.
///
/// # Invariants
///
/// For `'a`, the block keeps an entry's form and is laid out as that says, and the value's bytes do not change.
/// More may be added to their end.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a>(Head<'a>);

impl<'a> Deref for Entry<'a> {
    type Target = Head<'a>;

    #[inline(always)]
    fn deref(&self) -> &Head<'a> {
        &self.0
    }
}

impl<'a> Entry<'a> {
    /// # Safety
    ///
    /// `start` is a published entry that is not freed during `'a`.
    #[inline]
    pub(crate) unsafe fn from_raw(start: NonNull<u8>) -> Self {
        Self(Head { header: start.cast(), keeper: PhantomData })
    }

    /// The entry in a block that has not been freed yet, if it holds one.
    #[inline]
    pub(crate) fn in_block(block: &'a Block) -> Option<Self> {
        // SAFETY: a block has an entry's form only from when it holds one, and the borrow keeps it from being freed.
        unsafe { Form::at(block.start()).is_entry().then(|| Self::from_raw(block.start())) }
    }

    #[inline(always)]
    fn form(self) -> Form {
        // SAFETY: by the invariant.
        unsafe { Form::at(self.start()) }
    }

    #[inline(always)]
    fn descriptor(self) -> Option<&'a AtomicU64> {
        self.descriptor_by(self.form())
    }

    #[inline(always)]
    fn descriptor_by(self, own_form: Form) -> Option<&'a AtomicU64> {
        // SAFETY: by the invariant, an aligned word then follows the key.
        own_form
            .has_descriptor()
            .then(|| unsafe { self.start().add(descriptor_offset(self.key_len())).cast().as_ref() })
    }

    #[inline(always)]
    fn layout(self) -> Layout {
        let (form, key_len) = (self.form(), self.key_len());
        if let Some(descriptor) = self.descriptor_by(form) {
            std::hint::cold_path();
            let descriptor = descriptor.load(Acquire);
            let marks = Marks::in_descriptor(descriptor);
            let value_offset = ((descriptor & !compressed::HEAT ^ marks.bits()) >> 32) as usize;
            return Layout { form, marks, value_offset, value_len: descriptor as u32 as usize };
        }
        let value_len = form.len() - HEADER_LEN - key_len;
        Layout { form, marks: Marks::NONE, value_offset: form.size() - value_len, value_len }
    }

    #[inline(always)]
    fn bytes_at(self, own: Layout) -> &'a [u8] {
        // SAFETY: by the invariant.
        unsafe { slice::from_raw_parts(self.start().add(own.value_offset).as_ptr(), own.stored_len()) }
    }

    /// The value, unless it is compressed.
    #[inline(always)]
    pub(crate) fn plain_value(self) -> Option<&'a [u8]> {
        let layout = self.layout();
        layout.marks.dictionary().is_none().then(|| self.bytes_at(layout))
    }

    /// The value of an entry that is known to be plain, or else its frame.
    #[inline(always)]
    pub(crate) fn stored_value(self) -> &'a [u8] {
        self.bytes_at(self.layout())
    }

    /// As it was written.
    #[inline(always)]
    pub(crate) fn value_len(self) -> usize {
        self.layout().value_len
    }

    /// The bytes of its block.
    #[inline(always)]
    pub(crate) fn size(self) -> usize {
        self.form().size()
    }

    /// The bytes of its key and value, as they are stored.
    #[inline(always)]
    pub(crate) fn payload(self) -> usize {
        self.key_len() + self.layout().stored_len()
    }

    /// Adds `tail` to the value, if the block has the room. Those who have the value already keep its old length.
    ///
    /// # Safety
    ///
    /// No other thread extends or moves the entry meanwhile.
    pub(super) unsafe fn extend_value(self, tail: &[u8]) -> bool {
        let Layout { form, marks, value_offset, value_len } = self.layout();
        let has_room = marks.allow_appends() && value_offset + value_len + tail.len() <= form.size();
        let descriptor = self.descriptor().filter(|_| has_room);
        if let Some(descriptor) = descriptor {
            // SAFETY: within the block, and beyond every length that the descriptor has given out. `tail` is the
            // caller's, or lies within such a length. The descriptor is released after the bytes that it will cover.
            unsafe { copy(tail, self.start().add(value_offset + value_len).as_ptr()) };
            descriptor.store(pack_descriptor(marks, value_offset, value_len + tail.len()), Release);
        }
        descriptor.is_some()
    }

    #[inline]
    pub(super) fn set_deadline(self, deadline: Deadline) {
        self.header().deadline_and_key_len.store(pack(deadline, self.key_len()), Relaxed);
    }
}

/// A complete entry that is not in the index yet. Dropping it frees it.
///
/// # Invariants
///
/// `block` is `heap`'s, and holds an entry as [`Entry`] requires. Only cursors can see it, as a [`Head`].
pub(crate) struct Draft<'h> {
    block: ManuallyDrop<Block>,
    heap: &'h Heap,
}

impl<'h> Draft<'h> {
    /// An entry without a deadline, whose value is `parts`, and then zeros up to the layout's length.
    #[inline(always)]
    pub(crate) fn new(heap: &'h Heap, block: Block, layout: Layout, key: &[u8], parts: &[&[u8]]) -> Self {
        let Layout { form, marks, value_offset, value_len } = layout;
        let stored_len = layout.stored_len();
        let given: usize = parts.iter().map(|part| part.len()).sum();
        let head_len = if form.has_descriptor() {
            descriptor_offset(key.len()) + marks.descriptor_len()
        } else {
            HEADER_LEN + key.len()
        };
        assert!(key.len() <= MAX_KEY_LEN && given <= stored_len && head_len <= value_offset);
        assert!(block.size() == form.size() && (form.has_descriptor() || head_len + value_len == form.len()));
        // SAFETY: we own the block, it is aligned, and the assertions keep these writes within it and apart.
        // A cursor reads nothing but the form until `publish`.
        unsafe {
            let header = block.start().cast::<Header>().as_ptr();
            (&raw mut (*header).access).write(AtomicU32::new(UNSTAMPED));
            (&raw mut (*header).deadline_and_key_len).write(AtomicU64::new(pack(Deadline::NEVER, key.len())));
            copy(key, block.start().add(HEADER_LEN).as_ptr());
            if form.has_descriptor() {
                let descriptor = block.start().add(descriptor_offset(key.len()));
                descriptor.cast().write(pack_descriptor(marks, value_offset, value_len));
                (1..marks.descriptor_len() / size_of::<u64>())
                    .for_each(|word| descriptor.cast::<u64>().add(word).write(0));
            }
            let mut next = block.start().add(value_offset).as_ptr();
            for part in parts {
                copy(part, next);
                next = next.add(part.len());
            }
            if given < stored_len {
                next.write_bytes(0, stored_len - given);
            }
            block.publish(form);
        }
        Self { block: ManuallyDrop::new(block), heap }
    }

    /// A copy of `entry`, which has the block's size, with its deadlines and its access word.
    #[inline]
    pub(crate) fn copy_of(heap: &'h Heap, block: Block, entry: Entry<'_>) -> Self {
        let mut draft = Self::new(heap, block, entry.layout(), entry.key(), &[entry.stored_value()]);
        draft.take_after(entry);
        draft
    }

    /// Takes the deadlines and the access word of the entry that it is about to replace.
    #[inline]
    pub(crate) fn take_after(&mut self, entry: Entry<'_>) {
        self.stamp(entry.deadline(), entry.access().load(Relaxed));
        self.copy_marked_words(entry);
    }

    pub(crate) fn value_len(&self) -> usize {
        self.entry().value_len()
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
    pub(crate) fn size(&self) -> usize {
        self.block.size()
    }

    #[inline]
    pub(crate) fn stamp(&mut self, deadline: Deadline, access: u32) {
        self.entry().set_deadline(deadline);
        self.entry().access().store(access, Relaxed);
    }

    pub(crate) fn value_mut(&mut self) -> &mut [u8] {
        let layout = self.entry().layout();
        // SAFETY: cursors do not read the value, and `&mut self` excludes every other view.
        unsafe { slice::from_raw_parts_mut(self.block.start().add(layout.value_offset).as_ptr(), layout.stored_len()) }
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
        // SAFETY: we own the entry, whose form gives its block's size.
        unsafe { Block::from_raw(self.0.start(), self.0.size()) }
    }
}
