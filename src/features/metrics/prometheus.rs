//! Prometheus's text format, version 0.0.4.
//!
//! Names are derived from the table of figures, so a new figure is exported without a change here.

use std::fmt::{self, Display, Formatter};

use super::process::{PROCESS_FIGURES, Process};
use crate::{FIGURES, Figure, Kind, Section, SizeClass, Stats, Unit};

pub(super) struct Exposition<'a> {
    pub(super) caches: &'a [Stats],
    pub(super) process: Process,
}

/// Each cache's `cache` label, and its figures.
fn labelled(caches: &[Stats]) -> impl Iterator<Item = (impl Display, &Stats)> {
    caches.iter().map(|stats| (fmt::from_fn(|f| write!(f, "cache=\"{}\"", escaped(&stats.name, "\\\n\""))), stats))
}

impl Display for Exposition<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let caches = self.caches;
        family(f, "kvcache_info", Kind::Gauge, "Always 1. The labels give the eviction policy and the version.")?;
        for (cache, Stats { policy, .. }) in labelled(caches) {
            writeln!(f, "kvcache_info{{{cache},policy=\"{policy}\",version=\"{}\"}} 1", env!("CARGO_PKG_VERSION"))?;
        }
        for figure in FIGURES.iter().filter(|figure| figure.section != Section::Breakdown) {
            write_figure(f, figure, caches)?;
        }
        write_breakdown(f, caches)?;
        CLASS_FIGURES.iter().try_for_each(|figure| write_classes(f, figure, caches))?;

        for figure in &PROCESS_FIGURES {
            let name = metric_name(figure.name, Kind::Gauge, Unit::Bytes);
            family(f, &name, Kind::Gauge, figure.help)?;
            writeln!(f, "{name} {}", (figure.read)(&self.process))?;
        }
        Ok(())
    }
}

fn write_figure(f: &mut Formatter<'_>, figure: &Figure, caches: &[Stats]) -> fmt::Result {
    let name = metric_name(figure.name, figure.kind, figure.unit);
    family(f, &name, figure.kind, figure.help)?;
    labelled(caches).try_for_each(|(cache, stats)| match figure.value(stats) {
        ms if figure.unit == Unit::Milliseconds => writeln!(f, "{name}{{{cache}}} {}.{:03}", ms / 1000, ms % 1000),
        value => writeln!(f, "{name}{{{cache}}} {value}"),
    })
}

/// One metric with a label, because the sum of the parts means something.
fn write_breakdown(f: &mut Formatter<'_>, caches: &[Stats]) -> fmt::Result {
    const NAME: &str = "kvcache_mem_bytes";
    family(f, NAME, Kind::Gauge, "Where the resident bytes are. The parts add up to kvcache_used_memory_rss_bytes.")?;
    for (cache, stats) in labelled(caches) {
        for figure in FIGURES.iter().filter(|figure| figure.section == Section::Breakdown) {
            let part = figure.name.trim_start_matches("mem_");
            writeln!(f, "{NAME}{{{cache},part=\"{part}\"}} {}", figure.value(stats))?;
        }
    }
    Ok(())
}

/// A metric's middle word, its help, and its value for a class.
type ClassFigure = (&'static str, &'static str, fn(&SizeClass) -> u64);

const CLASS_FIGURES: [ClassFigure; 3] = [
    ("used", "Bytes in entries, with their rounding, by the size at which their class ends.", SizeClass::used_bytes),
    ("rounding", "Bytes by which entries are rounded up, by the size at which their class ends.", |c| c.rounding),
    ("wasted", "The holes between entries, shared out by the size at which each class ends.", SizeClass::wasted_bytes),
];

/// The label is where the class ends. Its mean size would begin a new series whenever it moved.
fn write_classes(f: &mut Formatter<'_>, &(what, help, read): &ClassFigure, caches: &[Stats]) -> fmt::Result {
    let name = format_args!("kvcache_size_class_{what}_bytes");
    family(f, name, Kind::Gauge, help)?;
    for (cache, stats) in labelled(caches) {
        for class in &stats.size_classes {
            writeln!(f, "{name}{{{cache},size=\"{}\"}} {}", class.up_to, read(class))?;
        }
    }
    Ok(())
}

fn family(f: &mut Formatter<'_>, name: impl Display, kind: Kind, help: &str) -> fmt::Result {
    let kind = if kind == Kind::Counter { "counter" } else { "gauge" };
    writeln!(f, "# HELP {name} {}\n# TYPE {name} {kind}", escaped(help, "\\\n"))
}

/// Drops Redis's ways of naming a unit or a total for Prometheus's: a base unit, then `_total`.
fn metric_name(figure: &str, kind: Kind, unit: Unit) -> impl Display {
    let says_unit = |word: &&str| matches!(*word, "total" | "count" | "bytes" | "ms" | "milliseconds");
    let unit = match unit {
        Unit::Count => "",
        Unit::Bytes => "_bytes",
        Unit::Milliseconds => "_seconds",
    };
    fmt::from_fn(move |f| {
        f.write_str("kvcache")?;
        figure.split('_').filter(|word| !says_unit(word)).try_for_each(|word| write!(f, "_{word}"))?;
        write!(f, "{unit}{}", if kind == Kind::Counter { "_total" } else { "" })
    })
}

fn escaped<'a>(text: &'a str, special: &'a str) -> impl Display + 'a {
    fmt::from_fn(move |f| {
        text.chars().try_for_each(|c| match special.contains(c) {
            true => write!(f, "\\{}", if c == '\n' { 'n' } else { c }),
            false => c.fmt(f),
        })
    })
}
