//! The ways to say when a key should die, and how they become deadlines.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use crate::base::clock::{self, Deadline, Timebase};
use crate::base::error::{Error, Result};
use crate::engine::Engine;
use crate::engine::entry::Entry;

/// When a key expires. A `Duration`, an `Option` of one, and a `SystemTime` convert to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    /// Not at all, unless this is a write and the cache has a `default-ttl`.
    Never,
    /// After this long, in whole milliseconds rounded up. Changes of the wall clock do not matter.
    After(Duration),
    /// At this time, as the wall clock stands now. A time after the year 9999 counts as that year's end.
    At(SystemTime),
    /// When it would have before this call; as `Never`, for a new key. Redis's KEEPTTL.
    Keep,
}

impl From<Duration> for Expiry {
    fn from(ttl: Duration) -> Self {
        Self::After(ttl)
    }
}

impl From<Option<Duration>> for Expiry {
    fn from(ttl: Option<Duration>) -> Self {
        ttl.map_or(Self::Never, Self::After)
    }
}

impl From<SystemTime> for Expiry {
    fn from(time: SystemTime) -> Self {
        Self::At(time)
    }
}

/// An [`Expiry`] in the signed milliseconds that C and Redis use.
#[derive(Clone, Copy, Debug)]
pub(crate) enum When {
    Never,
    In(i64),
    AtUnix(i64),
    Keep,
}

/// TTLs that need neither the precise clock nor a check of the sum: clocks stay below 2⁴⁷.
const ORDINARY_TTL_START: i64 = clock::LONG_TTL_MS as i64;
const ORDINARY_TTL_END: i64 = 1 << 46;

/// The end of the year 9999. Redis takes any Unix time and a header holds 48 bits, so later times become this.
/// It leaves room for the larger uptime of another machine that loads the key.
const LATEST_UNIX_MS: i64 = 253_402_300_799_999;

impl When {
    #[inline]
    pub(crate) fn of(expiry: impl Into<Expiry>) -> Self {
        match expiry.into() {
            Expiry::Never => Self::Never,
            Expiry::After(ttl) => Self::In(clock::whole_ms(ttl).try_into().unwrap_or(i64::MAX)),
            Expiry::At(time) => Self::AtUnix(clock::to_unix_ms(time)),
            Expiry::Keep => Self::Keep,
        }
    }

    /// As SET and GETEX take it: a time of zero or less is a mistake.
    #[inline(always)]
    pub(crate) fn resolve_for_write(self, time: &Timebase) -> Result<Target> {
        match self {
            Self::In(ms @ ORDINARY_TTL_START..ORDINARY_TTL_END) => {
                let now = time.recent();
                Ok(Target::Live(Lifetime { deadline: Deadline(now + ms as u64), now }))
            }
            Self::In(ms) | Self::AtUnix(ms) if ms <= 0 => Err(Error::InvalidTtl { ms }),
            _ => self.resolve(time),
        }
    }

    #[inline(always)]
    pub(crate) fn resolve(self, time: &Timebase) -> Result<Target> {
        let (at, now) = match self {
            Self::Never => return Ok(Target::Live(Lifetime::FOREVER)),
            Self::Keep => return Ok(Target::Keep),
            Self::In(ms) => {
                let now = time.start_of(ms.max(0) as u64);
                (ms.saturating_add_unsigned(now), now)
            }
            Self::AtUnix(ms) => (ms.min(LATEST_UNIX_MS).saturating_sub(time.unix_offset()), time.now()),
        };
        match at {
            _ if at >= Deadline::NEVER.0 as i64 => Err(Error::TimeOutOfRange),
            _ if at <= now as i64 => Ok(Target::Past),
            _ => Ok(Target::Live(Lifetime { deadline: Deadline(at as u64), now })),
        }
    }
}

impl Engine {
    /// `default-ttl`, if `when` gives no TTL and there is that setting.
    #[inline(always)]
    pub(crate) fn or_default_ttl(&self, when: When) -> When {
        match when {
            When::Never if let ms @ 1.. = self.expirer.default_ttl_ms.load(Relaxed) => When::In(ms as i64),
            _ => when,
        }
    }

    /// What a command that stores a value makes of `when`.
    #[inline(always)]
    pub(crate) fn target_to_store(&self, when: When) -> Result<Target> {
        self.or_default_ttl(when).resolve_for_write(&self.time)
    }

    /// [`Target::after`], where a new key that has no deadline to keep gets the default TTL.
    #[inline(always)]
    pub(in crate::engine) fn lifetime_after(&self, target: Target, old: Option<Entry<'_>>) -> Option<Lifetime> {
        match (target, old) {
            (Target::Keep, None) => self.target_to_store(When::Never).unwrap_or(target).after(None),
            _ => target.after(old),
        }
    }
}

/// A deadline for an entry, and the time at which it was worked out.
#[derive(Clone, Copy)]
pub(crate) struct Lifetime {
    pub(crate) deadline: Deadline,
    /// Any recent time will do; it is not looked at unless there is a deadline.
    pub(crate) now: u64,
}

impl Lifetime {
    pub(crate) const FOREVER: Self = Self { deadline: Deadline::NEVER, now: 0 };
}

/// What a change does to a key's deadline.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    Live(Lifetime),
    Keep,
    /// The deadline is not in the future, so the key goes at once.
    Past,
}

impl Target {
    /// The lifetime of what takes the place of `old`, or `None` if it is over.
    #[inline(always)]
    pub(crate) fn after(self, old: Option<Entry<'_>>) -> Option<Lifetime> {
        match self {
            Self::Live(lifetime) => Some(lifetime),
            // The bucket's timer covers this deadline already, so the time is not needed.
            Self::Keep => Some(old.map_or(Lifetime::FOREVER, |old| Lifetime { deadline: old.deadline(), now: 0 })),
            Self::Past => None,
        }
    }
}
