//! The extent hooks: jemalloc asks here before it touches a page.
//!
//! Addresses are handed out "uncommitted", so jemalloc calls `commit` for each
//! slab or large block that it starts to use, and `decommit` when it purges one.
//! The pages are accessible all along; the two calls are only the ledger's way in.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_uint, c_void};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tikv_jemalloc_sys::extent_hooks_t;

use super::space::CHUNK_BYTES;
use super::{Account, Charge, Ledger, Space};
use crate::fallible::{Arc, NoMemory};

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
    pub(super) generation: u32,
    pub(super) space: Arc<Space>,
    pub(super) committed: Charge,
    /// Set for the arena's destruction, which also decommits metadata that was never committed.
    pub(super) destroying: AtomicBool,
}

impl Hooks {
    pub(super) fn new(generation: u32, space: &Arc<Space>, ledger: &Arc<Ledger>) -> Result<Arc<Self>, NoMemory> {
        let table = extent_hooks_t {
            alloc: Some(alloc),
            commit: Some(commit),
            decommit: Some(decommit),
            split: Some(split),
            merge: Some(merge),
            ..extent_hooks_t::default()
        };
        let committed = Charge::new(ledger, Account::Pages);
        Arc::try_new(Self { table, generation, space: space.clone(), committed, destroying: AtomicBool::new(false) })
    }

    /// # Safety
    ///
    /// `table` is what jemalloc passed to a hook. An arena keeps its hooks alive until it is destroyed.
    unsafe fn of<'a>(table: *mut extent_hooks_t) -> &'a Self {
        // SAFETY: the arena was created with the address of a whole `Hooks`.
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
    hooks.space.take(hooks.generation, bytes).map_or(ptr::null_mut(), NonNull::as_ptr).cast()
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
    let granted = unsafe { Hooks::of(table) }.committed.try_add(bytes);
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
    if hooks.destroying.load(Relaxed) || !unsafe { hooks.space.discard(extent.addr() + offset, bytes) } {
        return FAILED;
    }
    hooks.committed.subtract(bytes);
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
