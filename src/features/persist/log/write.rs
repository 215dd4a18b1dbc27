//! The threads that move records from the queue to the file, and from there to the disk.
//!
//! They are two so that the queue keeps draining while a sync is under way.

use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::queue::Batch;
use super::{Health, Locked, Log, SYNC_PERIOD, State};
use crate::base::config::AppendFsync;
use crate::base::fallible::{Arc, message};
use crate::base::os::file::reason;
use crate::base::os::time;
use crate::engine::Engine;
use crate::features::persist::disk::Handle;

/// How long records gather before they are written, unless somebody waits for them.
const GATHERING: Duration = Duration::from_millis(2);
/// How much longer they do if they are replacing each other, so that a hot key is written once for many changes.
const MERGING: Duration = Duration::from_millis(8);
const RETRY_PERIOD: Duration = Duration::from_millis(100);
/// `everysec` syncs early at this many bytes, which keeps each sync short.
const EARLY_SYNC_BYTES: u64 = 64 << 20;
/// Synced records leave the page cache once there are this many bytes of them.
const CACHED_BYTES: u64 = 256 << 10;

/// Takes the records up to `len` out of the page cache, if they are on the disk.
pub(super) fn drop_cached_records(file: &Handle, len: u64) {
    /// The first page and the last are written again, and would have to be read back for that.
    const LARGEST_PAGE: u64 = 64 << 10;
    file.drop_cached(LARGEST_PAGE..len - len % LARGEST_PAGE);
}

/// What the writer is doing, so that callers make a system call to wake it only when that helps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Activity {
    Asleep,
    Gathering,
    Awake,
    Writing,
}

impl State {
    fn has_bytes_to_write(&self) -> bool {
        self.written < self.queued && self.health.has_usable_file() && !self.rewrites.is_switching_files
    }

    /// How long until the written bytes should be synced, if they ever should.
    fn until_sync(&self, last_sync: Instant) -> Option<Duration> {
        let unsynced = self.written - self.synced;
        match self.settings.fsync {
            _ if unsynced == 0 || !self.health.has_usable_file() => None,
            _ if self.sync_wanted > self.synced => Some(Duration::ZERO),
            AppendFsync::No => None,
            _ if unsynced >= EARLY_SYNC_BYTES => Some(Duration::ZERO),
            _ => Some(SYNC_PERIOD.saturating_sub(last_sync.elapsed())),
        }
    }

    /// Ends a stall, unless the other thread is still in it.
    pub(super) fn note_disk_answered(&mut self) {
        if self.health == Health::Stalled && !self.is_sync_overdue() && self.writer != Activity::Writing {
            self.health = Health::Sound;
        }
    }
}

impl Log {
    pub(super) fn run_writer(&self, engine: &Engine, mut batch: Batch) {
        let mut state = self.lock();
        // Where `batch` begins, and where its last whole record ends. A rewrite from memory moves
        // `written` past a batch that it makes needless.
        let (mut position, mut boundary) = (state.written, state.written);
        while !state.is_closing {
            if position != state.written {
                batch.clear();
            }
            batch.give_back_room(engine, state.settings.queue_sizes);
            if !state.has_bytes_to_write() {
                state = self.gather(self.rest(state, Activity::Asleep, None));
                continue;
            }
            if batch.bytes.is_empty() {
                state.queue.swap(&mut batch);
                (position, boundary) = (state.written, state.boundary());
            }
            let (file, offset) = (state.file.clone(), state.file_len);
            (state.writer, state.write_began_second) = (Activity::Writing, time::second());
            self.announce(&state);
            drop(state);
            batch.seal();
            // After a failure the same bytes go to the same place, over any part that did arrive.
            let result = file.write_at(batch.to_write(), offset);
            drop(file);
            state = self.lock();
            state.writer = Activity::Awake;
            state = match result {
                Ok(()) => {
                    state.written_whole = boundary;
                    self.note_written(&mut state, batch.to_write().len() as u64);
                    batch.borrow_room(engine, state.settings.queue_sizes);
                    batch.clear();
                    self.gather(state)
                }
                Err(error) => {
                    if matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge) {
                        state.space.has_run_out = true;
                        self.for_rewriter.notify_one();
                    }
                    self.note_failure(state, engine, message!("{}", reason(&error)))
                }
            };
        }
    }

    fn rest<'a>(&self, mut state: Locked<'a>, activity: Activity, timeout: Option<Duration>) -> Locked<'a> {
        state.writer = activity;
        state = self.wait(&self.for_writer, state, timeout);
        state.writer = Activity::Awake;
        state
    }

    /// Many small writes would cost the callers more, in contention, than a few large ones.
    fn gather<'a>(&self, mut state: Locked<'a>) -> Locked<'a> {
        let can_wait = |state: &State| {
            let is_wanted = state.waiting > 0 || state.is_closing || state.queue.is_half_full();
            !is_wanted && !state.queue.is_empty()
        };
        if can_wait(&state) {
            state = self.rest(state, Activity::Gathering, Some(GATHERING));
        }
        if can_wait(&state) && state.queue.is_merging() {
            state = self.rest(state, Activity::Gathering, Some(MERGING));
        }
        state
    }

    fn note_written(&self, state: &mut State, len: u64) {
        state.written += len;
        state.file_len += len;
        if matches!(state.health, Health::Failing(_)) {
            state.health = Health::Sound;
        }
        state.note_disk_answered();
        let is_pressing = state.sync_wanted > state.synced || state.written - state.synced >= EARLY_SYNC_BYTES;
        if state.sync_wanted > state.synced
            || (state.settings.fsync != AppendFsync::No && (state.is_syncer_idle || is_pressing))
        {
            self.for_syncer.notify_one();
        }
        if state.is_ripe_for_rewrite() || state.is_space_check_due() {
            self.for_rewriter.notify_one();
        }
        // Waking those who wait only for the sync would delay it.
        if state.sync_wanted <= state.synced
            || state.rewrites.is_running()
            || state.is_congested() != self.is_congested.load(Relaxed)
        {
            self.announce(state);
        }
    }

    fn note_failure<'a>(&'a self, mut state: Locked<'a>, engine: &Engine, cause: String) -> Locked<'a> {
        let is_news = matches!(state.health, Health::Sound | Health::Stalled);
        if is_news {
            state.health = Health::Failing(cause);
        }
        self.announce(&state);
        if is_news {
            let trouble = self.trouble(&state);
            drop(state);
            engine.log(trouble);
            state = self.lock();
        }
        if state.is_closing { state } else { self.rest(state, Activity::Awake, Some(RETRY_PERIOD)) }
    }

    pub(super) fn run_syncer(&self) {
        let (mut state, mut last_sync, mut dropped) = (self.lock(), Instant::now(), 0);
        while !state.is_closing {
            let delay = state.until_sync(last_sync);
            if delay != Some(Duration::ZERO) {
                state.is_syncer_idle = delay.is_none();
                state = self.wait(&self.for_syncer, state, delay);
                state.is_syncer_idle = false;
                continue;
            }
            let (file, position) = (state.file.clone(), state.written);
            let (whole_len, has_synced_len) = (state.file_len - state.unfinished_len(), state.has_synced_len);
            last_sync = Instant::now();
            state.syncing_since = Some(last_sync);
            drop(state);
            let result = file.sync();
            if result.is_ok() && has_synced_len {
                // The next sync takes this to the disk. Until then, or if it fails, the file claims less than is true.
                let _ = file.write_synced_len(whole_len);
            }
            state = self.lock();
            state.syncing_since = None;
            match result {
                // A rewrite has put the same records on the disk meanwhile.
                _ if state.synced >= position => {}
                Ok(()) => state.synced = position,
                Err(error) => self.break_down(&mut state, message!("a sync failed: {}", reason(&error))),
            }
            state.note_disk_answered();
            self.announce(&state);
            // A rewrite is about to read the latest records back.
            let drops_pages = position - dropped >= CACHED_BYTES && !state.rewrites.is_running();
            // Closing the file takes long if a rewrite has replaced it, and so needs the lock free too.
            if drops_pages || !Arc::ptr_eq(&file, &state.file) {
                drop(state);
                drop_cached_records(&file, whole_len);
                drop(file);
                (state, dropped) = (self.lock(), position);
            }
        }
        let file = state.file.clone();
        drop(state);
        file.drop_cached(0..u64::MAX);
    }
}
