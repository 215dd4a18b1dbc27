//! Turns the text of a trace into batches of requests.
//!
//! The head of the input decides the layout. The rest streams past, so memory
//! depends on the longest line and not on the number of lines.

mod batch;
mod columns;
mod fields;
mod layout;
mod lines;
mod monitor;
mod sizes;
mod split;
mod table;
mod times;

use std::io::{BufReader, Read};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Serialize;

use batch::Batcher;
pub use batch::{Batch, ExpireIf, Op, Request, WriteIf};
use columns::{Columns, Role};
use fields::TimeUnit;
use layout::Format;
use monitor::Monitor;
pub use sizes::{Basis, Snapshot};
use sizes::{Recall, Tally};
use split::Delimiter;
use table::Table;

/// How much of the input is examined to find its layout.
const HEAD_BYTES: u64 = 256 << 10;

/// What the user says about a trace; the rest is worked out from its head.
#[derive(clap::Args)]
#[command(next_help_heading = "Reading the trace")]
pub struct Options {
    /// What the columns hold, in order: key, size, op, ttl, time, or _ to ignore one
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    columns: Option<Columns>,

    /// What separates the columns; with none, each whole line is a key
    #[arg(long, ignore_case = true)]
    delimiter: Option<Delimiter>,

    /// Drop exactly this many lines at the top, instead of looking for a title
    #[arg(long, value_name = "LINES")]
    skip: Option<u64>,

    /// Take the first row as a request even if it looks like a header
    #[arg(long)]
    no_header: bool,

    /// Unit of the time column [default: from the header or the size of a Unix time, else s]
    #[arg(long, value_name = "UNIT")]
    time_unit: Option<TimeUnit>,

    /// Unit of the TTL column [default: from the header, else s]
    #[arg(long, value_name = "UNIT")]
    ttl_unit: Option<TimeUnit>,

    /// Size of a value whose own size is not known [default: the mean of like keys, else 100]
    #[arg(long, value_name = "SIZE", value_parser = crate::units::parse_size)]
    value_size: Option<u64>,
}

/// What a whole trace held, and how it was understood.
#[derive(Default, Serialize)]
pub struct Summary {
    /// The layout in words, so that a wrong reading shows.
    pub layout: String,
    pub requests: u64,
    pub reads: u64,
    /// Total size of the values that the reads asked for.
    pub read_bytes: u64,
    /// Whether the trace, or a snapshot, gives the size of any value.
    pub sized: bool,
    /// Where the reads' sizes came from.
    pub read_sizes: Tally,
    /// The share of reads whose size was not that of their own key.
    pub guessed_share: f64,
    /// From the first time to the latest, if the trace has times.
    pub duration_ms: Option<u64>,
    /// Whatever was left out or adjusted.
    pub notes: Vec<String>,
}

/// Reads a whole trace, handing its requests to `deliver` in order.
pub fn read(
    input: impl Read,
    options: &Options,
    snapshot: Option<&Snapshot>,
    deliver: &mut dyn FnMut(Batch) -> Result<()>,
) -> Result<Summary> {
    // Read in small steps, the decoder loses part of the last character of a file that is cut short.
    let mut input = BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input));
    let mut head = Vec::new();
    input.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    ensure!(
        !head.contains(&0),
        "this is not a text file (it holds a NUL byte); if it is compressed, unpack it into a pipe: xz -dc TRACE | kvcache replay"
    );

    let layout = layout::detect(&head, head.len() as u64 == HEAD_BYTES, options)?;
    let mut notes = layout.notes;
    // Without operations every row is a read, and states as much as any other.
    let has_gaps = !matches!(&layout.format, Format::Table(_, columns) if columns.find(Role::Op).is_none());
    let mut batcher = Batcher::new(Recall::new(options.value_size, snapshot, has_gaps), deliver);
    let input = head.chain(input);
    match &layout.format {
        Format::Table(delimiter, columns) => {
            let mut table = Table::new(*delimiter, columns, layout.comma_groups, options);
            each_row(input, layout.first_row, &mut notes, |row| table.parse(row, &mut batcher))?;
            notes.extend(table.notes());
        }
        Format::Monitor => {
            let mut monitor = Monitor::default();
            each_row(input, layout.first_row, &mut notes, |row| monitor.parse(row, &mut batcher))?;
            notes.extend(monitor.notes());
        }
    }
    let mut summary = batcher.finish()?;
    summary.layout = layout.format.to_string();
    summary.notes.splice(..0, notes);
    ensure!(summary.requests > 0, "the trace holds no requests");
    ensure!(summary.reads > 0, "the trace holds no reads, so it has no miss ratio");
    let sizes = &summary.read_sizes;
    summary.guessed_share = sizes.guesses() as f64 / summary.reads as f64;
    if snapshot.is_some() && sizes.guesses() > 0 && !sizes.used_snapshot() {
        summary.notes.push("--sizes-from has none of the keys that lacked a size; is it from the same server?".into());
    }
    if summary.sized {
        summary.notes.extend(sizes.note(summary.reads, options.value_size));
    }
    Ok(summary)
}

/// Parses each line from `first_row` on that is neither blank nor a comment.
fn each_row(
    input: impl Read,
    first_row: u64,
    notes: &mut Vec<String>,
    mut parse: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut comments = 0_u64;
    lines::each(input, |number, line| {
        if number < first_row || lines::is_blank(line) {
            return Ok(());
        }
        if lines::is_comment(line) {
            comments += 1;
            return Ok(());
        }
        parse(line).with_context(|| format!("line {number}"))
    })?;
    if comments > 0 {
        notes.push(format!("comment lines skipped: {comments}"));
    }
    Ok(())
}

/// The start of `text`, quoted and safe to print in a message.
fn excerpt(text: &[u8]) -> String {
    const MAX_BYTES: usize = 60;
    let shown = String::from_utf8_lossy(&text[..text.len().min(MAX_BYTES)]);
    format!("{shown:?}{}", if text.len() > MAX_BYTES { "..." } else { "" })
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    #[test]
    fn utf16_that_is_cut_within_a_character_ends_in_a_whole_one() {
        let matches = Options::augment_args(Command::new("test")).get_matches_from(["test"]);
        for len in 1..130 {
            let key = "k".repeat(len);
            let text: Vec<u8> = format!("\u{feff}{key}").encode_utf16().flat_map(u16::to_le_bytes).chain([1]).collect();
            let mut keys = Vec::new();
            read(&text[..], &Options::from_arg_matches(&matches).unwrap(), None, &mut |batch| {
                keys.extend(batch.iter().map(|(key, _)| key.to_vec()));
                Ok(())
            })
            .unwrap();
            assert_eq!(keys, [format!("{key}\u{fffd}").into_bytes()]);
        }
    }
}
