//! One jemalloc arena, from creation to destruction.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use tikv_jemalloc_sys::{MALLOCX_ARENA, MALLOCX_TCACHE_NONE, mallocx, sdallocx};

use super::block::QUANTUM;
use super::ctl::SlabClass;
use super::hooks::{self, Hooks};
use super::{Block, Ledger, Shortage, Space, class, ctl};
use crate::error::{Error, Result};
use crate::fallible::Arc;

/// jemalloc's thread caches would hand one arena's blocks to another, and pin its slabs.
const NO_THREAD_CACHE: c_int = MALLOCX_TCACHE_NONE;

/// # Invariants
///
/// `index` names a live arena that only `self` destroys, and that calls `hooks`.
pub(super) struct Arena {
    index: u32,
    hooks: Arc<Hooks>,
    /// The first refresh of jemalloc's statistics that is sure to describe this arena.
    born: u64,
    pub(super) slab_classes: Vec<SlabClass>,
}

impl Arena {
    pub(super) fn create(generation: u32, space: &Arc<Space>, ledger: &Arc<Ledger>) -> Result<Self> {
        let mut slab_classes = Vec::new();
        slab_classes.try_reserve_exact(class::MAX_CLASSES).map_err(|_| Error::AllocationFailed("an arena"))?;
        slab_classes.extend(ctl::slab_classes());
        let hooks = Hooks::new(generation, space, ledger)?;
        // SAFETY: `Hooks` begins with the table, and `drop` keeps it alive as long as the arena.
        let index = unsafe { ctl::create_arena(Arc::as_ptr(&hooks).cast_mut().cast()) };
        let index = index.ok_or(Error::AllocationFailed("a jemalloc arena (a process can have about 4,000)"))?;
        Ok(Self { index, hooks, born: ctl::next_refresh(), slab_classes })
    }

    pub(super) fn index(&self) -> u32 {
        self.index
    }

    pub(super) fn born(&self) -> u64 {
        self.born
    }

    pub(super) fn generation(&self) -> u32 {
        self.hooks.generation
    }

    pub(super) fn allocate(&self, len: usize) -> Result<Block, Shortage> {
        let len = len.max(QUANTUM);
        #[cfg(all(test, not(feature = "loom"), not(miri)))]
        if crate::fallible::tests::arena_refuses() {
            return Err(Shortage::System(len));
        }
        // SAFETY: the size is not zero, and by the invariant the arena is live.
        let start = unsafe { mallocx(len, MALLOCX_ARENA(self.index as usize) | NO_THREAD_CACHE) };
        let Some(start) = NonNull::new(start) else {
            return Err(if hooks::take_refusal() { Shortage::Pages(len) } else { Shortage::System(len) });
        };
        let class = class::of(len);
        let class = if class < self.slab_classes.len() { class } else { class::MAX_CLASSES };
        self.hooks.space.note_allocated(start.addr().get(), class);
        // SAFETY: fresh from `mallocx`, for `len` bytes.
        Ok(unsafe { Block::from_raw(start.cast(), len) })
    }

    pub(super) fn owns(&self, address: usize) -> bool {
        self.hooks.space.is_owned_at(address, self.generation())
    }

    /// Frees one of this arena's blocks. jemalloc counts the block as gone before it has finished
    /// with the arena, so it is the borrow that keeps the arena from being destroyed meanwhile.
    pub(super) fn free(&self, block: Block) {
        assert!(self.owns(block.address()));
        self.hooks.space.note_freed(block.address());
        // SAFETY: we own the block, and its length is of the size that it was allocated with.
        unsafe { sdallocx(block.start().as_ptr().cast(), block.len(), NO_THREAD_CACHE) };
    }

    pub(super) fn purge(&self) {
        ctl::purge_arena(self.index);
    }

    /// Whether no block is left. Dirty pages count as blocks, so purge first.
    pub(super) fn is_empty(&self) -> bool {
        // An old kernel cannot decommit pages that the host has locked; then only the statistics can tell.
        self.hooks.committed.bytes() == 0 || {
            ctl::refresh();
            ctl::arena_figure(self.index, "pactive") == Some(0)
        }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        self.purge();
        let destroyed = self.is_empty() && {
            self.hooks.destroying.store(true, Relaxed);
            // SAFETY: the arena is ours and has no block, and `&mut self` excludes allocation.
            unsafe { ctl::destroy_arena(self.index) }
        };
        if destroyed {
            // SAFETY: just destroyed, and empty.
            unsafe { self.hooks.space.release(self.generation()) };
        } else {
            // A leaked block may still be read, so its arena, hooks and addresses leak with it.
            std::mem::forget(self.hooks.clone());
        }
    }
}
