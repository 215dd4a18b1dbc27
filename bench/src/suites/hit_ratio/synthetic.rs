//! Two kinds of traffic that the recorded traces lack: popularity that never changes, and a working set that moves.

use anyhow::Result;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, Zipf};

use super::{COUNTING_SUBJECTS, Replay, savings};
use crate::harness::{Table, geometric_mean, mean};
use crate::options::Options;
use crate::subjects::Subject;

const STEADY_KEYS: u32 = 200_000;
const STEADY_REQUESTS: usize = 3_000_000;
const MOVING_CAPACITY: usize = 20_000;
/// Before the working set starts to move, a policy has learned from this many requests of steady traffic.
const SETTLING_REQUESTS: usize = 30 * MOVING_CAPACITY;
/// How many times the working set is replaced.
const MOVES: usize = 4;

/// Zipf traffic, among which `one_hit_percent` of the requests are for keys that never come again.
#[derive(Clone, Copy)]
struct Steady {
    skew_percent: u32,
    one_hit_percent: u32,
    capacity_percent: u32,
}

/// Uniform requests over a working set that fits, and is replaced all at once or key by key.
#[derive(Clone, Copy)]
struct Moving {
    slides: bool,
    /// The working set, in percent of the capacity.
    percent: usize,
    requests_a_key: usize,
}

pub fn run(options: &Options) -> Result<()> {
    let (mut steady, mut moving) = (Steady::cells(), Moving::cells());
    options.require_any(steady.iter().map(Steady::name).chain(moving.iter().map(Moving::name)))?;
    steady.retain(|cell| options.wants(&cell.name()));
    moving.retain(|cell| options.wants(&cell.name()));
    let subjects = options.subjects(COUNTING_SUBJECTS)?;
    print_steady(options, &subjects, &steady)?;
    print_moving(options, &subjects, &moving)
}

fn print_steady(options: &Options, subjects: &[Subject], cells: &[Steady]) -> Result<()> {
    let requests = cells.iter().map(|cell| cell.requests(STEADY_REQUESTS)).collect::<Result<Vec<_>>>()?;
    let replays = cells.iter().zip(&requests).map(|(cell, requests)| Replay {
        requests,
        capacity: (STEADY_KEYS * cell.capacity_percent / 100) as usize,
        warm_up: STEADY_REQUESTS / 3,
    });
    let misses = Replay::misses(options, subjects, &replays.collect::<Vec<_>>())?;
    let rows = cells.iter().zip(misses).map(|(cell, (misses, lru))| (cell.name(), savings(&misses, lru)));
    let table = Table::new("Steady popularity", "Percent fewer misses than exact LRU.", ["Cell"]);
    print(table, subjects, rows.collect(), "Mean", |figures| mean(figures.into_iter()));
    Ok(())
}

fn print_moving(options: &Options, subjects: &[Subject], cells: &[Moving]) -> Result<()> {
    let settling =
        Steady { skew_percent: 100, one_hit_percent: 0, capacity_percent: 10 }.requests(SETTLING_REQUESTS)?;
    let requests: Vec<_> = cells.iter().map(|cell| [&settling[..], &cell.requests()].concat()).collect();
    let replays =
        requests.iter().map(|requests| Replay { requests, capacity: MOVING_CAPACITY, warm_up: SETTLING_REQUESTS });
    let misses = Replay::misses(options, subjects, &replays.collect::<Vec<_>>())?;
    let over = |(misses, lru): (Vec<usize>, usize)| misses.iter().map(|&misses| misses as f64 / lru as f64).collect();
    let rows = cells.iter().map(Moving::name).zip(misses.into_iter().map(over));
    let table = Table::new("A moving working set", "Misses for each new key, over exact LRU's.", ["Cell"]);
    print(table, subjects, rows.collect(), "Geometric mean", |figures| geometric_mean(figures.into_iter()));
    Ok(())
}

fn print(
    mut table: Table,
    subjects: &[Subject],
    rows: Vec<(String, Vec<f64>)>,
    average_name: &str,
    average: fn(Vec<f64>) -> Option<f64>,
) {
    table.and(subjects).and(["S3-FIFO"]);
    let show = |figure: f64| format!("{figure:.2}");
    for (name, figures) in &rows {
        table.row([name]).and(figures.iter().copied().map(show));
    }
    if rows.len() > 1 {
        let averages =
            (0..=subjects.len()).filter_map(|column| average(rows.iter().map(|row| row.1[column]).collect()));
        table.row([average_name]).and(averages.map(show));
    }
    table.print();
}

impl Steady {
    fn cells() -> Vec<Self> {
        let mut cells = Vec::new();
        for skew_percent in [70, 100] {
            for one_hit_percent in [0, 20] {
                cells.extend([1, 10].map(|capacity_percent| Self { skew_percent, one_hit_percent, capacity_percent }));
            }
        }
        cells
    }

    fn name(&self) -> String {
        format!("steady-zipf{}-once{}-room{}", self.skew_percent, self.one_hit_percent, self.capacity_percent)
    }

    fn requests(&self, count: usize) -> Result<Vec<u32>> {
        let ranks = Zipf::new(f64::from(STEADY_KEYS), f64::from(self.skew_percent) / 100.0)?;
        let mut random = SmallRng::seed_from_u64(1);
        let mut last_id = STEADY_KEYS;
        let request = |_| {
            if !random.random_ratio(self.one_hit_percent, 100) {
                return ranks.sample(&mut random) as u32;
            }
            last_id += 1;
            last_id
        };
        Ok((0..count).map(request).collect())
    }
}

impl Moving {
    fn cells() -> Vec<Self> {
        let mut cells = Vec::new();
        for slides in [false, true] {
            for percent in [50, 80] {
                cells.extend([5, 20].map(|requests_a_key| Self { slides, percent, requests_a_key }));
            }
        }
        cells
    }

    fn name(&self) -> String {
        let motion = if self.slides { "slide" } else { "jump" };
        format!("moving-{motion}-set{}-reads{}", self.percent, self.requests_a_key)
    }

    fn requests(&self) -> Vec<u32> {
        let keys = MOVING_CAPACITY * self.percent / 100;
        let mut random = SmallRng::seed_from_u64(1);
        let request = |turn: usize| {
            let slid = turn / self.requests_a_key;
            let first = if self.slides { slid } else { slid / keys * keys };
            STEADY_KEYS + 1 + (first + random.random_range(0..keys)) as u32
        };
        (0..MOVES * keys * self.requests_a_key).map(request).collect()
    }
}
