//! Eight threads read users through the cache. The slow database sees each user once.

use std::error::Error;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use kvcache::Cache;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const USERS: u32 = 50;
const TTL: Duration = Duration::from_secs(300);
const TIMEOUT: Duration = Duration::from_secs(5);

static QUERIES: AtomicU32 = AtomicU32::new(0);

fn query_database(id: u32) -> Result<Option<String>> {
    QUERIES.fetch_add(1, Relaxed);
    thread::sleep(Duration::from_millis(2));
    Ok(Some(format!("user number {id}")))
}

fn serve(cache: &Cache) -> Result<()> {
    for id in 0..USERS {
        let load = || query_database(id).map(|row| row.map(|row| (row, TTL)));
        let user = cache.get_or_load(format!("user:{id}"), TIMEOUT, load)?.ok_or("no such user")?;
        assert_eq!(*user, *format!("user number {id}").as_bytes());
    }
    Ok(())
}

fn main() -> Result<()> {
    let cache = Cache::builder().maxmemory(64 << 20).build()?;
    thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|_| scope.spawn(|| serve(&cache))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("no thread panics"))
    })?;

    // After changing a row, delete its key. A load that is still running cannot bring the old row back.
    cache.delete("user:7")?;

    println!("{} requests made {} queries", 8 * USERS, QUERIES.load(Relaxed));
    assert_eq!(QUERIES.load(Relaxed), USERS);
    Ok(())
}
