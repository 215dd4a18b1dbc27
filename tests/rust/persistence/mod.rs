//! Snapshots, the append-only log and replicas. The tests that need a failing disk are in `src/features/persist`.

mod appends;
mod crashes;
mod fixtures;
mod foreign_files;
mod histories;
mod log;
mod mutations;
mod replicas;
mod schedule;
mod servers;
mod snapshots;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use kvcache::{Builder, Cache, Clock, Condition, ExpireIf, Expiry, ManualClock, Ttl};

const LOG: &str = "appendonly.aof";

/// Each live key's value and deadline.
type Contents = BTreeMap<Vec<u8>, (Vec<u8>, Option<SystemTime>)>;

fn contents(cache: &Cache) -> Contents {
    let (mut contents, mut cursor) = (Contents::new(), 0);
    loop {
        let page = cache.scan(cursor, None, 1000).unwrap();
        for &key in page.keys() {
            let deadline = if let Ttl::Expires(at) = cache.expire_time(key).unwrap() { Some(at) } else { None };
            contents.extend(cache.get(key).unwrap().map(|value| (key.to_vec(), (value.to_vec(), deadline))));
        }
        cursor = page.cursor();
        if cursor == 0 {
            return contents;
        }
    }
}

/// Unlike `assert_eq!`, it shows only a key that differs.
#[track_caller]
fn assert_same(actual: &Contents, expected: &Contents) {
    let show = |entry: Option<&(Vec<u8>, _)>| entry.map(|(value, deadline)| (value.len(), *deadline));
    if let Some(key) = actual.keys().chain(expected.keys()).find(|&key| actual.get(key) != expected.get(key)) {
        panic!("\"{}\" is {:?}, not {:?}", key.escape_ascii(), show(actual.get(key)), show(expected.get(key)));
    }
}

fn unix(ms: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(ms)
}

/// The clock of a machine that has just started, at this wall time.
fn booted_at(wall: SystemTime) -> ManualClock {
    let clock = ManualClock::new();
    clock.set_wall_time(wall);
    clock
}

fn rebooted(clock: &ManualClock, downtime: Duration) -> ManualClock {
    booted_at(unix(clock.unix_ms().cast_unsigned()) + downtime)
}

fn on(clock: &ManualClock, settings: &str) -> Builder {
    Cache::builder().config("maintenance manual").clock(clock.clone()).config(settings)
}

fn logged(directory: &Path, clock: &ManualClock, settings: &str) -> Builder {
    on(clock, settings).set("appendonly", "yes").set("dir", directory.display())
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// A snapshot of these records, without a checksum.
fn snapshot_of(records: &[&[u8]]) -> Vec<u8> {
    [b"REDIS0010".as_slice(), &records.concat(), b"\xff\0\0\0\0\0\0\0\0"].concat()
}

fn names_in(directory: &Path) -> Vec<String> {
    let names = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    std::collections::BTreeSet::from_iter(names).into_iter().collect()
}

/// What a cache has told its log callback.
#[derive(Clone, Default)]
struct News(Arc<Mutex<String>>);

impl News {
    fn of(&self, builder: Builder) -> Builder {
        let news = self.clone();
        builder.log(move |line| news.0.lock().unwrap().push_str(line))
    }

    fn text(&self) -> String {
        self.0.lock().unwrap().clone()
    }
}

/// Runs one of all the commands that change something, on one of so many keys.
fn random_command(cache: &Cache, random: &mut Rng, keys: u32) {
    let [key, other] = [(); 2].map(|()| format!("key\r\n{}", random.u32(..keys)));
    let ttl = Duration::from_millis(if random.bool() { random.u64(1..2000) } else { 3_600_000 });
    let expiry = random.choice([Expiry::Never, Expiry::Keep, Expiry::After(ttl)]).unwrap();
    let most = if random.u8(..200) == 0 { 40_000 } else { 500 };
    let value = vec![random.u8(..); random.usize(..most)];
    let result = match random.u32(..20_000) {
        0 => cache.flush(),
        1..9000 => cache.set(&key, value, expiry),
        9000..10_000 => cache.set_if(&key, value, expiry, Condition::Absent).map(drop),
        10_000..11_000 => cache.append(&key, b"\0tail\0").map(drop),
        11_000..12_000 => cache.incr_by_expiring(format!("count{}", random.u8(..20)), 1, expiry).map(drop),
        12_000..14_000 => cache.expire(&key, ttl, ExpireIf::ALWAYS).map(drop),
        14_000..15_000 => cache.persist(&key).map(drop),
        15_000..16_000 => cache.get_ex(&key, expiry).map(drop),
        16_000..17_000 => cache.rename(&key, other).map(drop),
        17_000..18_000 => cache.delete(&key).map(drop),
        18_000..18_500 => cache.get_del(&key).map(drop),
        18_500..19_000 => cache.expire(&key, UNIX_EPOCH, ExpireIf::ALWAYS).map(drop),
        _ => cache.get(&key).map(drop),
    };
    result.unwrap();
}

/// Two threads run random commands while time passes, and `meanwhile` runs over and over.
fn churn(cache: &Cache, clock: &ManualClock, seed: u64, commands: u32, mut meanwhile: impl FnMut()) {
    std::thread::scope(|threads| {
        let writers = [0, 1].map(|writer| {
            threads.spawn(move || {
                let mut random = Rng::with_seed(2 * seed + writer);
                for command in 0..commands / 2 {
                    random_command(cache, &mut random, 20_000);
                    if command % 100 == 0 {
                        clock.advance(Duration::from_millis(20));
                        cache.tick(Duration::from_micros(100)).unwrap();
                    }
                }
            })
        });
        while !writers.iter().all(|writer| writer.is_finished()) {
            meanwhile();
            std::thread::sleep(Duration::from_millis(1));
        }
    });
}
