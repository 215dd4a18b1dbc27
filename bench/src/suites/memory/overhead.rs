//! Resident bytes an entry, beyond its key and value, in a full cache.

use anyhow::{Context, Result, ensure};

use super::{open_metered, twice_the_limit};
use crate::harness::{Table, isolate_each};
use crate::options::Options;
use crate::subjects::{Subject, abandon};
use crate::workload::{Block, Shape};

const ROWS: [Shape; 3] = [Shape::fixed(16, 32), Shape::spread(20, 8, 120), Shape::spread(36, 100, 500)];

pub fn cells() -> impl Iterator<Item = String> {
    ROWS.into_iter().map(cell)
}

fn cell(shape: Shape) -> String {
    format!("overhead-key{}", shape.key_len)
}

pub fn run(options: &Options, subjects: &[Subject]) -> Result<()> {
    let rows: Vec<_> = ROWS.into_iter().filter(|&shape| options.wants(&cell(shape))).collect();
    let jobs: Vec<_> = rows.iter().flat_map(|&shape| subjects.iter().map(move |&subject| (subject, shape))).collect();
    let overheads = isolate_each(&jobs, |&(subject, shape)| measure(options, subject, shape).context(subject))?;

    let caption = "Resident bytes an entry beyond its key and value, at a 256 MiB limit written over twice.";
    let mut table = Table::new("Memory overhead", caption, ["Cell", "Value bytes"]);
    table.and(subjects);
    for (&shape, overheads) in rows.iter().zip(overheads.chunks(subjects.len())) {
        let values = match (shape.min_value_len, shape.max_value_len) {
            (min, max) if min == max => min.to_string(),
            (min, max) => format!("{min} to {max}"),
        };
        table.row([cell(shape), values]).and(overheads.iter().map(|overhead| format!("{overhead:.1}")));
    }
    table.print();
    Ok(())
}

fn measure(options: &Options, subject: Subject, shape: Shape) -> Result<f64> {
    let ids = 0..twice_the_limit(shape);
    let mut block = Block::new(shape);
    let (cache, mut meter) = open_metered(options, subject, shape)?;
    block.stream(ids.clone(), |block| cache.write(block))?;
    cache.settle();
    let resident = meter.read()?.now;

    let (mut entries, mut payload) = (0, 0);
    let mut count = |id, held| {
        if held {
            entries += 1;
            payload += shape.key_len + shape.value_len(id);
        }
    };
    block.stream(ids, |block| cache.probe(block, &mut count))?;
    abandon(cache);
    ensure!(entries > 0, "the cache held nothing");
    Ok((resident as f64 - payload as f64) / f64::from(entries))
}
