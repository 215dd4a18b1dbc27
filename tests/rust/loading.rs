//! Get-or-load. Loaders are held on channels or polled by hand, so no test depends on timing.

use std::cell::Cell;
use std::future::{pending, poll_fn, ready};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

mod stale;

use kvcache::{Begun, Cache, Cause, Condition, Error, ExpireIf, Expiry, LoadEnd, Result, Ttl, Update, Value};

use crate::support::{HOUR, MIB, eventually, key, manual, ms, stat};

type Loaded = Result<Option<(&'static str, Duration)>>;

fn found(value: &'static str) -> Loaded {
    Ok(Some((value, HOUR)))
}

fn unreached() -> Loaded {
    panic!("this loader should not have run")
}

fn text(value: Result<Option<impl AsRef<[u8]>>>) -> Option<String> {
    value.unwrap().map(|value| String::from_utf8(value.as_ref().to_vec()).unwrap())
}

/// A task without a runtime, which counts its wake-ups.
struct Task<'a> {
    future: Pin<Box<dyn Future<Output = Result<Option<Value>>> + 'a>>,
    wakes: Arc<Wakes>,
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

impl<'a> Task<'a> {
    /// Asks for `key`, and checks that there is no answer yet.
    fn start(cache: &'a Cache, key: &'a str, load: impl Future<Output = Loaded> + 'a) -> Self {
        let mut task = Self { future: Box::pin(cache.get_or_load_async(key, load)), wakes: Arc::default() };
        assert!(task.poll().is_pending());
        task
    }

    fn poll(&mut self) -> Poll<Result<Option<Value>>> {
        self.future.as_mut().poll(&mut Context::from_waker(&Waker::from(self.wakes.clone())))
    }

    fn was_woken(&self) -> bool {
        self.wakes.0.load(SeqCst) > 0
    }

    fn finish(mut self) -> Result<Option<Value>> {
        let Poll::Ready(result) = self.poll() else { panic!("the task is still waiting") };
        result
    }
}

/// A loader that answers when it is polled for the second time.
async fn slowly(answer: Loaded) -> Loaded {
    let was_polled = Cell::new(false);
    poll_fn(|_| if was_polled.replace(true) { Poll::Ready(()) } else { Poll::Pending }).await;
    answer
}

#[test]
fn a_miss_loads_and_stores_and_a_hit_does_not_load() {
    let (cache, clock) = manual("");
    assert_eq!(text(cache.get_or_load("k", None, || found("first"))).unwrap(), "first");
    assert_eq!(cache.ttl("k").unwrap(), Ttl::Expires(HOUR));
    assert_eq!(text(cache.get_or_load_owned("k", None, unreached)).unwrap(), "first");
    clock.advance(HOUR * 2);
    assert_eq!(text(cache.get_or_load("k", None, || found("second"))).unwrap(), "second");
    assert_eq!((stat(&cache, "keyspace_hits"), stat(&cache, "keyspace_misses")), (2, 2));
}

#[test]
fn many_threads_load_each_key_once() {
    let (cache, loads) = (Cache::open("").unwrap(), AtomicUsize::new(0));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for id in 0..2000 {
                    let value = cache.get_or_load(key(id), None, || {
                        loads.fetch_add(1, SeqCst);
                        thread::yield_now();
                        Ok::<_, Error>(Some((id.to_string(), None)))
                    });
                    assert_eq!(text(value), Some(id.to_string()));
                }
            });
        }
    });
    assert_eq!(loads.into_inner(), 2000);
}

#[test]
fn any_change_during_a_load_keeps_its_value_out() {
    type Change = fn(&Cache) -> Result<()>;
    let changes: [(Change, Option<&str>); 11] = [
        (|cache| cache.delete("k").map(drop), None),
        (|cache| cache.flush(), None),
        (|cache| cache.delete_prefix("k").map(drop), None),
        (|cache| cache.expire("k", HOUR, ExpireIf::ALWAYS).map(drop), None),
        (|cache| cache.get_del("k").map(drop), None),
        (|cache| cache.set_if("k", "new", None, Condition::Present).map(drop), None),
        (|cache| cache.set("k", "new", None).and_then(|()| cache.delete("k")).map(drop), None),
        (|cache| cache.update("k", |_| Ok(Update::<&str>::Delete)).map(drop), None),
        (|cache| cache.set("k", "new", None), Some("new")),
        (|cache| cache.append("k", "new").map(drop), Some("new")),
        (|cache| cache.set("j", "new", None).and_then(|()| cache.rename("j", "k")).map(drop), Some("new")),
    ];
    for (change, left) in changes {
        let (cache, _) = manual("");
        let leader = Task::start(&cache, "k", slowly(found("stale")));
        let waiter = Task::start(&cache, "k", async { unreached() });
        change(&cache).unwrap();
        assert_eq!(text(leader.finish()).unwrap(), "stale");
        assert!(waiter.was_woken());
        assert_eq!(text(waiter.finish()).unwrap(), "stale");
        assert_eq!(text(cache.get("k")).as_deref(), left);
    }
}

#[test]
fn reads_and_changes_of_other_keys_do_not_disturb_a_load() {
    let (cache, _) = manual("");
    let leader = Task::start(&cache, "k", slowly(found("v")));
    assert!(!cache.exists("k").unwrap());
    (0..1000).for_each(|id| assert!(!cache.delete(key(id)).unwrap()));
    assert_eq!(cache.delete_prefix("ke"), Ok(0));
    leader.finish().unwrap();
    assert_eq!(text(cache.get("k")).unwrap(), "v");
}

#[test]
fn whoever_asks_after_a_delete_loads_afresh() {
    let (cache, _) = manual("");
    let before = Task::start(&cache, "k", slowly(found("stale")));
    cache.delete("k").unwrap();
    let after = Task::start(&cache, "k", slowly(found("fresh")));
    assert_eq!(text(before.finish()).unwrap(), "stale");
    assert_eq!(text(after.finish()).unwrap(), "fresh");
    assert_eq!(text(cache.get("k")).unwrap(), "fresh");
}

#[test]
fn a_reader_never_sees_a_version_that_was_invalidated_before_it_asked() {
    let (cache, source, invalidated) = (Cache::open("").unwrap(), AtomicUsize::new(0), AtomicUsize::new(0));
    const LAST: usize = 20_000;
    thread::scope(|scope| {
        // Two of them leave values that are stale from the start, so that refreshes race too.
        for ttl in [HOUR, Duration::ZERO, Duration::ZERO] {
            let (cache, source, invalidated) = (&cache, &source, &invalidated);
            scope.spawn(move || {
                while let oldest @ ..LAST = invalidated.load(SeqCst) {
                    let row = || kvcache::Loaded::found(source.load(SeqCst).to_string(), ttl);
                    let load = || Ok::<_, Error>(row().stale_while_revalidate(HOUR));
                    assert!(text(cache.get_or_load("k", None, load)).unwrap().parse::<usize>().unwrap() >= oldest);
                }
            });
        }
        for version in 1..=LAST {
            source.store(version, SeqCst);
            match version % 100 {
                0 => cache.flush().unwrap(),
                1..30 => _ = cache.delete_prefix("k").unwrap(),
                _ => _ = cache.delete("k").unwrap(),
            }
            invalidated.store(version, SeqCst);
        }
    });
}

#[test]
fn those_who_waited_share_a_failure_and_the_next_caller_tries_again() {
    let (cache, clock) = manual("");
    let leader = Task::start(&cache, "k", slowly(Err(Error::NotAnInteger)));
    let waiters: Vec<_> = (0..100).map(|_| Task::start(&cache, "k", async { unreached() })).collect();
    clock.advance(ms(100));
    for task in [leader].into_iter().chain(waiters) {
        assert_eq!(task.finish().unwrap_err(), Error::NotAnInteger);
    }
    assert_eq!(text(cache.get_or_load("k", None, || found("v"))).unwrap(), "v");
    assert_eq!(["loads", "load_failures", "load_time_ms"].map(|name| stat(&cache, name)), [2, 1, 100]);
}

#[test]
fn an_error_of_another_type_reaches_the_waiters_as_text() {
    let ((cache, _), (sender, heard)) = (manual(""), mpsc::channel());
    let result = cache.get_or_load("k", None, || {
        assert!(matches!(cache.begin_load("k", move |end| sender.send(end).unwrap()), Ok(Begun::Joined)));
        Err::<Option<(&str, Duration)>, Box<dyn std::error::Error>>("the database is down".into())
    });
    assert_eq!(result.unwrap_err().to_string(), "the database is down");
    assert!(
        matches!(heard.try_recv(), Ok(LoadEnd::Answered(Err(Error::LoadFailed(text)))) if text == "the database is down")
    );
}

#[test]
fn a_waiter_takes_over_from_a_loader_that_panics_or_is_cancelled() {
    let (cache, _) = manual("");
    let endings: [fn(Task<'_>); 2] =
        [|leader| assert!(catch_unwind(AssertUnwindSafe(|| leader.finish())).is_err()), |leader| drop(leader)];
    for end in endings {
        let load = async { slowly(Ok(None)).await.and_then(|_| unreached()) };
        let leader = Task::start(&cache, "k", load);
        let (second, third) = (Task::start(&cache, "k", ready(found("v"))), Task::start(&cache, "k", pending()));
        end(leader);
        assert!(second.was_woken() && third.was_woken());
        assert_eq!(text(second.finish()).unwrap(), "v");
        assert_eq!(text(third.finish()).unwrap(), "v");
        cache.delete("k").unwrap();
    }
}

#[test]
fn a_thread_that_waits_is_woken_by_a_panic() {
    let (cache, _) = manual("");
    thread::scope(|scope| {
        let mut waiter = None;
        let panicked = catch_unwind(AssertUnwindSafe(|| {
            cache.get_or_load("k", None, || {
                waiter = Some(scope.spawn(|| text(cache.get_or_load("k", None, || found("v")))));
                eventually(|| stat(&cache, "keyspace_misses") == 2);
                unreached()
            })
        }));
        assert!(panicked.is_err());
        assert_eq!(waiter.unwrap().join().unwrap().unwrap(), "v");
    });
}

#[test]
fn waiters_share_the_answer_that_there_is_no_such_key() {
    let (cache, _) = manual("");
    let (leader, waiter) = (Task::start(&cache, "k", slowly(Ok(None))), Task::start(&cache, "k", pending()));
    assert_eq!((text(leader.finish()), text(waiter.finish())), (None, None));
    assert!(cache.is_empty());
}

#[test]
fn a_timeout_ends_the_wait_and_not_the_load() {
    let (cache, _) = manual("");
    let leader = Task::start(&cache, "k", slowly(found("v")));
    for timeout in [Duration::ZERO, ms(5)] {
        assert_eq!(cache.get_or_load("k", timeout, unreached).unwrap_err(), Error::LoadTimedOut);
    }
    thread::scope(|scope| {
        let patient = scope.spawn(|| text(cache.get_or_load("k", Duration::MAX, unreached)));
        eventually(|| stat(&cache, "keyspace_misses") == 4);
        leader.finish().unwrap();
        assert_eq!(patient.join().unwrap().unwrap(), "v");
    });
}

#[test]
fn a_task_that_gives_up_leaves_no_waker_behind() {
    let (cache, _) = manual("");
    let _leader = Task::start(&cache, "k", pending());
    let wakes = Task::start(&cache, "k", pending()).wakes;
    assert_eq!(Arc::strong_count(&wakes), 1);
}

#[test]
fn a_loader_may_load_other_keys_but_not_its_own() {
    let (cache, _) = manual("");
    let outer = cache.get_or_load("outer", None, || {
        assert!(matches!(cache.get_or_load("outer", None, unreached), Err(Error::Reentrant(_))));
        cache.get_or_load("inner", None, || {
            assert!(matches!(cache.get_or_load("outer", None, unreached), Err(Error::Reentrant(_))));
            found("i")
        })?;
        found("o")
    });
    assert_eq!((text(outer).unwrap(), cache.len()), ("o".to_owned(), 2));

    let own_key = async {
        slowly(Ok(None)).await?;
        cache.get_or_load_async("k", pending::<Loaded>()).await.map(|_| None)
    };
    assert!(matches!(Task::start(&cache, "k", own_key).finish(), Err(Error::Reentrant(_))));
}

#[test]
fn two_loaders_that_ask_for_each_others_keys_do_not_deadlock() {
    let ((cache, _), both_loading) = (manual(""), Barrier::new(2));
    let ask = |own: &str, other: &str| {
        let mut was_refused = false;
        let load = || {
            both_loading.wait();
            was_refused = matches!(cache.get_or_load(other, None, unreached), Err(Error::Reentrant(_)));
            found("v")
        };
        cache.get_or_load(own, None, load).unwrap();
        was_refused
    };
    thread::scope(|scope| {
        let other = scope.spawn(|| ask("a", "b"));
        assert!(ask("b", "a") | other.join().unwrap());
    });
}

#[test]
fn a_loader_that_waits_for_two_loads_is_in_a_circle_through_either() {
    for (in_circle, other) in [("b", "c"), ("c", "b")] {
        let (cache, _) = manual("");
        let ask_for_a = async {
            slowly(Ok(None)).await?;
            cache.get_or_load_async("a", pending::<Loaded>()).await.map(|_| None)
        };
        let (circling, _other) = (Task::start(&cache, in_circle, ask_for_a), Task::start(&cache, other, pending()));
        let _a = Task::start(&cache, "a", async {
            let _both = ["b", "c"].map(|key| Task::start(&cache, key, pending()));
            pending().await
        });
        assert!(matches!(circling.finish(), Err(Error::Reentrant(_))));
    }
}

#[test]
fn a_listener_may_ask_for_the_key_whose_load_made_it_run() {
    let ((cache, clock), (sender, heard)) = (manual(""), mpsc::channel());
    let weak = cache.downgrade();
    let listener = move |removal: &kvcache::Removal<'_>| {
        let again = text(weak.upgrade().unwrap().get_or_load("b", None, unreached));
        sender.send((removal.cause, again)).unwrap();
    };
    cache.set("a", "old", ms(1)).unwrap();
    cache.config_set("maxkeys", "1").unwrap();
    cache.on_removal(listener).unwrap();
    clock.advance(ms(2));
    cache.get_or_load("b", None, || found("new")).unwrap();
    assert_eq!(heard.try_recv().unwrap(), (Cause::Expired, Some("new".to_owned())));
}

#[test]
fn a_value_that_cannot_be_stored_is_returned_and_logged() {
    let log = Arc::new(Mutex::new(String::new()));
    let sink = log.clone();
    let cache = Cache::builder().maxmemory(MIB).log(move |line| sink.lock().unwrap().push_str(line)).build().unwrap();
    let value = cache.get_or_load("k", None, || Ok::<_, Error>(Some((vec![7; MIB], Expiry::Never))));
    assert_eq!(*value.unwrap().unwrap(), vec![7; MIB]);
    assert!(cache.is_empty() && log.lock().unwrap().contains("the value has 1048576 bytes"));
}

#[test]
fn no_ttl_loses_a_loaded_value() {
    let (cache, _) = manual("");
    let long_ago = Expiry::At(std::time::UNIX_EPOCH);
    for (expiry, ttl) in
        [(Duration::ZERO.into(), Ttl::Missing), (long_ago, Ttl::Missing), (Duration::MAX.into(), Ttl::Never)]
    {
        assert_eq!(text(cache.get_or_load("k", None, || Ok::<_, Error>(Some(("v", expiry))))).unwrap(), "v");
        assert_eq!(cache.ttl("k").unwrap(), ttl);
    }
}

#[test]
fn an_async_loader_needs_no_type_for_its_error() {
    async fn page(cache: &Cache) -> Result<Option<Value>> {
        let page = cache.get_or_load_async("k", async { Ok(Some(("v", HOUR))) }).await?;
        Ok(page.filter(|page| !page.is_empty()))
    }
    let (cache, _) = manual("");
    assert_eq!(text(Task { future: Box::pin(page(&cache)), wakes: Arc::default() }.finish()).unwrap(), "v");
}

#[test]
fn the_future_holds_its_loader_once() {
    let (cache, _) = manual("");
    let load = async {
        let large = [0_u8; 16 << 10];
        ready(()).await;
        std::hint::black_box(&large);
        found("v")
    };
    let size = size_of_val(&load);
    assert!(size > 16 << 10 && size_of_val(&cache.get_or_load_async("k", load)) < size + 1024);
}

#[test]
fn a_loaded_value_is_the_caches_own_copy_and_its_future_is_send() {
    fn sendable<T: Send>(value: T) -> T {
        value
    }
    let (cache, _) = manual("");
    let load = pin!(sendable(cache.get_or_load_async("k", ready(found("v")))));
    let Poll::Ready(Ok(Some(value))) = load.poll(&mut Context::from_waker(Waker::noop())) else { panic!() };
    assert_eq!(value.as_ptr(), cache.get("k").unwrap().unwrap().as_ptr());
    assert_eq!(stat(&cache, "held_values"), 1);
    drop(value);
    assert_eq!(stat(&cache, "held_values"), 0);
}
