//! The tests that need a disk that fails on demand. The others are in `tests/rust/persistence`.

pub(super) mod faulty_disk;
mod ordering;
mod recovery;

use std::collections::BTreeMap;
use std::fs;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};

use super::disk::Call;
use crate::{Builder, Cache, Error, WeakCache};
use faulty_disk::{FaultyDisk, Verdict};

const LOG: &str = "appendonly.aof";

type Contents = BTreeMap<Vec<u8>, Vec<u8>>;

fn logged(disk: &FaultyDisk, settings: &str) -> Builder {
    Cache::builder().config("appendonly yes").set("dir", disk.directory().display()).config(settings)
}

fn contents(cache: &Cache) -> Contents {
    let (mut contents, mut cursor) = (Contents::new(), 0);
    loop {
        let page = cache.scan(cursor, None, 1000).unwrap();
        for key in page.keys() {
            contents.extend(cache.get(key).unwrap().map(|value| (key.to_vec(), value.to_vec())));
        }
        cursor = page.cursor();
        if cursor == 0 {
            return contents;
        }
    }
}

fn recovered_from(log: &[u8]) -> Contents {
    let disk = FaultyDisk::new();
    fs::write(disk.directory().join(LOG), log).unwrap();
    contents(&logged(&disk, "maintenance manual").build().unwrap())
}

fn eventually(mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_done() {
        assert!(Instant::now() < deadline, "waited in vain");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Runs `scenario` with its first file call failing, then its second, and so on until none is left.
/// The scenario calls its second argument to say where the failures begin. Returns the kinds that failed.
fn with_each_call_failing(scenario: impl Fn(&FaultyDisk, &dyn Fn())) -> Vec<Call> {
    let failed = Arc::new(Mutex::new(Vec::new()));
    for victim in 0.. {
        let disk = FaultyDisk::new();
        scenario(&disk, &|| {
            let (failed, mut calls) = (failed.clone(), 0..);
            disk.set_rule(move |call, _| {
                if calls.next() != Some(victim) {
                    return Verdict::Pass;
                }
                failed.lock().unwrap().push(call);
                Verdict::Fail(libc::EIO)
            });
        });
        if failed.lock().unwrap().len() == victim {
            break;
        }
    }
    failed.lock().unwrap().clone()
}

fn filled(builder: Builder, keys: usize, value: &str) -> Cache {
    let cache = builder.build().unwrap();
    (0..keys).for_each(|key| cache.set(format!("key:{key}"), value, None).unwrap());
    cache
}

fn small() -> Builder {
    Cache::builder().config("maxmemory 4mb; maintenance manual")
}

#[test]
fn a_save_that_fails_at_any_call_leaves_the_last_good_file() {
    let (old, new) = (filled(small(), 10, "old"), filled(small(), 2000, "new"));
    let failed = with_each_call_failing(|disk, begin| {
        let path = disk.directory().join("dump.rdb");
        old.save(&path).unwrap();
        let last_good = fs::read(&path).unwrap();
        begin();
        let result = new.save(&path);
        disk.heal();
        match result {
            Ok(()) => {
                for image in disk.after_power_cut("dump.rdb") {
                    assert_eq!(recovered_from(&image), contents(&new));
                }
            }
            Err(Error::OutcomeUnknown(_)) => assert_eq!(recovered_from(&fs::read(&path).unwrap()), contents(&new)),
            Err(error) => {
                assert!(matches!(error, Error::Io { .. }) && error.to_string().contains("dump.rdb"), "{error}");
                assert_eq!(fs::read(&path).unwrap(), last_good);
            }
        }
        new.save(&path).unwrap();
        assert_eq!(fs::read_dir(disk.directory()).unwrap().count(), 1, "a draft was left behind");
    });
    for call in [Call::Open, Call::LockShared, Call::Write, Call::Sync, Call::Rename, Call::SyncDirectory] {
        assert!(failed.contains(&call), "{call:?}");
    }
}

#[test]
fn a_load_that_fails_at_any_call_says_so_and_stores_nothing_false() {
    let saved = filled(small(), 2000, "saved");
    let failed = with_each_call_failing(|disk, begin| {
        let (path, cache) = (disk.directory().join("dump.rdb"), small().build().unwrap());
        saved.save(&path).unwrap();
        begin();
        match cache.load(&path) {
            Ok(_) => assert_eq!(contents(&cache), contents(&saved)),
            Err(error) => assert!(matches!(error, Error::Io { .. }), "{error}"),
        }
        assert!(contents(&cache).values().all(|value| value == b"saved"));
    });
    assert!(failed.iter().filter(|&&call| call == Call::Read).count() > 4);
}

#[test]
fn the_log_loses_no_acknowledged_write_whichever_call_fails() {
    let failed = with_each_call_failing(|disk, begin| {
        let builder = || logged(disk, "maxmemory 4mb; maintenance manual; appendfsync always");
        let mut acknowledged = contents(&filled(builder(), 3, "earlier"));
        let path = disk.directory().join(LOG);
        fs::write(&path, [fs::read(&path).unwrap(), b"#000".to_vec()].concat()).unwrap();
        begin();
        let cache = builder().build().unwrap_or_else(|error| {
            assert!(matches!(error, Error::Io { .. }), "{error}");
            builder().build().unwrap()
        });
        for step in 0..5 {
            let key = format!("step:{step}");
            eventually(|| match cache.set(&key, "value", None) {
                Err(Error::LogUnavailable(_) | Error::OutcomeUnknown(_)) => false,
                result => result.map(|()| true).unwrap(),
            });
            acknowledged.insert(key.into(), b"value".into());
            for image in disk.after_power_cut(LOG) {
                assert_eq!(recovered_from(&image), acknowledged);
            }
            if step == 2 {
                let rewritten = cache.rewrite_log();
                assert!(matches!(rewritten, Ok(()) | Err(Error::Io { .. })), "{rewritten:?}");
            }
        }
        assert_eq!(contents(&cache), acknowledged);
        drop(cache);
        assert_eq!(recovered_from(&fs::read(&path).unwrap()), acknowledged);
    });
    for call in [Call::Open, Call::Read, Call::Truncate, Call::Write, Call::Sync, Call::Rename, Call::SyncDirectory] {
        assert!(failed.contains(&call), "{call:?}");
    }
}

#[test]
fn a_power_cut_at_any_moment_loses_no_acknowledged_write() {
    let disk = FaultyDisk::new();
    let cache = logged(&disk, "appendfsync always; auto-aof-rewrite-min-size 2kb").build().unwrap();
    let (acknowledged, is_over) = (<[AtomicU64; 3]>::default(), AtomicBool::new(false));
    let images = std::thread::scope(|threads| {
        for (writer, count) in acknowledged.iter().enumerate() {
            let (cache, is_over) = (&cache, &is_over);
            threads.spawn(move || {
                while !is_over.load(SeqCst) {
                    count.store(cache.incr_by(writer.to_string(), 1).unwrap().cast_unsigned(), SeqCst);
                }
            });
        }
        let mut images = Vec::new();
        eventually(|| {
            images.push((acknowledged.each_ref().map(|count| count.load(SeqCst)), disk.after_power_cut(LOG)));
            images.len() >= 200 && cache.stat("aof_rewrites").unwrap() >= 10
        });
        is_over.store(true, SeqCst);
        images
    });
    for (counts, images) in &images[images.len() - 200..] {
        for recovered in images.iter().map(|image| recovered_from(image)) {
            for (writer, &count) in counts.iter().enumerate() {
                let value = recovered.get(writer.to_string().as_bytes());
                assert!(value.map_or(0, |value| str::from_utf8(value).unwrap().parse().unwrap()) >= count);
            }
        }
    }
}

#[test]
fn deleting_a_key_whose_eviction_is_not_yet_on_the_disk_waits_for_that() {
    let disk = FaultyDisk::new();
    let cache = filled(logged(&disk, "appendfsync always; maintenance manual"), 2, "stale");
    cache.config_set("maxkeys", "1").unwrap();
    eventually(|| cache.tick(Duration::from_millis(1)).is_ok() && cache.len() == 1);
    let evicted = ["key:0", "key:1"].into_iter().find(|key| !cache.exists(key).unwrap()).unwrap();
    assert!(!cache.delete(evicted).unwrap());
    assert_eq!(recovered_from(&disk.after_power_cut(LOG)[0]), contents(&cache));
}

#[test]
fn writers_that_wait_together_share_a_sync() {
    let (disk, syncs) = (FaultyDisk::new(), Arc::new(AtomicUsize::new(0)));
    let cache = logged(&disk, "appendfsync always; appendtimeout 60000").build().unwrap();
    disk.on_every(Call::Write, Verdict::Stall);
    std::thread::scope(|threads| {
        for writer in 0..16 {
            let cache = &cache;
            threads.spawn(move || cache.set(writer.to_string(), "value", None).unwrap());
        }
        eventually(|| cache.len() == 16);
        let syncs = syncs.clone();
        disk.set_rule(move |call, _| {
            syncs.fetch_add(usize::from(call == Call::Sync), SeqCst);
            Verdict::Pass
        });
    });
    assert!((1..=4).contains(&syncs.load(SeqCst)), "{syncs:?} syncs");
}

#[test]
fn a_batch_waits_for_one_sync_and_each_write_has_its_own_result() {
    let (disk, syncs) = (FaultyDisk::new(), Arc::new(AtomicUsize::new(0)));
    let cache = logged(&disk, "appendfsync always").build().unwrap();
    let mut items: Vec<_> = (0..100).map(|key| (key.to_string(), "value", Duration::from_secs(3600))).collect();
    items[7].2 = Duration::ZERO;
    let counted = syncs.clone();
    disk.set_rule(move |call, _| {
        counted.fetch_add(usize::from(call == Call::Sync), SeqCst);
        Verdict::Pass
    });
    cache.set_many(&items, |position, result| {
        assert_eq!((result.is_ok(), syncs.load(SeqCst)), (position != 7, 1));
    });
    assert!(disk.after_power_cut(LOG).iter().all(|image| recovered_from(image).len() == 99));

    disk.on_every(Call::Sync, Verdict::Fail(libc::EIO));
    let mut results = Vec::new();
    cache.set_many(&items[6..8], |_, result| results.push(result));
    assert!(matches!(results[..], [Err(Error::OutcomeUnknown(_)), Err(Error::InvalidTtl { .. })]), "{results:?}");
}

/// A log whose writer was held up while each of `changes` was made, and what the cache held after each.
fn busy_log(changes: usize, mut change: impl FnMut(&Cache, usize)) -> (Vec<u8>, Vec<Contents>) {
    let disk = FaultyDisk::new();
    let cache = logged(&disk, "appendtimeout 60000").build().unwrap();
    disk.on_every(Call::Write, Verdict::Stall);
    let mut states = vec![Contents::new()];
    for number in 0..changes {
        change(&cache, number);
        states.push(contents(&cache));
    }
    disk.heal();
    drop(cache);
    (fs::read(disk.directory().join(LOG)).unwrap(), states)
}

#[test]
fn a_busy_log_writes_a_hot_key_once_for_many_changes() {
    let (log, states) = busy_log(10_000, |cache, number| _ = cache.incr_by([(number % 10) as u8], 1).unwrap());
    assert!(log.len() < 100_000, "{} bytes", log.len());
    assert_eq!(Some(&recovered_from(&log)), states.last());
}

#[test]
fn a_busy_log_that_is_cut_anywhere_gives_a_state_that_the_cache_was_in() {
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (log, states) = busy_log(1500, |cache, number| {
            let (key, other) = ([random.u8(..20)], [random.u8(..20)]);
            match random.u32(..1000) {
                0 => cache.flush(),
                1 => cache.rename(key, other).map(drop),
                2..20 => cache.set(key, format!("{number:500}"), None),
                20..100 => cache.delete(key).map(drop),
                100..200 => cache.set(key, number.to_string(), Duration::from_secs(3600)),
                _ => cache.set(key, format!("{number:8}"), None),
            }
            .unwrap();
        });
        assert_eq!(Some(&recovered_from(&log)), states.last());
        for _ in 0..15 {
            assert!(states.contains(&recovered_from(&log[..random.usize(500..log.len())])), "seed {seed}");
        }
    }
}

#[test]
fn everysec_syncs_by_itself_and_no_only_when_asked() {
    let disk = FaultyDisk::new();
    let cache = filled(logged(&disk, "appendfsync no"), 1, "value");
    eventually(|| cache.stat("aof_buffer_length").unwrap() == 0);
    assert!(recovered_from(&disk.after_power_cut(LOG)[0]).is_empty());
    cache.sync_log().unwrap();
    assert_eq!(recovered_from(&disk.after_power_cut(LOG)[0]).len(), 1);

    cache.config_set("appendfsync", "everysec").unwrap();
    cache.set("later", "value", None).unwrap();
    eventually(|| recovered_from(&disk.after_power_cut(LOG)[0]).len() == 2);
}

#[test]
fn a_disk_that_fills_or_stalls_refuses_writes_and_evicts_nothing() {
    let troubles = [
        (Call::Write, Verdict::Fail(libc::ENOSPC), "No space left"),
        (Call::Write, Verdict::Stall, "stalled"),
        (Call::Sync, Verdict::Stall, "stalled"),
    ];
    for (call, verdict, cause) in troubles {
        let disk = FaultyDisk::new();
        let cache = filled(logged(&disk, "maxmemory 4mb; auto-aof-rewrite-percentage 0"), 1000, "before");
        cache.sync_log().unwrap();
        cache.config_set("appendtimeout", "50").unwrap();
        disk.on_every(call, verdict);
        let (mut refusal, mut round) = (None, 0);
        eventually(|| {
            round += 1;
            refusal = (0..50).find_map(|key| cache.set(format!("key:{key}"), round.to_string(), None).err());
            refusal.is_some()
        });
        assert!(matches!(&refusal, Some(Error::LogUnavailable(message)) if message.contains(cause)), "{refusal:?}");

        let held = contents(&cache);
        assert!((0..10_000).all(|key| cache.set(format!("key:{key}"), "refused", None).is_err()));
        assert_eq!(contents(&cache), held);
        let stats = cache.stats().unwrap();
        assert!(stats.journal.aof_refusing_writes && stats.journal.aof_buffer_length <= 64 << 10);
        assert_eq!((stats.keys, stats.evicted_keys), (1000, 0));

        cache.config_set("appendtimeout", "60000").unwrap();
        disk.heal();
        eventually(|| cache.set("after", "value", None).is_ok());
        cache.sync_log().unwrap();
        assert_eq!(recovered_from(&disk.after_power_cut(LOG)[0]), contents(&cache));
    }
}

#[test]
fn evictions_that_a_failing_log_had_no_room_for_are_made_good_by_a_rewrite() {
    let (disk, news) = (FaultyDisk::new(), Arc::new(Mutex::new(String::new())));
    let listener = news.clone();
    let builder = logged(&disk, "maxmemory 4mb").log(move |line| listener.lock().unwrap().push_str(line));
    let cache = filled(builder, 20_000, "value");
    cache.sync_log().unwrap();
    disk.on_every(Call::Write, Verdict::Fail(libc::ENOSPC));
    cache.config_set("maxkeys", "100").unwrap();
    eventually(|| cache.len() == 100 && cache.stat("aof_failed_rewrites").unwrap() > 0);
    assert!(matches!(cache.delete("key:1"), Err(Error::LogUnavailable(_))));
    assert!(news.lock().unwrap().contains("No space left"));

    // Closing is the last chance, and takes it.
    disk.heal();
    let held = contents(&cache);
    drop(cache);
    assert_eq!(recovered_from(&disk.after_power_cut(LOG)[0]), held);
}

#[test]
fn under_always_a_stalled_sync_is_an_unknown_outcome_and_closing_does_not_hang() {
    let disk = FaultyDisk::new();
    let cache = logged(&disk, "appendfsync always; appendtimeout 20").build().unwrap();
    disk.on_every(Call::Sync, Verdict::Stall);
    assert!(matches!(cache.set("first", "value", None), Err(Error::OutcomeUnknown(_))));
    assert!(matches!(cache.set("second", "value", None), Err(Error::LogUnavailable(_))));
    assert!(cache.exists("first").unwrap() && !cache.exists("second").unwrap());
    drop(cache);
    disk.heal();
    eventually(|| logged(&disk, "").build().is_ok());
}

#[test]
fn writers_carry_on_while_a_save_or_a_rewrite_waits_for_its_disk() {
    let disk = FaultyDisk::new();
    let cache = filled(logged(&disk, "maxmemory 8mb"), 20_000, "old");
    let stalled = Arc::new(AtomicUsize::new(0));
    let counter = stalled.clone();
    disk.set_rule(move |call, path| {
        let is_draft = call == Call::Write && path.extension().is_some_and(|extension| extension == "tmp");
        counter.fetch_add(is_draft.into(), SeqCst);
        if is_draft { Verdict::Stall } else { Verdict::Pass }
    });
    std::thread::scope(|threads| {
        threads.spawn(|| cache.save(disk.directory().join("dump.rdb")).unwrap());
        threads.spawn(|| cache.rewrite_log().unwrap());
        eventually(|| stalled.load(SeqCst) >= 2);
        (0..20_000).for_each(|key| cache.set(format!("key:{key}"), "new", None).unwrap());
        assert!(cache.stat("used_memory_rss").unwrap() <= 8 << 20);
        disk.heal();
    });
    cache.sync_log().unwrap();
    assert_eq!(recovered_from(&disk.after_power_cut(LOG)[0]), contents(&cache));
    assert_eq!(recovered_from(&disk.after_power_cut("dump.rdb")[0]).len(), 20_000);
}

#[test]
fn a_log_callback_that_calls_back_and_panics_stops_nothing() {
    let (disk, handle) = (FaultyDisk::new(), Arc::new(OnceLock::<WeakCache>::new()));
    let (callbacks_handle, (answer, answers)) = (handle.clone(), mpsc::channel());
    let callback = move |_: &str| {
        answer.send(callbacks_handle.get().and_then(WeakCache::upgrade).unwrap().rewrite_log()).unwrap();
        panic!("in the callback");
    };
    let cache = logged(&disk, "").log(callback).build().unwrap();
    handle.set(cache.downgrade()).unwrap();
    disk.on_every(Call::Rename, Verdict::Fail(libc::EIO));
    assert!(matches!(cache.rewrite_log(), Err(Error::Io { .. })));
    assert!(matches!(answers.recv().unwrap(), Err(Error::Reentrant(_))));
    disk.heal();
    cache.rewrite_log().unwrap();
}
