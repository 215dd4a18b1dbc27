//! Builds `c_api.c` and `wrapper.cpp` against the library that this test was built with, and runs them.

use std::process::Command;

use crate::support::Server;

fn build_and_run(compiler: &str, arguments: &str) {
    let (server, directory) = (Server::start(), tempfile::tempdir().unwrap());
    server.run("RPUSH list item");
    let (library, program) = (directory.path().join("libkvcache.so.0"), directory.path().join("program"));
    std::os::unix::fs::symlink(std::env::current_exe().unwrap().with_file_name("libkvcache.so"), &library).unwrap();

    let mut compile = Command::new(compiler);
    compile
        .args(arguments.split(' '))
        .args("-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror -Iinclude -o".split(' '));
    assert!(compile.arg(&program).arg(&library).status().unwrap().success());
    let run = Command::new(program).arg(server.url()).env("LD_LIBRARY_PATH", directory.path()).status();
    assert!(run.unwrap().success());
    assert_eq!(server.ask::<String>("GET kept"), "for good");
}

#[test]
fn the_c_calls_work() {
    build_and_run(&std::env::var("CC").unwrap_or("cc".into()), "-std=c99 tests/near/c_api.c");
}

#[test]
fn the_cpp_wrapper_works() {
    build_and_run(&std::env::var("CXX").unwrap_or("c++".into()), "-std=c++17 tests/near/wrapper.cpp");
}
