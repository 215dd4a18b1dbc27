//! Remembering that the server has no such key.

use std::time::Duration;

use kvcache::{Condition, NearCache};

use crate::support::*;

#[test]
fn an_absent_key_is_asked_for_once_until_it_appears() {
    let server = Server::start();
    let near = open(&server.url());
    for command in ["SET key 1", "INCR key", "RENAME other key", "COPY other key", "MSETNX key 1", "APPEND key 1"] {
        server.run("DEL key");
        server.run("SET other 1");
        catch_up(&near);
        let gets = server.calls("get");
        for _ in 0..3 {
            assert_eq!((text(&near, "key"), near.get_into("key", &mut [])), (Ok(None), Ok(None)));
            assert_eq!(many(&near, &["key"]), [Ok(None)]);
        }
        assert_eq!(server.calls("get"), gets + 1);
        server.run(command);
        catch_up(&near);
        assert!(has(&near, "key", "1"), "after {command}");
    }
}

#[test]
fn an_absent_key_keeps_its_place_in_a_batch_and_yields_to_a_write() {
    let server = Server::start();
    let near = open(&server.url());
    server.run("MSET a 1 b 2");
    assert!(text(&near, "none") == Ok(None) && has(&near, "b", "2"));
    let expected = [None, Some("1"), None, Some("2")].map(|value| Ok(value.map(String::from)));
    assert_eq!((many(&near, &["none", "a", "none", "b"]), server.calls("get")), (expected.into(), 3));
    assert_eq!(near.set_if("none", "some", None, Condition::Absent), Ok(true));
    assert!(has(&near, "none", "some"));
}

#[test]
fn a_value_that_looks_like_the_note_of_an_absent_key_is_still_a_value() {
    let server = Server::start();
    let (near, lookalike) = (open(&server.url()), b"\xffabsent\xfe");
    near.set("key", lookalike, None).unwrap();
    assert!((0..3).all(|_| near.get("key").unwrap().as_deref() == Some(lookalike)));
    assert_eq!(stat(&near, "near_unkept_fetches"), 3);
}

#[test]
fn absent_keys_stay_within_maxmemory() {
    let server = Server::start();
    let near = NearCache::open(&server.url(), &format!("{PATIENT}; maxmemory 1mb")).unwrap();
    let keys: Vec<_> = (0..20_000).map(|key| format!("{key:0100}")).collect();
    assert!(many(&near, &keys).iter().all(|value| *value == Ok(None)));
    assert!(stat(&near, "evicted_keys") > 0 && stat(&near, "used_memory_rss") <= 1 << 20);
}

#[test]
fn a_key_that_appears_on_the_node_that_is_importing_its_slot_is_seen_in_time() {
    let cluster = Cluster::start(3, "");
    let near = NearCache::open(&cluster.nodes[0].url(), "near-timeout 20000; near-max-staleness 400").unwrap();
    eventually("its absence is remembered", || text(&near, "{b}key") == Ok(None) && stat(&near, "keyspace_hits") > 0);
    crate::cluster::begin_move(&cluster.nodes[0], &cluster.nodes[1]);
    open(&cluster.nodes[0].url()).set("{b}key", "new", None).unwrap();
    std::thread::sleep(Duration::from_millis(400));
    assert!(has(&near, "{b}key", "new"));
}
