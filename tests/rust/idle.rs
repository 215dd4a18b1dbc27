//! `time-to-idle` and `default-ttl`.

use std::time::Duration;

use kvcache::{Cache, Error, ExpireIf, Expiry, Result, Ttl};

use crate::support::{HOUR, count_present, fill, key, manual, ms, settle, stat};

type Call = fn(&Cache) -> Result<()>;

#[test]
fn reads_and_writes_keep_a_key_alive_and_mere_looks_do_not() {
    let calls: [(Call, bool); 12] = [
        (|cache| cache.get("k").map(drop), true),
        (|cache| cache.get_many(&["k"], |_, _| ()), true),
        (|cache| cache.touch("k").map(drop), true),
        (|cache| cache.get_ex("k", Expiry::Keep).map(drop), true),
        (|cache| cache.expire("k", HOUR, ExpireIf::ALWAYS).map(drop), true),
        (|cache| cache.set("k", "2", Expiry::Keep), true),
        (|cache| cache.append("k", "2").map(drop), true),
        (|cache| cache.incr_by("k", 1).map(drop), true),
        (|cache| cache.exists("k").map(drop), false),
        (|cache| cache.ttl("k").map(drop), false),
        (|cache| cache.peek("k").map(drop), false),
        (|cache| cache.iter().try_for_each(|item| item.map(drop)), false),
    ];
    for (number, (call, is_use)) in calls.into_iter().enumerate() {
        let (cache, clock) = manual("time-to-idle 1000");
        cache.set("k", "1", None).unwrap();
        clock.advance(ms(1000));
        call(&cache).unwrap();
        clock.advance(ms(1000));
        cache.tick(Duration::MAX).unwrap();
        cache.validate().unwrap();
        assert_eq!(cache.len() == 1 && cache.exists("k").unwrap(), is_use, "call {number}");
        clock.advance(ms(1));
        assert!(cache.get("k").unwrap().is_none());
    }
}

#[test]
fn no_use_outlasts_the_ttl() {
    let (cache, clock) = manual("time-to-idle 1000");
    cache.set("k", "v", ms(3000)).unwrap();
    for left in [2500, 2000, 1500, 1000, 500, 0] {
        clock.advance(ms(500));
        assert_eq!((cache.touch("k"), cache.ttl("k")), (Ok(true), Ok(Ttl::Expires(ms(left)))));
    }
    clock.advance(ms(1));
    assert!(!cache.touch("k").unwrap());
}

#[test]
fn maintenance_finds_idle_keys_under_every_mode() {
    for config in ["active-expire timer", "active-expire cycle", "maxmemory-policy volatile-lru; maxkeys 1000"] {
        let (cache, clock) = manual(&format!("time-to-idle 10000; {config}"));
        fill(&cache, 0..990, 10);
        // Looking for victims with a TTL must not turn off the timers of buckets that have none.
        (1000..1100).for_each(|id| cache.set(key(id), "v", HOUR).unwrap());
        clock.advance(ms(6000));
        (0..10).for_each(|id| assert!(cache.touch(key(id)).unwrap()));
        clock.advance(ms(5000));
        (0..3).for_each(|_| settle(&cache, &clock));
        assert_eq!((cache.len(), count_present(&cache, 0..10)), (10, 10), "{config}");
        cache.validate().unwrap();
    }
}

#[test]
fn files_keep_the_ttl_and_not_the_keys_that_went_idle() {
    let dir = tempfile::tempdir().unwrap();
    let config = format!("appendonly yes; dir {}", dir.path().display());
    let (cache, clock) = manual(&format!("time-to-idle 1000; {config}"));
    cache.set("idle", "v", HOUR).unwrap();
    clock.advance(ms(1001));
    cache.set("ttl", "v", HOUR).and(cache.set("none", "v", None)).unwrap();
    cache.save(dir.path().join("dump")).unwrap();
    cache.tick(Duration::MAX).unwrap();
    drop(cache);
    let open = |config: &str| Cache::builder().config(config).default_ttl(ms(5)).clock(clock.clone()).build().unwrap();
    let (from_log, from_snapshot) = (open(&config), open(""));
    from_snapshot.load(dir.path().join("dump")).unwrap();
    for cache in [from_log, from_snapshot] {
        let ttls = ["idle", "ttl", "none"].map(|key| cache.ttl(key).unwrap());
        assert_eq!(ttls, [Ttl::Missing, Ttl::Expires(HOUR), Ttl::Never]);
    }
}

#[test]
fn nothing_goes_idle_on_a_replica_and_promotion_counts_as_a_use() {
    let (cache, clock) = manual("time-to-idle 1000");
    cache.set("k", "v", None).unwrap();
    cache.config_set("replica", "yes").unwrap();
    clock.advance(HOUR);
    assert!(cache.exists("k").unwrap());
    cache.promote().unwrap();
    settle(&cache, &clock);
    assert!(cache.exists("k").unwrap());
    settle(&cache, &clock);
    assert_eq!(stat(&cache, "expired_keys_active"), 1);
}

#[test]
fn every_way_to_make_a_key_gives_it_the_default_ttl() {
    let (cache, _) = manual("default-ttl 3600000");
    let calls: [Call; 7] = [
        |cache| cache.set("k", "1", None),
        |cache| cache.set("k", "1", Expiry::Keep),
        |cache| cache.append("k", "1").map(drop),
        |cache| cache.incr_by("k", 1).map(drop),
        |cache| cache.set_if("k", "1", None, kvcache::Condition::Absent).map(drop),
        |cache| cache.set_in_place("k", 1, None, |_| Ok(())),
        |cache| cache.get_or_load("k", None, || Ok::<_, Error>(Some(("1", None)))).map(drop),
    ];
    for call in calls {
        call(&cache).unwrap();
        assert_eq!(cache.ttl("k").unwrap(), Ttl::Expires(HOUR));
        cache.persist("k").and(cache.append("k", "2")).unwrap();
        assert_eq!(cache.ttl("k").unwrap(), Ttl::Never);
        cache.set("k", "1", ms(5)).unwrap();
        assert_eq!(cache.ttl("k").unwrap(), Ttl::Expires(ms(5)));
        cache.delete("k").unwrap();
    }
}
