//! kvcache's speed under each eviction policy.

use anyhow::{Context, Result};

use crate::harness::{Table, isolate, show_rate};
use crate::options::Options;
use crate::subjects::kvcache::Kvcache;
use crate::workload::{Dataset, Pattern, Traffic};

const POLICIES: [&str; 11] = [
    "allkeys-adaptive",
    "allkeys-lru",
    "allkeys-lfu",
    "allkeys-lrm",
    "allkeys-random",
    "volatile-lru",
    "volatile-lfu",
    "volatile-lrm",
    "volatile-random",
    "volatile-ttl",
    "noeviction",
];

/// A quarter of `speed`'s full cache, since each policy fills its own.
const FULL: Dataset = Dataset::usual(Dataset::FULL.entries / 4, Dataset::FULL.limit / 4);

const COLUMNS: [(&str, Dataset, Pattern, usize); 5] = [
    ("small-get-1", Dataset::SMALL, Pattern::Get, 1),
    ("small-get-2", Dataset::SMALL, Pattern::Get, 2),
    ("small-overwrite-1", Dataset::SMALL, Pattern::Overwrite, 1),
    ("full-insert-1", FULL, Pattern::Insert, 1),
    ("full-lookaside-2", FULL, Pattern::Lookaside, 2),
];

pub fn cells() -> impl Iterator<Item = String> {
    POLICIES.into_iter().map(cell)
}

fn cell(policy: &str) -> String {
    format!("policy-{policy}")
}

pub fn run(options: &Options) -> Result<()> {
    let policies: Vec<_> = POLICIES.into_iter().filter(|policy| options.wants(&cell(policy))).collect();
    if policies.is_empty() {
        return Ok(());
    }
    let traffic = COLUMNS.iter().map(|&(_, dataset, pattern, _)| Traffic::new(pattern, dataset));
    let traffic = traffic.collect::<Result<Vec<_>>>()?;

    let mut table =
        Table::new("Policies", "kvcache alone, in millions of keys a second. Full is 32 MiB here.", ["Cell"]);
    table.and(COLUMNS.map(|(name, ..)| name));
    for policy in policies {
        table.row([cell(policy)]);
        for ((_, dataset, _, threads), traffic) in COLUMNS.into_iter().zip(&traffic) {
            if policy == "noeviction" && dataset == FULL {
                break;
            }
            let result = isolate(|| {
                let cache = Kvcache::open(options, dataset.setup(), &format!("maxmemory-policy {policy}"))?;
                traffic.prepare(&cache)?;
                traffic.measure(options, &cache, threads)
            });
            table.and([show_rate(result.context(policy)?.rate)]);
        }
    }
    table.print();
    Ok(())
}
