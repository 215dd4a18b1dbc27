//! Passes over what a string cache has no use for: other types, and modules' data.
//!
//! A value carries no overall length, so passing over it means walking its structure. Every turn
//! of every loop consumes a byte, so a false count ends at the end of the input.

use std::io::Read;

use super::{Dialect, string};
use crate::features::persist::format::source::{Fault, Parsed, Source};

/// One element of a value's layout.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Length,
    Text,
    Bytes(u64),
    /// A count, and then these parts that many times.
    Repeated(&'static [Part]),
    /// These parts, once.
    Group(&'static [Part]),
    /// A sorted set's score, spelled out.
    DecimalScore,
    /// A module's tagged fields, up to their end mark.
    ModuleFields,
    /// A sparse array.
    Array,
}

use Part::{Array, Bytes, DecimalScore, Group, Length, ModuleFields, Repeated, Text};

const TIME: Part = Bytes(8);
const RAW_ID: Part = Bytes(16);
const ID: Part = Group(&[Length, Length]);

/// A stream's nodes, its length and its last ID.
const STREAM_1: Part = Group(&[Repeated(&[Text, Text]), Length, ID]);
/// Also its first ID, its greatest deleted ID and the number of entries ever added.
const STREAM_2: Part = Group(&[STREAM_1, ID, ID, Length]);
/// A group's unacknowledged deliveries.
const PENDING: Part = Repeated(&[RAW_ID, TIME, Length]);
const IDS: Part = Repeated(&[RAW_ID]);
const CONSUMERS_1: Part = Repeated(&[Text, TIME, IDS]);
const CONSUMERS_3: Part = Repeated(&[Text, TIME, TIME, IDS]);
const GROUP_3: Part = Group(&[Text, ID, Length, PENDING, CONSUMERS_3]);
/// Two settings, each producer's recent messages, and two counters.
const IDEMPOTENCY: Part = Group(&[Length, Length, Repeated(&[Text, Repeated(&[Text, ID])]), Length, Length]);

/// The layout of a value of type `kind`, if the type is known.
pub(super) fn layout(kind: u8, dialect: Dialect) -> Option<&'static [Part]> {
    Some(match (kind, dialect) {
        // Lists and sets.
        (1 | 2 | 14, _) => &[Repeated(&[Text])],
        (18, _) => &[Repeated(&[Length, Text])],
        // Sorted sets.
        (3, _) => &[Repeated(&[Text, DecimalScore])],
        (5, _) => &[Repeated(&[Text, Bytes(8)])],
        // Hashes; from 22 on, with TTLs on their fields.
        (4, _) => &[Repeated(&[Text, Text])],
        (22, Dialect::Valkey) => &[Repeated(&[Text, Text, TIME])],
        (22, Dialect::Redis) => &[Repeated(&[Length, Text, Text])],
        (23, Dialect::Redis) => &[Text],
        (24, Dialect::Redis) => &[TIME, Repeated(&[Length, Text, Text])],
        (25, Dialect::Redis) => &[TIME, Text],
        // Small collections of any type, packed into one string.
        (9..=13 | 16 | 17 | 20, _) => &[Text],
        // A module's own type.
        (7, _) => &[Length, ModuleFields],
        // Streams.
        (15, _) => &[STREAM_1, Repeated(&[Text, ID, PENDING, CONSUMERS_1])],
        (19, _) => &[STREAM_2, Repeated(&[Text, ID, Length, PENDING, CONSUMERS_1])],
        (21, _) => &[STREAM_2, Repeated(&[GROUP_3])],
        (26, Dialect::Redis) => &[STREAM_2, Repeated(&[GROUP_3]), IDEMPOTENCY],
        (27, Dialect::Redis) => &[STREAM_2, Repeated(&[GROUP_3, IDS]), IDEMPOTENCY],
        (28, Dialect::Redis) => &[Array],
        _ => return None,
    })
}

pub(super) fn parts<R: Read>(source: &mut Source<R>, layout: &[Part]) -> Parsed<()> {
    layout.iter().try_for_each(|part| match *part {
        Length => string::length(source).map(drop),
        Text => string::skip(source),
        Bytes(len) => source.skip(len),
        Repeated(each) => (0..string::length(source)?).try_for_each(|_| parts(source, each)),
        Group(members) => parts(source, members),
        DecimalScore => match source.byte()? {
            // Not a number, and the two infinities.
            253.. => Ok(()),
            len => source.skip(len.into()),
        },
        ModuleFields => module_fields(source),
        Array => array(source),
    })
}

fn module_fields<R: Read>(source: &mut Source<R>) -> Parsed<()> {
    loop {
        let offset = source.offset();
        let field = match string::length(source)? {
            0 => return Ok(()),
            1 | 2 => Length,
            3 => Bytes(4),
            4 => Bytes(8),
            5 => Text,
            _ => return Err(Fault::damaged(offset, "a module's field has an unknown tag")),
        };
        parts(source, &[field])?;
    }
}

fn array<R: Read>(source: &mut Source<R>) -> Parsed<()> {
    let count = string::length(source)?;
    let has_cursor = string::length(source)? != 0;
    if has_cursor {
        string::length(source)?;
    }
    for _ in 0..count {
        let _index = string::length(source)?;
        let offset = source.offset();
        let element = match string::length(source)? {
            0 | 3 => Text,
            1 | 2 => Bytes(8),
            _ => return Err(Fault::damaged(offset, "an array's element has an unknown tag")),
        };
        parts(source, &[element])?;
    }
    Ok(())
}
