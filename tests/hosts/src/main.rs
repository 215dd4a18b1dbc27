//! The host's own allocations neither count towards the cache's limit nor disturb it.

#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[cfg(feature = "jemalloc")]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

const LIMIT: u64 = 16 << 20;

fn main() -> kvcache::Result<()> {
    let cache = kvcache::Cache::builder().maxmemory(LIMIT as usize).build()?;
    let mut own = Vec::new();
    for len in [100, 3000, 70_000, 100] {
        for id in 0..LIMIT as usize * 5 / 4 / len {
            let (key, value) = (format!("{len}:{id}"), vec![id as u8; len]);
            cache.set(&key, &value, None)?;
            assert!(cache.get(&key)?.as_deref() == Some(&value[..]), "{key} is not as it was written");
            own.push(value);
        }
        let stats = cache.stats()?;
        assert!(stats.used_memory_rss_peak <= LIMIT && stats.breakdown.payload > LIMIT / 2, "{stats:?}");
        assert!(stats.jemalloc.resident <= LIMIT, "{stats:?}");
    }
    cache.flush()?;
    println!("ok, beside {} values of the host's own", own.len());
    Ok(())
}
