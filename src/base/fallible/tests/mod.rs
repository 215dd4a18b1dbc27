//! Each allocation fails in turn: first that one alone, and then with all that follow it.
//!
//! The call has to succeed, or to end in an error with the cache intact. Then it has to work
//! when it is tried again, and closing has to give everything back. An abort ends the process,
//! whose last line of output names the call.

#[path = "../../../../tests/rust/support/alone.rs"]
mod alone;
#[cfg(feature = "capi")]
mod c_api;
mod commands;
mod files;
mod refusal;

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use alone::{Holdings, in_own_process};
pub(crate) use refusal::arena_refuses;
use refusal::{Plan, Source, live_bytes};

use crate::{Cache, Error, Result, Ttl};

const HOUR: Duration = Duration::from_secs(3600);
/// Without eviction, a cache that is intact has every key.
const SETTINGS: &str = "maxmemory 32mb; maxmemory-policy noeviction; maintenance manual; hash-seed 1";

/// Each key's value, and whether it has a TTL.
type Contents = BTreeMap<Vec<u8>, (Vec<u8>, bool)>;

/// What a call may leave behind when it fails.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    /// Nothing.
    Atomic,
    /// Each key is as it was, or as the call would have made it.
    Stepwise,
    /// The same, or it has been evicted, even if the call succeeds.
    Evicting,
}

/// What calls are made on.
trait Subject: Send {
    fn contents(&self) -> Contents;
}

impl Subject for Cache {
    fn contents(&self) -> Contents {
        let (mut contents, mut cursor) = (Contents::new(), 0);
        loop {
            let page = self.scan(cursor, None, 1000).unwrap();
            for &key in page.keys() {
                let value = self.get(key).unwrap().unwrap().to_vec();
                contents.insert(key.to_vec(), (value, self.ttl(key).unwrap() != Ttl::Never));
            }
            cursor = page.cursor();
            if cursor == 0 {
                assert_eq!(contents.len(), self.len());
                return contents;
            }
        }
    }
}

fn stock(cache: Cache) -> Cache {
    (0..50_u32).for_each(|id| cache.set(id.to_le_bytes(), vec![id as u8; 7 * id as usize], HOUR).unwrap());
    for (key, value) in [("text", &b"old"[..]), ("number", b"7"), ("large", &[1; 100_000])] {
        cache.set(key, value, None).unwrap();
    }
    cache
}

fn stocked(settings: &str) -> Cache {
    stock(Cache::builder().config(SETTINGS).config(settings).build().unwrap())
}

/// For a call that is meant to fail: that error counts as its success.
fn expecting<T>(result: Result<T>, is_expected: impl FnOnce(&Error) -> bool) -> Result<()> {
    let error = result.err().expect("the call is meant to fail");
    if is_expected(&error) { Ok(()) } else { Err(error) }
}

/// Makes `call`, which allocates nothing for itself, fail at each of its allocations.
/// Returns how often that was an error.
fn in_turn<S: Subject>(
    name: &str,
    effect: Effect,
    prepare: impl Fn() -> S + Sync,
    call: impl Fn(&S) -> Result<()>,
) -> usize {
    eprint!("{name}: ");
    // On another thread, so that the call is also this thread's first use of the cache.
    let prepare = || thread::scope(|scope| scope.spawn(&prepare).join().unwrap());
    let subject = prepare();
    let (before, (), after) = (subject.contents(), call(&subject).unwrap(), subject.contents());
    drop(subject);

    let (mut refusals, mut errors) = (0, 0);
    for (source, is_lasting) in [Source::System, Source::Arena].into_iter().flat_map(|s| [(s, false), (s, true)]) {
        // A bulk call asks the arena for thousands of blocks, all in the same way.
        let step =
            |&granted: &isize| Some(granted + if source == Source::Arena { 1 + granted / 8 * granted / 16 } else { 1 });
        for granted in std::iter::successors(Some(0), step) {
            let plan = Plan { source, granted, is_lasting };
            let has_refused = without_leaks(plan, || {
                let subject = prepare();
                let (result, has_refused) = plan.apply_to(|| call(&subject));
                let is_shortage = |error: &_| matches!(error, Error::AllocationFailed(_) | Error::AddressSpace { .. });
                assert!(result.as_ref().err().is_none_or(is_shortage), "{plan:?}: {result:?}");
                let now = subject.contents();
                assert!(effect.allows(result.is_ok(), &now, &before, &after), "{plan:?}: {result:?}: wrong contents");
                if result.is_err() {
                    errors += 1;
                    call(&subject).unwrap_or_else(|error| panic!("{plan:?}: the second try failed: {error}"));
                    assert!(effect.allows(true, &subject.contents(), &before, &after), "{plan:?}: after a second try");
                }
                Plan { granted: 0, ..plan }.apply_to(|| drop(subject));
                has_refused
            });
            if !has_refused {
                break;
            }
            refusals += 1;
        }
    }
    eprintln!("{refusals} refusals, {errors} errors");
    errors
}

impl Effect {
    fn allows(self, has_succeeded: bool, now: &Contents, before: &Contents, after: &Contents) -> bool {
        let is_either = |key| now.get(key) == before.get(key) || now.get(key) == after.get(key);
        match self {
            Self::Evicting => now.keys().all(is_either),
            _ if has_succeeded => now == after,
            Self::Atomic => now == before,
            Self::Stepwise => now.keys().chain(before.keys()).all(is_either),
        }
    }
}

fn without_leaks<T>(plan: Plan, work: impl FnOnce() -> T) -> T {
    let (holdings, bytes, started) = (Holdings::now(), live_bytes(), Instant::now());
    let result = work();
    // The log's threads end a moment after the cache has closed.
    while !(Holdings::now().is_within(holdings) && live_bytes() <= bytes) {
        let leaked = live_bytes() - bytes;
        assert!(
            started.elapsed().as_secs() < 20,
            "{plan:?}: {leaked} bytes leaked; {holdings:?} became {:?}",
            Holdings::now()
        );
        thread::sleep(Duration::from_micros(200));
    }
    result
}
