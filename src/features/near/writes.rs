//! The commands that change a key. The server runs each in one atomic step, and the local copy is dropped.

use std::time::SystemTime;

use redis::Value as Reply;

use super::NearCache;
use super::remote::no_room;
use super::request::Request;
use super::wire::Pipeline;
use crate::base::clock::to_unix_ms;
use crate::engine::share;
use crate::engine::{When, check_key};
use crate::{Condition, Error, ExpireIf, Expiry, MAX_VALUE_LEN, Outcome, Result, Value};

/// GETDEL, unless the value is longer than `ARGV[1]` bytes: then the key stays, and the reply is the length.
/// A plain GETDEL would lose a value that the caller has no room for. `pcall` keeps an error's code.
const TAKE_IF_IT_FITS: &str = "local value = redis.pcall('GET', KEYS[1]) \
    if type(value) == 'table' then return value end \
    if value and #value > tonumber(ARGV[1]) then return #value end \
    local deleted = redis.pcall('DEL', KEYS[1]) \
    if type(deleted) == 'table' then return deleted end \
    return value";

/// What PTTL says of a missing key, and of a key without a TTL.
const PTTL_MISSING: i64 = -2;
const PTTL_NEVER: i64 = -1;

impl NearCache {
    /// SET, on the server. Once it returns, no thread reads an older value through this cache.
    ///
    /// A write is never sent twice: if its reply is lost, the error is [`Error::OutcomeUnknown`].
    /// All of this holds for the other writes too.
    pub fn set(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, expiry: impl Into<Expiry>) -> Result<()> {
        self.set_if(key, value, expiry, Condition::Always).map(drop)
    }

    /// SET with NX, XX or, if the server has it, IFEQ. Returns whether the condition held on the server.
    pub fn set_if(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        expiry: impl Into<Expiry>,
        condition: Condition<'_>,
    ) -> Result<bool> {
        self.set_when(key.as_ref(), value.as_ref(), When::of(expiry), condition)
    }

    pub(crate) fn set_when(&self, key: &[u8], value: &[u8], when: When, condition: Condition<'_>) -> Result<bool> {
        check_key(key)?;
        check_value(value)?;
        self.check_time(when)?;
        let mut digits = itoa::Buffer::new();
        let mut words: Vec<&[u8]> = vec![b"SET", key, value];
        match condition {
            Condition::Always => {}
            Condition::Absent => words.push(b"NX"),
            Condition::Present => words.push(b"XX"),
            Condition::Equals(expected) => words.extend([b"IFEQ", check_value(expected)?]),
        }
        match when {
            When::Never => {}
            When::In(ms) => words.extend([b"PX", digits.format(ms).as_bytes()]),
            When::AtUnix(ms) => words.extend([b"PXAT", digits.format(ms).as_bytes()]),
            When::Keep => words.push(b"KEEPTTL"),
        }
        match self.write(key, Pipeline::of(&words)?, 0)? {
            Reply::Okay => Ok(true),
            Reply::Nil => Ok(false),
            _ => Err(nonsense("SET")),
        }
    }

    /// DEL. Returns whether the key existed.
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        let key = key.as_ref();
        check_key(key)?;
        Ok(self.write_for_number(key, Pipeline::of(&[b"DEL", key])?)? > 0)
    }

    /// GETDEL: of all the server's clients, one gets the value. If it is too large to be read, the key stays.
    pub fn get_del(&self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        let taken = self.take_if_it_fits(key.as_ref(), usize::MAX)?;
        let shared = taken.map(share).transpose().map_err(|cause| Request::unknown_outcome(&cause))?;
        Ok(shared.map(Value::shared))
    }

    pub(crate) fn take_if_it_fits(&self, key: &[u8], buffer_len: usize) -> Result<Option<Vec<u8>>> {
        check_key(key)?;
        let (longest, mut digits) = (self.longest_value(), itoa::Buffer::new());
        let room = longest.min(buffer_len);
        let script = Pipeline::of(&[b"EVAL", TAKE_IF_IT_FITS.as_bytes(), b"1", key, digits.format(room).as_bytes()])?;
        match self.write(key, script, room)? {
            Reply::BulkString(value) => Ok(Some(value)),
            Reply::Nil => Ok(None),
            Reply::Int(len @ 0..) if len as usize > longest => Err(no_room(len as usize, longest)),
            Reply::Int(len @ 0..) => Err(Error::BufferTooSmall { needed: len as usize, given: buffer_len }),
            _ => Err(nonsense("EVAL")),
        }
    }

    /// INCRBY. A missing key counts as 0; an existing one keeps its TTL. Returns the new value.
    pub fn incr_by(&self, key: impl AsRef<[u8]>, delta: i64) -> Result<i64> {
        self.increment(key.as_ref(), delta, When::Never)
    }

    /// INCRBY, where a key that this creates gets `expiry`: one rate limiter for all of the server's clients.
    ///
    /// ```no_run
    /// # let near = kvcache::NearCache::open("redis://127.0.0.1:6379", "")?;
    /// let requests = near.incr_by_expiring("client:7", 1, std::time::Duration::from_secs(60))?;
    /// assert!(requests <= 100, "too many requests this minute");
    /// # Ok::<(), kvcache::Error>(())
    /// ```
    pub fn incr_by_expiring(&self, key: impl AsRef<[u8]>, delta: i64, expiry: impl Into<Expiry>) -> Result<i64> {
        self.increment(key.as_ref(), delta, When::of(expiry))
    }

    pub(crate) fn increment(&self, key: &[u8], delta: i64, when_new: When) -> Result<i64> {
        check_key(key)?;
        self.check_time(when_new)?;
        let [mut delta_digits, mut ttl_digits] = [itoa::Buffer::new(); 2];
        let add: &[&[u8]] = &[b"INCRBY", key, delta_digits.format(delta).as_bytes()];
        let ttl_ms = match when_new {
            When::Never | When::Keep => return self.write_for_number(key, Pipeline::of(add)?),
            When::In(ms) => ms,
            // Not PXAT: with a past deadline SET would make no key, and INCRBY then one that never expires.
            When::AtUnix(ms) => ms.saturating_sub(to_unix_ms(SystemTime::now())).max(1),
        };
        let create: &[&[u8]] = &[b"SET", key, b"0", b"NX", b"PX", ttl_digits.format(ttl_ms).as_bytes()];
        match self.write(key, Pipeline::transaction(&[create, add])?, 0)?.as_sequence() {
            Some(&[_, Reply::Int(sum)]) => Ok(sum),
            _ => Err(nonsense("INCRBY")),
        }
    }

    /// PEXPIRE and PEXPIREAT. A deadline that is not in the future deletes the key.
    /// With a deadline, any condition but `ALWAYS` needs Valkey, or Redis 7 or later.
    pub fn expire(&self, key: impl AsRef<[u8]>, expiry: impl Into<Expiry>, condition: ExpireIf) -> Result<Outcome> {
        self.expire_when(key.as_ref(), When::of(expiry), condition)
    }

    /// PERSIST: takes the key's TTL away. [`Outcome::Unchanged`] if it had none.
    pub fn persist(&self, key: impl AsRef<[u8]>) -> Result<Outcome> {
        self.expire_when(key.as_ref(), When::Never, ExpireIf::XX)
    }

    pub(crate) fn expire_when(&self, key: &[u8], when: When, condition: ExpireIf) -> Result<Outcome> {
        // This changes nothing, and refuses the keys and conditions that a plain cache does.
        self.local.expire(key, Expiry::Keep, condition)?;
        let (command, ms): (&[u8], _) = match when {
            When::In(ms) => (b"PEXPIRE", ms),
            When::AtUnix(ms) => (b"PEXPIREAT", ms),
            When::Never => return self.remove_ttl(key, condition),
            When::Keep => return Ok(outcome(self.ttl_on_server(key)?, false)),
        };
        if ms > 0 {
            self.check_time(when)?;
        }
        let mut digits = itoa::Buffer::new();
        let mut words = vec![command, key, digits.format(ms.max(0)).as_bytes()];
        let flags = [(ExpireIf::NX, "NX"), (ExpireIf::XX, "XX"), (ExpireIf::GT, "GT"), (ExpireIf::LT, "LT")];
        words.extend(flags.iter().filter(|(flag, _)| includes(condition, *flag)).map(|(_, name)| name.as_bytes()));
        if condition == ExpireIf::ALWAYS {
            let is_changed = self.write_for_number(key, Pipeline::of(&words)?)? > 0;
            return Ok(if is_changed { Outcome::Changed } else { Outcome::Missing });
        }
        let (old_ttl, changes) = self.ttl_and_then(key, &words)?;
        Ok(outcome(old_ttl, changes > 0))
    }

    /// PERSIST takes no conditions, so they are applied here. Having no TTL counts as the latest deadline.
    fn remove_ttl(&self, key: &[u8], condition: ExpireIf) -> Result<Outcome> {
        if condition == ExpireIf::NX || includes(condition, ExpireIf::LT) {
            // Neither lets an existing TTL be removed.
            let ttl = self.ttl_on_server(key)?;
            return Ok(outcome(ttl, condition == ExpireIf::NX && ttl == PTTL_NEVER));
        }
        let (old_ttl, changes) = self.ttl_and_then(key, &[b"PERSIST", key])?;
        Ok(outcome(old_ttl, changes > 0 || condition == ExpireIf::ALWAYS))
    }

    fn ttl_on_server(&self, key: &[u8]) -> Result<i64> {
        self.write_for_number(key, Pipeline::of(&[b"PTTL", key])?)
    }

    /// The replies to PTTL and then to `command`, whose own 0 does not tell a missing key from a failed condition.
    fn ttl_and_then(&self, key: &[u8], command: &[&[u8]]) -> Result<(i64, i64)> {
        match self.write(key, Pipeline::transaction(&[&[b"PTTL", key], command])?, 0)?.as_sequence() {
            Some(&[Reply::Int(ttl), Reply::Int(changes)]) => Ok((ttl, changes)),
            _ => Err(nonsense("EXEC")),
        }
    }

    fn write_for_number(&self, key: &[u8], command: Pipeline) -> Result<i64> {
        if let Reply::Int(number) = self.write(key, command, 0)? { Ok(number) } else { Err(nonsense("a write")) }
    }

    /// Refuses the times that a plain cache's SET does.
    fn check_time(&self, when: When) -> Result<()> {
        when.resolve_for_write(self.local.engine.time()).map(drop)
    }
}

fn check_value(value: &[u8]) -> Result<&[u8]> {
    if value.len() > MAX_VALUE_LEN {
        Err(Error::ValueTooLarge { len: value.len(), max: MAX_VALUE_LEN })
    } else {
        Ok(value)
    }
}

fn includes(condition: ExpireIf, flag: ExpireIf) -> bool {
    condition | flag == condition
}

fn outcome(old_ttl: i64, is_changed: bool) -> Outcome {
    match (old_ttl, is_changed) {
        (PTTL_MISSING, _) => Outcome::Missing,
        (_, true) => Outcome::Changed,
        (_, false) => Outcome::Unchanged,
    }
}

fn nonsense(command: &str) -> Error {
    Request::unknown_outcome(&format_args!("the server sent a reply to {command} that makes no sense"))
}
