//! The values in a table's cells: sizes, operations, TTLs and counts of time.

use anyhow::{Context, Result, bail, ensure};

use super::split::Delimiter;
use super::{Op, WriteIf, excerpt};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum TimeUnit {
    Days,
    S,
    Ms,
    Us,
    Ns,
}

impl TimeUnit {
    pub fn millis(self) -> f64 {
        match self {
            Self::Days => 864e5,
            Self::S => 1e3,
            Self::Ms => 1.0,
            Self::Us => 1e-3,
            Self::Ns => 1e-6,
        }
    }

    /// The unit in which `value` is a Unix time between 2001 and 2096, if there is one.
    pub fn of_unix_time(value: f64) -> Option<Self> {
        [Self::S, Self::Ms, Self::Us, Self::Ns].into_iter().find(|unit| (1e12..4e12).contains(&(value * unit.millis())))
    }
}

/// Whether `count` is a date between 2000 and 2099 as spreadsheets number them: in days since 1900.
pub fn may_be_serial_date(count: f64) -> bool {
    (36_526.0..73_051.0).contains(&count)
}

/// A number of plain digits.
pub fn digits(text: &[u8]) -> Option<u64> {
    if text.is_empty() || text.len() > 19 {
        return None;
    }
    text.iter().try_fold(0, |sum, byte| byte.is_ascii_digit().then(|| sum * 10 + u64::from(byte - b'0')))
}

/// A finite number, with a decimal point, or with commas and groups of digits that can be read in one way.
#[inline]
pub fn number(text: &[u8]) -> Option<f64> {
    let value: f64 =
        fast_float2::parse(text).ok().or_else(|| with_decimal_comma(text)).or_else(|| with_groups(text))?;
    value.is_finite().then_some(value)
}

#[cold]
fn with_decimal_comma(text: &[u8]) -> Option<f64> {
    let text = str::from_utf8(text).ok().filter(|_| !may_group_thousands(text, b','))?;
    text.replacen(',', ".", 1).parse().ok()
}

/// A number such as `1 500`, `1,234,567` or `1.234,5`, in which the first mark can only separate thousands.
#[cold]
fn with_groups(text: &[u8]) -> Option<f64> {
    let text = str::from_utf8(text).ok().filter(|_| !may_group_thousands(text, b','))?;
    ungrouped(text)
}

/// A number, in which a lone comma before three digits separates thousands if `comma_groups`.
#[inline]
fn number_or_groups(text: &[u8], comma_groups: bool) -> Option<f64> {
    number(text).or_else(|| ungrouped(str::from_utf8(text).ok().filter(|_| comma_groups)?))
}

/// What to add to a complaint about a number that has two readings.
fn doubt(text: &[u8]) -> &'static str {
    let has_two_readings = may_group_thousands(text, b',') || may_group_thousands(text, b'.');
    if has_two_readings { "; its mark could be decimal or separate thousands, so leave it out" } else { "" }
}

fn ungrouped(text: &str) -> Option<f64> {
    const GROUP_MARKS: [char; 7] = [',', '.', ' ', '\u{a0}', '\u{202f}', '\'', '’'];
    let mark = text.chars().find(|letter| !letter.is_ascii_digit()).filter(|mark| GROUP_MARKS.contains(mark))?;
    let (whole, fraction) = text.split_once(|letter| letter != mark && ".,".contains(letter)).unwrap_or((text, "0"));
    let mut groups = whole.split(mark);
    let has_digits = |group: &str| digits(group.as_bytes()).is_some();
    let is_grouped = groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'))
        && groups.all(|group| group.len() == 3 && has_digits(group));
    (is_grouped && has_digits(fraction)).then(|| format!("{}.{fraction}", whole.replace(mark, "")).parse().ok())?
}

/// Whether `text` is like `1,500`, which means 1500 in some countries and 1.5 in others.
pub fn may_group_thousands(text: &[u8], mark: u8) -> bool {
    (5..=7).contains(&text.len())
        && text[0] != b'0'
        && text[text.len() - 4] == mark
        && text.iter().filter(|byte| !byte.is_ascii_digit()).count() == 1
}

/// Bytes, from a count of `unit` bytes or a size that has its own unit, such as `4kb`.
#[inline]
pub fn size(text: &[u8], unit: f64, delimiter: Delimiter) -> Result<u64> {
    // Bytes are whole, so `1,131` is over a thousand. But where commas are decimal, which is why a file has
    // semicolons, it is more likely a mistake.
    let comma_groups = delimiter == Delimiter::Comma || (unit == 1.0 && delimiter != Delimiter::Semicolon);
    let bytes = match number_or_groups(text, comma_groups) {
        Some(count) if unit == 1.0 && (count != count as u64 as f64 || may_group_thousands(text, b'.')) => None,
        Some(count) => (count >= 0.0).then_some((count * unit) as u64),
        None => str::from_utf8(text)
            .ok()
            .filter(|text| text.ends_with(char::is_alphabetic))
            .and_then(|text| crate::units::parse_size(text).ok()),
    };
    bytes.with_context(|| {
        format!("the size {} is not a whole number of bytes, such as 1500{}", excerpt(text), doubt(text))
    })
}

/// Milliseconds to live. Traces write "no TTL" as nothing, 0 (memcached) or -1 (Redis).
pub fn ttl(text: &[u8], unit_ms: f64, comma_groups: bool) -> Result<Option<u64>> {
    if text.is_empty() {
        return Ok(None);
    }
    let count = number_or_groups(text, comma_groups)
        .with_context(|| format!("the TTL {} is not a number, such as 3600 or 1.5{}", excerpt(text), doubt(text)))?;
    ensure!(count >= 0.0 || count == -1.0, "the TTL {} is negative; for none, write 0, -1 or nothing", excerpt(text));
    Ok((count > 0.0).then(|| whole_millis(count * unit_ms).max(1) as u64))
}

/// An operation, by its name in Redis, memcached, HTTP or a block trace.
pub fn op(text: &[u8]) -> Result<Op> {
    let write = |when, keep_ttl| Op::Write { when, keep_ttl };
    Ok(match lowercase(text, &mut [0; 16]) {
        b"get" | b"gets" | b"read" | b"r" | b"head" => Op::Read,
        b"set" | b"setex" | b"put" | b"post" | b"write" | b"w" | b"insert" | b"update" => write(WriteIf::Always, false),
        b"add" | b"setnx" => write(WriteIf::Absent, false),
        b"replace" | b"cas" => write(WriteIf::Present, false),
        b"incr" | b"decr" | b"append" | b"prepend" => write(WriteIf::Always, true),
        b"del" | b"delete" | b"remove" | b"unlink" | b"d" => Op::Delete,
        _ => bail!("the operation {} is unknown; use get, set, add, replace or del", excerpt(text)),
    })
}

/// `word` in lower case, or nothing if it is longer than any keyword.
pub fn lowercase<'a>(word: &[u8], buffer: &'a mut [u8; 16]) -> &'a [u8] {
    for (lower, byte) in buffer.iter_mut().zip(word) {
        *lower = byte.to_ascii_lowercase();
    }
    buffer.get(..word.len()).unwrap_or_default()
}

/// Rounds, because 1.001 s comes out a hair under 1001 ms in floating point.
pub fn whole_millis(millis: f64) -> i64 {
    millis.round() as i64
}
