//! Files that real servers wrote, and files that this library once wrote.

use std::fs;

use kvcache::Record;
use serde_json::Value;

use super::{Contents, LOG, assert_same, booted_at, contents, fixture, logged, on, unix};
use crate::support::{eventually, stat};

fn unhex(text: &Value) -> Vec<u8> {
    let pairs = text.as_str().unwrap().as_bytes().chunks(2);
    pairs.map(|pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap()).collect()
}

#[test]
fn every_servers_file_loads_as_that_server_reported_it() {
    let paths = fs::read_dir(fixture("servers")).unwrap().map(|entry| entry.unwrap().path());
    let snapshots: Vec<_> = paths.filter(|path| path.extension().unwrap() == "rdb").collect();
    assert_eq!(snapshots.len(), 13);
    for path in snapshots {
        let listing: Value = serde_json::from_slice(&fs::read(path.with_extension("json")).unwrap()).unwrap();
        let [strings, others] = ["strings", "other_keys"].map(|name| listing[name].as_array().unwrap());
        let now = listing["saved_at_ms"].as_u64().unwrap() + 60_000;
        for database in [0, 1, 15, 7] {
            let here = || strings.iter().filter(|string| string["db"] == database);
            let alive = here().filter(|string| string["deadline_ms"].as_u64().is_none_or(|deadline| deadline >= now));
            let entry = |string: &Value| (unhex(&string["value_hex"]), string["deadline_ms"].as_u64().map(unix));
            let expected: Contents = alive.map(|string| (unhex(&string["key_hex"]), entry(string))).collect();
            let other_type = others.iter().filter(|other| other["db"] == database).count();

            let cache = on(&booted_at(unix(now)), "maxmemory 4mb").build().unwrap();
            let report = cache.load_database(&path, database).unwrap();
            assert_same(&contents(&cache), &expected);
            let elsewhere = strings.len() + others.len() - here().count() - other_type;
            assert_eq!(
                [report.loaded, report.dead, report.other_type, report.other_database].map(|count| count as usize),
                [expected.len(), here().count() - expected.len(), other_type, elsewhere],
                "{}",
                path.display()
            );
        }
        let mut keys = 0;
        let layout = kvcache::inspect(&path, |_: Record<'_>| keys += 1).unwrap();
        assert_eq!((layout.header.as_str(), keys), (listing["header"].as_str().unwrap(), strings.len() + others.len()));
    }
}

/// When the files of version 0.1 are opened, and the deadline of their keys that last.
const OPENED_MS: u64 = 1_800_000_000_000;
const FAR_MS: u64 = 4_102_444_800_000;

fn snapshot_contents() -> Contents {
    let entries: [(&[u8], Vec<u8>, _); _] = [
        (b"", b"empty key".to_vec(), None),
        (b"empty", Vec::new(), None),
        (b"binary\0\xff\r\n", (0..=255).collect(), Some(unix(FAR_MS))),
        (b"large", vec![b'L'; 20_000], None),
        (b"number", b"42".to_vec(), Some(unix(FAR_MS + 1))),
    ];
    entries.into_iter().map(|(key, value, deadline)| (key.to_vec(), (value, deadline))).collect()
}

#[test]
fn the_snapshot_of_version_0_1_loads() {
    let cache = on(&booted_at(unix(OPENED_MS)), "").build().unwrap();
    assert_eq!(cache.load(fixture("kvcache-0.1.rdb")).unwrap().dead, 1);
    assert_same(&contents(&cache), &snapshot_contents());
}

#[test]
fn the_log_of_version_0_1_opens() {
    let directory = tempfile::tempdir().unwrap();
    fs::copy(fixture("kvcache-0.1.aof"), directory.path().join(LOG)).unwrap();
    let cache = logged(directory.path(), &booted_at(unix(OPENED_MS)), "").build().unwrap();
    let mut expected = snapshot_contents();
    expected.insert(b"persisted".to_vec(), (b"kept".to_vec(), None));
    assert_same(&contents(&cache), &expected);
}

#[test]
fn a_log_of_version_1_is_strict_about_its_tail_until_it_has_been_rewritten_in_version_2() {
    let directory = tempfile::tempdir().unwrap();
    let (path, open) =
        (directory.path().join(LOG), || logged(directory.path(), &booted_at(unix(OPENED_MS)), "").build());
    let garble = |log: &[u8]| fs::write(&path, [log, b"garbage"].concat()).unwrap();
    garble(&fs::read(fixture("kvcache-0.1.aof")).unwrap());
    assert!(matches!(open(), Err(kvcache::Error::Damaged { .. })));

    fs::copy(fixture("kvcache-0.1.aof"), &path).unwrap();
    let cache = open().unwrap();
    eventually(|| stat(&cache, "aof_rewrites") == 1);
    let expected = contents(&cache);
    drop(cache);
    garble(&fs::read(&path).unwrap());
    assert_same(&contents(&open().unwrap()), &expected);
}

#[test]
fn the_log_of_version_2_opens() {
    let directory = tempfile::tempdir().unwrap();
    fs::copy(fixture("kvcache-log-2.aof"), directory.path().join(LOG)).unwrap();
    let cache = logged(directory.path(), &booted_at(unix(OPENED_MS)), "").build().unwrap();
    let mut expected = snapshot_contents();
    expected.insert(b"persisted".to_vec(), (b"kept".to_vec(), None));
    expected.insert(b"grown".to_vec(), ([&[b'a'; 200][..], b"bcd"].concat(), Some(unix(FAR_MS))));
    assert_same(&contents(&cache), &expected);
}
