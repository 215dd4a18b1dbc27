//! The one point that every change of the keyspace passes.
//!
//! Counters, timers, the listener and the journal all hang from here, and cost
//! a predictable branch when unused.

use std::sync::atomic::Ordering::Relaxed;

use super::journal::Change;
use super::lane::Count;
use super::{Engine, Halt, Need, Writer};
use crate::clock::Deadline;
use crate::entry::{Draft, Unlinked};
use crate::heap::{Block, Shortage};
use crate::index::{Chain, Key};

/// Credit for this many keys is taken at a time, unless `maxkeys` needs the count exact.
pub(super) const KEY_BATCH: usize = 32;
/// Once a lane has this many notices waiting, a write delivers them, and a read leaves dead keys alone.
pub(super) const NOTICE_BATCH: usize = 64;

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

/// An entry that has left the cache, as the removal listener sees it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Removal<'a> {
    /// Its key.
    pub key: &'a [u8],
    /// The value that it had.
    pub value: &'a [u8],
    /// Why it left.
    pub cause: Cause,
}

pub(super) struct Notice {
    pub(super) unlinked: Unlinked,
    pub(super) cause: Cause,
}

/// A deadline for an entry, and the time at which it was worked out.
#[derive(Clone, Copy)]
pub(crate) struct Lifetime {
    pub(crate) deadline: Deadline,
    /// Any recent time will do; it is not looked at unless there is a deadline.
    pub(crate) now: u64,
}

impl Lifetime {
    pub(crate) const FOREVER: Self = Self { deadline: Deadline::NEVER, now: 0 };
}

impl<'e> Writer<'e> {
    /// Locks `key`'s bucket, with the cursor on its entry if it has a live one.
    #[inline(always)]
    pub(crate) fn open(&mut self, key: Key<'_>) -> Chain<'e> {
        self.open_as_of(key, None)
    }

    /// [`open`](Self::open), for a caller that may have just read the time.
    #[inline(always)]
    pub(crate) fn open_as_of(&mut self, key: Key<'_>, now: Option<u64>) -> Chain<'e> {
        let mut chain = self.engine.index.lock(key.hash);
        self.engine.loads.supersede(key);
        self.seek_and_reap_as_of(&mut chain, key, now);
        chain
    }

    /// Finds `key` for a command, which makes stale whatever is being loaded for it.
    #[inline(always)]
    pub(crate) fn seek_live(&mut self, chain: &mut Chain<'e>, key: Key<'_>) {
        self.engine.loads.supersede(key);
        self.seek_and_reap(chain, key);
    }

    /// Puts the cursor on `key`'s entry if it is alive, and removes it if it is dead.
    #[inline(always)]
    pub(crate) fn seek_and_reap(&mut self, chain: &mut Chain<'e>, key: Key<'_>) {
        self.seek_and_reap_as_of(chain, key, None);
    }

    #[inline(always)]
    fn seek_and_reap_as_of(&mut self, chain: &mut Chain<'e>, key: Key<'_>, now: Option<u64>) {
        if let Some(entry) = chain.seek_key(key)
            && let Some(cause) = self.engine.fate_as_of(entry, now)
        {
            std::hint::cold_path();
            self.remove(chain, cause);
        }
    }

    /// Publishes the draft in place of the entry under the cursor, or as a new key.
    /// If that needs room, the draft stays with the caller.
    #[inline(always)]
    pub(crate) fn store(
        &mut self,
        chain: &mut Chain<'e>,
        key: Key<'_>,
        pending: &mut Option<Draft<'e>>,
        Lifetime { deadline, now }: Lifetime,
    ) -> Result<(), Halt> {
        let Engine { tracker, time, timers, .. } = self.engine;
        let Some(draft) = pending else { return Ok(()) };
        let len = draft.len();
        let word = match chain.entry() {
            Some(old) => tracker.word_after_write(old, &self.state.pulse, time),
            None => {
                if self.state.key_credit.balance() == 0 {
                    self.take_key_credit()?;
                }
                let state = &mut *self.state;
                tracker.word_for_new(key.hash, len, &mut state.learner, &state.pulse, time)
            }
        };
        draft.stamp(deadline, word);
        let Some(draft) = pending.take() else { return Ok(()) };
        let replaced = chain.put(key.hash, draft).map_err(|draft| {
            *pending = Some(draft);
            Halt::Needs(Need::Block(Shortage::of_table()))
        })?;

        let old_deadline = replaced.as_ref().map_or(Deadline::NEVER, |old| old.entry().deadline());
        if deadline < old_deadline {
            timers.arm(chain.bucket(), deadline, now);
        }
        self.count(Count::Writes);
        self.count_deadline(old_deadline, deadline);
        if let Some(entry) = chain.entry() {
            self.record(|| Change::Stored { key: entry.key(), value: entry.value(), deadline });
        }
        match replaced {
            Some(old) => {
                let old_len = old.entry().len();
                if len != old_len {
                    self.count_bytes(len, 1);
                    self.count_bytes(old_len, -1);
                }
                self.dispose(old, old_len, Cause::Replaced);
            }
            None => {
                self.state.key_credit.spend(1);
                self.count(Count::Keys);
                self.count_bytes(len, 1);
            }
        }
        Ok(())
    }

    /// Whether removed entries have piled up, which only a write or maintenance may wait to deal with.
    fn has_backlog(&self) -> bool {
        self.state.notices.len() >= NOTICE_BATCH || self.is_reclaim_due()
    }

    fn take_key_credit(&mut self) -> Result<(), Halt> {
        let budget = &self.engine.budget;
        let batch = if budget.limits_keys() { 0 } else { KEY_BATCH };
        let granted = self.state.key_credit.top_up(&budget.keys, 1, batch, budget.max_keys());
        if granted { Ok(()) } else { Err(Halt::Needs(Need::Key)) }
    }

    /// Publishes the draft as `to` and deletes `from`, which has to exist, as one change. `other` is the
    /// bucket of `to`, unless `source` is, and has its cursor on that key.
    pub(crate) fn rename(
        &mut self,
        (source, from): (&mut Chain<'e>, Key<'_>),
        (other, to): (Option<&mut Chain<'e>>, Key<'_>),
        draft: Draft<'e>,
        lifetime: Lifetime,
    ) -> Result<(), Halt> {
        let Engine { tracker, time, journal, .. } = self.engine;
        let target = other.unwrap_or(source);
        // The source's place under `maxkeys` passes to the target.
        self.state.key_credit.earn(1);
        self.state.is_renaming = true;
        let stored = self.store(target, to, &mut Some(draft), lifetime);
        if let (Ok(()), Some(entry)) = (&stored, target.entry()) {
            // To the policy, it has just been created.
            let state = &mut *self.state;
            entry.access().store(tracker.word_for_new(to.hash, 0, &mut state.learner, &state.pulse, time), Relaxed);
            let (value, deadline) = (entry.value(), lifetime.deadline);
            let change = Change::Renamed { from: from.bytes, to: to.bytes, value, deadline };
            if let Some(journal) = journal.get() {
                journal.record(change, time);
            }
            source.seek_key(from);
            self.remove(source, Cause::Deleted);
        }
        self.state.is_renaming = false;
        self.state.key_credit.spend(1);
        stored
    }

    /// Changes the deadline of the entry under the cursor, which counts as using and modifying it.
    pub(crate) fn set_deadline(&mut self, chain: &Chain<'e>, Lifetime { deadline, now }: Lifetime) {
        let Engine { tracker, time, timers, .. } = self.engine;
        let Some(entry) = chain.entry() else { return };
        if deadline < entry.deadline() {
            timers.arm(chain.bucket(), deadline, now);
        }
        self.count_deadline(entry.deadline(), deadline);
        entry.set_deadline(deadline);
        entry.access().store(tracker.word_after_write(entry, &self.state.pulse, time), Relaxed);
        self.record(|| Change::Deadline { key: entry.key(), deadline });
    }

    /// Records an access that changes nothing.
    pub(crate) fn touch(&mut self, chain: &Chain<'e>) {
        chain.entry().map(|entry| self.engine.tracker.note_read(entry, &self.state.pulse, &self.engine.time));
    }

    /// Removes the entry under the cursor, and returns its length.
    #[inline(always)]
    pub(crate) fn remove(&mut self, chain: &mut Chain<'e>, cause: Cause) -> Option<usize> {
        chain.remove().map(|unlinked| self.note_removal(unlinked, cause))
    }

    /// The entry's bucket is still locked.
    #[inline]
    fn note_removal(&mut self, unlinked: Unlinked, cause: Cause) -> usize {
        let (entry, len) = (unlinked.entry(), unlinked.entry().len());
        self.count_bytes(len, -1);
        if cause == Cause::Flushed {
            self.engine.flushed.note_removal();
        } else {
            self.state.key_credit.earn(1);
            self.lane.add(Count::Keys, -1);
            self.count_deadline(entry.deadline(), Deadline::NEVER);
            self.count(match cause {
                Cause::Expired => Count::Expired,
                Cause::Evicted => Count::Evicted,
                _ => Count::Deletes,
            });
            let time = &self.engine.time;
            self.record(|| {
                // A command that sets a past deadline has to be recorded like any other deletion.
                let is_commanded = cause == Cause::Expired && !time.has_passed(entry.deadline());
                Change::Removed { key: entry.key(), cause: if is_commanded { Cause::Deleted } else { cause } }
            });
        }
        self.dispose(unlinked, len, cause);
        len
    }

    #[inline(always)]
    fn count_bytes(&self, len: usize, sign: isize) {
        self.lane.add(Count::EntryBytes, sign * len as isize);
        self.lane.add(Count::BlockBytes, sign * Block::size_for(len) as isize);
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
    fn record<'c>(&mut self, change: impl FnOnce() -> Change<'c>) {
        if let Some(journal) = self.engine.journal.get().filter(|_| !self.state.is_renaming) {
            journal.record(change(), &self.engine.time);
        }
    }

    #[inline(always)]
    fn dispose(&mut self, unlinked: Unlinked, len: usize, cause: Cause) {
        if self.engine.listener.get().is_none() {
            self.state.retired.push(unlinked, len);
        } else {
            self.queue_notice(Notice { unlinked, cause });
        }
    }

    fn queue_notice(&mut self, notice: Notice) {
        match self.state.notices.try_reserve(1) {
            Ok(()) => self.state.notices.push(notice),
            Err(_) => {
                self.state.lost_notices += 1;
                self.retire(notice.unlinked);
            }
        }
    }
}

impl Engine {
    /// Removes the dead key that a read has met, if that takes no waiting.
    #[cold]
    pub(crate) fn remove_if_idle(&self, key: &[u8]) {
        let key = self.index.key(key);
        if self.journal.get().is_none()
            && !self.role.is_replica()
            && let Some(mut writer) = self.try_writer().filter(|writer| !writer.has_backlog())
        {
            if let Some(mut chain) = self.index.try_lock(key.hash) {
                writer.seek_and_reap(&mut chain, key);
            }
            writer.return_exact_key_credit();
            self.wake_if_asleep();
        }
    }
}
