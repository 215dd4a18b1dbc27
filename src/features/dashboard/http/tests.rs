//! The server's caps, against a site that echoes the target.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use super::*;

/// More than the kernel's socket buffers take.
const LARGE_BYTES: usize = 16 << 20;

struct Echo;

impl Site for Echo {
    fn respond(&self, target: &str) -> Response {
        let body = if target == "/large" { "x".repeat(LARGE_BYTES) } else { target.to_owned() };
        Response::ok(Response::PLAIN_TEXT, body)
    }
}

struct Running {
    address: SocketAddr,
    stop: Arc<AtomicBool>,
    waker: mio::Waker,
    thread: Option<JoinHandle<()>>,
}

impl Running {
    fn start() -> Self {
        let (mut server, waker) = Server::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = server.address();
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let thread = thread::spawn(move || {
            while !stopped.load(Ordering::Acquire) {
                server.turn(&Echo, Instant::now() + 100 * PATIENCE);
            }
        });
        Self { address, stop, waker, thread: Some(thread) }
    }

    fn send(&self, bytes: impl AsRef<[u8]>) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(6 * PATIENCE)).unwrap();
        stream.write_all(bytes.as_ref()).unwrap();
        stream
    }

    fn status(&self, request: impl AsRef<[u8]>) -> u16 {
        status(self.send(request))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Release);
        self.waker.wake().unwrap();
        self.thread.take().unwrap().join().unwrap();
    }
}

fn get(target: &str, host: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n")
}

fn answer(mut stream: TcpStream) -> String {
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

fn status(stream: TcpStream) -> u16 {
    answer(stream).split(' ').nth(1).unwrap().parse().unwrap()
}

#[test]
fn a_request_may_arrive_a_byte_at_a_time() {
    let server = Running::start();
    let mut stream = server.send("");
    stream.set_nodelay(true).unwrap();
    for byte in get("/a?b", "localhost").bytes() {
        stream.write_all(&[byte]).unwrap();
        thread::yield_now();
    }
    assert!(answer(stream).ends_with("\r\n\r\n/a?b"));
}

#[test]
fn head_gets_the_length_and_no_body() {
    let answer = answer(Running::start().send("HEAD /abc HTTP/1.0\r\n\r\n"));
    assert!(answer.contains("Content-Length: 4\r\n") && answer.ends_with("\r\n\r\n"), "{answer}");
}

#[test]
fn only_loopback_names_are_answered_on_loopback() {
    let server = Running::start();
    for host in ["localhost", "LocalHost:80", "127.0.0.1:9121", "127.8.9.1", "[::1]", "[::1]:9121"] {
        assert_eq!(server.status(get("/", host)), 200, "{host}");
    }
    for host in ["example.com", "localhost.example.com", "127.0.0.1.example.com:80", "192.0.2.1", "localhost:x", ""] {
        assert_eq!(server.status(get("/", host)), 403, "{host}");
    }
}

#[test]
fn any_name_is_answered_on_other_addresses() {
    assert!(matches!(request::parse(get("/", "example.com").as_bytes(), false), Ok(Some(_))));
}

#[test]
fn bad_requests_get_a_status_that_names_the_fault() {
    let server = Running::start();
    let many_headers = format!("GET / HTTP/1.1\r\nHost: localhost\r\n{}\r\n", "A: b\r\n".repeat(MAX_HEADERS));
    let upload = format!("POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999\r\n\r\n{}", "x".repeat(99_999));
    for (request, expected) in [
        ("\x16\x03\x01\x02\x00\x01", 400),
        ("GET /\r\n\r\n", 400),
        ("GET / HTTP/1.1\r\n\r\n", 400),
        ("GET / HTTP/1.1\r\nHost: localhost\r\nHost: example.com\r\n\r\n", 400),
        (&upload, 405),
        (&many_headers, 431),
        (&get(&"/a".repeat(4 * MAX_REQUEST_BYTES), "localhost"), 431),
    ] {
        assert_eq!(server.status(request), expected, "{request:.40}");
    }
    assert_eq!(server.status(get("/", "localhost")), 200);
}

#[test]
fn idle_connections_are_pushed_out_or_time_out_and_viewers_get_through() {
    let server = Running::start();
    let mut idle: Vec<_> = (0..MAX_CONNECTIONS).map(|_| server.send("")).collect();
    assert_eq!(server.status(get("/", "localhost")), 200);
    assert_eq!(status(idle.remove(0)), 503);
    assert_eq!(status(idle.pop().unwrap()), 408);
}

#[test]
fn readers_that_stall_are_dropped_for_one_that_reads() {
    let server = Running::start();
    let stalled = server.send(get("/large", "localhost"));
    stalled.peek(&mut [0]).unwrap();
    assert!(answer(server.send(get("/large", "localhost"))).len() > LARGE_BYTES);
    assert!(answer(stalled).len() < LARGE_BYTES);
}
