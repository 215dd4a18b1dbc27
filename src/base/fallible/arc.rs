//! The part of `std::sync::Arc` that the cache uses, with a constructor that can fail.

#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicUsize, fence};

use super::try_box;
use crate::base::error::Error;

/// A value beside its counts. It is named only to make an `Arc<dyn Trait>`: a box of one coerces.
///
/// The counts cannot overflow: at one leaked handle a nanosecond, 64 bits last for centuries.
#[repr(C)]
pub(crate) struct Counted<T: ?Sized> {
    strong: AtomicUsize,
    /// The `Weak`s, and one for all the `Arc`s together.
    weak: AtomicUsize,
    value: ManuallyDrop<T>,
}

impl<T> Counted<T> {
    /// Pass the result to [`Arc::from_box`], or the value leaks.
    pub(crate) fn try_box(value: T) -> Result<Box<Self>, Error> {
        Ok(Self::fill(Self::reserve()?, value))
    }

    /// The half of [`try_box`](Self::try_box) that can fail.
    pub(crate) fn reserve() -> Result<Box<MaybeUninit<Self>>, Error> {
        try_box(MaybeUninit::uninit())
    }

    pub(crate) fn fill(place: Box<MaybeUninit<Self>>, value: T) -> Box<Self> {
        let [strong, weak] = [1, 1].map(AtomicUsize::new);
        Box::write(place, Self { strong, weak, value: ManuallyDrop::new(value) })
    }
}

/// # Invariants
///
/// The pointer came from a box. `strong` counts `self`, and the value lives until that is zero.
pub(crate) struct Arc<T: ?Sized>(NonNull<Counted<T>>, PhantomData<T>);

/// # Invariants
///
/// The pointer came from a box. `weak` counts `self`, and the box lives until that is zero.
pub(crate) struct Weak<T: ?Sized>(NonNull<Counted<T>>);

// SAFETY: any thread that has a handle may use the value, or drop it, which the bounds allow.
unsafe impl<T: ?Sized + Send + Sync> Send for Arc<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Send + Sync> Sync for Arc<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Send + Sync> Send for Weak<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Send + Sync> Sync for Weak<T> {}

impl<T: ?Sized> Unpin for Arc<T> {}
impl<T: ?Sized + RefUnwindSafe> UnwindSafe for Arc<T> {}

impl<T> Arc<T> {
    pub(crate) fn try_new(value: T) -> Result<Self, Error> {
        Counted::try_box(value).map(Self::from_box)
    }
}

impl<T: ?Sized> Arc<T> {
    pub(crate) fn from_box(counted: Box<Counted<T>>) -> Self {
        // INVARIANT: a `Counted` is made with one in each count.
        Self(NonNull::from(Box::leak(counted)), PhantomData)
    }

    #[inline]
    fn counted(&self) -> &Counted<T> {
        // SAFETY: by the invariant the value lives, and nobody borrows it mutably until it dies.
        unsafe { self.0.as_ref() }
    }

    pub(crate) fn ptr_eq(this: &Self, other: &Self) -> bool {
        ptr::addr_eq(this.0.as_ptr(), other.0.as_ptr())
    }

    /// What the owners that have gone did happens before this returns.
    pub(crate) fn strong_count(this: &Self) -> usize {
        this.counted().strong.load(Acquire)
    }

    pub(crate) fn downgrade(this: &Self) -> Weak<T> {
        this.counted().weak.fetch_add(1, Relaxed);
        Weak(this.0)
    }

    #[inline(never)]
    fn drop_last(&mut self) {
        fence(Acquire);
        // INVARIANT: it takes over the count that the `Arc`s shared.
        let _frees_the_box = Weak(self.0);
        // SAFETY: `strong` is zero and never rises again, so nothing else reaches the value.
        unsafe { ManuallyDrop::drop(&mut (*self.0.as_ptr()).value) };
    }
}

impl<T: ?Sized> Deref for Arc<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.counted().value
    }
}

impl<T: ?Sized> Clone for Arc<T> {
    #[inline]
    fn clone(&self) -> Self {
        self.counted().strong.fetch_add(1, Relaxed);
        Self(self.0, PhantomData)
    }
}

impl<T: ?Sized> Drop for Arc<T> {
    #[inline]
    fn drop(&mut self) {
        if self.counted().strong.fetch_sub(1, Release) == 1 {
            self.drop_last();
        }
    }
}

impl<T: ?Sized> Weak<T> {
    /// The strong count and the weak one, without borrowing a value that may be being dropped.
    fn counts(&self) -> (&AtomicUsize, &AtomicUsize) {
        // SAFETY: by the invariant the box lives.
        unsafe { (&(*self.0.as_ptr()).strong, &(*self.0.as_ptr()).weak) }
    }

    pub(crate) fn upgrade(&self) -> Option<Arc<T>> {
        let counted = self.counts().0.fetch_update(Acquire, Relaxed, |strong| (strong > 0).then(|| strong + 1));
        counted.ok().map(|_| Arc(self.0, PhantomData))
    }

    #[cfg(feature = "dashboard")]
    pub(crate) fn ptr_eq(&self, other: &Self) -> bool {
        ptr::addr_eq(self.0.as_ptr(), other.0.as_ptr())
    }
}

impl<T: ?Sized> Clone for Weak<T> {
    fn clone(&self) -> Self {
        self.counts().1.fetch_add(1, Relaxed);
        Self(self.0)
    }
}

impl<T: ?Sized> Drop for Weak<T> {
    fn drop(&mut self) {
        if self.counts().1.fetch_sub(1, Release) == 1 {
            fence(Acquire);
            // SAFETY: this was the last handle of either kind. The box does not drop the value again.
            drop(unsafe { Box::from_raw(self.0.as_ptr()) });
        }
    }
}

impl<T: ?Sized> fmt::Debug for Weak<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(Weak)")
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    struct Tally<'a>(&'a AtomicUsize);

    impl Drop for Tally<'_> {
        fn drop(&mut self) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    #[test]
    fn the_value_is_dropped_once_and_never_revived() {
        let drops = AtomicUsize::new(0);
        for round in 0..if cfg!(miri) { 20 } else { 500 } {
            let strong = Arc::try_new(Tally(&drops)).unwrap();
            thread::scope(|scope| {
                for weak in [Arc::downgrade(&strong), Arc::downgrade(&strong).clone()] {
                    scope
                        .spawn(move || weak.upgrade().map(|tally| assert_eq!((*tally.clone()).0.load(Relaxed), round)));
                }
                drop(strong);
            });
            assert_eq!(drops.load(Relaxed), round + 1);
        }
    }

    #[test]
    fn a_trait_object_keeps_its_alignment() {
        #[derive(Debug)]
        #[repr(align(128))]
        struct Wide(#[allow(dead_code)] Vec<u8>);

        let strong = Arc::<dyn fmt::Debug>::from_box(Counted::try_box(Wide(vec![7])).unwrap());
        let weak = Arc::downgrade(&strong);
        assert_eq!((format!("{:?}", &*strong), ptr::from_ref(&*strong).addr() % 128), ("Wide([7])".into(), 0));
        drop(strong);
        assert!(weak.upgrade().is_none());
    }
}
