//! Draws how closely sampled LRU follows exact LRU:
//!
//! ```sh
//! cargo run --release --example approximated_lru > approximated-lru.svg
//! ```
//!
//! Each cache is filled, its keys are read from first to last, and half as many
//! again are added. Exact LRU then has evicted just the older half. A cache's
//! accuracy is the share of its evictions that fell on those same keys.

use std::collections::VecDeque;
use std::error::Error;
use std::io::{self, Write};

use kvcache::{Cache, Maintenance, Policy};

const OLD_KEYS: usize = 5000;
const ALL_KEYS: usize = OLD_KEYS * 3 / 2;

/// Keys run left to right and top to bottom, in order of last use.
const COLUMNS: usize = 100;
const DOT: usize = 4;
const PANEL_WIDTH: usize = COLUMNS * DOT;
const PANEL_HEIGHT: usize = ALL_KEYS / COLUMNS * DOT;
const CAPTION_HEIGHT: usize = 44;
const HEADING_HEIGHT: usize = 70;
const MARGIN: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Evicted,
    Kept,
    Added,
}

/// The colours differ in lightness too, so the picture survives in grey.
const LEGEND: [(Fate, &str, &str); 3] =
    [(Fate::Evicted, "#e6e6e6", "evicted"), (Fate::Kept, "#27496d", "kept"), (Fate::Added, "#3fbf8f", "newly added")];

/// The keys in the order of their use; a key that is absent gets stored.
fn accesses() -> impl Iterator<Item = usize> {
    (0..OLD_KEYS).chain(0..ALL_KEYS)
}

fn fate(key: usize, present: bool) -> Fate {
    match present {
        false => Fate::Evicted,
        true if key < OLD_KEYS => Fate::Kept,
        true => Fate::Added,
    }
}

fn exact_lru() -> Vec<Fate> {
    let mut oldest_first = VecDeque::new();
    for key in accesses() {
        oldest_first.retain(|&other| other != key);
        oldest_first.push_back(key);
        if oldest_first.len() > OLD_KEYS {
            oldest_first.pop_front();
        }
    }
    (0..ALL_KEYS).map(|key| fate(key, oldest_first.contains(&key))).collect()
}

fn sampled_lru(samples: u32, pool: u32) -> Result<Vec<Fate>, kvcache::Error> {
    let cache = Cache::builder()
        .maxkeys(OLD_KEYS)
        .policy(Policy::AllKeysLru)
        .set("maxmemory-samples", samples)
        .set("maxmemory-eviction-pool", pool)
        // These two make every run draw the same picture.
        .set("hash-seed", 1)
        .maintenance(Maintenance::Manual)
        .build()?;
    for key in accesses().map(|key| key.to_string()) {
        if cache.get(&key)?.is_none() {
            cache.set(&key, "value", None)?;
        }
    }
    (0..ALL_KEYS).map(|key| Ok(fate(key, cache.exists(key.to_string())?))).collect()
}

fn accuracy(fates: &[Fate], exact: &[Fate]) -> f64 {
    let evicted = || fates.iter().zip(exact).filter(|&(&fate, _)| fate == Fate::Evicted);
    evicted().filter(|(fate, exact)| fate == exact).count() as f64 / evicted().count() as f64
}

fn draw_panel(out: &mut impl Write, place: usize, title: &str, accuracy: f64, fates: &[Fate]) -> io::Result<()> {
    let x = MARGIN + place % 2 * (PANEL_WIDTH + MARGIN);
    let y = HEADING_HEIGHT + CAPTION_HEIGHT + place / 2 * (PANEL_HEIGHT + CAPTION_HEIGHT);
    writeln!(out, r#"<g transform="translate({x} {y})">"#)?;
    writeln!(out, r#"<text y="-9" font-weight="bold">{title}</text>"#)?;
    writeln!(out, r#"<text x="{PANEL_WIDTH}" y="-9" text-anchor="end">{:.1}% accurate</text>"#, accuracy * 100.0)?;
    for (wanted, colour, _) in LEGEND {
        write!(out, r#"<path fill="{colour}" transform="scale({DOT})" shape-rendering="crispEdges" d=""#)?;
        for (y, row) in fates.chunks(COLUMNS).enumerate() {
            let mut x = 0;
            for run in row.chunk_by(PartialEq::eq) {
                if run[0] == wanted {
                    write!(out, "M{x} {y}h{}v1H{x}", run.len())?;
                }
                x += run.len();
            }
        }
        writeln!(out, r#""/>"#)?;
    }
    writeln!(out, "</g>")
}

fn draw_heading(out: &mut impl Write) -> io::Result<()> {
    writeln!(
        out,
        r#"<text x="{MARGIN}" y="34" font-size="19">Approximated LRU: which keys make room for new ones</text>"#
    )?;
    writeln!(out, r##"<text x="{MARGIN}" y="60" fill="#666">One dot a key, least recently used at the top.</text>"##)?;
    for (place, (_, colour, name)) in LEGEND.iter().enumerate() {
        let x = PANEL_WIDTH + 2 * MARGIN + place * 100;
        writeln!(out, r#"<rect x="{x}" y="48" width="14" height="14" fill="{colour}"/>"#)?;
        writeln!(out, r#"<text x="{}" y="60">{name}</text>"#, x + 20)?;
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let exact = exact_lru();
    let panels = [
        ("Exact LRU", exact.clone()),
        ("5 samples, no pool", sampled_lru(5, 0)?),
        ("5 samples, with the pool", sampled_lru(5, 16)?),
        ("10 samples, with the pool", sampled_lru(10, 16)?),
    ];

    let width = 2 * PANEL_WIDTH + 3 * MARGIN;
    let height = HEADING_HEIGHT + 2 * (PANEL_HEIGHT + CAPTION_HEIGHT) + MARGIN;
    let mut out = io::stdout().lock();
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}""#
    )?;
    writeln!(out, r##" font-family="sans-serif" font-size="14" fill="#222">"##)?;
    writeln!(out, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
    draw_heading(&mut out)?;
    for (place, (title, fates)) in panels.iter().enumerate() {
        let accuracy = accuracy(fates, &exact);
        draw_panel(&mut out, place, title, accuracy, fates)?;
        eprintln!("{title}: {:.1}% accurate", accuracy * 100.0);
    }
    Ok(writeln!(out, "</svg>")?)
}

#[test]
fn the_pool_and_more_samples_each_bring_lru_closer() -> Result<(), kvcache::Error> {
    let exact = exact_lru();
    assert_eq!(exact, [Fate::Evicted, Fate::Kept, Fate::Added].map(|fate| [fate; OLD_KEYS / 2]).concat());
    let score = |samples, pool| sampled_lru(samples, pool).map(|fates| accuracy(&fates, &exact));
    let scores = [0.7, score(5, 0)?, score(5, 16)?, score(10, 16)?, 1.0];
    assert!(scores.is_sorted_by(|less, more| less < more), "{scores:?}");
    Ok(())
}
