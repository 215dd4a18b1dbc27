//! The output of `redis-cli MONITOR`:
//!
//! ```text
//! 1767225600.123456 [0 127.0.0.1:50412] "SET" "user:1" "caf\xc3\xa9" "EX" "60"
//! ```
//!
//! Commands on strings and on keys become requests. The rest are counted, since
//! the cache has no hashes, lists or sets to replay them on.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, bail};

use super::batch::Batcher;
use super::{ExpireIf, Op, WriteIf, excerpt, fields};

/// Bounds the tally of skipped commands, whose names come from the input.
const MAX_SKIPPED_NAMES: usize = 512;
/// About the size of a counter, whose value MONITOR does not show.
const COUNTER_BYTES: u64 = 8;

pub fn recognises(line: &[u8]) -> bool {
    Prefix::parse(line).is_some()
}

/// Writes the name that `key` of `database` has in the one cache that all databases share.
pub fn qualify(database: u64, key: &[u8], qualified: &mut Vec<u8>) {
    qualified.clear();
    if database != 0 {
        qualified.push(0xff);
        qualified.extend((database as u32).to_le_bytes());
    }
    qualified.extend_from_slice(key);
}

struct Prefix<'a> {
    time_ms: i64,
    database: u64,
    /// From the opening quote of the command's name.
    command: &'a [u8],
}

impl<'a> Prefix<'a> {
    fn parse(line: &'a [u8]) -> Option<Self> {
        let mut parts = line.trim_ascii().splitn(3, |&byte| byte == b' ');
        let seconds = fields::number(parts.next()?)?;
        let database = fields::digits(parts.next()?.strip_prefix(b"[")?)?;
        let rest = parts.next()?;
        let command = &rest[memchr::memchr(b'"', rest)?..];
        Some(Self { time_ms: fields::whole_millis(seconds * 1e3), database, command })
    }
}

/// A command's words with their escapes undone, in buffers that are reused.
#[derive(Default)]
struct Words {
    bytes: Vec<u8>,
    spans: Vec<Range<usize>>,
}

impl Words {
    fn parse(&mut self, mut text: &[u8]) -> Option<()> {
        self.bytes.clear();
        self.spans.clear();
        while !text.is_empty() {
            text = text.strip_prefix(b"\"")?;
            let start = self.bytes.len();
            loop {
                let stop = memchr::memchr2(b'"', b'\\', text)?;
                self.bytes.extend_from_slice(&text[..stop]);
                let (byte, rest) = match &text[stop..] {
                    [b'"', rest @ ..] => {
                        text = rest.trim_ascii_start();
                        break;
                    }
                    [_, b'x', high, low, rest @ ..] => {
                        let digit = |byte: &u8| char::from(*byte).to_digit(16);
                        ((digit(high)? << 4 | digit(low)?) as u8, rest)
                    }
                    [_, b'n', rest @ ..] => (b'\n', rest),
                    [_, b'r', rest @ ..] => (b'\r', rest),
                    [_, b't', rest @ ..] => (b'\t', rest),
                    [_, b'a', rest @ ..] => (0x07, rest),
                    [_, b'b', rest @ ..] => (0x08, rest),
                    [_, byte, rest @ ..] => (*byte, rest),
                    _ => return None,
                };
                self.bytes.push(byte);
                text = rest;
            }
            self.spans.push(start..self.bytes.len());
        }
        Some(())
    }

    fn get(&self, index: usize) -> Option<&[u8]> {
        self.spans.get(index).map(|span| &self.bytes[span.clone()])
    }

    fn from(&self, index: usize) -> impl Iterator<Item = &[u8]> {
        self.spans.iter().skip(index).map(|span| &self.bytes[span.clone()])
    }
}

/// A request whose key is still an index into the command's words.
struct Step {
    key: usize,
    op: Op,
    size: Option<u64>,
    ttl_ms: Option<u64>,
}

#[derive(Default)]
pub struct Monitor {
    words: Words,
    steps: Vec<Step>,
    key: Vec<u8>,
    /// The database of the first request, and whether any other has had one.
    database: Option<u64>,
    several_databases: bool,
    skipped: BTreeMap<Vec<u8>, u64>,
}

impl Monitor {
    pub fn parse(&mut self, line: &[u8], out: &mut Batcher) -> Result<()> {
        let Some(prefix) = Prefix::parse(line) else {
            // Each capture starts with this, so joined captures hold several.
            if line.trim_ascii() == b"OK" {
                return Ok(());
            }
            bail!("{} is not a line of MONITOR output", excerpt(line));
        };
        self.words.parse(prefix.command).context("the command is cut short, or its quoting is broken")?;
        out.set_time(prefix.time_ms)?;

        let mut buffer = [0; 16];
        let name = fields::lowercase(self.words.get(0).unwrap_or_default(), &mut buffer);
        // All databases share the one cache, which can only be flushed as a whole.
        let partial_flush =
            name == b"flushdb" && (self.several_databases || self.database.is_some_and(|used| used != prefix.database));
        self.steps.clear();
        if partial_flush || translate(name, &self.words, prefix.time_ms, &mut self.steps).is_none() {
            self.count_skipped();
            return Ok(());
        }
        self.several_databases |= *self.database.get_or_insert(prefix.database) != prefix.database;

        for step in &self.steps {
            qualify(prefix.database, self.words.get(step.key).unwrap_or_default(), &mut self.key);
            match step.size {
                Some(size) if name == b"append" => out.push_append(&self.key, step.op, size)?,
                size => out.push(&self.key, step.op, size, step.ttl_ms)?,
            }
        }
        Ok(())
    }

    fn count_skipped(&mut self) {
        let mut name = self.words.get(0).unwrap_or_default().to_ascii_uppercase();
        if name.len() > 32 || (self.skipped.len() >= MAX_SKIPPED_NAMES && !self.skipped.contains_key(&name)) {
            name = b"others".to_vec();
        }
        *self.skipped.entry(name).or_default() += 1;
    }

    pub fn notes(&self) -> Option<String> {
        let mut skipped: Vec<_> = self.skipped.iter().collect();
        skipped.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let total: u64 = self.skipped.values().sum();
        let commonest: Vec<_> =
            skipped.iter().take(5).map(|(name, count)| format!("{} {count}", name.escape_ascii())).collect();
        let more = if skipped.len() > commonest.len() { ", ..." } else { "" };
        (total > 0).then(|| format!("commands not replayed: {total} ({}{more})", commonest.join(", ")))
    }
}

/// Adds the requests that a command makes. `None` if it is not one that is
/// replayed, or has arguments that the server will have refused.
fn translate(name: &[u8], words: &Words, now_ms: i64, steps: &mut Vec<Step>) -> Option<()> {
    let count = words.spans.len();
    let size = |index| words.get(index).map(|value| value.len() as u64);
    let ttl = |form: &[u8], index| ttl_ms(form, words.get(index)?, now_ms);
    let write = |when, keep_ttl| Op::Write { when, keep_ttl };
    let mut add = |key, op, size, ttl_ms| steps.push(Step { key, op, size, ttl_ms });
    match name {
        b"flushall" | b"flushdb" => add(0, Op::Flush, None, None),
        _ if count < 2 => return None,
        b"get" | b"getrange" | b"substr" => add(1, Op::Read, None, None),
        b"mget" => (1..count).for_each(|key| add(key, Op::Read, None, None)),
        b"del" | b"unlink" => (1..count).for_each(|key| add(key, Op::Delete, None, None)),
        b"getdel" => {
            add(1, Op::Read, None, None);
            add(1, Op::Delete, None, None);
        }
        b"getex" => {
            let flags = Flags::parse(words.from(2), now_ms)?;
            add(1, Op::Read, None, None);
            if count > 2 {
                add(1, Op::Expire(ExpireIf::Always), None, flags.ttl_ms);
            }
        }
        b"set" | b"getset" => {
            let flags = Flags::parse(words.from(3), now_ms)?;
            add(1, write(flags.when, flags.keep_ttl), Some(size(2)?), flags.ttl_ms);
        }
        b"setex" | b"psetex" => {
            let ttl_ms = ttl(if name == b"setex" { b"ex" } else { b"px" }, 2).filter(|&ttl_ms| ttl_ms > 0)?;
            add(1, write(WriteIf::Always, false), Some(size(3)?), Some(ttl_ms));
        }
        b"mset" | b"msetnx" | b"setnx" => {
            let when = if name == b"mset" { WriteIf::Always } else { WriteIf::Absent };
            for key in (1..count).step_by(2) {
                add(key, write(when, false), Some(size(key + 1)?), None);
            }
        }
        b"append" => add(1, write(WriteIf::Always, true), Some(size(2)?), None),
        b"incr" | b"decr" | b"incrby" | b"decrby" | b"incrbyfloat" => {
            add(1, write(WriteIf::Always, true), Some(COUNTER_BYTES), None)
        }
        b"persist" => add(1, Op::Expire(ExpireIf::HasTtl), None, None),
        b"expire" | b"pexpire" | b"expireat" | b"pexpireat" => {
            let when = match fields::lowercase(words.from(3).last().unwrap_or_default(), &mut [0; 16]) {
                b"nx" => ExpireIf::NoTtl,
                b"xx" => ExpireIf::HasTtl,
                b"gt" => ExpireIf::Later,
                b"lt" => ExpireIf::Sooner,
                _ => ExpireIf::Always,
            };
            add(1, Op::Expire(when), None, Some(ttl(name, 2)?));
        }
        _ => return None,
    }
    Some(())
}

/// The options of SET and GETEX.
struct Flags {
    when: WriteIf,
    keep_ttl: bool,
    ttl_ms: Option<u64>,
}

impl Flags {
    fn parse<'a>(mut words: impl Iterator<Item = &'a [u8]>, now_ms: i64) -> Option<Self> {
        let mut flags = Self { when: WriteIf::Always, keep_ttl: false, ttl_ms: None };
        while let Some(word) = words.next() {
            match fields::lowercase(word, &mut [0; 16]) {
                b"nx" => flags.when = WriteIf::Absent,
                b"xx" => flags.when = WriteIf::Present,
                b"keepttl" => flags.keep_ttl = true,
                b"get" | b"persist" => {}
                form => {
                    let amount = words.next().filter(|amount| fields::digits(amount) > Some(0))?;
                    flags.ttl_ms = Some(ttl_ms(form, amount, now_ms)?);
                }
            }
        }
        Some(flags)
    }
}

/// The time left by an option such as `EX 60` or a command such as `PEXPIREAT`.
fn ttl_ms(form: &[u8], amount: &[u8], now_ms: i64) -> Option<u64> {
    let (unit_ms, since_ms) = match form {
        b"ex" | b"expire" => (1000, 0),
        b"px" | b"pexpire" => (1, 0),
        b"exat" | b"expireat" => (1000, now_ms),
        b"pxat" | b"pexpireat" => (1, now_ms),
        _ => return None,
    };
    let amount: i64 = str::from_utf8(amount).ok()?.parse().ok()?;
    Some(amount.checked_mul(unit_ms)?.saturating_sub(since_ms).max(0) as u64)
}
