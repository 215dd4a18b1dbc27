//! Commands that read and change deadlines. None of them needs memory.

use std::ops::BitOr;
use std::time::{Duration, SystemTime};

use super::{Cache, Value};
use crate::base::clock::{self, Deadline};
use crate::base::error::{Error, Result};
use crate::engine::Access;
use crate::engine::Entry;
use crate::engine::Expiry;
use crate::engine::When;
use crate::engine::{Lifetime, Origin, Request, Target};

/// What has to be true for [`Cache::expire`] to change a deadline. `XX` combines with `GT` or `LT` by `|`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpireIf(pub(crate) u32);

impl ExpireIf {
    /// Nothing.
    pub const ALWAYS: Self = Self(0);
    /// The key has no TTL.
    pub const NX: Self = Self(1);
    /// The key has a TTL.
    pub const XX: Self = Self(2);
    /// The new deadline is later. No TTL counts as the latest.
    pub const GT: Self = Self(4);
    /// The new deadline is earlier.
    pub const LT: Self = Self(8);

    fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    fn check(self) -> Result<()> {
        let conflict = if self.0 >= 2 * Self::LT.0 {
            "the expiry flags have a bit that is not NX, XX, GT or LT"
        } else if self.has(Self::NX) && self != Self::NX {
            "NX cannot be combined with XX, GT or LT"
        } else if self.has(Self::GT) && self.has(Self::LT) {
            "GT cannot be combined with LT"
        } else {
            return Ok(());
        };
        Err(Error::InvalidArgument(conflict))
    }

    fn holds(self, old: Deadline, new: Deadline) -> bool {
        [(Self::NX, !old.is_set()), (Self::XX, old.is_set()), (Self::GT, new > old), (Self::LT, new < old)]
            .into_iter()
            .all(|(flag, is_true)| is_true || !self.has(flag))
    }
}

impl BitOr for ExpireIf {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What a command did to a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It changed the key.
    Changed,
    /// The key exists, and was left as it was.
    Unchanged,
    /// There is no such key.
    Missing,
}

/// When a key expires, as a `Duration` from now or as a `SystemTime`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ttl<T> {
    /// There is no such key.
    Missing,
    /// The key has no TTL.
    Never,
    /// The key has one.
    Expires(T),
}

impl Cache {
    /// EXPIRE, PEXPIRE, EXPIREAT and PEXPIREAT. A deadline that is not in the future deletes the key.
    pub fn expire(&self, key: impl AsRef<[u8]>, expiry: impl Into<Expiry>, condition: ExpireIf) -> Result<Outcome> {
        self.expire_when(key.as_ref(), When::of(expiry), condition)
    }

    /// PERSIST: takes the key's TTL away. [`Outcome::Unchanged`] if it had none.
    pub fn persist(&self, key: impl AsRef<[u8]>) -> Result<Outcome> {
        self.expire_when(key.as_ref(), When::Never, ExpireIf::XX)
    }

    pub(crate) fn expire_when(&self, key: &[u8], when: When, condition: ExpireIf) -> Result<Outcome> {
        let key = self.key(key)?;
        condition.check()?;
        let target = when.resolve(self.engine.time())?;
        self.engine.apply(Request::new(Origin::Command, key), |edit| {
            let Some(entry) = edit.entry() else { return Ok(Outcome::Missing) };
            let new = target.after(Some(entry)).map_or(Deadline(0), |Lifetime { deadline, .. }| deadline);
            let holds = condition.holds(entry.deadline(), new) && !matches!(target, Target::Keep);
            edit.expire(if holds { target } else { Target::Keep });
            Ok(if holds { Outcome::Changed } else { Outcome::Unchanged })
        })
    }

    /// GETEX: reads the value and sets its deadline. One in the past deletes the key.
    pub fn get_ex(&self, key: impl AsRef<[u8]>, expiry: impl Into<Expiry>) -> Result<Option<Value>> {
        let when = When::of(expiry);
        self.engine.with_room_for_copy(key.as_ref(), || {
            self.take_and_expire(key.as_ref(), when, |entry| Value::new(self, entry))
        })
    }

    pub(crate) fn take_and_expire<T>(
        &self,
        key: &[u8],
        when: When,
        take: impl FnMut(Entry<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let target = when.resolve_for_write(self.engine.time())?;
        self.take_and(key, take, |edit| edit.expire(target))
    }

    /// PTTL: the time that the key has left, in whole milliseconds. It does not count as using the key.
    pub fn ttl(&self, key: impl AsRef<[u8]>) -> Result<Ttl<Duration>> {
        self.deadline_as(key.as_ref(), |deadline| {
            Duration::from_millis(deadline.saturating_sub(self.engine.time().now()))
        })
    }

    /// PEXPIRETIME: when the key expires by the wall clock. It does not count as using the key.
    pub fn expire_time(&self, key: impl AsRef<[u8]>) -> Result<Ttl<SystemTime>> {
        let offset = self.engine.time().unix_offset();
        self.deadline_as(key.as_ref(), |deadline| clock::from_unix_ms(offset.saturating_add_unsigned(deadline)))
    }

    fn deadline_as<T>(&self, key: &[u8], convert: impl FnOnce(u64) -> T) -> Result<Ttl<T>> {
        Ok(match self.read(key, Access::Ignored, |entry| entry.deadline())? {
            None => Ttl::Missing,
            Some(Deadline::NEVER) => Ttl::Never,
            Some(Deadline(deadline)) => Ttl::Expires(convert(deadline)),
        })
    }
}
