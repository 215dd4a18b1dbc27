//! What goes on beside the calls: changes of settings, snapshots, and a replica.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::Receiver;
use std::thread;

use fastrand::Rng;
use kvcache::{ActiveExpire, Cache, Error, Policy};

use super::watch::{Allowance, Tally};
use super::{Digest, LARGEST_LIMIT, Life, digest, each_entry};
use crate::support::*;

/// Changes settings and flushes, and holds the cache to its limit once it has come down to that.
pub fn operate(life: &Life<'_>, allowance: &mut Allowance<'_>, mut random: Rng) {
    let (cache, pulse, mut limit) = (&life.cache, life.watch.pulse("the operator"), allowance.bytes());
    let set = |name, value: &str| cache.config_set(name, value).map(|()| life.watch.count(Tally::Settings, 1)).unwrap();
    while life.goes_on() {
        let stats = cache.stats().unwrap();
        assert!(stats.used_memory_rss <= allowance.bytes() as u64, "over {}: {stats:#?}", allowance.bytes());
        // Entries need somewhere to move to, so only the end of the descent counts.
        if stats.used_memory_rss <= limit as u64 && stats.current_eviction_exceeded_time == 0 {
            allowance.set(limit);
        }
        match random.u32(..100) {
            0..4 => {
                limit = random.choice([6 * MIB, 9 * MIB, 16 * MIB, LARGEST_LIMIT]).unwrap();
                allowance.set(allowance.bytes().max(limit));
                set("maxmemory", &limit.to_string());
            }
            4..12 => set("maxmemory-policy", random.choice(Policy::ALL).unwrap().name()),
            12..16 => set("maxmemory-policy", Policy::default().name()),
            16..18 => set("maxkeys", random.choice(["0", "0", "0", "9000"]).unwrap()),
            18..20 => set("active-expire", random.choice(ActiveExpire::ALL).unwrap().name()),
            20..22 => set("maxmemory-samples", &random.u8(1..=16).to_string()),
            22..24 => set("appendfsync", random.choice(["everysec", "no"]).unwrap()),
            24 => cache.flush().map(|()| life.watch.count(Tally::Flushes, 1)).unwrap(),
            25 if life.has_log => cache.start_log_rewrite().unwrap(),
            26..30 => assert!(cache.info().unwrap().contains("used_memory_rss:")),
            34 => cache.validate().unwrap(),
            30..34 => _ = cache.tick(ms(1)).unwrap(),
            _ => {}
        }
        pulse.beat();
        thread::sleep(ms(5));
    }
}

/// Saves the cache, loads the file into a small one, and checks what arrives and what is evicted there.
pub fn take_snapshots(life: &Life<'_>) {
    const LIMIT: usize = 4 * MIB;
    let (path, pulse) = (life.directory.join("snapshot"), life.watch.pulse("the saver"));
    while life.goes_on() {
        thread::sleep(ms(500));
        life.cache.save(&path).unwrap();
        let (_allowance, copy) = (life.watch.allow(LIMIT), Cache::builder().maxmemory(LIMIT).build().unwrap());
        let listener = |removal: &kvcache::Removal<'_>| {
            super::calls::check_entry(removal.key, removal.value);
            assert_ne!(removal.cause, kvcache::Cause::Replaced, "a snapshot has a key twice");
        };
        copy.on_removal(listener).unwrap();
        let report = copy.load(&path).unwrap();
        assert_eq!(report.other_type + report.other_database + report.too_large, 0);
        each_entry(&copy, |_, _| {});
        life.watch.count(Tally::Snapshots, 1);
        pulse.beat();
    }
}

/// Runs `meanwhile` while `replica` follows the cache. It is told whether the feed still runs.
fn while_following<T>(life: &Life<'_>, replica: &Cache, meanwhile: impl FnOnce(&dyn Fn() -> bool) -> T) -> T {
    let (near, far) = UnixStream::pair().unwrap();
    life.watch.count(Tally::Feeds, 1);
    thread::scope(|scope| {
        let feed = scope.spawn(|| life.cache.feed(&near).unwrap_err());
        let follow = scope.spawn(|| replica.follow(&far).unwrap_err());
        let result = meanwhile(&|| !feed.is_finished());
        near.shutdown(Shutdown::Both).unwrap();
        let (fed, followed) = (feed.join().unwrap(), follow.join().unwrap());
        // A full cache may have no room for a backlog, above all beside what the callers hold.
        let has_no_room = matches!(fed, Error::Full { .. } | Error::MemoryHeld { .. });
        assert!(has_no_room || matches!(fed, Error::Io { .. } | Error::FeedEnded(_)), "{fed:?}");
        assert!(matches!(followed, Error::FeedEnded(_)), "{followed:?}");
        result
    })
}

/// Follows the cache until its life is over, starting again whenever it has fallen behind.
///
/// A small replica evicts for itself. One that `is_whole` has to end up equal to the cache, but
/// leaves so much room in the process that an overshoot could hide there.
pub fn replicate(life: &Life<'_>, is_whole: bool, last_state: &Receiver<Digest>) {
    let (limit, pulse) = (if is_whole { 2 * LARGEST_LIMIT } else { 2 * MIB }, life.watch.pulse("the replica"));
    let _allowance = life.watch.allow(limit);
    let replica = Cache::builder().maxmemory(limit).set("replica", "yes").build().unwrap();
    let (mut state, mut is_done) = (None, false);
    while !is_done {
        is_done = while_following(life, &replica, |is_fed| {
            while is_fed() {
                thread::sleep(ms(50));
                state = state.take().or_else(|| last_state.try_recv().ok());
                let offsets = (stat(&life.cache, "master_repl_offset"), stat(&replica, "slave_repl_offset"));
                match &state {
                    None => pulse.beat(),
                    Some(state) if stat(&replica, "master_link_up") == 1 && offsets.1 >= offsets.0 => {
                        let copy = digest(&replica);
                        assert!(!is_whole || copy == *state, "the replica has {copy:?}, and not {state:?}");
                        return true;
                    }
                    Some(_) => {}
                }
            }
            false
        });
        each_entry(&replica, |_, _| {});
        thread::sleep(ms(100));
    }
}
