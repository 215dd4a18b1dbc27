//! The append-only log: one file, of a snapshot and then the record of each change since.
//!
//! ```text
//! callers --(staging)--> queue --kvcache-log--> file --kvcache-sync--> disk
//!                                                ^ replaced by kvcache-rewrite
//! ```
//!
//! Only these three threads touch the file, so a disk that hangs cannot hang a caller: callers wait
//! for the threads, and no longer than `appendtimeout`. A *position* counts the bytes ever queued,
//! so it keeps its meaning across rewrites.

mod append;
mod queue;
mod recover;
mod rewrite;
mod space;
mod staging;
mod write;

use std::ffi::CStr;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

pub(super) use recover::open;

use super::disk::Handle;
use crate::base::config::{AppendFsync, Config};
use crate::base::error::{Error, Result};
use crate::base::fallible::{Arc, message};
use crate::base::os::cpu::Padded;
use crate::base::os::lock::unpoisoned;
use crate::base::os::time;
use crate::engine::JournalStats;
use queue::Queue;

/// How often `everysec` syncs, and how long a sync may run before writes wait for it.
const SYNC_PERIOD: Duration = Duration::from_secs(1);

pub(crate) struct Log {
    path: PathBuf,
    /// On lines of its own, because every record takes those from the core that wrote the last one.
    state: Padded<Mutex<State>>,
    staging: staging::Staging,
    /// What [`State`] says of the same names, for callers to check without the lock.
    is_congested: AtomicBool,
    syncs_always: AtomicBool,
    /// Callers and the rewriter wait here, for room or for a position.
    progress: Condvar,
    for_writer: Condvar,
    for_syncer: Condvar,
    for_rewriter: Condvar,
}

struct State {
    settings: Settings,
    health: Health,
    queue: Queue,
    spares: staging::Spares,
    /// Where a record began that is passing through the queue in pieces. Others wait for its end.
    streaming_from: Option<u64>,
    queued: u64,
    written: u64,
    /// The end of the last record that has been written whole.
    written_whole: u64,
    synced: u64,
    /// The position that somebody is waiting to see on the disk.
    sync_wanted: u64,
    syncing_since: Option<Instant>,
    /// By the cheapest clock, because callers look at it.
    write_began_second: u64,
    file: Arc<Handle>,
    /// The offset in `file` of the position `written`.
    file_len: u64,
    /// Whether the file has a synced length, which one of version 1 lacks.
    has_synced_len: bool,
    space: space::DiskSpace,
    writer: write::Activity,
    is_syncer_idle: bool,
    rewrites: rewrite::Rewrites,
    /// Threads that wait for `progress`.
    waiting: u32,
    running_threads: u32,
    is_closing: bool,
    dropped_tail: u64,
}

/// Unless the log is sound, writes are refused at once.
#[derive(Clone, PartialEq, Eq)]
enum Health {
    Sound,
    /// Somebody has waited for the disk for as long as they may.
    Stalled,
    /// A write failed. Nothing is lost, and it will be tried again.
    Failing(String),
    /// The file no longer tells the whole story: a record found no room, or a sync failed, after
    /// which the kernel may have dropped anything. Only a new file will do.
    Broken(String),
    /// That new file is being written.
    Rebuilding(String),
}

impl Health {
    fn has_usable_file(&self) -> bool {
        !matches!(self, Self::Broken(_) | Self::Rebuilding(_))
    }
}

#[derive(Clone, Copy)]
struct Settings {
    fsync: AppendFsync,
    timeout: Duration,
    rewrite_percentage: u64,
    rewrite_min_size: u64,
    queue_sizes: queue::Sizes,
}

impl Settings {
    fn of(config: &Config) -> Self {
        Self {
            fsync: config.appendfsync,
            timeout: Duration::from_millis(config.appendtimeout_ms.into()),
            rewrite_percentage: config.rewrite_percentage.into(),
            rewrite_min_size: config.rewrite_min_size as u64,
            queue_sizes: queue::Sizes::under(config.maxmemory),
        }
    }
}

type Locked<'a> = MutexGuard<'a, State>;

impl State {
    /// The position after the last whole record.
    fn boundary(&self) -> u64 {
        self.streaming_from.unwrap_or(self.queued)
    }

    /// How many bytes at the end of the file belong to a record that has not been written whole.
    fn unfinished_len(&self) -> u64 {
        self.written - self.written_whole
    }

    /// Whether writes should wait before they begin, so that they need not wait under a key's lock,
    /// and so that `everysec` never has much more than two seconds at risk.
    fn is_congested(&self) -> bool {
        self.is_writer_behind() || self.is_sync_overdue()
    }

    /// A write that hangs may never fill the queue, if changes are few or replace each other.
    #[inline]
    fn is_writer_behind(&self) -> bool {
        let is_stuck = self.writer == write::Activity::Writing && time::second().abs_diff(self.write_began_second) > 1;
        is_stuck || self.queue.is_nearly_full()
    }

    fn is_sync_overdue(&self) -> bool {
        self.syncing_since.is_some_and(|since| since.elapsed() >= SYNC_PERIOD.min(self.settings.timeout))
    }
}

impl Log {
    fn lock(&self) -> Locked<'_> {
        let mut state = unpoisoned(self.state.lock());
        self.unstage(&mut state, false);
        state
    }

    /// Tells whoever waits, or is about to, that the state has changed.
    fn announce(&self, state: &State) {
        self.is_congested.store(state.health != Health::Sound || state.is_congested(), Relaxed);
        if state.waiting > 0 {
            self.progress.notify_all();
        }
    }

    fn wait_for_progress<'a>(&'a self, mut state: Locked<'a>, timeout: Option<Duration>) -> Locked<'a> {
        state.waiting += 1;
        state = self.wait(&self.progress, state, timeout);
        state.waiting -= 1;
        state
    }

    fn wait<'a>(&self, condition: &Condvar, state: Locked<'a>, timeout: Option<Duration>) -> Locked<'a> {
        let mut state = match timeout {
            Some(timeout) => unpoisoned(condition.wait_timeout(state, timeout)).0,
            None => unpoisoned(condition.wait(state)),
        };
        self.unstage(&mut state, false);
        state
    }

    fn break_down(&self, state: &mut State, cause: String) {
        if !matches!(state.health, Health::Broken(_)) {
            state.health = Health::Broken(cause);
            self.for_rewriter.notify_one();
            self.announce(state);
        }
    }

    fn trouble(&self, state: &State) -> String {
        let path = self.path.display();
        match &state.health {
            Health::Failing(cause) => message!("the log {path} cannot be written: {cause}"),
            Health::Broken(cause) | Health::Rebuilding(cause) => {
                message!("the log {path} has to be rewritten: {cause}")
            }
            Health::Sound | Health::Stalled => {
                message!("the disk of the log {path} has stalled for {} ms", state.settings.timeout.as_millis())
            }
        }
    }

    pub(super) fn adopt(&self, config: &Config) {
        let mut state = self.lock();
        state.settings = Settings::of(config);
        let sizes = state.settings.queue_sizes;
        state.queue.shrink_to(sizes);
        self.staging.shrink_to(&mut state.spares, sizes);
        self.syncs_always.store(config.appendfsync == AppendFsync::Always, Relaxed);
        self.wake_threads();
    }

    fn wake_threads(&self) {
        [&self.for_writer, &self.for_syncer, &self.for_rewriter].into_iter().for_each(Condvar::notify_one);
    }

    pub(super) fn add_to(&self, stats: &mut JournalStats) {
        let state = self.lock();
        stats.aof_enabled = true;
        stats.aof_refusing_writes = state.health != Health::Sound;
        stats.aof_current_size = state.file_len;
        stats.aof_buffer_length = state.queued - state.written;
        stats.aof_dropped_tail = state.dropped_tail;
        state.rewrites.add_to(stats);
    }

    /// Gets everything to the disk if it can, and stops the threads.
    pub(super) fn close(&self) -> Result<()> {
        let synced = self.sync().or_else(|_| self.sync_at_last_chance());
        let mut state = self.lock();
        state.is_closing = true;
        self.wake_threads();
        self.announce(&state);
        // A thread that is stuck in the kernel is left behind, and keeps the file locked until it is out.
        let deadline = Instant::now() + state.settings.timeout;
        while state.running_threads > 0
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            state = self.wait_for_progress(state, Some(left));
        }
        synced
    }

    /// The disk may have recovered since the threads last tried it.
    fn sync_at_last_chance(&self) -> Result<()> {
        let mut state = self.lock();
        state.rewrites.forget_failures();
        self.wake_threads();
        let deadline = Instant::now() + state.settings.timeout;
        while !matches!(state.health, Health::Sound | Health::Stalled) && !state.rewrites.has_failed() {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { break };
            state = self.wait_for_progress(state, Some(left));
        }
        drop(state);
        self.sync()
    }
}

impl Arc<Log> {
    /// Starts one of the log's threads. The last of them to end releases the file.
    fn spawn(&self, name: &'static CStr, body: impl FnOnce(&Log) + Send + 'static) -> Result<()> {
        struct Running(Arc<Log>);

        impl Drop for Running {
            fn drop(&mut self) {
                let mut state = self.0.lock();
                state.running_threads -= 1;
                if state.running_threads == 0 {
                    state.file.unlock();
                }
                self.0.announce(&state);
            }
        }

        self.lock().running_threads += 1;
        let running = Running(self.clone());
        let thread = crate::base::os::thread::spawn(name, move || body(&running.0));
        thread.map(drop).map_err(|_| Error::AllocationFailed("a thread for the log"))
    }
}
