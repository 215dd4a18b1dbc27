//! What the tests share.

mod cluster;
mod race;
mod relay;
mod server;
mod system;

use std::thread::sleep;
use std::time::{Duration, Instant};

pub use cluster::Cluster;
use kvcache::{Error, NearCache, RemoteFault, Result};
pub use race::race;
pub use relay::Relay;
pub use server::{Server, free_port, signal};
pub use system::{point, step_wall_clock};

pub const HOUR: Duration = Duration::from_secs(3600);

/// So that a busy machine causes neither a timeout nor a lease to run out.
pub const PATIENT: &str = "near-timeout 20000; near-max-staleness 60000";

pub fn open(url: &str) -> NearCache {
    NearCache::open(url, PATIENT).unwrap()
}

pub fn text(near: &NearCache, key: &str) -> Result<Option<String>> {
    Ok(near.get(key)?.map(|value| String::from_utf8(value.to_vec()).unwrap()))
}

pub fn has(near: &NearCache, key: &str, value: &str) -> bool {
    text(near, key).is_ok_and(|found| found.as_deref() == Some(value))
}

pub fn many(near: &NearCache, keys: &[impl AsRef<[u8]>]) -> Vec<Result<Option<String>>> {
    let mut values = Vec::new();
    let visit = |position, value: Result<Option<&[u8]>>| {
        assert_eq!(position, values.len());
        values.push(value.map(|value| value.map(|value| String::from_utf8(value.to_vec()).unwrap())));
    };
    near.get_many(keys, visit).unwrap();
    values
}

pub fn stat(near: &NearCache, name: &str) -> u64 {
    near.stat(name).unwrap()
}

/// Makes a round trip to a single server, and so waits for every invalidation that it has sent.
pub fn catch_up(near: &NearCache) {
    assert_eq!(text(near, &format!("no such key {}", stat(near, "near_fetches"))), Ok(None));
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(30), "gave up waiting until {what}");
        sleep(Duration::from_millis(5));
    }
}

/// Checks that `result` is this fault, with these words in its message.
#[track_caller]
pub fn fails<T: std::fmt::Debug>(result: Result<T>, fault: RemoteFault, words: &str) -> Error {
    let error = result.unwrap_err();
    assert!(error.remote_fault() == Some(fault) && error.to_string().contains(words), "{error:?}");
    error
}
