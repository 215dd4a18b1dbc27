//! Keeping each entry's access word, under whichever policy is in force.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use super::Policy;
use super::adaptive::{self, Adaptive, Inspector, Learner, Newcomer, OwnMisses};
use super::lfu::{self, Lfu};
use super::lru::LruClock;
use super::word::{FIELD, Scheme, UNREAD, Word};
use crate::base::clock::Timebase;
use crate::base::error::{Error, Result};
use crate::base::fallible::Arc;
use crate::base::os::cpu::Padded;
use crate::base::os::region::zeroable;
use crate::engine::Cause;
use crate::engine::entry::{Entry, Head};
use crate::engine::heap::Ledger;

zeroable! {
    /// What one thread keeps for the policies, so that they need share nothing on a hit.
    pub(crate) struct Pulse {
        operations: AtomicU64,
        draws: AtomicU64,
    }
}

impl Pulse {
    /// Counts one operation; true each time that makes `period`.
    #[inline]
    pub(super) fn count_to(&self, period: u64) -> bool {
        let count = self.operations.load(Relaxed) + 1;
        self.operations.store(if count < period { count } else { 0 }, Relaxed);
        count >= period
    }

    fn random(&self) -> u64 {
        let count = self.draws.load(Relaxed) + 1;
        self.draws.store(count, Relaxed);
        rapidhash::v3::rapidhash_v3(&count.to_le_bytes())
    }
}

/// The settings that eviction follows.
pub(crate) struct Tuning {
    pub(crate) policy: Policy,
    pub(crate) samples: u8,
    pub(crate) pool: u8,
    pub(crate) lfu_log_factor: u32,
    pub(crate) lfu_decay_minutes: u32,
    pub(crate) max_bytes: Option<usize>,
    pub(crate) max_keys: Option<usize>,
}

pub(crate) struct Tracker {
    /// The present epoch and scheme, and the adaptive policy's clock: all that a hit needs to know.
    current: AtomicU32,
    policy: AtomicU8,
    samples: AtomicU8,
    pool: AtomicU8,
    lfu: Lfu,
    lru: Padded<LruClock>,
    adaptive: Adaptive,
    /// The bucket at which the next hand's run starts.
    pub(super) cursor: Padded<AtomicUsize>,
}

impl Tracker {
    pub(crate) fn new(max_keys: usize, ledger: &Arc<Ledger>) -> Result<Self> {
        let [policy, samples, pool] = Default::default();
        Ok(Self {
            current: AtomicU32::new(0),
            policy,
            samples,
            pool,
            lfu: Lfu::default(),
            lru: Padded(LruClock::new()?),
            adaptive: Adaptive::new(max_keys, ledger)?,
            cursor: Padded::default(),
        })
    }

    /// No writer may run meanwhile.
    pub(crate) fn tune(&self, tuning: &Tuning, time: &Timebase) {
        self.policy.store(tuning.policy as u8, Relaxed);
        self.samples.store(tuning.samples, Relaxed);
        self.pool.store(tuning.pool, Relaxed);
        self.lfu.log_factor.store(tuning.lfu_log_factor, Relaxed);
        self.lfu.decay_minutes.store(tuning.lfu_decay_minutes, Relaxed);
        self.adaptive.set_capacity(tuning.max_bytes, tuning.max_keys);
        let scheme = tuning.policy.scheme();
        if self.current().scheme() != scheme {
            self.lru.restart(time.now());
            self.update_current(|current| current.with_scheme(scheme));
        }
    }

    /// Sizes the side state for this many keys. One thread at a time may. False if it needs more steps.
    pub(crate) fn fit(&self, keys: usize) -> bool {
        // The other policies keep stamps for idle times alone. With a tick a second, few reads change one.
        let orders_by_stamp = matches!(
            self.policy(),
            Policy::AllKeysLru | Policy::VolatileLru | Policy::AllKeysLrm | Policy::VolatileLrm
        );
        self.lru.fit(if orders_by_stamp { keys } else { usize::MAX });
        self.adaptive.fit(if self.policy() == Policy::AllKeysAdaptive { keys } else { 0 })
    }

    /// Bytes that are charged for side state which has not been touched yet.
    pub(crate) fn untouched_bytes(&self) -> usize {
        self.adaptive.untouched_bytes()
    }

    #[inline]
    pub(crate) fn policy(&self) -> Policy {
        Policy::ALL[usize::from(self.policy.load(Relaxed))]
    }

    pub(super) fn samples(&self) -> u8 {
        self.samples.load(Relaxed)
    }

    pub(super) fn pool_size(&self) -> u8 {
        self.pool.load(Relaxed)
    }

    #[inline]
    fn current(&self) -> Word {
        Word(self.current.load(Acquire))
    }

    fn update_current(&self, change: impl Fn(Word) -> Word) {
        let _ = self.current.fetch_update(AcqRel, Acquire, |bits| Some(change(Word(bits)).0));
    }

    /// Makes every entry [flushed](Self::is_flushed). No writer may run meanwhile.
    pub(crate) fn flush(&self) {
        self.update_current(Word::in_next_epoch);
    }

    #[inline]
    pub(crate) fn is_flushed(&self, entry: Head<'_>) -> bool {
        !Word(entry.access().load(Relaxed)).same_epoch(self.current())
    }

    /// Records a read of `entry`. False, and nothing recorded, if it was flushed.
    #[inline(always)]
    pub(crate) fn note_read(&self, entry: Head<'_>, pulse: &Pulse, time: &Timebase) -> bool {
        let (word, current) = (Word(entry.access().load(Relaxed)), self.current());
        (current.scheme() == Scheme::ADAPTIVE && adaptive::ignores_hit(word, current))
            || self.note_read_slowly(entry, pulse, time)
    }

    #[inline(never)]
    fn note_read_slowly(&self, entry: Head<'_>, pulse: &Pulse, time: &Timebase) -> bool {
        let (word, current) = (Word(entry.access().load(Relaxed)), self.current());
        if !word.same_epoch(current) {
            return false;
        }
        let touched = match current.scheme() {
            Scheme::LAST_WRITE => Word(word.0 & !UNREAD),
            _ => self.touched(word, current, pulse, time),
        };
        if touched != word {
            entry.access().store(touched.0, Relaxed);
        }
        true
    }

    /// Flags the entry until its next use. True if it has had none since the last time.
    pub(crate) fn flag_as_unread(&self, entry: Head<'_>) -> bool {
        entry.access().load(Relaxed) & UNREAD != 0 || entry.access().fetch_or(UNREAD, Relaxed) & UNREAD != 0
    }

    /// The access word for what replaces or modifies the live `entry`.
    #[inline(always)]
    pub(crate) fn word_after_write(&self, entry: Head<'_>, pulse: &Pulse, time: &Timebase) -> u32 {
        let (word, current) = (Word(entry.access().load(Relaxed)), self.current());
        if current.scheme() == Scheme::ADAPTIVE && adaptive::ignores_hit(word, current) {
            return word.0;
        }
        self.touched(word, current, pulse, time).0
    }

    #[inline]
    fn touched(&self, word: Word, current: Word, pulse: &Pulse, time: &Timebase) -> Word {
        let field = word.field_like(current);
        current.with_field(match current.scheme() {
            Scheme::ADAPTIVE => adaptive::touched(field, current.field()),
            Scheme::FREQUENCY => {
                let now = time.rough();
                self.lfu.touched(field.unwrap_or(lfu::new_field(now)), now, pulse.random())
            }
            _ => self.lru.stamp(pulse, time.rough()),
        })
    }

    /// Starts loading what [`word_for_new`](Self::word_for_new) will look at.
    #[inline]
    pub(crate) fn prefetch(&self, hash: u64) {
        self.adaptive.prefetch(hash);
    }

    /// Records that a read did not find the key that `hash` gives.
    #[inline(always)]
    pub(crate) fn note_miss(&self, hash: impl FnOnce() -> u64, own: &OwnMisses) {
        if self.current().scheme() == Scheme::ADAPTIVE {
            self.adaptive.note_miss(hash(), own);
        }
    }

    /// The access word for a new key. `own` are the calling thread's misses.
    #[inline(always)]
    pub(crate) fn word_for_new(
        &self,
        new: &Newcomer<'_>,
        own: Option<&OwnMisses>,
        learner: &mut Learner,
        pulse: &Pulse,
        time: &Timebase,
    ) -> u32 {
        let current = self.current();
        let field = match current.scheme() {
            Scheme::ADAPTIVE => {
                if let Some(clock) = self.adaptive.count_insert(new.size, learner) {
                    self.update_current(|current| current.with_field(adaptive::later(current.field(), clock)));
                }
                self.adaptive.new_field(new, own, learner, current.field())
            }
            scheme => self.new_field_by_the_clock(scheme, pulse, time),
        };
        current.with_field(field).0
    }

    #[inline(never)]
    fn new_field_by_the_clock(&self, scheme: Scheme, pulse: &Pulse, time: &Timebase) -> u32 {
        if scheme == Scheme::FREQUENCY { lfu::new_field(time.rough()) } else { self.lru.stamp(pulse, time.rough()) }
    }

    #[inline(always)]
    pub(crate) fn note_eviction(&self, hash: u64, entry: Entry<'_>) {
        let current = self.current();
        if current.scheme() == Scheme::ADAPTIVE {
            self.adaptive.note_eviction(hash, Word(entry.access().load(Relaxed)).field_like(current), entry.size());
        }
    }

    /// Learns from an entry that has left the index for any `cause` but a flush or a new value.
    #[inline(always)]
    pub(crate) fn note_removal(&self, entry: Entry<'_>, cause: Cause, learner: &mut Learner) {
        let (word, current) = (Word(entry.access().load(Relaxed)), self.current());
        if current.scheme() == Scheme::ADAPTIVE && word.is_like(current) {
            self.adaptive.note_removal(word.field(), current.field(), entry.size(), cause, learner);
        }
    }

    /// For a sweep under the adaptive policy. `weighs_size` says whether it is bytes that are short, and not keys.
    #[inline(always)]
    pub(crate) fn inspector<'a>(&'a self, learner: &'a mut Learner, weighs_size: bool) -> Inspector<'a> {
        self.adaptive.inspector(self.current(), learner, weighs_size)
    }

    /// Shares what the learner has seen, if that is enough by now.
    #[inline(always)]
    pub(crate) fn learn_if_due(&self, learner: &mut Learner) {
        self.adaptive.learn_if_due(learner);
    }

    /// Whether an entry that the inspector picked out has had no hit since.
    #[inline(always)]
    pub(crate) fn is_unused(&self, entry: Head<'_>) -> bool {
        adaptive::is_unmarked(Word(entry.access().load(Relaxed)).field())
    }

    /// How much `entry` deserves to stay.
    #[inline]
    pub(super) fn score(&self, policy: Policy, entry: Entry<'_>, weighs_size: bool, pulse: &Pulse, now: u64) -> u64 {
        let (word, current) = (Word(entry.access().load(Relaxed)), self.current());
        match policy {
            Policy::AllKeysAdaptive => self.adaptive.score(
                word.field_like(current),
                current.field(),
                if weighs_size { entry.size() } else { 1 },
            ),
            Policy::VolatileTtl => entry.deadline().0,
            Policy::AllKeysRandom | Policy::VolatileRandom => pulse.random() >> 32,
            Policy::AllKeysLfu | Policy::VolatileLfu => {
                let field = word.field_like(current).unwrap_or_else(|| {
                    // Another policy's entry starts as a new one would, and decays from now.
                    entry.access().store(word.with_scheme(current.scheme()).with_field(lfu::new_field(now)).0, Relaxed);
                    lfu::new_field(now)
                });
                self.lfu.score(field, now)
            }
            _ => self.lru.tick_of(word.field_like(current)),
        }
    }

    /// OBJECT FREQ.
    pub(crate) fn frequency(&self, entry: Entry<'_>, now: u64) -> Result<u8> {
        let current = self.current();
        if current.scheme() != Scheme::FREQUENCY {
            return Err(Error::NotTracked { figure: "access frequency", policy: self.policy() });
        }
        let field = Word(entry.access().load(Relaxed)).field_like(current);
        Ok(self.lfu.count(field.unwrap_or(lfu::new_field(now)), now) as u8)
    }

    /// OBJECT IDLETIME.
    pub(crate) fn idle_time(&self, entry: Entry<'_>, now: u64) -> Result<Duration> {
        let current = self.current();
        if !is_stamped(current) {
            return Err(Error::NotTracked { figure: "idle time", policy: self.policy() });
        }
        let stamp = Word(entry.access().load(Relaxed)).field_like(current);
        Ok(Duration::from_secs(self.lru.idle_seconds(stamp, now)))
    }

    /// When the LRU clock nears its wrap: the floor to [`raise`](Self::raise_stamp) every entry to.
    #[inline]
    pub(crate) fn wanted_floor(&self) -> Option<u64> {
        self.lru.wanted_floor()
    }

    pub(crate) fn raise_stamp(&self, entry: Head<'_>, floor: u64) {
        let word = Word(entry.access().load(Relaxed));
        if is_stamped(word) && self.lru.tick_of(Some(word.field())) < floor {
            // If a reader stamps it first, so much the better.
            let _ = entry.access().compare_exchange(word.0, word.with_field(floor as u32 & FIELD).0, Relaxed, Relaxed);
        }
    }

    /// Every entry has been raised to `floor`.
    pub(crate) fn set_floor(&self, floor: u64) {
        self.lru.set_floor(floor);
    }
}

fn is_stamped(word: Word) -> bool {
    matches!(word.scheme(), Scheme::LAST_USE | Scheme::LAST_WRITE)
}
