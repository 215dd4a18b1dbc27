//! Files that kvcache did not write, and files that another cache has.

use std::fs;
use std::path::Path;

use kvcache::{Cache, Error, ManualClock};
use tempfile::tempdir;

use super::{LOG, News, logged, names_in, on, snapshot_of};
use crate::support::{count_present, fill, key};

const DUMP: &str = "dump.rdb";
const FUNCTION: &[u8] = b"\xf5\x0e#!lua name=lib";

/// A server's snapshot with `extra` and so many keys of 100 bytes.
fn servers_dump(keys: usize, extra: &[u8]) -> Vec<u8> {
    let entries: Vec<_> = (0..keys).flat_map(|id| [b"\0\x14", &key(id)[..], b"\x40\x64", &[7; 100]].concat()).collect();
    snapshot_of(&[b"\xfa\x09redis-ver\x058.8.0", extra, &entries])
}

fn open(directory: &Path, settings: &str) -> kvcache::Result<Cache> {
    on(&ManualClock::new(), settings).set("dir", directory.display()).build()
}

#[test]
fn a_servers_file_that_would_be_replaced_by_less_is_refused_and_nothing_is_left_behind() {
    let cases = [
        (servers_dump(30_000, b""), "maxmemory 2mb", "do not fit"),
        (servers_dump(10, b""), "maxkeys 9", "1 of its keys do not fit"),
        (servers_dump(1, &[&b"\0\x01k\x80\0\x08\0\0"[..], &[0; 1 << 19]].concat()), "maxmemory 1mb", "do not fit"),
        (servers_dump(10, FUNCTION), "", "functions"),
        (servers_dump(0, b"\xf7\x81moduleid\x02\x02\0"), "", "modules' data"),
    ];
    let uses = [(DUMP, "dbfilename dump.rdb"), (DUMP, "dbfilename dump.rdb; appendonly yes"), (LOG, "appendonly yes")];
    for ((dump, limit, reason), (name, files)) in cases.iter().flat_map(|case| uses.map(|files| (case, files))) {
        let directory = tempdir().unwrap();
        fs::write(directory.path().join(name), dump).unwrap();
        let message = open(directory.path(), &format!("{limit}; {files}")).unwrap_err().to_string();
        assert!(message.contains(reason) && message.contains("`load` this file"), "{message}");
        assert!(fs::read(directory.path().join(name)).unwrap() == *dump);
        assert_eq!(names_in(directory.path()), [name]);
    }
}

#[test]
fn a_servers_dump_beside_an_existing_log_is_refused_unless_it_is_empty() {
    let directory = tempdir().unwrap();
    let (path, both) = (directory.path().join(DUMP), "appendonly yes; dbfilename dump.rdb");
    drop(open(directory.path(), "appendonly yes").unwrap());
    for dump in [servers_dump(10, b""), servers_dump(0, FUNCTION), b"somebody's notes".to_vec()] {
        fs::write(&path, &dump).unwrap();
        assert!(open(directory.path(), both).unwrap_err().to_string().contains(DUMP));
        assert_eq!(fs::read(&path).unwrap(), dump);
    }
    fs::write(&path, servers_dump(0, b"")).unwrap();
    open(directory.path(), both).unwrap();
}

#[test]
fn a_servers_dump_that_fits_starts_a_log_that_opens_again_after_a_crash() {
    let (directory, after_crash, both) =
        (tempdir().unwrap(), tempdir().unwrap(), "appendonly yes; dbfilename dump.rdb");
    fs::write(directory.path().join(DUMP), servers_dump(10, b"")).unwrap();
    let _cache = open(directory.path(), both).unwrap();
    for name in names_in(directory.path()) {
        fs::copy(directory.path().join(&name), after_crash.path().join(&name)).unwrap();
    }
    assert_eq!(count_present(&open(after_crash.path(), both).unwrap(), 0..10), 10);
}

#[test]
fn a_servers_dump_is_kept_if_keys_were_evicted_before_it_is_first_replaced() {
    for (more_keys, expected) in [(0, &[DUMP][..]), (5, &[DUMP, "dump.rdb.original-1"])] {
        let (directory, dump) = (tempdir().unwrap(), servers_dump(10, b""));
        fs::write(directory.path().join(DUMP), &dump).unwrap();
        for _ in 0..2 {
            fill(&open(directory.path(), "dbfilename dump.rdb; maxkeys 10").unwrap(), 10..10 + more_keys, 1);
        }
        assert_eq!(names_in(directory.path()), expected);
        assert!(expected[1..].iter().all(|name| fs::read(directory.path().join(name)).unwrap() == dump));
    }
}

#[test]
fn a_dump_that_arrives_while_the_cache_is_open_is_not_replaced() {
    let (directory, news, dump) = (tempdir().unwrap(), News::default(), servers_dump(10, b""));
    let builder = Cache::builder().set("dbfilename", directory.path().join(DUMP).display());
    let cache = news.of(builder).build().unwrap();
    fs::write(directory.path().join(DUMP), &dump).unwrap();
    drop(cache);
    assert_eq!(fs::read(directory.path().join(DUMP)).unwrap(), dump);
    assert!(news.text().contains("another program has put a file there"));
}

#[test]
fn one_cache_at_a_time_has_a_dbfilename() {
    let directory = tempdir().unwrap();
    let open = || open(directory.path(), "dbfilename dump.rdb");
    let first = open().unwrap();
    fill(&first, 0..10, 1);
    for _ in 0..2 {
        assert!(matches!(open(), Err(Error::LogInUse(path)) if path.ends_with(DUMP)));
        first.save(directory.path().join(DUMP)).unwrap();
    }
    // A value that is still held keeps the cache's memory, and not its files.
    let _held = first.get_owned(key(0)).unwrap();
    drop(first);
    assert_eq!(names_in(directory.path()), [DUMP]);
    assert_eq!(open().unwrap().len(), 10);
}

#[test]
fn a_servers_log_is_refused_with_the_way_to_migrate() {
    let directory = tempdir().unwrap();
    let servers = directory.path().join("appendonlydir");
    let files: [(&str, &[u8]); _] = [
        ("appendonly.aof.manifest", b"file appendonly.aof.1.incr.aof seq 1 type i\n"),
        ("appendonly.aof.1.incr.aof", b""),
        ("appendonly.aof.1.base.aof", b"*2\r\n$6\r\nSELECT\r\n$1\r\n0\r\n"),
    ];
    let assert_refused = |error: Error| {
        assert!(
            matches!(&error, Error::UnsupportedFormat { message, .. } if message.contains("--rdb FILE")),
            "{error}"
        );
    };
    fs::create_dir(&servers).unwrap();
    for (name, bytes) in files {
        fs::write(servers.join(name), bytes).unwrap();
        assert_refused(kvcache::inspect(servers.join(name), |_| {}).unwrap_err());
    }
    for path in [directory.path(), &servers] {
        assert_refused(kvcache::inspect(path, |_| {}).unwrap_err());
        for settings in ["appendonly yes", "dbfilename dump.rdb", "appendonly yes; appendfilename other"] {
            assert_refused(open(path, settings).unwrap_err());
        }
    }
    assert_eq!((names_in(directory.path()).len(), names_in(&servers).len()), (1, 3));

    // A cache that has a log of its own there goes on with it.
    let (elsewhere, news, clock) = (tempdir().unwrap(), News::default(), ManualClock::new());
    fill(&logged(elsewhere.path(), &clock, "").build().unwrap(), 0..10, 1);
    fs::copy(elsewhere.path().join(LOG), directory.path().join(LOG)).unwrap();
    assert_eq!(news.of(logged(directory.path(), &clock, "")).build().unwrap().len(), 10);
    assert!(news.text().contains("appendonly.aof.manifest"));
}

#[test]
fn bytes_after_a_snapshots_checksum_are_ignored_as_servers_ignore_them() {
    let directory = tempdir().unwrap();
    let path = directory.path().join(DUMP);
    for extra in [&b"\n"[..], &[0; 512], b"5f3a0c1d9e8b7a6f5e4d3c2b1a0f9e8d7c6b5a49", b"# a note", b"*"] {
        fs::write(&path, [&servers_dump(10, b"")[..], extra].concat()).unwrap();
        let (news, layout) = (News::default(), kvcache::inspect(&path, |_| {}).unwrap());
        assert_eq!((layout.ignored_bytes, layout.torn_bytes), (extra.len() as u64, 0));
        assert_eq!(news.of(Cache::builder()).build().unwrap().load(&path).unwrap().loaded, 10);
        assert!(news.text().contains(&format!("{} bytes after", extra.len())));
        assert_eq!(open(directory.path(), "dbfilename dump.rdb").unwrap().len(), 10);
    }
}
