//! First use.

use std::time::Duration;

fn main() -> kvcache::Result<()> {
    let cache = kvcache::Cache::open("maxmemory 256mb")?;
    cache.set("user:1", "Ada", Duration::from_secs(60))?;

    // No copy is made: the value stays where it is for as long as `name` lives.
    let name = cache.get("user:1")?.expect("it has just been set");
    println!("user:1 is {}", name.escape_ascii());
    Ok(())
}
