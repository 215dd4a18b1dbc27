//! Requests in the form that every trace is reduced to, gathered into batches
//! so that handing them to other threads costs little.

use std::mem;

use anyhow::{Result, ensure};
use kvcache::MAX_KEY_LEN;

use super::Summary;
use super::sizes::{Basis, Recall};

const BATCH_REQUESTS: usize = 8 << 10;
const BATCH_KEY_BYTES: usize = 1 << 20;
/// A thousand years. A time plus a TTL then fits in the cache's deadlines.
const MAX_SPAN_MS: u64 = 1000 * 365 * 86_400_000;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Op {
    /// The size and TTL are those of the value that a miss stores.
    Read,
    Write {
        when: WriteIf,
        keep_ttl: bool,
    },
    /// Replaces the TTL, or removes it.
    Expire(ExpireIf),
    Delete,
    Flush,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum WriteIf {
    Always,
    Absent,
    Present,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum ExpireIf {
    Always,
    NoTtl,
    HasTtl,
    Later,
    Sooner,
}

#[derive(Clone, Copy)]
pub struct Request {
    pub op: Op,
    /// Bytes in the value.
    pub size: u64,
    pub basis: Basis,
    /// Zero for a deadline that has already passed.
    pub ttl_ms: Option<u64>,
    /// Since the first request. Never falls.
    pub time_ms: u64,
    pub(super) sizing: Sizing,
    key_len: u16,
}

impl Request {
    /// Cuts this request's key from the front of a batch's `keys`.
    pub(super) fn take_key<'k>(&self, keys: &mut &'k [u8]) -> &'k [u8] {
        let key;
        (key, *keys) = keys.split_at(self.key_len.into());
        key
    }
}

/// What the trace itself says about a value's size.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sizing {
    Unknown,
    Stated,
    Appended,
}

#[derive(Default)]
pub struct Batch {
    /// The requests' keys, end to end.
    keys: Vec<u8>,
    requests: Vec<Request>,
}

impl Batch {
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &Request)> {
        let mut keys = &self.keys[..];
        self.requests.iter().map(move |request| (request.take_key(&mut keys), request))
    }
}

/// Completes requests as the parsers find them, counts them and passes them on.
pub struct Batcher<'a> {
    batch: Batch,
    deliver: &'a mut dyn FnMut(Batch) -> Result<()>,
    recall: Recall<'a>,
    start_ms: Option<i64>,
    time_ms: u64,
    late_rows: u64,
    totals: Summary,
}

impl<'a> Batcher<'a> {
    pub fn new(recall: Recall<'a>, deliver: &'a mut dyn FnMut(Batch) -> Result<()>) -> Self {
        Self {
            batch: Batch::default(),
            deliver,
            recall,
            start_ms: None,
            time_ms: 0,
            late_rows: 0,
            totals: Summary::default(),
        }
    }

    /// Sets the time, in the trace's own reckoning, of the requests that follow.
    pub fn set_time(&mut self, time_ms: i64) -> Result<()> {
        let since_start = time_ms.saturating_sub(*self.start_ms.get_or_insert(time_ms));
        ensure!(
            since_start.unsigned_abs() <= MAX_SPAN_MS,
            "the time is more than 1,000 years from the first; check it, and --time-unit"
        );
        match u64::try_from(since_start) {
            Ok(time_ms) if time_ms >= self.time_ms => self.time_ms = time_ms,
            _ => self.late_rows += 1,
        }
        Ok(())
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], op: Op, size: Option<u64>, ttl_ms: Option<u64>) -> Result<()> {
        let sizing = if size.is_some() { Sizing::Stated } else { Sizing::Unknown };
        self.push_sized(key, op, sizing, size.unwrap_or(0), ttl_ms)
    }

    /// Adds a write that makes a value `size` bytes longer.
    pub fn push_append(&mut self, key: &[u8], op: Op, size: u64) -> Result<()> {
        self.push_sized(key, op, Sizing::Appended, size, None)
    }

    #[inline]
    fn push_sized(&mut self, key: &[u8], op: Op, sizing: Sizing, size: u64, ttl_ms: Option<u64>) -> Result<()> {
        ensure!(key.len() <= MAX_KEY_LEN, "the key has {} bytes; the limit is {MAX_KEY_LEN}", key.len());
        let ttl_ms = ttl_ms.map(|ttl_ms| ttl_ms.min(MAX_SPAN_MS));
        self.batch.keys.extend_from_slice(key);
        self.batch.requests.push(Request {
            op,
            size,
            basis: Basis::Trace,
            ttl_ms,
            time_ms: self.time_ms,
            sizing,
            key_len: key.len() as u16,
        });
        if self.batch.requests.len() == BATCH_REQUESTS || self.batch.keys.len() >= BATCH_KEY_BYTES {
            self.send()?;
        }
        Ok(())
    }

    fn send(&mut self) -> Result<()> {
        let next = Batch {
            keys: Vec::with_capacity(self.batch.keys.capacity()),
            requests: Vec::with_capacity(BATCH_REQUESTS),
        };
        let mut batch = mem::replace(&mut self.batch, next);
        self.recall.complete(&batch.keys, &mut batch.requests);
        for request in &batch.requests {
            self.totals.requests += 1;
            self.totals.sized |= request.basis != Basis::Default && request.basis != Basis::Option;
            if request.op == Op::Read {
                self.totals.reads += 1;
                self.totals.read_sizes.count(request.basis);
                self.totals.read_bytes = self.totals.read_bytes.saturating_add(request.size);
            }
        }
        (self.deliver)(batch)
    }

    /// Sends what is left, and gives the figures for the whole trace.
    pub fn finish(mut self) -> Result<Summary> {
        self.send()?;
        self.totals.duration_ms = self.start_ms.map(|_| self.time_ms);
        if self.late_rows > 0 {
            let note = "rows with a time before an earlier row's, replayed without turning the clock back";
            self.totals.notes.push(format!("{note}: {}", self.late_rows));
        }
        Ok(self.totals)
    }
}
