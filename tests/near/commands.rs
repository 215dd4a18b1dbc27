//! Reads and plain writes, against one healthy server.

use std::io::{Read, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, SystemTime};

use kvcache::{Error, Expiry, NearCache, RemoteFault};

use crate::support::*;

#[test]
fn a_miss_reads_through_and_a_change_drops_the_copy() {
    let server = Server::start();
    let near = open(&server.url());
    assert_eq!(text(&near, "key"), Ok(None));
    server.run("SET key 1");
    catch_up(&near);
    let gets = server.calls("get");
    assert!((0..100).all(|_| has(&near, "key", "1")));
    assert_eq!((server.calls("get"), stat(&near, "keyspace_hits"), stat(&near, "keyspace_misses")), (gets + 1, 99, 3));

    for (command, expected) in [
        ("INCR key", Some("2")),
        ("APPEND key x", Some("2x")),
        ("RENAME key other", None),
        ("COPY other key", Some("2x")),
        ("PEXPIREAT key 1", None),
        ("MSET key 3 other 4", Some("3")),
        ("FLUSHDB", None),
        ("SET key 5", Some("5")),
        ("FLUSHALL ASYNC", None),
    ] {
        server.run(command);
        catch_up(&near);
        assert_eq!(text(&near, "key").unwrap().as_deref(), expected, "after {command}");
    }
}

#[test]
fn a_swap_of_databases_is_noticed_even_if_the_counts_are_reset() {
    let server = Server::start();
    let near = NearCache::open(&server.url(), "near-timeout 20000; near-max-staleness 200").unwrap();
    for command in ["SET key one", "MOVE key 1", "SET key zero"] {
        server.run(command);
    }
    // Heartbeats alone drop nothing.
    assert!(has(&near, "key", "zero"));
    let beats = server.calls("hello");
    eventually("three heartbeats have passed", || server.calls("hello") >= beats + 3);
    assert_eq!(stat(&near, "keys"), 1);

    for (expected, resets) in [("one", false), ("zero", true), ("one", true)] {
        let mut swap = redis::pipe();
        swap.cmd("SWAPDB").arg(0).arg(1);
        if resets {
            swap.cmd("CONFIG").arg("RESETSTAT");
        }
        swap.exec(&mut server.connect().unwrap()).unwrap();
        thread::sleep(Duration::from_millis(200));
        assert_eq!(text(&near, "key").unwrap().as_deref(), Some(expected));
    }
}

#[test]
fn values_in_transit_are_bounded_and_a_batch_of_more_goes_in_parts() {
    const MIB: usize = 1 << 20;
    let server = Server::start();
    let near = NearCache::open(&server.url(), &format!("{PATIENT}; maxmemory 8mb")).unwrap();
    let lens = [("a", 30 * MIB), ("b", 30 * MIB), ("c", 30 * MIB), ("huge", 64 * MIB + 1), ("d", 1)];
    lens.iter().for_each(|(key, len)| server.run(&format!("SETRANGE {key} {} x", len - 1)));
    let refusal = Error::ValueTooLarge { len: 64 * MIB + 1, max: 64 * MIB };
    assert_eq!(near.get("huge").map(drop), Err(refusal.clone()));

    let mut found = Vec::new();
    near.get_many(&lens.map(|(key, _)| key), |_, value| found.push(value.map(|value| value.unwrap().len()))).unwrap();
    assert_eq!(found, [Ok(30 * MIB), Ok(30 * MIB), Ok(30 * MIB), Err(refusal), Ok(1)]);
    assert_eq!((stat(&near, "near_errors"), stat(&near, "near_lost_connections")), (2, 0));
}

#[test]
fn writes_go_to_the_server_and_are_read_back_at_once() {
    let server = Server::start();
    let near = open(&format!("{}/3", server.url()));
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        // Keeps fetches of the old value in flight.
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                near.get("key").unwrap();
            }
        });
        let stale = (0..1000)
            .find(|round| near.set("key", round.to_string(), None).is_err() || !has(&near, "key", &round.to_string()));
        is_done.store(true, Relaxed);
        assert_eq!(stale, None);
    });
    assert!(server.ask::<String>("INFO keyspace").contains("db3:keys=1"));
    assert_eq!((near.delete("key"), text(&near, "key"), near.delete("key")), (Ok(true), Ok(None), Ok(false)));

    for (key, value) in [(&b""[..], &b""[..]), (b"\0\r\n$1 \xff", b"*1\r\n\0")] {
        near.set(key, value, None).unwrap();
        assert!((0..2).all(|_| near.get(key).unwrap().as_deref() == Some(value)));
    }
}

#[test]
fn ttls_reach_the_server_and_copies_die_with_their_keys() {
    let server = Server::start();
    let relay = Relay::to(&server);
    let near = NearCache::open(&relay.url(), "near-max-staleness 60000").unwrap();
    for expiry in [Expiry::After(HOUR), Expiry::Keep, Expiry::At(SystemTime::now() + HOUR)] {
        near.set("key", "value", expiry).unwrap();
        assert!((3_500_000..=3_600_000).contains(&server.ask::<i64>("PTTL key")));
    }
    assert_eq!(near.set("key", "value", Duration::ZERO), Err(Error::InvalidTtl { ms: 0 }));
    assert_eq!(near.set("key", "value", Duration::MAX), Err(Error::TimeOutOfRange));

    eventually("a copy with a TTL is kept", || {
        server.run("SET key value PX 300");
        has(&near, "key", "value") && stat(&near, "expires") == 1
    });
    // The server's own invalidation cannot help.
    relay.hold(true);
    eventually("the key has expired", || !server.ask::<bool>("EXISTS key"));
    fails(text(&near, "key"), RemoteFault::Timeout, "near-timeout");
}

#[test]
fn many_threads_cause_one_fetch() {
    let server = Server::start();
    let relay = Relay::to(&server);
    let near = open(&relay.url());
    server.run("SET key value");
    relay.hold(true);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert!(has(&near, "key", "value")));
            scope.spawn(|| {
                assert_eq!(many(&near, &["key", "key"]), [Ok(Some("value".into())), Ok(Some("value".into()))])
            });
        }
        eventually("all have missed", || stat(&near, "keyspace_misses") == 24);
        relay.hold(false);
    });
    assert_eq!(server.calls("get"), 1);
}

#[test]
fn an_invalidation_that_overtakes_its_reply_leaves_nothing_stale() {
    let server = Server::start();
    let relay = Relay::to(&server);
    let near = open(&relay.url());
    for round in 0..60 {
        let (key, fetches) = (format!("key{round}"), server.calls("pttl"));
        server.run(&format!("SET {key} old"));
        relay.hold(true);
        thread::scope(|scope| {
            scope.spawn(|| assert!(has(&near, &key, "old")));
            eventually("the server has replied", || server.calls("pttl") > fetches);
            server.run(&if round % 2 == 0 { format!("DEL {key}") } else { "FLUSHALL".into() });
            // Both arrive in one read, so the invalidation is dealt with before the reader wakes.
            relay.hold(false);
        });
        catch_up(&near);
        assert_eq!(text(&near, &key), Ok(None));
    }
    assert!(stat(&near, "near_unkept_fetches") > 0);
}

#[test]
fn a_batch_sends_its_misses_together_and_reports_on_each_key() {
    let server = Server::start();
    let near = open(&server.url());
    server.run("MSET a 1 b 2 c 3");
    server.run("RPUSH list item");
    assert!(has(&near, "a", "1") && has(&near, "c", "3"));
    let trips = stat(&near, "near_round_trips");
    let mut values = many(&near, &["a", "b", "c", "none", "b", "list"]);
    fails(values.pop().unwrap(), RemoteFault::WrongType, "not a string");
    assert_eq!(values, [Some("1"), Some("2"), Some("3"), None, Some("2")].map(|value| Ok(value.map(String::from))));
    assert_eq!((stat(&near, "near_round_trips"), server.calls("get")), (trips + 1, 5));
}

#[test]
fn local_eviction_loses_nothing_and_deletes_nothing() {
    let server = Server::start();
    let near = NearCache::open(&server.url(), &format!("{PATIENT}; maxmemory 1mb")).unwrap();
    let keys: Vec<_> = (0..10_000).map(|key| format!("{key:0100}")).collect();
    server.run(&keys.iter().fold("MSET".to_owned(), |command, key| command + " " + key + " " + key));
    let expected: Vec<_> = keys.iter().map(|key| Ok(Some(key.clone()))).collect();
    assert!((0..2).all(|_| many(&near, &keys) == expected));
    assert!(stat(&near, "evicted_keys") > 0 && stat(&near, "used_memory_rss") <= 1 << 20);
    assert_eq!((server.ask::<usize>("DBSIZE"), server.calls("del")), (keys.len(), 0));

    let too_large = vec![7; 3 << 20];
    near.set("large", &too_large, None).unwrap();
    assert_eq!(near.get("large").unwrap().as_deref(), Some(&too_large[..]));
    assert_eq!(near.get_into("large", &mut [0; 8]), Err(Error::BufferTooSmall { needed: 3 << 20, given: 8 }));
}

#[test]
fn what_the_server_evicts_or_stops_tracking_is_dropped() {
    let server = Server::with("tracking-table-max-keys 10");
    let near = open(&server.url());
    let keys: Vec<_> = (0..100).map(|key| key.to_string()).collect();
    for value in ["old", "new"] {
        keys.iter().for_each(|key| server.run(&format!("SET {key} {value}")));
        catch_up(&near);
        assert!(keys.iter().all(|key| has(&near, key, value)));
    }
    server.run("CONFIG SET maxmemory 1 maxmemory-policy allkeys-random");
    eventually("the copies have gone too", || keys.iter().all(|key| text(&near, key) == Ok(None)));
}

#[test]
fn the_figures_are_in_every_output() {
    let server = Server::start();
    let port = free_port();
    let dashboard = if cfg!(feature = "dashboard") { port.to_string() } else { "off".into() };
    let near = NearCache::open(&server.url(), &format!("{PATIENT}; dashboard {dashboard}")).unwrap();
    near.set("key", "value", None).unwrap();
    assert!(has(&near, "key", "value"));
    let figures = near.stats().unwrap().near;
    assert_eq!((figures.writes, figures.fetches, figures.round_trips, figures.connections), (1, 1, 2, 1));
    assert!(near.info().unwrap().contains("# Near\r\nnear_enabled:1\r\n"));
    if cfg!(feature = "dashboard") {
        let (mut page, mut stream) = (String::new(), std::net::TcpStream::connect(("127.0.0.1", port)).unwrap());
        stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).unwrap();
        assert!(page.contains("kvcache_near_fetches_total{cache=\"default\"} 1\n"), "{page}");
    }
}

#[test]
fn it_can_be_opened_used_and_closed_within_an_async_runtime() {
    let server = Server::start();
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let near = open(&format!("unix://{}", server.socket().display()));
        near.set("key", "value", None).unwrap();
        assert!(has(&near, "key", "value"));
    });
    eventually("its connection has closed", || !server.ask::<String>("CLIENT LIST").contains("kvcache"));
}
