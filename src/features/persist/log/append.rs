//! The callers' side of the log: getting in, adding a record, and waiting for the disk.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::write::Activity;
use super::{Health, Locked, Log, State, queue};
use crate::base::error::{Error, Result};
use crate::base::fallible::message;
use crate::base::os::lock::Backoff;
use crate::features::persist::format::record::EncodedChange;

const TRIES_BEFORE_SLEEPING: u32 = 12;

impl State {
    fn admits(&self, bytes: usize) -> bool {
        let has_room = self.queue.spare() > bytes || self.queue.is_empty();
        self.health == Health::Sound && !self.is_congested() && has_room
    }
}

impl Log {
    /// Waits until a write of about `bytes` is likely to find room, or refuses it before it has changed anything.
    #[inline]
    pub(in crate::features::persist) fn admit(&self, bytes: usize) -> Result<()> {
        if self.surely_admits(bytes) {
            return Ok(());
        }
        match self.wait_until(self.lock(), |state| state.admits(bytes)) {
            (_, true) => Ok(()),
            (state, false) => Err(Error::LogUnavailable(self.trouble(&state))),
        }
    }

    pub(in crate::features::persist) fn admits_at_once(&self, bytes: usize) -> bool {
        self.surely_admits(bytes) || self.lock().admits(bytes)
    }

    #[inline]
    fn surely_admits(&self, bytes: usize) -> bool {
        !self.is_congested.load(Relaxed) && bytes < queue::SMALLEST / 8
    }

    /// Queues `record`, which is of a change to `key` if it is to just one. The change has happened, so this cannot refuse.
    #[inline]
    pub(in crate::features::persist) fn append(&self, record: &EncodedChange<'_>, key: Option<&[u8]>, is_expiry: bool) {
        let hash = key.map(queue::hash);
        if hash.is_some_and(|hash| self.staging.try_add(record, hash)) {
            return;
        }
        let (mut state, had_to_wait) = self.lock_briefly();
        // The unit tests take the harder way whenever they can.
        let is_contended = had_to_wait || self.staging.is_open() || cfg!(test);
        let stages = is_contended && self.may_stage(&state, record.len());
        self.unstage(&mut state, stages);
        if state.streaming_from.is_some() || state.queue.spare() < record.len() {
            return self.append_slowly(state, record, hash, is_expiry);
        }
        let len = state.queue.add(record, hash);
        self.note_queued(&mut state, len);
        if stages && !self.staging.is_open() {
            self.staging.open();
        }
    }

    /// Whether records may be staged once `len` more bytes have been queued.
    fn may_stage(&self, state: &State, len: usize) -> bool {
        let is_flowing = state.health == Health::Sound && state.streaming_from.is_none() && !self.syncs_always();
        is_flowing && state.queue.is_busy() && state.spares.fit(&state.queue, len)
    }

    /// Moves the staged records to the queue. Whoever has just taken the lock does that first.
    #[inline]
    pub(super) fn unstage(&self, state: &mut State, stays_open: bool) {
        if self.staging.is_open() {
            let len = self.staging.move_to(&mut state.queue, &mut state.spares, stays_open);
            self.note_queued(state, len);
        }
    }

    /// Takes the lock, and says whether another thread had it. It spins at first, because a thread that
    /// slept would cost the holder a system call, which takes as long as twenty records.
    #[inline]
    fn lock_briefly(&self) -> (Locked<'_>, bool) {
        let mut backoff = Backoff::default();
        for tries in 0..TRIES_BEFORE_SLEEPING {
            if let Ok(state) = self.state.try_lock() {
                return (state, tries > 0);
            }
            backoff.wait();
        }
        (self.lock(), true)
    }

    /// For a full queue, and for a record that is larger than the queue.
    #[cold]
    fn append_slowly(&self, state: Locked<'_>, record: &EncodedChange<'_>, hash: Option<u64>, is_expiry: bool) {
        let len = record.len();
        let has_turn =
            |state: &State| state.streaming_from.is_none() && (state.queue.spare() >= len || state.queue.is_empty());
        let (mut state, mut has_room) = self.wait_until(state, has_turn);
        if !has_room && is_expiry {
            // The log holds the key's deadline, so it is just as dead without this record.
            return;
        }
        if has_room && state.queue.spare() >= len {
            let len = state.queue.add(record, hash);
            self.note_queued(&mut state, len);
        } else if has_room {
            state.streaming_from = Some(state.queued);
            for mut rest in record.pieces.iter().copied() {
                while has_room && !rest.is_empty() {
                    let (step, later) = rest.split_at(rest.len().min(state.queue.spare()));
                    state.queue.add_part(step);
                    self.note_queued(&mut state, step.len());
                    rest = later;
                    (state, has_room) = self.wait_until(state, |state| rest.is_empty() || state.queue.spare() > 0);
                }
            }
            state.streaming_from = None;
        }
        if !has_room {
            let cause = match &state.health {
                Health::Failing(cause) | Health::Rebuilding(cause) => message!("{cause}"),
                _ => message!("its disk stalled while changes had to be recorded"),
            };
            self.break_down(&mut state, cause);
        }
        self.announce(&state);
    }

    #[inline]
    fn note_queued(&self, state: &mut State, len: usize) {
        state.queued += len as u64;
        if state.writer == Activity::Asleep || (state.writer == Activity::Gathering && state.queue.is_half_full()) {
            self.wake_writer(state);
        }
        if state.is_writer_behind() {
            self.is_congested.store(true, Relaxed);
        }
    }

    fn wake_writer(&self, state: &mut State) {
        if matches!(state.writer, Activity::Asleep | Activity::Gathering) {
            state.writer = Activity::Awake;
            self.for_writer.notify_one();
        }
    }

    /// Under `always`, waits for everything recorded so far, and not just for the caller's own
    /// records: a DEL that finds its key evicted must not return before that eviction is safe.
    #[inline]
    pub(in crate::features::persist) fn settle(&self) -> Result<()> {
        if self.syncs_always() { self.sync() } else { Ok(()) }
    }

    #[inline]
    pub(in crate::features::persist) fn syncs_always(&self) -> bool {
        self.syncs_always.load(Relaxed)
    }

    /// Waits until everything recorded so far is on the disk. Callers that wait together share a sync.
    pub(in crate::features::persist) fn sync(&self) -> Result<()> {
        let mut state = self.lock();
        let position = state.boundary();
        state.sync_wanted = position;
        if state.written < position {
            self.wake_writer(&mut state);
        } else if state.synced < position {
            self.for_syncer.notify_one();
        }
        match self.wait_until(state, |state| state.synced >= position && state.health.has_usable_file()) {
            (_, true) => Ok(()),
            (state, false) => {
                let trouble = self.trouble(&state);
                Err(Error::OutcomeUnknown(message!("the cache has changed, but a restart may undo that: {trouble}")))
            }
        }
    }

    /// False if the log is in trouble, or comes to be by taking too long.
    fn wait_until<'a>(&'a self, mut state: Locked<'a>, is_done: impl Fn(&State) -> bool) -> (Locked<'a>, bool) {
        let mut since = None;
        while !is_done(&state) {
            if state.health != Health::Sound || state.is_closing {
                return (state, false);
            }
            self.wake_writer(&mut state);
            match state.settings.timeout.checked_sub(since.get_or_insert_with(Instant::now).elapsed()) {
                Some(left) => state = self.wait_for_progress(state, Some(left)),
                None => {
                    state.health = Health::Stalled;
                    self.announce(&state);
                }
            }
        }
        (state, true)
    }
}
