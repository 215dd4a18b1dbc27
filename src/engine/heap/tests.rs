//! Loom's models of a cursor that walks a segment while another writer frees and fills blocks in it.
//!
//! Each block's bytes have a stand-in cell, which a cursor reads when it meets an entry, and which is
//! written whenever the block is listed or filled: loom reports any two that are not ordered.

#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};

use loom::cell::UnsafeCell;
use loom::thread;

use super::*;

/// The blocks of the models, all among the first few of one segment.
const SIZE: usize = 32;
const BLOCKS: usize = 4;
const CAPS: Caps = Caps { blocks: usize::MAX, pages: usize::MAX };

struct World {
    heap: Heap,
    start: usize,
    stand_ins: [UnsafeCell<()>; BLOCKS],
    allocator: Mutex<Option<Allocator>>,
}

// SAFETY: loom's threads take turns on one real thread, and the cells are there to detect races.
unsafe impl Sync for World {}
// SAFETY: as above.
unsafe impl Send for World {}

impl World {
    fn stand_in(&self, address: usize) -> &UnsafeCell<()> {
        &self.stand_ins[(address - self.start) / SIZE]
    }

    /// A new entry from the allocator's stock, if that has a hole.
    fn fill(&self, allocator: &mut Allocator) -> Option<Block> {
        let block = allocator.allocate(&self.heap, SIZE, CAPS).ok()?;
        self.stand_in(block.address()).with_mut(|_| ());
        // SAFETY: cursors of these models read only the stand-in.
        unsafe { block.publish(Form::entry(SIZE, false)) };
        Some(block)
    }

    fn free(&self, allocator: &mut Allocator, block: Block) {
        allocator.free(&self.heap, block);
        allocator.restock(&self.heap, false);
    }

    /// Reads the first blocks as a sweep would, and returns the cursor after them.
    fn walk(&self) -> Cursor {
        let mut cursor = self.heap.claim(1).unwrap();
        while cursor.position().addr().get() < self.start + BLOCKS * SIZE {
            if let Some(Passed::Entry(entry)) = cursor.pass(&self.heap) {
                self.stand_in(entry.start().addr().get()).with(|_| ());
            }
        }
        assert_eq!(cursor.position().addr().get(), self.start + BLOCKS * SIZE, "the cursor has lost its way");
        cursor
    }
}

/// `body` gets the first `entries` blocks as entries. The others of [`BLOCKS`] are one hole in the allocator's stock.
fn model(entries: usize, body: fn(&Arc<World>, Vec<Block>)) {
    modelled::check(move || {
        let heap = Heap::new(16 << 20, &Ledger::with_cap(usize::MAX).unwrap()).unwrap();
        let (hole, _rest) = heap.add_segment(16 << 10, false).unwrap().split(BLOCKS * SIZE);
        modelled::prepare(hole.start(), BLOCKS * SIZE);
        let world = World { heap, start: hole.address(), stand_ins: Default::default(), allocator: Mutex::new(None) };
        let mut allocator = Allocator::new().unwrap();
        allocator.allowance = Allowance { longest_packed: SIZE, credit: 1 << 10, hole_bytes: 1 << 10 };
        allocator.add_hole(hole);
        let blocks = (0..entries).map(|_| {
            assert!(allocator.find_hole(SIZE, Thrift::TakesAny));
            world.fill(&mut allocator).unwrap()
        });
        let blocks = blocks.collect();
        *world.allocator.lock().unwrap() = Some(allocator);
        body(&Arc::new(world), blocks);
    });
}

fn beside_a_writer(
    world: &Arc<World>,
    write: impl FnOnce(&World, &mut Allocator) + Send + 'static,
    sweep: impl FnOnce(),
) {
    let (world, mut allocator) = (world.clone(), world.allocator.lock().unwrap().take().unwrap());
    let writer = thread::spawn(move || write(&world, &mut allocator));
    sweep();
    writer.join().unwrap();
}

#[test]
fn a_block_is_not_reused_while_a_cursor_may_be_reading_its_key() {
    model(BLOCKS, |world, mut blocks| {
        let block = blocks.remove(1);
        let overwrite = move |world: &World, allocator: &mut Allocator| {
            world.free(allocator, block);
            let _ = world.fill(allocator);
        };
        beside_a_writer(world, overwrite, || world.heap.release(world.walk()));
    });
}

#[test]
fn a_cursor_keeps_its_way_through_a_hole_that_is_being_split() {
    model(1, |world, _| {
        let fill_two = |world: &World, allocator: &mut Allocator| {
            for _ in 0..2 {
                assert!(allocator.find_hole(SIZE, Thrift::TakesAny) && world.fill(allocator).is_some());
            }
        };
        beside_a_writer(world, fill_two, || world.heap.release(world.walk()));
    });
}

#[test]
fn a_freed_block_goes_to_its_writer_or_to_the_cursor_and_never_to_both() {
    model(BLOCKS, |world, mut blocks| {
        let (block, loose) = (blocks.remove(2), blocks.remove(1));
        world.heap.free(loose);
        let overwrite = move |world: &World, allocator: &mut Allocator| {
            world.free(allocator, block);
            let _ = world.fill(allocator);
        };
        beside_a_writer(world, overwrite, || {
            let mut cursor = world.walk();
            cursor.join(|hole| {
                (hole.address()..hole.address() + hole.size())
                    .for_each(|address| world.stand_in(address).with_mut(|_| ()));
            });
            world.heap.release(cursor);
        });
    });
}
