//! Files that go both ways between the cache and a real Valkey.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use fastrand::Rng;
use kvcache::{Cache, ManualClock};
use tempfile::tempdir;

use super::{Contents, LOG, assert_same, churn, contents, logged, on, unix};
use crate::support::valkey::Server;
use crate::support::{HOUR, eventually, fill};

impl Server {
    fn strings(&mut self) -> Contents {
        let keys = self.call(&[b"SCAN", b"0", b"COUNT", b"10000000", b"TYPE", b"string"]).split_off(1);
        let entry = |key: Vec<u8>| {
            let deadline = str::from_utf8(&self.call(&[b"PEXPIRETIME", &key])[0][1..]).unwrap().parse().ok().map(unix);
            (key.clone(), (self.call(&[b"GET", &key]).remove(0), deadline))
        };
        keys.into_iter().map(entry).collect()
    }
}

fn assert_accepted_by(tool: &str, file: &Path) {
    let output = Command::new(tool).arg(file).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

#[test]
#[ignore = "needs valkey-server"]
fn valkey_and_its_tools_take_our_snapshots_and_logs() {
    // By the server's clock the short TTLs of the random commands are long over, and the long ones are not.
    let (directory, clock) = (tempdir().unwrap(), super::booted_at(std::time::SystemTime::now() - HOUR / 4));
    let [snapshot, log] = ["dump.rdb", LOG].map(|name| directory.path().join(name));
    let cache = logged(directory.path(), &clock, "maxkeys 3000").build().unwrap();
    cache.save(&snapshot).unwrap();
    assert_accepted_by("valkey-check-rdb", &snapshot);
    assert_accepted_by("valkey-check-aof", &log);
    cache.set("flushed", "value", None).and_then(|()| cache.flush()).unwrap();
    cache.sync_log().unwrap();
    assert!(Server::start(Some(&log)).strings().is_empty());

    churn(&cache, &clock, 5, 20_000, || cache.rewrite_log().unwrap());
    churn(&cache, &clock, 6, 20_000, || {});
    cache.set("", vec![7; 3 << 20], HOUR).unwrap();
    clock.advance(Duration::from_secs(3));
    cache.save(&snapshot).and_then(|()| cache.sync_log()).unwrap();
    let expected = contents(&cache);
    assert!(expected.len() > 500);
    for (tool, file) in [("valkey-check-rdb", &snapshot), ("valkey-check-aof", &log)] {
        assert_accepted_by(tool, file);
        assert_same(&Server::start(Some(file)).strings(), &expected);
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn valkey_takes_a_snapshot_saved_while_the_index_grew() {
    let directory = tempdir().unwrap();
    let (path, cache) = (directory.path().join("dump.rdb"), Cache::open("maxmemory 256mb").unwrap());
    fill(&cache, 0..200_000, 8);
    std::thread::scope(|threads| {
        threads.spawn(|| fill(&cache, 200_000..1_000_000, 8));
        eventually(|| cache.len() > 200_000);
        cache.save(&path).unwrap();
    });
    let keys = Server::start(Some(&path)).call(&[b"DBSIZE"]).remove(0);
    assert!(str::from_utf8(&keys[1..]).unwrap().parse::<usize>().unwrap() > 200_000);
}

#[test]
#[ignore = "needs valkey-server"]
fn we_take_valkeys_snapshots() {
    let (mut server, mut random) = (Server::start(None), Rng::with_seed(7));
    for id in 0..3000 {
        let value = match id % 3 {
            0 => (random.i64(..) >> random.u32(..64)).to_string().into_bytes(),
            1 => (0..random.usize(..300)).map(|_| random.u8(..)).collect(),
            // Compressible, with references of every length and distance.
            _ => (0..random.usize(..200)).flat_map(|_| vec![random.u8(..4); random.usize(..300)]).collect(),
        };
        let (key, ttl) = (id.to_string(), random.u32(3600..).to_string());
        server.call(&[b"SET", key.as_bytes(), &value, b"EX", ttl.as_bytes()][..if random.bool() { 3 } else { 5 }]);
    }
    let others =
        ["HSET hash f v", "HEXPIRE hash 9999 FIELDS 1 f", "RPUSH list a", "ZADD zset 1 a", "XADD stream * f v"];
    for command in others.into_iter().chain(["SAVE"]) {
        assert_ne!(server.call(&command.split(' ').map(str::as_bytes).collect::<Vec<_>>())[0][0], b'-');
    }
    let cache = on(&ManualClock::new(), "").build().unwrap();
    let report = cache.load(server.directory.path().join("dump.rdb")).unwrap();
    assert_eq!((report.loaded, report.other_type), (3000, 4));
    assert_same(&contents(&cache), &server.strings());
}
