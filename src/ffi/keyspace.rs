//! Calls for looking after the cache: they look without counting as a use, or delete by prefix.

use std::ffi::c_void;

use super::boundary::{Buffer, Out, borrow_bytes, borrow_cache, boundary, cache_and_key_to_read, cache_to_read};
use super::lifecycle::kvcache_t;
use super::ordering;
use super::status::{KVCACHE_OK, kvcache_status_t};
use crate::Error;
use crate::engine::Access;

/// Receives a key and its value, which are valid until it returns. KVCACHE_OK goes on to the next key.
pub type kvcache_item_fn = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        key: *const c_void,
        key_len: usize,
        value: *const c_void,
        value_len: usize,
    ) -> kvcache_status_t,
>;

/// As `kvcache_get`, but it counts no hit or miss, and does not count as using the key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_peek(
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
            unsafe { (cache_and_key_to_read(cache, key, key_len)?, Buffer::new(buf, buf_len, value_len)?) };
        let hit = cache.read_value(key, Access::Peek, |value| buffer.fill(value))?;
        Ok(buffer.status(hit))
    })
}

/// Calls `visit` with every key and value, in no order. It counts no hit, and does not count as using
/// the keys. A key that is there throughout is visited exactly once.
///
/// Any other status from `visit` than KVCACHE_OK ends the call: a negative one with KVCACHE_ERR_CALLBACK,
/// a positive one with KVCACHE_OK.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_for_each(
    cache: *mut kvcache_t,
    visit: kvcache_item_fn,
    context: *mut c_void,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let cache = unsafe { cache_to_read(cache)? };
        let visit = visit.ok_or(Error::NullArgument("visit"))?;
        for item in cache.iter() {
            let item = item?;
            let (key, value) = (item.key(), &**item.value());
            // SAFETY: the caller's function takes the caller's context.
            let visit =
                || unsafe { visit(context, key.as_ptr().cast(), key.len(), value.as_ptr().cast(), value.len()) };
            match ordering::visitor(visit) {
                KVCACHE_OK => {}
                status @ ..0 => return Err(Error::CallbackFailed { status }),
                _ => break,
            }
        }
        Ok(KVCACHE_OK)
    })
}

/// Deletes every key that starts with these bytes. They are not a pattern. `*deleted` gets how many there were.
///
/// It looks at every key, a few at a time, while other calls go on. No load of such a key that had begun
/// stores its value afterwards. After an error some of the keys may remain.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_del_prefix(
    cache: *mut kvcache_t,
    prefix: *const c_void,
    prefix_len: usize,
    deleted: *mut u64,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, prefix, deleted) =
            unsafe { (borrow_cache(cache)?, borrow_bytes(prefix, prefix_len, "prefix")?, Out::new(deleted)) };
        Ok(deleted.put(cache.delete_prefix(prefix)?))
    })
}
