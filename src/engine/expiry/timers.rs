//! Timed expiry without a timer for each key.
//!
//! Each bucket has a lower bound on its earliest deadline, and a tree keeps the
//! minima above those, so a search visits only what is due. That costs half a
//! byte an entry. Writes only ever lower a bound; a visit to the bucket raises
//! it again. The tree also leads the `volatile-` policies to keys with a TTL.
//!
//! A bucket's bound is the low 32 bits of the time, which mean the moment
//! nearest to now. So it is never set more than [`HORIZON_MS`] ahead, and a
//! group that is overdue by more than that counts as due throughout.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::base::clock::Deadline;
use crate::base::error::{Error, Result};
use crate::base::fallible::Arc;
use crate::engine::heap::{Account, Ledger, Table};

/// Twelve days.
const HORIZON_MS: u64 = 1 << 30;
/// Buckets under one node of the lowest level: a cache line of bounds.
const GROUP: usize = 16;
const FANOUT: usize = 128;
/// Enough for the root to cover 2³² buckets.
const LEVELS: usize = 5;

/// The bound of a bucket without deadlines.
const UNARMED: u32 = 0;

pub(crate) struct Timers {
    /// Changed only under the bucket's lock.
    bounds: Table<AtomicU32>,
    levels: [Table<AtomicU64>; LEVELS],
}

fn buckets_under(level: usize) -> usize {
    GROUP * FANOUT.pow(level as u32)
}

/// A node holds the complement of a time, so that a fresh page of them means "never".
#[inline]
fn time_of(node: &AtomicU64) -> u64 {
    !node.load(SeqCst)
}

/// From `now` to the moment that `bound` stands for.
#[inline(always)]
fn distance(bound: u32, now: u64) -> i64 {
    (bound.wrapping_sub(now as u32) as i32).into()
}

#[inline]
fn decode(bound: u32, now: u64) -> Option<u64> {
    (bound != UNARMED).then(|| now.saturating_add_signed(distance(bound, now)))
}

/// The time that a bucket's bound can stand for: near `now`, and not mistaken for unarmed.
/// The latter makes one millisecond in 49 days due a millisecond late.
fn representable(at: u64, now: u64) -> u64 {
    let at = at.clamp(now.saturating_sub(HORIZON_MS / 2), now + HORIZON_MS);
    at + u64::from(at as u32 == UNARMED)
}

fn span<T>(items: &[T], first: usize, len: usize) -> &[T] {
    &items[first.min(items.len())..(first + len).min(items.len())]
}

impl Timers {
    pub(crate) fn new(max_buckets: usize, ledger: &Arc<Ledger>) -> Result<Self> {
        let level = |level| Table::reserve(max_buckets.div_ceil(buckets_under(level)), ledger, Account::Index);
        let timers = Self {
            bounds: Table::reserve(max_buckets, ledger, Account::Index)?,
            levels: [level(0)?, level(1)?, level(2)?, level(3)?, level(4)?],
        };
        timers.grow(1).then_some(timers).ok_or(Error::AllocationFailed("the expiry timers"))
    }

    /// Makes room for `buckets`, if the limit allows.
    #[must_use]
    pub(crate) fn grow(&self, buckets: usize) -> bool {
        let mut levels = self.levels.iter().enumerate();
        self.bounds.grow(buckets) && levels.all(|(level, nodes)| nodes.grow(buckets.div_ceil(buckets_under(level))))
    }

    pub(crate) fn shrink(&self, buckets: usize) {
        self.bounds.shrink(buckets);
        for (level, nodes) in self.levels.iter().enumerate() {
            nodes.shrink(buckets.div_ceil(buckets_under(level)));
        }
    }

    #[inline]
    pub(crate) fn prefetch(&self, bucket: usize) {
        crate::base::os::cpu::prefetch(self.bounds.address_of(bucket));
    }

    /// Notes that the locked `bucket` has a key with this deadline.
    #[inline(always)]
    pub(crate) fn arm(&self, bucket: usize, Deadline(at): Deadline, now: u64) {
        let bound = self.bounds[bucket].load(Relaxed);
        if bound == UNARMED || (at.wrapping_sub(now) as i64) < distance(bound, now) {
            self.reset(bucket, Deadline(at), now);
        }
    }

    /// Notes that `earliest` is the earliest deadline in the locked `bucket`.
    pub(crate) fn reset(&self, bucket: usize, earliest: Deadline, now: u64) {
        if !earliest.is_set() {
            return self.bounds[bucket].store(UNARMED, Relaxed);
        }
        let at = representable(earliest.0, now);
        self.bounds[bucket].store(at as u32, SeqCst);
        self.lower(0, bucket / GROUP, at);
    }

    /// Notes that entries have moved between two locked buckets.
    pub(crate) fn inherit(&self, from: usize, to: usize, now: u64) {
        if let Some(bound) = decode(self.bounds[from].load(Relaxed), now) {
            let bound = if self.is_long_overdue(from / GROUP, now) { 0 } else { bound };
            self.arm(to, Deadline(bound), now);
        }
    }

    fn lower(&self, from_level: usize, mut node: usize, at: u64) {
        for nodes in &self.levels[from_level..] {
            if time_of(&nodes[node]) <= at {
                return;
            }
            nodes[node].fetch_max(!at, SeqCst);
            node /= FANOUT;
        }
    }

    /// No deadline is earlier than this.
    #[inline]
    pub(crate) fn earliest(&self) -> Option<u64> {
        Some(time_of(&self.levels[LEVELS - 1][0])).filter(|&at| at != u64::MAX)
    }

    fn is_long_overdue(&self, group: usize, now: u64) -> bool {
        self.levels[0].get(group).is_some_and(|node| now.saturating_sub(time_of(node)) > HORIZON_MS)
    }

    /// The first group at or after `bucket`, wrapping around, that may have a deadline earlier than `before`.
    fn next_group(&self, bucket: usize, before: u64) -> Option<usize> {
        self.descend(LEVELS - 1, 0, bucket, before).or_else(|| self.descend(LEVELS - 1, 0, 0, before))
    }

    fn descend(&self, level: usize, node: usize, from: usize, before: u64) -> Option<usize> {
        if time_of(self.levels[level].get(node)?) >= before {
            return None;
        }
        let Some(below) = level.checked_sub(1) else { return Some(node) };
        let children = span(self.levels[below].charged(), node * FANOUT, FANOUT);
        let skipped = (from / buckets_under(below)).saturating_sub(node * FANOUT);
        let mut due = children.iter().zip(node * FANOUT..).skip(skipped).filter(|(child, _)| time_of(child) < before);
        let found = due.find_map(|(_, child)| self.descend(below, child, from, before));
        if found.is_none() {
            self.raise(level, node, || children.iter().map(time_of).min());
        }
        found
    }

    /// Sets a node to the minimum of its children. A writer may lower a child meanwhile and see no
    /// need to lower the node, so the children are read again afterwards.
    fn raise(&self, level: usize, node: usize, minimum: impl Fn() -> Option<u64>) {
        let (slot, first) = (&self.levels[level][node], minimum().unwrap_or(u64::MAX));
        if time_of(slot) < first {
            slot.fetch_min(!first, SeqCst);
            self.lower(level, node, minimum().unwrap_or(u64::MAX));
        }
    }

    fn bounds_of(&self, group: usize, now: u64) -> impl Iterator<Item = (usize, u64)> {
        let bounds = span(&self.bounds, group * GROUP, GROUP).iter().zip(group * GROUP..);
        bounds.filter_map(move |(bound, bucket)| Some((bucket, decode(bound.load(SeqCst), now)?)))
    }

    fn raise_group(&self, group: usize, now: u64) {
        self.raise(0, group, || self.bounds_of(group, now).map(|(_, at)| at).min());
    }

    /// The next buckets, from `bucket` on and wrapping around, that may hold dead keys.
    /// The caller [`reset`](Self::reset)s each of them, then calls [`finish`](Self::finish).
    pub(crate) fn next_due(&self, bucket: usize, now: u64) -> Option<Due> {
        let group = self.next_group(bucket, now)?;
        let all = self.is_long_overdue(group, now);
        let due = self.bounds_of(group, now).filter(|&(_, at)| all || at < now);
        Some(Due { group, members: due.fold(0, |members, (bucket, _)| members | 1 << (bucket % GROUP)) })
    }

    pub(crate) fn finish(&self, due: &Due, now: u64) {
        self.raise_group(due.group, now);
    }

    /// Whether a search would come to the locked `bucket` by the time that `deadline` has passed.
    pub(crate) fn covers(&self, bucket: usize, deadline: Deadline, now: u64) -> bool {
        let bound = decode(self.bounds[bucket].load(Relaxed), now);
        let is_early = |at: u64| at <= deadline.0.saturating_add(1).max(now);
        let mut nodes = self.levels.iter().enumerate().map(|(level, nodes)| &nodes[bucket / buckets_under(level)]);
        let is_due = self.is_long_overdue(bucket / GROUP, now);
        !deadline.is_set()
            || (bound.is_some_and(|at| is_due || is_early(at)) && nodes.all(|node| is_early(time_of(node))))
    }

    /// Whether the bucket may hold a key with a TTL.
    #[inline]
    pub(crate) fn is_armed(&self, bucket: usize) -> bool {
        self.bounds.get(bucket).is_some_and(|bound| bound.load(Relaxed) != UNARMED)
    }

    /// The next such bucket, from `bucket` on and wrapping around.
    pub(crate) fn next_armed(&self, mut bucket: usize, now: u64) -> Option<usize> {
        while !self.is_armed(bucket) {
            let group = self.next_group(bucket, u64::MAX)?;
            let first = if group == bucket / GROUP { bucket } else { 0 };
            if let Some((armed, _)) = self.bounds_of(group, now).find(|&(armed, _)| armed >= first) {
                return Some(armed);
            }
            if self.bounds_of(group, now).next().is_none() {
                self.raise_group(group, now);
            }
            bucket = (group + 1) * GROUP;
        }
        Some(bucket)
    }
}

/// The buckets of one group that may hold dead keys.
pub(crate) struct Due {
    group: usize,
    members: u16,
}

impl Due {
    pub(crate) fn span(&self) -> Range<usize> {
        self.group * GROUP..(self.group + 1) * GROUP
    }

    pub(crate) fn buckets(&self) -> impl Iterator<Item = usize> {
        self.span().filter(|bucket| self.members & 1 << (bucket % GROUP) != 0)
    }
}
