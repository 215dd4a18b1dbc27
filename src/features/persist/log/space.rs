//! Keeping a full disk from stopping the log for good.
//!
//! Most of a long log is out of date, and a rewrite frees that space. But a rewrite needs room for
//! its new file first, since the old one has to stay until then. So the rewriter looks at the disk
//! as the log grows, and does three things:
//!
//! - It rewrites early when the free space comes down to about twice the keys and values.
//! - It holds a *reserve*: a nameless file as large as a snapshot, for a disk that something else fills.
//! - When a write finds the disk full, it empties the reserve and rewrites the log from memory.

use std::path::Path;
use std::time::{Duration, Instant};

use super::write::drop_cached_records;
use super::{Health, Locked, Log, SYNC_PERIOD, State};
use crate::base::config::AppendFsync;
use crate::base::fallible::Arc;
use crate::engine::Engine;
use crate::features::persist::disk::{Draft, Handle, Lock};
use crate::features::persist::export::snapshot_len;

/// The disk is looked at whenever the log has grown by an eighth of a snapshot, or by this if that is more.
const SMALLEST_STEP: u64 = 256 << 10;
/// A larger reserve would be a burden of its own: on a tmpfs it is memory.
const LARGEST_RESERVE: u64 = 32 << 20;
/// Room for the records that come while a rewrite runs.
const MARGIN: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct DiskSpace {
    /// The log's length at which to look again.
    pub(super) next_check_len: u64,
    /// Whether a write has found no room since the last look.
    pub(super) has_run_out: bool,
    pub(super) needs_rewrite: bool,
}

pub(super) struct Reserve {
    /// `None` if it could not be created. The log works without.
    file: Option<Handle>,
    len: u64,
}

impl Reserve {
    pub(super) fn beside(log: &Path) -> Self {
        Self { file: Draft::beside(log, Lock::Exclusive).and_then(Draft::into_nameless).ok(), len: 0 }
    }

    pub(super) fn release(&mut self) {
        self.resize(0);
    }

    fn resize(&mut self, len: u64) {
        let Some(file) = self.file.as_ref().filter(|_| len != self.len) else { return };
        if len < self.len {
            self.len = file.truncate(len).map_or(self.len, |()| len);
        } else if file.allocate(self.len..len).is_ok() {
            self.len = len;
        } else {
            // It may have got part of the room.
            let _ = file.truncate(self.len);
        }
    }
}

/// All in bytes.
#[derive(Clone, Copy)]
struct Disk {
    log: u64,
    /// The most that a rewritten log would take.
    snapshot: u64,
    free: u64,
    reserved: u64,
}

impl Disk {
    fn of(file: &Handle, log: u64, engine: &Engine, reserve: &Reserve) -> Self {
        // A file system that does not say is taken to have room.
        let free = file.free_space().unwrap_or(u64::MAX);
        Self { log, snapshot: snapshot_len(engine), free, reserved: reserve.len }
    }

    fn step(self) -> u64 {
        (self.snapshot / 8).max(SMALLEST_STEP)
    }

    /// Enough for the snapshot as it may be by the next look. It leaves the log room to get there,
    /// unless that would make it too small for the snapshot as it is.
    fn reserve(self) -> u64 {
        let wanted = (self.snapshot + self.step()).next_multiple_of(SMALLEST_STEP).min(LARGEST_RESERVE);
        let room = self.free.saturating_add(self.reserved);
        let for_log = if room > self.snapshot { self.step().min(room - self.snapshot) } else { self.step() };
        wanted.min(room.saturating_sub(for_log))
    }

    /// Whether room is running out, and a rewrite both fits and frees a third of the log or more.
    fn calls_for_early_rewrite(self) -> bool {
        let is_tight = (self.snapshot..2 * self.snapshot + MARGIN).contains(&self.free);
        is_tight && self.log >= self.snapshot + (self.snapshot / 2).max(SMALLEST_STEP)
    }
}

impl State {
    pub(super) fn is_space_check_due(&self) -> bool {
        self.space.has_run_out || (self.health == Health::Sound && self.file_len >= self.space.next_check_len)
    }
}

impl Log {
    /// Takes the room that the `old` file leaves, before the writer goes on and uses it up.
    pub(super) fn retake_reserve(&self, old: Arc<Handle>, engine: &Engine, reserve: &mut Reserve) {
        // Its room is free only once the syncer has let go of it too.
        let began = Instant::now();
        while Arc::strong_count(&old) > 1 && self.lock().running_threads > 0 && began.elapsed() < SYNC_PERIOD {
            std::thread::sleep(Duration::from_millis(1));
        }
        drop(old);
        let (file, log) = {
            let state = self.lock();
            (state.file.clone(), state.file_len)
        };
        reserve.resize(Disk::of(&file, log, engine, reserve).reserve());
    }

    pub(super) fn check_space<'a>(
        &'a self,
        mut state: Locked<'a>,
        engine: &Engine,
        reserve: &mut Reserve,
    ) -> Locked<'a> {
        let has_run_out = std::mem::take(&mut state.space.has_run_out);
        let (file, log, settings) = (state.file.clone(), state.file_len, state.settings);
        let waiting = state.queued - state.written;
        drop(state);
        let disk = Disk::of(&file, log, engine, reserve);
        let needs_rewrite = if has_run_out {
            log + waiting > disk.snapshot + disk.snapshot / 16
        } else {
            settings.rewrite_percentage > 0 && disk.calls_for_early_rewrite()
        };
        if !has_run_out {
            reserve.resize(disk.reserve());
        } else if !needs_rewrite {
            // A rewrite would free next to nothing, so the reserve is better spent on the records that wait.
            reserve.release();
        }
        if settings.fsync == AppendFsync::No {
            drop_cached_records(&file, log);
        }
        drop(file);
        let mut state = self.lock();
        (state.space.next_check_len, state.space.needs_rewrite) = (log + disk.step(), needs_rewrite);
        state
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewrite_comes_early_only_if_room_is_short_and_it_fits_and_helps() {
        // The log, the snapshot and the free space in MiB; whether to rewrite; the reserve in KiB.
        for (log, snapshot, free, is_early, reserve) in [
            (60, 1, 1000, false, 1280),
            (60, 1, 10, true, 1280),
            (1, 1, 10, false, 1280),
            (1500, 1000, 1900, true, 32 << 10),
            (1400, 1000, 1900, false, 32 << 10),
            (1500, 1000, 900, false, 32 << 10),
            (4, 4, 1, false, 512),
        ] {
            let disk = Disk { log: log << 20, snapshot: snapshot << 20, free: free << 20, reserved: 0 };
            assert_eq!((disk.calls_for_early_rewrite(), disk.reserve() >> 10), (is_early, reserve), "{log} {free}");
        }
    }
}
