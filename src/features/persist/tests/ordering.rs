//! Records of several threads reach the log in the order of their changes.

use super::*;

#[test]
fn a_log_that_threads_share_never_shows_an_effect_without_its_cause() {
    let disk = FaultyDisk::new();
    let cache = logged(&disk, "auto-aof-rewrite-percentage 0").build().unwrap();
    let number_in = |value: &[u8]| str::from_utf8(value).unwrap().parse::<i64>().unwrap();
    std::thread::scope(|threads| {
        for writer in 0..4_u8 {
            let cache = &cache;
            threads.spawn(move || {
                for round in 0..10_000_u16 {
                    let count = cache.incr_by("count", 1).unwrap();
                    cache.set([writer, (round % 200) as u8], count.to_string(), None).unwrap();
                    // So that the threads alternate even on one core.
                    if round % 64 == 0 {
                        std::thread::yield_now();
                    }
                }
            });
        }
    });
    cache.sync_log().unwrap();
    let (log, mut random) = (fs::read(disk.directory().join(LOG)).unwrap(), fastrand::Rng::with_seed(1));
    assert_eq!(recovered_from(&log), contents(&cache));
    for _ in 0..20 {
        let recovered = recovered_from(&log[..random.usize(500..log.len())]);
        assert!(recovered.values().all(|seen| number_in(seen) <= number_in(&recovered[&b"count"[..]])));
    }
}
