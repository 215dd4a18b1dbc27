//! Numbers as people read and write them.

use indicatif::HumanCount;

/// `1,500,000`
pub fn count(count: u64) -> String {
    HumanCount(count).to_string()
}

/// `64 MiB`, `1.5 GiB`
pub fn bytes(bytes: u64) -> String {
    indicatif::BinaryBytes(bytes).to_string().replace(".00 ", " ")
}

/// Bytes from a size as the cache's settings write it: `64mb`, `1.5 GiB`.
pub fn parse_size(text: &str) -> kvcache::Result<u64> {
    kvcache::parse_size(text).map(|bytes| bytes as u64)
}
