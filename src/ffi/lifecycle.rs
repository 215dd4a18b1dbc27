//! Opening, configuring, maintaining and closing a cache.

use std::ffi::c_char;
use std::ptr;
use std::time::Duration;

use super::boundary::{Buffer, Out, borrow_cache, borrow_text, boundary};
use super::options::{Host, kvcache_options_t};
use super::status::{KVCACHE_OK, kvcache_status_t};
use crate::fallible::{Arc, try_box};
use crate::{Cache, Error};

/// An open cache.
pub struct kvcache_t(pub(super) Cache, pub(super) Arc<Host>);

/// Opens a cache, and stores its handle in `*cache`; NULL on an error.
///
/// `config` is redis.conf text, such as "maxmemory 1gb; maxmemory-policy allkeys-lfu",
/// or NULL for the defaults. An error's message names the line and what is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_open(config: *const c_char, cache: *mut *mut kvcache_t) -> kvcache_status_t {
    // SAFETY: the same rules apply.
    unsafe { kvcache_open_with(config, ptr::null(), cache) }
}

/// As `kvcache_open`, with a removal listener, a log or a clock. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_open_with(
    config: *const c_char,
    options: *const kvcache_options_t,
    cache: *mut *mut kvcache_t,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (text, place) = unsafe { ((!config.is_null()).then(|| borrow_text(config, "config")), Out::new(cache)) };
        if cache.is_null() {
            return Err(Error::NullArgument("cache"));
        }
        place.put(ptr::null_mut());
        // SAFETY: as above.
        let host = unsafe { Host::new(options)? };
        let opened = host.equip(Cache::builder().config(text.unwrap_or(Ok(""))?)).build()?;
        let handle = Box::into_raw(try_box(kvcache_t(opened.clone(), host.clone()))?);
        // SAFETY: without a listener, nobody else has the handle.
        host.listen(&opened, handle).inspect_err(|_| drop(unsafe { Box::from_raw(handle) }))?;
        Ok(place.put(handle))
    })
}

/// Closes the cache and frees its memory. No other call may be using the handle,
/// and none may use it afterwards. NULL is ignored.
///
/// It waits for callbacks that are running on the library's threads. Owned values stay
/// valid, and the last of them to be released frees what is left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_close(cache: *mut kvcache_t) {
    boundary(|| {
        // SAFETY: the caller passes NULL or an open handle.
        let Some(kvcache_t(open, host)) = (unsafe { cache.as_ref() }) else { return Ok(KVCACHE_OK) };
        // SAFETY: the handle came from `kvcache_open_with`, and the caller gives it up.
        let free = || drop(unsafe { Box::from_raw(cache) });
        match open.engine.check_process() {
            Ok(()) => host.clone().close(free)?,
            // The threads that were in a callback do not exist in a forked child, and would never leave it.
            Err(_) => free(),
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
            unsafe { (borrow_cache(cache)?, borrow_text(name, "name")?, Buffer::new(buf.cast(), buf_len, needed)?) };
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
        let (cache, next_ms) = unsafe { (borrow_cache(cache)?, Out::new(next_ms)) };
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
