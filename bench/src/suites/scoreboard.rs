//! Each subject's speed in each cell, over repeated runs, and kvcache's against the fastest peer's.

use anyhow::{Context, Result};

use crate::harness::{Spread, Table, geometric_mean, highest, lowest, show_rate};
use crate::options::Options;
use crate::subjects::{Subject, own, peers};
use crate::workload::Throughput;

/// One cell's results, in the order of the subjects; none for a peer that failed.
pub type Row = Vec<Option<Throughput>>;

pub struct Scoreboard {
    subjects: Vec<Subject>,
    cells: Vec<String>,
    /// A row for each cell, for each whole run.
    runs: Vec<Vec<Row>>,
}

/// Passes on kvcache's failure, which ends the suite. A peer's is only reported.
pub fn unless_peer_fails<T>(cell: &str, subject: Subject, result: Result<T>) -> Result<Option<T>> {
    match result.with_context(|| format!("{cell}: {subject}")) {
        Err(error) if subject != Subject::Kvcache => {
            eprintln!("{error:#}");
            Ok(None)
        }
        result => result.map(Some),
    }
}

/// Shows a cell's speeds on standard error, since a whole suite takes minutes.
pub fn show_progress(cell: &str, subjects: &[Subject], row: &Row) {
    let speeds =
        subjects.iter().zip(row).filter_map(|(subject, &it)| Some(format!("{subject} {}", show_rate(it?.rate))));
    eprintln!("{cell}: {}", speeds.collect::<Vec<_>>().join(", "));
}

impl Scoreboard {
    /// Calls `run` as often as `--repeat` says. It returns a row for each of `cells`.
    pub fn measure(
        options: &Options,
        subjects: &[Subject],
        cells: impl IntoIterator<Item = String>,
        mut run: impl FnMut() -> Result<Vec<Row>>,
    ) -> Result<Self> {
        let runs = (0..options.repeat.get()).map(|_| run()).collect::<Result<_>>()?;
        Ok(Self { subjects: subjects.into(), cells: cells.into_iter().collect(), runs })
    }

    /// Each cell's name, and kvcache's median speed over the fastest peer's.
    pub fn ratios(&self) -> impl Iterator<Item = (&str, f64)> {
        self.cells.iter().enumerate().filter_map(|(cell, name)| {
            let ratios = Spread::of(self.rows(cell).filter_map(|row| self.speed_ratio(row)))?;
            Some((name.as_str(), ratios.median))
        })
    }

    pub fn print_speed(&self, title: &str) {
        let caption = "Millions of requests a second. A cell's name ends in its threads.";
        let mut table = Table::new(title, caption, ["Cell"]);
        table.and(&self.subjects).and(["÷ fastest peer"]);
        self.fill(&mut table, |result| result.rate, |row| self.speed_ratio(row), lowest);
        table.print();
    }

    /// Prints the cells in which some requests missed.
    pub fn print_misses(&self, title: &str) {
        let mut table = Table::new(title, "Reads that missed, in percent of all requests.", ["Cell"]);
        table.and(&self.subjects).and(["÷ best peer"]);
        let has_misses = |&cell: &usize| self.rows(cell).flatten().flatten().any(|result| result.missed > 0.0);
        let cells: Vec<usize> = (0..self.cells.len()).filter(has_misses).collect();
        let missing = Self {
            subjects: self.subjects.clone(),
            cells: cells.iter().map(|&cell| self.cells[cell].clone()).collect(),
            runs: self.runs.iter().map(|run| cells.iter().map(|&cell| run[cell].clone()).collect()).collect(),
        };
        let percent = |result: Throughput| 100.0 * result.missed;
        missing.fill(&mut table, percent, |row| self.ratio(row, percent, lowest), highest);
        table.print();
    }

    /// Adds a row for each cell, and then the geometric mean and the worst of the ratios.
    fn fill(
        &self,
        table: &mut Table,
        figure: impl Fn(Throughput) -> f64,
        ratio: impl Fn(&Row) -> Option<f64>,
        worst: fn(Vec<f64>) -> Option<f64>,
    ) {
        let mut medians = Vec::new();
        for (cell, name) in self.cells.iter().enumerate() {
            let figures = (0..self.subjects.len()).map(|subject| {
                let figures = Spread::of(self.rows(cell).filter_map(|row| row[subject].map(&figure)));
                figures.map_or("(failed)".into(), |figures| show_rate(figures.median))
            });
            let ratios = Spread::of(self.rows(cell).filter_map(&ratio));
            table.row([name]).and(figures).and(ratios);
            medians.extend(ratios.map(|ratios| (name, ratios)));
        }
        let worst = worst(medians.iter().map(|(_, ratios)| ratios.median).collect());
        if let Some((name, ratios)) = medians.iter().find(|(_, ratios)| Some(ratios.median) == worst) {
            let means = Spread::of(self.runs.iter().filter_map(|run| geometric_mean(run.iter().filter_map(&ratio))));
            let blanks = || self.subjects.iter().map(|_| "");
            table.row([format!("Geometric mean of {}", medians.len())]).and(blanks()).and(means);
            table.row([format!("Worst: {name}")]).and(blanks()).and([ratios]);
        }
    }

    fn rows(&self, cell: usize) -> impl Iterator<Item = &Row> {
        self.runs.iter().map(move |run| &run[cell])
    }

    fn speed_ratio(&self, row: &Row) -> Option<f64> {
        self.ratio(row, |result| result.rate, highest)
    }

    fn ratio(&self, row: &Row, figure: impl Fn(Throughput) -> f64, best: fn(Vec<f64>) -> Option<f64>) -> Option<f64> {
        let best = best(peers(&self.subjects, row).flatten().map(&figure).collect())?;
        let own = figure(own(&self.subjects, row)??);
        (own > 0.0 && best > 0.0).then(|| own / best)
    }
}
