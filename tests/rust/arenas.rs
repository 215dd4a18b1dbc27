//! An arena is destroyed when its cache closes or shrinks. No other thread may still be using it then.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::thread;

use kvcache::{Cache, jemalloc_report};

use crate::support::resident::in_own_process;
use crate::support::*;

thread_local! {
    static IS_SLOW: Cell<bool> = const { Cell::new(false) };
}
static STALLS: AtomicUsize = AtomicUsize::new(0);

/// jemalloc takes each of its locks through this. A slow thread is as if descheduled just before.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_mutex_trylock(mutex: *mut c_void) -> c_int {
    static REAL: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    if REAL.load(Relaxed).is_null() {
        // SAFETY: the name is terminated.
        REAL.store(unsafe { libc::dlsym(libc::RTLD_NEXT, c"pthread_mutex_trylock".as_ptr()) }, Relaxed);
    }
    if IS_SLOW.get() {
        STALLS.fetch_add(1, Relaxed);
        thread::sleep(ms(100));
    }
    // SAFETY: the next function of this name is the C library's, and the mutex is the caller's.
    unsafe { std::mem::transmute::<*mut c_void, unsafe extern "C" fn(*mut c_void) -> c_int>(REAL.load(Relaxed))(mutex) }
}

/// jemalloc counts a block as gone before it has finished freeing it.
#[test]
fn an_arena_outlasts_the_freeing_of_its_last_block() {
    in_own_process(|| {
        let (cache, clock) = manual("maxmemory 256mb");
        cache.set("last", vec![1; 64 * KIB], None).unwrap();
        let last = cache.get_owned("last").unwrap().unwrap();
        fill(&cache, 0..200_000, 1000);
        cache.flush().unwrap();
        // That value keeps the old arena, which must not keep maintenance busy.
        for _ in 0..10 {
            clock.advance(ms(100));
            assert!(!cache.tick(ms(10_000)).unwrap().is_zero(), "maintenance never comes to rest");
        }
        let of_both_arenas = stat(&cache, "allocator_metadata");

        thread::scope(|scope| {
            let freeing = scope.spawn(|| {
                IS_SLOW.set(true);
                drop(last);
                IS_SLOW.set(false);
            });
            while !freeing.is_finished() {
                settle(&cache, &clock);
                thread::sleep(ms(1));
            }
        });
        assert!(STALLS.load(Relaxed) > 0, "jemalloc no longer locks this way");
        settle(&cache, &clock);
        assert!(
            stat(&cache, "allocator_metadata") < of_both_arenas / 2,
            "the old arena was not waiting for that block"
        );
        fill(&cache, 0..1000, 1000);
    });
}

/// A refresh of the statistics visits every arena of the process, and arenas' numbers are reused.
#[test]
fn caches_close_and_shrink_while_others_are_used_and_measured() {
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
                while !is_done.load(Relaxed) {
                    assert!(jemalloc_report().contains("arenas["));
                    thread::sleep(ms(5));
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
