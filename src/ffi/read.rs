//! Calls that only look.

use std::ffi::c_void;
use std::slice;

use super::boundary::{Buffer, Out, borrow_array_mut, borrow_bytes, boundary, cache_and_key_to_read, cache_to_read};
use super::lifecycle::kvcache_t;
use super::ordering;
use super::status::{KVCACHE_NOT_FOUND, KVCACHE_OK, found, kvcache_status_t, report};
use crate::cache::copy_out;
use crate::engine::Access;
use crate::engine::BATCH;
use crate::engine::Visitor;
use crate::{Cache, Error, MAX_KEY_LEN, Result};

/// One key of `kvcache_get_many`.
#[repr(C)]
pub struct kvcache_lookup_t {
    pub key: *const c_void,
    pub key_len: usize,
    pub buf: *mut c_void,
    pub buf_len: usize,
    /// Out: as `kvcache_get` would store it.
    pub value_len: usize,
    /// Out: as `kvcache_get` would return it.
    pub status: kvcache_status_t,
}

/// Receives one key of a scan, which is valid until it returns. It may call the cache.
pub type kvcache_scan_fn = Option<unsafe extern "C" fn(context: *mut c_void, key: *const c_void, key_len: usize)>;

/// GET: copies the value to `buf`, and its length to `*value_len`.
///
/// Returns KVCACHE_OK, KVCACHE_NOT_FOUND, or KVCACHE_ERR_BUFFER_TOO_SMALL with the
/// length needed in `*value_len`. It takes no lock and never waits, unless the value is compressed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_get(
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
        let hit = cache.read_value(key, Access::Counts, |value| buffer.fill(value))?;
        Ok(buffer.status(hit))
    })
}

/// MGET: `kvcache_get` for each of `count` lookups. Their cache misses overlap, which makes
/// a large cache several times faster. Returns KVCACHE_OK even if some lookups fail.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_get_many(
    cache: *mut kvcache_t,
    lookups: *mut kvcache_lookup_t,
    count: usize,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (opened, lookups) = unsafe { (cache_to_read(cache)?, borrow_array_mut(lookups, count, "lookups")?) };
        for chunk in lookups.chunks_mut(BATCH) {
            if chunk.iter().all(kvcache_lookup_t::is_ordinary) {
                // SAFETY: the caller keeps those rules for each lookup too.
                unsafe { get_ordinary(opened, chunk) }?;
                continue;
            }
            for kvcache_lookup_t { key, key_len, buf, buf_len, value_len, status } in chunk {
                *value_len = 0;
                // SAFETY: as above.
                *status = unsafe { kvcache_get(cache, *key, *key_len, *buf, *buf_len, value_len) };
            }
        }
        Ok(KVCACHE_OK)
    })
}

/// # Safety
///
/// Every lookup [`is_ordinary`](kvcache_lookup_t::is_ordinary), and keeps the header's rules for pointers.
#[inline(always)]
unsafe fn get_ordinary(cache: &Cache, lookups: &mut [kvcache_lookup_t]) -> Result<()> {
    let (count, lookups) = (lookups.len(), lookups.as_mut_ptr());
    // SAFETY: `read_many` names only positions below `count`, and the caller vouches for each key.
    let key_at = |position| unsafe {
        let lookup: &kvcache_lookup_t = &*lookups.add(position);
        slice::from_raw_parts(lookup.key.cast(), lookup.key_len)
    };
    cache.read_many(
        count,
        key_at,
        Visitor::Quick,
        #[inline(always)]
        |position, value| {
            // SAFETY: as above, and the caller vouches for each buffer.
            let (lookup, buffer) = unsafe {
                let lookup = &mut *lookups.add(position);
                let buffer = slice::from_raw_parts_mut(lookup.buf.cast(), lookup.buf_len);
                (lookup, buffer)
            };
            lookup.value_len = value.map_or(0, <[u8]>::len);
            ordering::writes_argument(buffer, lookup.value_len);
            lookup.status =
                value.map_or(KVCACHE_NOT_FOUND, |value| copy_out(value, buffer).map_or_else(report, |_| KVCACHE_OK));
        },
    )
}

impl kvcache_lookup_t {
    /// Whether its pointers and lengths can be made slices as they are.
    #[inline(always)]
    fn is_ordinary(&self) -> bool {
        !self.key.is_null() && !self.buf.is_null() && self.key_len <= MAX_KEY_LEN && self.buf_len <= isize::MAX as usize
    }

    /// # Safety
    ///
    /// `key` and `buf` keep the header's rules for pointers during `'a`.
    #[cfg(feature = "near")]
    pub(super) unsafe fn borrow<'a>(&self) -> Result<(&'a [u8], &'a mut [u8])> {
        // SAFETY: passed on to the caller.
        unsafe {
            Ok((borrow_bytes(self.key, self.key_len, "key")?, borrow_array_mut(self.buf.cast(), self.buf_len, "buf")?))
        }
    }
}

/// EXISTS: KVCACHE_OK or KVCACHE_NOT_FOUND. It does not count as using the key.
#[must_use]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_exists(cache: *mut kvcache_t, key: *const c_void, key_len: usize) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, key) = unsafe { cache_and_key_to_read(cache, key, key_len)? };
        cache.exists(key).map(found)
    })
}

/// TOUCH: counts as using the key. KVCACHE_OK or KVCACHE_NOT_FOUND.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_touch(cache: *mut kvcache_t, key: *const c_void, key_len: usize) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, key) = unsafe { cache_and_key_to_read(cache, key, key_len)? };
        cache.touch(key).map(found)
    })
}

/// DBSIZE: the number of keys, counting expired ones that have not been removed yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_dbsize(cache: *mut kvcache_t, keys: *mut u64) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, keys) = unsafe { (cache_to_read(cache)?, Out::new(keys)) };
        Ok(keys.put(cache.len() as u64))
    })
}

/// OBJECT FREQ: the logarithmic access counter, 0 to 255. KVCACHE_NOT_FOUND for a missing
/// key; KVCACHE_ERR_NOT_TRACKED unless the policy is an LFU one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_object_freq(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    frequency: *mut u32,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let ((cache, key), frequency) = unsafe { (cache_and_key_to_read(cache, key, key_len)?, Out::new(frequency)) };
        Ok(cache.frequency(key)?.map_or(KVCACHE_NOT_FOUND, |count| frequency.put(count.into())))
    })
}

/// OBJECT IDLETIME, to within two seconds or about a tenth. KVCACHE_NOT_FOUND for a missing
/// key; KVCACHE_ERR_NOT_TRACKED under the LFU and adaptive policies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_object_idletime(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    seconds: *mut u64,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let ((cache, key), seconds) = unsafe { (cache_and_key_to_read(cache, key, key_len)?, Out::new(seconds)) };
        Ok(cache.idle_time(key)?.map_or(KVCACHE_NOT_FOUND, |idle| seconds.put(idle.as_secs())))
    })
}

/// SCAN: examines about `count` keys, and calls `visit` for those that match the glob
/// `pattern` (NULL: all). Start with `*cursor` 0, and call again until it is 0 again.
///
/// A key that is there throughout is visited exactly once. `visit` runs on this thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_scan(
    cache: *mut kvcache_t,
    cursor: *mut u64,
    pattern: *const c_void,
    pattern_len: usize,
    count: usize,
    visit: kvcache_scan_fn,
    context: *mut c_void,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, glob, cursor) =
            unsafe { (cache_to_read(cache)?, borrow_bytes(pattern, pattern_len, "pattern")?, cursor.as_mut()) };
        let (cursor, visit) =
            (cursor.ok_or(Error::NullArgument("cursor"))?, visit.ok_or(Error::NullArgument("visit"))?);
        let page = cache.scan(*cursor, (!pattern.is_null()).then_some(glob), count)?;
        *cursor = page.cursor();
        for key in page.keys() {
            // SAFETY: the caller's function takes the caller's context.
            ordering::visitor(|| unsafe { visit(context, key.as_ptr().cast(), key.len()) });
        }
        Ok(KVCACHE_OK)
    })
}
