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

/// `12.5%`. Only none is `0%`, and only all is `100%`.
pub fn percent(share: f64) -> String {
    let rounded = (share * 1000.0).round() / 10.0;
    format!("{}%", if share > 0.0 && share < 1.0 { rounded.clamp(0.1, 99.9) } else { rounded })
}

/// Bytes from a size as the cache's settings write it: `64mb`, `1.5 GiB`.
pub fn parse_size(text: &str) -> kvcache::Result<u64> {
    kvcache::parse_size(text).map(|bytes| bytes as u64)
}
