//! Picks a policy and a size from the results.

use kvcache::Policy;

use super::{Report, change};
use crate::replay::capacity::Capacity;
use crate::replay::simulation::{Contender, Outcome};
use crate::units;

/// Another policy must save this share of the default's misses to be worth a setting.
const POLICY_MARGIN: f64 = 0.01;
/// A larger cache must save this share of the misses to be worth its memory.
const SIZE_MARGIN: f64 = 0.05;
/// Above this share of guessed sizes, a size in bytes comes with a warning.
const GUESS_MARGIN: f64 = 0.05;

pub struct Advice<'a> {
    pub choice: &'a Outcome,
    pub reason: String,
}

impl Advice<'_> {
    pub fn settings(&self) -> String {
        format!("maxmemory-policy {}; {}", self.choice.contender, self.choice.capacity.setting())
    }
}

pub fn advise(report: &Report) -> Advice<'_> {
    let column = best_column(report);
    let rows: Vec<_> = report.rows().collect();
    let largest = &rows[rows.len() - 1][column];
    let fewest = rows.iter().map(|row| row[column].misses).fold(u64::MAX, u64::min);
    let at =
        rows.iter().take_while(|row| fewest as f64 + 0.5 < row[column].misses as f64 * (1.0 - SIZE_MARGIN)).count();
    let choice = &rows[at][column];

    let against_lru = match change(choice.misses, rows[at][0].misses) * 100.0 {
        percent if percent <= -0.05 => format!("{:.1}% fewer than", -percent),
        percent if percent >= 0.05 => format!("{percent:.1}% more than"),
        _ => "the same as".to_owned(),
    };
    let mut reason = format!("It misses {:.2}% of reads, {against_lru} exact LRU.", report.miss_ratio(choice) * 100.0);
    if choice.evicted == 0 && choice.refused == 0 {
        let keys = units::count(choice.keys);
        reason += &format!(" Nothing was evicted, so more room would not help; it ended with {keys} keys.");
    } else if choice.capacity != largest.capacity {
        reason +=
            &format!(" No size up to {} saves more than {}% of those misses.", largest.capacity, SIZE_MARGIN * 100.0);
    } else if at > 0 {
        reason += " Misses are still falling at this size, the largest tried.";
    }
    let guessed = report.summary.guessed_share;
    if matches!(choice.capacity, Capacity::Bytes(_)) && guessed > GUESS_MARGIN {
        reason += &format!(" This rests on guessed sizes for {} of reads.", units::percent(guessed));
        if !report.summary.read_sizes.used_snapshot() {
            reason += " A snapshot of the same server, given to --sizes-from, has the real ones.";
        }
    }
    Advice { choice, reason }
}

/// The real policy with the fewest misses, each size having an equal say.
fn best_column(report: &Report) -> usize {
    let cost = |column: usize| {
        let relative: f64 = report.rows().map(|row| 1.0 + change(row[column].misses, row[0].misses)).sum();
        let is_default = report.contenders[column] == Contender::Cache(Policy::default());
        relative * if is_default { 1.0 - POLICY_MARGIN } else { 1.0 }
    };
    (2..report.contenders.len()).fold(1, |best, column| if cost(column) < cost(best) { column } else { best })
}
