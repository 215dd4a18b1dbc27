//! Builds `c_api.c` against the library that this test was built with, and runs it.

use std::process::Command;

use crate::support::Server;

#[test]
fn the_c_calls_work() {
    let (server, directory) = (Server::start(), tempfile::tempdir().unwrap());
    server.run("RPUSH list item");
    let (library, program) = (directory.path().join("libkvcache.so.0"), directory.path().join("c_api"));
    std::os::unix::fs::symlink(std::env::current_exe().unwrap().with_file_name("libkvcache.so"), &library).unwrap();

    let mut compile = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    compile.args(
        "-std=c99 -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror -Iinclude tests/near/c_api.c -o".split(' '),
    );
    assert!(compile.arg(&program).arg(&library).status().unwrap().success());
    let run = Command::new(program).arg(server.url()).env("LD_LIBRARY_PATH", directory.path()).status();
    assert!(run.unwrap().success());
    assert_eq!(server.ask::<String>("GET kept"), "for good");
}
