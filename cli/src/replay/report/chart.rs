//! The miss-ratio curves as an SVG picture.

use std::path::Path;

use anyhow::Result;
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::coord::{Shift, types::RangedCoordf64};
use plotters::element::DashedPathElement;
use plotters::prelude::*;

use super::Report;
use crate::replay::capacity::Capacity;
use crate::replay::simulation::Contender;
use crate::units;

const WIDTH: u32 = 880;
const HEIGHT: u32 = 500;
const HEADING_HEIGHT: u32 = 64;
const LEGEND_WIDTH: u32 = 190;
const FONT: &str = "sans-serif";
const INK: RGBColor = RGBColor(0x22, 0x22, 0x22);
const FAINT: RGBColor = RGBColor(0x66, 0x66, 0x66);
const GRID: RGBColor = RGBColor(0xe4, 0xe4, 0xe4);
/// Okabe and Ito's colours, which colour-blind readers can tell apart, then enough more for every policy.
const COLOURS: [u32; 12] = [
    0x0072b2, 0xe69f00, 0x009e73, 0xcc79a7, 0xd55e00, 0x56b4e9, 0x999933, 0x882255, 0x332288, 0x999999, 0x663300,
    0x44aa99,
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub fn svg(report: &Report) -> Result<String> {
    let mut text = String::new();
    {
        let page = SVGBackend::with_string(&mut text, (WIDTH, HEIGHT)).into_drawing_area();
        page.fill(&WHITE)?;
        let (heading, body) = page.split_vertically(HEADING_HEIGHT);
        let (plot, legend) = body.split_horizontally(WIDTH - LEGEND_WIDTH);
        draw_heading(report, &heading)?;
        draw_curves(report, &plot)?;
        draw_legend(report, &legend)?;
        page.present()?;
    }
    Ok(text)
}

fn colour(column: usize) -> RGBColor {
    let [_, red, green, blue] = COLOURS[column.saturating_sub(1) % COLOURS.len()].to_be_bytes();
    if column == 0 { INK } else { RGBColor(red, green, blue) }
}

fn draw_heading(report: &Report, area: &Area) -> Result<()> {
    let name = Path::new(&report.name).file_name().unwrap_or_default().display();
    let detail = format!("{} reads. Lower is better.", units::count(report.summary.reads));
    area.draw_text(&format!("Miss ratio by cache size: {name}"), &(FONT, 23).into_font().color(&INK), (20, 16))?;
    area.draw_text(&detail, &(FONT, 16).into_font().color(&FAINT), (20, 42))?;
    Ok(())
}

fn draw_curves(report: &Report, area: &Area) -> Result<()> {
    let axis = SizeAxis::new(report.curve(Contender::ExactLru).map(|outcome| outcome.capacity).collect());
    let highest = report.outcomes.iter().map(|outcome| report.miss_ratio(outcome) * 100.0).fold(0.01, f64::max);
    let size_title = match axis.capacities[0] {
        Capacity::Entries(_) => "Entries (logarithmic)",
        Capacity::Bytes(_) => "maxmemory (logarithmic)",
    };
    let mut chart = ChartBuilder::on(area)
        .margin(12)
        .x_label_area_size(48)
        .y_label_area_size(74)
        .build_cartesian_2d(axis, 0.0..(highest * 1.1).min(102.0))?;
    chart
        .configure_mesh()
        .bold_line_style(GRID)
        .max_light_lines(0)
        .axis_style(FAINT)
        .label_style((FONT, 15).into_font().color(&INK))
        .axis_desc_style((FONT, 16).into_font().color(&INK))
        .x_desc(size_title)
        .y_desc("Reads that miss")
        .y_label_formatter(&|percent| format!("{}%", (percent * 1e4).round() / 1e4))
        .draw()?;

    // The reference goes on last, so that a policy that matches it shows through its dashes.
    for (column, &contender) in report.contenders.iter().enumerate().rev() {
        let points =
            report.curve(contender).map(|outcome| (outcome.capacity.amount(), report.miss_ratio(outcome) * 100.0));
        let points: Vec<_> = points.collect();
        let line = colour(column).stroke_width(2);
        let radius = if column == 0 {
            chart.draw_series(DashedLineSeries::new(points.clone(), 5, 5, line))?;
            2
        } else {
            chart.draw_series(LineSeries::new(points.clone(), line))?;
            4
        };
        chart.draw_series(points.into_iter().map(|point| Circle::new(point, radius, colour(column).filled())))?;
    }
    Ok(())
}

fn draw_legend(report: &Report, area: &Area) -> Result<()> {
    for (column, contender) in report.contenders.iter().enumerate() {
        let y = 24 + 26 * column as i32;
        let (ends, line) = ([(4, y), (32, y)], colour(column).stroke_width(2));
        if column == 0 {
            area.draw(&DashedPathElement::new(ends, 5, 5, line))?;
        } else {
            area.draw(&PathElement::new(ends, line))?;
            area.draw(&Circle::new((18, y), 4, colour(column).filled()))?;
        }
        area.draw_text(&contender.to_string(), &(FONT, 16).into_font().color(&INK), (40, y - 5))?;
    }
    Ok(())
}

/// A logarithmic axis whose ticks are the sizes that were tried.
struct SizeAxis {
    capacities: Vec<Capacity>,
    logarithms: RangedCoordf64,
}

impl SizeAxis {
    fn new(capacities: Vec<Capacity>) -> Self {
        let [low, high] = [0, capacities.len() - 1].map(|at| (capacities[at].amount() as f64).ln());
        let margin = ((high - low) * 0.04).max(0.01);
        Self { capacities, logarithms: (low - margin..high + margin).into() }
    }
}

impl Ranged for SizeAxis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = u64;

    fn map(&self, amount: &u64, pixels: (i32, i32)) -> i32 {
        self.logarithms.map(&(*amount as f64).ln(), pixels)
    }

    /// Leaves out a size whose label would run into the one before.
    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<u64> {
        const LABELS_ACROSS: i32 = 9;
        let position = |amount: &u64| self.map(amount, (0, 100 * LABELS_ACROSS));
        let mut amounts: Vec<_> = self.capacities.iter().map(|capacity| capacity.amount()).collect();
        amounts.dedup_by(|next, kept| position(next) - position(kept) < 100);
        amounts
    }

    fn range(&self) -> std::ops::Range<u64> {
        self.capacities[0].amount()..self.capacities[self.capacities.len() - 1].amount()
    }
}

impl ValueFormatter<u64> for SizeAxis {
    fn format_ext(&self, amount: &u64) -> String {
        self.capacities
            .iter()
            .find(|capacity| capacity.amount() == *amount)
            .map(|capacity| capacity.label())
            .unwrap_or_default()
    }
}
