//! Bad input: each kind has an error of its own.

use std::io::{Read, Write};
use std::net::TcpListener;

use kvcache::{Cache, Error, ManualClock, NearCache, RemoteFault};

use crate::support::*;

#[test]
fn a_wrong_url_is_refused_without_being_quoted() {
    for url in [
        "",
        "localhost:6379",
        "http://:secret@localhost",
        "redis://:secret@",
        "redis://:secret@localhost:port",
        "redis://:secret@localhost/first",
        "redis://secret@localhost",
        "redis://:secret/1@localhost",
        "redis://localhost:1#secret@localhost",
        "redis://localhost:1?secret@localhost",
        "redis://localhost:1?password=secret",
        "redis://:se secret@localhost",
        "rediss://:secret@localhost/#insecure",
        "redis://:secret@localhost:1 redis://localhost:2",
    ] {
        let error = fails(NearCache::open(url, ""), RemoteFault::InvalidUrl, "redis://");
        assert!(!format!("{error} {error:?}").contains("secret"), "{error}");
    }
    let swapped = NearCache::open("maxmemory 1gb", "redis://:secret@localhost");
    assert!(!fails(swapped, RemoteFault::InvalidUrl, "redis://").to_string().contains("secret"));
}

#[test]
fn settings_that_make_no_sense_are_refused() {
    let (server, directory) = (Server::start(), tempfile::tempdir().unwrap());
    let is_refused = |error: Error, setting: &str| matches!(&error, Error::InvalidSetting(text) if text.contains(setting.split([' ', '-']).next().unwrap()));
    for setting in [
        "maxmemory-policy noeviction",
        "maxmemory-policy volatile-lru",
        "maintenance manual",
        "appendonly yes",
        "dbfilename dump.rdb",
        "replica yes",
        "near-timeout 0",
        "tls-ca-cert-file ca.pem",
    ] {
        let config = format!("dir '{}'; {setting}", directory.path().display());
        assert!(is_refused(NearCache::open(&server.url(), &config).unwrap_err(), setting), "{setting}");
    }
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
    assert!(matches!(
        Cache::builder().clock(ManualClock::new()).build_near(&server.url()),
        Err(Error::InvalidArgument(_))
    ));

    let near = open(&server.url());
    assert!(is_refused(near.config_set("replica", "yes").unwrap_err(), "replica"));
    near.config_set("maxmemory", "2mb").unwrap();
    assert_eq!(near.config_get("maxmemory").unwrap(), "2097152");
}

#[test]
fn a_server_that_cannot_be_used_is_named_at_open() {
    let port = free_port();
    fails(NearCache::open(&format!("redis://127.0.0.1:{port}"), ""), RemoteFault::Unavailable, &port.to_string());

    let server = Server::start();
    fails(NearCache::open(&format!("{}/99", server.url()), PATIENT), RemoteFault::Refused, "database");
    fails(NearCache::open(&format!("{0} {0}", server.url()), PATIENT), RemoteFault::InvalidUrl, "not in a cluster");
    let full = Server::with("maxclients 1");
    eventually("a second client is turned away", || {
        let _first = full.connect();
        NearCache::open(&full.url(), PATIENT).is_err_and(|error| error.to_string().contains("maxclients"))
    });
    server.signal("STOP");
    fails(NearCache::open(&server.url(), "near-timeout 100"), RemoteFault::Timeout, "near-timeout");
}

#[test]
fn a_server_without_tracking_is_refused() {
    for (command, words) in [("CLIENT", "CLIENT TRACKING"), ("HELLO", "HELLO 3")] {
        let server = Server::with(&format!("rename-command {command} ''"));
        server.run("ACL SETUSER app on >secret ~* +@all");
        let url = server.url().replace("//", "//app:secret@");
        assert!(!fails(NearCache::open(&url, PATIENT), RemoteFault::NoTracking, words).to_string().contains("secret"));
    }
}

/// No package offers these versions, so a mock answers as they would, and accepts every later command.
#[test]
fn a_server_that_is_too_old_to_report_a_flush_is_refused() {
    for (version, is_refused) in
        [("5.9.104", true), ("6.0.0", true), ("6.0.5", true), ("6.0.6", false), ("6.0.10", false), ("10.0.0", false)]
    {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let hello = format!(
            "%4\r\n+server\r\n+redis\r\n+version\r\n+{version}\r\n+mode\r\n+standalone\r\n+role\r\n+master\r\n"
        );
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let (mut stream, mut reply) = (listener.accept().unwrap().0, hello.as_str());
                while stream.read(&mut [0; 4096]).is_ok_and(|len| len > 0) {
                    stream.write_all(std::mem::replace(&mut reply, "+OK\r\n").as_bytes()).unwrap();
                }
            });
            let opened = NearCache::open(&url, PATIENT);
            if is_refused {
                assert!(fails(opened, RemoteFault::NoTracking, "6.0.6 or later").to_string().contains(version));
            } else {
                opened.unwrap();
            }
        });
    }
}

#[test]
fn something_that_is_no_server_is_refused() {
    let endless_line = vec![b'+'; 9 << 20];
    for greeting in [&b"HTTP/1.1 400 Bad Request\r\n\r\n"[..], b"%1\r\n$99999999999\r\n", b"\r\n", &endless_line] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut stream = listener.accept().unwrap().0;
                stream.write_all(greeting).and_then(|()| stream.read_to_end(&mut Vec::new()))
            });
            fails(NearCache::open(&url, PATIENT), RemoteFault::NoTracking, "not a Valkey or Redis server");
        });
    }
}

#[test]
fn a_refusal_concerns_its_own_call_only() {
    let server = Server::start();
    let near = open(&server.url());
    server.run("HSET hash field value");
    fails(text(&near, "hash"), RemoteFault::WrongType, "not a string");
    let long = vec![0; 65_536];
    for result in [near.get(&long).map(drop), near.set(&long, "", None), near.delete(&long).map(drop)] {
        assert_eq!(result, Err(Error::KeyTooLarge { len: long.len(), max: kvcache::MAX_KEY_LEN }));
    }
    near.set("hash", "text", None).unwrap();
    server.run("CONFIG SET maxmemory 1");
    fails(near.set("hash", "more", None), RemoteFault::Refused, "OOM");
    assert!(has(&near, "hash", "text"));
    assert_eq!((stat(&near, "near_errors"), stat(&near, "near_lost_connections")), (2, 0));
}
