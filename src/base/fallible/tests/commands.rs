//! The calls of the Rust API that touch no file.

use std::future::pending;
use std::pin::pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use super::Effect::{Atomic, Evicting, Stepwise};
use super::*;
use crate::{Condition, ExpireIf, Expiry, ManualClock, Update, parse_size};

type Call = fn(&Cache) -> Result<()>;

const VALUE: &[u8] = &[2; 1000];
/// More than the arena has addresses for so far.
static HUGE: [u8; 5 << 20] = [0; _];

fn loaded(value: &'static [u8]) -> Result<Option<(&'static [u8], Duration)>> {
    Ok(Some((value, HOUR)))
}

fn fill(cache: &Cache, keys: u32) -> Result<()> {
    (100..100 + keys).try_for_each(|id| cache.set(id.to_le_bytes(), &VALUE[..id as usize % 200], HOUR))
}

/// Each needs memory, so each has to fail sometimes.
const CHANGES: &[(&str, Call)] = &[
    ("set", |cache| cache.set("new", VALUE, HOUR)),
    ("overwrite", |cache| cache.set("text", VALUE, HOUR)),
    ("set, of a huge value", |cache| cache.set("text", &HUGE[..], None)),
    ("set_if", |cache| cache.set_if("text", VALUE, None, Condition::Equals(b"old")).map(drop)),
    ("set_get", |cache| cache.set_get("text", VALUE, None, Condition::Always).map(drop)),
    ("set_in_place", |cache| cache.set_in_place("text", 3000, None, |_| Ok(()))),
    ("set_many", |cache| {
        let mut result = Ok(());
        cache.set_many(&[("text", VALUE, None)], |_, outcome| result = outcome);
        result
    }),
    ("append", |cache| cache.append("text", VALUE).map(drop)),
    ("incr_by", |cache| cache.incr_by_expiring("number", 1, HOUR).map(drop)),
    ("rename", |cache| cache.rename("large", "text").map(drop)),
    ("update", |cache| cache.update("text", |_| Ok(Update::Set(VALUE, Expiry::Keep))).map(drop)),
    ("delete", |cache| cache.delete("text").map(drop)),
    ("get_del", |cache| cache.get_del("text").map(drop)),
    ("get_ex", |cache| cache.get_ex("text", HOUR).map(drop)),
    ("expire", |cache| cache.expire("text", HOUR, ExpireIf::ALWAYS).map(drop)),
    ("persist", |cache| cache.persist([1, 0, 0, 0]).map(drop)),
];

#[test]
fn changes() {
    in_own_process(|| {
        for (name, call) in CHANGES {
            assert!(in_turn(name, Atomic, || stocked(""), call) > 0);
        }
        in_turn("flush", Atomic, || stocked(""), Cache::flush);
        assert!(in_turn("a growing index", Stepwise, || stocked(""), |cache| fill(cache, 6000)) > 0);
    });
}

#[test]
fn reads_and_statistics() {
    let reads: &[(&str, Call)] = &[
        ("get", |cache| cache.get("text").map(|value| assert_eq!(&*value.unwrap(), b"old"))),
        ("get_into", |cache| cache.get_into("text", &mut [0; 3]).map(|len| assert_eq!(len, Some(3)))),
        ("get_many", |cache| cache.get_many(&["text"; 40], |_, value| assert_eq!(value.unwrap(), b"old"))),
        ("exists, touch, ttl", |cache| cache.exists("text").and(cache.touch("text")).and(cache.ttl("text")).map(drop)),
        ("idle_time", |cache| cache.idle_time("text").map(drop)),
        ("stat", |cache| cache.stat("keys").map(|keys| assert_eq!(keys, 53))),
        ("jemalloc_report", |_| {
            crate::jemalloc_report();
            Ok(())
        }),
        ("stat, unknown", |cache| expecting(cache.stat("?"), |error| matches!(error, Error::UnknownStatistic(_)))),
    ];
    let allocating_reads: &[(&str, Call)] = &[
        ("get_owned", |cache| cache.get_owned("text").map(|value| assert_eq!(&*value.unwrap(), b"old"))),
        ("more borrows than slots", |cache| {
            std::array::from_fn::<_, 20, _>(|id| cache.get([id as u8, 0, 0, 0]))
                .into_iter()
                .try_for_each(|hit| hit.map(drop))
        }),
        ("scan", |cache| cache.scan(0, Some(b"*"), 1000).map(|page| assert_eq!(page.keys().len(), 53))),
        ("stats", |cache| {
            cache.stats().map(|stats| assert!(stats.name == "default" && !stats.size_classes.is_empty()))
        }),
        ("prometheus", |cache| {
            let text = crate::features::metrics::prometheus(&[cache.stats()?])?;
            assert!(text.contains("kvcache_keys{cache=\"default\"} 53\n") && text.ends_with('\n'));
            Ok(())
        }),
        ("info", |cache| cache.info().map(|text| assert!(text.contains("db0:keys=53")))),
    ];
    in_own_process(|| {
        for (name, call) in reads {
            in_turn(name, Atomic, || stocked(""), call);
        }
        for (name, call) in allocating_reads {
            assert!(in_turn(name, Atomic, || stocked(""), call) > 0);
        }
    });
}

#[test]
fn opening_and_settings() {
    fn is_refusal(error: &Error) -> bool {
        matches!(error, Error::InvalidSetting(_) | Error::UnknownSetting(_))
    }
    let calls: &[(&str, Call)] = &[
        ("open", |_| Cache::open("maxmemory 10%; name 'a \\'b\\''; dashboard OFF").map(drop)),
        ("build", |_| Cache::builder().maxkeys(5).log(|_| {}).clock(Stopped(0)).build().map(drop)),
        ("open, unknown setting", |_| expecting(Cache::open("hz 5\nmaxmemroy 1gb"), is_refusal)),
        ("open, bad choice", |_| expecting(Cache::open("maxmemory-policy lru"), is_refusal)),
        ("open, bad syntax", |_| expecting(Cache::open("name 'a"), is_refusal)),
        ("parse_size", |_| parse_size("1.5 GB").map(|size| assert_eq!(size, 3 << 29))),
        ("config_get", |cache| cache.config_get("name").map(|name| assert_eq!(name, "default"))),
        ("config_set", |cache| {
            let result = cache.config_set("maxmemory", "8mb");
            assert_eq!(cache.engine.limit(), if result.is_ok() { 8 << 20 } else { 32 << 20 });
            result
        }),
        ("config_set, bad value", |cache| expecting(cache.config_set("maxmemory", "1kb"), is_refusal)),
        ("on_removal", |cache| {
            cache.on_removal({
                let weak = cache.downgrade();
                move |_| drop(weak.upgrade())
            })
        }),
    ];
    in_own_process(|| {
        for (name, call) in calls {
            assert!(in_turn(name, Atomic, || stocked(""), call) > 0);
        }
        for policy in crate::Policy::ALL {
            let change = |cache: &Cache| cache.config_set("maxmemory-policy", policy.name());
            in_turn(policy.name(), Evicting, || stocked(""), |cache| change(cache).and_then(|()| fill(cache, 3)));
        }
    });
}

struct Stopped(u64);

impl crate::Clock for Stopped {
    fn monotonic_ms(&self) -> u64 {
        self.0
    }

    fn unix_ms(&self) -> i64 {
        0
    }
}

#[test]
fn loaders() {
    // A value that cannot be stored is returned all the same, so the key may be missing afterwards.
    let loads: &[(&str, Call)] = &[
        ("get_or_load", |cache| {
            cache.get_or_load("new", None, || loaded(VALUE)).map(|v| assert_eq!(&*v.unwrap(), VALUE))
        }),
        ("nested loads", |cache| {
            let inner = || cache.get_or_load_owned("inner", HOUR, || loaded(VALUE));
            cache.get_or_load_owned("outer", HOUR, || inner().and(loaded(VALUE))).map(drop)
        }),
        ("a task that waits", |cache| {
            let mut context = Context::from_waker(Waker::noop());
            let load = || cache.get_or_load_async("new", pending::<Result<Option<(&[u8], Duration)>>>());
            let polled = [pin!(load()), pin!(load())].map(|task| task.poll(&mut context));
            polled
                .into_iter()
                .try_for_each(|poll| if let Poll::Ready(result) = poll { result.map(drop) } else { Ok(()) })
        }),
    ];
    in_own_process(|| {
        for (name, call) in loads {
            assert!(in_turn(name, Evicting, || stocked(""), call) > 0);
        }
    });
}

/// A cache whose listener hears of every removal, unless the log says that it has not.
struct Watched {
    cache: Cache,
    clock: ManualClock,
    told: std::sync::Arc<AtomicU64>,
}

impl Watched {
    fn new(settings: &str, keys: u32) -> Self {
        let (clock, told) = (ManualClock::new(), std::sync::Arc::new(AtomicU64::new(0)));
        let (by_log, by_listener) = (told.clone(), told.clone());
        let log = move |line: &str| {
            let lost = line.split_once("not told of ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
            by_log.fetch_add(lost.unwrap_or(0), Relaxed);
        };
        let cache = Cache::builder().config(SETTINGS).config(settings).clock(clock.clone()).log(log).build().unwrap();
        cache.on_removal(move |_| _ = by_listener.fetch_add(1, Relaxed)).unwrap();
        fill(&cache, keys).unwrap();
        Self { cache, clock, told }
    }

    fn settle(&self) -> Result<()> {
        (0..10).try_for_each(|_| {
            self.clock.advance(Duration::from_millis(100));
            self.cache.tick(Duration::MAX).map(drop)
        })
    }
}

impl Subject for Watched {
    fn contents(&self) -> Contents {
        self.settle().unwrap();
        let (contents, stats) = (self.cache.contents(), self.cache.stats().unwrap());
        assert_eq!(self.told.load(Relaxed), stats.writes - stats.keys, "removals went unreported");
        contents
    }
}

#[test]
fn listeners_and_maintenance() {
    in_own_process(|| {
        assert!(
            in_turn("a removal", Atomic, || Watched::new("", 10), |it| it.cache.delete([100, 0, 0, 0]).map(drop)) > 0
        );
        let full = || Watched::new("maxmemory-policy allkeys-adaptive; maxkeys 100", 100);
        assert!(in_turn("eviction", Evicting, full, |it| it.cache.set("new", VALUE, None)) > 0);
        in_turn(
            "expiry",
            Stepwise,
            || Watched::new("", 1000),
            |it| {
                it.clock.advance(HOUR);
                it.settle()
            },
        );
        let large = || {
            let watched = Watched::new("", 100);
            (0..1500_u32).for_each(|id| watched.cache.set((!id).to_le_bytes(), &HUGE[..17_000], None).unwrap());
            watched
        };
        in_turn(
            "a flush and its sweep",
            Stepwise,
            || Watched::new("", 1000),
            |it| it.cache.flush().and_then(|()| it.settle()),
        );
        in_turn(
            "compaction and a lower limit",
            Stepwise,
            || {
                let watched = large();
                (5..1500_u32).for_each(|id| assert!(watched.cache.delete((!id).to_le_bytes()).unwrap()));
                watched
            },
            |it| it.cache.config_set("maxmemory", "2mb").and_then(|()| it.settle()),
        );
    });
}

#[cfg(feature = "compression")]
#[test]
fn compression() {
    in_own_process(|| {
        let write = |cache: &Cache, mut ids: std::ops::Range<u32>| {
            ids.try_for_each(|id| cache.set(id.to_le_bytes(), &HUGE[..7000], None))
        };
        let filled_to = |keys| {
            let cache = Cache::builder().config(SETTINGS).config("maxmemory 4mb; compression yes").build().unwrap();
            write(&cache, 0..keys).map(|()| cache).unwrap()
        };
        in_turn("training and compressing", Stepwise, || filled_to(370), |cache| write(cache, 370..430));
        let read = |cache: &Cache| (0..20_u32).try_for_each(|id| cache.get_owned(id.to_le_bytes()).map(drop));
        assert!(in_turn("reading compressed values", Atomic, || filled_to(1000), read) > 0);
    });
}
