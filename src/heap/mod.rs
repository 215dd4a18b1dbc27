//! The cache's own jemalloc arena, and the count of every page that the cache makes resident.
//!
//! Memory is counted at three grains:
//!
//! - **Blocks**, on every write: a [`Quota`] in jemalloc's sizes, which each
//!   [`Allocator`] draws on in batches.
//! - **Slabs and metadata**, now and then: jemalloc's statistics, as a [`Usage`].
//!   They set the quota's cap, and say when to compact and purge.
//! - **Pages**, as the last guard: the [`Ledger`], which the arena's extent hooks
//!   charge before jemalloc may touch a page, and which can refuse.

mod allocator;
mod arena;
mod block;
pub(crate) mod class;
mod ctl;
mod hooks;
mod ledger;
mod quota;
mod space;
mod table;
mod usage;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

pub(crate) use allocator::{Allocator, Shortage};
use arena::Arena;
pub(crate) use block::Block;
pub(crate) use ctl::bytes_for_threads;
pub use ctl::jemalloc_report;
pub(crate) use ledger::{Account, Charge, Ledger};
pub(crate) use quota::{Credit, Quota};
pub(crate) use space::{CELL_BYTES, Space};
pub(crate) use table::Table;
pub(crate) use usage::{Freshness, Usage};

use crate::error::{Error, Result};
use crate::fallible::Arc;
use crate::os::cpu::Padded;
use crate::os::lock::Lock;
use crate::os::system;

/// The grain in which memory becomes resident: jemalloc's page, which may be larger than the kernel's.
pub(crate) fn page_size() -> usize {
    ctl::page_size().max(crate::os::system::page_size())
}

pub(crate) struct Heap {
    space: Arc<Space>,
    ledger: Arc<Ledger>,
    /// Bytes in blocks, and credit handed out for more.
    quota: Padded<Quota>,
    arenas: Padded<Lock<Arenas>>,
    /// The current arena's generation, for allocators to notice a new one without the lock.
    generation: AtomicU32,
    /// Whether compaction is emptying cells, whose blocks must then not be reused.
    evacuating: AtomicBool,
    metadata: Charge,
}

/// Only destroying an arena returns its metadata, so a cache that has shrunk moves to a fresh one.
struct Arenas {
    current: Arc<Arena>,
    draining: Option<Arc<Arena>>,
}

impl Heap {
    pub(crate) fn new(addresses: usize, ledger: &Arc<Ledger>) -> Result<Self> {
        // jemalloc does not start on larger pages than it was built for.
        if ctl::page_size() < system::page_size() {
            return Err(Error::AllocationFailed("an arena: for this kernel, build with JEMALLOC_SYS_WITH_LG_PAGE=16"));
        }
        if !ctl::retains_addresses() {
            return Err(Error::AllocationFailed("an arena: take `retain:false` out of jemalloc's options"));
        }
        let space = Arc::try_new(Space::reserve(addresses)?)?;
        let current = Arc::try_new(Arena::create(0, &space, ledger)?)?;
        Ok(Self {
            space,
            ledger: ledger.clone(),
            quota: Padded::default(),
            arenas: Padded(Lock::new(Arenas { current, draining: None })),
            generation: AtomicU32::new(0),
            evacuating: AtomicBool::new(false),
            metadata: Charge::new(ledger, Account::Metadata),
        })
    }

    pub(crate) fn space(&self) -> &Arc<Space> {
        &self.space
    }

    #[inline]
    pub(crate) fn ledger(&self) -> &Arc<Ledger> {
        &self.ledger
    }

    /// Bytes in blocks, give or take the allocators' credit.
    pub(crate) fn allocated(&self) -> usize {
        self.quota.taken()
    }

    /// Frees a block from outside any allocator.
    pub(crate) fn free(&self, block: Block) {
        let size = block.size();
        self.owner_of(&block).free(block);
        self.quota.give_back(size);
    }

    pub(crate) fn set_evacuating(&self, evacuating: bool) {
        self.evacuating.store(evacuating, Relaxed);
    }

    fn owner_of(&self, block: &Block) -> Arc<Arena> {
        let Arenas { current, draining } = &*self.arenas.lock();
        draining.as_ref().filter(|arena| arena.owns(block.address())).unwrap_or(current).clone()
    }

    /// Returns credit that no allocator holds.
    pub(crate) fn give_back(&self, mut credit: Credit) {
        credit.trim(&self.quota, 0);
    }

    fn current(&self) -> Arc<Arena> {
        self.arenas.lock().current.clone()
    }

    fn draining(&self) -> Option<Arc<Arena>> {
        self.arenas.lock().draining.clone()
    }

    /// Reads jemalloc's statistics, and charges the metadata that they report.
    pub(crate) fn usage(&self, freshness: Freshness) -> Usage {
        let usage = Usage::read(&self.current(), self.draining().as_deref(), freshness);
        self.metadata.set(usage.metadata + self.space.map_bytes());
        usage
    }

    /// Gives every dirty page back to the kernel.
    pub(crate) fn purge(&self) {
        self.current().purge();
        self.draining().inspect(|arena| arena.purge());
    }

    /// Sends new blocks to a fresh arena, unless an old one is still draining.
    pub(crate) fn renew(&self) -> Result<()> {
        let mut arenas = self.arenas.lock();
        if arenas.draining.is_none() {
            let generation = arenas.current.generation().wrapping_add(1);
            let fresh = Arc::try_new(Arena::create(generation, &self.space, &self.ledger)?)?;
            arenas.draining = Some(std::mem::replace(&mut arenas.current, fresh));
            self.generation.store(generation, Relaxed);
        }
        Ok(())
    }

    /// The generation of the arena that is being emptied, if one is.
    pub(crate) fn draining_generation(&self) -> Option<u32> {
        self.draining().map(|arena| arena.generation())
    }

    /// Destroys the draining arena if nothing is left in it and no allocator can add to it.
    pub(crate) fn destroy_drained(&self) -> bool {
        self.draining().inspect(|arena| arena.purge());
        // Destroyed under the lock, or the next renewal could have its chunks taken for this arena's.
        let mut arenas = self.arenas.lock();
        arenas.draining.take_if(|arena| Arc::strong_count(arena) == 1 && arena.is_empty()).map(drop).is_some()
    }
}
