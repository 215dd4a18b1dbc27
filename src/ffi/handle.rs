//! What C holds by an opaque pointer: a box, from [`into_handle`] until [`free_handle`].

use super::boundary::boundary;
use super::ordering;
use super::status::KVCACHE_OK;
use crate::base::fallible::try_box;
use crate::{Error, Result};

pub(super) fn into_handle<T>(value: T) -> Result<*mut T> {
    Ok(Box::into_raw(try_box(value)?))
}

/// For a call that may change anything behind the handle.
///
/// # Safety
///
/// As for [`handle_at`].
#[inline(always)]
pub(super) unsafe fn borrow_handle<'a, T>(handle: *const T, name: &'static str) -> Result<&'a T> {
    ordering::changes_cache();
    // SAFETY: passed on to the caller.
    unsafe { handle_at(handle, name) }
}

/// # Safety
///
/// `handle` is NULL, or came from [`into_handle`] and is not freed during `'a`.
#[inline(always)]
pub(super) unsafe fn handle_at<'a, T>(handle: *const T, name: &'static str) -> Result<&'a T> {
    // Not `ok_or`, which would have every call run the unused error's destructor.
    // SAFETY: passed on to the caller.
    match unsafe { handle.as_ref() } {
        Some(value) => Ok(value),
        None => Err(Error::NullArgument(name)),
    }
}

/// # Safety
///
/// `handle` is NULL, or came from [`into_handle`] and is never used again.
pub(super) unsafe fn free_handle<T>(handle: *mut T) {
    boundary(|| {
        if !handle.is_null() {
            // SAFETY: passed on to the caller.
            drop(unsafe { Box::from_raw(handle) });
        }
        Ok(KVCACHE_OK)
    });
}
