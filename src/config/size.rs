//! Sizes as people write them.

use std::io::ErrorKind;

use super::table::Refusal;
use crate::error::{Error, Result};
use crate::fallible::{NoMemory, message, try_to_string};
use crate::os::{cgroup, file, system};

/// Reads a number of bytes, with Redis's units: `k`, `m`, `g` and `t` are powers of 1000, and `kb`,
/// `mb`, `gb` and `tb` (or `KiB` and so on) of 1024. A percentage is of the cgroup's memory limit
/// or, without one, of RAM.
///
/// ```
/// assert_eq!(kvcache::parse_size("1.5 GB"), Ok(3 << 29));
/// assert_eq!(kvcache::parse_size("100k"), Ok(100_000));
/// assert!(kvcache::parse_size("mb").is_err());
/// ```
pub fn parse_size(text: &str) -> Result<usize> {
    size(text).map_err(|refusal| refusal.into_error(|allowed| message!("{text:?} is not a size: it is {allowed}")))
}

pub(super) fn size(text: &str) -> Result<usize, Refusal> {
    const ALLOWED: &str = "a number of bytes with an optional unit (64mb, 1.5gb, 512 KiB), or a percentage (70%)";
    let mut text = try_to_string(text.trim())?;
    text.make_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = try_to_string(format_args!("{whole}{fraction}"))?.parse().map_err(|_| ALLOWED)?;
    let scale = 10_u128.checked_pow(fraction.len() as u32).ok_or(ALLOWED)?;
    let (multiplier, divisor) = match unit.trim_start() {
        "%" if digits == 0 || digits.div_ceil(100) > scale => {
            return Err("a percentage above 0, and at most 100".into());
        }
        "%" => (whole_memory()? as u128, 100),
        "" | "b" if !digits.is_multiple_of(scale) => return Err("a whole number of bytes, or has a unit".into()),
        "" | "b" => (1, 1),
        unit => {
            let power = "kmgt".find(|prefix| unit.starts_with(prefix)).ok_or(ALLOWED)? as u32 + 1;
            match &unit[1..] {
                "" => (1000_u128.pow(power), 1),
                "b" | "ib" => (1024_u128.pow(power), 1),
                _ => return Err(ALLOWED.into()),
            }
        }
    };
    // Rounding up, so that a tiny size never becomes 0, which means no limit.
    let bytes = digits.checked_mul(multiplier).map(|bytes| bytes.div_ceil(scale).div_ceil(divisor));
    bytes.filter(|&bytes| bytes <= 1 << 50).map(|bytes| bytes as usize).ok_or_else(|| "at most 1024tb".into())
}

/// What a percentage is of.
fn whole_memory() -> Result<usize, Refusal> {
    cgroup::memory_limit().map(|limit| limit.unwrap_or_else(system::ram)).map_err(|error| match error.kind() {
        ErrorKind::OutOfMemory => NoMemory.into(),
        kind => {
            let message = message!("cannot read the cgroup's memory limit: {}", file::reason(&error));
            Refusal::Explained(Error::Io { kind, message })
        }
    })
}
