//! Statistics.

use std::ffi::c_char;

use super::boundary::{Buffer, Out, borrow_array, borrow_array_mut, borrow_text, boundary, cache_to_read};
use super::lifecycle::kvcache_t;
use super::status::{KVCACHE_OK, kvcache_status_t};
use crate::{Figure, SizeClass};

/// The entries of about one size. Classes are only for counting: entries of all sizes are packed together.
#[repr(C)]
pub struct kvcache_size_class_t {
    /// The longest entry that the class takes, with its header and key, in bytes.
    pub size: u64,
    /// Entries.
    pub used: u64,
    /// Those, and as many more like them as would fit in the class's share of the heap's holes.
    pub capacity: u64,
    /// The allocations that the class's share of the heap amounts to: segments, or one for each large entry.
    pub slabs: u64,
}

/// Stores one statistic, such as "keys", "evicted_keys" or "used_memory_rss".
/// `kvcache_info` lists them all. An unknown name is KVCACHE_ERR_UNKNOWN_STAT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_stat(cache: *mut kvcache_t, name: *const c_char, value: *mut u64) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, name, value) = unsafe { (cache_to_read(cache)?, borrow_text(name, "name")?, Out::new(value)) };
        Ok(value.put(cache.stat(name)?))
    })
}

/// Stores `count` statistics from one snapshot, in which the "mem_" figures add up to "used_memory_rss".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_stats(
    cache: *mut kvcache_t,
    names: *const *const c_char,
    values: *mut u64,
    count: usize,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, names, values) = unsafe {
            (cache_to_read(cache)?, borrow_array(names, count, "names")?, borrow_array_mut(values, count, "values")?)
        };
        let stats = cache.stats()?;
        for (&name, value) in names.iter().zip(values) {
            // SAFETY: the caller keeps those rules for each name too.
            *value = Figure::named(unsafe { borrow_text(name, "names[i]")? })?.value(&stats);
        }
        Ok(KVCACHE_OK)
    })
}

/// Stores up to `capacity` of the size classes that are in use, from the smallest, and in
/// `*count` how many there are. There are never more than 64.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_size_classes(
    cache: *mut kvcache_t,
    classes: *mut kvcache_size_class_t,
    capacity: usize,
    count: *mut usize,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, classes, count) =
            unsafe { (cache_to_read(cache)?, borrow_array_mut(classes, capacity, "classes")?, Out::new(count)) };
        let in_use = cache.stats()?.size_classes;
        for (class, &SizeClass { up_to: size, used, capacity, slabs, .. }) in classes.iter_mut().zip(&in_use) {
            *class = kvcache_size_class_t { size, used, capacity, slabs };
        }
        Ok(count.put(in_use.len()))
    })
}

/// INFO: every statistic, as a string in Redis's format. `*needed` gets its size, counting
/// the NUL; it varies from call to call, and 8 KiB is always enough.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_info(
    cache: *mut kvcache_t,
    buf: *mut c_char,
    buf_len: usize,
    needed: *mut usize,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, mut buffer) = unsafe { (cache_to_read(cache)?, Buffer::new(buf.cast(), buf_len, needed)?) };
        buffer.fill_text(cache.info()?)
    })
}
