//! Replacing an entry by one with the same value in another form.
//!
//! The slow part is done with the bucket unlocked, while a hazard slot keeps the old entry. The new one takes its
//! place only if it is still there. That is no change of the key, so neither the journal nor the listener hears of it.

use std::sync::atomic::Ordering::Relaxed;

use super::Compression;
use super::codec::Encoder;
use crate::base::error::Result;
use crate::engine::entry::{Draft, Entry, Layout};
use crate::engine::heap::Shortage;
use crate::engine::index::{Guard, Key};
use crate::engine::room::Need;
use crate::engine::{Engine, Halt, Writer};

/// A plain entry has to shrink by its size divided by this, to be worth the slower reads.
const LEAST_GAIN: usize = 8;

impl<'e> Writer<'e> {
    /// Keeps the entry at `address`, if there is one in the hash's bucket. By now it may be another key's.
    fn keep(&self, compression: &Compression, hash: u64, address: usize) -> Option<Guard<'e>> {
        let Engine { index, readers, .. } = self.engine;
        let (reader, mut chain) = (compression.unless_refused(readers.current().ok())?, index.lock(hash));
        chain.seek_address(hash, address)?;
        chain.keep(&reader)
    }

    /// Compresses the entry with the current dictionary, and returns the bytes gained.
    /// If it `insists`, a compressed entry leaves its dictionary even if it grows.
    pub(super) fn compress(
        &mut self,
        compression: &Compression,
        hash: u64,
        address: usize,
        insists: bool,
    ) -> Option<usize> {
        let (engine, kept, sizes) = (self.engine, self.keep(compression, hash, address)?, compression.sizes);
        let (entry, make_encoder) = (kept.entry(), || Encoder::new(sizes.dictionary, sizes.longest_value));
        let value = compression.unless_refused(engine.original(entry).ok())?;
        let (size, is_plain) = (entry.size(), entry.frame().is_none());
        let longest = match is_plain {
            true => size - size / LEAST_GAIN,
            false if insists => usize::MAX,
            false => size - 1,
        };
        compression.pace.spend(value.len());
        let encode = |encoder: &mut Encoder| {
            let encoded = compression.dictionaries.encode(encoder, &value);
            let stored_len = encoded.as_ref().map_or(value.len(), |&(len, _)| len);
            is_plain.then(|| compression.training.note_result(value.len(), stored_len, engine.budget.limit()));
            let (len, dictionary) = encoded?;
            let layout = Layout::compressed(entry, value.len(), len, dictionary.number, engine.value_alignment);
            let draft = (layout.size() <= longest).then(|| self.draft_for(entry, layout, &[encoder.frame(len)]))??;
            Some((draft, dictionary))
        };
        let encoded = compression.encoders.lend(|| Ok(()), make_encoder, encode);
        let ((draft, owed), _dictionary) = compression.unless_refused(encoded.ok())??;
        drop(value);
        self.swap_in(hash, kept, draft, owed)
    }

    /// Makes a compressed entry plain again, if the lane has the credit for that.
    pub(super) fn expand(&mut self, compression: &Compression, hash: u64, address: usize) -> Option<()> {
        let kept = self.keep(compression, hash, address).filter(|kept| kept.entry().frame().is_some())?;
        let (draft, owed) =
            self.draft_for(kept.entry(), Layout::expanded(kept.entry(), self.engine.value_alignment), &[])?;
        self.decode_and_swap_in(compression, hash, kept, draft, owed).ok()?
    }

    /// The same for a reader that is waiting. It halts where room has to be made.
    pub(super) fn expand_now(&mut self, compression: &Compression, key: Key<'_>) -> Result<(), Halt> {
        let Engine { index, heap, value_alignment, .. } = self.engine;
        let address = index.lock(key.hash).seek_key(key).map(|entry| entry.address());
        let kept = address.and_then(|address| self.keep(compression, key.hash, address));
        let Some(kept) = kept.filter(|kept| kept.entry().frame().is_some()) else { return Ok(()) };
        let (layout, caps) = (Layout::expanded(kept.entry(), *value_alignment), self.caps());
        let block =
            self.state.allocator.allocate(heap, layout.size(), caps).map_err(Need::Block).map_err(Halt::Needs)?;
        let draft = Draft::new(heap, block, layout, kept.entry().key(), &[]);
        Ok(self.decode_and_swap_in(compression, key.hash, kept, draft, 0).map(drop)?)
    }

    /// `None` if the old entry has changed or gone meanwhile.
    fn decode_and_swap_in(
        &mut self,
        compression: &Compression,
        hash: u64,
        old: Guard<'_>,
        mut draft: Draft<'e>,
        owed: usize,
    ) -> Result<Option<()>> {
        let Some(frame) = old.entry().frame() else { return Ok(None) };
        self.engine.decode(compression, frame, draft.value_mut())?;
        Ok(self.swap_in(hash, old, draft, owed).map(|_| _ = compression.hot.expanded.fetch_add(1, Relaxed)))
    }

    /// A draft to take `entry`'s place, and the bytes by which that has overdrawn the quota. Only one that is
    /// smaller may overdraw. It evicts nothing.
    fn draft_for(&mut self, entry: Entry<'_>, layout: Layout, parts: &[&[u8]]) -> Option<(Draft<'e>, usize)> {
        let (heap, size, mut caps, mut owed) = (&self.engine.heap, layout.size(), self.caps(), 0);
        if size < entry.size() {
            // The reserve has the pages, until the old block's are free.
            (owed, caps.pages) = (self.state.allocator.overdraw(heap, size), usize::MAX);
        }
        let mut block = self.state.allocator.allocate(heap, size, caps);
        match block {
            Err(Shortage::Hole(_)) => {
                block = self.find_hole_by_moving(size).and_then(|()| self.state.allocator.allocate(heap, size, caps));
            }
            Err(Shortage::Pages(_)) if heap.dirty() > 0 => {
                heap.purge();
                block = self.state.allocator.allocate(heap, size, caps);
            }
            _ => {}
        }
        if let (Err(Shortage::System(_)), Some(compression)) = (&block, &self.engine.compression) {
            compression.was_refused.store(true, Relaxed);
        }
        let block = block.inspect_err(|_| _ = self.state.allocator.give_back(heap, owed)).ok()?;
        Some((Draft::new(heap, block, layout, entry.key(), parts), owed))
    }

    /// Returns the bytes gained, or `None` if the old entry has changed or gone meanwhile.
    fn swap_in(&mut self, hash: u64, old: Guard<'_>, mut draft: Draft<'e>, owed: usize) -> Option<usize> {
        let (engine, gained) = (self.engine, old.entry().size().saturating_sub(draft.size()));
        let mut chain = engine.index.lock(hash);
        // An append may have added to it in place.
        let entry =
            chain.seek_address(hash, old.entry().address()).filter(|entry| entry.value_len() == draft.value_len())?;
        draft.take_after(entry);
        let replaced = chain.replace(draft).ok()?;
        self.count_entry(replaced.entry(), -1);
        chain.entry().inspect(|&new| self.count_entry(new, 1));
        self.retire_for(replaced, &chain);
        drop((chain, old));
        if owed > 0 {
            self.reclaim();
            self.state.allocator.give_back(&engine.heap, owed);
        }
        Some(gained)
    }
}
