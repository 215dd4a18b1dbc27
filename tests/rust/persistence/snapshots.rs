//! `save`, `load` and `dbfilename`.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kvcache::{Cache, Error, ManualClock, Record};
use tempfile::tempdir;

use super::{assert_same, churn, contents, fixture, logged, on, rebooted, snapshot_of};
use crate::support::resident::{Meter, in_own_process};
use crate::support::{HOUR, MIB, count_present, fill, key, ms};

fn load_bytes(cache: &Cache, bytes: &[u8]) -> kvcache::Result<kvcache::LoadReport> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    let result = cache.load(&file);
    assert_eq!(fs::read(&file).unwrap(), bytes);
    result
}

#[test]
fn what_is_saved_is_loaded_less_what_has_died() {
    let (directory, clock) = (tempdir().unwrap(), ManualClock::new());
    let (path, cache) = (directory.path().join("dump.rdb"), on(&clock, "active-expire off").build().unwrap());
    churn(&cache, &clock, 1, 20_000, || {});
    for len in [0, 63, 64, 16_383, 16_384, 65_535] {
        cache.set(vec![b'k'; len], vec![b'v'; len * 100], HOUR).unwrap();
    }
    cache.save(&path).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    let (held, alive) = (cache.len(), contents(&cache).len());
    assert!(held > alive, "no dead key was there to be left out");

    let restarted = on(&rebooted(&clock, ms(500)), "").build().unwrap();
    let report = restarted.load(&path).unwrap();
    clock.advance(ms(500));
    assert_same(&contents(&restarted), &contents(&cache));
    assert!(report.dead > 0 && report.loaded + report.dead == alive as u64, "{report:?}");
}

#[test]
fn a_load_merges_and_what_it_skips_leaves_the_cache_alone() {
    let cache = Cache::open("maxmemory 1mb").unwrap();
    ["kept", "replaced", "dead", "large", "late"].iter().for_each(|key| cache.set(key, "old", HOUR).unwrap());
    let report = load_bytes(
        &cache,
        &snapshot_of(&[
            b"\0\x08replaced\x03new",
            b"\xfd\x01\0\0\0\0\x04dead\x03new",
            b"\0\x05large\x80\0\x08\0\0",
            &[0; MIB / 2],
            b"\xfc\xff\xff\xff\xff\xff\xff\xff\x7f\0\x04late\x03new",
            b"\0\x80\0\x01\0\0",
            &[b'k'; 1 << 16],
            b"\x03new",
        ]),
    )
    .unwrap();
    assert_eq!((report.loaded, report.dead, report.too_large, cache.len()), (1, 1, 3, 5));
    for (key, (value, deadline)) in contents(&cache) {
        assert_eq!((value == b"new", deadline.is_none()), (key == b"replaced", key == b"replaced"));
    }
}

#[test]
fn modules_data_and_cluster_records_are_passed_over() {
    const FIELDS: &[u8] = b"\x02\x07\x03four\x04eight by\x05\x02hi\0";
    let module: &[u8] = b"\x81moduleid";
    let body: &[&[u8]] =
        &[b"\xf7", module, FIELDS, b"\xf4\x01\x02\x03\x07\x01m", module, FIELDS, b"\x03\x01z\x02\x01a\x011\x01b\xfe"];
    for (header, extra) in
        [(b"REDIS0013", [b"\xf3\x01spec", FIELDS].concat()), (b"VALKEY080", b"\xf3\x03job\x01\x00\x05".to_vec())]
    {
        let mut bytes = snapshot_of(&[&body.concat(), &extra, b"\xf9\x05\0\x01k\x01v"]);
        bytes[..9].copy_from_slice(header);
        let report = load_bytes(&Cache::open("").unwrap(), &bytes).unwrap();
        assert_eq!((report.loaded, report.other_type), (1, 2));
    }
}

#[test]
fn the_hash_templates_of_redis_8_10_are_passed_over() {
    // The listpacks of the names `a` and `b`, and of a template's number and two values.
    const NAMES: &[u8] = b"\x0d\x0d\0\0\0\x02\0\x81a\x02\x81b\x02\xff";
    const VALUES: &[u8] = b"\x0d\x0d\0\0\0\x03\0\x07\x01\x01\x01\x02\x01\xff";
    let load = |hashes: &[&[u8]]| {
        let templates = b"\xf2\x07\x02\x01a\x01b\xf2\x00\x03\x01a\x01b\xc0\x05\xfe\0";
        let mut bytes = snapshot_of(&[templates, &hashes.concat(), b"\0\x01k\x01v"]);
        bytes[..9].copy_from_slice(b"REDIS0015");
        load_bytes(&Cache::open("").unwrap(), &bytes)
    };
    let hashes: [&[&[u8]]; _] = [
        &[b"\x1d\x01h\0", NAMES, VALUES],
        &[b"\x1d\x01h\x01\x02\x01a\x01b", VALUES],
        &[b"\x1e\x01h", VALUES],
        &[b"\x1f\x01h\0", NAMES, b"\x01x\xc0\x02"],
        &[b"\x1f\x01h\x01\x02\x01a\x01b\x01x\xc0\x02"],
        &[b"\x20\x01h\x07\x01x\xc0\x02"],
        &[b"\x20\x01h\x00\x01x\x01y\x01z"],
    ];
    for hash in hashes {
        let report = load(hash).unwrap();
        assert_eq!((report.loaded, report.other_type), (1, 1), "{}", hash[0].escape_ascii());
    }
    assert!(load(&[b"\x20\x01h\x05\x01x"]).unwrap_err().to_string().contains("template is unknown"));
}

#[test]
fn a_bad_file_is_refused_with_its_reason_and_offset_and_changes_nothing() {
    let good = fs::read(fixture("servers/redis-8.8-newtypes.rdb")).unwrap();
    let cache = Cache::open("").unwrap();
    let refusal = |bytes: &[u8]| {
        let error = load_bytes(&cache, bytes).unwrap_err();
        assert_eq!(cache.stat("restored_changes").unwrap(), 0);
        error
    };
    for len in 0..good.len() {
        assert!(matches!(refusal(&good[..len]), Error::Damaged { offset, .. } if offset == len as u64), "cut to {len}");
        let mut damaged = good.clone();
        damaged[len] ^= 1 << (len % 8);
        assert!(matches!(refusal(&damaged), Error::Damaged { .. } | Error::UnsupportedFormat { .. }));
    }
    let cases: [(&[u8], &str); _] = [
        (b"key,value\n", "at byte 0: not a snapshot"),
        (b"README for the dump\n", "at byte 0: not a snapshot"),
        (b"REDIS0099\xff", "at byte 5: format REDIS 99 is too new"),
        (b"VALKEY081\xff", "at byte 6: format VALKEY 81 is too new"),
        (&[&good[..], b"*1\r\n$8\r\nFLUSHALL\r\n"].concat(), "it is a log"),
        (b"REDIS0010\xfa\x0bkvcache-log\x113", "log format is newer"),
        (&fs::read(fixture("kvcache-0.1.aof")).unwrap(), "it is a log"),
        (&snapshot_of(&[b"\x63"]), "at byte 9: record type 99"),
        // Lengths and counts that nothing could hold.
        (&snapshot_of(&[b"\0\x01k\x81\xff\xff\xff\xff\xff\xff\xff\xff"]), "cut short"),
        (&snapshot_of(&[b"\0\x01k\xc3\x02\x81\x7f\xff\xff\xff\xff\xff\xff\xff\0x"]), "compressed string"),
        (&snapshot_of(&[b"\0\x01k\xc3\x04\x04\0x\x20\x05"]), "compressed string"),
        (b"REDIS0010\x01\x01k\x81\xff\xff\xff\xff\xff\xff\xff\xff\0\0\0", "cut short"),
    ];
    for (bytes, reason) in cases {
        let message = refusal(bytes).to_string();
        assert!(message.contains(reason), "{message}");
    }
    for path in ["/no/such/file", env!("CARGO_MANIFEST_DIR")] {
        assert!(matches!(cache.load(path), Err(Error::Io { message, .. }) if message.contains(path)));
    }
}

#[test]
fn a_load_into_too_little_room_evicts_or_says_that_it_may_not() {
    let directory = tempdir().unwrap();
    let (path, cache) = (directory.path().join("dump.rdb"), Cache::open("").unwrap());
    fill(&cache, 0..30_000, 100);
    cache.save(&path).unwrap();

    let evicting = Cache::open("maxmemory 2mb; maintenance manual").unwrap();
    let report = evicting.load(&path).unwrap();
    assert_eq!((report.loaded, report.evicted), (30_000, 30_000 - evicting.len() as u64));
    assert!(report.evicted > 0 && evicting.stat("used_memory_rss").unwrap() <= 2 << 20);
    let refusing = Cache::open("maxmemory 2mb; maxmemory-policy noeviction").unwrap();
    assert!(matches!(refusing.load(&path), Err(Error::Full { .. })));
}

#[test]
fn a_save_replaces_only_a_plain_file_that_is_no_open_log() {
    let (directory, clock) = (tempdir().unwrap(), ManualClock::new());
    let [target, link, socket] = ["target", "link", "socket"].map(|name| directory.path().join(name));
    let cache = logged(directory.path(), &clock, "").build().unwrap();
    fs::write(&target, "old").unwrap();
    symlink(&target, &link).unwrap();
    cache.save(&link).unwrap();
    assert!(link.is_symlink() && fs::read(&target).unwrap().starts_with(b"REDIS0010"));

    let _listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    for path in [&socket, directory.path(), &directory.path().join("no/such"), Path::new("")] {
        assert!(matches!(cache.save(path), Err(Error::Io { .. })), "{}", path.display());
    }
    assert!(matches!(cache.save(directory.path().join(super::LOG)), Err(Error::LogInUse(_))));

    std::thread::scope(|threads| (0..8).for_each(|_| drop(threads.spawn(|| cache.save(&target).unwrap()))));
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 4);
}

#[test]
fn no_key_is_saved_twice_or_missed_while_the_index_grows_and_shrinks() {
    let directory = tempdir().unwrap();
    let (path, cache) = (directory.path().join("dump.rdb"), Cache::open("").unwrap());
    fill(&cache, 0..5000, 8);
    std::thread::scope(|threads| {
        let resizer = threads.spawn(|| {
            for _ in 0..3 {
                fill(&cache, 5000..150_000, 8);
                (5000..150_000).for_each(|id| assert!(cache.delete(key(id)).unwrap()));
            }
        });
        while !resizer.is_finished() {
            cache.save(&path).unwrap();
            let mut seen = HashSet::new();
            kvcache::inspect(&path, |record| {
                let Record::Entry { key, .. } = record else { panic!("{record:?}") };
                assert!(seen.insert(key.to_vec()), "a key was saved twice");
            })
            .unwrap();
            assert!((0..5000).all(|id| seen.contains(key(id).as_slice())));
        }
    });
}

#[test]
fn the_limit_holds_while_a_full_cache_is_overwritten_saved_logged_and_loaded() {
    in_own_process(|| {
        let (directory, meter) = (tempdir().unwrap(), Meter::start());
        let path = directory.path().join("dump.rdb");
        meter.assert_within(32 * MIB, || {
            let cache = logged(directory.path(), &ManualClock::new(), "maxmemory 32mb").build().unwrap();
            fill(&cache, 0..60_000, 500);
            let is_done = AtomicBool::new(false);
            std::thread::scope(|threads| {
                threads.spawn(|| fill(&cache, (0..60_000).cycle().take_while(|_| !is_done.load(Relaxed)), 500));
                let results = [cache.save(&path), cache.rewrite_log()];
                is_done.store(true, Relaxed);
                assert_eq!(results, [Ok(()), Ok(())]);
            });
            cache.set_in_place("large", 8 * MIB, None, |_| Ok::<_, Error>(())).unwrap();
            cache.save(&path).unwrap();
            cache.flush().unwrap();
            assert_eq!(cache.load(&path).unwrap().too_large, 0);
        });
    });
}

#[test]
fn dbfilename_saves_at_close_and_loads_at_open_even_when_full_to_the_brim() {
    for (limit, files) in [("1mb", "dbfilename dump.rdb"), ("8mb", "dbfilename dump.rdb"), ("8mb", "appendonly yes")] {
        let directory = tempdir().unwrap();
        let settings = format!("maxmemory {limit}; maxmemory-policy noeviction; {files}");
        let open =
            |more| Cache::builder().config(&settings).config(more).set("dir", directory.path().display()).build();
        let cache = open("").unwrap();
        let keys = (0..).take_while(|&id| cache.set(key(id), [0; 60], Duration::from_secs(1000)).is_ok()).count();
        drop(cache);
        assert!(matches!(open("maxkeys 10"), Err(Error::InvalidSetting(message)) if message.contains("holds more")));
        assert_eq!(count_present(&open("").unwrap(), 0..keys), keys);
    }
}

#[test]
fn opening_fails_where_closing_would_lose_a_file_or_could_not_write_one() {
    let directory = tempdir().unwrap();
    let open = |name: &str| Cache::builder().set("dir", directory.path().display()).set("dbfilename", name).build();
    let mixed = fs::read(fixture("servers/valkey-9.1-mixed.rdb")).unwrap();
    for (bytes, reason) in [(&mixed[..], "other types or databases"), (&mixed[..100], "cut short")] {
        fs::write(directory.path().join("dump.rdb"), bytes).unwrap();
        assert!(open("dump.rdb").unwrap_err().to_string().contains(reason));
        assert_eq!(fs::read(directory.path().join("dump.rdb")).unwrap(), bytes);
    }
    assert!(matches!(open("no/such/directory"), Err(Error::Io { .. })));
    assert!(matches!(Cache::open("appendonly yes; dbfilename appendonly.aof"), Err(Error::InvalidSetting(_))));
}

#[test]
fn the_estimate_of_memory_is_near_what_a_cache_takes() {
    for (keys, len) in [(300_000, 12), (100_000, 300), (1000, 30_000)] {
        let estimate = keys as u64 * kvcache::estimated_footprint(20, len);
        // With much room to spare, the index would spread out.
        let cache = Cache::open(&format!("maxmemory {}; maxmemory-policy noeviction", estimate / 8 * 9)).unwrap();
        fill(&cache, 0..keys, len);
        let ratio = estimate as f64 / cache.stat("used_memory_rss").unwrap() as f64;
        assert!((0.95..1.05).contains(&ratio), "{ratio} for values of {len}");
    }
}

/// The bytes of the file that are in the page cache.
#[cfg(all(target_os = "linux", not(feature = "portable")))]
fn cached_bytes(path: &Path) -> usize {
    use std::os::fd::AsRawFd;
    let (file, len) = (fs::File::open(path).unwrap(), fs::metadata(path).unwrap().len() as usize);
    let mut pages = vec![0; len.div_ceil(4096)];
    // SAFETY: the mapping is never read, and `pages` has a byte for each of its pages.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), len, libc::PROT_READ, libc::MAP_SHARED, file.as_raw_fd(), 0);
        assert_eq!((libc::mincore(start, len, pages.as_mut_ptr()), libc::munmap(start, len)), (0, 0));
        pages.iter().filter(|&page| page & 1 == 1).count() * libc::sysconf(libc::_SC_PAGESIZE) as usize
    }
}

#[test]
#[cfg(all(target_os = "linux", not(feature = "portable")))]
fn what_has_been_synced_leaves_the_page_cache() {
    // Not in /tmp, which may be a tmpfs: there the page cache is the file.
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let [snapshot, log] = ["dump.rdb", super::LOG].map(|name| directory.path().join(name));
    let open = || logged(directory.path(), &ManualClock::new(), "").build().unwrap();
    let cache = open();
    fill(&cache, 0..30_000, 1000);
    cache.sync_log().and_then(|()| cache.save(&snapshot)).unwrap();
    assert!(cached_bytes(&snapshot) < MIB);
    // The kernel may keep the two ends in folios of 2 MiB.
    crate::support::eventually(|| cached_bytes(&log) < 5 * MIB);
    cache.rewrite_log().unwrap();
    assert!(cached_bytes(&log) < MIB);
    drop(cache);
    let _cache = open();
    assert!(cached_bytes(&log) < 5 * MIB);
}
