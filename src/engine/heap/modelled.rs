//! Forms that loom can see.
//!
//! Loom's atomics cannot lie in jemalloc's memory, so under its models each block's form is in a table
//! by its address. Loom takes making an atomic for a plain write, so a model makes them all beforehand.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::HashMap;
use std::ptr::NonNull;

use super::GRAIN;
use crate::base::os::atomic::AtomicU32;

thread_local! {
    /// Loom's threads take turns on one real thread.
    static FORMS: RefCell<HashMap<usize, Box<AtomicU32>>> = RefCell::default();
}

/// Forgets the last execution's forms.
pub(crate) fn reset() {
    FORMS.take();
}

/// Makes the forms of any blocks that may start within `bytes` of `start`.
pub(crate) fn prepare(start: NonNull<u8>, bytes: usize) {
    // SAFETY: the results are not used.
    (0..bytes).step_by(GRAIN).for_each(|offset| _ = unsafe { word_at(start.add(offset)) });
}

/// # Safety
///
/// The result is not used after the next [`reset`].
pub(super) unsafe fn word_at<'a>(start: NonNull<u8>) -> &'a AtomicU32 {
    let word = FORMS.with_borrow_mut(|forms| &raw const **forms.entry(start.addr().get()).or_default());
    // SAFETY: it is boxed, so it stays where it is until `reset`.
    unsafe { &*word }
}
