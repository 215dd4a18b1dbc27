//! Opening after a power cut, going on after a full disk, and file systems that lack something.

use std::path::Path;

use super::*;
use crate::base::clock::{Deadline, Timebase};
use crate::engine::{Change, Journal};

const PAGE: usize = 4096;

/// A log of 100 synced changes and 1,400 more, its synced length, and what the cache held from the sync on.
fn half_synced_log(random: &mut fastrand::Rng) -> (Vec<u8>, usize, Vec<Contents>) {
    let disk = FaultyDisk::new();
    let cache = logged(&disk, "appendfsync no; appendtimeout 60000").build().unwrap();
    let (mut states, mut synced_len) = (Vec::new(), 0);
    for number in 0..1500 {
        let len = if random.u8(..100) == 0 { 10_000 } else { random.choice([8, 8, 8, 500]).unwrap() };
        match [random.u8(..20)] {
            key if random.u8(..10) == 0 => drop(cache.delete(key).unwrap()),
            key => cache.set(key, format!("{number:len$}"), None).unwrap(),
        }
        if number == 99 {
            cache.sync_log().unwrap();
            synced_len = cache.stat("aof_current_size").unwrap() as usize;
        }
        // Some of the records come in groups.
        match number % 500 {
            200 => disk.on_every(Call::Write, Verdict::Stall),
            400 => disk.heal(),
            _ => {}
        }
        states.extend((number >= 99).then(|| contents(&cache)));
    }
    eventually(|| cache.stat("aof_buffer_length").unwrap() == 0);
    (fs::read(disk.directory().join(LOG)).unwrap(), synced_len, states)
}

#[test]
fn whatever_a_power_cut_leaves_after_the_last_sync_opens_and_is_kept_aside() {
    let mut random = fastrand::Rng::with_seed(1);
    let (log, synced_len, states) = half_synced_log(&mut random);
    assert!(log.windows(6).any(|bytes| bytes == b"#group"));
    for round in 0..60 {
        let mut image = log.clone();
        let start = if round < 3 { synced_len } else { random.usize(synced_len..log.len() - 2 * PAGE) };
        match round % 3 {
            0 => image[start..][..PAGE].fill(0),
            1 => random.fill(&mut image[start..][..PAGE]),
            _ => image.extend(b"*3\r\n$3\r\nSET\r\n from a file that had this block before".repeat(round)),
        }
        let (disk, news) = (FaultyDisk::new(), Arc::new(Mutex::new(String::new())));
        fs::write(disk.directory().join(LOG), &image).unwrap();
        let listener = news.clone();
        let cache = logged(&disk, "").log(move |line| listener.lock().unwrap().push_str(line)).build().unwrap();
        let held = contents(&cache);
        assert!(states.contains(&held) && (round % 3 < 2 || Some(&held) == states.last()), "round {round}");

        let cut = fs::read(disk.directory().join("appendonly.aof.cut-1")).unwrap();
        assert!(cut.len() <= image.len() - synced_len && image.ends_with(&cut));
        assert_eq!(cache.stat("aof_dropped_tail").unwrap(), cut.len() as u64);
        assert!(news.lock().unwrap().contains("appendonly.aof.cut-1"));
        cache.set("next", "record", None).unwrap();
        cache.sync_log().unwrap();
        assert_eq!(recovered_from(&disk.after_power_cut(LOG)[0]), contents(&cache));
    }
    for _ in 0..20 {
        let (disk, mut image) = (FaultyDisk::new(), log.clone());
        image[random.usize(..synced_len)] ^= 4;
        fs::write(disk.directory().join(LOG), &image).unwrap();
        assert!(matches!(logged(&disk, "").build(), Err(Error::Damaged { .. } | Error::UnsupportedFormat { .. })));
        assert!(fs::read(disk.directory().join(LOG)).unwrap() == image);
    }
}

#[test]
fn a_log_that_was_cut_by_hand_stops_claiming_that_its_old_length_is_synced() {
    let disk = FaultyDisk::new();
    let path = disk.directory().join(LOG);
    drop(filled(logged(&disk, ""), 100, "value"));
    fs::write(&path, &fs::read(&path).unwrap()[..1000]).unwrap();
    let cache = logged(&disk, "appendfsync no").build().unwrap();
    let image = [&disk.after_power_cut(LOG)[0][..], b"garbage"].concat();
    assert_eq!(recovered_from(&image), contents(&cache));
}

#[test]
fn a_sync_in_the_middle_of_a_long_record_does_not_count_its_first_part_as_synced() {
    let disk = FaultyDisk::new();
    let cache = filled(logged(&disk, "maxmemory 4mb; appendtimeout 60000"), 1, "value");
    let (before, mut writes) = (contents(&cache), 0..);
    cache.sync_log().unwrap();
    disk.set_rule(
        move |call, _| if call == Call::Write && writes.next() >= Some(2) { Verdict::Stall } else { Verdict::Pass },
    );
    let path = disk.directory().join(LOG);
    let image = std::thread::scope(|threads| {
        threads.spawn(|| cache.set("long", vec![1; 1 << 20], None).unwrap());
        eventually(|| disk.after_power_cut(LOG)[0].len() > 10_000);
        // For the synced length to be written.
        std::thread::sleep(Duration::from_millis(50));
        let image = [fs::read(&path).unwrap(), vec![2; 2 << 20]].concat();
        disk.heal();
        image
    });
    assert_eq!(recovered_from(&image), before);
}

fn is_draft(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "tmp")
}

#[test]
fn a_disk_that_something_else_fills_is_recovered_from_with_the_reserve() {
    let (disk, is_reserved) = (FaultyDisk::new(), Arc::new(AtomicBool::new(false)));
    let seen = is_reserved.clone();
    disk.set_rule(move |call, _| {
        seen.fetch_or(call == Call::Allocate, SeqCst);
        Verdict::Pass
    });
    let cache = filled(logged(&disk, "appendfsync always"), 100, "value");
    eventually(|| is_reserved.load(SeqCst));
    // A draft has room once the reserve is emptied, and the log once a draft has replaced it.
    let (mut is_released, mut is_replaced) = (false, false);
    disk.set_rule(move |call, path| {
        is_released |= call == Call::Truncate && is_draft(path);
        is_replaced |= call == Call::Rename;
        let has_room = is_replaced || (is_released && is_draft(path));
        if matches!(call, Call::Write | Call::Allocate) && !has_room {
            Verdict::Fail(libc::ENOSPC)
        } else {
            Verdict::Pass
        }
    });
    assert!(matches!(cache.set("unsure", "value", None), Ok(()) | Err(Error::OutcomeUnknown(_))));
    eventually(|| cache.delete("key:1").is_ok());
    assert_eq!(recovered_from(&disk.after_power_cut(LOG)[0]), contents(&cache));
    assert_eq!(cache.len(), 100);
}

#[test]
fn records_that_come_while_a_full_log_is_rewritten_follow_its_snapshot() {
    let disk = FaultyDisk::new();
    let cache = filled(logged(&disk, "maintenance manual"), 1000, "value");
    cache.sync_log().unwrap();
    let evict_down_to = |keys: usize| {
        cache.config_set("maxkeys", &keys.to_string()).unwrap();
        eventually(|| cache.tick(Duration::from_millis(1)).is_ok() && cache.len() == keys);
    };
    let (stalled, is_stalled) = mpsc::channel();
    let rule = |verdict| {
        let stalled = stalled.clone();
        move |call, path: &Path| match (call, is_draft(path)) {
            (Call::Write, false) => Verdict::Fail(libc::ENOSPC),
            (Call::Sync, true) => stalled.send(verdict).map_or(Verdict::Pass, |()| verdict),
            _ => Verdict::Pass,
        }
    };
    // Some evictions are in the write that fails, some wait behind it, and some come after the snapshot.
    disk.set_rule(rule(Verdict::Fail(libc::ENOSPC)));
    evict_down_to(900);
    eventually(|| cache.stat("aof_failed_rewrites").unwrap() > 0);
    evict_down_to(800);
    disk.set_rule(rule(Verdict::Stall));
    while is_stalled.recv().unwrap() != Verdict::Stall {}
    evict_down_to(700);
    disk.heal();
    eventually(|| cache.sync_log().is_ok());
    assert_eq!(recovered_from(&disk.after_power_cut(LOG)[0]), contents(&cache));
}

#[test]
fn a_file_system_with_the_locks_of_nfs_and_no_sync_for_directories_works() {
    let disk = FaultyDisk::new();
    disk.on_every(Call::SyncDirectory, Verdict::Fail(libc::EINVAL));
    for name in ["appendonly.aof.kvcache-0.tmp", "dump.rdb.kvcache-0.tmp"] {
        fs::write(disk.directory().join(name), "left by a crash").unwrap();
    }
    let builder = || logged(&disk, "dbfilename dump.rdb; appendfsync always");
    let cache = filled(builder(), 10, "value");
    cache.rewrite_log().and_then(|()| cache.save(disk.directory().join("dump.rdb"))).unwrap();
    drop(cache);
    assert_eq!(fs::read_dir(disk.directory()).unwrap().count(), 2);
    assert_eq!(builder().build().unwrap().len(), 10);
}

#[test]
fn the_record_of_an_append_has_only_the_new_bytes_and_changes_only_the_value_it_was_made_to() {
    let disk = FaultyDisk::new();
    let cache = logged(&disk, "").build().unwrap();
    let (outlets, time) = (&cache.files().outlets, Timebase::new(None));
    let value: Vec<u8> = (0..300_000).map(|position| (position % 251) as u8).collect();
    let append = |key: &str, old_len: usize, len: usize| {
        let deadline = if len.is_multiple_of(200) { Deadline(time.now() + 3_600_000) } else { Deadline::NEVER };
        outlets.record(Change::Appended { key: key.as_bytes(), value: &value[..len], old_len, deadline }, &time);
    };
    (0..value.len()).step_by(100).for_each(|len| append("grown", len, len + 100));
    append("grown", 1000, 1100);
    append("missing", 1000, 1100);
    append("shorter", 0, 900);
    append("shorter", 1000, 1100);
    drop(cache);
    let log = fs::read(disk.directory().join(LOG)).unwrap();
    assert!(log.len() < 3 * value.len(), "{} bytes", log.len());
    assert!(recovered_from(&log) == Contents::from([(b"grown".to_vec(), value)]));
}
