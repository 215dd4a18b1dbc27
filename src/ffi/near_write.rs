//! The near cache's writes, which a server carries out.

use std::ffi::c_void;

use super::boundary::{Buffer, Out, borrow_bytes, boundary};
use super::near::{borrow_near, kvcache_near_t};
use super::status::{KVCACHE_OK, found, kvcache_status_t, status_of};
use super::ttl::{KVCACHE_NO_TTL, when_flagged, when_in};
use super::write::{CONDITIONS, condition, written};
use crate::engine::When;
use crate::{Condition, Error, ExpireIf, NearCache, Result};

/// # Safety
///
/// As for [`borrow_near`] and [`borrow_bytes`].
unsafe fn near_and_key<'a>(
    near: *mut kvcache_near_t,
    key: *const c_void,
    key_len: usize,
) -> Result<(&'a NearCache, &'a [u8])> {
    // SAFETY: passed on to the caller.
    unsafe { Ok((&borrow_near(near)?.near, borrow_bytes(key, key_len, "key")?)) }
}

/// As `kvcache_set`, on the server. Once it returns, no thread reads an older value through this handle.
///
/// A write is never sent twice: if its reply is lost, the status is KVCACHE_ERR_OUTCOME_UNKNOWN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_near_set(
    near: *mut kvcache_near_t,
    key: *const c_void,
    key_len: usize,
    value: *const c_void,
    value_len: usize,
    ttl_ms: i64,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let ((near, key), value) =
            unsafe { (near_and_key(near, key, key_len)?, borrow_bytes(value, value_len, "value")?) };
        near.set_when(key, value, when_in(ttl_ms), Condition::Always).map(|_| KVCACHE_OK)
    })
}

/// As `kvcache_set_if`, on the server, and otherwise like `kvcache_near_set`.
/// KVCACHE_SET_IFEQ needs a server whose SET has IFEQ.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_near_set_if(
    near: *mut kvcache_near_t,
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
        let ((near, key), value, condition) = unsafe {
            (
                near_and_key(near, key, key_len)?,
                borrow_bytes(value, value_len, "value")?,
                condition(flags, expected, expected_len)?,
            )
        };
        near.set_when(key, value, when_flagged(time_ms, flags & !CONDITIONS)?, condition).map(written)
    })
}

/// As `kvcache_del`, on the server, and otherwise like `kvcache_near_set`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_near_del(
    near: *mut kvcache_near_t,
    key: *const c_void,
    key_len: usize,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (near, key) = unsafe { near_and_key(near, key, key_len)? };
        near.delete(key).map(found)
    })
}

/// As `kvcache_getdel`, on the server: of all its clients, one gets the value.
/// If the value does not fit, the key stays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_near_getdel(
    near: *mut kvcache_near_t,
    key: *const c_void,
    key_len: usize,
    buf: *mut c_void,
    buf_len: usize,
    value_len: *mut usize,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let ((near, key), mut buffer) =
            unsafe { (near_and_key(near, key, key_len)?, Buffer::new(buf, buf_len, value_len)?) };
        let taken = near.take_if_it_fits(key, buf_len);
        if let Err(Error::BufferTooSmall { needed, .. }) = taken {
            buffer.len.put(needed);
        }
        let hit = taken?.map(|value| buffer.fill(&value)).transpose()?;
        Ok(buffer.status(hit))
    })
}

/// As `kvcache_incrby`, on the server, and otherwise like `kvcache_near_set`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_near_incrby(
    near: *mut kvcache_near_t,
    key: *const c_void,
    key_len: usize,
    delta: i64,
    value: *mut i64,
) -> kvcache_status_t {
    // SAFETY: the same rules apply.
    unsafe { kvcache_near_incrby_ex(near, key, key_len, delta, KVCACHE_NO_TTL, value) }
}

/// As `kvcache_incrby_ex`, in one atomic step on the server: a rate limiter for all of its clients.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_near_incrby_ex(
    near: *mut kvcache_near_t,
    key: *const c_void,
    key_len: usize,
    delta: i64,
    ttl_ms: i64,
    value: *mut i64,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let ((near, key), value) = unsafe { (near_and_key(near, key, key_len)?, Out::new(value)) };
        Ok(value.put(near.increment(key, delta, when_in(ttl_ms))?))
    })
}

/// As `kvcache_pexpire`, on the server. Flags other than 0 need Valkey, or Redis 7 or later.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_near_pexpire(
    near: *mut kvcache_near_t,
    key: *const c_void,
    key_len: usize,
    ttl_ms: i64,
    flags: u32,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (near, key) = unsafe { near_and_key(near, key, key_len)? };
        near.expire_when(key, When::In(ttl_ms), ExpireIf(flags)).map(status_of)
    })
}

/// As `kvcache_near_pexpire`, with a Unix time in milliseconds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_near_pexpireat(
    near: *mut kvcache_near_t,
    key: *const c_void,
    key_len: usize,
    unix_ms: i64,
    flags: u32,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (near, key) = unsafe { near_and_key(near, key, key_len)? };
        near.expire_when(key, When::AtUnix(unix_ms), ExpireIf(flags)).map(status_of)
    })
}

/// As `kvcache_persist`, on the server.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_near_persist(
    near: *mut kvcache_near_t,
    key: *const c_void,
    key_len: usize,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (near, key) = unsafe { near_and_key(near, key, key_len)? };
        near.persist(key).map(status_of)
    })
}
