//! Keys that are hot here, and that the server would take for cold.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use kvcache::{Cache, NearCache};

use crate::support::*;

fn store(server: &Server, prefix: &str, count: usize) -> Vec<String> {
    let keys: Vec<_> = (0..count).map(|key| format!("{prefix}{key}")).collect();
    let pairs: Vec<_> = keys.iter().map(|key| (key, "value")).collect();
    redis::cmd("MSET").arg(pairs).exec(&mut server.connect().unwrap()).unwrap();
    keys
}

fn read(near: &NearCache, keys: &[String]) {
    keys.iter().for_each(|key| drop(near.get(key).unwrap()));
}

#[test]
fn hot_keys_survive_the_servers_lru() {
    let server = Server::with("maxmemory 12mb\nmaxmemory-policy allkeys-lru\nmaxmemory-samples 10");
    let (hot, untouched) = (store(&server, "hot", 100), store(&server, "untouched", 100));
    let near = open(&server.url());
    let silent = NearCache::open(&server.url(), &format!("{PATIENT}; near-touch-rate 0")).unwrap();
    // Other clients replace all that the server holds about every five seconds.
    let (mut connection, filler) = (server.connect().unwrap(), vec![b'x'; 4000]);
    for step in 0..200 {
        read(&near, &hot);
        read(&silent, &untouched);
        let pairs: Vec<_> = (0..25).map(|key| (format!("filler-{step}-{key}"), &filler)).collect();
        redis::cmd("MSET").arg(pairs).exec(&mut connection).unwrap();
        std::thread::sleep(Duration::from_millis(50));
    }
    let survivors = |keys: &[String]| server.ask::<usize>(&format!("EXISTS {}", keys.join(" ")));
    assert_eq!((survivors(&hot), stat(&near, "near_fetches")), (100, 100));
    assert!(survivors(&untouched) < 20 && stat(&silent, "near_touches") == 0);
}

#[test]
fn touches_keep_to_their_rate_and_stop_with_the_hits() {
    let server = Server::start();
    let (keys, start) = (store(&server, "key", 5000), Instant::now());
    let near = NearCache::open(&server.url(), &format!("{PATIENT}; near-touch-rate 100")).unwrap();
    eventually("batches have caused touches", || {
        many(&near, &keys).len() == 5000 && stat(&near, "near_touches") >= 200
    });
    assert!(stat(&near, "near_touches") as f64 <= 100.0 * start.elapsed().as_secs_f64() + 50.0);
    eventually("a second passes without one", || {
        let touches = server.calls("touch");
        std::thread::sleep(Duration::from_secs(1));
        server.calls("touch") == touches
    });
}

#[test]
fn each_primary_of_a_cluster_hears_of_its_own_keys() {
    let cluster = Cluster::start(3, "");
    let near = open(&cluster.nodes[0].url());
    let keys: Vec<_> = (0..60).map(|key| key.to_string()).collect();
    keys.iter().for_each(|key| near.set(key, "value", None).unwrap());
    eventually("all have been touched", || {
        read(&near, &keys);
        cluster.nodes.iter().all(|node| node.calls("touch") >= node.ask("DBSIZE"))
    });
    assert!(cluster.nodes.iter().all(|node| !node.ask::<String>("INFO errorstats").contains("errorstat_")));
}

#[test]
fn a_user_who_may_not_touch_is_told_once_and_loses_nothing_else() {
    let (server, log) = (Server::with("user app on >secret ~* +@all -touch"), Arc::new(Mutex::new(String::new())));
    let (keys, sink) = (store(&server, "key", 10), log.clone());
    let builder = Cache::builder().config(PATIENT).log(move |line| sink.lock().unwrap().push_str(line));
    let near = builder.build_near(&server.url().replace("//", "//app:secret@")).unwrap();
    let warnings = || {
        read(&near, &keys);
        log.lock().unwrap().matches("without TOUCH").count()
    };
    eventually("the log has been told", || warnings() == 1);
    std::thread::sleep(Duration::from_millis(600));
    warnings();
    std::thread::sleep(Duration::from_millis(300));
    assert_eq!((warnings(), stat(&near, "near_fetches"), stat(&near, "near_errors")), (1, 10, 0));
}
