//! Snapshots and the append-only log.

use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::boundary::{Out, borrow_c_str, borrow_cache, boundary};
use super::lifecycle::kvcache_t;
use super::status::{KVCACHE_OK, kvcache_status_t};
use crate::{Error, LoadReport, Result};

/// How `kvcache_load` reads a file. Start from `{0}`: zeros are the defaults.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct kvcache_load_options_t {
    /// Which of the file's numbered databases to load.
    pub database: u64,
    /// Zeros. Later versions may give them meanings.
    pub reserved: [u64; 7],
}

/// What became of the keys in a snapshot.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvcache_load_report_t {
    /// Stored, in place of any value that the key had.
    pub loaded: u64,
    /// Past their deadline.
    pub dead: u64,
    /// Hashes, lists and everything else that is not a string.
    pub other_type: u64,
    /// In a database that was not asked for.
    pub other_database: u64,
    /// With a longer key, value or TTL than this cache takes.
    pub too_large: u64,
    /// Entries that were evicted meanwhile, whether they came from the file or were there before.
    pub evicted: u64,
    /// Zeros. Later versions may give them meanings.
    pub reserved: [u64; 10],
}

/// A path is any bytes, not only UTF-8.
///
/// # Safety
///
/// `path` is NULL or a terminated string that does not change during `'a`.
unsafe fn borrow_path<'a>(path: *const c_char) -> Result<&'a Path> {
    // SAFETY: passed on to the caller.
    Ok(OsStr::from_bytes(unsafe { borrow_c_str(path, "path")? }.to_bytes()).as_ref())
}

/// SAVE: writes the live keys to an RDB file that Redis 7 and later, and Valkey, load.
///
/// Other threads carry on meanwhile: each key appears at most once, with a value that it had
/// during the call. The file appears whole or not at all, is on the disk when this returns, and
/// is readable by its owner only. After KVCACHE_ERR_IO, what was at `path` is still there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_save(cache: *mut kvcache_t, path: *const c_char) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, path) = unsafe { (borrow_cache(cache)?, borrow_path(path)?) };
        cache.save(path).map(|()| KVCACHE_OK)
    })
}

/// Adds the live strings of an RDB file to the cache. NULL `options` mean database 0.
///
/// The whole file is checked first: KVCACHE_ERR_DAMAGED and KVCACHE_ERR_UNSUPPORTED_FORMAT leave
/// the cache as it was. After KVCACHE_ERR_FULL the keys loaded until then stay, and `*report`
/// counts them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_load(
    cache: *mut kvcache_t,
    path: *const c_char,
    options: *const kvcache_load_options_t,
    report: *mut kvcache_load_report_t,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, path, options, report) =
            unsafe { (borrow_cache(cache)?, borrow_path(path)?, options.as_ref().copied(), Out::new(report)) };
        let options = options.unwrap_or_default();
        if options.reserved != [0; _] {
            return Err(Error::InvalidArgument("a reserved field of the options is set: is the header newer?"));
        }
        let mut counts = LoadReport::default();
        let result = cache.load_reporting(path, options.database, &mut counts);
        let LoadReport { loaded, dead, other_type, other_database, too_large, evicted } = counts;
        let reserved = [0; _];
        report.put(kvcache_load_report_t { loaded, dead, other_type, other_database, too_large, evicted, reserved });
        result.map(|()| KVCACHE_OK)
    })
}

/// Waits until every change made so far is in the log on the disk, whatever appendfsync says.
/// Call it before `kvcache_close` to learn of a failure, which closing cannot return.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_sync_log(cache: *mut kvcache_t) -> kvcache_status_t {
    // SAFETY: the caller keeps the header's rules for pointers.
    boundary(|| unsafe { borrow_cache(cache) }?.sync_log().map(|()| KVCACHE_OK))
}

/// BGREWRITEAOF: has the log rewritten in the background, as a snapshot of the present keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_start_log_rewrite(cache: *mut kvcache_t) -> kvcache_status_t {
    // SAFETY: the caller keeps the header's rules for pointers.
    boundary(|| unsafe { borrow_cache(cache) }?.start_log_rewrite().map(|()| KVCACHE_OK))
}

/// Has the log rewritten, and waits for that. Other threads carry on. If it fails, the old log stays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_rewrite_log(cache: *mut kvcache_t) -> kvcache_status_t {
    // SAFETY: the caller keeps the header's rules for pointers.
    boundary(|| unsafe { borrow_cache(cache) }?.rewrite_log().map(|()| KVCACHE_OK))
}
