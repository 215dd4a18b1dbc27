//! jemalloc arenas, which caches borrow and give back.
//!
//! None is ever destroyed: jemalloc aborts or crashes if that happens while another part of the
//! process prints its statistics or purges all arenas. An arena that is waiting for its next cache
//! keeps its addresses and its metadata, and no other page.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use tikv_jemalloc_sys::{MALLOCX_ALIGN, MALLOCX_ARENA, MALLOCX_TCACHE_NONE, dallocx, mallocx};

use super::hooks::{self, Hooks};
use super::{Account, Charge, Ledger, Shortage, Space, ctl};
use crate::base::error::{Error, Result};
use crate::base::fallible::{Arc, try_box};

/// jemalloc's thread caches would hand one arena's allocations to another.
const NO_THREAD_CACHE: c_int = MALLOCX_TCACHE_NONE;
/// From this many pages on, jemalloc takes an allocation for a large one.
const LARGE_PAGES: usize = 4;

/// # Invariants
///
/// Once in [`ARENAS`], it is never freed, and `index` names an arena that calls `hooks`.
#[repr(C)]
struct Arena {
    hooks: Hooks,
    index: u32,
    is_lent: AtomicBool,
    next: *const Arena,
}

// SAFETY: `next` is set before the arena is shared, and only read after that.
unsafe impl Sync for Arena {}

/// A list that only grows. It takes no lock, so a forked child can go on using it.
static ARENAS: AtomicPtr<Arena> = AtomicPtr::new(ptr::null_mut());

fn arenas() -> impl Iterator<Item = &'static Arena> {
    // SAFETY: each pointer is null or to an arena that is never freed.
    unsafe { std::iter::successors(ARENAS.load(Acquire).cast_const().as_ref(), |arena| arena.next.as_ref()) }
}

/// The addresses that the process's caches have reserved.
pub(crate) fn reserved_addresses() -> usize {
    arenas().map(|arena| arena.hooks.space.bytes()).sum()
}

fn create(addresses: usize) -> Result<&'static Arena> {
    let hooks = Hooks::new(Space::reserve(addresses)?);
    let arena = Box::into_raw(try_box(Arena { hooks, index: 0, is_lent: AtomicBool::new(true), next: ptr::null() })?);
    // SAFETY: the box is ours until it is in the list. It begins with the table of hooks, and is never
    // freed once jemalloc has that; the hooks read neither of the fields that are written here.
    unsafe {
        let Some(index) = ctl::create_arena(arena.cast()) else {
            drop(Box::from_raw(arena));
            return Err(Error::AllocationFailed("a jemalloc arena (a process can have about 4,000)"));
        };
        (*arena).index = index;
        let _ = ARENAS.fetch_update(Release, Acquire, |first| {
            (*arena).next = first;
            Some(arena)
        });
        Ok(&*arena)
    }
}

/// One cache's use of an arena. All of its allocations are to be freed before this is dropped.
pub(super) struct Lease {
    arena: &'static Arena,
    ledger: Arc<Ledger>,
    page: usize,
    /// What jemalloc adds to each large allocation.
    padding: usize,
    /// The first refresh of jemalloc's statistics that is sure to describe this lease.
    pub(super) first_refresh: u64,
}

impl Lease {
    /// An arena with at least so many addresses, whose pages are charged to `ledger`.
    pub(super) fn take(addresses: usize, ledger: &Arc<Ledger>) -> Result<Self> {
        let mut fitting = arenas().filter(|arena| arena.hooks.space.bytes() >= addresses);
        let idle = fitting.find(|arena| arena.is_lent.compare_exchange(false, true, Acquire, Relaxed).is_ok());
        let (arena, page) = (idle.map_or_else(|| create(addresses), Ok)?, super::page_size());
        *arena.hooks.committed.lock() = Some(Charge::new(ledger, Account::Pages));
        let padding = if ctl::pads_large_allocations() { page } else { 0 };
        Ok(Self { arena, ledger: ledger.clone(), page, padding, first_refresh: ctl::next_refresh() })
    }

    pub(super) fn index(&self) -> u32 {
        self.arena.index
    }

    #[inline]
    pub(super) fn space(&self) -> &'static Space {
        &self.arena.hooks.space
    }

    /// The least that can be allocated for `bytes`. Being whole pages, it shares none.
    pub(super) fn rounded(&self, bytes: usize) -> usize {
        ctl::rounded(bytes.next_multiple_of(self.page))
    }

    #[inline]
    pub(super) fn padding(&self) -> usize {
        self.padding
    }

    /// What the ledger counts for an allocation of `bytes`.
    pub(super) fn footprint(&self, bytes: usize) -> usize {
        bytes + if bytes >= LARGE_PAGES * self.page { self.padding } else { 0 }
    }

    /// `bytes` is [`rounded`](Self::rounded). The allocation starts at a page, whatever `alignment` says.
    pub(super) fn allocate(&self, bytes: usize, alignment: usize) -> Result<NonNull<u8>, Shortage> {
        #[cfg(all(test, not(feature = "loom"), not(miri)))]
        if crate::base::fallible::tests::arena_refuses() {
            return Err(Shortage::System(bytes));
        }
        let flags =
            MALLOCX_ARENA(self.arena.index as usize) | MALLOCX_ALIGN(alignment.max(self.page)) | NO_THREAD_CACHE;
        // SAFETY: the size is not zero, and the arena is live.
        let start = unsafe { mallocx(bytes.max(1), flags) };
        NonNull::new(start.cast()).ok_or_else(|| match hooks::take_refusal() {
            true => Shortage::Pages(self.footprint(bytes)),
            false => Shortage::System(bytes),
        })
    }

    /// # Safety
    ///
    /// `start` came from [`allocate`](Self::allocate), and nobody uses it again.
    pub(super) unsafe fn free(&self, start: NonNull<u8>) {
        // SAFETY: passed on to the caller.
        unsafe { dallocx(start.as_ptr().cast(), NO_THREAD_CACHE) };
    }

    pub(super) fn purge(&self) {
        ctl::purge_arena(self.arena.index);
    }

    /// Changes the charge for the arena's pages, for those that are given back or taken without jemalloc.
    pub(super) fn with_charge<T>(&self, change: impl FnOnce(&Charge) -> T) -> Option<T> {
        self.arena.hooks.committed.lock().as_ref().map(change)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.purge();
        // An old kernel cannot take back pages that the host has locked. The next cache would use them uncounted.
        let is_clean = self.ledger.balance(Account::Pages) == 0;
        drop(self.arena.hooks.committed.lock().take());
        self.arena.is_lent.store(!is_clean, Release);
    }
}
