//! What managed servers do routinely: fail over, move their names, and pause writes.

use std::net::{Ipv4Addr, TcpListener};
use std::thread;
use std::time::{Duration, Instant};

use kvcache::{Error, NearCache, RemoteFault};

use crate::support::*;

const SECOND_HOST: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
const BRISK: &str = "near-timeout 20000; near-max-staleness 400";

/// A primary and its replica, on the same port of two addresses, and a URL with `name` and that port.
fn pair(name: &str) -> (Server, Server, String) {
    let primary = Server::with("repl-diskless-sync-delay 0");
    let settings = format!("repl-diskless-sync-delay 0\nreplica-announce-ip {SECOND_HOST}");
    let replica = Server::at(SECOND_HOST, primary.port, &settings);
    primary.run("SET key old");
    replica.run(&format!("REPLICAOF {} {}", primary.host, primary.port));
    eventually("the replica has synchronized", || primary.ask::<String>("INFO replication").contains("state=online"));
    eventually("the replica has the key", || replica.try_run::<bool>("EXISTS key").is_ok_and(|exists| exists));
    point(name, &[primary.host]);
    let url = format!("redis://{name}:{}", primary.port);
    (primary, replica, url)
}

fn fail_over(primary: &Server) {
    primary.run("FAILOVER");
    eventually("the failover is done", || {
        let info: String = primary.ask("INFO replication");
        info.contains("role:slave") && info.contains("no-failover")
    });
}

#[test]
fn after_a_failover_it_waits_for_the_name_to_lead_to_a_primary() {
    let (old, new, url) = pair("moving.test");
    let (writer, reader) = (NearCache::open(&url, BRISK).unwrap(), NearCache::open(&url, BRISK).unwrap());
    assert!(has(&reader, "key", "old") && writer.incr_by("count", 1) == Ok(1));
    fail_over(&old);
    eventually("a heartbeat has noticed", || stat(&reader, "near_lost_connections") == 1);
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(2) {
        fails(writer.incr_by("count", 1), RemoteFault::Unavailable, "has become a replica");
        fails(text(&reader, "key"), RemoteFault::Unavailable, "has become a replica");
        thread::sleep(Duration::from_millis(10));
    }
    point("moving.test", &[new.host]);
    // The demoted server is cut off, and keeps its old values.
    old.run(&format!("REPLICAOF 127.0.0.1 {}", free_port()));
    eventually("writes work again", || writer.set("key", "new", None).is_ok());
    eventually("reads work again", || text(&reader, "key").is_ok());
    assert!(has(&reader, "key", "new") && writer.incr_by("count", 1) == Ok(2));
}

#[test]
fn a_write_that_meets_the_demoted_server_goes_on_to_the_primary() {
    let (old, new, url) = pair("both.test");
    point("both.test", &[old.host, new.host]);
    // No heartbeat comes in time. One has a connection for writes already, and the other has yet to open it.
    let (used, fresh) = (open(&url), open(&url));
    assert_eq!(used.incr_by("count", 1), Ok(1));
    fail_over(&old);
    assert_eq!((used.incr_by("count", 1), fresh.incr_by_expiring("count", 1, HOUR)), (Ok(2), Ok(3)));
    assert!(has(&used, "count", "3"));
}

#[test]
fn opening_before_the_name_has_moved_does_not_tie_it_to_the_replica() {
    let (old, new, url) = pair("late.test");
    fail_over(&old);
    let near = open(&url);
    fails(near.set("key", "new", None), RemoteFault::Refused, "READONLY");
    point("late.test", &[new.host]);
    eventually("writes work", || near.set("key", "new", None).is_ok());
    assert!(has(&near, "key", "new") && new.ask::<String>("GET key") == "new");
}

#[test]
fn a_url_that_names_a_replica_works_and_reconnects() {
    let (primary, replica, _) = pair("unused.test");
    let near = open(&replica.url());
    assert!(has(&near, "key", "old"));
    for refused in
        [near.set("key", "x", None), near.incr_by_expiring("n", 1, HOUR).map(drop), near.get_del("key").map(drop)]
    {
        fails(refused, RemoteFault::Refused, "READONLY");
    }
    assert_eq!(stat(&near, "near_lost_connections"), 0);
    replica.run("CLIENT KILL TYPE normal");
    primary.run("SET key new");
    eventually("the replica is read again", || has(&near, "key", "new"));
}

#[test]
fn reads_go_on_while_a_write_is_paused() {
    let server = Server::start();
    let near = NearCache::open(&server.url(), BRISK).unwrap();
    server.run("MSET hot 1 cold 2");
    assert!(has(&near, "hot", "1"));
    server.run("CLIENT PAUSE 60000 WRITE");
    thread::scope(|scope| {
        let write = scope.spawn(|| near.set("key", "value", None));
        eventually("the write is held", || server.ask::<String>("INFO clients").contains("blocked_clients:1"));
        let beats = server.calls("hello");
        eventually("heartbeats have outlasted a lease", || has(&near, "hot", "1") && server.calls("hello") > beats + 8);
        assert!(has(&near, "cold", "2") && !write.is_finished());
        server.run("CLIENT UNPAUSE");
        assert_eq!(write.join().unwrap(), Ok(()));
    });
    assert!(has(&near, "key", "value") && stat(&near, "near_lost_connections") == 0);
}

#[test]
fn a_pause_that_outlasts_the_timeout_costs_no_copies() {
    let server = Server::start();
    let near = NearCache::open(&server.url(), "near-timeout 1000; near-max-staleness 400").unwrap();
    near.set("hot", "1", None).unwrap();
    assert!(has(&near, "hot", "1"));
    server.run("CLIENT PAUSE 60000 WRITE");
    assert!(matches!(near.set("key", "late", None), Err(Error::OutcomeUnknown(_))));
    eventually("the write has been given up", || server.ask::<String>("INFO clients").contains("blocked_clients:0"));
    server.run("CLIENT UNPAUSE");
    assert_eq!(near.incr_by("key", 1), Ok(1));
    assert!(has(&near, "hot", "1") && stat(&near, "near_lost_connections") == 0);
}

#[test]
fn the_connection_for_writes_is_not_dropped_as_idle_and_is_replaced_if_closed() {
    let server = Server::with("timeout 2");
    let near = NearCache::open(&server.url(), BRISK).unwrap();
    let writer = || {
        let list: String = server.ask("CLIENT LIST");
        let is_writer = |line: &&str| line.contains("name=kvcache") && line.contains("flags=N");
        list.lines().find(is_writer).map(|line| line.split(['=', ' ']).nth(1).unwrap().to_owned())
    };
    assert_eq!(writer(), None);
    near.set("key", "1", None).unwrap();
    let first = writer().unwrap();
    thread::sleep(Duration::from_millis(3500));
    assert_eq!(writer().as_ref(), Some(&first));
    server.run(&format!("CLIENT KILL ID {first}"));
    catch_up(&near);
    assert_eq!((near.incr_by("key", 1), stat(&near, "near_lost_connections")), (Ok(2), 0));
}

#[test]
fn silent_addresses_of_a_name_leave_time_for_the_next() {
    let server = Server::start();
    // These accept connections, and never answer. Nothing listens on the third.
    let hosts = [2, 3, 4].map(|last| Ipv4Addr::new(127, 0, 0, last));
    let _silent = [hosts[0], hosts[1]].map(|host| TcpListener::bind((host, server.port)).unwrap());
    let url = format!("redis://several.test:{}", server.port);
    point("several.test", &[hosts[0], hosts[1], hosts[2], server.host]);
    let near = NearCache::open(&url, "near-timeout 3000").unwrap();
    near.set("key", "value", None).unwrap();
    server.run("CLIENT KILL TYPE normal");
    assert!(has(&near, "key", "value"));

    point("several.test", &hosts);
    fails(NearCache::open(&url, "near-timeout 200"), RemoteFault::Timeout, "near-timeout");
}

#[test]
fn a_step_back_of_the_wall_clock_does_not_lengthen_the_lease() {
    for (lease_ms, step) in [(1500, -2), (1500, -3600), (200, -1)] {
        let server = Server::start();
        let relay = Relay::to(&server);
        let near = NearCache::open(&relay.url(), &format!("near-max-staleness {lease_ms}")).unwrap();
        server.run("SET key old");
        eventually("there is a copy", || has(&near, "key", "old") && stat(&near, "keys") == 1);
        relay.hold(true);
        server.run("SET key new");
        thread::sleep(Duration::from_millis(lease_ms));
        step_wall_clock(step);
        assert!(text(&near, "key").is_err(), "after a step of {step} s");
        step_wall_clock(-step);
    }
}

#[test]
fn a_step_forward_of_the_wall_clock_does_not_end_the_lease() {
    let server = Server::start();
    let near = open(&server.url());
    server.run("SET key value");
    assert!(has(&near, "key", "value"));
    step_wall_clock(3600);
    assert!(has(&near, "key", "value"));
    step_wall_clock(-3600);
    assert_eq!((stat(&near, "near_fetches"), stat(&near, "near_bypassed_reads")), (1, 0));
}
