//! Tells ThreadSanitizer, if the host has it, which calls on different threads the cache puts in order.
//!
//! A program may rely on this: whoever sees a write also sees what its thread did before it. Saying
//! more would hide the program's own races. So reads tell nobody anything, and a write tells only
//! those who use its key, or look at the whole cache.
//!
//! | Call                                  | Releases on the way in | Acquires on the way out   |
//! |---------------------------------------|------------------------|---------------------------|
//! | Reads one key                         |                        | its key's, `ALL_KEYS`     |
//! | Changes one key                       | its key's, `ANY_KEY`   | its key's, `ALL_KEYS`     |
//! | Reads many keys, or statistics        |                        | `ANY_KEY`                 |
//! | Anything else, such as open and flush | `ALL_KEYS`, `ANY_KEY`  | `ANY_KEY`                 |
//!
//! Calling a callback is a way out, and its return is a way in. Without a sanitizer, each function
//! here is one branch that is never taken.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::base::os::sanitizer::{self, Watched, is_present};
use crate::{MAX_KEY_LEN, MAX_VALUE_LEN};

/// Keys share these by their hash. One is true once a key has been renamed to it, since it may then
/// hold what any other key's writer wrote.
static KEYS: [AtomicBool; 4096] = [const { AtomicBool::new(false) }; _];
/// Released by every change.
static ANY_KEY: AtomicBool = AtomicBool::new(false);
/// Released by changes that name no single key.
static ALL_KEYS: AtomicBool = AtomicBool::new(false);

/// What a call can see.
#[derive(Clone, Copy)]
enum Scope {
    Nothing,
    Key(&'static AtomicBool),
    WholeCache,
}

thread_local! {
    /// That of the call that this thread is in.
    static SCOPE: Cell<Scope> = const { Cell::new(Scope::Nothing) };
}

impl Scope {
    fn of(key: &[u8]) -> Self {
        Self::Key(channel_of(key))
    }

    fn acquire(self, watched: &Watched) {
        match self {
            Self::Nothing => {}
            Self::Key(channel) if !channel.load(SeqCst) => {
                [channel, &ALL_KEYS].iter().for_each(|of| watched.acquire(of))
            }
            Self::Key(_) | Self::WholeCache => watched.acquire(&ANY_KEY),
        }
    }

    fn release(self, watched: &Watched) {
        match self {
            Self::Nothing => {}
            Self::Key(channel) => watched.release(channel),
            Self::WholeCache => watched.release(&ALL_KEYS),
        }
        watched.release(&ANY_KEY);
    }
}

/// A key's length is not checked yet, and the call will refuse a wild one without reading the key.
fn if_valid(key: &[u8]) -> &[u8] {
    if key.len() <= MAX_KEY_LEN { key } else { &[] }
}

fn channel_of(key: &[u8]) -> &'static AtomicBool {
    &KEYS[rapidhash::v3::rapidhash_v3(if_valid(key)) as usize % KEYS.len()]
}

/// Keeps `work` out of the caller's code.
#[inline(always)]
fn if_present<T>(work: impl FnOnce() -> T) -> Option<T> {
    #[cold]
    #[inline(never)]
    fn out_of_line<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    is_present().then(|| out_of_line(work))
}

/// The start of a call from the host.
#[inline(always)]
pub(super) fn enter() {
    if_present(sanitizer::hide);
}

/// Its end.
#[inline(always)]
pub(super) fn leave() {
    if_present(|| {
        sanitizer::unhide();
        if !sanitizer::is_hiding() {
            SCOPE.replace(Scope::Nothing).acquire(&Watched::new());
        }
    });
}

/// A call that has named one thing, and goes on to name another, can see anything.
fn widen(scope: Scope) {
    SCOPE.set(if matches!(SCOPE.get(), Scope::Nothing) { scope } else { Scope::WholeCache });
}

#[inline(always)]
pub(super) fn reads_key(key: &[u8]) {
    if_present(move || {
        reads_argument(if_valid(key));
        widen(Scope::of(key));
    });
}

#[inline(always)]
pub(super) fn changes_key(key: &[u8]) {
    if_present(move || {
        reads_key(key);
        Scope::of(key).release(&Watched::new());
    });
}

pub(super) fn renames_to(key: &[u8]) {
    if_present(move || channel_of(key).store(true, SeqCst));
}

#[inline(always)]
pub(super) fn reads_cache() {
    if_present(|| widen(Scope::WholeCache));
}

#[inline(always)]
pub(super) fn changes_cache() {
    if_present(|| {
        widen(Scope::WholeCache);
        Scope::WholeCache.release(&Watched::new());
    });
}

/// The library is about to read the host's `bytes`, where the sanitizer would not see it.
#[inline(always)]
pub(super) fn reads_argument(bytes: &[u8]) {
    if_present(move || (bytes.len() <= MAX_VALUE_LEN).then(|| Watched::new().read(bytes)));
}

/// The library is about to copy `len` bytes to the host's `buffer`, if they fit.
#[inline(always)]
pub(super) fn writes_argument(buffer: &[u8], len: usize) {
    if_present(move || buffer.get(..len).inspect(|bytes| Watched::new().write(bytes)));
}

/// Runs the host's code in the sanitizer's sight. It sees what a call of scope `sees` would, and
/// `tells` says who then sees what it did. Both are given the scope of the call that it runs within.
#[inline(always)]
fn callback<T>(sees: impl FnOnce(Scope) -> Scope, tells: fn(Scope) -> Option<Scope>, host: impl FnOnce() -> T) -> T {
    let paused = if_present(|| {
        let (within, watched) = (SCOPE.replace(Scope::Nothing), Watched::new());
        sees(within).acquire(&watched);
        (within, watched)
    });
    let result = host();
    if let Some((within, watched)) = paused {
        if_present(move || {
            tells(within).inspect(|scope| scope.release(&watched));
            SCOPE.set(within);
        });
    }
    result
}

/// Runs a callback that is only shown something.
#[inline(always)]
pub(super) fn visitor<T>(host: impl FnOnce() -> T) -> T {
    callback(|within| within, |_| None, host)
}

/// Runs a callback whose answer is stored.
#[inline(always)]
pub(super) fn producer<T>(host: impl FnOnce() -> T) -> T {
    callback(|within| within, Some, host)
}

/// Runs a [`producer`] that writes to `buffer`. Under a sanitizer it gets a copy: the cache reuses its
/// memory, and a write there would seem to race with every earlier reader and writer.
#[inline(always)]
pub(super) fn filler<T>(buffer: &mut [u8], host: impl FnOnce(&mut [u8]) -> T) -> T {
    let mut copy = if_present(|| {
        let mut copy = Vec::new();
        copy.try_reserve_exact(buffer.len()).ok().map(|()| copy.extend_from_slice(buffer)).map(|()| copy)
    })
    .flatten();
    let result = producer(|| host(copy.as_deref_mut().unwrap_or(buffer)));
    if let Some(copy) = copy {
        buffer.copy_from_slice(&copy);
    }
    result
}

/// Runs a callback that the cache was opened with, on any thread. It comes after opening and the
/// writes of `key`, and before closing.
#[inline(always)]
pub(super) fn option<T>(key: &[u8], host: impl FnOnce() -> T) -> T {
    callback(|_| Scope::of(key), |_| Some(Scope::Nothing), host)
}
