//! Calls whose value comes from a callback: get-or-load, and read-modify-write.

use std::ffi::c_void;
use std::time::Duration;

use super::boundary::{boundary, cache_and_key, cache_and_key_to_read};
use super::lifecycle::kvcache_t;
use super::ordering;
use super::reply::{ask, kvcache_reply_t};
use super::status::{KVCACHE_OK, found, kvcache_status_t, status_of};
use super::value::{hand_over, kvcache_value_fn, kvcache_value_t, raw_parts};
use crate::cache::Sharing;
use crate::{Cache, Error, Result, Value};

/// As a timeout: wait for as long as it takes.
pub const KVCACHE_NO_TIMEOUT: i64 = i64::MAX;

/// Fetches the key from its source, and returns what `kvcache_reply_value` returns, or
/// KVCACHE_NOT_FOUND if the source has no such key. Any other status is a failure.
pub type kvcache_loader_fn = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        key: *const c_void,
        key_len: usize,
        reply: *mut kvcache_reply_t,
    ) -> kvcache_status_t,
>;

/// Is shown the key's value, or NULL for a missing key. Returns what `kvcache_reply_value` or
/// `kvcache_reply_delete` returns, or KVCACHE_UNCHANGED. Any other status is a failure.
pub type kvcache_updater_fn = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        value: *const c_void,
        value_len: usize,
        reply: *mut kvcache_reply_t,
    ) -> kvcache_status_t,
>;

/// A caller's loader, with its context and its patience.
struct Loader {
    load: unsafe extern "C" fn(*mut c_void, *const c_void, usize, *mut kvcache_reply_t) -> kvcache_status_t,
    context: *mut c_void,
    timeout_ms: i64,
}

impl Loader {
    /// # Safety
    ///
    /// `load` can be called with `context` for as long as the result lives.
    #[inline(always)]
    unsafe fn new(timeout_ms: i64, load: kvcache_loader_fn, context: *mut c_void) -> Result<Self> {
        let Some(load) = load else { return Err(Error::NullArgument("load")) };
        Ok(Self { load, context, timeout_ms })
    }

    #[inline(never)]
    fn run(self, cache: &Cache, key: &[u8]) -> Result<Option<Value>> {
        let Self { load, context, timeout_ms } = self;
        // A computed timeout that has run out means not to wait, and never to wait for ever.
        let timeout = (timeout_ms != KVCACHE_NO_TIMEOUT).then(|| Duration::from_millis(timeout_ms.max(0) as u64));
        // SAFETY: `new` was promised this.
        let load = |reply| unsafe { load(context, key.as_ptr().cast(), key.len(), reply) };
        cache.load_missing(key, timeout, Sharing::of_cache_errors(), || {
            let (reply, status) = ask(load);
            reply.into_loaded(status)
        })
    }
}

/// As `kvcache_get_owned`, but a missing key is fetched with `load`, and stored.
///
/// Only one caller loads a key at a time. The others wait for its answer for at most `timeout_ms`,
/// and then get KVCACHE_ERR_TIMEOUT. The caller's own `load` is never interrupted.
///
/// - KVCACHE_NOT_FOUND: the source has no such key. `kvcache_reply_not_found` has that remembered.
/// - KVCACHE_ERR_CALLBACK: `load` failed, or the load that this caller waited for did.
/// - KVCACHE_ERR_REENTRANT: a loader asked for its own key, directly or through other loaders.
///
/// If the key is written, deleted, expired or flushed during the load, those who had already asked
/// receive the value, but it is not stored. A value that the cache cannot take is returned all the
/// same, and the reason is logged. One with a TTL of zero or less is returned and not stored.
/// `kvcache_reply_stale` allows an expired value as the answer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_get_or_load(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    timeout_ms: i64,
    load: kvcache_loader_fn,
    context: *mut c_void,
    value: *mut *mut kvcache_value_t,
) -> kvcache_status_t {
    // SAFETY: the caller keeps the header's rules for pointers.
    boundary(|| unsafe {
        hand_over(value, || {
            let (cache, key) = cache_and_key_to_read(cache, key, key_len)?;
            let loader = Loader::new(timeout_ms, load, context)?;
            cache.get_owned(key)?.map_or_else(|| loader.run(cache, key), |hit| Ok(Some(hit)))
        })
    })
}

/// As `kvcache_get_or_load`, but lends the value to `visit` as `kvcache_get_borrowed` does.
/// A hit takes no lock, which makes this the faster of the two, above all from many threads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_get_or_load_borrowed(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    timeout_ms: i64,
    load: kvcache_loader_fn,
    load_context: *mut c_void,
    visit: kvcache_value_fn,
    visit_context: *mut c_void,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let ((cache, key), loader) =
            unsafe { (cache_and_key_to_read(cache, key, key_len)?, Loader::new(timeout_ms, load, load_context)?) };
        let Some(visit) = visit else { return Err(Error::NullArgument("visit")) };
        // SAFETY: the caller's function takes the caller's context.
        let visit =
            |value: &[u8]| ordering::visitor(|| unsafe { visit(visit_context, value.as_ptr().cast(), value.len()) });
        if let Some(hit) = cache.get(key)? {
            visit(&hit);
            return Ok(KVCACHE_OK);
        }
        Ok(found(loader.run(cache, key)?.as_deref().map(visit).is_some()))
    })
}

/// Shows `update` the key's value, and atomically does what it answers.
///
/// If the value changes meanwhile, `update` runs again, so only its last run counts. Returns KVCACHE_OK
/// after a change; otherwise KVCACHE_UNCHANGED, or KVCACHE_NOT_FOUND if the key is missing.
///
/// - KVCACHE_ERR_CALLBACK: `update` failed.
/// - KVCACHE_ERR_CONTENDED: plain writes to the key beat it 100 times in a row, and for a second.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_update(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    update: kvcache_updater_fn,
    context: *mut c_void,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, key) = unsafe { cache_and_key(cache, key, key_len)? };
        let update = update.ok_or(Error::NullArgument("update"))?;
        let outcome = cache.update_when(key, |old| {
            let (old, old_len) = raw_parts(old);
            // SAFETY: the caller's function takes the caller's context.
            let (reply, status) = ask(|reply| unsafe { update(context, old, old_len, reply) });
            reply.into_update(status)
        });
        outcome.map(status_of)
    })
}
