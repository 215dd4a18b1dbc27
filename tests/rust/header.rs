//! The committed C header is the one that `build.rs` generates.

use std::{env, fs};

#[test]
fn the_committed_header_is_current() {
    let generated = include_str!(concat!(env!("OUT_DIR"), "/kvcache.h"));
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/include/kvcache.h");
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(path, generated).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == generated, "include/kvcache.h is stale: run `make header`");
}
