//! Updates, values without a copy, and the callbacks that a host gives the cache.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier, mpsc};
use std::thread;
use std::time::Duration;

use kvcache::{Cache, Cause, Error, Expiry, Outcome, Result, Ttl, Update};

use crate::support::{HOUR, KIB, fill, key, manual, ms, settle, stat};

fn add_one(old: Option<&[u8]>) -> Result<Update<String>> {
    let count: u64 = old.map_or(0, |old| str::from_utf8(old).unwrap().parse().unwrap());
    Ok(Update::Set((count + 1).to_string(), Expiry::Keep))
}

#[test]
fn an_update_sets_deletes_or_leaves() {
    let (cache, _) = manual("");
    let apply = |update: Update<&str>| cache.update("k", |_| Ok::<_, Error>(update)).unwrap();
    assert_eq!([apply(Update::Leave), apply(Update::Delete)], [Outcome::Missing; 2]);
    assert_eq!(apply(Update::Set("1", HOUR.into())), Outcome::Changed);
    assert_eq!(cache.update("k", add_one), Ok(Outcome::Changed));
    assert_eq!(cache.update("k", |_| Err::<Update<&str>, _>(Error::NotAnInteger)), Err(Error::NotAnInteger));
    assert_eq!(apply(Update::Leave), Outcome::Unchanged);
    assert_eq!((&*cache.get("k").unwrap().unwrap(), cache.ttl("k").unwrap()), (&b"2"[..], Ttl::Expires(HOUR)));
    assert_eq!((apply(Update::Delete), cache.len()), (Outcome::Changed, 0));
}

#[test]
fn concurrent_updates_and_increments_lose_nothing() {
    let cache = Cache::open("").unwrap();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..10_000).for_each(|_| assert_eq!(cache.update("n", add_one), Ok(Outcome::Changed))));
        }
        (0..10_000).for_each(|_| assert!(cache.incr_by("n", 1).is_ok()));
    });
    assert_eq!(cache.incr_by("n", 0), Ok(50_000));
}

#[test]
fn a_slow_update_gets_its_turn_among_fast_ones() {
    let (cache, is_done, fast) = (Cache::open("").unwrap(), AtomicBool::new(false), AtomicUsize::new(0));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                cache.update("n", add_one).unwrap();
                fast.fetch_add(1, SeqCst);
            }
        });
        let slow = (0..5).try_for_each(|_| {
            let slowly = |old: Option<&[u8]>| add_one(old).inspect(|_| thread::sleep(ms(5)));
            cache.update("n", slowly).map(drop)
        });
        is_done.store(true, SeqCst);
        slow.unwrap();
    });
    assert_eq!(cache.incr_by("n", 0), Ok(fast.into_inner() as i64 + 5));
}

#[test]
fn an_update_is_decided_again_if_the_key_changed_or_died() {
    let (cache, clock) = manual("");
    cache.set("k", "a", None).unwrap();
    let mut seen = Vec::new();
    let outcome = cache.update("k", |old| {
        seen.push(old.map(<[u8]>::to_vec));
        match seen.len() {
            1 => cache.set("k", "b", ms(5))?,
            2 => clock.advance(ms(6)),
            _ => {}
        }
        Ok::<_, Error>(Update::<&str>::Delete)
    });
    assert_eq!((outcome, seen), (Ok(Outcome::Missing), vec![Some(b"a".to_vec()), Some(b"b".to_vec()), None]));
}

#[test]
fn an_update_that_always_defeats_itself_ends() {
    let (cache, _) = manual("");
    let outcome = cache.update("n", |_| cache.update("n", add_one).map(|_| Update::<&str>::Delete));
    assert_eq!(outcome, Err(Error::Contended));
}

#[test]
fn held_values_survive_whatever_happens_to_the_key_and_the_cache() {
    let (cache, clock) = manual("maxmemory 2mb");
    (0..20).for_each(|id| cache.set(key(id), [id as u8; 100], None).unwrap());
    // More than a thread has slots for.
    let borrowed: Vec<_> = (0..20).map(|id| cache.get(key(id)).unwrap().unwrap()).collect();
    let owned: Vec<_> = (0..20).map(|id| cache.get_owned(key(id)).unwrap().unwrap()).collect();
    fill(&cache, 0..10, 100);
    cache.flush().unwrap();
    fill(&cache, 0..50_000, 100);
    settle(&cache, &clock);
    borrowed.iter().zip(0..).for_each(|(value, id)| assert_eq!(**value, [id; 100]));
    drop(borrowed);
    drop(cache);
    thread::spawn(|| owned.into_iter().zip(0..).for_each(|(value, id)| assert_eq!(*value, [id; 100]))).join().unwrap();
}

#[test]
fn a_value_filled_in_place_appears_whole_or_not_at_all() {
    let (cache, clock) = manual("maxmemory 4mb");
    cache.set("k", "old", None).unwrap();
    assert_eq!(cache.set_in_place("k", 64 * KIB, None, |_| Err(Error::NotAnInteger)), Err(Error::NotAnInteger));
    // Far more than the limit, if a panic leaked the block.
    for _ in 0..20 {
        let panics = || cache.set_in_place::<Error>("k", 1024 * KIB, None, |_| std::panic::resume_unwind(Box::new(())));
        assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
    }
    let filled = cache.set_in_place("k", 64 * KIB, HOUR, |value| {
        assert!(value.iter().all(|&byte| byte == 0) && *cache.get("k")?.unwrap() == *b"old");
        value.fill(9);
        clock.advance(HOUR);
        Ok::<_, Error>(())
    });
    assert_eq!((filled, cache.ttl("k").unwrap()), (Ok(()), Ttl::Expires(HOUR)));
    assert_eq!(*cache.get("k").unwrap().unwrap(), [9; 64 * KIB]);
}

#[test]
fn the_listener_hears_each_cause_with_the_key_and_value() {
    let ((cache, clock), (sender, heard)) = (manual("maxkeys 1"), mpsc::channel());
    let tell =
        move |removal: &kvcache::Removal<'_>| sender.send(([removal.key, removal.value].concat(), removal.cause));
    cache.on_removal(move |removal| tell(removal).unwrap()).unwrap();
    cache.set("a", "1", None).unwrap();
    cache.set("a", "2", None).unwrap();
    cache.set("b", "3", None).unwrap();
    cache.delete("b").unwrap();
    cache.set("c", "4", ms(1)).unwrap();
    settle(&cache, &clock);
    cache.set("d", "5", None).unwrap();
    cache.flush().unwrap();
    settle(&cache, &clock);
    cache.set("e", "6", None).unwrap();
    drop(cache);
    let causes = [Cause::Replaced, Cause::Evicted, Cause::Deleted, Cause::Expired, Cause::Flushed];
    let expected = ["a1", "a2", "b3", "c4", "d5"].map(Vec::from).into_iter().zip(causes);
    assert_eq!(heard.try_iter().collect::<Vec<_>>(), expected.collect::<Vec<_>>());
}

#[test]
fn a_listener_that_feeds_itself_is_stopped() {
    let ((cache, _), (sender, results)) = (manual(""), mpsc::channel());
    let weak = cache.downgrade();
    cache.on_removal(move |_| sender.send(weak.upgrade().unwrap().set("k", "again", None)).unwrap()).unwrap();
    cache.set("k", "1", None).unwrap();
    cache.set("k", "2", None).unwrap();
    assert!(matches!(results.try_recv(), Ok(Err(Error::Reentrant(_)))));
    assert_eq!(results.try_iter().collect::<Vec<_>>(), vec![Ok(()); 7]);
}

#[test]
fn a_stuck_listener_holds_up_only_its_own_call() {
    let ((cache, _), (entered, is_stuck), gate) = (manual(""), mpsc::channel(), Arc::new(Barrier::new(2)));
    let other_side = gate.clone();
    let listener = move |removal: &kvcache::Removal<'_>| {
        if removal.cause == Cause::Deleted {
            entered.send(()).unwrap();
            other_side.wait();
        }
    };
    cache.on_removal(listener).unwrap();
    cache.set("k", "v", None).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| cache.delete("k").unwrap());
        is_stuck.recv().unwrap();
        cache.set("k", "new", None).unwrap();
        cache.flush().unwrap();
        gate.wait();
    });
    assert_eq!(stat(&cache, "writes"), 2);
}

#[test]
fn a_listeners_panic_on_the_maintenance_thread_goes_to_the_log() {
    let (sender, log) = mpsc::channel();
    let thread_name = || std::fs::read_to_string("/proc/thread-self/comm").ok();
    let on_thread = move |line: &str| _ = sender.send((thread_name(), line.to_owned()));
    let cache = Cache::builder().log(on_thread).build().unwrap();
    cache.on_removal(|_| std::panic::resume_unwind(Box::new(()))).unwrap();
    for _ in 0..2 {
        cache.set("k", "v", ms(50)).unwrap();
        let (thread, line) = log.recv_timeout(Duration::from_secs(60)).unwrap();
        assert_eq!((thread.as_deref(), &*line), (Some("kvcache-maint\n"), "the removal listener panicked"));
    }
}
