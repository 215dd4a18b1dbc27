//! The append-only log, across restarts.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use kvcache::{Cache, Condition, Error, ExpireIf, ManualClock, Record};
use tempfile::tempdir;

use super::{Contents, LOG, News, assert_same, booted_at, churn, contents, logged, on, rebooted, unix};
use crate::support::{HOUR, MIB, count_present, eventually, fill, key, ms, settle, stat};

/// The commands after the snapshot, without their framing.
fn commands(directory: &Path) -> Vec<String> {
    let path = directory.join(LOG);
    let start = kvcache::inspect(&path, |_| {}).unwrap().snapshot_bytes as usize;
    let text = String::from_utf8(fs::read(path).unwrap().split_off(start)).unwrap();
    let is_word = |line: &&str| !line.starts_with(['*', '$']);
    let words = |record: &str| record.lines().skip(1).filter(is_word).collect::<Vec<_>>().join(" ");
    text.split('#').skip(1).map(words).collect()
}

#[test]
fn the_log_holds_effects_with_absolute_deadlines_and_a_del_for_each_expiry_and_eviction() {
    let (directory, clock) = (tempdir().unwrap(), booted_at(unix(1_000_000)));
    let cache = logged(directory.path(), &clock, "maxkeys 2; maxmemory-policy volatile-ttl").build().unwrap();
    cache.set("a", "1", ms(50)).unwrap();
    cache.incr_by("a", 1).unwrap();
    cache.append("a", "0").unwrap();
    assert!(!cache.set_if("a", "unlogged", None, Condition::Absent).unwrap());
    cache.persist("a").unwrap();
    cache.rename("a", "b").unwrap();
    cache.expire("b", ms(10), ExpireIf::ALWAYS).unwrap();
    settle(&cache, &clock);
    cache.set("c", "3", HOUR).unwrap();
    cache.set("d", "4", None).unwrap();
    cache.set("e", "5", None).unwrap();
    cache.flush().unwrap();
    drop(cache);
    let expected = "SET a 1 PXAT 1000050, SET a 2 PXAT 1000050, SET a 20 PXAT 1000050, PERSIST a, \
                    MULTI SET b 20 DEL a EXEC, \
                    PEXPIREAT b 1000010, DEL b, SET c 3 PXAT 4601000, SET d 4, DEL c, SET e 5, FLUSHALL";
    assert_eq!(commands(directory.path()).join(", "), expected);
    assert_eq!(fs::metadata(directory.path().join(LOG)).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_restart_restores_what_random_commands_expiry_eviction_and_rewrites_left() {
    let (directory, mut clock) = (tempdir().unwrap(), ManualClock::new());
    let mut expected = Contents::new();
    for (seed, settings) in
        (0..).zip(["maxkeys 1500", "maxmemory 1mb", "appendfsync no", "auto-aof-rewrite-min-size 1"])
    {
        // Roomy at first, so that the replay need not evict.
        let cache = logged(directory.path(), &clock, "").build().unwrap();
        assert_same(&contents(&cache), &expected);
        drop(cache);
        let cache = logged(directory.path(), &clock, settings).build().unwrap();
        churn(&cache, &clock, seed, 30_000, || cache.rewrite_log().unwrap());
        expected = contents(&cache);
        assert!(stat(&cache, "expired_keys") > 0 && (seed > 1 || stat(&cache, "evicted_keys") > 0));
        clock = rebooted(&clock, ms(0));
    }
    assert_same(&contents(&logged(directory.path(), &clock, "").build().unwrap()), &expected);
}

#[test]
fn nothing_expires_during_a_replay() {
    let (directory, clock) = (tempdir().unwrap(), ManualClock::new());
    let cache = logged(directory.path(), &clock, "").build().unwrap();
    ["dies", "persisted in the snapshot"].iter().for_each(|key| cache.set(key, "1", ms(100)).unwrap());
    cache.rewrite_log().unwrap();
    ["persisted", "extended", "counted"].iter().for_each(|key| cache.set(key, "1", ms(100)).unwrap());
    clock.advance(ms(99));
    cache.persist("persisted").unwrap();
    cache.persist("persisted in the snapshot").unwrap();
    cache.expire("extended", 2 * HOUR, ExpireIf::ALWAYS).unwrap();
    cache.incr_by("counted", 1).unwrap();
    drop(cache);

    let cache = logged(directory.path(), &rebooted(&clock, HOUR), "").build().unwrap();
    assert_eq!(cache.len(), 3);
    let keys: Vec<_> = contents(&cache).into_keys().map(|key| String::from_utf8(key).unwrap()).collect();
    assert_eq!(keys, ["extended", "persisted", "persisted in the snapshot"]);
}

/// A short log, with the offset and the contents after its snapshot and after each record.
fn short_log(clock: &ManualClock) -> (Vec<u8>, Vec<(usize, Contents)>) {
    let directory = tempdir().unwrap();
    let cache = logged(directory.path(), clock, "appendfsync always").build().unwrap();
    let steps: [fn(&Cache) -> kvcache::Result<()>; _] = [
        |cache| cache.set("base", "0", None).and_then(|()| cache.rewrite_log()),
        |cache| cache.set("zeros", [0; 12], HOUR),
        |cache| cache.set("looks like a record", "#0000000b 00000000\r\n*1\r\n", None),
        |cache| cache.persist("zeros").map(drop),
        |cache| cache.rename("zeros", "renamed").map(drop),
        |cache| cache.delete("base").map(drop),
    ];
    let states = steps.map(|step| step(&cache).map(|()| (stat(&cache, "aof_current_size"), contents(&cache))).unwrap());
    (fs::read(directory.path().join(LOG)).unwrap(), states.into())
}

#[test]
fn compaction_during_a_replay_keeps_the_keys_that_a_later_record_revives() {
    let (directory, clock) = (tempdir().unwrap(), ManualClock::new());
    let cache = logged(directory.path(), &clock, "").build().unwrap();
    (0..40_000).for_each(|id| cache.set(key(id), [0; 100], ms(1000)).unwrap());
    (0..40_000).filter(|id| id % 4 > 0).for_each(|id| assert!(cache.delete(key(id)).unwrap()));
    fill(&cache, 40_000..70_000, 1000);
    (0..40_000).step_by(4).for_each(|id| _ = cache.persist(key(id)).unwrap());
    drop(cache);
    clock.advance(HOUR);
    let cache = logged(directory.path(), &clock, "").build().unwrap();
    assert_eq!(count_present(&cache, (0..40_000).step_by(4)), 10_000);
    assert!(stat(&cache, "compacted_keys") > 1000);
}

#[test]
fn a_tail_that_is_cut_or_zeroed_at_any_offset_is_dropped_and_reported() {
    let (directory, clock) = (tempdir().unwrap(), ManualClock::new());
    let (log, states) = short_log(&clock);
    for (cut, zeros) in (states[0].0..=log.len()).flat_map(|cut| [(cut, 0), (cut, 1 + cut % 3 * 5000)]) {
        fs::write(directory.path().join(LOG), [&log[..cut], &vec![0; zeros]].concat()).unwrap();
        let (whole, expected) = states.iter().rfind(|(end, _)| *end <= cut).unwrap();
        let news = News::default();
        let cache = news.of(logged(directory.path(), &clock, "maxmemory 1mb")).build().unwrap();
        assert_same(&contents(&cache), expected);
        let dropped = cut + zeros - whole;
        assert_eq!(stat(&cache, "aof_dropped_tail"), dropped);
        assert_eq!(news.text().contains(&format!("{dropped} bytes after byte {whole}")), dropped > 0);

        cache.set("next", "record", None).unwrap();
        drop(cache);
        let mut last = None;
        let layout = kvcache::inspect(directory.path().join(LOG), |record| {
            last = Some(matches!(record, Record::Set { key: b"next", .. }));
        });
        assert_eq!((layout.unwrap().torn_bytes, last), (0, Some(true)));
    }
}

#[test]
fn damage_to_any_byte_is_an_error_and_the_file_is_left_alone() {
    let (directory, clock) = (tempdir().unwrap(), ManualClock::new());
    let (path, (log, states)) = (directory.path().join(LOG), short_log(&clock));
    let flips = (0..log.len()).flat_map(|offset| [0x01, 0x08, 0x20].map(|bit| (offset, log[offset] ^ bit)));
    // A zero as the very last byte is a zero-filled tail.
    for (offset, byte) in flips.chain((0..log.len() - 1).filter(|&at| log[at] != 0).map(|at| (at, 0))) {
        let mut damaged = log.clone();
        damaged[offset] = byte;
        fs::write(&path, &damaged).unwrap();
        let error = logged(directory.path(), &clock, "maxmemory 1mb").build().unwrap_err();
        let (Error::Damaged { offset: reported, .. } | Error::UnsupportedFormat { offset: reported, .. }) = error
        else {
            panic!("{error}")
        };
        if let Some((start, _)) = states.iter().rfind(|(start, _)| *start <= offset) {
            assert_eq!(reported, *start as u64, "{error}");
        }
        assert_eq!(fs::read(&path).unwrap(), damaged);
    }
}

#[test]
fn a_second_cache_cannot_open_the_log_even_while_it_is_rewritten() {
    let (directory, clock) = (tempdir().unwrap(), ManualClock::new());
    let open = || logged(directory.path(), &clock, "maxmemory 1mb").build();
    let first = open().unwrap();
    std::thread::scope(|threads| {
        let rewriter = threads.spawn(|| (0..50).for_each(|_| first.rewrite_log().unwrap()));
        while !rewriter.is_finished() {
            assert!(matches!(open(), Err(Error::LogInUse(_))));
        }
    });
    drop(first);
    open().unwrap();
}

#[test]
fn a_busy_queue_borrows_free_room_and_gives_it_back_as_the_cache_fills() {
    let (directory, clock) = (tempdir().unwrap(), ManualClock::new());
    let cache = logged(directory.path(), &clock, "maxmemory 16mb").build().unwrap();
    let buffers = || cache.stats().unwrap().breakdown.buffers as usize;
    let usual = buffers();
    eventually(|| {
        fill(&cache, 0..100, 10_000);
        buffers() > usual + MIB
    });
    fill(&cache, 0..1200, 10_000);
    cache.sync_log().unwrap();
    assert!(buffers() < usual + MIB / 8 && stat(&cache, "evicted_keys") == 0);
}

#[test]
fn the_log_is_rewritten_on_growth_and_on_request() {
    let (directory, clock) = (tempdir().unwrap(), ManualClock::new());
    let cache = logged(directory.path(), &clock, "auto-aof-rewrite-min-size 1mb").build().unwrap();
    // Values of the same length could take each other's place in the queue.
    (0..50).for_each(|round| fill(&cache, 0..100, 100 + round % 2));
    cache.sync_log().unwrap();
    assert_eq!(stat(&cache, "aof_rewrites"), 0);
    (0..20).for_each(|round| fill(&cache, 0..100, 100 + round % 2));
    eventually(|| stat(&cache, "aof_rewrites") == 1);

    cache.set("dead", "value", ms(1)).unwrap();
    clock.advance(ms(2));
    cache.start_log_rewrite().unwrap();
    eventually(|| stat(&cache, "aof_rewrites") == 2);
    let mut entries = 0;
    let layout = kvcache::inspect(directory.path().join(LOG), |_| entries += 1).unwrap();
    assert_eq!((entries, layout.record_bytes), (100, 0));
    assert!(matches!(Cache::open("").unwrap().rewrite_log(), Err(Error::InvalidArgument(_))));
}

#[test]
fn values_larger_than_the_queue_pass_through_it_whole() {
    let (directory, clock) = (tempdir().unwrap(), ManualClock::new());
    let cache = logged(directory.path(), &clock, "maxmemory 8mb").build().unwrap();
    std::thread::scope(|threads| {
        for writer in 0..4 {
            let cache = &cache;
            threads.spawn(move || (0..40).for_each(|round| fill(cache, [writer], (round % 5) * MIB / 8 + round)));
        }
    });
    let expected = contents(&cache);
    drop(cache);
    assert_same(&contents(&logged(directory.path(), &clock, "maxmemory 8mb").build().unwrap()), &expected);
}

#[test]
fn what_a_replay_had_no_room_for_does_not_come_back_later() {
    let (directory, clock) = (tempdir().unwrap(), ManualClock::new());
    let open = |settings| logged(directory.path(), &clock, settings).build().unwrap();
    let cache = open("");
    fill(&cache, 0..30_000, 100);
    cache.set("grown", "stale", None).unwrap();
    cache.set("grown", vec![0; MIB], None).unwrap();
    drop(cache);

    let cache = open("maxmemory 2mb");
    assert!((1..30_000).contains(&cache.len()) && stat(&cache, "used_memory_rss") <= 2 * MIB);
    assert!(!cache.exists("grown").unwrap());
    for id in 0..30_000 {
        cache.delete(key(id)).unwrap();
    }
    drop(cache);
    assert!(open("").is_empty());
}

#[test]
fn a_new_log_starts_from_the_snapshot_and_an_old_one_outranks_it() {
    let (directory, clock) = (tempdir().unwrap(), ManualClock::new());
    let (snapshot, source) = (directory.path().join("dump.rdb"), on(&clock, "").build().unwrap());
    let open = |settings| logged(directory.path(), &clock, settings).build().unwrap();
    fill(&source, 0..10, 1);
    source.save(&snapshot).unwrap();
    assert!(open("dbfilename dump.rdb").delete(key(0)).unwrap());
    source.save(&snapshot).unwrap();
    assert_eq!(count_present(&open("dbfilename dump.rdb"), 0..10), 9);

    source.save(&snapshot).unwrap();
    open("").load(&snapshot).unwrap();
    assert_eq!(count_present(&open(""), 0..10), 10);
}

#[test]
fn lowering_the_limit_shrinks_the_queue_too() {
    let (directory, clock) = (tempdir().unwrap(), ManualClock::new());
    let cache = logged(directory.path(), &clock, "maxmemory 1gb").build().unwrap();
    fill(&cache, 0..100_000, 100);
    cache.config_set("maxmemory", "2mb").unwrap();
    eventually(|| {
        settle(&cache, &clock);
        stat(&cache, "used_memory_rss") <= 2 * MIB
    });
    fill(&cache, 0..1000, 100);
    let expected = contents(&cache);
    drop(cache);
    assert!(expected.len() > 5000);
    assert_same(&contents(&logged(directory.path(), &clock, "").build().unwrap()), &expected);
}
