//! Entries that only loads may see: values past their TTL that may be served stale, and "not found" marks.
//!
//! To every command such an entry is dead. A write to its key removes it as it would any dead entry, so no
//! deleted value is ever served. But reads, scans and maintenance leave it alone until its time is over.

use crate::base::clock::Deadline;
use crate::engine::entry::Entry;
use crate::engine::{Cause, Engine};

/// Why a load would answer with a stale value.
#[derive(Clone, Copy)]
pub(crate) enum Excuse {
    Refreshing,
    /// The refresh has failed, or is taking longer than the caller will wait.
    Failure,
}

fn extended(deadline: Deadline, by_ms: u32) -> Deadline {
    Deadline(deadline.0 + u64::from(by_ms)).min(Deadline::NEVER)
}

impl Engine {
    /// Whether a load may answer from this entry, even if it is dead to commands.
    pub(in crate::engine) fn may_answer_from(&self, entry: Entry<'_>, excuse: Excuse) -> bool {
        let allowed_ms = match excuse {
            Excuse::Refreshing => entry.staleness().revalidate_ms,
            Excuse::Failure => entry.staleness().longest_ms(),
        };
        !self.tracker.is_flushed(*entry)
            && !self.is_idle(entry)
            && !self.time.has_passed(extended(entry.deadline(), allowed_ms))
    }

    /// Why the entry is to be removed, if neither commands nor loads have any use for it.
    pub(in crate::engine) fn cause_to_remove(&self, entry: Entry<'_>) -> Option<Cause> {
        self.fate(entry).filter(|_| !(entry.has_marks() && self.may_answer_from(entry, Excuse::Failure)))
    }

    /// The last millisecond in which anybody has a use for the entry, as things stand.
    #[inline]
    pub(in crate::engine) fn removal_time(&self, entry: Entry<'_>, now: u64) -> Deadline {
        if !entry.has_marks() {
            return entry.deadline();
        }
        extended(entry.deadline(), entry.staleness().longest_ms()).min(self.idleness.deadline_of(entry, now))
    }
}
