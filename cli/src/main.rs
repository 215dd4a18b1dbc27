//! The `kvcache` command-line tool. Each subcommand is a module.

#![forbid(unsafe_code)]

mod inspect;
mod replay;
mod units;

use std::io;
use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// Tools for kvcache, the embeddable cache with Redis's expiry and eviction
#[derive(Parser)]
#[command(name = "kvcache", version)]
enum Command {
    /// Run a request trace through the cache, to choose a policy and a size
    Replay(Box<replay::Args>),
    /// Check a snapshot or a log, and describe its keys and the memory that they would take
    Inspect(inspect::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Replay(args) => replay::run(&args),
        Command::Inspect(args) => inspect::run(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has what it wanted, as with `| head`.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("kvcache: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
