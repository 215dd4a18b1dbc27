//! Caches come and go, and borrow jemalloc's arenas, while the rest of the process uses jemalloc too.

use std::ptr::null_mut;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use kvcache::{Cache, jemalloc_report};

use crate::support::resident::{Meter, in_own_process, process_status};
use crate::support::*;

/// What a Rust host on the same jemalloc may do at any moment.
fn act_as_the_host() {
    extern "C" fn ignore(_: *mut libc::c_void, _: *const libc::c_char) {}
    // SAFETY: the callback reads nothing, and 4096 is jemalloc's number for all arenas.
    unsafe {
        tikv_jemalloc_sys::malloc_stats_print(Some(ignore), null_mut(), c"blx".as_ptr());
        assert_eq!(tikv_jemalloc_sys::mallctl(c"arena.4096.purge".as_ptr(), null_mut(), null_mut(), null_mut(), 0), 0);
    }
}

#[test]
fn caches_close_and_shrink_while_others_are_used_and_the_host_measures_and_purges() {
    in_own_process(|| {
        let (steady, is_done) = (Cache::open("maxmemory 4mb").unwrap(), AtomicBool::new(false));
        let come_and_go = |round: usize| {
            let (cache, clock) = manual("");
            fill(&cache, 0..if round.is_multiple_of(10) { 2000 } else { 20 }, 17_000);
            let held = cache.get_owned(key(0)).unwrap().unwrap();
            cache.flush().unwrap();
            settle(&cache, &clock);
            thread::scope(|scope| {
                scope.spawn(move || assert!(*held == [b'v'; 17_000]));
                settle(&cache, &clock);
                drop(cache);
            });
        };
        thread::scope(|scope| {
            scope.spawn(|| {
                assert!(jemalloc_report().contains("arenas["));
                while !is_done.load(Relaxed) {
                    act_as_the_host();
                    thread::sleep(ms(1));
                }
            });
            scope.spawn(|| {
                for first in (0..).step_by(100).take_while(|_| !is_done.load(Relaxed)) {
                    fill(&steady, first..first + 100, 500);
                    assert_eq!(steady.get(key(first + 99)).unwrap().as_deref(), Some(&[b'v'; 500][..]));
                    assert!(steady.stats().unwrap().used_memory_rss <= 4 * MIB as u64);
                }
            });
            let results = [(); 2].map(|()| scope.spawn(|| (0..40).for_each(come_and_go))).map(|thread| thread.join());
            is_done.store(true, Relaxed);
            assert!(results.iter().all(Result::is_ok));
        });
    });
}

#[test]
fn a_held_value_keeps_only_its_own_pages_after_a_flush_or_a_close() {
    in_own_process(|| {
        let meter = Meter::start();
        let (cache, clock) = manual("maxmemory 256mb");
        let hold_one_among_many = || {
            fill(&cache, 0..100_000, 1000);
            cache.get_owned(key(70_000)).unwrap().unwrap()
        };
        let first = hold_one_among_many();
        cache.flush().unwrap();
        for _ in 0..10 {
            clock.advance(ms(100));
            assert!(!cache.tick(ms(10_000)).unwrap().is_zero(), "maintenance never comes to rest");
        }
        assert!(meter.now() < 2 * MIB, "{} bytes, {:?}", meter.now(), cache.stats());
        assert!(*first == [b'v'; 1000]);
        drop(first);
        settle(&cache, &clock);
        assert_eq!(stat(&cache, "allocator_allocated"), 0);

        let second = hold_one_among_many();
        drop(cache);
        assert!(meter.now() < 4 * MIB && *second == [b'v'; 1000], "{} bytes", meter.now());
    });
}

/// Each refresh of jemalloc's statistics visits every arena of the process, under one lock.
#[test]
fn writes_to_small_caches_never_wait_for_jemallocs_statistics() {
    in_own_process(|| {
        let caches: Vec<_> = (0..100).map(|_| manual("maxmemory 1mb").0).collect();
        let refreshes = || tikv_jemalloc_ctl::epoch::read().unwrap();
        let before = refreshes();
        for id in 0..4000 {
            caches.iter().for_each(|cache| fill(cache, [id], 100 + id % 900));
        }
        assert!(stat(&caches[0], "evicted_keys") > 1000);
        assert_eq!(refreshes(), before);
    });
}

#[test]
fn where_addresses_are_limited_a_cache_takes_them_in_proportion_to_its_limit() {
    in_own_process(|| {
        let (before, bytes) = (process_status("VmSize") << 10, 1 << 40);
        // SAFETY: the limit is a plain struct, and this process runs nothing else.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes }) }, 0);
        let _cache = manual("");
        let taken = (process_status("VmSize") << 10) - before;
        assert!(taken < 8 * 64 * MIB, "{taken} bytes of addresses");
    });
}
