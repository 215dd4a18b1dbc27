//! Any commands under true checksums, as a log to open. The input is the commands, with `#` between them.

#![no_main]

use std::fs;

use kvcache::{Cache, Error};
use tempfile::TempDir;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut log = b"REDIS0010\xff\0\0\0\0\0\0\0\0".to_vec();
    for command in bytes.split(|&byte| byte == b'#') {
        log.extend(format!("#{:08x} {:08x}\r\n", command.len(), crc32c::crc32c(command)).bytes());
        log.extend(command);
    }
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("appendonly.aof");
    fs::write(&path, &log).unwrap();

    let layout = kvcache::inspect(&path, |_| {});
    let builder = Cache::builder().config("maxmemory 1mb; maintenance manual; appendonly yes");
    match builder.set("dir", directory.path().display()).build() {
        Ok(cache) => {
            assert_eq!(cache.stat("aof_dropped_tail").unwrap(), layout.unwrap().torn_bytes);
            cache.validate().unwrap();
        }
        Err(Error::Damaged { .. } | Error::UnsupportedFormat { .. }) => {
            assert!(layout.is_err() && fs::read(&path).unwrap() == log);
        }
        Err(error) => panic!("{error}"),
    }
});
