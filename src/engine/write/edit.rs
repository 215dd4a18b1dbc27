//! What a change can do to its key, while the key's bucket is locked.

use super::apply::Prepared;
use super::{Cause, Change, Count, Halt, Origin, Request, Writer};
use crate::base::error::Result;
use crate::engine::Engine;
use crate::engine::entry::{Entry, EntryKind};
use crate::engine::index::{Chain, Key};
use crate::engine::{Lifetime, Original, Target};

/// A longer value is copied with the bucket unlocked, so that the writers of other keys in it do not wait.
const LONGEST_COPY_UNDER_LOCK: usize = 16 << 10;
/// A value that is appended to gets room for its length divided by this, so that a run of appends copies
/// each byte about so many times. A short one is copied quickly anyway.
const SPARE_SHARE: usize = 8;
const SHORTEST_WITH_SPARE: usize = 512;

/// A key, locked. A method that halts has changed nothing.
pub(crate) struct Edit<'a, 'e> {
    pub(super) writer: &'a mut Writer<'e>,
    /// With its cursor on the key's entry, if it has a live one.
    pub(super) chain: Chain<'e>,
    pub(super) request: Request<'a>,
    pub(super) prepared: &'a mut Prepared<'e>,
    /// The size of the entry that was made under the lock, if one was.
    pub(super) drafted: usize,
}

impl<'e> Edit<'_, 'e> {
    #[inline(always)]
    pub(crate) fn entry(&self) -> Option<Entry<'_>> {
        self.chain.entry()
    }

    /// The key's value as it was written.
    #[inline(always)]
    pub(crate) fn value(&self) -> Result<Option<Original<'_>>> {
        self.entry().map(|entry| self.writer.engine.original(entry)).transpose()
    }

    /// Gives the key the request's value, or removes the key if `target` has passed.
    #[inline(never)]
    pub(crate) fn store(&mut self, target: Target) -> Result<(), Halt> {
        self.store_inline(target)
    }

    #[inline(always)]
    pub(super) fn store_inline(&mut self, target: Target) -> Result<(), Halt> {
        if self.prepared.draft.is_none() && !matches!(target, Target::Past) {
            if self.request.value.len() > LONGEST_COPY_UNDER_LOCK {
                self.prepared.is_wanted = true;
                return Err(Halt::Again);
            }
            return self.store_other(self.request.value, target);
        }
        self.put(target)
    }

    /// [`store`](Self::store), for a short value that the change has worked out.
    #[inline(never)]
    pub(crate) fn store_other(&mut self, value: &[u8], target: Target) -> Result<(), Halt> {
        self.prepared.draft = None;
        self.drafted =
            self.prepared.draft.insert(self.writer.draft(self.request.key.bytes, &[value], value.len(), 0)?).size();
        self.put(target)
    }

    /// Adds the request's value to the end of the key's, and keeps its deadline. Returns the new length.
    pub(crate) fn append(&mut self) -> Result<usize, Halt> {
        let (engine, Request { key, value: tail, .. }) = (self.writer.engine, self.request);
        let old_len = self.entry().map_or(0, Entry::value_len);
        let len = old_len + tail.len();
        engine.check_value_len(len)?;
        self.prepared.draft = None;
        // The listener has to see the old value, as an entry of its own.
        let grows_in_place = engine.listener.get().is_none();
        if !(grows_in_place && self.writer.extend(&mut self.chain, tail)) {
            let has_spare = grows_in_place && old_len >= SHORTEST_WITH_SPARE;
            let spare = if has_spare { (len / SPARE_SHARE).min(engine.max_value().saturating_sub(len)) } else { 0 };
            let head = self.chain.entry().map(|entry| engine.original(entry)).transpose()?;
            let parts = [head.as_deref().unwrap_or_default(), tail];
            self.drafted = self.prepared.draft.insert(self.writer.draft(key.bytes, &parts, len, spare)?).size();
            let lifetime = engine.lifetime_after(Target::Keep, self.entry()).unwrap_or(Lifetime::FOREVER);
            self.writer.store(&mut self.chain, key, &mut self.prepared.draft, lifetime)?;
        }
        if let Some(entry) = self.chain.entry() {
            self.writer.record(|| Change::Appended {
                key: key.bytes,
                value: entry.stored_value(),
                old_len,
                deadline: entry.deadline(),
            });
        }
        Ok(len)
    }

    #[inline(always)]
    fn put(&mut self, target: Target) -> Result<(), Halt> {
        let Request { origin, key, .. } = self.request;
        if let Some(lifetime @ Lifetime { deadline, .. }) =
            self.writer.engine.lifetime_after(target, self.chain.entry())
        {
            self.writer.store(&mut self.chain, key, &mut self.prepared.draft, lifetime)?;
            if let Some(entry) = self.chain.entry().filter(|_| !matches!(origin.kind(), EntryKind::NotFound)) {
                self.writer.record(|| Change::Stored { key: key.bytes, value: entry.stored_value(), deadline });
            }
        } else {
            self.writer.remove(&mut self.chain, Cause::Expired);
        }
        if let Origin::Load(delivery) = origin {
            self.writer.engine.loads.withdraw(key, delivery.flight);
        }
        Ok(())
    }

    /// Returns whether the key existed.
    #[inline(never)]
    pub(crate) fn delete(&mut self) -> bool {
        self.writer.remove(&mut self.chain, Cause::Deleted).is_some()
    }

    /// Gives the key a new deadline, which counts as using it. One that has passed removes the key.
    pub(crate) fn expire(&mut self, target: Target) {
        let has_deadline = self.entry().is_some_and(|entry| entry.deadline().is_set());
        match target {
            Target::Live(lifetime) if has_deadline || lifetime.deadline.is_set() => {
                self.writer.set_deadline(&self.chain, lifetime)
            }
            Target::Live(_) | Target::Keep => self.touch(),
            Target::Past => _ = self.writer.remove(&mut self.chain, Cause::Expired),
        }
    }

    /// Records a use of the key that changes nothing.
    pub(crate) fn touch(&mut self) {
        let Engine { tracker, time, .. } = self.writer.engine;
        if let Some(entry) = self.chain.entry() {
            tracker.note_read(*entry, &self.writer.state.pulse, time);
            self.writer.engine.renew(entry);
        }
    }

    /// Counts a hit or a miss, for a command that returns the value.
    pub(crate) fn count_lookup(&mut self, is_hit: bool) {
        self.writer.count(if is_hit { Count::Hits } else { Count::Misses });
    }

    /// Stores `to` and deletes this key, as one change. `to` gets this key's value and deadline, or else
    /// those of `replacement`. False, with nothing changed, if this key does not exist.
    pub(crate) fn rename(&mut self, to: Key<'_>, replacement: Option<(&[u8], Lifetime)>) -> Result<bool, Halt> {
        let (engine, Request { origin, key: from, .. }) = (self.writer.engine, self.request);
        let Some(entry) = self.chain.entry().filter(|_| !from.is(to.bytes)) else { return Ok(self.entry().is_some()) };
        let (value, lifetime) = match replacement {
            Some((value, lifetime)) => (Original::InPlace(value), lifetime),
            None => (engine.original(entry)?, Lifetime { deadline: entry.deadline(), now: engine.time.rough() }),
        };
        // Never waiting for one bucket with another held rules out deadlock.
        let is_apart = engine.index.bucket_of(to.hash) != self.chain.bucket();
        let mut other = is_apart.then(|| engine.index.try_lock(to.hash).ok_or(Halt::Busy)).transpose()?;
        let mut draft = Some(self.writer.draft(to.bytes, &[&value], value.len(), 0)?);

        let target = other.as_mut().unwrap_or(&mut self.chain);
        self.writer.seek(target, origin, to, None);
        // The source's place under `maxkeys` passes to the target.
        self.writer.state.key_credit.earn(1);
        let stored = self.writer.store(target, to, &mut draft, lifetime);
        if let (Ok(()), Some(entry)) = (&stored, target.entry()) {
            self.writer.treat_as_new(entry, to);
            let change = Change::Renamed {
                from: from.bytes,
                to: to.bytes,
                value: entry.stored_value(),
                deadline: lifetime.deadline,
            };
            self.writer.record(|| change);
            self.chain.seek_key(from);
            self.writer.remove_unrecorded(&mut self.chain, Cause::Deleted);
        }
        self.writer.state.key_credit.spend(1);
        stored.map(|()| true)
    }
}

impl<'e> Writer<'e> {
    /// Puts the cursor on `key`'s entry if it is alive, and removes the entry if it is dead.
    /// Whatever the change turns out to be, a value that is being loaded for the key may now be stale.
    #[inline(always)]
    pub(super) fn seek(&mut self, chain: &mut Chain<'e>, origin: Origin<'_>, key: Key<'_>, now: Option<u64>) {
        self.state.is_restoring = matches!(origin, Origin::Snapshot | Origin::Replay);
        if !matches!(origin, Origin::Load(_)) {
            self.engine.loads.supersede(key);
        }
        if let Some(entry) = chain.seek_key(key)
            && let Some(cause) = self.engine.fate_as_of(entry, now)
            && (cause == Cause::Flushed
                || !matches!(origin, Origin::Replay | Origin::Primary(_))
                || entry.is_not_found())
        {
            std::hint::cold_path();
            self.remove(chain, cause);
        }
    }
}
