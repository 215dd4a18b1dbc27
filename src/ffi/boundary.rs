//! What every entry point does on the way in and out.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;

use super::handle::{borrow_handle, handle_at};
use super::lifecycle::kvcache_t;
use super::ordering;
use super::status::{self, KVCACHE_ERR_INTERNAL, KVCACHE_OK, kvcache_status_t};
use crate::base::fallible::no_memory;
use crate::cache::copy_out;
use crate::{Cache, Error, Result};

/// Turns errors and panics into statuses.
#[inline(always)]
pub(super) fn boundary(call: impl FnOnce() -> Result<kvcache_status_t>) -> kvcache_status_t {
    ordering::enter();
    let status = catch_unwind(AssertUnwindSafe(|| call().unwrap_or_else(status::report))).unwrap_or_else(|_| {
        status::remember(&"the library panicked; please report this");
        KVCACHE_ERR_INTERNAL
    });
    ordering::leave();
    status
}

/// # Safety
///
/// `cache` is NULL or a handle that stays open for `'a`.
#[inline(always)]
pub(super) unsafe fn borrow_cache<'a>(cache: *mut kvcache_t) -> Result<&'a Cache> {
    // SAFETY: passed on to the caller.
    unsafe { borrow_handle(cache, "cache") }.map(|handle| &handle.cache)
}

/// [`borrow_cache`], for a call that stores nothing.
///
/// # Safety
///
/// As for [`borrow_cache`].
#[inline(always)]
pub(super) unsafe fn cache_to_read<'a>(cache: *mut kvcache_t) -> Result<&'a Cache> {
    ordering::reads_cache();
    // SAFETY: passed on to the caller.
    unsafe { handle_at(cache, "cache") }.map(|handle| &handle.cache)
}

/// A length such as `(size_t)-1` is cut to this, so that no slice larger than
/// the address space is made. The cache still refuses it as too large.
const LONGEST: usize = 1 << 48;

/// The pointer and length to make a slice from.
#[inline(always)]
fn slice_parts<T>(items: *mut T, len: usize, name: &'static str) -> Result<(*mut T, usize)> {
    if !items.is_null() && len <= LONGEST {
        return Ok((items, len));
    }
    std::hint::cold_path();
    match len {
        0 => Ok((std::ptr::dangling_mut(), 0)),
        _ if items.is_null() => Err(Error::NullArgument(name)),
        _ => Ok((items, LONGEST)),
    }
}

/// NULL is accepted only with length zero.
///
/// # Safety
///
/// `items` is NULL or points to `len` items that do not change during `'a`.
#[inline(always)]
pub(super) unsafe fn borrow_array<'a, T>(items: *const T, len: usize, name: &'static str) -> Result<&'a [T]> {
    let (items, len) = slice_parts(items.cast_mut(), len, name)?;
    // SAFETY: passed on to the caller.
    Ok(unsafe { slice::from_raw_parts(items, len) })
}

/// # Safety
///
/// `items` is NULL or points to `len` writable items that nothing else uses during `'a`.
#[inline(always)]
pub(super) unsafe fn borrow_array_mut<'a, T>(items: *mut T, len: usize, name: &'static str) -> Result<&'a mut [T]> {
    let (items, len) = slice_parts(items, len, name)?;
    // SAFETY: passed on to the caller.
    Ok(unsafe { slice::from_raw_parts_mut(items, len) })
}

/// # Safety
///
/// As for [`borrow_array`].
#[inline(always)]
pub(super) unsafe fn borrow_bytes<'a>(bytes: *const c_void, len: usize, name: &'static str) -> Result<&'a [u8]> {
    // SAFETY: passed on to the caller.
    unsafe { borrow_array(bytes.cast(), len, name) }.inspect(|bytes| ordering::reads_argument(bytes))
}

/// The first three arguments of most calls.
///
/// # Safety
///
/// As for [`borrow_cache`] and [`borrow_bytes`].
#[inline(always)]
pub(super) unsafe fn cache_and_key<'a>(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
) -> Result<(&'a Cache, &'a [u8])> {
    // SAFETY: passed on to the caller.
    unsafe { borrow_cache_and_key(cache, key, key_len) }.inspect(|(_, key)| ordering::changes_key(key))
}

/// [`cache_and_key`], for a call that stores nothing.
///
/// # Safety
///
/// As for [`cache_and_key`].
#[inline(always)]
pub(super) unsafe fn cache_and_key_to_read<'a>(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
) -> Result<(&'a Cache, &'a [u8])> {
    // SAFETY: passed on to the caller.
    unsafe { borrow_cache_and_key(cache, key, key_len) }.inspect(|(_, key)| ordering::reads_key(key))
}

/// # Safety
///
/// As for [`cache_and_key`].
#[inline(always)]
unsafe fn borrow_cache_and_key<'a>(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
) -> Result<(&'a Cache, &'a [u8])> {
    // SAFETY: passed on to the caller.
    unsafe { Ok((&handle_at(cache, "cache")?.cache, borrow_array(key.cast(), key_len, "key")?)) }
}

/// # Safety
///
/// `text` is NULL or a terminated string that does not change during `'a`.
pub(super) unsafe fn borrow_c_str<'a>(text: *const c_char, name: &'static str) -> Result<&'a CStr> {
    if text.is_null() {
        return Err(Error::NullArgument(name));
    }
    // SAFETY: passed on to the caller.
    Ok(unsafe { CStr::from_ptr(text) })
}

/// # Safety
///
/// As for [`borrow_c_str`].
pub(super) unsafe fn borrow_text<'a>(text: *const c_char, name: &'static str) -> Result<&'a str> {
    // SAFETY: passed on to the caller.
    unsafe { borrow_c_str(text, name)? }.to_str().map_err(|_| Error::InvalidArgument("the text is not UTF-8"))
}

/// NULL stands for the defaults.
///
/// # Safety
///
/// As for [`borrow_c_str`].
pub(super) unsafe fn borrow_config<'a>(config: *const c_char) -> Result<&'a str> {
    // SAFETY: passed on to the caller.
    if config.is_null() { Ok("") } else { unsafe { borrow_text(config, "config") } }
}

/// Reads a struct that starts with its own size, from a header that may be older or newer.
/// What the caller's lacks is zero, as is all of it for NULL.
///
/// # Safety
///
/// `T` starts with a `usize`, has only 8-byte fields, and is valid as all zeros. `options` is NULL,
/// or points to as many bytes as that `usize` says.
pub(super) unsafe fn borrow_sized<T: Copy>(options: *const T) -> Result<T> {
    /// No version will come near this, so more is a size that was never set.
    const LARGEST: usize = 1024;
    let mut copy = MaybeUninit::<T>::zeroed();
    // SAFETY: passed on to the caller.
    if let Some(&size) = unsafe { options.cast::<usize>().as_ref() } {
        if !(1..=LARGEST).contains(&size) || !size.is_multiple_of(size_of::<usize>()) {
            return Err(Error::InvalidArgument("the options' `size` must be set to their sizeof"));
        }
        // SAFETY: the caller's struct has `size` bytes.
        let (known, newer) =
            unsafe { slice::from_raw_parts(options.cast::<u8>(), size) }.split_at(size.min(size_of::<T>()));
        if newer.iter().any(|&byte| byte != 0) {
            return Err(Error::InvalidArgument("the options set a field that is newer than this library"));
        }
        // SAFETY: `known` is no longer than a `T`.
        unsafe { known.as_ptr().copy_to_nonoverlapping(copy.as_mut_ptr().cast(), known.len()) };
    }
    // SAFETY: each field is the caller's, or zero.
    Ok(unsafe { copy.assume_init() })
}

/// A pointer that only returns a result, and so may be NULL.
pub(super) struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    /// # Safety
    ///
    /// `place` is NULL, or writable for as long as the result lives.
    #[inline(always)]
    pub(super) unsafe fn new(place: *mut T) -> Self {
        Self(place)
    }

    /// For a result that the caller has to free, and so must take. It is `nothing` until then.
    ///
    /// # Safety
    ///
    /// As for [`new`](Self::new).
    pub(super) unsafe fn required(place: *mut T, name: &'static str, nothing: T) -> Result<Self> {
        if place.is_null() {
            return Err(Error::NullArgument(name));
        }
        let out = Self(place);
        out.put(nothing);
        Ok(out)
    }

    /// Stores the result of a call that has succeeded.
    #[inline(always)]
    pub(super) fn put(&self, value: T) -> kvcache_status_t {
        if !self.0.is_null() {
            // SAFETY: `new` was promised this.
            unsafe { self.0.write(value) };
        }
        KVCACHE_OK
    }
}

/// A caller's buffer, and the place for the length that it needs.
pub(super) struct Buffer<'a> {
    bytes: &'a mut [u8],
    pub(super) len: Out<usize>,
}

impl Buffer<'_> {
    /// # Safety
    ///
    /// As for [`borrow_array_mut`] and [`Out::new`].
    #[inline(always)]
    pub(super) unsafe fn new(buf: *mut c_void, buf_len: usize, len: *mut usize) -> Result<Self> {
        // SAFETY: passed on to the caller.
        unsafe { Ok(Self { bytes: borrow_array_mut(buf.cast(), buf_len, "buf")?, len: Out::new(len) }) }
    }

    /// Stores the length whether or not the value fits.
    #[inline(always)]
    pub(super) fn fill(&mut self, value: &[u8]) -> Result<()> {
        ordering::writes_argument(self.bytes, value.len());
        self.len.put(value.len());
        copy_out(value, self.bytes).map(drop)
    }

    /// The length stored counts the terminating NUL.
    pub(super) fn fill_text(&mut self, mut text: String) -> Result<kvcache_status_t> {
        text.try_reserve_exact(1).map_err(no_memory)?;
        text.push('\0');
        self.fill(text.as_bytes()).map(|()| KVCACHE_OK)
    }

    /// The status of a read; a miss stores the length 0.
    #[inline(always)]
    pub(super) fn status(&self, hit: Option<()>) -> kvcache_status_t {
        if hit.is_none() {
            self.len.put(0);
        }
        status::found(hit.is_some())
    }
}
