//! Stale answers, remembered absences, and loads that are begun and ended apart.

use std::sync::mpsc;
use std::time::Duration;

use kvcache::{Begun, Cache, Cause, Error, LoadEnd, Loaded, ManualClock, PendingLoad, Result, Ttl};

use super::{Task, found, slowly, text, unreached};
use crate::support::{HOUR, key, manual, ms, settle, stat};

const TTL: Duration = Duration::from_secs(10);
const DOWN: Error = Error::InvalidArgument("the source is down");

fn begin(cache: &Cache, key: &str) -> PendingLoad {
    match cache.begin_load(key, |_| ()).unwrap() {
        Begun::Load(load) | Begun::Refresh(_, load) => load,
        other => panic!("{other:?}"),
    }
}

/// "k" has just expired, and may be served for so many seconds.
fn stale(config: &str, revalidate: u64, on_error: u64) -> (Cache, ManualClock) {
    let ((cache, clock), seconds) = (manual(config), Duration::from_secs);
    let old = Loaded::found("old", TTL).stale_while_revalidate(seconds(revalidate)).stale_if_error(seconds(on_error));
    begin(&cache, "k").complete(old).unwrap();
    clock.advance(TTL + ms(1));
    (cache, clock)
}

fn ask_a_dead_source(cache: &Cache) -> Result<Option<String>> {
    cache.get_or_load("k", None, || super::Loaded::Err(DOWN)).map(|value| text(Ok(value)))
}

fn assert_hidden(cache: &Cache) {
    assert!(cache.get("k").unwrap().is_none() && cache.peek("k").unwrap().is_none() && !cache.exists("k").unwrap());
    cache.get_many(&["k"], |_, value| assert!(value.is_none())).unwrap();
    assert_eq!((cache.ttl("k").unwrap(), cache.iter().count()), (Ttl::Missing, 0));
    assert!(cache.scan(0, None, 1000).unwrap().keys().is_empty());
    cache.tick(Duration::MAX).unwrap();
    cache.validate().unwrap();
}

#[test]
fn one_caller_refreshes_while_the_rest_get_the_old_value() {
    for config in ["", "active-expire cycle", "time-to-idle 3600000; value-alignment 64"] {
        let (cache, clock) = stale(config, 5, 0);
        assert_hidden(&cache);
        let refresh = Task::start(&cache, "k", slowly(found("new")));
        clock.advance(ms(4999));
        assert_eq!(text(cache.get_or_load("k", None, unreached)).unwrap(), "old");
        clock.advance(ms(1));
        let too_late = Task::start(&cache, "k", async { unreached() });
        assert_eq!([refresh, too_late].map(|task| text(task.finish()).unwrap()), ["new", "new"]);
        assert_eq!((cache.ttl("k").unwrap(), stat(&cache, "stale_answers")), (Ttl::Expires(HOUR), 1));
        cache.validate().unwrap();
    }
}

#[test]
fn the_old_value_stands_in_for_a_failure_or_a_timeout_until_its_time_is_over() {
    let (cache, clock) = stale("", 0, 60);
    let refresh = Task::start(&cache, "k", slowly(Err(DOWN)));
    let waiter = Task::start(&cache, "k", async { unreached() });
    assert_eq!(text(cache.get_or_load("k", Duration::ZERO, unreached)).unwrap(), "old");
    assert_eq!([refresh, waiter].map(|task| text(task.finish()).unwrap()), ["old", "old"]);
    clock.advance(ms(59_999));
    assert_hidden(&cache);
    assert_eq!(ask_a_dead_source(&cache), Ok(Some("old".into())));
    clock.advance(ms(1));
    cache.tick(Duration::MAX).unwrap();
    assert_eq!((cache.len(), ask_a_dead_source(&cache)), (0, Err(DOWN)));
    assert_eq!((stat(&cache, "stale_answers"), stat(&cache, "load_failures")), (4, 3));
}

#[test]
fn a_deleted_key_is_neither_served_stale_nor_revived_by_its_refresh() {
    let deletions: [fn(&Cache); 3] = [
        |cache| assert_eq!(cache.delete("k"), Ok(false)),
        |cache| assert_eq!(cache.delete_prefix(""), Ok(0)),
        |cache| cache.flush().unwrap(),
    ];
    for (delete, answer) in deletions.into_iter().flat_map(|delete| [(delete, found("new")), (delete, Err(DOWN))]) {
        let (cache, _) = stale("", 60, 60);
        let refresh = Task::start(&cache, "k", slowly(answer.clone()));
        delete(&cache);
        assert_eq!(refresh.finish().is_ok(), answer.is_ok());
        assert_eq!((cache.len(), ask_a_dead_source(&cache)), (0, Err(DOWN)));
    }
}

#[test]
fn a_refresh_with_nothing_to_keep_does_away_with_the_old_value() {
    for answer in [None, Some(("uncacheable", Duration::ZERO))] {
        let (cache, _) = stale("", 60, 60);
        begin(&cache, "k").complete(answer).unwrap();
        assert_eq!(ask_a_dead_source(&cache), Err(DOWN));
    }
}

#[test]
fn not_found_is_remembered_by_loads_alone() {
    let ((cache, clock), (sender, heard)) = (manual(""), mpsc::channel());
    cache.on_removal(move |removal| sender.send(removal.cause).unwrap()).unwrap();
    let remember = || assert!(begin(&cache, "k").complete(Loaded::<&str>::not_found(TTL)).unwrap().is_none());
    remember();
    clock.advance(TTL);
    assert_hidden(&cache);
    assert_eq!((ask_a_dead_source(&cache), stat(&cache, "not_found_answers")), (Ok(None), 1));
    settle(&cache, &clock);
    assert_eq!((cache.len(), ask_a_dead_source(&cache)), (0, Err(DOWN)));

    remember();
    assert_eq!((cache.incr_by("k", 1), cache.ttl("k")), (Ok(1), Ok(Ttl::Never)));
    cache.delete("k").unwrap();
    remember();
    assert_eq!((cache.delete("k"), ask_a_dead_source(&cache)), (Ok(false), Err(DOWN)));
    assert_eq!(heard.try_iter().collect::<Vec<_>>(), [Cause::Deleted]);
}

#[test]
fn files_have_neither_stale_values_nor_absences() {
    for rewrites in [false, true] {
        let dir = tempfile::tempdir().unwrap();
        let config = format!("appendonly yes; appendfsync always; dir {}", dir.path().display());
        let (cache, clock) = stale(&config, 60, 60);
        begin(&cache, "absent").complete(Loaded::<&str>::not_found(HOUR)).unwrap();
        begin(&cache, "live").complete(Loaded::found("v", HOUR).stale_if_error(HOUR)).unwrap();
        cache.save(dir.path().join("dump")).unwrap();
        rewrites.then(|| cache.rewrite_log().unwrap());
        drop(cache);
        let open = |config| Cache::builder().config(config).clock(clock.clone()).build().unwrap();
        let (from_log, from_snapshot) = (open(&config), open(""));
        from_snapshot.load(dir.path().join("dump")).unwrap();
        for cache in [from_log, from_snapshot] {
            assert_eq!(cache.iter().map(|item| item.unwrap().key().to_vec()).collect::<Vec<_>>(), [b"live"]);
            assert_eq!(cache.ttl("live").unwrap(), Ttl::Expires(HOUR));
        }
    }
}

#[test]
fn marked_entries_keep_their_terms_through_eviction_and_moves() {
    let ((cache, clock), mut random) = (manual("maxmemory 2mb; time-to-idle 60000"), fastrand::Rng::with_seed(7));
    // When each key's last value stops being fit to serve.
    let (mut now, mut usable_until) = (0, [0; 4000]);
    for step in 0..40_000 {
        let (id, len) = (random.usize(..4000), 60_000 / random.usize(1..400));
        let (ttl, grace, action) = (random.u64(1..3000), random.u64(..3000), random.u8(..10));
        match cache.begin_load(key(id), |_| ()).unwrap() {
            Begun::Ready(None) => assert!(now <= usable_until[id]),
            Begun::Ready(Some(value)) | Begun::Refresh(value, _) => {
                assert!(now <= usable_until[id] && value.iter().step_by(97).all(|&byte| byte == id as u8));
                match action {
                    0 => _ = cache.delete(key(id)).map(|_| usable_until[id] = 0),
                    1 if cache.exists(key(id)).unwrap() => _ = cache.append(key(id), [id as u8; 3]),
                    _ => {}
                }
            }
            Begun::Load(load) => {
                let value = Loaded::found(vec![id as u8; len], ms(ttl)).stale_while_revalidate(ms(grace));
                load.complete(if action == 0 { Loaded::not_found(ms(ttl + grace)) } else { value }).unwrap();
                usable_until[id] = now + ttl + grace;
            }
            Begun::Joined => unreachable!(),
        }
        if step % 1000 == 999 {
            clock.advance(ms(300));
            now += 300;
            cache.tick(Duration::MAX).unwrap();
            cache.validate().unwrap();
        }
    }
    assert!(["compacted_keys", "stale_answers", "not_found_answers"].iter().all(|name| stat(&cache, name) > 0));
    clock.advance(ms(6000));
    settle(&cache, &clock);
    assert_eq!(cache.len(), 0);
}

#[test]
fn those_who_joined_hear_of_each_ending_even_after_the_cache_has_closed() {
    type End = fn(PendingLoad);
    let endings: [(End, &str); 3] = [
        (|load| drop(load.complete(Some(("v", HOUR)))), r#"Answered(Ok(Some(b"v")))"#),
        (|load| drop(load.fail(Error::NotAnInteger)), "Answered(Err(NotAnInteger))"),
        (drop, "Abandoned"),
    ];
    for ((end, expected), closes) in endings.into_iter().flat_map(|ending| [(ending, false), (ending, true)]) {
        let ((cache, _), (sender, heard)) = (manual(""), mpsc::channel::<LoadEnd>());
        let load = begin(&cache, "k");
        assert!(matches!(cache.begin_load("k", |_| panic!("a careless callback")), Ok(Begun::Joined)));
        assert!(matches!(cache.begin_load("k", move |end| sender.send(end).unwrap()), Ok(Begun::Joined)));
        let _open = (!closes).then_some(cache);
        end(load);
        assert_eq!(format!("{:?}", heard.try_recv().unwrap()), expected);
    }
}

#[test]
fn a_load_that_must_not_wait_gives_up_on_room_that_another_thread_holds() {
    let (sender, log) = mpsc::channel();
    let builder = Cache::builder().config("maxmemory 8mb; maintenance manual");
    let cache = builder.log(move |line| sender.send(line.to_owned()).unwrap()).build().unwrap();
    let value = vec![7; 5 << 19];
    let (entered, leave) = (std::sync::Arc::new(std::sync::Barrier::new(2)), mpsc::channel::<()>());
    let (inside, released) = (entered.clone(), std::sync::Mutex::new(leave.1));
    ["a", "b"].iter().for_each(|key| cache.set(key, &value, None).unwrap());
    // The values that a stalled listener has yet to let go of take the room. A write would wait for them.
    let stall = move |_: &kvcache::Removal<'_>| {
        inside.wait();
        let _ = released.lock().unwrap().recv();
    };
    cache.on_removal(stall).unwrap();
    std::thread::scope(|scope| {
        for key in ["a", "b"] {
            let cache = &cache;
            scope.spawn(move || cache.delete(key));
            entered.wait();
        }
        let answer = begin(&cache, "k").complete(Some((value.clone(), HOUR)));
        drop(leave.0);
        assert_eq!(answer.unwrap().unwrap().len(), value.len());
    });
    assert!(log.try_recv().unwrap().contains("meant waiting") && cache.is_empty());
}
