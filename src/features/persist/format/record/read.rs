//! Decodes records, and accepts nothing but what the encoder writes.

use std::io::Read;

use super::{Extension, Notice};
use crate::features::persist::format::command::{Command, Scratch, Span};
use crate::features::persist::format::source::{BoxedFault, Fault, Parsed, RunningChecksum, Source};

/// Longer than any line of a record but its key and its value.
const MAX_LINE: usize = 32;

pub(crate) enum Decoded {
    Command(Command),
    Notice(Notice),
    /// The records in this many bytes hold together or not at all. Only a log has groups.
    Group(u32),
}

/// The next record or notice, or `None` if the input ends cleanly here.
pub(crate) fn read<R: Read>(source: &mut Source<R>, scratch: &mut Scratch) -> Parsed<Option<Decoded>> {
    let start = source.offset();
    match source.peek()? {
        None => return Ok(None),
        Some(b'#') => {}
        Some(b'*') => {
            let reason = "a command has no checksum line, so kvcache did not write it";
            return Err(Fault::unsupported(start, reason));
        }
        Some(_) => return Err(Fault::damaged(start, "no record begins here")),
    }
    let mut record = RecordParser { source, start, end: u64::MAX, line: [0; MAX_LINE] };
    let line = record.line()?;
    let Some((len, checksum)) = line.strip_prefix(b"#").and_then(hex_pair) else {
        return annotation(line).map(Some).ok_or_else(|| record.malformed());
    };
    record.end = record.source.offset() + u64::from(len);
    record.source.start_checksum(RunningChecksum::OfRecord(0));
    let old_checksum = record.old_checksum()?;
    let command = match record.command(scratch)? {
        Word::Change(Command::Append { key, tail, to }) => {
            record.skip_repeated_deadline(scratch)?;
            Command::Append { key, tail, to: Extension { old_checksum, ..to } }
        }
        _ if old_checksum.is_some() => return Err(record.malformed()),
        Word::Change(command) => command,
        Word::Multi => record.rename(scratch)?,
        Word::Exec => return Err(record.malformed()),
    };
    if record.source.offset() != record.end {
        return Err(record.malformed());
    }
    if source.checksum() != u64::from(checksum) {
        return Err(Fault::damaged(start, "a record's checksum does not match"));
    }
    Ok(Some(Decoded::Command(command)))
}

/// Two numbers of eight digits, and the end of the line.
#[inline]
fn hex_pair(line: &[u8]) -> Option<(u32, u32)> {
    let line: &[u8; 17] = line.strip_suffix(b"\r\n")?.try_into().ok()?;
    hex(&line[..8]).zip(hex(&line[9..])).filter(|_| line[8] == b' ')
}

#[inline]
fn hex(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |number, digit| match digit {
        b'0'..=b'9' => Some(number << 4 | u32::from(digit - b'0')),
        b'a'..=b'f' => Some(number << 4 | u32::from(digit - b'a' + 10)),
        _ => None,
    })
}

fn annotation(line: &[u8]) -> Option<Decoded> {
    if let Some(lengths) = line.strip_prefix(b"#group ") {
        return hex_pair(lengths).filter(|&(len, twin)| len == !twin).map(|(len, _)| Decoded::Group(len));
    }
    Some(Decoded::Notice(match line {
        b"#restart\r\n" => Notice::Restart,
        _ => Notice::Offset(number(line.strip_prefix(b"#offset ")?)?),
    }))
}

/// Decimal digits, and the end of the line.
#[inline]
fn number(line: &[u8]) -> Option<u64> {
    let digits = line.strip_suffix(b"\r\n").filter(|digits| !digits.is_empty())?;
    digits
        .iter()
        .try_fold(0_u64, |number, &digit| number.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into()))
}

struct RecordParser<'a, R> {
    source: &'a mut Source<R>,
    start: u64,
    /// Where the header says that the record ends.
    end: u64,
    line: [u8; MAX_LINE],
}

enum Word {
    Change(Command),
    Multi,
    Exec,
}

impl<R: Read> RecordParser<'_, R> {
    /// The line that an append may begin with.
    #[inline]
    fn old_checksum(&mut self) -> Parsed<Option<u32>> {
        if self.source.offset() == self.end || self.source.peek()? != Some(b'#') {
            return Ok(None);
        }
        let digits = self.line()?.strip_prefix(b"#after ").and_then(|line| line.strip_suffix(b"\r\n"));
        digits.filter(|digits| digits.len() == 8).and_then(hex).map(Some).ok_or_else(|| self.malformed())
    }

    /// An append keeps its key's deadline, and repeats it only for servers.
    fn skip_repeated_deadline(&mut self, scratch: &mut Scratch) -> Parsed<()> {
        if self.source.offset() == self.end {
            return Ok(());
        }
        if (self.count(b"*")?, self.word()?) != (3, b"PEXPIREAT\r\n") {
            return Err(self.malformed());
        }
        self.string(scratch, 0)?;
        self.time().map(drop)
    }

    /// What follows MULTI.
    #[cold]
    fn rename(&mut self, scratch: &mut Scratch) -> Parsed<Command> {
        if let Word::Change(Command::Set { key, value, deadline }) = self.command(scratch)?
            && let Word::Change(Command::Delete { key: from }) = self.command(scratch)?
            && let Word::Exec = self.command(scratch)?
        {
            return Ok(Command::Rename { from, key, value, deadline });
        }
        Err(self.malformed())
    }

    #[inline]
    fn command(&mut self, scratch: &mut Scratch) -> Parsed<Word> {
        let (max_key, max_value) = (scratch.max_key_len(), scratch.max_value_len());
        let count = self.count(b"*")?;
        Ok(Word::Change(match (self.word()?, count) {
            (b"SET\r\n", 3 | 5) => {
                let (key, value) = (self.string(scratch, max_key)?, self.string(scratch, max_value)?);
                if count == 5 && self.word()? != b"PXAT\r\n" {
                    return Err(self.malformed());
                }
                Command::Set { key, value, deadline: (count == 5).then(|| self.time()).transpose()? }
            }
            (b"SETRANGE\r\n", 4) => {
                let key = self.string(scratch, max_key)?;
                let old_len = number(self.word()?).ok_or_else(|| self.malformed())?;
                let to = Extension { old_len, old_checksum: None };
                Command::Append { key, tail: self.string(scratch, max_value)?, to }
            }
            (b"PEXPIREAT\r\n", 3) => {
                Command::SetDeadline { key: self.string(scratch, max_key)?, deadline: Some(self.time()?) }
            }
            (b"PERSIST\r\n", 2) => Command::SetDeadline { key: self.string(scratch, max_key)?, deadline: None },
            (b"DEL\r\n", 2) => Command::Delete { key: self.string(scratch, max_key)? },
            (b"FLUSHALL\r\n", 1) => Command::Flush,
            (b"MULTI\r\n", 1) => return Ok(Word::Multi),
            (b"EXEC\r\n", 1) => return Ok(Word::Exec),
            _ => return Err(self.malformed()),
        }))
    }

    fn string(&mut self, scratch: &mut Scratch, keep: usize) -> Parsed<Span> {
        let len = self.count(b"$")?;
        if len > self.end.saturating_sub(self.source.offset()) {
            return Err(self.malformed());
        }
        let span = scratch.copy(self.source, len, keep)?;
        if self.source.byte()? != b'\r' || self.source.byte()? != b'\n' {
            return Err(self.malformed());
        }
        Ok(span)
    }

    fn time(&mut self) -> Parsed<i64> {
        number(self.word()?).and_then(|time| time.try_into().ok()).ok_or_else(|| self.malformed())
    }

    /// A short argument, with the end of its line. The checksum vouches for its length.
    fn word(&mut self) -> Parsed<&[u8]> {
        self.count(b"$")?;
        self.line()
    }

    fn count(&mut self, sigil: &[u8; 1]) -> Parsed<u64> {
        self.line()?.strip_prefix(sigil).and_then(number).ok_or_else(|| self.malformed())
    }

    /// A whole line. One that the input cuts short is a cut only while the record has bytes to come.
    #[inline]
    fn line(&mut self) -> Parsed<&[u8]> {
        let allowed = self.end.saturating_sub(self.source.offset()).min(MAX_LINE as u64) as usize;
        for len in 0..allowed {
            self.line[len] = self.source.byte()?;
            if self.line[len] == b'\n' {
                return Ok(&self.line[..=len]);
            }
        }
        Err(self.malformed())
    }

    fn malformed(&self) -> BoxedFault {
        Fault::damaged(self.start, "a record is malformed")
    }
}
