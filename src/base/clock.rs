//! Time as the cache sees it.
//!
//! Deadlines count monotonic milliseconds, so a step of the wall clock neither
//! kills nor revives a key. A precise reading costs as much as a whole hit, so
//! the hot paths ask a cheaper question: has the kernel's second, or its tick,
//! changed since the last precise reading? If not, that reading is at most a
//! second, or a tick, old, which settles every deadline that is not close.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::{Duration, SystemTime};

use crate::base::os::time;

/// A source of time that replaces the system's, for tests and simulations.
///
/// It is called with the cache's locks held: it must be quick, and must not call the cache.
pub trait Clock: Send + Sync + 'static {
    /// Milliseconds since any fixed moment. Never goes back, and stays below 2⁴⁷.
    fn monotonic_ms(&self) -> u64;

    /// Milliseconds since the Unix epoch. May jump.
    fn unix_ms(&self) -> i64;
}

/// A [`Clock`] that moves only when told to. Its clones show the same time.
///
/// ```
/// use std::time::Duration;
/// use kvcache::{Cache, ManualClock};
///
/// let clock = ManualClock::new();
/// let cache = Cache::builder().clock(clock.clone()).build()?;
/// cache.set("session", "alive", Duration::from_secs(60))?;
/// clock.advance(Duration::from_secs(61));
/// assert!(!cache.exists("session")?);
/// # Ok::<(), kvcache::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<Hands>);

#[derive(Debug)]
struct Hands {
    elapsed_ms: AtomicU64,
    /// The sum of the steps' fractions of a millisecond.
    fractions_ns: AtomicU64,
    unix_ms: AtomicI64,
}

impl ManualClock {
    /// A stopped clock that shows the present time.
    pub fn new() -> Self {
        let [elapsed_ms, fractions_ns] = Default::default();
        Self(Arc::new(Hands { elapsed_ms, fractions_ns, unix_ms: AtomicI64::new(time::unix_ms()) }))
    }

    /// Lets time pass. The clock shows whole milliseconds, and fractions add up.
    pub fn advance(&self, by: Duration) {
        const NS_PER_MS: u64 = 1_000_000;
        let fraction = u64::from(by.subsec_nanos()) % NS_PER_MS;
        let carry = (self.0.fractions_ns.fetch_add(fraction, Relaxed) % NS_PER_MS + fraction) / NS_PER_MS;
        let ms = by.as_millis() as u64 + carry;
        self.0.elapsed_ms.fetch_add(ms, Relaxed);
        self.0.unix_ms.fetch_add(ms as i64, Relaxed);
    }

    /// Sets the wall clock, as an administrator would. No time passes.
    pub fn set_wall_time(&self, to: SystemTime) {
        self.0.unix_ms.store(to_unix_ms(to), Relaxed);
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for ManualClock {
    fn monotonic_ms(&self) -> u64 {
        self.0.elapsed_ms.load(Relaxed)
    }

    fn unix_ms(&self) -> i64 {
        self.0.unix_ms.load(Relaxed)
    }
}

/// Whole milliseconds since the Unix epoch, saturating.
pub(crate) fn to_unix_ms(time: SystemTime) -> i64 {
    let millis = |span: Duration| i64::try_from(span.as_millis()).unwrap_or(i64::MAX);
    time.duration_since(SystemTime::UNIX_EPOCH).map_or_else(|before| -millis(before.duration()), millis)
}

/// Rounded up, and saturating.
#[inline]
pub(crate) fn whole_ms(span: Duration) -> u64 {
    span.as_secs().saturating_mul(1000).saturating_add(span.subsec_nanos().div_ceil(1_000_000).into())
}

pub(crate) fn from_unix_ms(unix_ms: i64) -> SystemTime {
    let span = Duration::from_millis(unix_ms.unsigned_abs());
    if unix_ms < 0 { SystemTime::UNIX_EPOCH - span } else { SystemTime::UNIX_EPOCH + span }
}

/// The last monotonic millisecond in which a key is alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Deadline(pub(crate) u64);

impl Deadline {
    /// The largest value that fits an entry's header; later than every other.
    pub(crate) const NEVER: Self = Self((1 << 48) - 1);

    #[inline]
    pub(crate) fn is_set(self) -> bool {
        self != Self::NEVER
    }

    /// In Unix milliseconds, given [`Timebase::unix_offset`].
    #[inline]
    pub(crate) fn to_unix(self, unix_offset: i64) -> Option<i64> {
        self.is_set().then(|| unix_offset.saturating_add_unsigned(self.0))
    }
}

/// A reading that is known to be under a second old is trusted this far ahead.
const SECOND_MARGIN_MS: u64 = 2000;
/// A reading that is known to be under a tick old is trusted this far ahead.
const JIFFY_MARGIN_MS: u64 = 100;
/// A TTL this long may start from a reading that is a tick old, and so end a tick early.
pub(crate) const LONG_TTL_MS: u64 = 10_000;
const LONGEST_TICK_MS: u64 = 10;
/// The two clocks cannot be read at one instant; a smaller difference is that, not a step.
const STEP_MS: u64 = 20;

pub(crate) struct Timebase {
    injected: Option<Box<dyn Clock>>,
    /// A precise reading, taken no earlier than `second` and `jiffy` began. An injected clock never sets them.
    reading: AtomicU64,
    second: AtomicU64,
    jiffy: AtomicU64,
    unix_offset: AtomicI64,
    /// The reading at which `recent_unix_offset` last measured it.
    offset_reading: AtomicU64,
}

impl Timebase {
    pub(crate) fn new(injected: Option<Box<dyn Clock>>) -> Self {
        let [reading, offset_reading] = Default::default();
        let [second, jiffy] = [u64::MAX; 2].map(AtomicU64::new);
        Self { injected, reading, second, jiffy, unix_offset: AtomicI64::new(i64::MIN), offset_reading }
    }

    pub(crate) fn is_injected(&self) -> bool {
        self.injected.is_some()
    }

    pub(crate) fn now(&self) -> u64 {
        // From 2, so that a deadline of 0, and the timers' bound of 1 for it, are past on any clock.
        self.injected.as_ref().map_or_else(time::boot_ms, |clock| clock.monotonic_ms() + 2)
    }

    /// The time, at most a kernel tick ago.
    #[inline]
    pub(crate) fn recent(&self) -> u64 {
        if time::jiffy() == self.jiffy.load(Acquire) {
            return self.reading.load(Relaxed);
        }
        self.read_afresh()
    }

    /// The time, at most a second ago.
    #[inline(always)]
    pub(crate) fn rough(&self) -> u64 {
        if time::second() == self.second.load(Acquire) {
            return self.reading.load(Relaxed);
        }
        self.read_afresh()
    }

    #[cold]
    fn read_afresh(&self) -> u64 {
        if self.injected.is_some() {
            return self.now();
        }
        let (second, jiffy) = (time::second(), time::jiffy());
        let now = time::boot_ms();
        self.reading.fetch_max(now, Relaxed);
        self.second.store(second, Release);
        self.jiffy.store(jiffy, Release);
        now
    }

    /// The time from which to count a TTL of `ttl_ms`.
    #[inline]
    pub(crate) fn start_of(&self, ttl_ms: u64) -> u64 {
        if ttl_ms >= LONG_TTL_MS { self.recent() } else { self.now() }
    }

    /// A time that is not before now, from which to count a span that must not end early. It is late by at most
    /// a second if the span is a minute or more, and otherwise by a tick.
    #[inline(always)]
    pub(crate) fn late_start_of(&self, span_ms: u64) -> u64 {
        let (reading, its_age) =
            if span_ms >= 60_000 { (self.rough(), 1000 + LONGEST_TICK_MS) } else { (self.recent(), LONGEST_TICK_MS) };
        reading + if self.is_injected() { 0 } else { its_age }
    }

    /// Exact, and cheap unless the deadline is close.
    #[inline(always)]
    pub(crate) fn has_passed(&self, deadline: Deadline) -> bool {
        self.has_passed_as_of(deadline, None)
    }

    /// [`has_passed`](Self::has_passed), for a caller that may have a [`rough`](Self::rough) time at hand.
    #[inline(always)]
    pub(crate) fn has_passed_as_of(&self, deadline: Deadline, rough: Option<u64>) -> bool {
        deadline.is_set()
            && deadline.0 < rough.unwrap_or_else(|| self.rough()) + SECOND_MARGIN_MS
            && self.has_just_passed(deadline)
    }

    #[cold]
    fn has_just_passed(&self, Deadline(deadline): Deadline) -> bool {
        let recent = self.recent();
        deadline < recent || (deadline < recent + JIFFY_MARGIN_MS && deadline < self.now())
    }

    /// [`unix_offset`](Self::unix_offset), at most a second ago.
    #[inline]
    pub(crate) fn recent_unix_offset(&self) -> i64 {
        let reading = self.rough();
        if self.injected.is_none() && self.offset_reading.load(Acquire) == reading {
            return self.unix_offset.load(Relaxed);
        }
        let offset = self.unix_offset();
        self.offset_reading.store(reading, Release);
        offset
    }

    /// Unix time minus monotonic time. It changes only when the wall clock
    /// steps, so an absolute deadline reads back exactly as it was set.
    pub(crate) fn unix_offset(&self) -> i64 {
        let known = self.unix_offset.load(Relaxed);
        let measure = || {
            let wall = self.injected.as_ref().map_or_else(time::unix_ms, |clock| clock.unix_ms());
            wall.saturating_sub_unsigned(self.now())
        };
        if measure().abs_diff(known) <= STEP_MS {
            return known;
        }
        // Being descheduled between the two readings looks like a step back, so take the best of several.
        let measured = measure().max(measure()).max(measure());
        if measured.abs_diff(known) <= STEP_MS {
            return known;
        }
        self.unix_offset.compare_exchange(known, measured, Relaxed, Relaxed).err().unwrap_or(measured)
    }
}
