//! The picture of `shift`: each subject's resident memory against the limit.

use std::path::Path;

use anyhow::{Context, Result};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::LIMIT;
use super::shift::Run;
use crate::harness::{MIB, highest};
use crate::subjects::Subject;
use crate::workload::shift::{PHASES, STEPS};

const SIZE: (u32, u32) = (860, 440);
const INK: RGBColor = RGBColor(0x24, 0x29, 0x2f);
const FAINT: RGBColor = RGBColor(0xe1, 0xe4, 0xe8);
const BAND: RGBColor = RGBColor(0xf6, 0xf8, 0xfa);
/// Pixels between the names at the right.
const LINE_HEIGHT: i32 = 16;

/// Okabe and Ito's colours, which readers with colour blindness can tell apart.
fn colour(subject: Subject) -> RGBColor {
    match subject {
        Subject::Kvcache => RGBColor(0x00, 0x72, 0xb2),
        Subject::QuickCache => RGBColor(0xe6, 0x9f, 0x00),
        Subject::Segcache | Subject::SegcacheMerge | Subject::SegcacheS3fifo => RGBColor(0x00, 0x9e, 0x73),
        Subject::Foyer => RGBColor(0xcc, 0x79, 0xa7),
        Subject::Moka => RGBColor(0x77, 0x77, 0x77),
        Subject::Valkey => RGBColor(0xd5, 0x5e, 0x00),
    }
}

fn text(size: u32, colour: &RGBColor, anchor: HPos) -> TextStyle<'_> {
    ("sans-serif", size).into_font().color(colour).pos(Pos::new(anchor, VPos::Center))
}

pub fn draw(path: &Path, subjects: &[Subject], runs: &[Run]) -> Result<()> {
    let page = SVGBackend::new(path, SIZE).into_drawing_area();
    page.fill(&WHITE)?;
    let title = format!("Resident memory with a {} MiB limit, as the size of the values changes", LIMIT / MIB);
    page.draw_text(&title, &text(20, &INK, HPos::Left), (16, 24))?;

    let right = PHASES.len() as f64;
    let top = (highest(runs.iter().map(|run| run.peak)).unwrap_or(1.0) + 0.1).ceil();
    let mut chart = ChartBuilder::on(&page)
        .margin_top(52)
        .margin_left(76)
        .margin_right(170)
        .margin_bottom(36)
        .build_cartesian_2d(0.0..right, 0.0..top)?;

    for (phase, len) in PHASES.into_iter().enumerate() {
        let left = phase as f64;
        if phase % 2 == 1 {
            chart.draw_series([Rectangle::new([(left, 0.0), (left + 1.0, top)], BAND.filled())])?;
        }
        let (x, y) = chart.backend_coord(&(left + 0.5, 0.0));
        page.draw_text(&format!("{len} B values"), &text(16, &INK, HPos::Center), (x, y + 16))?;
    }
    for multiple in 0..=top as u32 {
        let height = f64::from(multiple);
        let (label, colour) = match multiple {
            0 => ("0".into(), INK),
            1 => ("the limit".into(), INK),
            _ => (format!("{multiple} × limit"), FAINT),
        };
        chart.draw_series(LineSeries::new([(0.0, height), (right, height)], colour))?;
        let (x, y) = chart.backend_coord(&(0.0, height));
        page.draw_text(&label, &text(16, &INK, HPos::Right), (x - 8, y))?;
    }

    let mut names = Vec::new();
    // In reverse, so that kvcache is drawn on top.
    for (&subject, run) in subjects.iter().zip(runs).rev() {
        let points = (1..).zip(&run.curve).map(|(step, &resident)| (f64::from(step) / f64::from(STEPS), resident));
        let width = if subject == Subject::Kvcache { 4 } else { 2 };
        chart.draw_series(LineSeries::new(points, colour(subject).stroke_width(width)))?;
        let end = run.curve.last().copied().unwrap_or_default();
        names.push((chart.backend_coord(&(right, end)), subject, run.peak));
    }
    names.sort_by_key(|&((_, y), ..)| y);
    let mut free_y = 0;
    for ((x, y), subject, peak) in names {
        let y = y.max(free_y);
        free_y = y + LINE_HEIGHT;
        let label = format!("{subject}, peak {peak:.2}");
        page.draw_text(&label, &text(16, &colour(subject), HPos::Left), (x + 8, y))?;
    }
    page.present().with_context(|| format!("writing {}", path.display()))
}
