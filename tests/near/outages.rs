//! One server, and what can go wrong with it or on the way to it.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use kvcache::{Cache, Error, NearCache, RemoteFault};

use crate::support::*;

#[test]
fn caches_converge_under_races() {
    race(&[Server::start()], "", || thread::sleep(Duration::from_millis(300)));
}

#[test]
fn caches_converge_after_killed_connections() {
    let nodes = [Server::start()];
    race(&nodes, "", || {
        for _ in 0..20 {
            nodes[0].run("CLIENT KILL TYPE normal");
            thread::sleep(Duration::from_millis(15));
        }
    });
}

#[test]
fn caches_converge_after_a_paused_server() {
    let nodes = [Server::start()];
    race(&nodes, "near-timeout 300; near-max-staleness 200", || {
        // Long enough for the leases to run out, and then for the connections to be given up.
        for pause in [250, 900] {
            nodes[0].signal("STOP");
            thread::sleep(Duration::from_millis(pause));
            nodes[0].signal("CONT");
            thread::sleep(Duration::from_millis(100));
        }
    });
}

#[test]
fn a_broken_connection_takes_its_copies_with_it() {
    let (server, log) = (Server::start(), Arc::new(Mutex::new(String::new())));
    let (relay, sink) = (Relay::to(&server), log.clone());
    let builder = Cache::builder().config(PATIENT).log(move |line| sink.lock().unwrap().push_str(line));
    let near = builder.build_near(&relay.url()).unwrap();
    near.set("key", "old", None).unwrap();
    assert!(has(&near, "key", "old"));
    relay.hold(true);
    server.run("SET key new");
    relay.cut();
    eventually("the break has been noticed", || log.lock().unwrap().contains("broke"));
    assert_eq!((stat(&near, "keys"), stat(&near, "near_lost_connections")), (0, 1));
    assert!(has(&near, "key", "new"));
}

#[test]
fn a_silent_connection_vouches_only_until_its_lease_ends() {
    let server = Server::start();
    let relay = Relay::to(&server);
    let near = NearCache::open(&relay.url(), "near-timeout 500; near-max-staleness 200").unwrap();
    server.run("MSET a old b old c old");
    eventually("there are copies", || many(&near, &["a", "b", "c"]).len() == stat(&near, "keys") as usize);
    relay.hold(true);
    server.run("MSET a new b new c new");
    thread::sleep(Duration::from_millis(200));
    thread::scope(|scope| {
        scope.spawn(|| fails(text(&near, "a"), RemoteFault::Timeout, "near-timeout"));
        scope.spawn(|| fails(near.get_into("b", &mut [0; 8]), RemoteFault::Timeout, "near-timeout"));
        scope.spawn(|| fails(many(&near, &["c"]).remove(0), RemoteFault::Timeout, "near-timeout"));
    });
    eventually("the connection has been given up", || stat(&near, "near_connections") == 0);
    relay.hold(false);
    eventually("it has been replaced", || has(&near, "a", "new"));
}

#[test]
fn copies_outlast_a_stall() {
    let server = Server::start();
    let near = NearCache::open(&server.url(), "near-timeout 20000; near-max-staleness 200").unwrap();
    server.run("MSET a 1 b 2");
    assert!(has(&near, "a", "1") && has(&near, "b", "2"));
    server.signal("STOP");
    thread::sleep(Duration::from_millis(200));
    thread::scope(|scope| {
        scope.spawn(|| assert!(has(&near, "a", "1")));
        eventually("the copy has been passed over", || stat(&near, "near_bypassed_reads") > 0);
        server.signal("CONT");
    });
    assert_eq!((stat(&near, "keys"), stat(&near, "near_lost_connections")), (2, 0));
}

#[test]
fn a_write_whose_reply_is_lost_says_so_and_is_not_sent_again() {
    let server = Server::start();
    let relay = Relay::to(&server);
    let near = open(&relay.url());
    near.set("key", "old", None).unwrap();
    assert!(has(&near, "key", "old"));
    relay.hold(true);
    thread::scope(|scope| {
        scope.spawn(|| assert!(matches!(near.set("key", "new", None), Err(Error::OutcomeUnknown(_)))));
        eventually("the server has the write", || server.calls("set") == 2);
        relay.cut();
    });
    assert!(has(&near, "key", "new"));
    assert_eq!(server.calls("set"), 2);
}

#[test]
fn a_server_that_is_down_is_an_error_until_it_is_back() {
    let mut server = Server::start();
    let near = open(&server.url());
    near.set("key", "old", None).unwrap();
    assert!(has(&near, "key", "old"));
    server.kill();
    eventually("the break has been noticed", || stat(&near, "near_connections") == 0);
    fails(text(&near, "key"), RemoteFault::Unavailable, "Connection refused");
    fails(near.set("key", "lost", None), RemoteFault::Unavailable, "Connection refused");
    fails(near.delete("key"), RemoteFault::Unavailable, "Connection refused");
    server.restart();
    eventually("the server is asked again", || text(&near, "key") == Ok(None));
}

#[test]
fn reconnecting_backs_off() {
    let server = Server::start();
    server.run("ACL SETUSER app on >secret ~* +@all");
    let near = open(&server.url().replace("//", "//app:secret@"));
    server.run("ACL DELUSER app");
    let (attempts, start) = (server.calls("hello"), std::time::Instant::now());
    for _ in 0..500 {
        assert!(near.get("key").is_err());
        thread::sleep(Duration::from_millis(1));
    }
    // The pauses double from 10 ms at the least, up to half a second.
    assert!(server.calls("hello") - attempts <= 9 + 2 * start.elapsed().as_secs());
    fails(text(&near, "key"), RemoteFault::AccessDenied, "WRONGPASS");
}

#[test]
fn a_long_batch_waits_for_a_paused_server_once() {
    let server = Server::start();
    let near = NearCache::open(&server.url(), "near-timeout 500").unwrap();
    server.signal("STOP");
    let keys: Vec<_> = (0..20_000).map(|key| key.to_string()).collect();
    let values = many(&near, &keys);
    assert_eq!(values.len(), keys.len());
    values.into_iter().for_each(|value| drop(fails(value, RemoteFault::Timeout, "near-timeout")));
    assert!(stat(&near, "near_round_trips") <= 1);
}

#[test]
fn a_primary_that_is_demoted_no_longer_vouches() {
    let (server, successor) = (Server::start(), Server::start());
    let near = NearCache::open(&server.url(), "near-timeout 20000; near-max-staleness 200").unwrap();
    successor.signal("STOP");
    server.run(&format!("REPLICAOF 127.0.0.1 {}", successor.port));
    eventually("the connection has been dropped", || stat(&near, "near_lost_connections") == 1);
    fails(near.set("key", "value", None), RemoteFault::Unavailable, "has become a replica");
}
