//! What requests do to the caches.

use crate::{column, command, misses, report, run_piped, skewed_keys, stdout};

#[test]
fn exact_lru_evicts_the_least_recently_used() {
    // The textbook reference string: 12 faults with three frames, 8 with four.
    let pages = "7 0 1 2 0 3 0 4 2 3 0 3 2 1 2 0 1 7 0 1".replace(' ', "\n");
    let misses = column(&report("--entries 3,4 --policy allkeys-lru", pages), "misses");
    assert_eq!([misses[0], misses[2]], [12, 8]);
}

#[test]
fn the_real_cache_runs_each_policy() {
    let cycle: String = (0..20_000).map(|at| format!("{}\n", at % 1000)).collect();
    let report = report("--entries 900 --policy allkeys-random,noeviction", cycle);
    let misses = column(&report, "misses");
    assert_eq!(misses[0], 20_000, "a loop defeats exact LRU");
    assert!((3000..10_000).contains(&misses[1]), "{misses:?}");
    assert_eq!(misses[2], 900 + 20 * 100);
    assert_eq!(column(&report, "refused_writes"), [0, 0, 2000]);
    assert_eq!(column(&report, "final_keys"), [900; 3]);
    assert_eq!(report["recommendation"]["settings"], "maxmemory-policy noeviction; maxkeys 900");
}

#[test]
fn sampled_lru_comes_close_to_exact_lru_in_entries_and_in_bytes() {
    let trace = skewed_keys(200_000, 100_000);
    for size in ["--entries 4000", "--bytes 16mb --value-size 2000"] {
        let misses = column(&report(&format!("{size} --policy allkeys-lru"), &trace), "misses");
        assert!(misses[1].abs_diff(misses[0]) < misses[0] / 20, "{size}: {misses:?}");
    }
}

#[test]
fn runs_repeat_and_settings_reach_the_cache() {
    let trace = skewed_keys(50_000, 20_000);
    let misses = |args| column(&report(&format!("--entries 500 --policy allkeys-lru {args}"), &trace), "misses")[1];
    assert_eq!(misses(""), misses(""));
    assert!(misses("--set maxmemory-samples=1 --set maxmemory-eviction-pool=0") > misses("") * 102 / 100);
}

#[test]
fn a_value_larger_than_the_cache_is_refused_and_evicts_nothing() {
    let report =
        report("--bytes 2mb --policy allkeys-lru", "key,size\na,10\nbig,3mb\nhuge,9000000000000\na,10\nbig,3mb\n");
    assert_eq!(column(&report, "misses"), [4, 4]);
    assert_eq!(column(&report, "refused_writes"), [3, 3]);
}

#[test]
fn a_miss_stores_the_value_as_it_was_last_written() {
    let trace = "time,op,key,size,ttl\n0,set,a,500,10\n11,get,a,,\n21,get,a,,\n22,get,a,0,0\n";
    assert_eq!(misses("", trace), 2);
    assert_eq!(misses("--no-fill", trace), 3);
    assert_eq!(report("", trace)["trace"]["read_bytes"], 1500);
}

#[test]
fn the_clock_never_turns_back() {
    let trace = "key,ttl,time\na,5,100\nb,5,110\na,5,101\na,5,114\n";
    assert_eq!(misses("", trace), 3);
    assert!(report("", trace)["trace"]["notes"].to_string().contains("clock back: 1"));
}

#[test]
fn the_real_cache_and_exact_lru_agree_on_writes_deletes_and_expiry() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut trace = "time_ms,op,key,ttl_ms\n".to_owned();
    for at in 0..60_000 {
        let op = ["get", "get", "get", "set", "add", "replace", "incr", "del"][random.usize(..8)];
        trace += &format!("{},{op},{},{}\n", at / 10, random.u32(..200), random.u32(..40));
    }
    for args in ["", "--no-fill"] {
        assert!((2000..20_000).contains(&misses(args, &trace)));
    }
}

#[test]
fn a_pipe_gives_the_same_result_as_a_file() {
    let trace = skewed_keys(100_000, 5000);
    for sizes in ["--entries 100", "--entries 10%"] {
        let args = format!("{sizes} --policy noeviction");
        let piped = stdout(run_piped(command(&args).arg("--json=-"), &trace));
        assert_eq!(serde_json::from_str::<serde_json::Value>(&piped).unwrap(), report(&args, &trace));
    }
}

/// Peak resident KiB once all but the tail of a trace of ever new keys has gone through a pipe.
#[cfg(target_os = "linux")]
fn peak_memory(requests: u32) -> u64 {
    use std::io::{BufWriter, Write};
    use std::process::Stdio;

    let mut child =
        command("--entries 1000 --policy allkeys-lru").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let mut input = BufWriter::new(child.stdin.take().unwrap());
    writeln!(input, "key,ttl,time").unwrap();
    (0..requests).for_each(|at| writeln!(input, "{at},1000000,{}", at / 100).unwrap());
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    drop(input);
    assert!(child.wait().unwrap().success());
    status.split_whitespace().skip_while(|&word| word != "VmHWM:").nth(1).unwrap().parse().unwrap()
}

#[test]
#[cfg(target_os = "linux")]
fn memory_does_not_grow_with_the_trace() {
    let (short, long) = (peak_memory(300_000), peak_memory(3_000_000));
    assert!(long < short + 10_000, "{short} KiB, then {long} KiB");
}
