//! The cost of each call of the C interface, on a cache of 10,000 entries.
//!
//! Every function is called as `kvcache.h` declares it, with literals typed to
//! match; that is what makes each `invoke!` here sound.

use std::ffi::{c_char, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

use anyhow::{Context, Result, ensure};

use crate::harness::{Table, best_rate, isolate, show_rate};
use crate::options::Options;
use crate::subjects::TTL;
use crate::subjects::kvcache::{Kvcache, OK, Status, TTL_MS};
use crate::workload::{BLOCK_LEN, Block, Dataset, Request};

/// Calls `kvcache_NAME`, which is looked up once.
macro_rules! invoke {
    ($cache:expr, $name:ident($($argument:expr),*) -> $result:ty) => {{
        static ADDRESS: OnceLock<usize> = OnceLock::new();
        // SAFETY: a function pointer is an address.
        let address = *ADDRESS.get_or_init(|| unsafe { $cache.function(stringify!($name)) }.expect("the library has it"));
        // SAFETY: the arguments have the header's types, and their pointers outlive the call.
        unsafe { mem::transmute::<usize, unsafe extern "C" fn($(inferred!($argument)),*) -> $result>(address)($($argument),*) }
    }};
}

/// Calls `kvcache_NAME` with the cache's handle first, and fails unless it returns `KVCACHE_OK`.
macro_rules! call {
    ($cache:expr, $name:ident($($argument:expr),*)) => {
        require_ok($cache, invoke!($cache, $name($cache.handle() $(, $argument)*) -> Status))
    };
}

/// As `call!`, with the request's key after the handle.
macro_rules! keyed {
    ($on:expr, $name:ident($($argument:expr),*)) => {
        call!($on.cache, $name($on.request.key.as_ptr(), $on.request.key.len() $(, $argument)*))
    };
}

macro_rules! inferred {
    ($argument:expr) => {
        _
    };
}

/// What one turn of a row works on.
struct Turn<'a> {
    cache: &'a Kvcache,
    request: Request<'a>,
    /// Keys of the cache, for the calls that take several.
    batch: &'a [&'a [u8]; 8],
    /// Room for any result: [`ROOM`] bytes, aligned for integers.
    out: *mut u64,
}

const ROOM: usize = 1 << 16;
const SECONDS: i64 = TTL.as_secs() as i64;
/// The year 2096.
const UNIX_SECONDS: i64 = 4_000_000_000;
const SET_XX: u32 = 2;
const SET_IFEQ: u32 = 4;
const NONE: *mut c_void = ptr::null_mut();

/// A row's name, the settings it needs, and one turn. Calls that would change
/// the cache for good are paired with what undoes them.
type Row = (&'static str, &'static str, fn(&Turn) -> Result<()>);

/// The one row that needs no filled cache.
const OPEN_CLOSE: &str = "open-close";

const ROWS: &[Row] = &[
    ("get", "", |on| keyed!(on, get(on.out, ROOM, NONE))),
    ("get_borrowed", "", |on| keyed!(on, get_borrowed(ignore as Callback, NONE))),
    ("get_many_borrowed-8", "", |on| {
        let keys = on.batch.map(|key| [key.as_ptr().expose_provenance(), key.len()]);
        call!(on.cache, get_many_borrowed(keys.as_ptr(), keys.len(), ignore_at as Callback, NONE))
    }),
    ("get_owned", "", |on| keyed!(on, get_owned(on.out)).map(|()| release(on))),
    ("get_or_load", "", get_or_load),
    ("exists", "", |on| keyed!(on, exists())),
    ("touch", "", |on| keyed!(on, touch())),
    ("ttl", "", |on| keyed!(on, ttl(on.out))),
    ("pttl", "", |on| keyed!(on, pttl(on.out))),
    ("expiretime", "", |on| keyed!(on, expiretime(on.out))),
    ("pexpiretime", "", |on| keyed!(on, pexpiretime(on.out))),
    ("object_freq", "maxmemory-policy allkeys-lfu", |on| keyed!(on, object_freq(on.out))),
    ("object_idletime", "maxmemory-policy allkeys-lru", |on| keyed!(on, object_idletime(on.out))),
    ("set", "", set),
    ("set_if", "", |on| {
        let (value, len) = on.value();
        keyed!(on, set_if(value, len, TTL_MS, SET_IFEQ, value, len))
    }),
    ("set_get", "", |on| {
        let (value, len) = on.value();
        keyed!(on, set_get(value, len, TTL_MS, SET_XX, NONE, 0_usize, on.out, ROOM, NONE))
    }),
    ("set_many-8", "", set_many),
    ("set_in_place", "", |on| keyed!(on, set_in_place(on.value().1, TTL_MS, fill as Callback, NONE))),
    ("update", "", |on| keyed!(on, update(answer as Callback, ptr::from_ref(on)))),
    ("del-get_or_load", "", |on| keyed!(on, del()).and(get_or_load(on))),
    ("set-append", "", |on| set(on).and(keyed!(on, append(on.value().0, 8_usize, NONE)))),
    ("del-set", "", |on| keyed!(on, del()).and(set(on))),
    ("getdel-set", "", |on| keyed!(on, getdel(on.out, ROOM, NONE)).and(set(on))),
    ("incrby", "", |on| call!(on.cache, incrby(on.other_key().0, on.other_key().1, 1_i64, on.out))),
    ("incrby_ex", "", |on| call!(on.cache, incrby_ex(on.other_key().0, on.other_key().1, 1_i64, TTL_MS, on.out))),
    ("rename-rename", "", |on| {
        let (key, (other, other_len)) = (on.request.key, on.other_key());
        keyed!(on, rename(other, other_len))?;
        call!(on.cache, rename(other, other_len, key.as_ptr(), key.len()))
    }),
    ("getex", "", |on| keyed!(on, getex(TTL_MS, 0_u32, on.out, ROOM, NONE))),
    ("expire", "", |on| keyed!(on, expire(SECONDS, 0_u32))),
    ("pexpire", "", |on| keyed!(on, pexpire(TTL_MS, 0_u32))),
    ("expireat", "", |on| keyed!(on, expireat(UNIX_SECONDS, 0_u32))),
    ("pexpireat", "", |on| keyed!(on, pexpireat(1000 * UNIX_SECONDS, 0_u32))),
    ("persist-pexpire", "", |on| keyed!(on, persist()).and(keyed!(on, pexpire(TTL_MS, 0_u32)))),
    ("scan-10", "", |on| {
        // The cursor stays in `out` from turn to turn.
        call!(on.cache, scan(on.out, NONE, 0_usize, 10_usize, ignore as Callback, NONE))
    }),
    ("dbsize", "", |on| call!(on.cache, dbsize(on.out))),
    ("stat", "", |on| call!(on.cache, stat(c"keyspace_hits".as_ptr(), on.out))),
    ("stats-2", "", |on| {
        let names: [*const c_char; 2] = [c"keys".as_ptr(), c"used_memory_rss".as_ptr()];
        call!(on.cache, stats(names.as_ptr(), on.out, names.len()))
    }),
    ("size_classes", "", |on| call!(on.cache, size_classes(on.out, 256_usize, NONE))),
    ("info", "", |on| call!(on.cache, info(on.out, ROOM, NONE))),
    ("config_get", "", |on| call!(on.cache, config_get(c"hz".as_ptr(), on.out, ROOM, NONE))),
    ("config_set", "", |on| call!(on.cache, config_set(c"hz".as_ptr(), c"10".as_ptr()))),
    ("tick", "maintenance manual", |on| call!(on.cache, tick(1000_u64, on.out))),
    ("set-flush", "", |on| set(on).and(call!(on.cache, flush()))),
];

impl Turn<'_> {
    fn value(&self) -> (*const u8, usize) {
        (self.request.value.as_ptr(), self.request.value.len())
    }

    /// A key that is the request's own, but that the fill did not write.
    fn other_key(&self) -> (*const u8, usize) {
        let key = &self.request.key[1..];
        (key.as_ptr(), key.len())
    }
}

fn set(on: &Turn) -> Result<()> {
    on.cache.set_for(on.request.key, on.request.value, TTL_MS)
}

fn set_many(on: &Turn) -> Result<()> {
    /// `kvcache_write_t`.
    #[repr(C)]
    struct Write(*const u8, usize, *const u8, usize, i64, Status);

    let (value, len) = on.value();
    let mut writes = on.batch.map(|key| Write(key.as_ptr(), key.len(), value, len, TTL_MS, OK));
    call!(on.cache, set_many(writes.as_mut_ptr(), writes.len()))
}

fn get_or_load(on: &Turn) -> Result<()> {
    keyed!(on, get_or_load(TTL_MS, answer as Callback, ptr::from_ref(on), on.out)).map(|()| release(on))
}

/// Releases the owned value that a call has left in `out`.
fn release(on: &Turn) {
    invoke!(on.cache, value_release(on.out.cast::<*mut c_void>().read()) -> ());
}

fn require_ok(cache: &Kvcache, status: Status) -> Result<()> {
    ensure!(cache.check(status)?, "the call returned {status}");
    Ok(())
}

type Callback = *const c_void;

extern "C" fn ignore(_context: *mut c_void, _bytes: *const u8, _len: usize) {}

extern "C" fn ignore_at(_context: *mut c_void, _position: usize, _bytes: *const u8, _len: usize) {}

unsafe extern "C" fn fill(_context: *mut c_void, value: *mut u8, len: usize) -> Status {
    // SAFETY: the library lends `len` writable bytes.
    unsafe { value.write_bytes(0, len) };
    OK
}

/// A loader or an updater that answers with the request's value.
extern "C" fn answer(on: &Turn, _bytes: *const u8, _len: usize, reply: *mut c_void) -> Status {
    let (value, len) = on.value();
    invoke!(on.cache, reply_value(reply, value, len, TTL_MS, 0_u32) -> Status)
}

pub fn cells() -> impl Iterator<Item = String> {
    ROWS.iter().map(|row| row.0).chain([OPEN_CLOSE]).map(cell)
}

fn cell(name: &str) -> String {
    format!("call-{name}")
}

pub fn run(options: &Options) -> Result<()> {
    let caption = "kvcache alone, on one thread. A cell with two names makes both calls; a number counts its keys.";
    let mut table = Table::new("Calls", caption, ["Cell", "Nanoseconds"]);
    let mut row = |name: &'static str, measure: &dyn Fn() -> Result<f64>| {
        if options.wants(&cell(name)) {
            table.row([cell(name), show_rate(1000.0 / isolate(measure).context(name)?)]);
        }
        anyhow::Ok(())
    };
    for &(name, settings, turn) in ROWS {
        row(name, &|| measure(options, settings, turn))?;
    }
    row(OPEN_CLOSE, &|| best_rate(options, 1, || || Kvcache::open(options, Dataset::SMALL.setup(), "").map(|_| 1)))?;
    table.print();
    Ok(())
}

/// Millions of turns a second.
fn measure(options: &Options, settings: &str, turn: fn(&Turn) -> Result<()>) -> Result<f64> {
    let dataset = Dataset::SMALL;
    let cache = &Kvcache::open(options, dataset.setup(), settings)?;
    dataset.fill(cache)?;
    best_rate(options, 1, || {
        let (mut ids, mut block) = ((0..dataset.entries).cycle(), Block::new(dataset.shape));
        let mut out = vec![0_u64; ROOM / size_of::<u64>()];
        move || {
            block.load(ids.by_ref());
            let keys: Vec<_> = block.keys_in(0..BLOCK_LEN).collect();
            for (request, batch) in block.requests().zip(keys.as_chunks().0.iter().cycle()) {
                turn(&Turn { cache, request, batch, out: out.as_mut_ptr() })?;
            }
            Ok(BLOCK_LEN)
        }
    })
}
