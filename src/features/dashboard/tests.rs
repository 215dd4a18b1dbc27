//! Real caches behind real ports. The server's own caps are tested in `http`.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use serde_json::Value;

use super::*;
use crate::{Error, Expiry, FIGURES};

fn get(address: SocketAddr, target: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {target} HTTP/1.1\r\nHost: {address}\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    assert!(head.starts_with("HTTP/1.1 200 "), "{answer}");
    body.to_owned()
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn names(stats_json: &str) -> Vec<Value> {
    parse(stats_json)["caches"].as_array().unwrap().iter().map(|cache| cache["name"].clone()).collect()
}

#[test]
fn the_setting_is_off_by_default_and_a_bare_port_is_on_loopback() {
    assert_eq!(Cache::open("").unwrap().dashboard_address(), None);
    for setting in ["0", "localhost:0", "127.0.0.1:0"] {
        let cache = Cache::builder().set("dashboard", setting).build().unwrap();
        let address = cache.dashboard_address().unwrap();
        assert!(address.ip().is_loopback() && address.port() != 0);
        assert_eq!(cache.config_get("dashboard").unwrap(), address.to_string());
    }
    for setting in ["65536", "example.com:80", "127.0.0.1", "on"] {
        let error = Cache::builder().set("dashboard", setting).build().unwrap_err();
        assert!(error.to_string().contains("such as 127.0.0.1:9121"), "{error}");
    }
}

#[test]
fn a_cache_pays_for_its_own_history_with_a_sixteenth_of_its_limit_at_most() {
    for (limit, expected) in [("1mb", 56 << 10..=64 << 10), ("1gb", 400 << 10..=600 << 10)] {
        let buffers = |setting| {
            let cache = Cache::open(&format!("maxmemory {limit}; maintenance manual; dashboard {setting}")).unwrap();
            // The first write brings a writer's buffers.
            cache.set("key", "value", None).unwrap();
            cache.stat("mem_buffers").unwrap() as usize
        };
        let charged = buffers("0") - buffers("off");
        assert!(expected.contains(&charged), "{charged}");
    }
}

#[test]
fn a_port_in_use_fails_the_open() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let Err(Error::Listen(message)) = Cache::builder().dashboard(address).build() else { panic!("it opened") };
    assert!(message.contains(&format!("{address}: Address already in use")), "{message}");
}

#[test]
fn named_caches_share_a_port_until_the_last_closes() {
    let first = Cache::open("name first; dashboard 0").unwrap();
    let address = first.dashboard_address().unwrap();
    let open = |name| Cache::builder().set("name", name).dashboard(address).build();
    let second = open("second").unwrap();
    assert!(open("first").unwrap_err().to_string().contains("its own `name`"));
    assert_eq!(names(&get(address, "/stats.json")), ["first", "second"]);

    drop(first);
    assert_eq!(names(&get(address, "/stats.json")), ["second"]);
    drop(second);
    TcpListener::bind(address).unwrap();
}

#[test]
fn the_outputs_agree_with_the_cache_and_show_none_of_its_data() {
    let cache = Cache::open("dashboard 0; maintenance manual").unwrap();
    (0..1000).for_each(|key| cache.set(format!("secret:{key}"), "secret", Expiry::Never).unwrap());
    let address = cache.dashboard_address().unwrap();

    let report = parse(&get(address, "/stats.json"));
    for figure in FIGURES {
        assert_eq!(report["caches"][0]["stats"][figure.name], cache.stat(figure.name).unwrap(), "{}", figure.name);
    }
    assert!(report["caches"][0]["stats"]["process_rss"].as_u64() > Some(0));
    assert!(get(address, "/metrics").contains("\nkvcache_keys{cache=\"default\"} 1000\n"));
    assert!(get(address, "/jemalloc.txt").contains("Begin jemalloc statistics"));
    for target in ["/", "/stats.json", "/history.json", "/metrics", "/jemalloc.txt"] {
        assert!(!get(address, target).contains("secret"), "{target}");
    }
}

#[test]
fn a_host_can_serve_the_history_of_a_cache_of_any_name() {
    let cache = Cache::builder().set("name", "a&b =\"é\"").build().unwrap();
    let dashboard = Dashboard::new().unwrap();
    dashboard.add(&cache).unwrap();

    let history = parse(&dashboard.respond("/history.json?cache=a%26b+%3D%22%C3%A9%22&after=0").body);
    let (figures, row) = (history["figures"].as_array().unwrap(), &history["rows"][0]);
    let column = figures.iter().position(|figure| figure["name"] == "maxmemory").unwrap();
    assert_eq!(row[1 + column], 64 << 20);
    for (target, status) in [("/history.json?cache=a", 404), ("/history.json?after=x", 400), ("/../Cargo.toml", 404)] {
        assert_eq!(dashboard.respond(target).status, status, "{target}");
    }
}

#[test]
fn a_dashboard_does_not_keep_a_cache_open() {
    let (cache, dashboard) = (Cache::open("").unwrap(), Dashboard::new().unwrap());
    dashboard.add(&cache).unwrap();
    let weak = cache.downgrade();
    drop(cache);
    assert!(weak.upgrade().is_none());
    assert!(names(&dashboard.respond("/stats.json").body).is_empty());
}
