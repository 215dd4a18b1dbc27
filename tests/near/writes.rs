//! Counters, conditions and deadlines, which the server applies.

use std::thread;
use std::time::{Duration, SystemTime};

use kvcache::{Cache, Condition, Error, ExpireIf, Expiry, NearCache, RemoteFault, Ttl};

use crate::support::*;

/// Hours apart, and never the same twice, so that the two sides agree on which deadline is the later.
fn any_expiry(random: &mut fastrand::Rng, hours: u32) -> Expiry {
    match random.u8(..8) {
        0 => Expiry::Never,
        1 => Expiry::Keep,
        2 => Expiry::After(Duration::ZERO),
        3 => Expiry::After(Duration::MAX),
        4 => Expiry::At(SystemTime::now() + HOUR * hours),
        _ => Expiry::After(HOUR * hours),
    }
}

fn any_value(random: &mut fastrand::Rng) -> String {
    match random.u8(..4) {
        0 => "x".repeat((1 << random.u32(..18)) - 1),
        1 => i64::MAX.to_string(),
        _ => random.i8(-2..2).to_string(),
    }
}

#[test]
fn every_write_does_what_it_does_in_a_plain_cache() {
    let server = Server::start();
    let (near, plain, mut random) = (open(&server.url()), Cache::open("").unwrap(), fastrand::Rng::with_seed(21));
    let flags = [ExpireIf::ALWAYS, ExpireIf::ALWAYS, ExpireIf::NX, ExpireIf::XX, ExpireIf::GT, ExpireIf::LT];
    let mut connection = server.connect().unwrap();
    let mut conditions = vec![Condition::Always, Condition::Absent, Condition::Present];
    match server.try_run::<()>("SET none 0 IFEQ 0") {
        Ok(()) => conditions.push(Condition::Equals(b"0")),
        Err(_) => drop(fails(near.set_if("none", "0", None, Condition::Equals(b"0")), RemoteFault::Refused, "syntax")),
    }
    for step in 0..4000 {
        let (key, value, delta) = (random.u8(..4).to_string(), any_value(&mut random), random.i64(-2..3));
        let expiry = any_expiry(&mut random, 1 + step * 1237 % 4001);
        let only = random.choice(flags).unwrap() | random.choice(flags).unwrap();
        let condition = *random.choice(&conditions).unwrap();
        macro_rules! compare {
            ($($call:tt)*) => {
                assert_eq!(format!("{:?}", near.$($call)*), format!("{:?}", plain.$($call)*), "step {step}")
            };
        }
        match random.u8(..10) {
            0 | 1 => compare!(set_if(&key, &value, expiry, condition)),
            2 => compare!(incr_by(&key, delta)),
            3 | 4 => compare!(incr_by_expiring(&key, delta, expiry)),
            5 | 6 => compare!(expire(&key, expiry, only)),
            7 => compare!(persist(&key)),
            8 => compare!(get_del(&key)),
            _ => compare!(delete(&key)),
        }
        compare!(get(&key));
        let ttl: i64 = redis::cmd("PTTL").arg(&key).query(&mut connection).unwrap();
        match plain.ttl(&key).unwrap() {
            Ttl::Missing => assert_eq!(ttl, -2),
            Ttl::Never => assert_eq!(ttl, -1),
            Ttl::Expires(left) => assert!(ttl.abs_diff(left.as_millis() as i64) < 60_000, "step {step}"),
        }
    }
}

#[test]
fn of_many_clients_exactly_so_many_get_through() {
    let (single, cluster) = (Server::start(), Cluster::start(3, ""));
    for url in [single.url(), cluster.nodes[0].url()] {
        let caches = [0; 4].map(|_| open(&url));
        (0..100).for_each(|token| caches[0].set(format!("token{token}"), "value", None).unwrap());
        let work = |near: &NearCache| {
            let count = |wins: &dyn Fn(usize) -> bool| (0..100).filter(|&number| wins(number)).count();
            [
                count(&|_| near.incr_by_expiring("requests", 1, HOUR).unwrap() <= 100),
                count(&|lock| near.set_if(format!("lock{lock}"), "mine", HOUR, Condition::Absent).unwrap()),
                count(&|token| near.get_del(format!("token{token}")).unwrap().is_some()),
            ]
        };
        let wins: Vec<_> = thread::scope(|scope| {
            let threads: Vec<_> = caches.iter().chain(&caches).map(|near| scope.spawn(|| work(near))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        assert_eq!([0, 1, 2].map(|kind| wins.iter().map(|wins| wins[kind]).sum::<usize>()), [100; 3]);
    }
}

#[test]
fn a_counter_whose_window_is_over_at_once_never_loses_its_ttl() {
    let server = Server::start();
    let near = open(&server.url());
    for expiry in [Expiry::After(Duration::from_millis(1)), Expiry::At(SystemTime::now() - HOUR)] {
        (0..500).for_each(|_| assert!(near.incr_by_expiring("key", 1, expiry).unwrap() > 0));
        eventually("the counter has expired", || !server.ask::<bool>("EXISTS key"));
    }
}

#[test]
fn a_refused_write_changes_nothing() {
    let server = Server::start();
    let near = open(&server.url());
    server.run("RPUSH list item");
    fails(near.incr_by_expiring("list", 1, HOUR), RemoteFault::WrongType, "not a string");
    fails(near.get_del("list"), RemoteFault::WrongType, "not a string");
    server.run(&format!("SETRANGE huge {} x", 64 << 20));
    assert_eq!(near.get_del("huge").map(drop), Err(Error::ValueTooLarge { len: (64 << 20) + 1, max: 64 << 20 }));
    server.run("CONFIG SET maxmemory 1");
    fails(near.incr_by_expiring("new", 1, HOUR), RemoteFault::Refused, "OOM");
    assert_eq!((server.ask("EXISTS list huge new"), server.ask("PTTL list")), (2, -1));
}

#[test]
fn a_user_who_lacks_one_command_of_a_transaction_runs_none_of_them() {
    let server = Server::start();
    for command in ["multi", "exec", "set", "incrby"] {
        server.run(&format!("ACL SETUSER app on >secret ~* +@all -{command}"));
        let near = open(&server.url().replace("//", "//app:secret@"));
        fails(near.incr_by_expiring("key", 1, HOUR), RemoteFault::AccessDenied, command);
        assert_eq!(near.delete("key"), Ok(false));
    }
}
