//! Passes over Redis 8.10's hashes that share their field names through a *template*.
//!
//! A snapshot lists each template once, before the keys. A hash then has only values, and its
//! template says how many.

use std::io::Read;

use super::skip::{self, Part};
use super::string;
use crate::features::persist::format::command::Scratch;
use crate::features::persist::format::source::{Fault, Parsed, Source};

/// The types of value. The two that carry their own names come from DUMP, but servers load them from a file too.
pub(super) const OWN_NAMES_PACKED: u8 = 29;
const PACKED: u8 = 30;
const OWN_NAMES_LISTED: u8 = 31;
pub(super) const LISTED: u8 = 32;

/// The longest string of packed names that is read to count them.
const MAX_PACKED_NAMES: usize = 1 << 20;

/// Each template's number and how many fields it has.
#[derive(Default)]
pub(super) struct Templates {
    field_counts: Vec<(u64, u64)>,
    is_sorted: bool,
}

impl Templates {
    pub(super) fn read_definition<R: Read>(&mut self, source: &mut Source<R>) -> Parsed<()> {
        let template = (string::length(source)?, skip_listed_names(source)?);
        self.field_counts.try_reserve(1).map_err(|_| Fault::no_memory())?;
        self.field_counts.push(template);
        self.is_sorted = false;
        Ok(())
    }

    /// Passes over a value of one of the four types.
    pub(super) fn skip_hash<R: Read>(&mut self, kind: u8, source: &mut Source<R>) -> Parsed<()> {
        let strings = match kind {
            PACKED => 1,
            OWN_NAMES_PACKED => skip_own_names(source).map(|_| 1)?,
            OWN_NAMES_LISTED => skip_own_names(source)?,
            _ => self.read_reference(source)?,
        };
        skip_strings(source, strings)
    }

    fn read_reference<R: Read>(&mut self, source: &mut Source<R>) -> Parsed<u64> {
        if !std::mem::replace(&mut self.is_sorted, true) {
            self.field_counts.sort_unstable();
        }
        let (offset, wanted) = (source.offset(), string::length(source)?);
        let found = self.field_counts.binary_search_by_key(&wanted, |&(number, _)| number);
        found.map(|at| self.field_counts[at].1).map_err(|_| Fault::damaged(offset, "a hash's template is unknown"))
    }
}

fn skip_strings<R: Read>(source: &mut Source<R>, count: u64) -> Parsed<()> {
    (0..count).try_for_each(|_| skip::parts(source, &[Part::Text]))
}

/// Returns how many names there were, as do the next two.
fn skip_own_names<R: Read>(source: &mut Source<R>) -> Parsed<u64> {
    let offset = source.offset();
    match string::length(source)? {
        0 => skip_packed_names(source),
        1 => skip_listed_names(source),
        _ => Err(Fault::damaged(offset, "a hash's field names have an unknown encoding")),
    }
}

fn skip_listed_names<R: Read>(source: &mut Source<R>) -> Parsed<u64> {
    let count = string::length(source)?;
    skip_strings(source, count).map(|()| count)
}

fn skip_packed_names<R: Read>(source: &mut Source<R>) -> Parsed<u64> {
    let offset = source.offset();
    let mut scratch = Scratch::keeping_keys_of(MAX_PACKED_NAMES).map_err(|_| Fault::no_memory())?;
    let names = string::read(source, &mut scratch, MAX_PACKED_NAMES)?;
    // A listpack begins with four bytes of length and two of count, which stops at its highest value.
    match scratch.get(names) {
        Some(&[_, _, _, _, low, high, ..]) if [low, high] != [0xff; 2] => Ok(u16::from_le_bytes([low, high]).into()),
        _ => Err(Fault::unsupported(offset, "a hash's packed field names cannot be counted")),
    }
}
