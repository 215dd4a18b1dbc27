//! The values in a table's cells: sizes, operations, TTLs and times.

use anyhow::{Context, Result, bail, ensure};
use jiff::{Timestamp, civil, tz::Offset};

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

/// A finite number, with a decimal point or an unambiguous decimal comma.
#[inline]
pub fn number(text: &[u8]) -> Option<f64> {
    let value: f64 = fast_float2::parse(text).ok().or_else(|| with_decimal_comma(text))?;
    value.is_finite().then_some(value)
}

#[cold]
fn with_decimal_comma(text: &[u8]) -> Option<f64> {
    let text = str::from_utf8(text).ok().filter(|_| !may_group_thousands(text, b','))?;
    text.replacen(',', ".", 1).parse().ok()
}

/// Whether `text` is like `1,500`, which means 1500 in some countries and 1.5 in others.
fn may_group_thousands(text: &[u8], mark: u8) -> bool {
    (5..=7).contains(&text.len()) && text[0] != b'0' && text[text.len() - 4] == mark
}

/// Bytes, from a count of `unit` bytes or a size that has its own unit, such as `4kb`.
#[inline]
pub fn size(text: &[u8], unit: f64) -> Result<u64> {
    let bytes = match number(text) {
        Some(count) if unit == 1.0 && (count != count as u64 as f64 || may_group_thousands(text, b'.')) => None,
        Some(count) => (count >= 0.0).then_some((count * unit) as u64),
        None => str::from_utf8(text)
            .ok()
            .filter(|text| text.ends_with(char::is_alphabetic))
            .and_then(|text| crate::units::parse_size(text).ok()),
    };
    bytes.with_context(|| {
        format!("the size {} is not a whole number of bytes, such as 1500 (no thousands separators)", excerpt(text))
    })
}

/// Milliseconds to live. Traces write "no TTL" as nothing, 0 (memcached) or -1 (Redis).
pub fn ttl(text: &[u8], unit_ms: f64) -> Result<Option<u64>> {
    if text.is_empty() {
        return Ok(None);
    }
    let count = number(text).with_context(|| {
        format!("the TTL {} is not a number, such as 3600 or 1.5 (no thousands separators)", excerpt(text))
    })?;
    ensure!(count >= 0.0 || count == -1.0, "the TTL {} is negative; for none, write 0, -1 or nothing", excerpt(text));
    Ok((count > 0.0).then(|| whole_millis(count * unit_ms).max(1) as u64))
}

/// Unix milliseconds, from an ISO 8601 date and time. One without an offset counts as UTC.
pub fn date_time(text: &[u8]) -> Option<i64> {
    let text = str::from_utf8(text).ok()?;
    let time = text.parse::<Timestamp>().or_else(|_| Offset::UTC.to_timestamp(text.parse::<civil::DateTime>()?));
    time.ok().map(Timestamp::as_millisecond)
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
