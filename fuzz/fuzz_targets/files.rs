//! Any bytes, as a snapshot, as a log to inspect, and as a feed.

#![no_main]

use std::fs;
use std::sync::LazyLock;

use kvcache::{Cache, Error};
use tempfile::TempDir;

static CACHES: LazyLock<[Cache; 2]> = LazyLock::new(|| {
    ["no", "yes"].map(|role| Cache::open(&format!("maxmemory 1mb; maintenance manual; replica {role}")).unwrap())
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let ([cache, replica], directory) = (&*CACHES, TempDir::new().unwrap());
    let path = directory.path().join("input");
    // The same bytes as a snapshot that has no checksum, so that changes get as far as the cache.
    let unchecked = [&bytes[..bytes.len().saturating_sub(8)], &[0; 8]].concat();
    for bytes in [bytes, &unchecked] {
        fs::write(&path, bytes).unwrap();
        let (writes, layout) = (cache.stat("writes").unwrap(), kvcache::inspect(&path, |_| {}));
        let is_snapshot = layout.is_ok_and(|layout| layout.snapshot_bytes + layout.ignored_bytes == bytes.len() as u64);
        match cache.load(&path) {
            Ok(_) => assert!(is_snapshot),
            Err(Error::Damaged { offset, .. } | Error::UnsupportedFormat { offset, .. }) => {
                assert!(!is_snapshot && offset <= bytes.len() as u64 && cache.stat("writes").unwrap() == writes);
            }
            Err(error) => panic!("{error}"),
        }
        let ending = replica.follow(bytes).unwrap_err();
        assert!(matches!(ending, Error::FeedEnded(_) | Error::Damaged { .. } | Error::UnsupportedFormat { .. }));
    }
    CACHES.iter().for_each(|cache| cache.validate().unwrap());
});
