//! Sizes and counts as people write them.

use std::io::ErrorKind;

use super::table::Refusal;
use crate::base::error::{Error, Result};
use crate::base::fallible::{NO_MEMORY, message, try_to_string};
use crate::base::os::{cgroup, file, system};

/// Reads a number of bytes, with Redis's units: `k`, `m`, `g` and `t` are powers of 1000, and `kb`,
/// `mb`, `gb` and `tb` (or `KiB`, `Ki` and so on) of 1024. A percentage is of the cgroup's memory limit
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
    const ALLOWED: &str = "a number of bytes with an optional unit (64mb, 1.5gb, 512Mi), or a percentage (70%)";
    let Quantity { digits, scale, unit } = Quantity::read(text)?.ok_or(ALLOWED)?;
    let (multiplier, divisor) = match unit.as_str() {
        "%" if digits == 0 || digits.div_ceil(100) > scale => {
            return Err("a percentage above 0, and at most 100".into());
        }
        "%" => (whole_memory()? as u128, 100),
        "" | "b" if !digits.is_multiple_of(scale) => return Err("a whole number of bytes, or has a unit".into()),
        "" | "b" => (1, 1),
        unit => match split_prefix(unit).ok_or(ALLOWED)? {
            (power, "") => (1000_u128.pow(power), 1),
            (power, "b" | "i" | "ib") => (1024_u128.pow(power), 1),
            _ => return Err(ALLOWED.into()),
        },
    };
    // Rounding up, so that a tiny size never becomes 0, which means no limit.
    let bytes = digits.checked_mul(multiplier).map(|bytes| bytes.div_ceil(scale).div_ceil(divisor));
    bytes.filter(|&bytes| bytes <= 1 << 50).map(|bytes| bytes as usize).ok_or_else(|| "at most 1024tb".into())
}

/// A number of keys, such as `50k`.
pub(super) fn count(text: &str) -> Result<usize, Refusal> {
    const ALLOWED: &str = "a whole number from 0 to 1099511627776, such as 50000, 50k or 1.5m";
    let Quantity { digits, scale, unit } = Quantity::read(text.strip_prefix('+').unwrap_or(text))?.ok_or(ALLOWED)?;
    let multiplier = match split_prefix(&unit) {
        None if unit.is_empty() => 1,
        Some((power, "")) => 1000_u128.pow(power),
        Some((power, "i")) => 1024_u128.pow(power),
        _ => return Err(ALLOWED.into()),
    };
    let count = digits.checked_mul(multiplier).filter(|count| count.is_multiple_of(scale)).map(|count| count / scale);
    count.filter(|&count| count <= 1 << 40).map(|count| count as usize).ok_or_else(|| ALLOWED.into())
}

/// `digits / scale` of a unit, which is in lower case.
struct Quantity {
    digits: u128,
    scale: u128,
    unit: String,
}

impl Quantity {
    fn read(text: &str) -> Result<Option<Self>, Error> {
        let text = ungrouped(text.trim())?;
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits = try_to_string(format_args!("{whole}{fraction}"))?.parse().ok();
        let mut unit = try_to_string(unit.trim_start())?;
        unit.make_ascii_lowercase();
        Ok(digits.zip(10_u128.checked_pow(fraction.len() as u32)).map(|(digits, scale)| Self { digits, scale, unit }))
    }
}

/// `10,000` and `10_000` as `10000`, and any other text as it is. That includes `1,500gb`, whose
/// comma many would mean as a decimal point.
pub(super) fn ungrouped(text: &str) -> Result<String, Error> {
    const SEPARATORS: [char; 2] = [',', '_'];
    let is_grouped = text.split(SEPARATORS).enumerate().all(|(position, group)| {
        let is_in_place = match position {
            0 => (1..=3).contains(&group.len()) && !group.starts_with('0'),
            _ => group.len() == 3,
        };
        is_in_place && group.bytes().all(|byte| byte.is_ascii_digit())
    });
    let mut text = try_to_string(text)?;
    text.retain(|c| !is_grouped || !SEPARATORS.contains(&c));
    Ok(text)
}

/// The power that the unit's first letter stands for, from 1 for kilo, and the rest of the unit.
fn split_prefix(unit: &str) -> Option<(u32, &str)> {
    ['k', 'm', 'g', 't'].into_iter().zip(1..).find_map(|(prefix, power)| Some((power, unit.strip_prefix(prefix)?)))
}

/// What a percentage is of. Never 0, which would mean no limit.
fn whole_memory() -> Result<usize, Refusal> {
    cgroup::memory_limit().map(|limit| limit.unwrap_or_else(system::ram).max(1)).map_err(|error| match error.kind() {
        ErrorKind::OutOfMemory => NO_MEMORY.into(),
        kind => {
            let message = message!("cannot read the cgroup's memory limit: {}", file::reason(&error));
            Refusal::Explained(Error::Io { kind, message })
        }
    })
}
