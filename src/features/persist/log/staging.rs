//! Where threads that write at the same time put short records, so that they do not take turns at the queue.
//!
//! Adding to the queue touches half a dozen cache lines. When two threads alternate, each of those
//! crosses between their cores for every record, and two are slower than one. So once a thread finds
//! the queue's lock taken, staging *opens*: each thread appends to a buffer of its own, and shares
//! only a counter that numbers the records. Whoever next takes the queue's lock moves all staged
//! records to it in that order, so the log is the same as without staging.
//!
//! Staging is open only while the queue has room for all that it can hold, and is not empty. So
//! moving records never waits, and the writer never sleeps while some are staged.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::queue::{Queue, Sizes};
use crate::base::error::Result;
use crate::base::fallible::Arc;
use crate::base::os::cpu::Padded;
use crate::base::os::lock::Lock;
use crate::base::os::system::page_size;
use crate::base::os::thread;
use crate::engine::{Buffer, Engine};
use crate::features::persist::format::record::{EncodedChange, GROUP_LINE_LEN};

/// Threads beyond this many share buffers.
const STRIPES: usize = 8;
const LARGEST_BUFFER: usize = 16 << 10;

/// What comes before a staged record: its number, its key's hash, its length, and where its key ends.
type Label = [[u8; 8]; 4];

pub(super) struct Staging {
    /// It changes only under the queue's lock, and closes only under every stripe's too.
    is_open: AtomicBool,
    next_number: Padded<AtomicU64>,
    stripes: [Padded<Lock<Buffer>>; STRIPES],
}

/// Empty buffers that are exchanged for the stripes', so that threads go on staging while theirs are emptied.
pub(super) struct Spares {
    buffers: [Buffer; STRIPES],
    /// The most that the stripes can hold together.
    most_staged: usize,
}

/// Nothing for a small cache, which has better uses for the pages.
fn buffer_size(sizes: Sizes) -> usize {
    (sizes.usual / (8 * STRIPES)).min(LARGEST_BUFFER) / page_size() * page_size()
}

fn buffers(engine: &Arc<Engine>, size: usize) -> Result<[Buffer; STRIPES]> {
    let mut buffers = [const { None }; STRIPES];
    for buffer in &mut buffers {
        *buffer = Some(Buffer::with_capacity(Some(engine), size)?);
    }
    Ok(buffers.map(|buffer| buffer.expect("each has just been made")))
}

impl Staging {
    pub(super) fn new(engine: &Arc<Engine>, sizes: Sizes) -> Result<(Self, Spares)> {
        let stripes = buffers(engine, buffer_size(sizes))?.map(|buffer| Padded(Lock::new(buffer)));
        let staging = Self { is_open: AtomicBool::new(false), next_number: Padded::default(), stripes };
        Ok((
            staging,
            Spares { buffers: buffers(engine, buffer_size(sizes))?, most_staged: STRIPES * buffer_size(sizes) },
        ))
    }

    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    /// The caller has the queue's lock, and has checked [`Spares::fit`].
    pub(super) fn open(&self) {
        self.is_open.store(true, Relaxed);
    }

    /// False if the record has to go to the queue itself.
    #[inline]
    pub(super) fn try_add(&self, record: &EncodedChange<'_>, hash: u64) -> bool {
        let Some((text, key_end)) = record.as_short().filter(|_| self.is_open()) else { return false };
        let mut buffer = self.stripes[thread::number().unwrap_or(0) % STRIPES].lock();
        if !self.is_open() || buffer.spare() < size_of::<Label>() + text.len() {
            return false;
        }
        let number = self.next_number.fetch_add(1, Relaxed);
        let label: Label = [number, hash, text.len() as u64, key_end as u64].map(u64::to_ne_bytes);
        buffer.prefetch_after(buffer.len());
        buffer.push(label.as_flattened());
        buffer.push(text);
        true
    }

    /// Moves every staged record to `queue`, and returns by how much that has grown.
    pub(super) fn move_to(&self, queue: &mut Queue, spares: &mut Spares, stays_open: bool) -> usize {
        let taken = &mut spares.buffers;
        // All at one moment, so that no record is taken without those that came before it.
        let mut stripes = self.stripes.each_ref().map(|stripe| stripe.lock());
        stripes.iter_mut().zip(&mut *taken).for_each(|(stripe, spare)| std::mem::swap(&mut **stripe, spare));
        if !stays_open {
            self.is_open.store(false, Relaxed);
        }
        drop(stripes);

        // The records that these will replace are mostly in another core's cache.
        for mut rest in taken.iter().map(|buffer| &buffer[..]) {
            while let Some(staged) = Staged::first_of(rest) {
                queue.prefetch_last_record(staged.hash);
                rest = staged.rest;
            }
        }
        let (mut heads, mut grown) = (taken.each_ref().map(|buffer| Staged::first_of(buffer)), 0);
        while let Some(head) = heads.iter_mut().min_by_key(|head| head.map_or(u64::MAX, |staged| staged.number))
            && let Some(staged) = *head
        {
            grown += queue.add(&EncodedChange::short(&[staged.text], staged.key_end), Some(staged.hash));
            *head = Staged::first_of(staged.rest);
        }
        taken.iter_mut().for_each(Buffer::clear);
        grown
    }

    /// It has to be closed.
    pub(super) fn shrink_to(&self, spares: &mut Spares, sizes: Sizes) {
        spares.most_staged = 0;
        for (stripe, spare) in self.stripes.iter().zip(&mut spares.buffers) {
            let mut stripe = stripe.lock();
            [&mut *stripe, spare].into_iter().for_each(|buffer| buffer.shrink_to(buffer_size(sizes)));
            spares.most_staged += stripe.capacity().max(spare.capacity());
        }
    }
}

impl Spares {
    /// Whether `queue` has room for `more` bytes, for all that may be staged, and for as much again.
    pub(super) fn fit(&self, queue: &Queue, more: usize) -> bool {
        self.most_staged > 0 && queue.spare() >= more + 2 * self.most_staged + GROUP_LINE_LEN
    }
}

#[derive(Clone, Copy)]
struct Staged<'a> {
    number: u64,
    hash: u64,
    text: &'a [u8],
    key_end: usize,
    /// The records after it in its buffer.
    rest: &'a [u8],
}

impl<'a> Staged<'a> {
    #[inline]
    fn first_of(bytes: &'a [u8]) -> Option<Self> {
        let label: Label = *bytes.as_chunks().0.first_chunk()?;
        let [number, hash, len, key_end] = label.map(u64::from_ne_bytes);
        let (text, rest) = bytes[size_of::<Label>()..].split_at(len as usize);
        Some(Self { number, hash, text, key_end: key_end as usize, rest })
    }
}
