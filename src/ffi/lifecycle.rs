//! Opening, configuring, maintaining and closing a cache.

use std::ffi::c_char;
use std::ptr;
use std::time::Duration;

use super::boundary::{Buffer, Out, borrow_cache, borrow_config, borrow_text, boundary, cache_to_read};
use super::handle::{free_handle, into_handle};
use super::options::{Host, kvcache_options_t};
use super::ordering;
use super::status::{KVCACHE_OK, kvcache_status_t};
use crate::Cache;
use crate::base::fallible::Arc;

/// An open cache.
pub struct kvcache_t {
    pub(super) cache: Cache,
    pub(super) host: Option<Arc<Host>>,
}

/// Opens a cache, and stores its handle in `*cache`; NULL on an error.
///
/// `config` is in redis.conf syntax, such as "maxmemory 1gb; maxmemory-policy allkeys-lfu",
/// or NULL for the defaults. An error's message names each bad line and what is allowed.
#[must_use]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_open(config: *const c_char, cache: *mut *mut kvcache_t) -> kvcache_status_t {
    // SAFETY: the same rules apply.
    unsafe { kvcache_open_with(config, ptr::null(), cache) }
}

/// As `kvcache_open`, with a removal listener, a log or a clock. `options` may be NULL.
#[must_use]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_open_with(
    config: *const c_char,
    options: *const kvcache_options_t,
    cache: *mut *mut kvcache_t,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (place, config, host) =
            unsafe { (Out::required(cache, "cache", ptr::null_mut())?, borrow_config(config)?, Host::new(options)?) };
        ordering::changes_cache();
        let open = || {
            let cache = host.equip(Cache::builder().config(config)).build()?;
            let handle = into_handle(kvcache_t { cache: cache.clone(), host: Some(host.clone()) })?;
            // SAFETY: without a listener, nobody else has the handle.
            host.listen(&cache, handle).inspect_err(|_| unsafe { free_handle(handle) })?;
            Ok(place.put(handle))
        };
        // No callback may run after a failure either.
        open().inspect_err(|_| drop(host.close(|| ())))
    })
}

/// Closes the cache and frees its memory. No other call may be using the handle,
/// and none may use it afterwards. NULL is ignored.
///
/// It waits for callbacks that are running on the library's threads. Owned values stay
/// valid, and the last of them to be released frees what is left. Within one of the cache's
/// own kvcache_options_t callbacks it does nothing, and `kvcache_last_error` says so.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_close(cache: *mut kvcache_t) {
    boundary(|| {
        // SAFETY: the caller passes NULL or an open handle.
        let Some(open) = (unsafe { cache.as_ref() }) else { return Ok(KVCACHE_OK) };
        ordering::reads_cache();
        // SAFETY: the handle came from `kvcache_open_with`, and the caller gives it up.
        let free = || unsafe { free_handle(cache) };
        // The threads that were in a callback do not exist in a forked child, and would never leave it.
        match open.host.clone().filter(|_| open.cache.engine.check_process().is_ok()) {
            Some(host) => host.close(free)?,
            None => free(),
        }
        Ok(KVCACHE_OK)
    });
}

/// CONFIG SET. Resident memory follows a lower maxmemory in small steps, while calls go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_config_set(
    cache: *mut kvcache_t,
    name: *const c_char,
    value: *const c_char,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, name, value) =
            unsafe { (borrow_cache(cache)?, borrow_text(name, "name")?, borrow_text(value, "value")?) };
        cache.config_set(name, value).map(|()| KVCACHE_OK)
    })
}

/// CONFIG GET, as a string. `*needed` gets its size, counting the NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_config_get(
    cache: *mut kvcache_t,
    name: *const c_char,
    buf: *mut c_char,
    buf_len: usize,
    needed: *mut usize,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, name, mut buffer) =
            unsafe { (cache_to_read(cache)?, borrow_text(name, "name")?, Buffer::new(buf.cast(), buf_len, needed)?) };
        buffer.fill_text(cache.config_get(name)?)
    })
}

/// Does background work for about `budget_us` microseconds: expiry, compaction, purging,
/// and shrinking to a lower limit. `*next_ms` gets how soon to call again; 0 if work is left.
///
/// It is for "maintenance manual". The limit holds whether or not it is called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_tick(cache: *mut kvcache_t, budget_us: u64, next_ms: *mut u64) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, next_ms) = unsafe { (cache_to_read(cache)?, Out::new(next_ms)) };
        Ok(next_ms.put(cache.tick(Duration::from_micros(budget_us))?.as_micros().div_ceil(1000) as u64))
    })
}

/// FLUSHALL. Every key is gone at once; the memory comes back in small steps.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_flush(cache: *mut kvcache_t) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let cache = unsafe { borrow_cache(cache)? };
        cache.flush().map(|()| KVCACHE_OK)
    })
}
