//! Gives a peer as much resident memory as kvcache has.
//!
//! Most peers count only keys and values against their limit, so at one limit
//! they would hold more entries in more memory. A peer's limit is found by trial:
//! run the workload, read the kernel's figure, and scale the limit.

use std::process;

use anyhow::{Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Cache, Goal, Setup, Subject, abandon, segcache};
use crate::harness::{ResidentMeter, isolate};
use crate::options::Options;

/// How far a peer's resident memory may be from the budget. A peer gets the benefit of the doubt.
const ACCEPTED: std::ops::RangeInclusive<f64> = 0.99..=1.03;
/// A table that doubles can jump over [`ACCEPTED`]. After so many trials, more memory is accepted too.
const CLOSE_TRIALS: usize = 5;
const MAX_TRIALS: usize = 12;

/// The memory that one subject gets.
#[derive(Clone, Copy)]
pub struct Budget {
    pub subject: Subject,
    pub goal: Goal,
    /// kvcache's `maxmemory`, or the resident memory that a peer should have.
    pub bytes: usize,
    /// The bytes of key and value in an average entry.
    pub mean_payload: usize,
}

/// A measurement, and the memory that it was taken in.
#[derive(Serialize, Deserialize)]
pub struct Fitted<T> {
    pub limit: usize,
    pub resident: usize,
    pub result: T,
}

impl Budget {
    /// Runs `prepare` and then `measure` on a cache that fills the budget, in a process of its own.
    ///
    /// Resident memory is read between the two. `hint` is a limit that fitted a like workload.
    pub fn fit<P, T: Serialize + DeserializeOwned>(
        self,
        options: &Options,
        hint: Option<usize>,
        prepare: impl Fn(&dyn Cache) -> Result<P>,
        measure: impl Fn(&dyn Cache, P) -> Result<T>,
    ) -> Result<Fitted<T>> {
        let entries = (self.bytes / (self.mean_payload + self.subject.typical_overhead())).max(1);
        let fixed = if self.subject.is_segcache() { segcache::table_bytes(entries) } else { 0 };
        let mut limit = match self.subject {
            Subject::Kvcache => self.bytes,
            _ if self.subject.is_segcache() => hint.unwrap_or(self.bytes.saturating_sub(fixed)),
            _ => hint.unwrap_or(entries * self.mean_payload),
        };
        for trial in 1..=MAX_TRIALS {
            let (resident, result) = isolate(|| {
                let mut meter = ResidentMeter::start(process::id())?;
                let cache = self.subject.open(options, Setup::Bytes { limit, entries, goal: self.goal })?;
                let prepared = prepare(&*cache)?;
                let resident = meter.read()?.now;
                let result = self.accepts(resident, trial).then(|| measure(&*cache, prepared)).transpose()?;
                abandon(cache);
                Ok((resident, result))
            })?;
            if let Some(result) = result {
                return Ok(Fitted { limit, resident, result });
            }
            let aim = Self::aim(self.bytes);
            limit = (limit as f64 * (aim - fixed as f64) / resident.saturating_sub(fixed).max(1) as f64) as usize;
        }
        bail!("no limit gives it {} resident bytes", self.bytes)
    }

    /// The middle of the resident sizes that count as equal to `bytes`.
    pub fn aim(bytes: usize) -> f64 {
        ACCEPTED.start().midpoint(*ACCEPTED.end()) * bytes as f64
    }

    fn accepts(self, resident: usize, trial: usize) -> bool {
        let share = resident as f64 / self.bytes as f64;
        self.subject == Subject::Kvcache
            || ACCEPTED.contains(&share)
            || (trial >= CLOSE_TRIALS && share > *ACCEPTED.end())
    }
}

impl Subject {
    fn is_segcache(self) -> bool {
        matches!(self, Self::Segcache | Self::SegcacheMerge | Self::SegcacheS3fifo)
    }

    /// Bytes an entry takes besides its key and value. Only a first guess, to save trials.
    fn typical_overhead(self) -> usize {
        match self {
            Self::Kvcache | Self::Segcache | Self::SegcacheMerge | Self::SegcacheS3fifo => 32,
            Self::QuickCache | Self::Valkey => 120,
            Self::Foyer => 170,
            Self::Moka => 320,
        }
    }
}
