//! A cluster, through slot moves and failovers.

use kvcache::{ExpireIf, NearCache, Outcome, RemoteFault};

use crate::support::*;

const BRISK: &str = "near-timeout 500; near-max-staleness 400";

/// The slot of `{b}`, which starts on the first primary.
const SLOT: u16 = 3300;

fn id(node: &Server) -> String {
    node.ask("CLUSTER MYID")
}

pub fn begin_move(from: &Server, to: &Server) {
    to.run(&format!("CLUSTER SETSLOT {SLOT} IMPORTING {}", id(from)));
    from.run(&format!("CLUSTER SETSLOT {SLOT} MIGRATING {}", id(to)));
}

fn migrate(from: &Server, to: &Server, key: &str) {
    from.run(&format!("MIGRATE 127.0.0.1 {} {key} 0 10000 REPLACE", to.port));
}

fn finish_move(from: &Server, to: &Server) {
    while let Some(key) = from.ask::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {SLOT} 1")).pop() {
        migrate(from, to, &key);
    }
    [to, from].iter().for_each(|node| node.run(&format!("CLUSTER SETSLOT {SLOT} NODE {}", id(to))));
}

/// One key on each primary, with a copy in `near`.
fn fill(near: &NearCache) -> [String; 3] {
    let keys = Cluster::TAGS.map(|tag| format!("{tag}key"));
    for key in &keys {
        eventually("the key is written", || near.set(key, "old", None).is_ok());
    }
    eventually("there are copies", || many(near, &keys).len() == stat(near, "keys") as usize);
    keys
}

#[test]
fn keys_go_straight_to_their_primaries_and_one_lost_link_spares_the_rest() {
    let cluster = Cluster::start(3, "");
    let near = open(&format!("redis://127.0.0.1:{} redis://localhost:{}", free_port(), cluster.nodes[1].port));
    let keys: Vec<_> =
        (0..3000).map(|key| format!("key{{{}}}{key}", "x".repeat(key % 3) + &"y".repeat(key % 5))).collect();
    keys.iter().for_each(|key| near.set(key, key, None).unwrap());
    let (expected, trips): (Vec<_>, _) =
        (keys.iter().map(|key| Ok(Some(key.clone()))).collect(), stat(&near, "near_round_trips"));
    assert!((0..2).all(|_| many(&near, &keys) == expected));
    assert_eq!((stat(&near, "near_round_trips"), stat(&near, "near_redirects")), (trips + 3, 0));

    let spared = 3000 - cluster.nodes[0].ask::<u64>("DBSIZE");
    cluster.nodes[0].run("CLIENT KILL TYPE normal");
    eventually("only its copies have been swept", || stat(&near, "keys") == spared);
    eventually("they are back", || many(&near, &keys) == expected && stat(&near, "keys") == 3000);
}

#[test]
fn reads_and_writes_follow_a_slot_at_each_step_of_its_move() {
    let cluster = Cluster::start(3, "");
    let (near, [from, to, _]) = (open(&cluster.nodes[0].url()), &cluster.nodes[..]) else { unreachable!() };
    from.run("MSET {b}early old {b}late old");
    assert!(has(&near, "{b}early", "old") && has(&near, "{b}late", "old"));

    begin_move(from, to);
    migrate(from, to, "{b}early");
    near.set("{b}early", "moved", None).unwrap();
    near.set("{b}new", "new", None).unwrap();
    assert!(has(&near, "{b}early", "moved") && has(&near, "{b}new", "new") && has(&near, "{b}late", "old"));
    assert_eq!((text(&near, "{b}none"), stat(&near, "keys")), (Ok(None), 1));
    assert_eq!([1, 2].map(|_| near.incr_by_expiring("{b}count", 1, HOUR)), [Ok(1), Ok(2)]);
    assert_eq!(near.expire("{b}count", HOUR, ExpireIf::NX), Ok(Outcome::Unchanged));
    assert_eq!(near.get_del("{b}count").unwrap().as_deref(), Some(&b"2"[..]));

    finish_move(from, to);
    assert_eq!(near.incr_by_expiring("{b}count", 1, HOUR), Ok(1));
    for value in ["first", "second"] {
        to.run(&format!("SET {{b}}late {value}"));
        eventually("the new owner's value is kept", || has(&near, "{b}late", value) && stat(&near, "keys") == 1);
    }
}

#[test]
fn a_slot_that_moves_in_one_step_leaves_nothing_stale() {
    let cluster = Cluster::start(3, "");
    let near = NearCache::open(&cluster.nodes[0].url(), BRISK).unwrap();
    let [key, ..] = fill(&near);
    // The new owner just claims it, so no MIGRATE deletes the key.
    cluster.nodes[2].run(&format!("CLUSTER SETSLOT {SLOT} NODE {}", id(&cluster.nodes[2])));
    cluster.nodes[2].run(&format!("SET {key} new"));
    eventually("the new owner is read", || has(&near, &key, "new"));
}

#[test]
fn caches_converge_after_slot_moves_killed_connections_and_a_planned_failover() {
    let cluster = Cluster::start(6, "");
    let nodes = &cluster.nodes;
    race(nodes, BRISK, || {
        begin_move(&nodes[0], &nodes[1]);
        finish_move(&nodes[0], &nodes[1]);
        nodes.iter().for_each(|node| node.run("CLIENT KILL TYPE normal"));
        nodes[5].run("CLUSTER FAILOVER");
        Cluster::wait_until_primary(&nodes[5]);
    });
}

#[test]
fn caches_converge_after_a_primary_freezes_and_is_replaced() {
    let cluster = Cluster::start(6, "");
    race(&cluster.nodes, BRISK, || {
        cluster.nodes[0].signal("STOP");
        Cluster::wait_until_primary(&cluster.nodes[3]);
        cluster.nodes[0].signal("CONT");
    });
}

#[test]
fn the_replica_takes_over_from_the_dead_node_that_the_url_names() {
    let mut cluster = Cluster::start(6, "");
    // No heartbeat comes in time to tell of the failover, so the reads have to find out.
    let near = open(&cluster.nodes[0].url());
    let keys = fill(&near);
    cluster.nodes[0].kill();
    eventually("the dead primary's key is an error", || text(&near, &keys[0]).is_err());
    let fetches = stat(&near, "near_fetches");
    assert!(has(&near, &keys[1], "old") && has(&near, &keys[2], "old"));
    assert_eq!(stat(&near, "near_fetches"), fetches);

    for value in ["first", "second"] {
        cluster.run(&format!("SET {} {value}", keys[0]));
        eventually("the new primary's value is kept", || has(&near, &keys[0], value) && stat(&near, "keys") == 3);
    }
}

#[test]
fn a_primary_that_is_cut_off_from_the_others_stops_vouching() {
    let cluster = Cluster::start(3, "");
    let near = NearCache::open(&cluster.nodes[0].url(), BRISK).unwrap();
    let [key, ..] = fill(&near);
    cluster.nodes[1..].iter().for_each(|node| node.signal("STOP"));
    eventually("its copy is no longer served", || {
        text(&near, &key).is_err_and(|error| {
            error.remote_fault() == Some(RemoteFault::Unavailable) && error.to_string().contains("CLUSTERDOWN")
        })
    });
}
