//! Reads a snapshot one key at a time.

use std::fmt::Display;
use std::io::Read;

use super::skip::Part::{self, Bytes, Length, ModuleFields, Repeated, Text};
use super::template::{self, Templates};
use super::{Dialect, TYPE_STRING, opcode, skip, string};
use crate::base::fallible::message;
use crate::features::persist::format::SERVER_LOG;
use crate::features::persist::format::command::{Scratch, Span};
use crate::features::persist::format::source::{Fault, Parsed, RunningChecksum, Source};

const HEADER_LEN: usize = 9;
/// Redis 8.10's and Valkey 9.1's.
const NEWEST_REDIS: u32 = 15;
const NEWEST_VALKEY: u32 = 80;
/// Older files end without a checksum.
const FIRST_CHECKSUMMED: u32 = 5;

/// One key of a snapshot.
pub(crate) enum Item {
    String { key: Span, value: Span, deadline: Option<i64> },
    OtherType,
}

pub(crate) struct Reader {
    header: [u8; HEADER_LEN],
    dialect: Dialect,
    version: u32,
    database: u64,
    templates: Templates,
    other_data: u64,
}

/// Whether `start` begins a server's commands, or the manifest that lists its files.
pub(crate) fn is_servers_log(start: &[u8]) -> bool {
    let digits = start.iter().skip(1).take_while(|byte| byte.is_ascii_digit()).count();
    let is_command = start.starts_with(b"*") && digits > 0 && start[1 + digits..].starts_with(b"\r\n");
    is_command || start.starts_with(b"#TS:") || start.starts_with(b"file ")
}

impl Reader {
    /// Reads the header.
    pub(crate) fn start<R: Read>(source: &mut Source<R>) -> Parsed<Self> {
        let foreign = || Fault::unsupported(0, "not a snapshot or a log: it begins with neither REDIS nor VALKEY");
        source.start_checksum(RunningChecksum::OfSnapshot(0));
        let (dialect, magic, newest) = match source.peek()? {
            Some(b'R') | None => (Dialect::Redis, "REDIS", NEWEST_REDIS),
            Some(b'V') => (Dialect::Valkey, "VALKEY", NEWEST_VALKEY),
            Some(_) => {
                return Err(if is_servers_log(source.buffered()) {
                    Fault::unsupported(0, SERVER_LOG)
                } else {
                    foreign()
                });
            }
        };
        let header: [u8; HEADER_LEN] = source.array()?;
        let version = str::from_utf8(&header)
            .ok()
            .and_then(|header| header.strip_prefix(magic)?.parse().ok())
            .filter(|&version| version > 0)
            .ok_or_else(foreign)?;
        if version > newest {
            let reason = message!("format {magic} {version} is too new: the newest known is {newest}");
            return Err(Fault::unsupported(magic.len() as u64, reason));
        }
        Ok(Self { header, dialect, version, database: 0, templates: Templates::default(), other_data: 0 })
    }

    /// Such as `REDIS0010`.
    pub(crate) fn header(&self) -> impl Display {
        self.header.escape_ascii()
    }

    /// The database of the last item read.
    pub(crate) fn database(&self) -> u64 {
        self.database
    }

    /// How many function libraries and pieces of modules' data have been passed over.
    pub(crate) fn other_data(&self) -> u64 {
        self.other_data
    }

    /// The next key, or `None` once the end has been read and the checksum holds.
    #[inline(always)]
    pub(crate) fn next<R: Read>(&mut self, source: &mut Source<R>, scratch: &mut Scratch) -> Parsed<Option<Item>> {
        let mut deadline = None;
        loop {
            match source.byte()? {
                TYPE_STRING => {
                    let key = string::read(source, scratch, scratch.max_key_len())?;
                    let value = string::read(source, scratch, scratch.max_value_len())?;
                    return Ok(Some(Item::String { key, value, deadline }));
                }
                opcode::DEADLINE_MS => deadline = Some(i64::from_le_bytes(source.array()?)),
                opcode::DEADLINE_SECONDS => {
                    deadline = Some(i64::from(i32::from_le_bytes(source.array()?)) * 1000);
                }
                opcode::SELECT_DATABASE => self.database = string::length(source)?,
                opcode::END => return self.finish(source).map(|()| None),
                code if self.pass_over(code, source)? => return Ok(Some(Item::OtherType)),
                _ => {}
            }
        }
    }

    /// Passes over a record of type `code`. True if it held a key.
    #[inline(never)]
    fn pass_over<R: Read>(&mut self, code: u8, source: &mut Source<R>) -> Parsed<bool> {
        if let Some(layout) = self.ignored(code) {
            let is_data = matches!(
                (code, self.dialect),
                (opcode::FUNCTION | opcode::MODULE_DATA, _) | (opcode::REDIS_KEY_METADATA, Dialect::Redis)
            );
            self.other_data += u64::from(is_data);
            return skip::parts(source, layout).map(|()| false);
        }
        match (code, self.dialect) {
            (opcode::REDIS_HASH_TEMPLATE, Dialect::Redis) => {
                return self.templates.read_definition(source).map(|()| false);
            }
            (template::OWN_NAMES_PACKED..=template::LISTED, Dialect::Redis) => {
                string::skip(source)?;
                return self.templates.skip_hash(code, source).map(|()| true);
            }
            _ => {}
        }
        let unknown = || Fault::damaged(source.offset() - 1, message!("record type {code} is unknown"));
        let layout = skip::layout(code, self.dialect).ok_or_else(unknown)?;
        string::skip(source)?;
        skip::parts(source, layout).map(|()| true)
    }

    /// The layout of a record that holds no key, and nothing else that a cache needs.
    fn ignored(&self, code: u8) -> Option<&'static [Part]> {
        Some(match (code, self.dialect) {
            (opcode::PROPERTY, _) => &[Text, Text],
            (opcode::SIZE_HINT, _) => &[Length, Length],
            (opcode::IDLE_TIME, _) => &[Length],
            (opcode::FREQUENCY, _) => &[Bytes(1)],
            (opcode::FUNCTION, _) => &[Text],
            (opcode::MODULE_DATA, _) => &[Length, ModuleFields],
            (opcode::SLOT_INFO, _) => &[Length, Length, Length],
            (opcode::REDIS_KEY_METADATA, Dialect::Redis) => &[Repeated(&[Bytes(4), ModuleFields])],
            (opcode::VALKEY_SLOT_IMPORT, Dialect::Valkey) => &[Text, Repeated(&[Length, Length])],
            _ => return None,
        })
    }

    fn finish<R: Read>(&self, source: &mut Source<R>) -> Parsed<()> {
        if self.version < FIRST_CHECKSUMMED {
            return Ok(());
        }
        let (offset, computed) = (source.offset(), source.checksum());
        // A server with `rdbchecksum no` writes zero.
        match u64::from_le_bytes(source.array()?) {
            stored if stored == computed || stored == 0 => Ok(()),
            _ => Err(Fault::damaged(offset, "the snapshot's checksum does not match")),
        }
    }
}
