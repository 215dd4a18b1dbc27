//! The JSON documents. `src/features/dashboard/page/types.d.ts` has their shapes.

use std::fmt::Debug;

use serde_json::{Map, Value, json};

use super::diagnosis::{Past, diagnose};
use super::process::{PROCESS_FIGURES, Process};
use crate::{FIGURES, Kind, Stats, Unit};

/// `stats.json`, from each cache's figures and the earlier ones that its diagnosis starts from.
pub(crate) fn report<'a>(caches: impl Iterator<Item = (&'a Stats, Past<'a>)>) -> String {
    let process = Process::read();
    let caches: Vec<_> = caches.map(|(stats, past)| cache(stats, past, process)).collect();
    json!({ "version": env!("CARGO_PKG_VERSION"), "pid": std::process::id(), "caches": caches }).to_string()
}

fn cache(stats: &Stats, past: Past<'_>, process: Process) -> Value {
    let figures: Map<_, _> = values(stats, &process).map(|(name, value)| (name.to_owned(), value.into())).collect();
    let size_classes = stats.size_classes.iter().map(|class| {
        json!({
            "up_to": class.up_to,
            "size": class.size,
            "blocks": class.used,
            "slabs": class.slabs,
            "payload_bytes": class.payload,
            "rounding_bytes": class.rounding,
            "used_bytes": class.used_bytes(),
            "wasted_bytes": class.wasted_bytes(),
        })
    });
    let diagnosis = diagnose(stats, past, process).into_iter().map(|finding| {
        json!({
            "id": finding.id,
            "severity": word(finding.severity),
            "summary": finding.summary,
            "advice": finding.advice,
        })
    });
    json!({
        "name": stats.name,
        "policy": stats.policy.to_string(),
        "stats": figures,
        "size_classes": Value::from_iter(size_classes),
        "diagnosis": Value::from_iter(diagnosis),
    })
}

/// Every figure of a cache and of its process, in the order of [`descriptions`].
pub(crate) fn values(stats: &Stats, process: &Process) -> impl Iterator<Item = (&'static str, u64)> {
    let of_cache = FIGURES.iter().map(|figure| (figure.name, figure.value(stats)));
    of_cache.chain(PROCESS_FIGURES.iter().map(|figure| (figure.name, (figure.read)(process))))
}

/// What each of the [`values`] means.
pub(crate) fn descriptions() -> impl Iterator<Item = Value> {
    let of_cache = FIGURES.iter().map(|f| describe(f.name, &word(f.section), f.kind, f.unit, f.help));
    let of_process = PROCESS_FIGURES.iter().map(|f| describe(f.name, "process", Kind::Gauge, Unit::Bytes, f.help));
    of_cache.chain(of_process)
}

pub(crate) fn describe(name: &str, section: &str, kind: Kind, unit: Unit, help: &str) -> Value {
    json!({ "name": name, "section": section, "kind": word(kind), "unit": word(unit), "help": help })
}

/// The name of an enum's variant, in lower case.
fn word(variant: impl Debug) -> String {
    format!("{variant:?}").to_lowercase()
}
