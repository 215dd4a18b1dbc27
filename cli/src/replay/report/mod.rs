//! The results of a replay, and the forms that they are written in.

mod advice;
mod chart;
mod data;
mod text;

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::footprint::Footprint;
use super::simulation::{Contender, Outcome};
use super::trace::Summary;

pub struct Report {
    name: String,
    summary: Summary,
    footprint: Option<Footprint>,
    /// Exact LRU first.
    contenders: Vec<Contender>,
    /// For each capacity, rising, one for each contender.
    outcomes: Vec<Outcome>,
}

impl Report {
    pub fn new(
        name: &str,
        summary: Summary,
        footprint: Option<Footprint>,
        contenders: Vec<Contender>,
        outcomes: Vec<Outcome>,
    ) -> Self {
        // A terminal would act on control characters, and XML forbids them.
        let name = name.replace(char::is_control, "?");
        Self { name, summary, footprint, contenders, outcomes }
    }

    /// The outcomes at each capacity. Exact LRU's is first in each.
    fn rows(&self) -> impl Iterator<Item = &[Outcome]> {
        self.outcomes.chunks(self.contenders.len())
    }

    /// One contender's outcomes, by rising capacity.
    fn curve(&self, contender: Contender) -> impl Iterator<Item = &Outcome> {
        self.outcomes.iter().filter(move |outcome| outcome.contender == contender)
    }

    fn miss_ratio(&self, outcome: &Outcome) -> f64 {
        outcome.misses as f64 / self.summary.reads as f64
    }

    fn byte_miss_ratio(&self, outcome: &Outcome) -> Option<f64> {
        let known = self.summary.sized && self.summary.read_bytes > 0;
        known.then(|| outcome.missed_bytes as f64 / self.summary.read_bytes as f64)
    }
}

/// How much `value` exceeds `reference`, as a fraction of it.
fn change(value: u64, reference: u64) -> f64 {
    (value as f64 - reference as f64) / reference.max(1) as f64
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output (a FILE of - is standard output, in place of the table)")]
pub struct Outputs {
    /// Write a row for each policy and size
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,

    /// Write the results, the trace's figures and the recommendation
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Draw the miss-ratio curves
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

type Render = fn(&Report) -> Result<String>;

impl Outputs {
    fn chosen(&self) -> Vec<(&Path, Render)> {
        let all: [(_, Render); 3] = [(&self.csv, data::csv), (&self.json, data::json), (&self.svg, chart::svg)];
        all.into_iter().filter_map(|(path, render)| Some((path.as_deref()?, render))).collect()
    }

    /// Catches a mistaken path before a long replay instead of after it.
    pub fn check(&self, trace: Option<&Path>, snapshot: Option<&Path>) -> Result<()> {
        let identity =
            |path: &Path| fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|file| (file.dev(), file.ino()));
        let trace = identity(trace.unwrap_or(Path::new("/dev/stdin")));
        let inputs = [(trace, "the trace itself"), (snapshot.and_then(identity), "the file of --sizes-from")];
        let chosen = self.chosen();
        for (at, &(path, _)) in chosen.iter().enumerate() {
            let shown = path.display();
            ensure!(chosen[..at].iter().all(|&(other, _)| other != path), "two outputs are to be written to {shown}");
            for (input, name) in inputs {
                ensure!(
                    input.is_none() || identity(path) != input,
                    "{shown} is {name}; name another file for the output"
                );
            }
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
            ensure!(folder.is_none_or(Path::is_dir), "cannot write {shown}: its folder does not exist");
            ensure!(!path.is_dir(), "cannot write {shown}: it is a folder");
        }
        Ok(())
    }

    pub fn write(&self, report: &Report) -> Result<()> {
        let (to_stdout, to_files): (Vec<_>, Vec<_>) =
            self.chosen().into_iter().partition(|(path, _)| path.as_os_str() == "-");
        let render = to_stdout.first().map_or(text::table as Render, |&(_, render)| render);
        // Neither a closed pipe nor a full disk should cost the other outputs.
        let mut outcome = io::stdout().write_all(render(report)?.as_bytes()).map_err(Into::into);
        for (path, render) in to_files {
            let written = fs::write(path, render(report)?).with_context(|| format!("cannot write {}", path.display()));
            outcome = written.and(outcome);
        }
        outcome
    }
}
