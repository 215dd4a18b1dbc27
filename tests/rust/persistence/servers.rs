//! Files that go both ways between the cache and a real Valkey.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use fastrand::Rng;
use kvcache::{Cache, ManualClock};
use tempfile::{TempDir, tempdir};

use super::{Contents, LOG, assert_same, churn, contents, logged, on, unix};
use crate::support::{HOUR, eventually, fill};

struct Server {
    process: Child,
    connection: Option<BufReader<TcpStream>>,
    directory: TempDir,
}

impl Server {
    /// Starts on a copy of `file`, if there is one, because a server moves a log as it loads it.
    fn start(file: Option<&Path>) -> Self {
        let directory = tempdir().unwrap();
        file.map(|file| fs::copy(file, directory.path().join(file.file_name().unwrap())).unwrap());
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
        let process = Command::new("valkey-server")
            .args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""])
            .args(["--appendonly", if file.is_some_and(|file| file.ends_with(LOG)) { "yes" } else { "no" }])
            .args(["--aof-load-truncated", "no", "--maxmemory-policy", "allkeys-lfu"])
            .current_dir(&directory)
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let mut server = Self { process, connection: None, directory };
        eventually(|| {
            assert_eq!(server.process.try_wait().unwrap(), None, "the server refused the file");
            server.connection = TcpStream::connect(address).ok().map(BufReader::new);
            server.connection.is_some() && !server.call(&[b"DBSIZE"])[0].starts_with(b"-LOADING")
        });
        server
    }

    /// The reply's strings. Those of one line keep their first character.
    fn call(&mut self, words: &[&[u8]]) -> Vec<Vec<u8>> {
        let connection = self.connection.as_mut().unwrap();
        let mut request = format!("*{}\r\n", words.len()).into_bytes();
        for word in words {
            request.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
        }
        connection.get_mut().write_all(&request).unwrap();
        let (mut strings, mut awaited) = (Vec::new(), 1);
        while awaited > 0 {
            let mut line = String::new();
            connection.read_line(&mut line).unwrap();
            awaited -= 1;
            match line.trim_end().split_at(1) {
                ("*", count) => awaited += count.parse::<usize>().unwrap(),
                ("$", len) => {
                    let mut string = vec![0; len.parse().unwrap()];
                    connection.read_exact(&mut string).and_then(|()| connection.read_exact(&mut [0; 2])).unwrap();
                    strings.push(string);
                }
                _ => strings.push(line.trim_end().into()),
            }
        }
        strings
    }

    fn strings(&mut self) -> Contents {
        let keys = self.call(&[b"SCAN", b"0", b"COUNT", b"10000000", b"TYPE", b"string"]).split_off(1);
        let entry = |key: Vec<u8>| {
            let deadline = str::from_utf8(&self.call(&[b"PEXPIRETIME", &key])[0][1..]).unwrap().parse().ok().map(unix);
            (key.clone(), (self.call(&[b"GET", &key]).remove(0), deadline))
        };
        keys.into_iter().map(entry).collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Either fails only if the server has ended already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn assert_accepted_by(tool: &str, file: &Path) {
    let output = Command::new(tool).arg(file).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

#[test]
#[ignore = "needs valkey-server"]
fn valkey_and_its_tools_take_our_snapshots_and_logs() {
    // By the server's clock the short TTLs of the random commands are long over, and the long ones are not.
    let (directory, clock) = (tempdir().unwrap(), super::booted_at(std::time::SystemTime::now() - HOUR / 4));
    let [snapshot, log] = ["dump.rdb", LOG].map(|name| directory.path().join(name));
    let cache = logged(directory.path(), &clock, "maxkeys 3000").build().unwrap();
    cache.save(&snapshot).unwrap();
    assert_accepted_by("valkey-check-rdb", &snapshot);
    assert_accepted_by("valkey-check-aof", &log);
    cache.set("flushed", "value", None).and_then(|()| cache.flush()).unwrap();
    cache.sync_log().unwrap();
    assert!(Server::start(Some(&log)).strings().is_empty());

    churn(&cache, &clock, 5, 20_000, || cache.rewrite_log().unwrap());
    churn(&cache, &clock, 6, 20_000, || {});
    cache.set("", vec![7; 3 << 20], HOUR).unwrap();
    clock.advance(Duration::from_secs(3));
    cache.save(&snapshot).and_then(|()| cache.sync_log()).unwrap();
    let expected = contents(&cache);
    assert!(expected.len() > 500);
    for (tool, file) in [("valkey-check-rdb", &snapshot), ("valkey-check-aof", &log)] {
        assert_accepted_by(tool, file);
        assert_same(&Server::start(Some(file)).strings(), &expected);
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn valkey_takes_a_snapshot_saved_while_the_index_grew() {
    let directory = tempdir().unwrap();
    let (path, cache) = (directory.path().join("dump.rdb"), Cache::open("maxmemory 256mb").unwrap());
    fill(&cache, 0..200_000, 8);
    std::thread::scope(|threads| {
        threads.spawn(|| fill(&cache, 200_000..1_000_000, 8));
        eventually(|| cache.len() > 200_000);
        cache.save(&path).unwrap();
    });
    let keys = Server::start(Some(&path)).call(&[b"DBSIZE"]).remove(0);
    assert!(str::from_utf8(&keys[1..]).unwrap().parse::<usize>().unwrap() > 200_000);
}

#[test]
#[ignore = "needs valkey-server"]
fn we_take_valkeys_snapshots() {
    let (mut server, mut random) = (Server::start(None), Rng::with_seed(7));
    for id in 0..3000 {
        let value = match id % 3 {
            0 => (random.i64(..) >> random.u32(..64)).to_string().into_bytes(),
            1 => (0..random.usize(..300)).map(|_| random.u8(..)).collect(),
            // Compressible, with references of every length and distance.
            _ => (0..random.usize(..200)).flat_map(|_| vec![random.u8(..4); random.usize(..300)]).collect(),
        };
        let (key, ttl) = (id.to_string(), random.u32(3600..).to_string());
        server.call(&[b"SET", key.as_bytes(), &value, b"EX", ttl.as_bytes()][..if random.bool() { 3 } else { 5 }]);
    }
    let others =
        ["HSET hash f v", "HEXPIRE hash 9999 FIELDS 1 f", "RPUSH list a", "ZADD zset 1 a", "XADD stream * f v"];
    for command in others.into_iter().chain(["SAVE"]) {
        assert_ne!(server.call(&command.split(' ').map(str::as_bytes).collect::<Vec<_>>())[0][0], b'-');
    }
    let cache = on(&ManualClock::new(), "").build().unwrap();
    let report = cache.load(server.directory.path().join("dump.rdb")).unwrap();
    assert_eq!((report.loaded, report.other_type), (3000, 4));
    assert_same(&contents(&cache), &server.strings());
}
