//! A single-threaded server: the cache has no thread, and sessions expire within the loop's ticks.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use kvcache::{Cache, Cause, Maintenance, Result};

const TICK_BUDGET: Duration = Duration::from_micros(500);

fn main() -> Result<()> {
    let cache = Cache::builder().maxmemory(16 << 20).maintenance(Maintenance::Manual).build()?;
    let (sender, ended) = mpsc::channel();
    cache.on_removal(move |gone| _ = sender.send((gone.key.escape_ascii().to_string(), gone.cause)))?;

    for id in 1..=5 {
        cache.set(format!("session:{id}"), "state", Duration::from_millis(20 * id))?;
    }

    while !cache.is_empty() {
        let next = cache.tick(TICK_BUDGET)?;
        for (session, cause) in ended.try_iter() {
            println!("{session} has ended");
            assert_eq!(cause, Cause::Expired);
        }
        thread::sleep(next); // your poll goes here
    }
    Ok(())
}
