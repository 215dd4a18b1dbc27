//! What the C and C++ interfaces cost over the Rust crate, from the programs in `bench/interfaces`.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::harness::{Table, show_rate, show_ratio};
use crate::options::Options;

const OPERATIONS: [&str; 3] = ["copy", "borrow", "write"];
const PROGRAMS: [&str; 3] = ["from_rust", "from_c", "from_cpp"];
/// The differences are small beside the machine's drift, so each run is cut into
/// this many, and the programs take turns.
const TURNS: u32 = 4;

pub fn run(options: &Options) -> Result<()> {
    options.require_any(OPERATIONS)?;
    let caption = "Millions of calls a second, on one thread and 10,000 entries; then a call's time over Rust's.";
    let header = ["Cell", "Rust", "C", "C++", "C ÷ Rust", "C++ ÷ Rust"];
    let mut table = Table::new("Interfaces", caption, header);
    for operation in OPERATIONS.into_iter().filter(|operation| options.wants(operation)) {
        let mut best = [0.0_f64; PROGRAMS.len()];
        for _ in 0..options.runs.get() * TURNS as usize {
            for (best, program) in best.iter_mut().zip(PROGRAMS) {
                *best = best.max(measure(options, program, operation).context(program)?);
            }
        }
        let [rust, c, cpp] = best;
        table.row([operation]).and(best.map(show_rate)).and([c, cpp].map(|rate| show_ratio(Some(rust / rate))));
    }
    table.print();
    Ok(())
}

fn measure(options: &Options, program: &str, operation: &str) -> Result<f64> {
    let seconds = (options.duration / TURNS).as_secs_f64().to_string();
    let output = Command::new(options.interfaces.join(program))
        .args([operation, &seconds, &options.config])
        .output()
        .context("cannot run it; `make bench-interfaces` builds it")?;
    ensure!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr).trim());
    Ok(str::from_utf8(&output.stdout)?.trim().parse()?)
}
