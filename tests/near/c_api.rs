//! Builds the C and C++ programs against the library that `make test-near` has built, and runs them.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::thread;

use tempfile::TempDir;

use crate::support::{Server, eventually, free_port, signal};

/// Returns a command that runs the program, which is in `directory`.
fn build(source: &str, directory: &TempDir) -> Command {
    let (library, program) = (directory.path().join("libkvcache.so.0"), directory.path().join("program"));
    let built = std::env::current_exe().unwrap().parent().unwrap().with_file_name("libkvcache.so");
    assert!(built.exists(), "`make test-near` builds the shared library, which `cargo test` does not");
    std::os::unix::fs::symlink(built, &library).unwrap();
    let (variable, default, standard) =
        if source.ends_with(".c") { ("CC", "cc", "-std=c99") } else { ("CXX", "c++", "-std=c++17") };
    let mut compile = Command::new(std::env::var(variable).unwrap_or(default.into()));
    compile
        .args([standard, source])
        .args("-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror -Iinclude -o".split(' '));
    assert!(compile.arg(&program).arg(&library).status().unwrap().success());
    let mut run = Command::new(program);
    run.env("LD_LIBRARY_PATH", directory.path());
    run
}

fn build_and_run(source: &str) {
    let (server, directory) = (Server::start(), tempfile::tempdir().unwrap());
    server.run("RPUSH list item");
    assert!(build(source, &directory).arg(server.url()).status().unwrap().success());
    assert_eq!(server.ask::<String>("GET kept"), "for good");
}

#[test]
fn the_c_calls_work() {
    build_and_run("tests/near/c_api.c");
}

#[test]
fn the_cpp_wrapper_works() {
    build_and_run("tests/near/wrapper.cpp");
}

const LIMITER: &str = "c-examples/near/prefork_limiter.c";

/// Stops the example, and so its workers, even if the test fails.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        signal(&self.0, "TERM");
        assert!(self.0.wait().unwrap().success() || thread::panicking());
    }
}

#[test]
fn the_workers_of_the_preforking_example_share_one_limit() {
    let (server, directory) = (Server::start(), tempfile::tempdir().unwrap());
    let mut example = Running(build(LIMITER, &directory).arg(server.url()).stdout(Stdio::piped()).spawn().unwrap());
    let url = BufReader::new(example.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    eventually("every worker is up", || server.ask::<String>("CLIENT LIST").matches("name=kvcache").count() == 4);
    let request = || {
        let mut stream = TcpStream::connect(url.strip_prefix("http://").unwrap()).unwrap();
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        std::io::read_to_string(stream).unwrap()
    };
    let replies: Vec<_> = thread::scope(|scope| {
        let clients = [0; 8].map(|_| scope.spawn(|| [0; 50].map(|_| request())));
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    let with = |status| replies.iter().filter(|reply| reply.contains(status)).count();
    let workers: HashSet<_> = replies.iter().map(|reply| reply.lines().last()).collect();
    assert_eq!((with("200 OK"), with("429 Too"), workers.len()), (100, 300, 4));
    assert!(server.calls("get") < 40 && server.ask::<i64>("PTTL requests:127.0.0.1") > 0);

    server.run("SET rate-limit 1000000");
    eventually("the new limit applies", || request().contains("200 OK"));
}

#[test]
fn the_preforking_example_fails_without_a_server() {
    let directory = tempfile::tempdir().unwrap();
    let output = build(LIMITER, &directory).arg(format!("redis://127.0.0.1:{}", free_port())).output().unwrap();
    assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("cannot connect"));
}
