//! Appends, whose records are replayed onto snapshots that may have them already.

use std::io::{self, Write};

use fastrand::Rng;
use kvcache::{Cache, ManualClock};
use tempfile::tempdir;

use super::{assert_same, contents, logged, on};
use crate::support::{HOUR, fill};

/// Values that are set to a few lengths and then grow, so that a later value often has an earlier one's length.
fn set_or_append(cache: &Cache, random: &mut Rng) {
    let (key, byte) = ([random.u8(..50)], random.u8(..));
    match random.u8(..20) {
        0..3 => cache.set(key, [byte; 200], None),
        3 => cache.set(key, [byte; 210], HOUR),
        4 => cache.delete(key).map(drop),
        5 => cache.rename(key, [random.u8(..50)]).map(drop),
        _ => cache.append(key, vec![byte; random.choice([0, 10, 10, 20, 1000]).unwrap()]).map(drop),
    }
    .unwrap();
}

#[test]
fn appends_made_during_rewrites_are_replayed_once() {
    let (directory, clock, mut random) = (tempdir().unwrap(), ManualClock::new(), Rng::with_seed(1));
    let open = || logged(directory.path(), &clock, "").build().unwrap();
    let mut cache = open();
    // These make a snapshot last long enough for many appends.
    fill(&cache, 0..20_000, 10);
    for _ in 0..8 {
        std::thread::scope(|threads| {
            let rewriter = threads.spawn(|| cache.rewrite_log().unwrap());
            while !rewriter.is_finished() {
                set_or_append(&cache, &mut random);
            }
        });
        let expected = contents(&cache);
        drop(cache);
        cache = open();
        assert_same(&contents(&cache), &expected);
    }
}

/// Records a feed until it has caught up, and calls `meanwhile` for each piece of its snapshot.
struct Tape<F> {
    bytes: Vec<u8>,
    meanwhile: F,
    pieces_left: usize,
}

impl<F: FnMut()> Write for Tape<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.pieces_left > 0 {
            self.pieces_left -= 1;
            (self.meanwhile)();
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Err(io::ErrorKind::BrokenPipe.into())
    }
}

#[test]
fn a_replica_whose_first_copy_meets_appends_only_ever_holds_values_that_its_primary_had() {
    let (clock, mut random) = (ManualClock::new(), Rng::with_seed(2));
    let primary = on(&clock, "maxmemory 8mb; repl-backlog-size 2mb").build().unwrap();
    fill(&primary, 0..1000, 100);
    (0..500).for_each(|_| set_or_append(&primary, &mut random));
    let values_of = |cache: &Cache| -> Vec<_> {
        (0..50).filter_map(|key| cache.get([key]).unwrap().map(|value| (key, value.to_vec()))).collect()
    };
    let mut history = std::collections::HashSet::<_>::from_iter(values_of(&primary));
    let meanwhile = || {
        for _ in 0..60 {
            set_or_append(&primary, &mut random);
            history.extend(values_of(&primary));
        }
    };
    let mut tape = Tape { bytes: Vec::new(), meanwhile, pieces_left: 12 };
    primary.feed(&mut tape).unwrap_err();

    // A stream that ends early leaves the replica as a reader would have found it at that point.
    let (bytes, replica) = (tape.bytes, on(&clock, "replica yes").build().unwrap());
    for end in (100_000..bytes.len()).step_by(1000).chain([bytes.len()]) {
        replica.follow(&bytes[..end]).unwrap_err();
        assert!(values_of(&replica).iter().all(|value| history.contains(value)), "after {end} bytes");
    }
    assert_same(&contents(&replica), &contents(&primary));
}

#[test]
fn a_run_of_appends_takes_log_in_proportion_to_its_bytes() {
    let (directory, clock) = (tempdir().unwrap(), ManualClock::new());
    let open = || logged(directory.path(), &clock, "auto-aof-rewrite-percentage 0").build().unwrap();
    let cache = open();
    (0..3000).for_each(|piece| _ = cache.append("key", [piece as u8; 100]).unwrap());
    cache.sync_log().unwrap();
    assert!(cache.stat("aof_current_size").unwrap() < 600_000);
    let expected = contents(&cache);
    drop(cache);
    assert_same(&contents(&open()), &expected);
}
