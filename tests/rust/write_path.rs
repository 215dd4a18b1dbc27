//! What every change has to do, whichever way it comes, and what every read promises.

use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use kvcache::{Cache, Condition, Error};

use crate::support::resident::in_own_process;
use crate::support::*;

#[test]
fn a_primarys_change_cancels_a_replicas_load() {
    for deletes in [false, true] {
        let (primary, replica) = (Cache::open("").unwrap(), Cache::open("replica yes").unwrap());
        let (near_end, far_end) = UnixStream::pair().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| primary.feed(&near_end));
            scope.spawn(|| replica.follow(&far_end));
            eventually(|| stat(&replica, "master_link_up") == 1);
            let loaded = replica.get_or_load("row", None, || {
                primary.set("row", "new", None)?;
                deletes.then(|| primary.delete("row")).transpose()?;
                primary.set("after", "", None)?;
                eventually(|| replica.exists("after").unwrap());
                replica.promote()?;
                Ok::<_, Error>(Some(("old", None)))
            });
            near_end.shutdown(std::net::Shutdown::Both).unwrap();
            assert!(loaded.is_ok());
            assert_eq!(replica.get("row").unwrap().as_deref(), (!deletes).then_some(&b"new"[..]));
        });
    }
}

#[test]
fn a_load_of_a_file_stops_when_the_cache_becomes_a_replica() {
    let (source, directory) = (manual("").0, tempfile::tempdir().unwrap());
    fill(&source, 0..1000, 10);
    source.save(directory.path().join("dump.rdb")).unwrap();
    let (cache, _) = manual("maxkeys 100");
    let weak = cache.downgrade();
    cache.on_removal(move |_| weak.upgrade().unwrap().config_set("replica", "yes").unwrap()).unwrap();
    assert_eq!(cache.load(directory.path().join("dump.rdb")).err(), Some(Error::ReadOnly));
    assert!(stat(&cache, "evicted_keys") <= 1 && cache.len() <= 100);
}

#[test]
fn no_batch_or_flush_changes_a_cache_after_it_has_become_a_replica() {
    let directory = tempfile::tempdir().unwrap();
    let builder = Cache::builder().set("dir", directory.path().display());
    let (cache, is_done) =
        (builder.config("appendonly yes; appendfsync always").build().unwrap(), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            let batch: Vec<_> = (0..2000).map(|id| (key(id), "", None)).collect();
            while !is_done.load(SeqCst) {
                cache.set_many(&batch, |_, result| assert!(matches!(result, Ok(()) | Err(Error::ReadOnly))));
                assert!(matches!(cache.flush(), Ok(()) | Err(Error::ReadOnly)));
            }
        });
        let changed = (0..300).any(|_| {
            cache.config_set("replica", "no").unwrap();
            thread::sleep(ms(1));
            cache.config_set("replica", "yes").unwrap();
            let before = (cache.len(), stat(&cache, "writes"));
            thread::sleep(ms(1));
            before != (cache.len(), stat(&cache, "writes"))
        });
        is_done.store(true, SeqCst);
        assert!(!changed);
    });
}

#[test]
fn a_write_whose_condition_fails_evicts_nothing() {
    let (cache, _) = manual("maxmemory 32mb");
    fill(&cache, 0..200_000, 200);
    cache.set("lock", "taken", None).unwrap();
    let (evicted, large) = (stat(&cache, "evicted_keys"), vec![0; 6_000_000]);
    for value in [&large[..], &large[..10_000]] {
        for (key, condition) in
            [("lock", Condition::Absent), ("lock", Condition::Equals(b"free")), ("none", Condition::Present)]
        {
            assert_eq!(cache.set_if(key, value, None, condition), Ok(false));
        }
    }
    assert_eq!(stat(&cache, "evicted_keys"), evicted);
    assert_eq!(cache.set_if("lock", &large, None, Condition::Present), Ok(true));
}

#[test]
fn a_forked_child_can_borrow_many_values_at_once() {
    in_own_process(|| {
        let (cache, _) = manual("");
        fill(&cache, 0..1000, 10);
        let borrow_all = || (0..1000).map(|id| cache.get(key(id))).collect::<Result<Option<Vec<_>>, _>>();
        // SAFETY: the child only reads, and ends without running anything of its parent's.
        let status = unsafe {
            let (child, mut status) = (libc::fork(), -1);
            if child == 0 {
                libc::_exit(i32::from(!matches!(borrow_all(), Ok(Some(_)))));
            }
            libc::waitpid(child, &mut status, 0);
            status
        };
        assert_eq!(status, 0);

        let values = borrow_all().unwrap().unwrap();
        (0..1000).for_each(|id| cache.set(key(id), [0; 10], None).unwrap());
        fill(&cache, 1000..5000, 10);
        assert!(stat(&cache, "held_values") == 0 && values.iter().all(|value| **value == [b'v'; 10]));
    });
}

#[test]
fn a_batch_shows_no_key_whose_deadline_has_passed_while_its_visitor_stalled() {
    let (cache, clock) = manual("");
    ["first", "second"].into_iter().for_each(|key| cache.set(key, "value", ms(60_000)).unwrap());
    let mut found = Vec::new();
    let stall = |_, value: Option<&[u8]>| {
        found.push(value.is_some());
        clock.advance(HOUR);
    };
    cache.get_many(&["first", "second"], stall).unwrap();
    assert_eq!(found, [true, false]);
}
