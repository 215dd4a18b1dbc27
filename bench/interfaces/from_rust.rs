//! Times reads and writes through the Rust crate, in the loop of `workload.h`.

use std::env;
use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};

use kvcache::Cache;

const KEYS: usize = 10_000;
const KEY_LEN: usize = 20;
const VALUE_LEN: usize = 64;
const OFFSETS: usize = 256;
const STRIDE: usize = 7919;
const TTL: Duration = Duration::from_secs(3600);

fn main() -> Result<(), Box<dyn Error>> {
    let [_, operation, seconds, config] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: from_rust copy|borrow|write SECONDS CONFIG".into());
    };
    let length = Duration::try_from_secs_f64(seconds.parse()?)?;
    let keys: String = (0..KEYS).map(|id| format!("user:session:{id:07}\0")).collect();
    let values: Vec<u8> = (0..OFFSETS + VALUE_LEN).map(|i| i as u8).collect();
    // A service's keys and values have no length that the compiler knows.
    let (key_len, value_len) = black_box((KEY_LEN, VALUE_LEN));
    let key = |id: usize| &keys.as_bytes()[id * (KEY_LEN + 1)..][..key_len];
    let value = |id: usize| &values[id % OFFSETS..][..value_len];
    let is_value_of = |id, read: &[u8]| {
        read.len() == VALUE_LEN && read.first() == value(id).first() && read.last() == value(id).last()
    };

    let cache = Cache::open(config)?;
    let write = |id| cache.set(key(id), value(id), TTL).map(|()| true);
    (0..KEYS).try_for_each(|id| write(id).map(drop))?;

    let mut buffer = [0; VALUE_LEN];
    match operation.as_str() {
        "copy" => measure(length, |id| {
            let len = cache.get_into(key(id), black_box(&mut buffer))?;
            Ok(len.is_some_and(|len| is_value_of(id, &buffer[..len])))
        }),
        "borrow" => measure(length, |id| Ok(cache.get(key(id))?.is_some_and(|read| is_value_of(id, &read)))),
        "write" => measure(length, write),
        _ => Err("the operation is copy, borrow or write".into()),
    }
}

fn measure(
    length: Duration,
    mut call: impl FnMut(usize) -> Result<bool, kvcache::Error>,
) -> Result<(), Box<dyn Error>> {
    let start = Instant::now();
    let mut calls = 0;
    while start.elapsed() < length {
        for turn in 0..KEYS {
            if !call(turn * STRIDE % KEYS)? {
                return Err("a read gave the wrong bytes".into());
            }
        }
        calls += KEYS;
    }
    println!("{}", calls as f64 / start.elapsed().as_secs_f64() / 1e6);
    Ok(())
}
