//! What the tests share.

pub mod alone;
pub mod resident;
pub mod sealed;
pub mod valkey;

use std::time::Duration;

use kvcache::{Cache, Maintenance, ManualClock};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const HOUR: Duration = Duration::from_secs(3600);

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A cache in which nothing happens unless the test makes it.
pub fn manual(config: &str) -> (Cache, ManualClock) {
    let clock = ManualClock::new();
    let builder = Cache::builder().maintenance(Maintenance::Manual).set("hash-seed", 1).clock(clock.clone());
    (builder.config(config).build().unwrap(), clock)
}

/// Does all the maintenance there is, as a second of idleness would.
pub fn settle(cache: &Cache, clock: &ManualClock) {
    for _ in 0..10 {
        clock.advance(ms(100));
        cache.tick(Duration::MAX).unwrap();
    }
}

/// Waits for something that another thread brings about. The deadline only turns a hang into a failure.
#[track_caller]
pub fn eventually(mut is_so: impl FnMut() -> bool) {
    let started = std::time::Instant::now();
    while !is_so() {
        assert!(started.elapsed().as_secs() < 60, "it never happened");
        std::thread::sleep(ms(5));
    }
}

/// A 20-byte key.
pub fn key(id: usize) -> [u8; 20] {
    let mut key = *b"key:........:padding";
    key[4..12].copy_from_slice(&id.to_le_bytes());
    key
}

/// Writes values of `len` bytes, without a TTL, under the keys of `ids`.
pub fn fill(cache: &Cache, ids: impl IntoIterator<Item = usize>, len: usize) {
    let value = vec![b'v'; len];
    ids.into_iter().for_each(|id| cache.set(key(id), &value, None).unwrap());
}

pub fn count_present(cache: &Cache, ids: impl IntoIterator<Item = usize>) -> usize {
    ids.into_iter().filter(|&id| cache.exists(key(id)).unwrap()).count()
}

pub fn stat(cache: &Cache, name: &str) -> usize {
    cache.stat(name).unwrap() as usize
}
