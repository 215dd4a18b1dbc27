//! Loom's models of reading, replacing and reclaiming, run on the real index.
//!
//! Entries live in jemalloc, where loom cannot see. So each has a stand-in cell
//! that readers read while they hold the entry, and that is written when its
//! block is handed out for reuse: loom reports any two that are not ordered.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use loom::cell::UnsafeCell;
use loom::thread;

use super::*;
use crate::engine::entry::{self, Draft, Entry, Layout};
use crate::engine::heap::{Allocator, Allowance, Block, Caps, Ledger, modelled};

struct World {
    heap: Heap,
    blocks: Mutex<Vec<Block>>,
    index: Index,
    readers: Readers<AtomicU64>,
    pins: Pins,
    stand_ins: Mutex<HashMap<usize, Arc<UnsafeCell<()>>>>,
    /// Kept to the end, so that no address is used twice.
    reclaimed: Mutex<Vec<Block>>,
}

// SAFETY: loom's threads take turns on one real thread, and the cells are there to detect races.
unsafe impl Sync for World {}
// SAFETY: as above.
unsafe impl Send for World {}

fn model(hash_mask: u64, keys: &'static [&str], body: fn(&Arc<World>)) {
    modelled::check(move || {
        let ledger = Ledger::with_cap(usize::MAX).unwrap();
        let heap = Heap::new(16 << 20, &ledger).unwrap();
        let (mut allocator, hole) = (Allocator::new().unwrap(), heap.add_segment(16 << 10, false).unwrap());
        modelled::prepare(hole.start(), 512);
        allocator.allowance = Allowance { longest_packed: 1 << 10, credit: 1 << 20, hole_bytes: 1 << 20 };
        allocator.add_hole(hole);
        let size = Layout::new(4, 3, 0, 0).size();
        // Made beforehand, so that the models' threads meet only in the index.
        let caps = Caps { blocks: usize::MAX, pages: usize::MAX };
        let blocks = Mutex::new((0..keys.len() + 2).map(|_| allocator.allocate(&heap, size, caps).unwrap()).collect());
        let mut index = Index::new(&heap, 2, Hasher::new(1)).unwrap();
        index.rig(hash_mask, usize::MAX);
        let (readers, pins) = (Readers::new(&ledger).unwrap(), Pins::new(&ledger).unwrap());
        let world = Arc::new(World {
            heap,
            blocks,
            index,
            readers,
            pins,
            stand_ins: Mutex::default(),
            reclaimed: Mutex::default(),
        });
        keys.iter().for_each(|key| world.set(key, "old"));
        body(&world);
        keys.iter().for_each(|key| world.delete(key));
    });
}

impl World {
    fn set(&self, key: &str, value: &str) {
        let key = self.index.key(key.as_bytes());
        let (layout, block) =
            (Layout::new(key.bytes.len(), value.len(), 0, 0), self.blocks.lock().unwrap().pop().unwrap());
        let stand_in = UnsafeCell::new(());
        stand_in.with_mut(|_| ());
        #[allow(clippy::arc_with_non_send_sync)]
        self.stand_ins.lock().unwrap().insert(block.address(), Arc::new(stand_in));
        let draft = Draft::new(&self.heap, block, layout, key.bytes, &[value.as_bytes()]);
        let mut chain = self.index.lock(key.hash);
        chain.seek_key(key);
        let replaced = chain.put(key.hash, draft).ok().unwrap();
        drop(chain);
        self.reclaim(replaced);
    }

    fn delete(&self, key: &str) {
        let key = self.index.key(key.as_bytes());
        let mut chain = self.index.lock(key.hash);
        chain.seek_key(key);
        let removed = chain.remove();
        drop(chain);
        self.reclaim(removed);
    }

    fn reclaim(&self, unlinked: Option<entry::Unlinked>) {
        let mut retired = Retired::default();
        unlinked.into_iter().for_each(|unlinked| retired.push(unlinked, 0));
        while !retired.is_empty() {
            retired.reclaim(&self.readers, &self.pins, |block| self.reuse(block));
            if !retired.is_empty() {
                thread::yield_now();
            }
        }
    }

    fn stand_in(&self, address: usize) -> Arc<UnsafeCell<()>> {
        self.stand_ins.lock().unwrap()[&address].clone()
    }

    fn reuse(&self, block: Block) {
        self.stand_in(block.address()).with_mut(|_| ());
        self.reclaimed.lock().unwrap().push(block);
    }

    fn value_of(&self, entry: Entry<'_>) -> String {
        self.stand_in(entry.address()).with(|_| String::from_utf8(entry.stored_value().to_vec()).unwrap())
    }

    fn reader(&self) -> hazard::Reader<'_, AtomicU64> {
        // SAFETY: each model has one reading thread.
        unsafe { self.readers.admit(0) }.unwrap()
    }

    fn find(&self, key: &str) -> Option<Guard<'_>> {
        self.index.find(self.index.key(key.as_bytes()), &self.reader())
    }

    fn get(&self, key: &str) -> Option<String> {
        self.find(key).map(|guard| self.value_of(guard.entry()))
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.reclaimed.get_mut().unwrap().drain(..).for_each(|block| self.heap.free(block));
    }
}

fn alongside(world: &Arc<World>, other: fn(&World), this: impl FnOnce()) {
    let world = world.clone();
    let other = thread::spawn(move || other(&world));
    this();
    other.join().unwrap();
}

#[test]
fn a_reader_sees_the_old_value_or_the_new_and_never_a_reused_block() {
    model(u64::MAX, &["a"], |world| {
        alongside(
            world,
            |world| assert!(matches!(world.get("a").as_deref(), Some("old" | "new"))),
            || world.set("a", "new"),
        );
        assert_eq!(world.get("a").as_deref(), Some("new"));
    });
}

#[test]
fn a_batch_is_protected_by_its_one_fence() {
    fn read_both(world: &World) {
        let key_at = |position: usize| ["a", "b"][position].as_bytes();
        world.index.find_many(2, key_at, &mut world.reader().batch_slots().unwrap(), |position, entry| {
            let value = entry.map(|entry| world.value_of(entry));
            assert!(matches!((position, value.as_deref()), (_, Some("old")) | (1, None)));
        });
    }
    model(u64::MAX, &["a", "b"], |world| alongside(world, read_both, || world.delete("b")));
}

#[test]
fn a_pin_takes_over_from_a_hazard_slot() {
    fn pin_and_read(world: &World) {
        if let Some(pin) = world.find("a").map(|guard| world.pins.pin(guard.entry()).unwrap()) {
            assert_eq!(world.value_of(pin.entry()), "old");
            world.pins.unpin(pin).into_iter().for_each(|block| world.reuse(block));
        }
    }
    model(u64::MAX, &["a"], |world| {
        alongside(world, pin_and_read, || world.delete("a"));
        assert_eq!(world.reclaimed.lock().unwrap().len(), 1);
    });
}

#[test]
fn a_key_is_found_while_it_moves_from_an_overflow_line_to_the_head() {
    const THIRTEEN: &[&str] = &["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "last"];
    model(u64::MAX, THIRTEEN, |world| {
        alongside(world, |world| assert_eq!(world.get("last").as_deref(), Some("old")), || world.delete("a"));
    });
}

/// Reads a key that is in the second bucket when there are two.
fn read_a_mover(world: &World) {
    let mover = ["a", "b", "c", "d"].into_iter().find(|key| world.index.key(key.as_bytes()).hash % 2 == 1);
    assert_eq!(world.get(mover.unwrap()).as_deref(), Some("old"));
}

fn split(world: &World) {
    assert!(world.index.resizer().unwrap().split(|_, _| ()));
}

fn merge(world: &World) {
    assert!(world.index.resizer().unwrap().merge(|_, _| ()));
}

#[test]
fn a_key_is_found_while_its_bucket_splits() {
    model(u64::MAX, &["a", "b", "c", "d"], |world| alongside(world, read_a_mover, || split(world)));
}

#[test]
fn a_key_is_found_while_its_bucket_merges() {
    model(u64::MAX, &["a", "b", "c", "d"], |world| {
        split(world);
        alongside(world, read_a_mover, || merge(world));
    });
}

#[test]
fn a_key_is_found_when_a_merge_undoes_a_split() {
    // With one key that moves: each further one multiplies the orders to try.
    model(1, &["a"], |world| {
        alongside(
            world,
            |world| assert_eq!(world.get("a").as_deref(), Some("old")),
            || {
                assert_eq!(world.index.key(b"a").hash, 1);
                split(world);
                merge(world);
            },
        );
    });
}

#[test]
fn two_writers_of_colliding_keys_lose_neither() {
    model(0, &["a", "b"], |world| {
        alongside(world, |world| world.set("a", "new"), || world.set("b", "new"));
        assert_eq!([world.get("a"), world.get("b")], [Some("new".to_owned()), Some("new".to_owned())]);
    });
}
