//! Calls that store and delete values.

use std::ffi::c_void;

use super::boundary::{Buffer, Out, borrow_array_mut, borrow_bytes, borrow_cache, boundary, cache_and_key};
use super::lifecycle::kvcache_t;
use super::ordering;
use super::status::{KVCACHE_OK, KVCACHE_UNCHANGED, found, kvcache_status_t, report};
use super::ttl::{when_flagged, when_in};
use crate::cache::IGNORE_OLD;
use crate::engine::BATCH;
use crate::engine::Entry;
use crate::{Condition, Error, Result};

/// Write only if the key does not exist.
pub const KVCACHE_SET_NX: u32 = 1;
/// Write only if the key exists.
pub const KVCACHE_SET_XX: u32 = 2;
/// Write only if the key has the expected value.
pub const KVCACHE_SET_IFEQ: u32 = 4;
/// The length that `kvcache_set_get` stores for a key that had no value.
pub const KVCACHE_NO_VALUE: u64 = u64::MAX;

pub(super) const CONDITIONS: u32 = KVCACHE_SET_NX | KVCACHE_SET_XX | KVCACHE_SET_IFEQ;

/// One write of `kvcache_set_many`.
#[repr(C)]
pub struct kvcache_write_t {
    pub key: *const c_void,
    pub key_len: usize,
    pub value: *const c_void,
    pub value_len: usize,
    pub ttl_ms: i64,
    /// Out: as `kvcache_set` would return it.
    pub status: kvcache_status_t,
}

/// # Safety
///
/// As for [`borrow_bytes`].
pub(super) unsafe fn condition<'a>(flags: u32, expected: *const c_void, expected_len: usize) -> Result<Condition<'a>> {
    match flags & CONDITIONS {
        0 => Ok(Condition::Always),
        KVCACHE_SET_NX => Ok(Condition::Absent),
        KVCACHE_SET_XX => Ok(Condition::Present),
        // SAFETY: passed on to the caller.
        KVCACHE_SET_IFEQ => unsafe { borrow_bytes(expected, expected_len, "expected") }.map(Condition::Equals),
        _ => Err(Error::InvalidArgument("NX, XX and IFEQ cannot be combined")),
    }
}

pub(super) fn written(is_written: bool) -> kvcache_status_t {
    if is_written { KVCACHE_OK } else { KVCACHE_UNCHANGED }
}

/// SET: stores a copy of the value for `ttl_ms` milliseconds, or with KVCACHE_NO_TTL for good.
///
/// Room is made first, so the limit holds throughout. A TTL of zero or less is
/// KVCACHE_ERR_INVALID_TTL. Without room it is KVCACHE_ERR_FULL or KVCACHE_ERR_MEMORY_HELD.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_set(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    value: *const c_void,
    value_len: usize,
    ttl_ms: i64,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let ((cache, key), value) =
            unsafe { (cache_and_key(cache, key, key_len)?, borrow_bytes(value, value_len, "value")?) };
        cache.set_inline(key, value, when_in(ttl_ms)).map(|()| KVCACHE_OK)
    })
}

/// SET with options. `flags` has at most one of KVCACHE_SET_NX, _XX and _IFEQ (which alone
/// reads `expected`), and at most one of KVCACHE_TIME_UNIX and KVCACHE_TIME_KEEP.
///
/// Returns KVCACHE_UNCHANGED if the condition does not hold. A past deadline deletes the key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_set_if(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    value: *const c_void,
    value_len: usize,
    time_ms: i64,
    flags: u32,
    expected: *const c_void,
    expected_len: usize,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let ((cache, key), value, condition) = unsafe {
            (
                cache_and_key(cache, key, key_len)?,
                borrow_bytes(value, value_len, "value")?,
                condition(flags, expected, expected_len)?,
            )
        };
        Ok(written(cache.set_fully(key, value, when_flagged(time_ms, flags & !CONDITIONS)?, condition, IGNORE_OLD)?.0))
    })
}

/// SET with GET: as `kvcache_set_if`, and whether or not the condition holds, copies the old
/// value to `buf`. `*old_len` gets its length, or KVCACHE_NO_VALUE. If it does not fit, nothing changes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_set_get(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    value: *const c_void,
    value_len: usize,
    time_ms: i64,
    flags: u32,
    expected: *const c_void,
    expected_len: usize,
    buf: *mut c_void,
    buf_len: usize,
    old_len: *mut usize,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let ((cache, key), value, condition, mut buffer) = unsafe {
            (
                cache_and_key(cache, key, key_len)?,
                borrow_bytes(value, value_len, "value")?,
                condition(flags, expected, expected_len)?,
                Buffer::new(buf, buf_len, old_len)?,
            )
        };
        let when = when_flagged(time_ms, flags & !CONDITIONS)?;
        let (is_written, old) = cache.set_fully(
            key,
            value,
            when,
            condition,
            Some(|old: Entry<'_>| cache.view_value(old, |value| buffer.fill(value))),
        )?;
        if old.is_none() {
            buffer.len.put(KVCACHE_NO_VALUE as usize);
        }
        Ok(written(is_written))
    })
}

/// `kvcache_set` for each of `count` writes, in order, with their cache misses overlapped.
/// Each write is atomic; the batch is not. Returns KVCACHE_OK even if some writes fail.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_set_many(
    cache: *mut kvcache_t,
    writes: *mut kvcache_write_t,
    count: usize,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, writes) = unsafe { (borrow_cache(cache)?, borrow_array_mut(writes, count, "writes")?) };
        // SAFETY: the caller keeps those rules for each write too.
        let borrow = |write: &kvcache_write_t| unsafe {
            Ok((borrow_bytes(write.key, write.key_len, "key")?, borrow_bytes(write.value, write.value_len, "value")?))
        };
        let borrowed = writes.iter().map(|write| borrow(write).map(|(key, value)| (key, value, when_in(write.ttl_ms))));
        if let Some(results) = cache.set_with_one_sync(borrowed) {
            for (write, result) in writes.iter_mut().zip(results) {
                write.status = result.map_or_else(report, |()| KVCACHE_OK);
            }
            return Ok(KVCACHE_OK);
        }
        for chunk in writes.chunks_mut(BATCH) {
            cache.warm_up(chunk.iter().flat_map(borrow).map(|(key, _)| key));
            for write in chunk {
                let result =
                    borrow(write).and_then(|(key, value)| cache.set_plainly(key, value, when_in(write.ttl_ms)));
                write.status = result.map_or_else(report, |()| KVCACHE_OK);
            }
        }
        Ok(KVCACHE_OK)
    })
}

/// DEL: KVCACHE_OK or KVCACHE_NOT_FOUND. It never needs room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_del(cache: *mut kvcache_t, key: *const c_void, key_len: usize) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, key) = unsafe { cache_and_key(cache, key, key_len)? };
        cache.delete(key).map(found)
    })
}

/// GETDEL: as `kvcache_get`, and then deletes the key. If the value does not fit, the key stays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_getdel(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    buf: *mut c_void,
    buf_len: usize,
    value_len: *mut usize,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let ((cache, key), mut buffer) =
            unsafe { (cache_and_key(cache, key, key_len)?, Buffer::new(buf, buf_len, value_len)?) };
        let hit = cache.take_and_delete(key, |entry| cache.view_value(entry, |value| buffer.fill(value)))?;
        Ok(buffer.status(hit))
    })
}

/// APPEND: creates the key if need be, keeps its TTL, and stores the new length in `*value_len`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_append(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    tail: *const c_void,
    tail_len: usize,
    value_len: *mut usize,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let ((cache, key), tail, value_len) = unsafe {
            (cache_and_key(cache, key, key_len)?, borrow_bytes(tail, tail_len, "tail")?, Out::new(value_len))
        };
        Ok(value_len.put(cache.append(key, tail)?))
    })
}

/// INCRBY: a missing key counts as 0, and an existing one keeps its TTL. `*value` gets the sum.
/// Fails with KVCACHE_ERR_NOT_INTEGER or KVCACHE_ERR_OVERFLOW.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_incrby(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    delta: i64,
    value: *mut i64,
) -> kvcache_status_t {
    // SAFETY: the same rules apply.
    unsafe { kvcache_incrby_ex(cache, key, key_len, delta, super::ttl::KVCACHE_NO_TTL, value) }
}

/// INCRBY, where a key that this call creates gets `ttl_ms`: a fixed-window rate limiter.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_incrby_ex(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    delta: i64,
    ttl_ms: i64,
    value: *mut i64,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let ((cache, key), value) = unsafe { (cache_and_key(cache, key, key_len)?, Out::new(value)) };
        Ok(value.put(cache.increment(key, delta, when_in(ttl_ms))?))
    })
}

/// RENAME: the value and TTL replace whatever `new_key` had. KVCACHE_NOT_FOUND if `key` is
/// missing. It copies the value, and may need room as a write does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_rename(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    new_key: *const c_void,
    new_key_len: usize,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let ((cache, key), new_key) =
            unsafe { (cache_and_key(cache, key, key_len)?, borrow_bytes(new_key, new_key_len, "new_key")?) };
        ordering::renames_to(new_key);
        cache.rename(key, new_key).map(found)
    })
}
