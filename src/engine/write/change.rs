//! Putting an entry in the index and taking one out, with all that has to follow.
//!
//! Counters, timers, the listener and the journal all hang from here, and cost
//! a predictable branch when unused.

use std::sync::atomic::Ordering::Relaxed;

use super::{Change, Count, Halt, Origin, Writer};
use crate::base::clock::Deadline;
use crate::engine::entry::{Draft, Entry, Unlinked};
use crate::engine::evict::Newcomer;
use crate::engine::heap::Shortage;
use crate::engine::index::{Chain, Key};
use crate::engine::room::Need;
use crate::engine::{Engine, Lifetime};

/// Credit for this many keys is taken at a time, unless `maxkeys` needs the count exact.
pub(crate) const KEY_BATCH: usize = 32;

/// Why an entry left the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// Its deadline passed.
    Expired,
    /// Its room was needed.
    Evicted,
    /// A write gave the key another value.
    Replaced,
    /// It was deleted, or renamed.
    Deleted,
    /// The cache was flushed.
    Flushed,
}

impl<'e> Writer<'e> {
    /// Publishes the draft in place of the entry under the cursor, or as a new key.
    /// If that needs room, the draft stays with the caller. It is for the caller to record the change.
    #[inline(always)]
    pub(super) fn store(
        &mut self,
        chain: &mut Chain<'e>,
        key: Key<'_>,
        pending: &mut Option<Draft<'e>>,
        Lifetime { deadline, now }: Lifetime,
    ) -> Result<(), Halt> {
        let Engine { tracker, time, timers, idleness, .. } = self.engine;
        let Some(draft) = pending else { return Ok(()) };
        let size = draft.size();
        let word = match chain.entry() {
            Some(old) => tracker.word_after_write(*old, &self.state.pulse, time),
            None => {
                if self.state.key_credit.balance() == 0 {
                    self.take_key_credit()?;
                }
                self.word_for_new(key, size, Lifetime { deadline, now })
            }
        };
        draft.stamp(deadline, word);
        if idleness.is_limited() {
            draft.set_idle_deadline(idleness.fresh_deadline(time));
        }
        let Some(draft) = pending.take() else { return Ok(()) };
        let replaced = chain.put(key.hash, draft).map_err(|draft| {
            *pending = Some(draft);
            Halt::Needs(Need::Block(Shortage::of_table()))
        })?;

        let old_deadline = replaced.as_ref().map_or(Deadline::NEVER, |old| old.entry().deadline());
        if deadline < old_deadline {
            timers.arm(chain.bucket(), deadline, now);
        }
        self.count(self.unless_restoring(Count::Writes));
        self.count_deadline(old_deadline, deadline);
        if let Some(entry) = chain.entry() {
            self.count_entry(entry, 1);
            // The old deadline says nothing of the timer if either entry has another.
            if idleness.is_limited() || replaced.as_ref().is_some_and(|old| old.entry().has_marks()) {
                self.arm_timer(chain.bucket(), entry);
            }
        }
        match replaced {
            Some(old) => self.dispose(old, Cause::Replaced),
            None => {
                self.state.key_credit.spend(1);
                self.count(Count::Keys);
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn arm_timer(&self, bucket: usize, entry: Entry<'_>) {
        if entry.first_deadline().is_set() {
            self.engine.timers.arm(bucket, entry.first_deadline(), self.engine.time.rough());
        }
    }

    fn take_key_credit(&mut self) -> Result<(), Halt> {
        let budget = &self.engine.budget;
        let batch = if budget.limits_keys() { 0 } else { KEY_BATCH };
        let granted = self.state.key_credit.top_up(&budget.keys, 1, batch, budget.max_keys());
        if granted { Ok(()) } else { Err(Halt::Needs(Need::Key)) }
    }

    #[inline(always)]
    fn word_for_new(&mut self, key: Key<'_>, size: usize, Lifetime { deadline, now }: Lifetime) -> u32 {
        let (Engine { tracker, time, .. }, state) = (self.engine, &mut *self.state);
        let ttl_millis = deadline.is_set().then(|| deadline.0.saturating_sub(now));
        let new = Newcomer { key: key.bytes, hash: key.hash, size, ttl_millis };
        tracker.word_for_new(&new, self.engine.own_misses(), &mut state.learner, &state.pulse, time)
    }

    /// Has the policy forget how `key`'s entry was used.
    pub(super) fn treat_as_new(&mut self, entry: Entry<'_>, key: Key<'_>) {
        let lifetime = Lifetime { deadline: entry.deadline(), now: self.engine.time.rough() };
        entry.access().store(self.word_for_new(key, 0, lifetime), Relaxed);
    }

    /// Changes the deadline of the entry under the cursor, which counts as using and modifying it.
    pub(super) fn set_deadline(&mut self, chain: &Chain<'e>, Lifetime { deadline, now }: Lifetime) {
        let Engine { tracker, time, timers, .. } = self.engine;
        let Some(entry) = chain.entry() else { return };
        if deadline < entry.deadline() {
            timers.arm(chain.bucket(), deadline, now);
        }
        self.count_deadline(entry.deadline(), deadline);
        entry.set_deadline(deadline);
        self.engine.renew(entry);
        entry.access().store(tracker.word_after_write(*entry, &self.state.pulse, time), Relaxed);
        self.record(|| Change::Deadline { key: entry.key(), deadline });
    }

    /// Removes the entry under the cursor, and returns its size.
    #[inline(always)]
    pub(in crate::engine) fn remove(&mut self, chain: &mut Chain<'e>, cause: Cause) -> Option<usize> {
        if let Some(entry) = chain.entry().filter(|_| cause != Cause::Flushed) {
            self.record_removal(entry, cause)
        }
        self.remove_unrecorded(chain, cause)
    }

    /// [`remove`](Self::remove), as part of a change that is recorded whole.
    #[inline(always)]
    pub(super) fn remove_unrecorded(&mut self, chain: &mut Chain<'e>, cause: Cause) -> Option<usize> {
        chain.remove().map(|unlinked| self.note_removal(unlinked, cause))
    }

    #[inline(always)]
    fn record_removal(&self, entry: Entry<'_>, cause: Cause) {
        self.record(|| {
            // A command that sets a past deadline has to be recorded like any other deletion.
            let is_commanded = cause == Cause::Expired && !self.engine.time.has_passed(entry.deadline());
            Change::Removed { key: entry.key(), cause: if is_commanded { Cause::Deleted } else { cause } }
        });
    }

    /// Adds `tail` to the value under the cursor, if its block has the room.
    pub(super) fn extend(&mut self, chain: &mut Chain<'e>, tail: &[u8]) -> bool {
        let Engine { tracker, time, .. } = self.engine;
        if let Some(entry) = chain.entry() {
            self.count_entry(entry, -1)
        }
        let has_room = chain.extend_value(tail);
        let Some(entry) = chain.entry() else { return false };
        self.count_entry(entry, 1);
        if has_room {
            self.count(self.unless_restoring(Count::Writes));
            self.engine.renew(entry);
            entry.access().store(tracker.word_after_write(*entry, &self.state.pulse, time), Relaxed);
        }
        has_room
    }

    /// The entry's bucket is still locked.
    #[inline]
    fn note_removal(&mut self, unlinked: Unlinked, cause: Cause) -> usize {
        let (entry, size) = (unlinked.entry(), unlinked.entry().size());
        if cause == Cause::Flushed {
            self.engine.flushed.note_removal();
        } else {
            self.engine.tracker.note_removal(entry, cause, &mut self.state.learner);
            self.state.key_credit.earn(1);
            self.lane.add(Count::Keys, -1);
            self.count_deadline(entry.deadline(), Deadline::NEVER);
            self.count(match cause {
                Cause::Expired => Count::Expired,
                Cause::Evicted => Count::Evicted,
                _ => self.unless_restoring(Count::Deletes),
            });
        }
        self.dispose(unlinked, cause);
        size
    }

    /// What a file brings back is counted apart, or a restart would look like a flood of calls.
    #[inline(always)]
    fn unless_restoring(&self, count: Count) -> Count {
        if self.state.is_restoring { Count::Restored } else { count }
    }

    #[inline(always)]
    pub(in crate::engine) fn count_entry(&self, entry: Entry<'_>, sign: i64) {
        let size = entry.size();
        self.lane.sizes.add(size, entry.payload(), self.engine.heap.footprint(entry.address(), size), sign);
    }

    #[inline(always)]
    fn count_deadline(&self, old: Deadline, new: Deadline) {
        match (old.is_set(), new.is_set()) {
            (false, true) => self.lane.add(Count::Expires, 1),
            (true, false) => self.lane.add(Count::Expires, -1),
            _ => {}
        }
    }

    #[inline(always)]
    pub(super) fn record<'c>(&self, change: impl FnOnce() -> Change<'c>) {
        if let Some(journal) = self.engine.journal.get() {
            journal.record(change(), &self.engine.time);
        }
    }

    #[inline(always)]
    fn dispose(&mut self, unlinked: Unlinked, cause: Cause) {
        self.count_entry(unlinked.entry(), -1);
        if self.engine.listener.get().is_none() || unlinked.entry().is_not_found() {
            self.retire(unlinked)
        } else {
            self.queue_notice(unlinked, cause)
        }
    }
}

impl Engine {
    /// Removes the dead key that a read has met, if that takes no waiting.
    #[cold]
    pub(crate) fn remove_if_idle(&self, met: Entry<'_>) {
        if self.cause_to_remove(met).is_none() {
            return;
        }
        let key = self.index.key(met.key());
        // Only a write or maintenance may wait to deal with removed entries that have piled up.
        let is_free = |writer: &Writer<'_>| !writer.state.notices.have_piled_up() && !writer.state.retired.is_due();
        if self.journal.get().is_none()
            && let Some(mut writer) = self.try_writer().filter(is_free)
            && self.check_role(Origin::Command).is_ok()
        {
            if let Some(mut chain) = self.index.try_lock(key.hash)
                && let Some(cause) = chain.seek_key(key).and_then(|entry| self.cause_to_remove(entry))
            {
                writer.remove(&mut chain, cause);
            }
            writer.return_exact_key_credit();
            self.wake_if_asleep();
        }
    }
}
