//! The report for other programs: CSV and JSON, with the same rows.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::advice::advise;
use super::{Report, change};

#[derive(Serialize)]
struct Row {
    policy: String,
    capacity: u64,
    unit: &'static str,
    reads: u64,
    misses: u64,
    miss_ratio: f64,
    byte_miss_ratio: Option<f64>,
    misses_vs_exact_lru: f64,
    evicted: u64,
    refused_writes: u64,
    final_keys: u64,
}

fn rows(report: &Report) -> impl Iterator<Item = Row> {
    report.rows().flat_map(move |row| {
        row.iter().map(move |outcome| Row {
            policy: outcome.contender.to_string(),
            capacity: outcome.capacity.amount(),
            unit: outcome.capacity.unit(),
            reads: report.summary.reads,
            misses: outcome.misses,
            miss_ratio: six_places(report.miss_ratio(outcome)),
            byte_miss_ratio: report.byte_miss_ratio(outcome).map(six_places),
            misses_vs_exact_lru: six_places(change(outcome.misses, row[0].misses)),
            evicted: outcome.evicted,
            refused_writes: outcome.refused,
            final_keys: outcome.keys,
        })
    })
}

fn six_places(ratio: f64) -> f64 {
    (ratio * 1e6).round() / 1e6
}

pub fn csv(report: &Report) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows(report).try_for_each(|row| writer.serialize(row))?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}

pub fn json(report: &Report) -> Result<String> {
    let advice = advise(report);
    let document = json!({
        "name": report.name,
        "trace": report.summary,
        "footprint": report.footprint,
        "results": rows(report).collect::<Vec<_>>(),
        "recommendation": {
            "policy": advice.choice.contender.to_string(),
            "capacity": advice.choice.capacity.amount(),
            "unit": advice.choice.capacity.unit(),
            "settings": advice.settings(),
            "reason": advice.reason,
        },
    });
    Ok(format!("{document:#}\n"))
}
