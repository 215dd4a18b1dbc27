//! The cache sizes to try: given outright, as shares of the trace, or chosen for it.

use std::fmt;

use anyhow::{Context, Result, ensure};

use super::footprint::Footprint;
use crate::units;

/// The smallest `maxmemory` that a cache accepts.
const MIN_BYTES: u64 = 1 << 20;
const USUAL_PERCENTS: [f64; 6] = [1.0, 2.0, 5.0, 10.0, 25.0, 50.0];
/// Below this footprint, the usual shares crowd against `MIN_BYTES` and make no curve.
const MIN_FOOTPRINT_FOR_BYTES: u64 = 16 * MIN_BYTES;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Capacity {
    /// `maxkeys`. Values are not stored, so their sizes cost nothing.
    Entries(u64),
    /// `maxmemory`.
    Bytes(u64),
}

impl Capacity {
    pub fn amount(self) -> u64 {
        let (Self::Entries(amount) | Self::Bytes(amount)) = self;
        amount
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Entries(_) => "entries",
            Self::Bytes(_) => "bytes",
        }
    }

    /// The line of configuration that sets it.
    pub fn setting(self) -> String {
        match self {
            Self::Entries(entries) => format!("maxkeys {entries}"),
            Self::Bytes(bytes) if bytes % (1 << 30) == 0 => format!("maxmemory {}gb", bytes >> 30),
            Self::Bytes(bytes) if bytes % (1 << 20) == 0 => format!("maxmemory {}mb", bytes >> 20),
            Self::Bytes(bytes) => format!("maxmemory {bytes}"),
        }
    }

    /// The amount, with a unit only for bytes.
    pub fn label(self) -> String {
        match self {
            Self::Entries(entries) => units::count(entries),
            Self::Bytes(bytes) => units::bytes(bytes),
        }
    }
}

impl fmt::Display for Capacity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = match self {
            Self::Entries(1) => " entry",
            Self::Entries(_) => " entries",
            Self::Bytes(_) => "",
        };
        write!(f, "{}{unit}", self.label())
    }
}

#[derive(Clone, Copy)]
enum Size {
    Absolute(Capacity),
    Percent(f64),
}

/// Without either list, sizes run from 1% to 50% of the trace.
#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Sizes {
    /// Sizes in entries, or as shares of the trace's distinct keys: 1000,50k,10%
    #[arg(short, long, visible_alias = "maxkeys", value_name = "LIST", value_delimiter = ',', value_parser = parse_entries)]
    entries: Vec<Size>,

    /// Sizes in bytes, or as shares of what the whole trace would take: 64mb,1gb,10%
    ///
    /// With neither list, six sizes from 1% to 50% of the trace are tried: in bytes if sizes are known, else in entries.
    #[arg(short, long, visible_alias = "maxmemory", value_name = "LIST", value_delimiter = ',', value_parser = parse_bytes)]
    bytes: Vec<Size>,
}

impl Sizes {
    /// The capacities in rising order, unless they depend on the trace.
    pub fn absolute(&self) -> Option<Vec<Capacity>> {
        let capacities = self.entries.iter().chain(&self.bytes).map(|size| match size {
            Size::Absolute(capacity) => Some(*capacity),
            Size::Percent(_) => None,
        });
        capacities.collect::<Option<Vec<_>>>().filter(|capacities| !capacities.is_empty()).map(in_order)
    }

    /// The capacities in rising order. Sizes chosen for the user stay within `memory` bytes.
    pub fn resolve(&self, footprint: &Footprint, memory: u64) -> Result<Vec<Capacity>> {
        if self.entries.is_empty() && self.bytes.is_empty() {
            return Ok(in_order(usual(footprint, memory)));
        }
        let capacities = self.entries.iter().chain(&self.bytes).map(|&size| match size {
            Size::Absolute(capacity) => Ok(capacity),
            Size::Percent(percent) if self.bytes.is_empty() => Ok(Capacity::Entries(share(footprint.keys, percent))),
            Size::Percent(percent) => checked_bytes(share(footprint.bytes, percent))
                .with_context(|| format!("{percent}% of the trace's {}", units::bytes(footprint.bytes))),
        });
        capacities.collect::<Result<_>>().map(in_order)
    }
}

fn in_order(mut capacities: Vec<Capacity>) -> Vec<Capacity> {
    capacities.sort_unstable();
    capacities.dedup();
    capacities
}

fn share(whole: u64, percent: f64) -> u64 {
    ((whole as f64 * percent / 100.0) as u64).max(1)
}

fn usual(footprint: &Footprint, memory: u64) -> Vec<Capacity> {
    let capacity = |percent| {
        if footprint.has_sizes && footprint.bytes >= MIN_FOOTPRINT_FOR_BYTES {
            Capacity::Bytes(two_figures(share(footprint.bytes.min(memory) >> 20, percent)) << 20)
        } else {
            Capacity::Entries(two_figures(share(footprint.keys, percent)))
        }
    };
    USUAL_PERCENTS.map(capacity).into()
}

fn two_figures(amount: u64) -> u64 {
    let step = 10_u64.pow(amount.ilog10().saturating_sub(1));
    (amount + step / 2) / step * step
}

fn checked_bytes(bytes: u64) -> Result<Capacity> {
    ensure!(
        bytes >= MIN_BYTES,
        "{} is less than the smallest cache, {}; for smaller ones use --entries",
        units::bytes(bytes),
        units::bytes(MIN_BYTES)
    );
    Ok(Capacity::Bytes(bytes))
}

fn parse_percent(text: &str) -> Option<Result<Size>> {
    let percent = text.trim().strip_suffix('%')?.trim().parse().ok();
    let percent = percent.filter(|&percent| percent > 0.0 && percent <= 1000.0);
    Some(percent.map(Size::Percent).context("a share must be above 0% and at most 1000%"))
}

fn parse_bytes(text: &str) -> Result<Size> {
    parse_percent(text).unwrap_or_else(|| checked_bytes(units::parse_size(text.trim())?).map(Size::Absolute))
}

fn parse_entries(text: &str) -> Result<Size> {
    parse_percent(text).unwrap_or_else(|| {
        let text = text.trim();
        ensure!(!text.starts_with("00"), "commas separate sizes; write 10000 or 10k, not 10,000");
        ensure!(!text.ends_with(['b', 'B']), "this is a size in bytes; use --bytes");
        // In Redis's units, k and m are powers of ten.
        let entries = units::parse_size(text).ok().filter(|&entries| entries > 0);
        let entries = entries.context("expected a count above 0, such as 5000, 50k or 2m, or a share such as 10%")?;
        Ok(Size::Absolute(Capacity::Entries(entries)))
    })
}
