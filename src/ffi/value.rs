//! Values that are read and written where they lie, without a copy.

use std::ffi::c_void;
use std::ptr;

use super::boundary::{Out, borrow_array, borrow_bytes, boundary, cache_and_key, cache_and_key_to_read, cache_to_read};
use super::handle::{free_handle, into_handle};
use super::lifecycle::kvcache_t;
use super::ordering;
use super::status::{KVCACHE_NOT_FOUND, KVCACHE_OK, found, kvcache_status_t};
use super::ttl::when_in;
use crate::engine::Visitor;
use crate::engine::check_key;
use crate::{Error, Result, Value};

/// A value that the caller owns, until `kvcache_value_release`.
///
/// It stays valid and unchanged whatever happens to the key, even after the cache has closed.
/// Any thread may read and release it. It counts towards maxmemory, and is never evicted.
pub struct kvcache_value_t(Value);

/// One key of `kvcache_get_many_borrowed`.
#[repr(C)]
pub struct kvcache_key_t {
    pub key: *const c_void,
    pub key_len: usize,
}

/// Receives a value, which is valid until it returns.
pub type kvcache_value_fn = Option<unsafe extern "C" fn(context: *mut c_void, value: *const c_void, value_len: usize)>;

/// Receives the value of the key at `position`, which is valid until it returns; NULL for a missing key.
pub type kvcache_values_fn =
    Option<unsafe extern "C" fn(context: *mut c_void, position: usize, value: *const c_void, value_len: usize)>;

/// Writes a value over the zeros at `value`, and returns KVCACHE_OK. Anything else calls the write off.
pub type kvcache_fill_fn =
    Option<unsafe extern "C" fn(context: *mut c_void, value: *mut c_void, value_len: usize) -> kvcache_status_t>;

/// A pointer and a length; NULL for no value, and never for an empty one.
#[inline(always)]
pub(super) fn raw_parts(value: Option<&[u8]>) -> (*const c_void, usize) {
    value.map_or((ptr::null(), 0), |value| (value.as_ptr().cast(), value.len()))
}

/// Stores what `read` finds as an owned value, and otherwise NULL. Nothing is kept for a NULL `place`.
///
/// # Safety
///
/// As for [`Out::new`].
pub(super) unsafe fn hand_over(
    place: *mut *mut kvcache_value_t,
    read: impl FnOnce() -> Result<Option<Value>>,
) -> Result<kvcache_status_t> {
    // SAFETY: passed on to the caller.
    let out = unsafe { Out::new(place) };
    out.put(ptr::null_mut());
    Ok(match read()? {
        Some(value) if !place.is_null() => out.put(into_handle(kvcache_value_t(value))?),
        value => found(value.is_some()),
    })
}

/// GET without a copy: calls `visit` with the value, or returns KVCACHE_NOT_FOUND.
///
/// The value does not change meanwhile, whatever happens to the key, and no writer waits for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_get_borrowed(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    visit: kvcache_value_fn,
    context: *mut c_void,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, key) = unsafe { cache_and_key_to_read(cache, key, key_len)? };
        let Some(visit) = visit else { return Err(Error::NullArgument("visit")) };
        let Some(value) = cache.get(key)? else { return Ok(KVCACHE_NOT_FOUND) };
        // SAFETY: the caller's function takes the caller's context.
        ordering::visitor(|| unsafe { visit(context, value.as_ptr().cast(), value.len()) });
        Ok(KVCACHE_OK)
    })
}

/// MGET without a copy: calls `visit` for each of `count` keys, in order. Their cache misses
/// overlap, which makes a large cache several times faster. If a key is invalid, none is read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_get_many_borrowed(
    cache: *mut kvcache_t,
    keys: *const kvcache_key_t,
    count: usize,
    visit: kvcache_values_fn,
    context: *mut c_void,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, keys) = unsafe { (cache_to_read(cache)?, borrow_array(keys, count, "keys")?) };
        let Some(visit) = visit else { return Err(Error::NullArgument("visit")) };
        // SAFETY: the caller keeps those rules for each key too.
        let borrow = |key: &kvcache_key_t| unsafe { borrow_bytes(key.key, key.key_len, "key") };
        keys.iter().try_for_each(|key| check_key(borrow(key)?))?;
        let key_at = |position: usize| borrow(&keys[position]).unwrap_or_default();
        cache.read_many(keys.len(), key_at, Visitor::Callers, |position, value| {
            let (value, len) = raw_parts(value);
            // SAFETY: the caller's function takes the caller's context.
            ordering::visitor(|| unsafe { visit(context, position, value, len) });
        })?;
        Ok(KVCACHE_OK)
    })
}

/// GET without a copy, as a value that the caller owns and must release.
/// `*value` is NULL unless the status is KVCACHE_OK.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_get_owned(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    value: *mut *mut kvcache_value_t,
) -> kvcache_status_t {
    // SAFETY: the caller keeps the header's rules for pointers.
    boundary(|| unsafe {
        hand_over(value, || cache_and_key_to_read(cache, key, key_len).and_then(|(cache, key)| cache.get_owned(key)))
    })
}

/// The value's bytes, valid until it is released. They have no particular alignment. NULL for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_value_data(value: *const kvcache_value_t) -> *const c_void {
    // SAFETY: the value is NULL or has not been released.
    raw_parts(unsafe { value.as_ref() }.map(|value| &*value.0)).0
}

/// The value's length. 0 for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_value_len(value: *const kvcache_value_t) -> usize {
    // SAFETY: the value is NULL or has not been released.
    unsafe { value.as_ref() }.map_or(0, |value| value.0.len())
}

/// Gives a value back, from any thread, whether or not its cache is still open. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_value_release(value: *mut kvcache_value_t) {
    // SAFETY: the value came from `hand_over`, and the caller gives it up.
    unsafe { free_handle(value) }
}

/// SET, with a value of `value_len` bytes that `fill` writes where it will be stored.
///
/// Nobody sees the value before `fill` returns, and the TTL counts from then. If `fill`
/// fails, nothing is stored and the status is KVCACHE_ERR_CALLBACK. Otherwise as `kvcache_set`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_set_in_place(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    value_len: usize,
    ttl_ms: i64,
    fill: kvcache_fill_fn,
    context: *mut c_void,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, key) = unsafe { cache_and_key(cache, key, key_len)? };
        let fill = fill.ok_or(Error::NullArgument("fill"))?;
        // SAFETY: the caller's function takes the caller's context.
        let fill = |value: &mut [u8]| unsafe { fill(context, value.as_mut_ptr().cast(), value.len()) };
        let fill = |value: &mut [u8]| match ordering::filler(value, fill) {
            KVCACHE_OK => Ok(()),
            status => Err(Error::CallbackFailed { status }),
        };
        cache.fill_and_set(key, value_len, when_in(ttl_ms), fill).map(|()| KVCACHE_OK)
    })
}
