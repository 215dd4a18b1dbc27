//! Where the engine's stream of changes goes: each is encoded once, for the log and for replicas.

mod backlog;
mod standing;

use std::any::Any;

pub(crate) use backlog::Cursor;
pub(crate) use standing::Standing;

use super::format::record::{self, Checksum, EncodedChange};
use super::log::Log;
use crate::clock::Timebase;
use crate::config::Config;
use crate::engine::{Change, Engine, Journal, JournalStats};
use crate::error::Result;
use crate::fallible::{Arc, try_box};
use backlog::Backlog;

/// A cache gets these when it opens a log, or first feeds or follows; until then it pays nothing.
#[derive(Default)]
pub(crate) struct Outlets {
    pub(super) log: Option<Arc<Log>>,
    pub(crate) backlog: Backlog,
    /// A cache can be both ends at once: a replica may feed others.
    pub(crate) standing: Standing,
}

impl Outlets {
    pub(crate) fn of(engine: &Engine) -> Option<&Self> {
        engine.journal.get().and_then(|journal| (&**journal as &dyn Any).downcast_ref())
    }

    /// The cache's outlets. If it has none yet, it gets them, with `log`.
    pub(crate) fn attach(engine: &Engine, log: Option<Arc<Log>>) -> Result<&Self> {
        if engine.journal.get().is_none() {
            // If another thread's come first, they will do.
            let _ = engine.journal.set(try_box(Self { log, ..Self::default() })?);
        }
        Ok(Self::of(engine).expect("the journal is always the outlets"))
    }
}

impl Journal for Outlets {
    fn admit(&self, bytes: usize) -> Result<()> {
        self.log.as_ref().map_or(Ok(()), |log| log.admit(bytes))
    }

    fn record(&self, change: Change<'_>, time: &Timebase) {
        let is_fed = self.backlog.is_in_use();
        let feed = |record: &EncodedChange<'_>| {
            if is_fed {
                self.backlog.append(record.pieces);
            }
        };
        let checksum = if is_fed { Checksum::Now } else { Checksum::Later };
        match &self.log {
            Some(log) => log.append(&change, time.recent_unix_offset(), checksum, feed),
            None if is_fed => record::encode(&change, time.recent_unix_offset(), checksum, feed),
            None => {}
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

    fn stats(&self) -> JournalStats {
        let mut stats = JournalStats::default();
        self.log.as_ref().inspect(|log| log.add_to(&mut stats));
        self.backlog.add_to(&mut stats);
        self.standing.add_to(&mut stats);
        stats
    }
}
