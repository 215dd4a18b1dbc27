//! Forms that loom can see.
//!
//! Loom's atomics cannot lie in jemalloc's memory, so under its models each block's form is in a table
//! by its address. Loom takes making an atomic for a plain write, so a model makes them all beforehand.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::HashMap;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard};

use super::GRAIN;
use crate::base::os::atomic::AtomicU32;

thread_local! {
    /// Loom's threads take turns on one real thread.
    static FORMS: RefCell<HashMap<usize, Box<AtomicU32>>> = RefCell::default();
}

/// A lock that loom does not see, for an arena: it outlives the execution that made it, which loom's atomics cannot.
pub(super) struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub(super) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }
}

/// Explores the executions of `model`. Each starts without forms.
pub(crate) fn check(model: impl Fn() + Copy + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(3), 20_000);
    builder.check(move || {
        FORMS.take();
        // Making a heap takes more stack than loom's first thread has.
        loom::thread::Builder::new().stack_size(64 << 10).spawn(model).unwrap().join().unwrap();
    });
}

/// Makes the forms of any blocks that may start within `bytes` of `start`.
pub(crate) fn prepare(start: NonNull<u8>, bytes: usize) {
    // SAFETY: the results are not used.
    (0..bytes).step_by(GRAIN).for_each(|offset| _ = unsafe { word_at(start.add(offset)) });
}

/// # Safety
///
/// The result is not used after this execution of the model.
pub(super) unsafe fn word_at<'a>(start: NonNull<u8>) -> &'a AtomicU32 {
    let word = FORMS.with_borrow_mut(|forms| &raw const **forms.entry(start.addr().get()).or_default());
    // SAFETY: it is boxed, so it stays where it is until the next execution.
    unsafe { &*word }
}
