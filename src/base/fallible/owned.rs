//! Values with one owner: a box, and a list of byte strings in an arena.

#![allow(unsafe_code)]

use std::alloc::{Layout, alloc};
use std::ptr::NonNull;

use bumpalo::Bump;
use bumpalo::collections::Vec as BumpVec;

use super::NO_MEMORY;
use crate::base::error::Error;

pub(crate) fn try_box<T>(value: T) -> Result<Box<T>, Error> {
    if size_of::<T>() == 0 {
        return Ok(Box::new(value));
    }
    // SAFETY: the size is not zero.
    let place = NonNull::new(unsafe { alloc(Layout::new::<T>()) }).ok_or(NO_MEMORY)?.cast::<T>();
    // SAFETY: fresh from the global allocator with the layout of a `T`, as a box requires.
    unsafe {
        place.write(value);
        Ok(Box::from_raw(place.as_ptr()))
    }
}

/// Byte strings, and the arena that holds them and their list.
///
/// # Invariants
///
/// `list` is valid for as long as `_arena` lives: an arena's chunks stay in place when it moves.
pub(crate) struct Slices {
    list: NonNull<[&'static [u8]]>,
    _arena: Bump,
}

// SAFETY: it owns plain bytes, and nothing allocates from the arena any more.
unsafe impl Send for Slices {}
// SAFETY: as above.
unsafe impl Sync for Slices {}

impl Slices {
    pub(crate) fn try_new<E>(fill: impl FnOnce(&Bump) -> Result<BumpVec<'_, &[u8]>, E>) -> Result<Self, E> {
        let arena = Bump::new();
        let list = fill(&arena)?.into_bump_slice();
        // INVARIANT: `fill` works for any lifetime, so what it returns borrows from the arena alone.
        let list = NonNull::slice_from_raw_parts(NonNull::from(list).cast(), list.len());
        Ok(Self { list, _arena: arena })
    }

    pub(crate) fn get(&self) -> &[&[u8]] {
        // SAFETY: by the invariant, and the result borrows `self`.
        unsafe { self.list.as_ref() }
    }
}
