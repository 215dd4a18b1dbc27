//! The extent hooks: jemalloc asks here before it touches a page.
//!
//! Addresses are handed out "uncommitted", so jemalloc calls `commit` for each
//! segment or large block that it starts to use, and `decommit` when it purges one.
//! The pages are accessible all along; the two calls are only the ledger's way in.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_uint, c_void};
use std::ptr::{self, NonNull};

use tikv_jemalloc_sys::extent_hooks_t;

#[cfg(all(test, feature = "loom"))]
use super::modelled::Lock;
use super::space::CHUNK_BYTES;
use super::{Charge, Space};
#[cfg(not(all(test, feature = "loom")))]
use crate::base::os::lock::Lock;

const SUCCEEDED: bool = false;
const FAILED: bool = true;

thread_local! {
    /// Whether the ledger refused this thread's last commit. jemalloc answers a
    /// refusal by asking for more addresses, which would be wasted.
    static REFUSED: Cell<bool> = const { Cell::new(false) };
}

/// Whether the ledger, and not the system, failed the allocation that this thread just tried.
pub(super) fn take_refusal() -> bool {
    REFUSED.replace(false)
}

/// jemalloc passes each hook the address of `table`, which is also this struct's.
#[repr(C)]
pub(super) struct Hooks {
    table: extent_hooks_t,
    pub(super) space: Space,
    /// The committed pages, in the ledger of the cache that has the arena.
    pub(super) committed: Lock<Option<Charge>>,
}

impl Hooks {
    pub(super) fn new(space: Space) -> Self {
        let table = extent_hooks_t {
            alloc: Some(alloc),
            commit: Some(commit),
            decommit: Some(decommit),
            split: Some(split),
            merge: Some(merge),
            ..extent_hooks_t::default()
        };
        Self { table, space, committed: Lock::new(None) }
    }

    /// # Safety
    ///
    /// `table` is what jemalloc passed to a hook.
    unsafe fn of(table: *mut extent_hooks_t) -> &'static Self {
        // SAFETY: the arena was created with the address of a whole `Hooks`, which is never freed.
        unsafe { &*table.cast() }
    }
}

unsafe extern "C" fn alloc(
    table: *mut extent_hooks_t,
    wanted_address: *mut c_void,
    bytes: usize,
    alignment: usize,
    zeroed: *mut bool,
    committed: *mut bool,
    _arena: c_uint,
) -> *mut c_void {
    // SAFETY: jemalloc passes our table, and two flags of its own.
    let (hooks, zeroed, committed) = unsafe { (Hooks::of(table), &mut *zeroed, &mut *committed) };
    // Two requests come ready-committed. Metadata is aligned to a huge page and
    // touched lazily, so the statistics count it. The other is a way around a refusal.
    let is_metadata = alignment >= CHUNK_BYTES;
    if !wanted_address.is_null() || (!is_metadata && (*committed || REFUSED.get())) {
        return ptr::null_mut();
    }
    *zeroed = true;
    hooks.space.take(bytes).map_or(ptr::null_mut(), NonNull::as_ptr).cast()
}

unsafe extern "C" fn commit(
    table: *mut extent_hooks_t,
    _extent: *mut c_void,
    _extent_bytes: usize,
    _offset: usize,
    bytes: usize,
    _arena: c_uint,
) -> bool {
    // SAFETY: jemalloc passes our table.
    let granted = unsafe { Hooks::of(table) }.committed.lock().as_ref().is_some_and(|pages| pages.try_add(bytes));
    REFUSED.set(!granted);
    if granted { SUCCEEDED } else { FAILED }
}

unsafe extern "C" fn decommit(
    table: *mut extent_hooks_t,
    extent: *mut c_void,
    _extent_bytes: usize,
    offset: usize,
    bytes: usize,
    _arena: c_uint,
) -> bool {
    // SAFETY: jemalloc passes our table.
    let hooks = unsafe { Hooks::of(table) };
    // SAFETY: jemalloc decommits whole pages that we gave it, and that hold no block.
    if !unsafe { hooks.space.discard(extent.addr() + offset, bytes) } {
        return FAILED;
    }
    hooks.committed.lock().as_ref().inspect(|pages| pages.subtract(bytes));
    SUCCEEDED
}

extern "C" fn split(_: *mut extent_hooks_t, _: *mut c_void, _: usize, _: usize, _: usize, _: bool, _: c_uint) -> bool {
    SUCCEEDED
}

extern "C" fn merge(
    _: *mut extent_hooks_t,
    _: *mut c_void,
    _: usize,
    _: *mut c_void,
    _: usize,
    _: bool,
    _: c_uint,
) -> bool {
    SUCCEEDED
}
