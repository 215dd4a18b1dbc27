//! Primaries and replicas, over a pair of sockets.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use kvcache::{Cache, Error, ExpireIf, ManualClock, Ttl};
use tempfile::tempdir;

use super::{assert_same, churn, contents, fixture, logged, on, rebooted};
use crate::support::{HOUR, MIB, eventually, fill, key, ms, settle, stat};

/// Enough that a replica which the scheduler holds back does not have to start again.
const PRIMARY: &str = "maxmemory 256mb; repl-backlog-size 64mb";

struct Link {
    caches: [Cache; 2],
    socket: UnixStream,
    feed: JoinHandle<Error>,
    follower: JoinHandle<kvcache::Result<()>>,
}

impl Link {
    fn new(primary: &Cache, replica: &Cache) -> Self {
        let (sending, receiving) = UnixStream::pair().unwrap();
        let (socket, caches) = (sending.try_clone().unwrap(), [primary.clone(), replica.clone()]);
        let [primary, replica] = caches.clone();
        let feed = thread::spawn(move || primary.feed(sending).unwrap_err());
        Self { caches, socket, feed, follower: thread::spawn(move || replica.follow(receiving)) }
    }

    fn catch_up(&self) -> &Self {
        let [primary, replica] = &self.caches;
        eventually(|| {
            assert!(!self.follower.is_finished());
            stat(replica, "master_link_up") == 1
                && stat(replica, "slave_repl_offset") == stat(primary, "master_repl_offset")
        });
        self
    }

    fn cut(self) -> kvcache::Result<()> {
        self.socket.shutdown(Shutdown::Both).unwrap();
        let ending = self.follower.join().unwrap();
        assert!(matches!(self.feed.join().unwrap(), Error::Io { .. }));
        ending
    }
}

#[test]
fn replicas_that_join_midway_end_equal_to_their_primary_through_expiry_and_eviction() {
    let (directory, clock) = (tempdir().unwrap(), ManualClock::new());
    let primary = on(&clock, PRIMARY).set("maxkeys", 1500).build().unwrap();
    let first = logged(directory.path(), &clock, PRIMARY).set("replica", "yes").build().unwrap();
    let [second, chained] = [(); 2].map(|()| on(&clock, "replica yes").build().unwrap());
    let mut joiners = [(&primary, &first), (&primary, &second), (&first, &chained)].into_iter();
    let mut links = Vec::new();
    churn(&primary, &clock, 3, 10_000, || {});
    churn(&primary, &clock, 4, 60_000, || links.extend(joiners.next().map(|(from, to)| Link::new(from, to))));
    links.extend(joiners.map(|(from, to)| Link::new(from, to)));

    let expected = contents(&primary);
    assert!(stat(&primary, "evicted_keys") > 0 && stat(&primary, "expired_keys") > 0 && expected.len() > 100);
    for link in &links {
        let replica = &link.catch_up().caches[1];
        assert_same(&contents(replica), &expected);
        assert_eq!((replica.len(), stat(replica, "expired_keys")), (primary.len(), 0));
    }
    assert_eq!(stat(&primary, "connected_slaves"), 2);
    links.into_iter().for_each(|link| assert!(matches!(link.cut(), Err(Error::FeedEnded(_)))));
    assert_eq!((stat(&primary, "repl_backlog_size"), stat(&second, "master_link_up")), (0, 0));
    assert_same(&contents(&second), &expected);

    drop(first);
    assert_same(&contents(&logged(directory.path(), &clock, "").build().unwrap()), &expected);
}

#[test]
fn a_replica_hides_dead_keys_and_leaves_them_to_its_primary_until_it_is_promoted() {
    let clock = ManualClock::new();
    // The replica's clock runs ahead, so its keys look dead while the primary can still save them.
    let fast_clock = rebooted(&clock, ms(5000));
    let (primary, replica) = (on(&clock, "").build().unwrap(), on(&fast_clock, "replica yes").build().unwrap());
    primary.set("saved", "value", ms(100)).unwrap();
    let link = Link::new(&primary, &replica);
    link.catch_up();
    primary.set("expired", "value", ms(100)).unwrap();
    primary.set("orphaned", "value", ms(3000)).unwrap();
    link.catch_up();
    assert!(contents(&replica).is_empty() && replica.ttl("saved") == Ok(Ttl::Missing));
    settle(&replica, &fast_clock);
    assert_eq!(replica.len(), 3);

    primary.persist("saved").unwrap();
    settle(&primary, &clock);
    link.catch_up();
    assert!(replica.exists("saved").unwrap() && replica.len() == 2);

    replica.promote().unwrap();
    primary.set("saved", "too late", None).unwrap();
    eventually(|| link.follower.is_finished());
    settle(&replica, &fast_clock);
    assert_eq!((replica.len(), replica.append("saved", "s")), (1, Ok("values".len())));
    assert_eq!(link.cut(), Ok(()));
}

#[test]
fn a_replica_refuses_every_write_of_its_own_and_a_primary_refuses_to_follow() {
    let cache = Cache::open("").unwrap();
    cache.set("key", "1", HOUR).unwrap();
    assert!(matches!(cache.follow(io::empty()), Err(Error::InvalidArgument(_))));
    cache.config_set("replica", "yes").unwrap();
    let before = contents(&cache);
    let results = [
        cache.set("key", "2", None),
        cache.delete("key").map(drop),
        cache.append("key", "2").map(drop),
        cache.incr_by("key", 1).map(drop),
        cache.rename("key", "other").map(drop),
        cache.expire("key", ms(1), ExpireIf::ALWAYS).map(drop),
        cache.persist("key").map(drop),
        cache.get_ex("key", None).map(drop),
        cache.get_del("key").map(drop),
        cache.flush(),
        cache.load(fixture("kvcache-0.1.rdb")).map(drop),
    ];
    assert!(results.iter().all(|result| *result == Err(Error::ReadOnly)), "{results:?}");
    assert!(matches!(cache.follow(&b"HTTP/1.1 400 Bad Request\r\n"[..]), Err(Error::UnsupportedFormat { .. })));
    assert!(matches!(cache.follow(io::empty()), Err(Error::FeedEnded(_))));
    assert_same(&contents(&cache), &before);
}

#[test]
fn a_small_replica_keeps_its_limit_and_holds_a_subset_with_nothing_stale() {
    let clock = ManualClock::new();
    let primary = on(&clock, PRIMARY).build().unwrap();
    let small = |policy| on(&clock, "replica yes; maxmemory 1mb").set("maxmemory-policy", policy).build().unwrap();
    let links = ["allkeys-lru", "noeviction"].map(|policy| Link::new(&primary, &small(policy)));
    primary.set("grown", "stale", None).unwrap();
    fill(&primary, 0..10_000, 50);
    for link in &links {
        link.catch_up();
    }
    primary.set("grown", vec![0; MIB], None).unwrap();
    fill(&primary, 0..10_000, 200);
    let whole = contents(&primary);
    for link in links {
        let replica = &link.catch_up().caches[1];
        let held = contents(replica);
        assert!(held.len() > 1000 && held.iter().all(|(key, entry)| whole.get(key) == Some(entry)));
        assert!(stat(replica, "used_memory_rss") <= MIB);
    }
}

#[test]
fn a_replica_that_falls_behind_never_holds_up_its_primary_and_is_told_to_start_again() {
    let primary = Cache::open("repl-backlog-size 64kb").unwrap();
    let replica = Cache::open("replica yes").unwrap();
    let (sending, receiving) = UnixStream::pair().unwrap();
    thread::scope(|threads| {
        let feed = threads.spawn(|| primary.feed(sending).unwrap_err());
        eventually(|| stat(&primary, "repl_backlog_size") == 64 << 10);
        // Nobody reads the socket yet.
        fill(&primary, 0..50_000, 100);
        for ending in [replica.follow(receiving).unwrap_err(), feed.join().unwrap()] {
            assert!(matches!(ending, Error::FeedEnded(reason) if reason.contains("fallen behind")), "{ending}");
        }
    });
    assert_eq!(stat(&primary, "repl_backlog_overruns"), 1);
    primary.delete(key(0)).unwrap();
    Link::new(&primary, &replica).catch_up();
    assert_same(&contents(&replica), &contents(&primary));
}

#[test]
fn a_later_follower_takes_over_from_one_whose_stream_has_gone_silent() {
    let [old, new, replica] = ["", "", "replica yes"].map(|settings| Cache::open(settings).unwrap());
    old.set("from", "old", None).unwrap();
    new.set("from", "new", None).unwrap();
    let first = Link::new(&old, &replica);
    first.catch_up();
    let _second = Link::new(&new, &replica);
    eventually(|| replica.get("from").unwrap().is_some_and(|value| &*value == b"new"));
    old.flush().unwrap();
    assert_eq!(first.follower.join().unwrap(), Ok(()));
    assert_eq!(replica.len(), 1);
}

/// Collects a feed, makes `change` once its snapshot is through, and fails when that has been sent.
struct Recorder<F>(Vec<u8>, Option<F>);

impl<F: FnOnce()> Write for Recorder<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend(bytes);
        if bytes.starts_with(b"#offset") {
            self.1.take().ok_or(io::ErrorKind::BrokenPipe)?();
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Yields its bytes one at a time.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(&mut buffer[..1])
    }
}

#[test]
fn a_feed_that_is_cut_or_damaged_anywhere_leaves_no_false_value() {
    let clock = ManualClock::new();
    let [primary, replica] = ["", "replica yes"].map(|settings| on(&clock, settings).build().unwrap());
    primary.set("in the snapshot", "one", HOUR).unwrap();
    let mut recorder =
        Recorder(Vec::new(), Some(|| primary.set("in a record", "two", Duration::from_secs(9)).unwrap()));
    primary.feed(&mut recorder).unwrap_err();
    let (feed, truth) = (recorder.0, contents(&primary));

    assert!(matches!(replica.follow(Trickle(&feed)), Err(Error::FeedEnded(_))));
    assert_same(&contents(&replica), &truth);
    for offset in 0..feed.len() {
        let mut damaged = feed.clone();
        damaged[offset] ^= 4;
        for bytes in [&feed[..offset], &damaged] {
            replica.follow(bytes).unwrap_err();
            assert!(contents(&replica).iter().all(|(key, entry)| truth.get(key) == Some(entry)), "at {offset}");
        }
    }
}
