//! Where the engine's stream of changes goes: each is encoded once, for the log and for replicas.

mod backlog;
mod standing;

pub(crate) use backlog::Cursor;
pub(crate) use standing::Standing;

use super::format::record::{self, Appended, Checksum, EncodedChange};
use super::log::Log;
use super::schedule::Schedule;
use crate::base::clock::Timebase;
use crate::base::config::Config;
use crate::base::error::Result;
use crate::base::fallible::{Arc, try_box};
use crate::engine::{Cause, Change, Engine, Journal, JournalStats, SnapshotStats};
use backlog::Backlog;

/// They are attached when the cache opens with a log or with `save`, or first feeds or follows. Until then writes pay nothing.
#[derive(Default)]
pub(crate) struct Outlets {
    pub(super) log: Option<Arc<Log>>,
    pub(super) schedule: Option<Arc<Schedule>>,
    pub(crate) backlog: Backlog,
    /// A cache can be both ends at once: a replica may feed others.
    pub(crate) standing: Standing,
}

impl Outlets {
    /// Has the engine send its changes here from now on, unless it does already.
    pub(crate) fn attach<'a>(outlets: &'a Arc<Self>, engine: &Engine) -> Result<&'a Self> {
        engine.subscribe(|| Ok(try_box(outlets.clone())?)).map(|()| &**outlets)
    }

    fn record_append(&self, appended: Appended<'_>, time: &Timebase) {
        let Appended { key, value, deadline, .. } = appended;
        if appended.is_better_as_set() {
            return self.record_whole(Change::Stored { key, value, deadline }, time);
        }
        self.schedule.as_deref().inspect(|schedule| schedule.count_change());
        let is_fed = self.backlog.is_in_use();
        if is_fed || self.log.is_some() {
            // A replica serves reads while it catches up with its snapshot, so it must never guess.
            let names_old_value = self.backlog.is_sending_a_snapshot();
            appended.encode(time.recent_unix_offset(), names_old_value, |record| {
                self.send(record, Some(key), false, is_fed)
            });
        }
    }

    #[inline(always)]
    fn record_whole(&self, change: Change<'_>, time: &Timebase) {
        self.schedule.as_deref().inspect(|schedule| schedule.count(&change));
        let is_fed = self.backlog.is_in_use();
        if is_fed || self.log.is_some() {
            let checksum = if is_fed { Checksum::Now } else { Checksum::Later };
            let is_expiry = matches!(change, Change::Removed { cause: Cause::Expired, .. });
            let send = |record: &EncodedChange<'_>| self.send(record, change.key(), is_expiry, is_fed);
            record::encode(&change, time.recent_unix_offset(), checksum, send);
        }
    }

    #[inline(always)]
    fn send(&self, record: &EncodedChange<'_>, key: Option<&[u8]>, is_expiry: bool, is_fed: bool) {
        if is_fed {
            self.backlog.append(record.pieces);
        }
        self.log.as_deref().inspect(|log| log.append(record, key, is_expiry));
    }
}

impl Journal for Arc<Outlets> {
    fn admit(&self, bytes: usize) -> Result<()> {
        self.log.as_ref().map_or(Ok(()), |log| log.admit(bytes))
    }

    fn admits_at_once(&self, bytes: usize) -> bool {
        self.log.as_ref().is_none_or(|log| log.admits_at_once(bytes))
    }

    fn record(&self, change: Change<'_>, time: &Timebase) {
        match change {
            Change::Appended { key, value, old_len, deadline } => {
                self.record_append(Appended { key, value, old_len, deadline }, time)
            }
            _ => self.record_whole(change, time),
        }
    }

    fn settle(&self) -> Result<()> {
        self.log.as_ref().map_or(Ok(()), |log| log.settle())
    }

    fn settles_on_disk(&self) -> bool {
        self.log.as_deref().is_some_and(Log::syncs_always)
    }

    fn adopt(&self, config: &Config) {
        self.log.as_ref().inspect(|log| log.adopt(config));
        self.backlog.adopt(config);
    }

    fn stats(&self) -> (JournalStats, SnapshotStats) {
        let mut stats = JournalStats::default();
        self.log.as_ref().inspect(|log| log.add_to(&mut stats));
        self.backlog.add_to(&mut stats);
        self.standing.add_to(&mut stats);
        (stats, self.schedule.as_deref().map(Schedule::stats).unwrap_or_default())
    }
}
