//! Calls that read and change deadlines.

use std::ffi::c_void;

use super::boundary::{Buffer, Out, boundary, cache_and_key, cache_and_key_to_read};
use super::lifecycle::kvcache_t;
use super::status::{kvcache_status_t, status_of};
use crate::base::clock::to_unix_ms;
use crate::engine::When;
use crate::{Error, ExpireIf, Result, Ttl};

/// As a write's TTL: never expire, unless the cache has a default-ttl.
/// A computed TTL of zero or less is an error, and never means this.
pub const KVCACHE_NO_TTL: i64 = i64::MAX;

/// Change the deadline only if the key has none.
pub const KVCACHE_EXPIRE_NX: u32 = 1;
/// Only if the key has one.
pub const KVCACHE_EXPIRE_XX: u32 = 2;
/// Only if the new one is later. Having none counts as the latest.
pub const KVCACHE_EXPIRE_GT: u32 = 4;
/// Only if the new one is earlier.
pub const KVCACHE_EXPIRE_LT: u32 = 8;

const _: () = assert!(KVCACHE_EXPIRE_NX == ExpireIf::NX.0 && KVCACHE_EXPIRE_XX == ExpireIf::XX.0);
const _: () = assert!(KVCACHE_EXPIRE_GT == ExpireIf::GT.0 && KVCACHE_EXPIRE_LT == ExpireIf::LT.0);

/// `time_ms` is a Unix time, and not a TTL. Redis's PXAT.
pub const KVCACHE_TIME_UNIX: u32 = 16;
/// The key keeps its deadline, and `time_ms` must be KVCACHE_NO_TTL. Redis's KEEPTTL.
pub const KVCACHE_TIME_KEEP: u32 = 32;

#[inline]
pub(super) fn when_in(ttl_ms: i64) -> When {
    if ttl_ms == KVCACHE_NO_TTL { When::Never } else { When::In(ttl_ms) }
}

pub(super) fn when_flagged(time_ms: i64, flags: u32) -> Result<When> {
    match flags {
        0 => Ok(when_in(time_ms)),
        KVCACHE_TIME_UNIX => Ok(if time_ms == KVCACHE_NO_TTL { When::Never } else { When::AtUnix(time_ms) }),
        KVCACHE_TIME_KEEP if time_ms == KVCACHE_NO_TTL => Ok(When::Keep),
        _ if flags & !(KVCACHE_TIME_UNIX | KVCACHE_TIME_KEEP) != 0 => {
            Err(Error::InvalidArgument("the flags have a bit that this call does not take"))
        }
        _ => Err(Error::InvalidArgument("KVCACHE_TIME_KEEP cannot be combined with a time: pass KVCACHE_NO_TTL")),
    }
}

fn millis(seconds: i64) -> Result<i64> {
    seconds.checked_mul(1000).ok_or(Error::TimeOutOfRange)
}

fn nearest_second(ms: i64) -> i64 {
    ms.saturating_add(500) / 1000
}

fn reply<T>(ttl: Ttl<T>, convert: impl FnOnce(T) -> i64) -> i64 {
    match ttl {
        Ttl::Missing => -2,
        Ttl::Never => -1,
        Ttl::Expires(time) => convert(time),
    }
}

/// PEXPIRE: the key dies in `ttl_ms` milliseconds; at once if that is zero or less.
///
/// `flags` is 0 or KVCACHE_EXPIRE_ bits: NX alone, or XX with at most one of GT and LT.
/// Returns KVCACHE_OK, KVCACHE_NOT_FOUND, or KVCACHE_UNCHANGED. It never needs room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_pexpire(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    ttl_ms: i64,
    flags: u32,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, key) = unsafe { cache_and_key(cache, key, key_len)? };
        cache.expire_when(key, When::In(ttl_ms), ExpireIf(flags)).map(status_of)
    })
}

/// PEXPIREAT: as `kvcache_pexpire`, with a Unix time in milliseconds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_pexpireat(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    unix_ms: i64,
    flags: u32,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, key) = unsafe { cache_and_key(cache, key, key_len)? };
        cache.expire_when(key, When::AtUnix(unix_ms), ExpireIf(flags)).map(status_of)
    })
}

/// EXPIRE: as `kvcache_pexpire`, in seconds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_expire(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    seconds: i64,
    flags: u32,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, key) = unsafe { cache_and_key(cache, key, key_len)? };
        cache.expire_when(key, When::In(millis(seconds)?), ExpireIf(flags)).map(status_of)
    })
}

/// EXPIREAT: as `kvcache_pexpire`, with a Unix time in seconds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_expireat(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    unix_seconds: i64,
    flags: u32,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, key) = unsafe { cache_and_key(cache, key, key_len)? };
        cache.expire_when(key, When::AtUnix(millis(unix_seconds)?), ExpireIf(flags)).map(status_of)
    })
}

/// PERSIST: takes the key's TTL away. KVCACHE_UNCHANGED if it had none; KVCACHE_NOT_FOUND if it is missing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_persist(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, key) = unsafe { cache_and_key(cache, key, key_len)? };
        cache.persist(key).map(status_of)
    })
}

/// GETEX: as `kvcache_get`, and then gives the key the TTL `time_ms`; KVCACHE_NO_TTL takes its TTL away.
/// `flags` is 0, KVCACHE_TIME_UNIX or KVCACHE_TIME_KEEP. If the value does not fit, nothing changes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_getex(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    time_ms: i64,
    flags: u32,
    buf: *mut c_void,
    buf_len: usize,
    value_len: *mut usize,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let ((cache, key), mut buffer) =
            unsafe { (cache_and_key(cache, key, key_len)?, Buffer::new(buf, buf_len, value_len)?) };
        let hit = cache.take_and_expire(key, when_flagged(time_ms, flags)?, |entry| {
            cache.view_value(entry, |value| buffer.fill(value))
        })?;
        Ok(buffer.status(hit))
    })
}

/// PTTL: stores the milliseconds that the key has left. As in Redis, that is -1 for a key
/// without a TTL and -2 for a missing one, and the status is KVCACHE_OK either way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_pttl(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    ttl_ms: *mut i64,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let ((cache, key), ttl_ms) = unsafe { (cache_and_key_to_read(cache, key, key_len)?, Out::new(ttl_ms)) };
        Ok(ttl_ms.put(reply(cache.ttl(key)?, |left| left.as_millis() as i64)))
    })
}

/// TTL: as `kvcache_pttl`, to the nearest second.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_ttl(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    seconds: *mut i64,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let ((cache, key), seconds) = unsafe { (cache_and_key_to_read(cache, key, key_len)?, Out::new(seconds)) };
        Ok(seconds.put(reply(cache.ttl(key)?, |left| nearest_second(left.as_millis() as i64))))
    })
}

/// PEXPIRETIME: as `kvcache_pttl`, but stores the deadline as a Unix time in milliseconds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_pexpiretime(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    unix_ms: *mut i64,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let ((cache, key), unix_ms) = unsafe { (cache_and_key_to_read(cache, key, key_len)?, Out::new(unix_ms)) };
        Ok(unix_ms.put(reply(cache.expire_time(key)?, to_unix_ms)))
    })
}

/// EXPIRETIME: as `kvcache_pexpiretime`, to the nearest second.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_expiretime(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    unix_seconds: *mut i64,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let ((cache, key), unix_seconds) =
            unsafe { (cache_and_key_to_read(cache, key, key_len)?, Out::new(unix_seconds)) };
        Ok(unix_seconds.put(reply(cache.expire_time(key)?, |time| nearest_second(to_unix_ms(time)))))
    })
}
