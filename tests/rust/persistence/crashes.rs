//! A process that is killed, or whose files may not grow.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use fastrand::Rng;
use kvcache::{Cache, Error, ManualClock};
use tempfile::tempdir;

use super::{assert_same, contents, logged};
use crate::support::resident::in_own_process;
use crate::support::{count_present, eventually, fill};

const WRITERS: usize = 3;
const BALLAST: usize = 2000;
/// Tells the victim its directory, and the step at which each writer goes on.
const ORDERS: &str = "KVCACHE_TEST_VICTIM";

fn open(directory: &Path) -> Cache {
    Cache::builder().config("appendonly yes; appendfsync always").set("dir", directory.display()).build().unwrap()
}

/// What a writer does at a step: a key of its own, and a value or a deletion.
fn change(writer: usize, step: u64) -> (Vec<u8>, Option<Vec<u8>>) {
    let mut random = Rng::with_seed(step * 10 + writer as u64);
    let key = format!("{writer}:{}", random.u8(..30));
    let repeats = if random.u8(..50) == 0 { 200_000 } else { random.usize(1..40) };
    (key.into(), (random.u8(..5) > 0).then(|| step.to_string().repeat(repeats).into()))
}

fn write_until_killed(orders: &str) {
    let (directory, steps) = orders.split_once('\n').unwrap();
    let cache = &open(directory.as_ref());
    thread::scope(|threads| {
        for (writer, first) in steps.split(' ').enumerate() {
            threads.spawn(move || {
                for step in first.parse().unwrap().. {
                    match change(writer, step) {
                        (key, Some(value)) => cache.set(key, value, None).unwrap(),
                        (key, None) => drop(cache.delete(key).unwrap()),
                    }
                    println!("\nacknowledged {writer}");
                }
            });
        }
        while cache.rewrite_log().is_ok() {}
        std::process::exit(1);
    });
}

fn kill_and_recover(rounds: u32) {
    if let Ok(orders) = env::var(ORDERS) {
        return write_until_killed(&orders);
    }
    let (directory, mut random) = (tempdir().unwrap(), Rng::with_seed(9));
    fill(&logged(directory.path(), &ManualClock::new(), "").build().unwrap(), 0..BALLAST, 100);
    let (mut steps, mut model, mut killed_rewrites) = ([0_u64; WRITERS], BTreeMap::new(), 0);
    for _ in 0..rounds {
        let mut victim = Command::new(env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap(), "--include-ignored", "--nocapture"])
            .env(ORDERS, format!("{}\n{}", directory.path().display(), steps.map(|step| step.to_string()).join(" ")))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(victim.stdout.take().unwrap()).lines().map(Result::unwrap);
        let acknowledged = lines.filter_map(|line| line.strip_prefix("acknowledged ")?.parse::<usize>().ok());
        let last = random.usize(..60);
        for (count, writer) in acknowledged.enumerate() {
            let (key, value) = change(writer, steps[writer]);
            model.insert(key, value);
            steps[writer] += 1;
            if count == last {
                thread::sleep(std::time::Duration::from_micros(random.u64(..2000)));
                victim.kill().unwrap();
            }
        }
        assert_eq!(victim.wait().unwrap().signal(), Some(libc::SIGKILL));
        killed_rewrites += u32::from(fs::read_dir(&directory).unwrap().count() > 1);

        let cache = open(directory.path());
        assert_eq!((count_present(&cache, 0..BALLAST), fs::read_dir(&directory).unwrap().count()), (BALLAST, 1));
        let in_flight: Vec<_> = (0..WRITERS).map(|writer| change(writer, steps[writer])).collect();
        for (key, value) in &mut model {
            let found = cache.get(key).unwrap().map(|found| found.to_vec());
            assert!(found == *value || in_flight.contains(&(key.clone(), found.clone())), "{}", key.escape_ascii());
            *value = found;
        }
    }
    assert!(killed_rewrites > 0, "no kill came during a rewrite");
}

#[test]
fn kills_lose_no_acknowledged_write() {
    kill_and_recover(12);
}

#[test]
#[ignore = "takes long"]
fn two_hundred_kills_lose_no_acknowledged_write() {
    kill_and_recover(200);
}

/// Makes writes past `bytes` fail, as a full disk does. One that reached the kernel would kill the process, with SIGXFSZ.
fn limit_files_to(bytes: u64) {
    let limit = libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` is readable.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
}

#[test]
fn a_log_that_may_not_grow_rewrites_itself_for_as_long_as_its_keys_fit() {
    in_own_process(|| {
        let directory = tempdir().unwrap();
        let open = || logged(directory.path(), &ManualClock::new(), "").build();
        limit_files_to(10);
        assert!(matches!(open(), Err(Error::Io { .. })) && fs::read_dir(&directory).unwrap().count() == 0);

        limit_files_to(300_000);
        let (cache, mut random) = (open().unwrap(), Rng::with_seed(1));
        for _ in 0..10_000 {
            let (key, value) = ([random.u8(..100)], vec![random.u8(..); random.usize(..1000)]);
            eventually(|| cache.set(key, &value, None).is_ok());
        }
        eventually(|| cache.sync_log().is_ok());
        assert!(cache.stat("aof_rewrites").unwrap() > 0);
        let expected = contents(&cache);
        drop(cache);
        assert_same(&contents(&open().unwrap()), &expected);
    });
}

#[test]
fn writes_past_the_limit_on_file_size_are_errors_and_leave_good_files() {
    in_own_process(|| {
        let directory = tempdir().unwrap();
        let (cache, snapshot) = (open(directory.path()), directory.path().join("dump.rdb"));
        fill(&cache, 0..10, 1000);
        cache.save(&snapshot).unwrap();
        let last_good = fs::read(&snapshot).unwrap();

        limit_files_to(20_000);
        assert!(matches!(cache.set("straddles", [1; 15_000], None), Err(Error::OutcomeUnknown(_))));
        assert!(matches!(cache.set("refused", "value", None), Err(Error::LogUnavailable(_))));
        assert!(matches!(cache.save(&snapshot), Err(Error::Io { .. })) && cache.rewrite_log().is_err());
        assert_eq!((fs::read(&snapshot).unwrap(), fs::read_dir(&directory).unwrap().count()), (last_good, 2));

        limit_files_to(libc::RLIM_INFINITY);
        eventually(|| cache.set("after", "value", None).is_ok());
        let expected = contents(&cache);
        drop(cache);
        assert_same(&contents(&open(directory.path())), &expected);
    });
}
