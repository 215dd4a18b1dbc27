//! Entries that are written now and read later, in a cache that look-aside traffic keeps busy.
//! The default policy may lose two points more of them than LRU does, and may miss no more in all.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use kvcache::Cache;

use crate::support::*;

const ZIPF_KEYS: f64 = 135_000.0;
/// Enough to fill the cache. Whatever is read later starts only then, when nothing is known about it.
const WARMING_REQUESTS: usize = 100_000;

#[derive(Clone, Copy, Debug)]
enum Reading {
    GetDel,
    GetThenDelete,
    /// Released without a look, as a lock is.
    Delete,
    /// By a thread that writes nothing else.
    GetDelOnAnotherThread,
    /// This many times, with the same wait before each.
    Get(usize),
}

#[derive(Clone, Copy, Debug)]
enum Filling {
    AtOnce,
    /// After this many misses.
    InBatches(usize),
    OnAnotherThread,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    requests: usize,
    /// One is written in this many requests.
    every: usize,
    len: usize,
    /// Writing stops for this many requests, after each so many. 0 is never.
    pause: usize,
    /// The requests before it is read, at the least and at the most.
    wait: (usize, usize),
    reading: Reading,
    read_percent: usize,
    ttl: Option<Duration>,
    filling: Filling,
    /// Of the requests for look-aside keys, those that write the key unasked.
    write_through_percent: usize,
    keys_are_hashes: bool,
    sizes_vary: bool,
    /// Keys that nobody reads, loaded after the warming.
    bulk_before: usize,
    /// And with each request from then on.
    bulk_beside: usize,
}

const TOKENS: Case = Case {
    requests: 200_000,
    every: 1,
    len: 200,
    pause: 0,
    wait: (4000, 4000),
    reading: Reading::GetDel,
    read_percent: 100,
    ttl: None,
    filling: Filling::AtOnce,
    write_through_percent: 0,
    keys_are_hashes: false,
    sizes_vary: false,
    bulk_before: 0,
    bulk_beside: 0,
};
const LOCKS: Case = Case { every: 20, wait: (2000, 2000), reading: Reading::GetThenDelete, ..TOKENS };
const SESSIONS: Case = Case { every: 20, wait: (13_500, 13_500), reading: Reading::Get(1), ..TOKENS };
const UPLOADS: Case = Case { every: 2000, len: 50_000, wait: (6000, 6000), ..SESSIONS };
const CASES: [Case; 4] = [TOKENS, LOCKS, SESSIONS, UPLOADS];

#[derive(Debug, Default)]
struct Outcome {
    reads: usize,
    lost: usize,
    other_misses: usize,
}

impl Outcome {
    fn misses(&self) -> usize {
        self.lost + self.other_misses
    }
}

fn on_another_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

impl Case {
    fn key(&self, prefix: &str, id: usize) -> String {
        let mut random = Rng::with_seed(id as u64 * 256 + u64::from(prefix.as_bytes()[0]));
        if self.keys_are_hashes { format!("{:032x}", random.u128(..)) } else { format!("{prefix}:{id:015}") }
    }

    /// If sizes vary they have a heavy tail, and about the same mean.
    fn set(&self, cache: &Cache, prefix: &str, id: usize, len: usize, ttl: Option<Duration>) {
        static ZEROS: [u8; 100_000] = [0; _];
        let factor = if self.sizes_vary { 0.4 * Rng::with_seed(id as u64).f64().max(1e-3).powf(-0.6) } else { 1.0 };
        cache.set(self.key(prefix, id), &ZEROS[..ZEROS.len().min((len as f64 * factor) as usize)], ttl).unwrap();
    }

    fn look_aside(&self, cache: &Cache, random: &mut Rng, missed: &mut Vec<usize>) -> bool {
        let id = ZIPF_KEYS.powf(random.f64()) as usize;
        if self.write_through_percent > 0 && random.usize(..100) < self.write_through_percent {
            self.set(cache, "page", id, 200, None);
            return true;
        }
        let is_hit = missed.contains(&id) || cache.get(self.key("page", id)).unwrap().is_some();
        missed.extend((!is_hit).then_some(id));
        let fill = |missed: &mut Vec<usize>| missed.drain(..).for_each(|id| self.set(cache, "page", id, 200, None));
        match self.filling {
            Filling::AtOnce => fill(missed),
            Filling::InBatches(batch) if missed.len() >= batch => fill(missed),
            Filling::OnAnotherThread if missed.len() >= 200 => on_another_thread(|| fill(missed)),
            _ => {}
        }
        is_hit
    }

    fn read(&self, cache: &Cache, id: usize) -> bool {
        let key = self.key("item", id);
        match self.reading {
            Reading::GetDel | Reading::GetDelOnAnotherThread => cache.get_del(key).unwrap().is_some(),
            Reading::GetThenDelete => cache.touch(&key).unwrap() && cache.delete(&key).unwrap(),
            Reading::Delete => cache.delete(key).unwrap(),
            Reading::Get(_) => cache.get(key).unwrap().is_some(),
        }
    }

    fn run(&self, policy: &str) -> Outcome {
        let (cache, _) = manual(&format!("maxmemory 4mb; maxmemory-policy {policy}"));
        let (mut random, mut missed, mut outcome) = (Rng::with_seed(1), Vec::new(), Outcome::default());
        (0..WARMING_REQUESTS).for_each(|_| _ = self.look_aside(&cache, &mut random, &mut missed));
        let mut bulk = 0..;
        let mut load = |count| bulk.by_ref().take(count).for_each(|id| self.set(&cache, "bulk", id, 200, None));
        load(self.bulk_before);
        let times = if let Reading::Get(times) = self.reading { times } else { 1 };
        // The ids that each of the coming requests reads.
        let mut due = VecDeque::from(vec![Vec::new(); times * self.wait.1 + 1]);
        for request in 0..self.requests {
            outcome.other_misses += usize::from(!self.look_aside(&cache, &mut random, &mut missed));
            load(self.bulk_beside);
            if request % self.every == 0 && request.checked_div(self.pause).unwrap_or(0) % 2 == 0 {
                self.set(&cache, "item", request, self.len, self.ttl);
                let (wait, is_read) =
                    (random.usize(self.wait.0..=self.wait.1), random.usize(..100) < self.read_percent);
                (1..=times).filter(|_| is_read).for_each(|time| due[time * wait].push(request));
            }
            let ids = due.pop_front().unwrap();
            let read = || ids.iter().filter(|&&id| !self.read(&cache, id)).count();
            outcome.reads += ids.len();
            outcome.lost += match self.reading {
                Reading::GetDelOnAnotherThread if !ids.is_empty() => on_another_thread(read),
                _ => read(),
            };
            due.push_back(Vec::new());
        }
        cache.validate().unwrap();
        outcome
    }

    /// Checks the case against LRU, and returns the share of LRU's misses that the default policy has.
    #[track_caller]
    fn check(self) -> f64 {
        let [ours, lru] = ["allkeys-adaptive", "allkeys-lru"].map(|policy| self.run(policy));
        let share = ours.misses() as f64 / lru.misses() as f64;
        println!("{share:.2} of LRU's misses: {ours:?} against {lru:?}");
        assert!(ours.lost <= lru.lost + ours.reads / 50 && share <= 1.0, "{ours:?} against {lru:?} in {self:?}");
        share
    }
}

#[test]
fn tokens_locks_sessions_and_uploads_wait_for_their_read() {
    CASES.into_iter().for_each(|case| _ = case.check());
}

#[test]
fn none_is_lost_for_the_sake_of_learning_in_the_first_turnover() {
    CASES.into_iter().for_each(|case| _ = Case { requests: 30_000, ..case }.check());
}

#[test]
fn keys_may_be_hashes_and_sizes_may_vary() {
    CASES.into_iter().for_each(|case| _ = Case { keys_are_hashes: true, sizes_vary: true, ..case }.check());
}

#[test]
fn fills_are_recognized_in_batches_and_on_other_threads() {
    for filling in [Filling::InBatches(16), Filling::InBatches(500), Filling::OnAnotherThread] {
        // Fills that were taken for stored entries would be protected too, and the gain over LRU would be gone.
        let share = Case { filling, keys_are_hashes: true, ..SESSIONS }.check();
        assert!(share < 0.9, "{share} with {filling:?}");
    }
}

#[test]
fn waits_may_be_short_or_uneven_or_as_long_as_lru_allows_or_longer() {
    for wait in [(50, 50), (1, 30_000), (30_000, 30_000), (60_000, 60_000)] {
        Case { wait, ..SESSIONS }.check();
    }
    for wait in [(1, 16_000), (9000, 9000), (14_000, 14_000)] {
        Case { wait, ..TOKENS }.check();
    }
}

#[test]
fn an_entry_may_be_read_many_times_or_on_another_thread_or_only_deleted() {
    Case { reading: Reading::GetDelOnAnotherThread, requests: 100_000, read_percent: 10, ..LOCKS }.check();
    Case { reading: Reading::Get(4), ..SESSIONS }.check();
    Case { reading: Reading::Delete, ttl: Some(HOUR), ..LOCKS }.check();
}

#[test]
fn the_few_that_are_read_are_kept_among_many_that_are_not() {
    Case { read_percent: 10, every: 4, ..SESSIONS }.check();
    for (read_percent, wait) in [(30, 4000), (10, 6000), (5, 7000)] {
        Case { read_percent, wait: (wait, wait), ..TOKENS }.check();
    }
}

#[test]
fn writes_may_come_in_bursts() {
    for (pause, read_percent) in [(3000, 100), (40_000, 20)] {
        Case { pause, read_percent, every: 2, wait: (9000, 9000), ..SESSIONS }.check();
    }
}

#[test]
fn a_bulk_load_that_nobody_reads_soon_stops_taking_room() {
    let [ours, without] = [1, 0].map(|bulk_beside| Case { bulk_beside, ..LOCKS }.run("allkeys-adaptive"));
    assert!(ours.lost == 0 && ours.misses() * 100 < without.misses() * 120, "{ours:?} against {without:?}");
}

#[test]
fn entries_are_kept_beside_a_bulk_load_and_after_one() {
    Case { bulk_beside: 1, ..LOCKS }.check();
    Case { bulk_beside: 1, keys_are_hashes: true, ttl: Some(HOUR), ..LOCKS }.check();
    // Nothing but the time tells these from the bulk load.
    for case in [TOKENS, SESSIONS] {
        Case { bulk_before: 100_000, keys_are_hashes: true, ..case }.check();
    }
}

#[test]
fn writes_of_any_shape_size_and_wait_are_kept() {
    let mut random = Rng::with_seed(1);
    for _ in 0..8 {
        let (len, longest) = (16 << random.usize(..11), 500 << random.usize(..6));
        let readings = [Reading::GetDel, Reading::GetThenDelete, Reading::Get(1), Reading::Get(2)];
        let case = Case {
            requests: 100_000,
            every: (1 + len / 200) << random.usize(..5),
            len,
            wait: (random.usize(1..=longest), longest),
            reading: random.choice(readings).unwrap(),
            ttl: random.bool().then_some(HOUR),
            keys_are_hashes: random.bool(),
            sizes_vary: random.bool(),
            ..TOKENS
        };
        case.check();
    }
}

#[test]
fn entries_are_kept_beside_writes_through_the_cache() {
    for case in CASES {
        // With hashes for keys, only the uploads are of another kind than the pages.
        for keys_are_hashes in [false, true] {
            Case { write_through_percent: 30, keys_are_hashes, ..case }.check();
        }
    }
}

#[test]
fn write_through_traffic_misses_less_than_under_lru_or_about_as_often() {
    // The two come out level where nearly all requests are writes, and other tests' threads move either by 1%.
    let cases = [(25, 0.9, 96), (50, 0.9, 99), (80, 0.9, 102), (80, 0.3, 95), (95, 0.9, 102)];
    for (write_percent, skew, most_percent) in cases {
        let [ours, lru] = ["allkeys-adaptive", "allkeys-lru"].map(|policy| {
            let (cache, _) = manual(&format!("maxmemory 4mb; maxmemory-policy {policy}"));
            let (case, mut random, mut misses) = (Case { sizes_vary: true, ..TOKENS }, Rng::with_seed(1), 0);
            // Enough for 60,000 reads, or chance would outweigh the difference.
            for _ in 0..300_000.max(60_000 * 100 / (100 - write_percent)) {
                let id = (60_000.0 * random.f64().powf(1.0 / (1.0 - skew))) as usize;
                let is_write = random.usize(..100) < write_percent;
                if is_write || !cache.touch(case.key("row", id)).unwrap() {
                    misses += usize::from(!is_write);
                    case.set(&cache, "row", id, 200, None);
                }
            }
            misses
        });
        println!("{ours} misses against {lru}");
        assert!(ours * 100 <= lru * most_percent, "{ours} against {lru} with {write_percent}% writes");
    }
}
