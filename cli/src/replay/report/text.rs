//! The report for a terminal.

use std::fmt::Write;

use anyhow::Result;
use jiff::SignedDuration;

use super::advice::advise;
use super::{Report, change};
use crate::replay::capacity::Capacity;
use crate::replay::simulation::Outcome;
use crate::units::{bytes, count, percent};

pub fn table(report: &Report) -> Result<String> {
    let mut out = String::new();
    describe_trace(report, &mut out)?;

    let summary = &report.summary;
    writeln!(out, "\nMiss ratio (and misses against exact LRU)")?;
    grid(report, |outcome| outcome.misses, summary.reads, &mut out)?;
    if report.byte_miss_ratio(&report.outcomes[0]).is_some() {
        writeln!(out, "\nByte miss ratio")?;
        grid(report, |outcome| outcome.missed_bytes, summary.read_bytes, &mut out)?;
    }
    if report.outcomes.iter().any(|outcome| outcome.refused > 0) {
        writeln!(out, "\n* Some writes were refused: too large for the cache, or the policy had nothing to evict.")?;
    }

    let advice = advise(report);
    writeln!(out, "\nRecommendation: {}\n{}", advice.settings(), advice.reason)?;
    Ok(out)
}

fn describe_trace(report: &Report, out: &mut String) -> Result<()> {
    let summary = &report.summary;
    writeln!(out, "{}: {}", report.name, summary.layout)?;
    write!(out, "{} requests", count(summary.requests))?;
    if summary.reads != summary.requests {
        write!(out, " ({} reads)", count(summary.reads))?;
    }
    if let Some(duration_ms) = summary.duration_ms {
        write!(out, " over {:#}", SignedDuration::from_millis(duration_ms as i64))?;
    }
    if let Some(footprint) = &report.footprint {
        write!(out, ", {}{} distinct keys", if footprint.exact { "" } else { "about " }, count(footprint.keys))?;
        if summary.sized {
            write!(out, " that would take {}", bytes(footprint.bytes))?;
            if footprint.guessed_share > 0.0 {
                write!(out, " ({} of them of a guessed size)", percent(footprint.guessed_share))?;
            }
        }
    }
    writeln!(out)?;
    for note in &summary.notes {
        writeln!(out, "Note: {note}")?;
    }
    if !summary.sized && matches!(report.outcomes[0].capacity, Capacity::Bytes(_)) {
        let size = bytes(summary.read_bytes / summary.reads);
        writeln!(
            out,
            "Note: the trace gives no sizes, so each value is guessed to take {size}; --value-size or --sizes-from changes that"
        )?;
    }
    Ok(())
}

/// A row for each size and a column for each policy, of `missed` as a share of `total`.
fn grid(report: &Report, missed: fn(&Outcome) -> u64, total: u64, out: &mut String) -> Result<()> {
    let unit = report.outcomes[0].capacity.unit().to_owned();
    let mut lines =
        vec![[unit].into_iter().chain(report.contenders.iter().map(|name| format!("{name} "))).collect::<Vec<_>>()];
    for row in report.rows() {
        let cells = row.iter().enumerate().map(|(column, outcome)| {
            let ratio = missed(outcome) as f64 / total as f64 * 100.0;
            let against_lru = match column {
                0 => String::new(),
                _ => format!(
                    " {:>8}",
                    format!("({:+.1}%)", change(missed(outcome), missed(&row[0])) * 100.0).replace("-0.0%", "+0.0%")
                ),
            };
            format!("{ratio:.2}%{against_lru}{}", if outcome.refused > 0 { '*' } else { ' ' })
        });
        lines.push([row[0].capacity.label()].into_iter().chain(cells).collect());
    }
    let widths: Vec<_> =
        (0..lines[0].len()).map(|column| lines.iter().map(|line| line[column].len()).fold(0, usize::max)).collect();
    for line in &lines {
        let padded: Vec<_> = line.iter().zip(&widths).map(|(cell, &width)| format!("{cell:>width$}")).collect();
        writeln!(out, "  {}", padded.join("  ").trim_end())?;
    }
    Ok(())
}
