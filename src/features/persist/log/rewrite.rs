//! Replacing the log with a shorter one that says the same.
//!
//! The new file gets a snapshot, and then every record since just before the snapshot began. Those
//! are copied from the old file, which goes on growing meanwhile, so a rewrite needs no buffer that
//! grows with the rate of writes. Only for the last few does the writer pause. Until the rename the
//! old file is the log; after it, the new one is.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use super::space::Reserve;
use super::write::Activity;
use super::{Health, Locked, Log, State};
use crate::base::error::{Error, Result};
use crate::base::fallible::{Arc, Counted, message};
use crate::base::os::file::reason;
use crate::base::os::thread;
use crate::engine::{Buffer, Engine, JournalStats};
use crate::features::persist::disk::{Cancellable, Draft, Handle, Lock};
use crate::features::persist::export::write_snapshot;
use crate::features::persist::file::failed;
use crate::features::persist::format::rdb::Purpose;

/// The writer may be paused for the copying of this many bytes.
const LAST_COPY_BYTES: u64 = 1 << 20;
/// The pause after a failed rewrite doubles from the first of these to the second.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Rewrites {
    is_requested: bool,
    begun: u64,
    ended: u64,
    succeeded: u64,
    /// How the last one failed, and until when the next has to wait unless it is requested.
    failure: Option<(Error, Instant)>,
    pause: Duration,
    /// The size that growth is measured from.
    pub(super) base_len: u64,
    pub(super) is_switching_files: bool,
    thread: Option<usize>,
}

impl Rewrites {
    pub(super) fn is_running(&self) -> bool {
        self.begun > self.ended
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub(super) fn forget_failures(&mut self) {
        (self.failure, self.pause) = (None, Duration::ZERO);
    }

    pub(super) fn add_to(&self, stats: &mut JournalStats) {
        stats.aof_base_size = self.base_len;
        stats.aof_rewrite_in_progress = self.is_requested || self.is_running();
        stats.aof_rewrites = self.succeeded;
        stats.aof_failed_rewrites = self.ended - self.succeeded;
    }

    fn note_end(&mut self, result: &Result<()>) {
        self.ended += 1;
        match result {
            Ok(()) => {
                self.succeeded += 1;
                self.forget_failures();
            }
            Err(error) => {
                self.pause = (2 * self.pause).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                self.failure = Some((copy_of(error), Instant::now() + self.pause));
            }
        }
    }
}

impl State {
    pub(super) fn is_ripe_for_rewrite(&self) -> bool {
        let (percentage, base) = (self.settings.rewrite_percentage, self.rewrites.base_len);
        let ripe_len = base.saturating_add(base.saturating_mul(percentage) / 100).max(base + 1);
        percentage > 0 && self.file_len >= ripe_len.max(self.settings.rewrite_min_size) && !self.rewrites.is_running()
    }

    /// How long until a rewrite should begin, if one should.
    fn until_rewrite(&self) -> Option<Duration> {
        let is_needed = match self.health {
            Health::Broken(_) => true,
            Health::Sound => self.is_ripe_for_rewrite() || self.space.needs_rewrite,
            Health::Failing(_) => self.space.needs_rewrite,
            _ => false,
        };
        match &self.rewrites.failure {
            _ if self.rewrites.is_requested => Some(Duration::ZERO),
            _ if !is_needed => None,
            Some((_, until)) => Some(until.saturating_duration_since(Instant::now())),
            None => Some(Duration::ZERO),
        }
    }
}

impl Log {
    /// Asks for a rewrite that begins after this call. Returns its number.
    pub(in crate::features::persist) fn request_rewrite(&self) -> u64 {
        let mut state = self.lock();
        state.rewrites.is_requested = true;
        self.for_rewriter.notify_one();
        state.rewrites.begun + 1
    }

    /// Asks for a rewrite, and waits for its end.
    pub(in crate::features::persist) fn rewrite_now(&self) -> Result<()> {
        if self.lock().rewrites.thread.is_some_and(|rewriter| thread::number() == Some(rewriter)) {
            return Err(Error::Reentrant("the log callback cannot wait for the rewrite that it is holding up"));
        }
        let number = self.request_rewrite();
        let mut state = self.lock();
        while state.rewrites.ended < number {
            state = self.wait_for_progress(state, None);
        }
        state.rewrites.failure.as_ref().map_or(Ok(()), |(error, _)| Err(copy_of(error)))
    }

    pub(super) fn run_rewriter(&self, engine: &Arc<Engine>, mut reserve: Reserve) {
        let mut state = self.lock();
        state.rewrites.thread = thread::number();
        while !state.is_closing {
            if state.is_space_check_due() {
                state = self.check_space(state, engine, &mut reserve);
            }
            let delay = state.until_rewrite();
            if delay != Some(Duration::ZERO) || state.is_closing {
                if !state.is_space_check_due() && !state.is_closing {
                    state = self.wait(&self.for_rewriter, state, delay);
                }
                continue;
            }
            state.rewrites.is_requested = false;
            state.rewrites.begun += 1;
            let trouble = (!state.health.has_usable_file()).then(|| self.trouble(&state));
            let is_failing = matches!(state.health, Health::Failing(_));
            drop(state);
            let result = match trouble {
                Some(_) => self.rebuild(engine, &mut reserve),
                None if is_failing => self.rewrite_past_queue(engine, &mut reserve),
                None => self.rewrite(engine),
            };
            state = self.lock();
            (state.space.next_check_len, state.space.needs_rewrite) = (0, false);
            state.rewrites.note_end(&result);
            self.announce(&state);
            if !state.is_closing {
                drop(state);
                trouble.inspect(|trouble| engine.log(trouble));
                result.err().inspect(|error| engine.log(error));
                state = self.lock();
            }
        }
    }

    fn rewrite(&self, engine: &Arc<Engine>) -> Result<()> {
        let failed = failed("rewrite the log", &self.path);
        let mut copied = {
            // No later change may take the place of a record before this position.
            let mut state = self.lock();
            state.queue.close_group();
            state.boundary()
        };
        let mut draft = self.draft_snapshot(engine)?;
        // The snapshot may hold values whose records are still queued. Were the file to end before
        // those, an earlier change of deadline could be replayed onto a later value.
        let snapshot_end = self.lock().queued;
        drop(self.wait_in_health(|state| state.written >= snapshot_end)?);

        let mut buffer = Buffer::for_transit(Some(engine), 0)?.filled();
        let mut last_len = u64::MAX;
        loop {
            draft.handle().sync().map_err(failed)?;
            let len = self.copy_records(&mut copied, &mut draft, &mut buffer).map_err(failed)?;
            // Writers that keep level with the copying have to be held back at some point.
            if len <= LAST_COPY_BYTES || len > last_len / 4 * 3 {
                break;
            }
            last_len = len;
        }

        self.lock().rewrites.is_switching_files = true;
        let switched = self.wait_in_health(|state| state.writer != Activity::Writing).map(drop).and_then(|()| {
            self.copy_records(&mut copied, &mut draft, &mut buffer).map_err(failed)?;
            let unfinished_len = self.lock().unfinished_len();
            self.switch_to(draft, unfinished_len, |_| {})
        });
        self.lock().rewrites.is_switching_files = false;
        self.for_writer.notify_one();
        // Closing the old file frees its blocks, which takes long, and so comes last.
        switched.map(drop)
    }

    /// A rewrite for when the queue cannot be written to the old file. Its snapshot takes the place
    /// of the records that wait. If it fails they go on waiting, so nothing is lost by trying.
    fn rewrite_past_queue(&self, engine: &Arc<Engine>, reserve: &mut Reserve) -> Result<()> {
        let mut state = self.wait_between_records();
        if !matches!(state.health, Health::Failing(_)) {
            drop(state);
            return self.rewrite(engine);
        }
        state.rewrites.is_switching_files = true;
        state.queue.close_group();
        let (position, queue_len) = (state.queued, state.queue.len());
        drop(state);
        // Only now that the writer is paused, or it might use up the room.
        reserve.release();

        let pass_queue = |state: &mut State| {
            state.queue.supersede(queue_len);
            (state.written, state.written_whole) = (position, position);
            if matches!(state.health, Health::Failing(_)) {
                state.health = Health::Sound;
            }
        };
        let switched = self.draft_snapshot(engine).and_then(|draft| self.switch_to(draft, 0, pass_queue));
        let switched = switched.map(|old| self.retake_reserve(old, engine, reserve));
        self.lock().rewrites.is_switching_files = false;
        self.for_writer.notify_one();
        switched
    }

    /// Waits until the writer is not writing, and no record is half queued.
    fn wait_between_records(&self) -> Locked<'_> {
        let mut state = self.lock();
        while (state.writer == Activity::Writing || state.streaming_from.is_some()) && !state.is_closing {
            state = self.wait_for_progress(state, None);
        }
        state
    }

    /// A rewrite that cannot draw on the old file. Writes are refused meanwhile, so the queue can
    /// hold the few records that come.
    pub(super) fn rebuild(&self, engine: &Arc<Engine>, reserve: &mut Reserve) -> Result<()> {
        let mut state = self.wait_between_records();
        if let Health::Broken(cause) = &mut state.health {
            state.health = Health::Rebuilding(std::mem::take(cause));
        }
        state.queue.clear();
        (state.written, state.written_whole) = (state.queued, state.queued);
        drop(state);

        reserve.release();
        let switched = self.draft_snapshot(engine).and_then(|draft| self.switch_to(draft, 0, |_| {}));
        let switched = switched.map(|old| self.retake_reserve(old, engine, reserve));
        let mut state = self.lock();
        let result = match (&switched, &mut state.health) {
            (Ok(()), Health::Rebuilding(_)) => {
                state.health = Health::Sound;
                Ok(())
            }
            (Ok(()), _) => Err(Error::LogUnavailable(self.trouble(&state))),
            (Err(error), _) => {
                state.health = Health::Broken(message!("{error}"));
                Err(copy_of(error))
            }
        };
        self.for_writer.notify_one();
        self.announce(&state);
        drop(state);
        result
    }

    fn draft_snapshot(&self, engine: &Arc<Engine>) -> Result<Draft> {
        let failed = failed("rewrite the log", &self.path);
        let mut draft = Draft::beside(&self.path, Lock::Exclusive).map_err(failed)?;
        write_snapshot(engine, Purpose::Log, self.until_closing(&mut draft), failed)?;
        Ok(draft)
    }

    /// Abandons a rewrite when the cache closes.
    fn until_closing(&self, draft: &mut Draft) -> impl Write {
        Cancellable(draft, || self.lock().is_closing)
    }

    /// Copies what has been written since `position`, and returns how much that was.
    fn copy_records(&self, position: &mut u64, draft: &mut Draft, buffer: &mut [u8]) -> io::Result<u64> {
        let (file, end, len) = {
            let state = self.lock();
            (state.file.clone(), state.file_len, state.written - *position)
        };
        let (mut records, mut left) = (file.reader(end - len, end), len);
        while left > 0 {
            let step = left.min(buffer.len() as u64) as usize;
            records.read_exact(&mut buffer[..step])?;
            self.until_closing(draft).write_all(&buffer[..step])?;
            left -= step as u64;
        }
        *position += len;
        Ok(len)
    }

    /// Makes `draft`, which ends in `unfinished_len` bytes of a record, the log. Once `adjust` has run,
    /// the draft has to hold everything up to `written`. Returns the old file.
    fn switch_to(&self, draft: Draft, unfinished_len: u64, adjust: impl FnOnce(&mut State)) -> Result<Arc<Handle>> {
        let (failed, len) = (failed("rewrite the log", &self.path), draft.len());
        draft.handle().write_synced_len(len - unfinished_len).map_err(failed)?;
        // Allocated first: once the file has been renamed, it has to become the log.
        let place = Counted::reserve()?;
        let file = Arc::from_box(Counted::fill(place, draft.commit().map_err(failed)?));
        let named = file.sync_name();
        let mut state = self.lock();
        let old = std::mem::replace(&mut state.file, file);
        (state.file_len, state.rewrites.base_len, state.has_synced_len) = (len, len, true);
        adjust(&mut state);
        match &named {
            Ok(()) => state.synced = state.written,
            Err(error) => self.break_down(&mut state, message!("its directory could not be synced: {}", reason(error))),
        }
        state.note_disk_answered();
        self.announce(&state);
        drop(state);
        named.map(|()| old).map_err(failed)
    }

    /// Waits for the writer, which a stall only delays.
    fn wait_in_health(&self, is_done: impl Fn(&State) -> bool) -> Result<Locked<'_>> {
        let mut state = self.lock();
        while matches!(state.health, Health::Sound | Health::Stalled) && !state.is_closing {
            if is_done(&state) {
                return Ok(state);
            }
            state = self.wait_for_progress(state, None);
        }
        Err(Error::LogUnavailable(self.trouble(&state)))
    }
}

/// `clone` for the errors that a rewrite can end in, which goes without the text if it has to.
fn copy_of(error: &Error) -> Error {
    match error {
        Error::Io { kind, message } => Error::Io { kind: *kind, message: message!("{message}") },
        Error::LogUnavailable(text) => Error::LogUnavailable(message!("{text}")),
        plain => plain.clone(),
    }
}
