//! Markdown tables that also line up in a terminal, and the figures in them.

use std::fmt;

/// A titled table: labels in the first column, figures in the rest.
pub struct Table {
    title: String,
    caption: String,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(title: &str, caption: &str, header: impl IntoIterator<Item: ToString>) -> Self {
        let mut table = Self { title: title.into(), caption: caption.into(), rows: Vec::new() };
        table.row(header);
        table
    }

    /// Adds a row. Missing cells stay empty.
    pub fn row(&mut self, cells: impl IntoIterator<Item: ToString>) -> &mut Self {
        self.rows.push(Vec::new());
        self.and(cells)
    }

    /// Continues the last row, or the header.
    pub fn and(&mut self, cells: impl IntoIterator<Item: ToString>) -> &mut Self {
        if let Some(row) = self.rows.last_mut() {
            row.extend(cells.into_iter().map(|cell| cell.to_string().replace('|', "\\|")));
        }
        self
    }

    /// Prints the table, unless it has only its header.
    pub fn print(&self) {
        let [header, body @ ..] = &self.rows[..] else {
            return;
        };
        if body.is_empty() {
            return;
        }
        let widths: Vec<usize> = (0..header.len())
            .map(|column| {
                let cells = self.rows.iter().filter_map(|row| row.get(column));
                cells.map(|cell| cell.chars().count()).fold(3, usize::max)
            })
            .collect();
        let is_prose = |column: usize| {
            let cells = || body.iter().filter_map(|row| row.get(column));
            column == 0 || cells().any(|cell| cell.starts_with(char::is_alphabetic))
        };
        let rule = (0..header.len())
            .map(|column| format!("{:->1$}", if is_prose(column) { '-' } else { ':' }, widths[column]))
            .collect();

        println!("## {}\n\n{}\n", self.title, self.caption);
        for row in [header, &rule].into_iter().chain(body) {
            print!("|");
            for (column, &width) in widths.iter().enumerate() {
                let cell = row.get(column).map_or("", String::as_str);
                if is_prose(column) { print!(" {cell:<width$} |") } else { print!(" {cell:>width$} |") }
            }
            println!();
        }
        println!();
    }
}

/// The median of repeated measurements, and their range.
#[derive(Clone, Copy)]
pub struct Spread {
    pub median: f64,
    lowest: f64,
    highest: f64,
}

impl Spread {
    pub fn of(figures: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut figures: Vec<f64> = figures.into_iter().collect();
        figures.sort_by(f64::total_cmp);
        let (&lowest, &highest) = figures.first().zip(figures.last())?;
        let median = f64::midpoint(figures[(figures.len() - 1) / 2], figures[figures.len() / 2]);
        Some(Self { median, lowest, highest })
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { median, lowest, highest } = self;
        write!(formatter, "{median:.2}")?;
        if lowest < highest { write!(formatter, " ({lowest:.2} to {highest:.2})") } else { Ok(()) }
    }
}

pub fn geometric_mean(figures: impl Iterator<Item = f64>) -> Option<f64> {
    mean(figures.map(f64::ln)).map(f64::exp)
}

pub fn mean(figures: impl Iterator<Item = f64>) -> Option<f64> {
    let (count, sum) = figures.fold((0, 0.0), |(count, sum), figure| (count + 1, sum + figure));
    (count > 0).then(|| sum / f64::from(count))
}

pub fn highest(figures: impl IntoIterator<Item = f64>) -> Option<f64> {
    figures.into_iter().reduce(f64::max)
}

pub fn lowest(figures: impl IntoIterator<Item = f64>) -> Option<f64> {
    figures.into_iter().reduce(f64::min)
}

/// Three significant digits.
pub fn show_rate(rate: f64) -> String {
    let decimals = (2.0 - rate.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{rate:.decimals$}")
}

pub fn show_ratio(ratio: Option<f64>) -> String {
    ratio.map_or_else(String::new, |ratio| format!("{ratio:.2}"))
}
