//! Lazy and active expiry, on the injected clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use kvcache::{Cache, Cause, Condition, ExpireIf, Expiry, Outcome, Policy, Ttl};

use crate::support::*;

const YEAR: Duration = Duration::from_secs(365 * 86_400);

fn fill_expiring(cache: &Cache, ids: impl IntoIterator<Item = usize>, ttl: Duration) {
    ids.into_iter().for_each(|id| cache.set(key(id), [0; 100], ttl).unwrap());
}

#[test]
fn a_key_lives_through_its_last_millisecond() {
    let (cache, clock) = manual("");
    cache.set("k", "v", ms(50)).unwrap();
    clock.advance(ms(50));
    cache.tick(HOUR).unwrap();
    assert_eq!(cache.ttl("k"), Ok(Ttl::Expires(Duration::ZERO)));
    clock.advance(ms(1));
    assert_eq!((cache.len(), cache.ttl("k")), (1, Ok(Ttl::Missing)));
    assert_eq!((cache.len(), stat(&cache, "expired_keys")), (0, 1));
}

#[test]
fn on_the_system_clock_no_read_returns_a_key_after_its_deadline() {
    let cache = Cache::open("active-expire off").unwrap();
    for ttl in (1..30).map(ms) {
        cache.set("k", "v", ttl).unwrap();
        let latest = std::time::Instant::now() + ttl + ms(1);
        while std::time::Instant::now() < latest {
            cache.exists("k").unwrap();
        }
        assert_eq!(cache.exists("k"), Ok(false));
    }
}

#[test]
fn a_few_due_keys_among_many_are_freed_and_reported_in_one_tick() {
    let (cache, clock) = manual("maxmemory 0");
    let reported = Arc::new(AtomicUsize::new(0));
    let count = reported.clone();
    cache
        .on_removal(move |removal| _ = count.fetch_add(usize::from(removal.cause == Cause::Expired), Relaxed))
        .unwrap();
    fill_expiring(&cache, 0..1000, ms(1000));
    fill_expiring(&cache, 1000..1_001_000, HOUR);
    clock.advance(ms(1001));
    cache.tick(HOUR).unwrap();
    assert_eq!((cache.len(), reported.load(Relaxed), stat(&cache, "expired_keys_active")), (1_000_000, 1000, 1000));
}

#[test]
fn timers_follow_long_ttls_and_long_silences() {
    let (cache, clock) = manual("");
    let days = |days: usize| Duration::from_secs(days as u64 * 86_400);
    (0..2000).for_each(|id| fill_expiring(&cache, [id], days(1 + id / 10)));
    let mut elapsed = 0;
    for silence in [1, 10, 13, 25, 50, 99] {
        clock.advance(days(silence) + ms(1));
        elapsed += silence;
        cache.tick(HOUR).unwrap();
        assert_eq!(cache.len(), 2000 - 10 * elapsed, "after {elapsed} days");
    }
}

#[test]
fn the_cycle_repeats_only_while_many_keys_are_dead() {
    let expired_by_one_tick = |config: &str, dead: usize| {
        let (cache, clock) = manual(&format!("active-expire cycle; hz 1; {config}"));
        fill_expiring(&cache, 0..dead, ms(10));
        fill_expiring(&cache, dead..5000, HOUR);
        clock.advance(ms(1000));
        cache.tick(HOUR).unwrap();
        let expired = stat(&cache, "expired_keys");
        cache.tick(HOUR).unwrap();
        assert_eq!(stat(&cache, "expired_keys"), expired, "a second pass ran within the period");
        expired
    };
    assert!(expired_by_one_tick("", 4000) > 3500);
    assert!(expired_by_one_tick("", 100) < 10);
    assert!((5..50).contains(&expired_by_one_tick("active-expire-keys 100; active-expire-threshold 25", 750)));
    assert!(expired_by_one_tick("active-expire-keys 100; active-expire-threshold 2", 750) > 600);
    assert_eq!(expired_by_one_tick("active-expire off", 4000), 0);
}

#[test]
fn dead_keys_go_before_any_live_one_is_evicted_or_any_write_refused() {
    for &policy in Policy::ALL {
        for limit in ["maxmemory 8mb", "maxkeys 20000"] {
            let (cache, clock) = manual(&format!("{limit}; maxmemory-policy noeviction; active-expire off"));
            let ttl = |id: usize| if id % 10 < 3 { ms(10) } else { HOUR };
            let count = (0..).find(|&id| cache.set(key(id), [0; 100], ttl(id)).is_err()).unwrap();
            cache.config_set("maxmemory-policy", policy.name()).unwrap();
            // The adaptive policy makes room for its own state, while every key is still alive.
            let evicted = stat(&cache, "evicted_keys");
            clock.advance(ms(11));
            fill_expiring(&cache, count..count + count / 5, HOUR);
            assert_eq!(stat(&cache, "evicted_keys"), evicted, "{policy}, {limit}");
        }
    }
}

#[test]
fn a_jump_of_the_wall_clock_moves_no_deadline() {
    let (cache, clock) = manual("");
    let start = SystemTime::UNIX_EPOCH + 50 * YEAR;
    clock.set_wall_time(start);
    cache.set("relative", "", HOUR).unwrap();
    cache.set("absolute", "", start + HOUR).unwrap();
    for now in [start, start + YEAR, start - YEAR] {
        clock.set_wall_time(now);
        cache.tick(HOUR).unwrap();
        assert_eq!(["relative", "absolute"].map(|key| cache.ttl(key).unwrap()), [Ttl::Expires(HOUR); 2]);
        cache.set("new", "", now + ms(1234)).unwrap();
        assert_eq!(
            (cache.ttl("new"), cache.expire_time("new")),
            (Ok(Ttl::Expires(ms(1234))), Ok(Ttl::Expires(now + ms(1234))))
        );
    }
}

#[test]
fn every_command_finds_a_dead_key_absent() {
    let finds_it_absent: [fn(&Cache) -> bool; 21] = [
        |cache| cache.get("k").unwrap().is_none(),
        |cache| cache.get_owned("k").unwrap().is_none(),
        |cache| cache.get_many(&["k"], |_, value| assert!(value.is_none())).is_ok(),
        |cache| cache.get_ex("k", None).unwrap().is_none(),
        |cache| cache.get_del("k").unwrap().is_none(),
        |cache| !cache.exists("k").unwrap(),
        |cache| !cache.touch("k").unwrap(),
        |cache| !cache.delete("k").unwrap(),
        |cache| !cache.rename("k", "other").unwrap(),
        |cache| !cache.set_if("k", "5", None, Condition::Present).unwrap(),
        |cache| !cache.set_if("k", "5", None, Condition::Equals(b"41")).unwrap(),
        |cache| matches!(cache.set_get("k", "5", None, Condition::Absent), Ok((true, None))),
        |cache| cache.set("k", "5", Expiry::Keep).is_ok() && cache.ttl("k") == Ok(Ttl::Never),
        |cache| cache.append("k", "5") == Ok(1) && cache.ttl("k") == Ok(Ttl::Never),
        |cache| cache.incr_by_expiring("k", 5, HOUR) == Ok(5) && cache.ttl("k") == Ok(Ttl::Expires(HOUR)),
        |cache| cache.expire("k", HOUR, ExpireIf::ALWAYS) == Ok(Outcome::Missing),
        |cache| cache.persist("k") == Ok(Outcome::Missing),
        |cache| cache.ttl("k") == Ok(Ttl::Missing),
        |cache| cache.expire_time("k") == Ok(Ttl::Missing),
        |cache| cache.idle_time("k") == Ok(None),
        |cache| cache.scan(0, None, 100).unwrap().keys().is_empty(),
    ];
    for (number, command) in finds_it_absent.into_iter().enumerate() {
        let (cache, clock) = manual("active-expire off; maxmemory-policy allkeys-lru");
        cache.set("k", "41", ms(10)).unwrap();
        clock.advance(ms(11));
        assert!(command(&cache), "command {number}");
        assert_eq!(stat(&cache, "expired_keys"), 1, "command {number}");
        assert!(cache.get("k").unwrap().is_none_or(|value| &*value == b"5"), "command {number}");
    }
}

#[test]
fn a_listener_that_scans_dead_keys_nests_only_so_deep_and_hears_of_all() {
    let (cache, clock) = manual("");
    let (weak, [depth, heard]) = (cache.downgrade(), [(); 2].map(|()| Arc::new(AtomicUsize::new(0))));
    let count = heard.clone();
    let listener = move |_: &kvcache::Removal<'_>| {
        if depth.fetch_add(1, Relaxed) < 8 {
            count.fetch_add(1, Relaxed);
        }
        weak.upgrade().unwrap().scan(0, None, 10_000).unwrap();
        depth.fetch_sub(1, Relaxed);
    };
    cache.on_removal(listener).unwrap();
    fill_expiring(&cache, 0..2000, ms(10));
    settle(&cache, &clock);
    assert_eq!(heard.load(Relaxed), 2000);
}

#[test]
fn fractions_of_a_millisecond_add_up_on_the_manual_clock() {
    let (cache, clock) = manual("");
    cache.set("k", "v", ms(10_000)).unwrap();
    (0..10_000).for_each(|_| clock.advance(Duration::from_micros(900)));
    assert_eq!(cache.ttl("k").unwrap(), kvcache::Ttl::Expires(ms(1000)));
}

#[test]
fn the_latest_unix_time_is_taken_and_survives_a_snapshot() {
    let ((cache, _), (other, clock), dir) = (manual(""), manual(""), tempfile::tempdir().unwrap());
    let at = |unix_ms: u64| std::time::UNIX_EPOCH + ms(unix_ms);
    cache.set("k", "v", None).unwrap();
    cache.expire("k", at(i64::MAX as u64), kvcache::ExpireIf::ALWAYS).unwrap();
    cache.save(dir.path().join("dump")).unwrap();
    clock.advance(HOUR * 10_000);
    other.load(dir.path().join("dump")).unwrap();
    assert_eq!(other.expire_time("k").unwrap(), kvcache::Ttl::Expires(at(253_402_300_799_999)));
}
