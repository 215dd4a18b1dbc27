//! The readers on mangled files: a seeded sample of what `fuzz/` does at length.

use std::fs;

use fastrand::Rng;
use kvcache::{Cache, Error};

use super::fixture;

fn mangle(bytes: &mut Vec<u8>, random: &mut Rng) {
    const TELLING: [u8; 12] = [0, 1, 0x3f, 0x7f, 0x80, 0x81, 0xc0, 0xc3, 0xf3, 0xf7, 0xfc, 0xff];
    for _ in 0..random.u8(1..4) {
        let (at, from) = (random.usize(..bytes.len()), random.usize(..bytes.len()));
        let end = bytes.len().min(from + random.usize(..40));
        match random.u8(..5) {
            0 => bytes[at] = random.u8(..),
            1 => bytes[at] = random.choice(TELLING).unwrap(),
            2 => bytes[at] = random.u8(..30),
            3 => drop(bytes.splice(at..at, bytes[from..end].to_vec())),
            _ => drop(bytes.drain(from..end)),
        }
    }
}

#[test]
fn mangled_files_and_feeds_are_read_or_refused_within_the_limit() {
    let (file, mut random) = (tempfile::NamedTempFile::new().unwrap(), Rng::with_seed(8));
    let [cache, replica] = ["no", "yes"].map(|role| Cache::open(&format!("maxmemory 1mb; replica {role}")).unwrap());
    let mut accepted = 0;
    for name in [
        "servers/redis-8.8-newtypes.rdb",
        "servers/redis-8.8-mixed.rdb",
        "servers/valkey-9.1-mixed.rdb",
        "kvcache-0.1.aof",
        "kvcache-log-2.aof",
    ] {
        let mut original = fs::read(fixture(name)).unwrap();
        // Without its checksum, much of the damage gets as far as the cache.
        let end = kvcache::inspect(fixture(name), |_| {}).unwrap().snapshot_bytes as usize;
        original[end - 8..end].fill(0);
        for _ in 0..1000 {
            let mut bytes = original.clone();
            mangle(&mut bytes, &mut random);
            fs::write(&file, &bytes).unwrap();
            let restored = || cache.stat("restored_changes").unwrap();
            let (before, layout) = (restored(), kvcache::inspect(&file, |_| {}));
            let is_snapshot =
                layout.is_ok_and(|layout| layout.snapshot_bytes + layout.ignored_bytes == bytes.len() as u64);
            match cache.load(&file) {
                Ok(_) => assert!(is_snapshot),
                Err(Error::Damaged { offset, .. } | Error::UnsupportedFormat { offset, .. }) => {
                    assert!(!is_snapshot && offset <= bytes.len() as u64 && restored() == before);
                }
                Err(error) => panic!("{error}"),
            }
            accepted += usize::from(is_snapshot);
            let ending = replica.follow(&bytes[..]).unwrap_err();
            assert!(matches!(ending, Error::FeedEnded(_) | Error::Damaged { .. } | Error::UnsupportedFormat { .. }));
        }
    }
    assert!(accepted > 100);
    assert!([cache, replica].iter().all(|cache| cache.stat("used_memory_rss").unwrap() <= 1 << 20));
}
