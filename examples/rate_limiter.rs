//! Two rate limiters that any number of threads can share. Idle clients expire by themselves.

use std::time::{Duration, Instant};

use kvcache::{Cache, Outcome, Result, Update};

const LIMIT: u64 = 10;
const WINDOW_MS: u64 = 600_000;

/// A fixed window: the first request starts a counter, which expires with the window.
fn window_allows(cache: &Cache, client: &str) -> Result<bool> {
    Ok(cache.incr_by_expiring(client, 1, Duration::from_millis(WINDOW_MS))? <= LIMIT as i64)
}

/// A token bucket, kept as the time at which it will be full again.
fn bucket_allows(cache: &Cache, client: &str, now_ms: u64) -> Result<bool> {
    let outcome: Result<_> = cache.update(client, |old| {
        let was_full_at = old.and_then(|bytes| bytes.try_into().ok()).map_or(0, u64::from_le_bytes);
        let full_at = was_full_at.max(now_ms) + WINDOW_MS / LIMIT;
        Ok(match full_at - now_ms {
            ttl @ ..=WINDOW_MS => Update::Set(full_at.to_le_bytes(), Duration::from_millis(ttl).into()),
            _ => Update::Leave,
        })
    });
    Ok(outcome? == Outcome::Changed)
}

fn main() -> Result<()> {
    let (cache, started) = (Cache::open("maxmemory 16mb")?, Instant::now());
    let (mut by_window, mut by_bucket) = (0, 0);
    for _ in 0..25 {
        by_window += u64::from(window_allows(&cache, "window:client-1")?);
        by_bucket += u64::from(bucket_allows(&cache, "bucket:client-1", started.elapsed().as_millis() as u64)?);
    }
    println!("of 25 requests, the window allowed {by_window} and the bucket {by_bucket}");
    assert_eq!((by_window, by_bucket), (LIMIT, LIMIT));
    Ok(())
}
