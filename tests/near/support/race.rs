//! Two near caches and an outside writer, at work on the same keys while something goes wrong.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use kvcache::{Condition, Error, ExpireIf, NearCache, RemoteFault};

use super::{Cluster, HOUR, Server, eventually, many, stat, text};

/// Runs `trouble` amid reads and writes. Afterwards both caches must come to agree with `nodes`, from their copies.
pub fn race(nodes: &[Server], config: &str, trouble: impl FnOnce()) {
    let caches = [0, 1].map(|_| NearCache::open(&nodes[0].url(), config).unwrap());
    let keys: Vec<_> = (0..48).map(|key| format!("{}{key}", Cluster::TAGS[key % 3])).collect();
    let (keys, is_over) = (&keys, &AtomicBool::new(false));
    let wait_for_traffic = || {
        let figures =
            || caches.iter().flat_map(|near| ["near_invalidations", "keyspace_hits"].map(|name| stat(near, name)));
        let before: Vec<_> = figures().collect();
        eventually("both caches are busy", || figures().zip(&before).all(|(now, before)| now > before + 50));
    };
    thread::scope(|scope| {
        let _stop = Stop(is_over);
        for (seed, near) in (0..4).zip(caches.iter().cycle()) {
            scope.spawn(move || work(near, keys, seed, is_over));
        }
        scope.spawn(move || {
            let mut random = fastrand::Rng::with_seed(9);
            while !is_over.load(Relaxed) {
                let command = format!("SET {} outside-{}", keys[random.usize(..keys.len())], random.u32(..));
                nodes.iter().any(|node| node.try_run::<()>(&command).is_ok());
            }
        });
        wait_for_traffic();
        trouble();
        wait_for_traffic();
    });
    for near in &caches {
        eventually("the cache agrees with the servers", || {
            let truth: Vec<_> = keys.iter().map(|key| Ok(Cluster::run_on(nodes, &format!("GET {key}")))).collect();
            let hits = stat(near, "keyspace_hits");
            many(near, keys) == truth && stat(near, "keyspace_hits") == hits + keys.len() as u64
        });
    }
}

/// Stops the threads even if the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn work(near: &NearCache, keys: &[String], seed: u64, is_over: &AtomicBool) {
    let mut random = fastrand::Rng::with_seed(seed);
    while !is_over.load(Relaxed) {
        let key = &keys[random.usize(..keys.len())];
        let result = match random.u8(..30) {
            0 => near.set(key, format!("{seed}-{}", random.u32(..)), None),
            1 => near.delete(key).map(drop),
            2 => near.get_del(key).map(drop),
            3 => near.set_if(key, "new", HOUR, Condition::Absent).map(drop),
            4 => near.expire(key, HOUR, ExpireIf::NX).map(drop),
            5 => many(near, keys).into_iter().try_for_each(|value| value.map(drop)),
            _ => text(near, key).map(drop),
        };
        if let Err(error) = result {
            let is_outage = matches!(error.remote_fault(), Some(RemoteFault::Unavailable | RemoteFault::Timeout));
            assert!(is_outage || matches!(error, Error::OutcomeUnknown(_)), "{error:?}");
            thread::sleep(std::time::Duration::from_millis(1));
        }
    }
}
