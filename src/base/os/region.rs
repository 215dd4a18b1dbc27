//! An array that grows and shrinks in place while other threads read it.
//!
//! Its addresses are reserved once, so growing moves nothing, and a reader
//! with a stale length finds zeros where a `Vec` would have dangled.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

/// Types that a [`Region`] can hold.
///
/// # Safety
///
/// The type consists of atomic integers alone, so zero bytes are a valid value
/// and may appear at any time. It is aligned to no more than a page.
pub(crate) unsafe trait Zeroable: Default + Sync {}

// SAFETY: an atomic integer.
unsafe impl Zeroable for AtomicU8 {}
// SAFETY: an atomic integer.
unsafe impl Zeroable for AtomicU32 {}
// SAFETY: an atomic integer.
unsafe impl Zeroable for AtomicU64 {}
// SAFETY: an atomic integer.
unsafe impl Zeroable for AtomicUsize {}
// SAFETY: an array is its items and nothing else.
unsafe impl<T: Zeroable, const N: usize> Zeroable for [T; N] where Self: Default {}

/// Declares a struct of [`Zeroable`] fields, which makes it one too.
macro_rules! zeroable {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident { $($field_visibility:vis $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Default)]
        $visibility struct $name { $($field_visibility $field: $type,)* }

        #[allow(unsafe_code)]
        // SAFETY: the bounds require it of every field.
        unsafe impl $crate::base::os::region::Zeroable for $name where $($type: $crate::base::os::region::Zeroable,)* {}
    };
}
pub(crate) use zeroable;

#[cfg(not(all(test, feature = "loom")))]
pub(crate) use mapped::Region;
#[cfg(all(test, feature = "loom"))]
pub(crate) use modelled::Region;

#[cfg(not(all(test, feature = "loom")))]
mod mapped {
    use std::marker::PhantomData;
    use std::ops::{Deref, Range};
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::{Acquire, Release};
    use std::{io, slice};

    use super::Zeroable;
    use crate::base::os::mapping::Mapping;
    use crate::base::os::system::page_size;

    /// Dereferences to every item that was ever opened.
    ///
    /// # Invariants
    ///
    /// The first `opened` items of `mapping` are accessible, and `opened` never falls.
    pub(crate) struct Region<T> {
        mapping: Mapping,
        opened: AtomicUsize,
        items: PhantomData<T>,
    }

    impl<T: Zeroable> Region<T> {
        pub(crate) fn reserve(capacity: usize) -> io::Result<Self> {
            let mapping = Mapping::reserve(capacity * size_of::<T>())?;
            Ok(Self { mapping, opened: AtomicUsize::new(0), items: PhantomData })
        }

        /// Makes at least the first `len` items accessible.
        #[must_use]
        pub(crate) fn open(&self, len: usize) -> bool {
            if len <= self.len() {
                return true;
            }
            // Opening waits for every page fault in the process, so do it seldom.
            let bytes = (len * size_of::<T>()).next_power_of_two().max(page_size()).min(self.mapping.len());
            let items = bytes / size_of::<T>();
            if items < len || !self.mapping.open(0..bytes) {
                return false;
            }
            self.opened.fetch_max(items, Release);
            true
        }

        /// For prefetching: any index will do.
        #[inline(always)]
        pub(crate) fn address_of(&self, index: usize) -> usize {
            self.mapping.base().addr().get().wrapping_add(index.wrapping_mul(size_of::<T>()))
        }

        /// # Safety
        ///
        /// The item has been opened.
        #[inline(always)]
        pub(crate) unsafe fn item(&self, index: usize) -> &T {
            debug_assert!(index < self.len());
            // SAFETY: by the invariant an opened item is accessible, and zeros are a valid one.
            unsafe { self.mapping.base().cast::<T>().add(index).as_ref() }
        }

        /// Zeroes the pages that lie wholly within `items`, and gives them back to the kernel.
        pub(crate) fn discard(&self, items: Range<usize>) -> bool {
            let page = page_size();
            let start = (items.start * size_of::<T>()).next_multiple_of(page);
            let end = items.end.min(self.len()) * size_of::<T>() / page * page;
            // SAFETY: a `Zeroable` may turn to zeros at any time.
            start >= end || unsafe { self.mapping.discard(start..end) }
        }
    }

    impl<T: Zeroable> Deref for Region<T> {
        type Target = [T];

        #[inline]
        fn deref(&self) -> &[T] {
            // SAFETY: by the invariant these items are accessible, and zeros are valid ones.
            unsafe { slice::from_raw_parts(self.mapping.base().cast().as_ptr(), self.opened.load(Acquire)) }
        }
    }
}

/// Loom's atomics have to be constructed, so its models get a small array on the heap.
#[cfg(all(test, feature = "loom"))]
mod modelled {
    use std::io;
    use std::ops::{Deref, Range};

    use super::Zeroable;

    // SAFETY: this region constructs its items, and never zeroes them.
    unsafe impl Zeroable for loom::sync::atomic::AtomicU64 {}
    // SAFETY: as above.
    unsafe impl Zeroable for loom::sync::atomic::AtomicU8 {}
    // SAFETY: as above.
    unsafe impl Zeroable for loom::sync::atomic::AtomicUsize {}

    pub(crate) struct Region<T>(Vec<T>);

    impl<T: Zeroable> Region<T> {
        pub(crate) fn reserve(capacity: usize) -> io::Result<Self> {
            Ok(Self((0..capacity.min((10 << 10) / size_of::<T>())).map(|_| T::default()).collect()))
        }

        pub(crate) fn open(&self, len: usize) -> bool {
            len <= self.0.len()
        }

        pub(crate) fn address_of(&self, _: usize) -> usize {
            0
        }

        pub(crate) unsafe fn item(&self, index: usize) -> &T {
            &self.0[index]
        }

        pub(crate) fn discard(&self, _: Range<usize>) -> bool {
            false
        }
    }

    impl<T> Deref for Region<T> {
        type Target = [T];

        fn deref(&self) -> &[T] {
            &self.0
        }
    }
}
