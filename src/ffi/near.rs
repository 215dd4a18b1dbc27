//! The near cache. The header declares these calls whether or not the library has them.

use std::ffi::{c_char, c_void};
use std::{ptr, slice};

use super::boundary::{Buffer, Out, borrow_array_mut, borrow_bytes, borrow_config, borrow_text, boundary};
use super::handle::{borrow_handle, free_handle, into_handle};
use super::lifecycle::{kvcache_config_get, kvcache_t};
use super::read::kvcache_lookup_t;
use super::stats::{kvcache_info, kvcache_stat};
use super::status::{KVCACHE_NOT_FOUND, KVCACHE_OK, kvcache_status_t, report};
use crate::base::fallible::no_memory;
use crate::cache::copy_out;
use crate::engine::check_key;
use crate::features::near::{Batch, Lookup, PIPELINE_KEYS};
use crate::{MAX_KEY_LEN, NearCache, Result, metrics};

/// Marks a lookup that no copy has answered. It is not a status of any call.
const TO_LOAD: kvcache_status_t = kvcache_status_t::MAX;

/// An open near cache: local copies of the string keys of a Valkey or Redis server or cluster.
///
/// The kvcache_near_ calls are only in a library built with `make FEATURES=near`. Misses and writes
/// block for up to near-timeout, and can fail with any of the KVCACHE_ERR_NEAR_ statuses.
pub struct kvcache_near_t {
    pub(super) near: NearCache,
    /// The copies, for the calls that only look at them.
    local: kvcache_t,
}

/// # Safety
///
/// `near` is NULL or a handle that stays open for `'a`.
#[inline(always)]
pub(super) unsafe fn borrow_near<'a>(near: *mut kvcache_near_t) -> Result<&'a kvcache_near_t> {
    // SAFETY: passed on to the caller.
    unsafe { borrow_handle(near, "near") }
}

impl kvcache_near_t {
    /// No call but `kvcache_close` writes through such a pointer.
    fn local(&self) -> *mut kvcache_t {
        ptr::from_ref(&self.local).cast_mut()
    }
}

/// Connects to `url`, and stores the handle in `*near`; NULL on an error.
///
/// `url` is "redis://[[user]:password@]host[:port][/database]", or "rediss://..." for TLS. For a
/// cluster it names any node, or several, separated by spaces. `config` is as for `kvcache_open`.
#[must_use]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_near_open(
    url: *const c_char,
    config: *const c_char,
    near: *mut *mut kvcache_near_t,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (place, url, config) = unsafe {
            (Out::required(near, "near", ptr::null_mut())?, borrow_text(url, "url")?, borrow_config(config)?)
        };
        let near = NearCache::open(url, config)?;
        let local = kvcache_t { cache: near.local.clone(), host: None };
        Ok(place.put(into_handle(kvcache_near_t { near, local })?))
    })
}

/// Closes the connections and frees the copies. No other call may be using the handle,
/// and none may use it afterwards. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_near_close(near: *mut kvcache_near_t) {
    // SAFETY: the handle came from `kvcache_near_open`, and the caller gives it up.
    unsafe { free_handle(near) }
}

/// As `kvcache_get`. A miss asks the server, once however many threads want the key.
/// KVCACHE_NOT_FOUND is only ever the server's answer, which is remembered as a value would be.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_near_get(
    near: *mut kvcache_near_t,
    key: *const c_void,
    key_len: usize,
    buf: *mut c_void,
    buf_len: usize,
    value_len: *mut usize,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (handle, key, mut buffer) =
            unsafe { (borrow_near(near)?, borrow_bytes(key, key_len, "key")?, Buffer::new(buf, buf_len, value_len)?) };
        let hit = handle
            .near
            .read(
                key,
                #[inline(always)]
                |value| buffer.fill(value),
            )?
            .transpose()?;
        Ok(buffer.status(hit))
    })
}

/// As `kvcache_get_many`. The misses among each 4,096 lookups go in one pipeline to each server.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_near_get_many(
    near: *mut kvcache_near_t,
    lookups: *mut kvcache_lookup_t,
    count: usize,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (handle, lookups) = unsafe { (borrow_near(near)?, borrow_array_mut(lookups, count, "lookups")?) };
        let mut batch = Batch::new(&handle.near);
        for chunk in lookups.chunks_mut(PIPELINE_KEYS) {
            // Those that cannot be looked up together are left to `load_missing`, which says what is wrong with each.
            let lookup = if chunk.iter().all(has_ordinary_key) { batch.lookup() } else { Lookup::NotMade };
            let has_misses = match lookup {
                // SAFETY: the keys have been checked, and the caller keeps the header's rules for each lookup too.
                Lookup::Missed => unsafe { read_copies(&handle.near, chunk) }?,
                Lookup::NotMade => {
                    chunk.iter_mut().for_each(|lookup| lookup.status = TO_LOAD);
                    true
                }
            };
            if has_misses {
                // SAFETY: the caller keeps those rules.
                unsafe { load_missing(&mut batch, chunk, lookup) }?;
            }
        }
        Ok(KVCACHE_OK)
    })
}

/// Whether the key can be made a slice as it is, and looked up.
#[inline(always)]
fn has_ordinary_key(lookup: &kvcache_lookup_t) -> bool {
    !lookup.key.is_null() && lookup.key_len <= MAX_KEY_LEN
}

/// Answers the lookups whose keys have copies, and marks the rest. Returns whether there are any of those.
///
/// # Safety
///
/// Each lookup [`has_ordinary_key`], and keeps the header's rules for pointers.
#[inline(always)]
unsafe fn read_copies(near: &NearCache, lookups: &mut [kvcache_lookup_t]) -> Result<bool> {
    let (count, lookups, mut has_misses) = (lookups.len(), lookups.as_mut_ptr(), false);
    // SAFETY: only positions below `count` are named, and the caller vouches for each key.
    let key_at = |position| unsafe {
        let lookup: &kvcache_lookup_t = &*lookups.add(position);
        slice::from_raw_parts(lookup.key.cast(), lookup.key_len)
    };
    near.read_copies(
        count,
        key_at,
        #[inline(always)]
        |position, found| {
            // SAFETY: as above.
            let lookup = unsafe { &mut *lookups.add(position) };
            match found {
                // SAFETY: the caller vouches for each buffer.
                Some(value) => unsafe { answer(lookup, value) },
                None => (lookup.status, has_misses) = (TO_LOAD, true),
            }
        },
    )?;
    Ok(has_misses)
}

/// # Safety
///
/// Each lookup keeps the header's rules for pointers.
#[cold]
unsafe fn load_missing(batch: &mut Batch<'_>, lookups: &mut [kvcache_lookup_t], made: Lookup) -> Result<()> {
    let (mut keys, mut missing) = (Vec::new(), Vec::new());
    keys.try_reserve_exact(lookups.len()).and(missing.try_reserve_exact(lookups.len())).map_err(no_memory)?;
    for lookup in lookups.iter_mut().filter(|lookup| lookup.status == TO_LOAD) {
        lookup.value_len = 0;
        // SAFETY: passed on to the caller.
        match unsafe { lookup.borrow() }.and_then(|(key, _)| check_key(key).map(|()| key)) {
            Ok(key) => {
                keys.push(key);
                missing.push(lookup);
            }
            Err(error) => lookup.status = report(error),
        }
    }
    for (lookup, loaded) in missing.into_iter().zip(batch.load(&keys, made)?) {
        match loaded {
            // SAFETY: passed on to the caller.
            Ok(value) => unsafe { answer(lookup, value.as_deref()) },
            Err(error) => lookup.status = report(error),
        }
    }
    Ok(())
}

/// # Safety
///
/// The lookup keeps the header's rules for pointers.
#[inline(always)]
unsafe fn answer(lookup: &mut kvcache_lookup_t, value: Option<&[u8]>) {
    lookup.value_len = value.map_or(0, <[u8]>::len);
    // SAFETY: passed on to the caller.
    let copy = |value| copy_out(value, unsafe { borrow_array_mut(lookup.buf.cast(), lookup.buf_len, "buf") }?);
    lookup.status = value.map_or(KVCACHE_NOT_FOUND, |value| copy(value).map_or_else(report, |_| KVCACHE_OK));
}

/// As `kvcache_config_set`, for the local copies. The server is not told.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_near_config_set(
    near: *mut kvcache_near_t,
    name: *const c_char,
    value: *const c_char,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (handle, name, value) =
            unsafe { (borrow_near(near)?, borrow_text(name, "name")?, borrow_text(value, "value")?) };
        handle.near.config_set(name, value).map(|()| KVCACHE_OK)
    })
}

/// As `kvcache_config_get`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_near_config_get(
    near: *mut kvcache_near_t,
    name: *const c_char,
    buf: *mut c_char,
    buf_len: usize,
    needed: *mut usize,
) -> kvcache_status_t {
    // SAFETY: the caller keeps the header's rules for pointers.
    boundary(|| unsafe { Ok(kvcache_config_get(borrow_near(near)?.local(), name, buf, buf_len, needed)) })
}

/// As `kvcache_stat`. The figures of the traffic with the servers start with "near_".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_near_stat(
    near: *mut kvcache_near_t,
    name: *const c_char,
    value: *mut u64,
) -> kvcache_status_t {
    // SAFETY: the caller keeps the header's rules for pointers.
    boundary(|| unsafe { Ok(kvcache_stat(borrow_near(near)?.local(), name, value)) })
}

/// As `kvcache_info`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_near_info(
    near: *mut kvcache_near_t,
    buf: *mut c_char,
    buf_len: usize,
    needed: *mut usize,
) -> kvcache_status_t {
    // SAFETY: the caller keeps the header's rules for pointers.
    boundary(|| unsafe { Ok(kvcache_info(borrow_near(near)?.local(), buf, buf_len, needed)) })
}

/// As `kvcache_metrics`, for this one cache.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_near_metrics(
    near: *mut kvcache_near_t,
    buf: *mut c_char,
    buf_len: usize,
    needed: *mut usize,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (handle, mut buffer) = unsafe { (borrow_near(near)?, Buffer::new(buf.cast(), buf_len, needed)?) };
        buffer.fill_text(metrics::prometheus(&[handle.near.stats()?])?)
    })
}
