//! Dropping local copies: one key, all that a link vouched for, or some of its slots.

use std::fmt;
use std::sync::Arc;

use tokio::sync::Notify;

use super::hot::HotKeys;
use super::slots::slot_of;
use super::trust::{LinkId, Trust, Verdict};
use crate::engine::{NearCounters, count};
use crate::{Cache, Result};

/// Keys examined between two turns of the connections.
const SWEEP_STEP: usize = 256;

/// The copy of a key that the server does not have. Storing it as a value puts it under `maxmemory`,
/// eviction and invalidation like any other. A real value with these bytes is never kept.
pub(super) const ABSENT: [u8; 8] = *b"\xffabsent\xfe";

/// The value that a copy stands for.
#[inline(always)]
pub(super) fn value_of<V: AsRef<[u8]>>(copy: V) -> Option<V> {
    if copy.as_ref() == ABSENT { None } else { Some(copy) }
}

pub(super) struct Copies {
    pub(super) local: Cache,
    pub(super) trust: Arc<Trust>,
    pub(super) hot: Arc<HotKeys>,
    pub(super) counters: Arc<NearCounters>,
    needs_sweep: Notify,
}

impl Copies {
    pub(super) fn new(local: Cache) -> Self {
        let (trust, counters) = (Arc::new(Trust::new()), local.engine.near_counters());
        Self { local, trust, hot: Arc::default(), counters, needs_sweep: Notify::new() }
    }

    /// The check for one key, for when not all copies may be served.
    #[cold]
    pub(super) fn may_serve(&self, key: &[u8]) -> Result<bool> {
        self.local.engine.check_process()?;
        let is_covered = self.trust.covers(key);
        count(&self.counters.bypassed_reads, u64::from(!is_covered));
        Ok(is_covered)
    }

    /// Tells the host's log callback.
    pub(super) fn log(&self, message: fmt::Arguments<'_>) {
        self.local.engine.log(message);
    }

    /// Notes that `link` has sent a value for `key`. False if that may not be kept.
    pub(super) fn claim(&self, key: &[u8], link: LinkId) -> bool {
        let claimed = self.trust.claim(key, link);
        if let Err(Some(voucher)) = claimed {
            // The slot has a new owner, and the old one will not hear of its writes.
            self.condemn_slot(voucher, slot_of(key));
        }
        claimed.is_ok()
    }

    /// The key has changed on the server, or may have. This also supersedes a fetch that is under way.
    pub(super) fn forget(&self, key: &[u8]) {
        self.local.delete(key).map_or_else(|_| self.distrust_all(), drop);
    }

    /// A server has been flushed, or its databases swapped. Unlike a sweep, this supersedes the fetches that are under way.
    pub(super) fn forget_all(&self) {
        self.local.flush().unwrap_or_else(|_| self.distrust_all());
    }

    fn distrust_all(&self) {
        self.trust.condemn_all();
        self.needs_sweep.notify_one();
    }

    pub(super) fn condemn_slot(&self, link: LinkId, lost: u16) {
        self.condemn(link, |slot| slot == lost);
    }

    /// Drops what `link` vouches for in the slots that it has lost.
    pub(super) fn condemn(&self, link: LinkId, is_lost: impl Fn(u16) -> bool) {
        self.carry_out(self.trust.condemn(link, is_lost));
    }

    /// Drops all that `link` vouches for, and takes nothing more from it.
    pub(super) fn release(&self, link: LinkId) {
        self.carry_out(self.trust.release(link));
    }

    fn carry_out(&self, verdict: Verdict) {
        if verdict == Verdict::Flush && self.trust.begin_sweep() && self.local.flush().is_ok() {
            self.trust.end_sweep();
        } else if verdict != Verdict::Nothing {
            self.needs_sweep.notify_one();
        }
    }

    /// Deletes the copies of condemned slots, in small steps, whenever there are any.
    pub(super) async fn sweep_for_ever(&self) {
        loop {
            self.needs_sweep.notified().await;
            while self.trust.begin_sweep() {
                if self.sweep().await.is_ok() || self.local.flush().is_ok() {
                    self.trust.end_sweep();
                }
                tokio::task::yield_now().await;
            }
        }
    }

    async fn sweep(&self) -> Result<()> {
        let mut cursor = 0;
        loop {
            cursor = {
                let page = self.local.scan(cursor, None, SWEEP_STEP)?;
                for key in page.keys().iter().filter(|key| self.trust.is_being_swept(key)) {
                    self.local.delete(key)?;
                }
                page.cursor()
            };
            if cursor == 0 {
                return Ok(());
            }
            tokio::task::yield_now().await;
        }
    }
}
