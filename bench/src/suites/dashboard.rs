//! What a dashboard that is polled ten times a second costs the cache.
//!
//! The cost is smaller than the noise between two runs, so quiet and polled runs alternate on one
//! cache and the median of their ratios counts. The kernel's count of the dashboard thread's time
//! stands beside it, as a figure that noise does not touch.

use std::ffi::{CStr, c_char};
use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{panic, thread};

use anyhow::{Result, bail, ensure};

use super::comparison::Cell;
use crate::harness::{Table, isolate, show_rate};
use crate::options::Options;
use crate::subjects::kvcache::{Handle, Kvcache, Status};
use crate::workload::{Dataset, Pattern, Traffic};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const POLLED: [&str; 2] = ["/stats.json", "/metrics"];
const PAIRS: usize = 21;

pub fn run(options: &Options) -> Result<()> {
    let cells = [
        Cell::new("small", Dataset::SMALL, Pattern::Get, 2),
        Cell::new("large", Dataset::LARGE, Pattern::Mixed, 2),
        Cell::new("full", Dataset::FULL, Pattern::Insert, 2),
    ];
    options.require_any(cells.iter().map(|cell| &cell.name))?;
    let mut table = Table::new(
        "Dashboard",
        "Millions of keys a second, with /stats.json and /metrics each fetched ten times a second.",
        ["Cell", "Quiet", "Polled", "Polled ÷ quiet", "Its thread, % of a core"],
    );
    for cell in cells.iter().filter(|cell| options.wants(&cell.name)) {
        let [quiet, polled, ratio, busy] = isolate(|| measure(options, cell))?;
        table
            .row([cell.name.clone(), show_rate(quiet), show_rate(polled)])
            .and([format!("{ratio:.3}")])
            .and([format!("{:.2}", 100.0 * busy)]);
    }
    table.print();
    Ok(())
}

/// The medians of the quiet rate, the polled rate, their ratio, and the thread's share of a core.
fn measure(options: &Options, cell: &Cell) -> Result<[f64; 4]> {
    let cache = Kvcache::open(options, cell.dataset.setup(), "dashboard 127.0.0.1:0")?;
    let address = address(&cache)?;
    let traffic = Traffic::new(cell.pattern, cell.dataset)?;
    traffic.prepare(&cache)?;
    let rate = || Ok(traffic.measure(options, &cache, cell.threads)?.rate);

    let mut pairs = Vec::new();
    for _ in 0..PAIRS {
        let quiet: f64 = rate()?;
        let (start, worked) = (Instant::now(), dashboard_time()?);
        let polled = while_polling(address, rate)?;
        let busy = (dashboard_time()? - worked).div_duration_f64(start.elapsed());
        pairs.push([quiet, polled, polled / quiet, busy]);
    }
    Ok(std::array::from_fn(|column| {
        pairs.sort_by(|a, b| a[column].total_cmp(&b[column]));
        pairs[PAIRS / 2][column]
    }))
}

fn while_polling(address: SocketAddr, work: impl Fn() -> Result<f64>) -> Result<f64> {
    let (running, stopped) = mpsc::channel::<()>();
    let poller = thread::spawn(move || {
        let mut next = Instant::now() + POLL_INTERVAL / 2;
        let wait = |next: Instant| stopped.recv_timeout(next.saturating_duration_since(Instant::now()));
        while wait(next) == Err(RecvTimeoutError::Timeout) {
            POLLED.iter().try_for_each(|path| fetch(address, path))?;
            next += POLL_INTERVAL;
        }
        anyhow::Ok(())
    });
    let rate = work();
    drop(running);
    poller.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?;
    rate
}

fn fetch(address: SocketAddr, path: &str) -> Result<()> {
    let (mut stream, mut answer) = (TcpStream::connect(address)?, String::with_capacity(1 << 16));
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut answer)?;
    ensure!(answer.contains("used_memory_rss"), "{path} answered: {answer}");
    Ok(())
}

fn address(cache: &Kvcache) -> Result<SocketAddr> {
    type ConfigGet = unsafe extern "C" fn(Handle, *const c_char, *mut u8, usize, *mut usize) -> Status;
    let (name, mut text, mut needed) = (c"dashboard".as_ptr(), [0; 64], 0);
    // SAFETY: the signature is the header's, and the buffer comes with its length.
    cache.check(unsafe {
        let config_get = cache.function::<ConfigGet>("config_get")?;
        config_get(cache.handle(), name, text.as_mut_ptr(), text.len(), &raw mut needed)
    })?;
    Ok(CStr::from_bytes_until_nul(&text)?.to_str()?.parse()?)
}

/// How long the dashboard's thread has run.
fn dashboard_time() -> Result<Duration> {
    for task in fs::read_dir("/proc/self/task")? {
        let task = task?.path();
        if fs::read_to_string(task.join("comm")).is_ok_and(|name| name.trim() == "kvcache-dash") {
            let figures = fs::read_to_string(task.join("schedstat"))?;
            return Ok(Duration::from_nanos(figures.split(' ').next().unwrap_or_default().parse()?));
        }
    }
    bail!("the dashboard has no thread")
}
