//! A lock for sections of a few dozen nanoseconds.
//!
//! Unlocking is a plain store, which saves every write one atomic instruction
//! over a futex. The price is that nobody wakes a waiter: it spins briefly,
//! then yields, then naps, so a descheduled holder gets the processor back.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::{LockResult, PoisonError};
use std::time::Duration;

use super::atomic::AtomicBool;
use super::atomic::Ordering::{Acquire, Relaxed, Release};

/// For the standard library's locks, where a panic can leave nothing half done.
pub(crate) fn unpoisoned<G>(locked: LockResult<G>) -> G {
    locked.unwrap_or_else(PoisonError::into_inner)
}

/// Waits a little longer each time.
#[derive(Default)]
pub(crate) struct Backoff(u32);

impl Backoff {
    const SPINS: u32 = 4;
    const YIELDS: u32 = Self::SPINS + 8;

    #[cold]
    pub(crate) fn wait(&mut self) {
        #[cfg(all(test, feature = "loom"))]
        loom::thread::yield_now();
        match self.0 {
            // Long enough for the holder to do several calls while it has the line.
            round @ ..Self::SPINS => (0..16 << round).for_each(|_| std::hint::spin_loop()),
            Self::SPINS..Self::YIELDS => std::thread::yield_now(),
            round => std::thread::sleep(Duration::from_micros(20 << (round - Self::YIELDS).min(5))),
        }
        self.0 = self.0.saturating_add(1);
    }
}

/// Repeats `attempt`, backing off, until it succeeds.
#[inline(always)]
pub(crate) fn retry<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let mut backoff = Backoff::default();
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        backoff.wait();
    }
}

/// Mutual exclusion without poisoning.
///
/// # Invariants
///
/// `value` is reached only through the one [`Guard`] that set `locked`.
#[derive(Default)]
pub(crate) struct Lock<T> {
    locked: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: by the invariant one thread at a time has the value, as if it had been sent there.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { locked: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub(crate) fn try_lock(&self) -> Option<Guard<'_, T>> {
        if self.locked.load(Relaxed) || self.locked.compare_exchange(false, true, Acquire, Relaxed).is_err() {
            return None;
        }
        Some(Guard { lock: self, borrow: PhantomData })
    }

    pub(crate) fn lock(&self) -> Guard<'_, T> {
        retry(|| self.try_lock())
    }
}

pub(crate) struct Guard<'a, T> {
    lock: &'a Lock<T>,
    borrow: PhantomData<&'a mut T>,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the lock, and `&mut self` excludes its other borrows.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.lock.locked.store(false, Release);
    }
}
