//! What C holds by an opaque pointer: a box, from [`into_handle`] until [`free_handle`].

use super::boundary::boundary;
use super::status::KVCACHE_OK;
use crate::fallible::try_box;
use crate::{Error, Result};

pub(super) fn into_handle<T>(value: T) -> Result<*mut T> {
    Ok(Box::into_raw(try_box(value)?))
}

/// # Safety
///
/// `handle` is NULL, or came from [`into_handle`] and is not freed during `'a`.
#[inline(always)]
pub(super) unsafe fn borrow_handle<'a, T>(handle: *const T, name: &'static str) -> Result<&'a T> {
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
