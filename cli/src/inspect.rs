//! `kvcache inspect`: checks a snapshot or a log, and describes what it holds.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use hashbrown::HashMap;
use kvcache::{FileLayout, Record};

use crate::units::{bytes, count};

const BAR_WIDTH: u64 = 30;
/// The limit also covers the room that compaction works in.
const LIMIT_PER_RESIDENT: f64 = 1.05;

/// The upper ends of the rows for TTLs.
const TTL_ROWS: [(&str, i64); 6] = [
    ("up to a minute", 60_000),
    ("up to an hour", 3_600_000),
    ("up to a day", 86_400_000),
    ("up to a week", 7 * 86_400_000),
    ("up to a year", 365 * 86_400_000),
    ("longer", i64::MAX),
];

#[derive(clap::Args)]
pub struct Args {
    /// An RDB file of kvcache, Redis or Valkey, or a log of kvcache
    file: PathBuf,

    /// The numbered database to describe
    #[arg(long, value_name = "N", default_value_t = 0)]
    database: u64,
}

pub fn run(args: &Args) -> Result<()> {
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_millis().try_into()?;
    let mut census = Census { database: args.database, ..Census::default() };
    let mut keys = Keys::new(now);
    let layout = kvcache::inspect(&args.file, |record| census.count(record, |entry| keys.add(entry)))?;
    // Only a log has to be replayed, which takes memory for each key; a snapshot of any size takes none.
    if layout.record_bytes > 0 {
        keys = Keys::new(now);
        replay(&args.file, args.database)?.for_each(|entry| keys.add(entry));
    }
    Ok(print(&mut io::stdout().lock(), args, &layout, &census, &keys)?)
}

#[derive(Clone, Copy)]
struct Entry {
    key_len: usize,
    value_len: usize,
    deadline: Option<i64>,
}

impl Entry {
    fn new(key: &[u8], value_len: u64, deadline: Option<i64>) -> Self {
        Self { key_len: key.len(), value_len: value_len as usize, deadline }
    }
}

/// How many records of each kind the file has, but for the snapshot's strings.
#[derive(Default)]
struct Census {
    database: u64,
    other_database: u64,
    other_type: u64,
    too_large: u64,
    sets: u64,
    appends: u64,
    deadlines: u64,
    deletes: u64,
    flushes: u64,
}

impl Census {
    /// Passes a string of the chosen database on to `keep`, and counts anything else.
    fn count(&mut self, record: Record<'_>, keep: impl FnOnce(Entry)) {
        match record {
            Record::Entry { database, .. } | Record::OtherType { database } | Record::TooLarge { database }
                if database != self.database =>
            {
                self.other_database += 1;
            }
            Record::Entry { key, value_len, deadline, .. } => keep(Entry::new(key, value_len, deadline)),
            Record::OtherType { .. } => self.other_type += 1,
            Record::TooLarge { .. } => self.too_large += 1,
            Record::Set { .. } => self.sets += 1,
            Record::Append { .. } => self.appends += 1,
            Record::SetDeadline { .. } => self.deadlines += 1,
            Record::Delete { .. } => self.deletes += 1,
            Record::Flush => self.flushes += 1,
            _ => {}
        }
    }
}

/// The entries at the end of a log. Keys are known by their hashes, so long ones cost no more.
fn replay(path: &Path, chosen: u64) -> Result<impl Iterator<Item = Entry>> {
    let (hasher, mut entries) = (RandomState::new(), HashMap::with_hasher(foldhash::fast::FixedState::default()));
    kvcache::inspect(path, |record| match record {
        Record::Entry { database, key, value_len, deadline } if database == chosen => {
            entries.insert(hasher.hash_one(key), Entry::new(key, value_len, deadline));
        }
        Record::Flush => entries.clear(),
        // A log's commands are for database 0.
        _ if chosen != 0 => {}
        Record::Set { key, value_len, deadline } => {
            entries.insert(hasher.hash_one(key), Entry::new(key, value_len, deadline));
        }
        Record::Append { key, old_len, tail_len } => {
            let entry = entries.get_mut(&hasher.hash_one(key)).filter(|entry| entry.value_len as u64 == old_len);
            entry.into_iter().for_each(|entry| entry.value_len += tail_len as usize);
        }
        Record::SetDeadline { key, deadline } => {
            entries.entry(hasher.hash_one(key)).and_modify(|entry| entry.deadline = deadline);
        }
        Record::Delete { key } => {
            entries.remove(&hasher.hash_one(key));
        }
        _ => {}
    })?;
    Ok(entries.into_values())
}

/// The strings that a cache would load.
#[derive(Default)]
struct Keys {
    now: i64,
    alive: u64,
    dead: u64,
    key_sizes: Sizes,
    value_sizes: Sizes,
    with_ttl: [u64; TTL_ROWS.len()],
    without_ttl: u64,
    resident: u64,
}

impl Keys {
    fn new(now: i64) -> Self {
        Self { now, ..Self::default() }
    }

    fn add(&mut self, Entry { key_len, value_len, deadline }: Entry) {
        match deadline.map(|deadline| deadline.saturating_sub(self.now)) {
            Some(..0) => return self.dead += 1,
            Some(ttl) => self.with_ttl[TTL_ROWS.partition_point(|&(_, end)| end < ttl)] += 1,
            None => self.without_ttl += 1,
        }
        self.alive += 1;
        self.key_sizes.add(key_len as u64);
        self.value_sizes.add(value_len as u64);
        self.resident += kvcache::estimated_footprint(key_len, value_len);
    }

    /// The least `maxmemory`, in MiB, that holds them all. A value may take a third of it.
    fn limit_mib(&self) -> u64 {
        let for_all = (self.resident as f64 * LIMIT_PER_RESIDENT) as u64 + (1 << 19);
        for_all.max(3 * self.value_sizes.largest).div_ceil(1 << 20)
    }
}

/// Counts by powers of four, from 16 bytes.
#[derive(Default)]
struct Sizes {
    counts: [u64; 14],
    total: u64,
    largest: u64,
}

impl Sizes {
    fn add(&mut self, len: u64) {
        self.counts[(len.max(16) - 1).ilog(4) as usize - 1] += 1;
        self.total += len;
        self.largest = self.largest.max(len);
    }

    fn rows(&self) -> impl Iterator<Item = (String, u64)> {
        self.counts.iter().enumerate().map(|(row, &count)| (format!("up to {}", bytes(16 << (2 * row))), count))
    }
}

fn print(out: &mut impl Write, args: &Args, layout: &FileLayout, census: &Census, keys: &Keys) -> io::Result<()> {
    let FileLayout { header, snapshot_bytes, record_bytes, torn_bytes, ignored_bytes, .. } = layout;
    let kind = if record_bytes + torn_bytes == 0 { "snapshot" } else { "log" };
    let (size, verdict) =
        (snapshot_bytes + record_bytes + torn_bytes + ignored_bytes, if *torn_bytes == 0 { "sound" } else { "torn" });
    writeln!(out, "{}: a {verdict} {kind} of {}, in format {header}", args.file.display(), bytes(size))?;
    if *torn_bytes > 0 {
        writeln!(
            out,
            "Its last {} bytes are what a crash or a power cut left, and opening it cuts them off.",
            count(*torn_bytes)
        )?;
    }
    if *ignored_bytes > 0 {
        writeln!(out, "Its last {} bytes follow the checksum, and loading ignores them.", count(*ignored_bytes))?;
    }
    if *record_bytes > 0 {
        writeln!(out, "\nRecords after a snapshot of {}", bytes(*snapshot_bytes))?;
        let Census { sets, appends, deadlines, deletes, flushes, .. } = *census;
        print_counts(out, [("SET", sets), ("PEXPIREAT, PERSIST", deadlines), ("DEL", deletes), ("FLUSHALL", flushes)])?;
        print_counts(out, [("SETRANGE (appends)", appends)])?;
    }

    writeln!(out, "\nKeys, for database {}", args.database)?;
    print_counts(out, [("live strings", keys.alive), ("dead", keys.dead), ("of other types", census.other_type)])?;
    print_counts(out, [("in other databases", census.other_database), ("too large", census.too_large)])?;
    if keys.alive == 0 {
        return Ok(());
    }
    for (name, sizes) in [("Key", &keys.key_sizes), ("Value", &keys.value_sizes)] {
        let (total, mean, largest) = (bytes(sizes.total), bytes(sizes.total / keys.alive), bytes(sizes.largest));
        writeln!(out, "\n{name} sizes: {total} in all, mean {mean}, largest {largest}")?;
        print_spread(out, sizes.rows(), keys.alive)?;
    }
    writeln!(out, "\nTime to live")?;
    let ttls = TTL_ROWS.iter().map(|(name, _)| *name).zip(keys.with_ttl).chain([("none", keys.without_ttl)]);
    print_spread(out, ttls, keys.alive)?;
    writeln!(
        out,
        "\nIn kvcache they would take about {}, and fit `maxmemory {}mb`.",
        bytes(keys.resident),
        keys.limit_mib()
    )
}

fn print_counts<const N: usize>(out: &mut impl Write, rows: [(&str, u64); N]) -> io::Result<()> {
    rows.into_iter().try_for_each(|(name, number)| writeln!(out, "  {name:<20}{:>13}", count(number)))
}

fn print_spread(out: &mut impl Write, rows: impl Iterator<Item = (impl AsRef<str>, u64)>, all: u64) -> io::Result<()> {
    rows.filter(|(_, number)| *number > 0).try_for_each(|(name, number)| {
        let (share, bar) =
            (100.0 * number as f64 / all as f64, "█".repeat((BAR_WIDTH * number).div_ceil(all) as usize));
        writeln!(out, "  {:<20}{:>13} {share:>5.1}% {bar}", name.as_ref(), count(number))
    })
}
