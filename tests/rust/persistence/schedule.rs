//! `save SECONDS CHANGES`.

use std::fs;
use std::path::Path;
use std::time::Duration;

use kvcache::{Cache, Error, ExpireIf, ManualClock};
use tempfile::tempdir;

use super::{News, assert_same, booted_at, contents, on, unix};
use crate::support::{HOUR, eventually, fill, key, ms, stat};

fn assert_saved(cache: &Cache, clock: &ManualClock, path: &Path, saves: usize) {
    eventually(|| stat(cache, "rdb_saves") >= saves);
    let copy = on(clock, "").build().unwrap();
    copy.load(path).unwrap();
    assert_same(&contents(&copy), &contents(cache));
    assert_eq!((stat(cache, "rdb_saves"), stat(cache, "rdb_changes_since_last_save")), (saves, 0));
}

#[test]
fn the_snapshot_is_saved_once_any_rule_has_both_its_time_and_its_changes() {
    let (directory, clock) = (tempdir().unwrap(), booted_at(unix(1_000_000)));
    let path = directory.path().join("dump.rdb");
    let cache = on(&clock, "save 3600 1; save 60 100").set("dbfilename", path.display()).build().unwrap();
    let assert_waits = |time: Duration, saves| {
        clock.advance(time);
        // Long enough for the rules to be checked.
        std::thread::sleep(ms(400));
        assert_eq!(stat(&cache, "rdb_saves"), saves);
    };
    fill(&cache, 0..100, 10);
    assert_waits(ms(59_000), 0);
    assert_eq!(stat(&cache, "rdb_changes_since_last_save"), 100);
    clock.advance(ms(1000));
    assert_saved(&cache, &clock, &path, 1);
    assert_eq!(stat(&cache, "rdb_last_save_time"), 1060);

    cache.expire(key(0), 9 * HOUR, ExpireIf::ALWAYS).unwrap();
    assert_waits(HOUR / 2, 1);
    clock.advance(HOUR / 2);
    assert_saved(&cache, &clock, &path, 2);

    cache.delete(key(1)).unwrap();
    cache.save(&path).unwrap();
    assert_saved(&cache, &clock, &path, 3);
    cache.flush().unwrap();
    clock.advance(ms(60_000));
    assert_saved(&cache, &clock, &path, 4);
    assert_waits(2 * HOUR, 4);
}

#[test]
fn a_failed_save_is_reported_and_tried_again() {
    let (directory, clock, news) = (tempdir().unwrap(), ManualClock::new(), News::default());
    let path = directory.path().join("dump.rdb");
    let cache = news.of(on(&clock, "save 1 1")).set("dbfilename", path.display()).build().unwrap();
    fs::create_dir(&path).unwrap();
    fill(&cache, 0..10, 10);
    clock.advance(ms(1000));
    eventually(|| news.text().contains("a scheduled save failed: cannot save to"));
    assert_eq!((stat(&cache, "rdb_failed_saves"), stat(&cache, "rdb_last_bgsave_failed")), (1, 1));
    assert!(cache.info().unwrap().contains("rdb_last_bgsave_status:err"));

    fs::remove_dir(&path).unwrap();
    clock.advance(ms(5000));
    assert_saved(&cache, &clock, &path, 1);
    assert!(cache.info().unwrap().contains("rdb_last_bgsave_status:ok"));
}

#[test]
fn the_rules_are_read_as_redis_reads_them() {
    let directory = tempdir().unwrap();
    let open =
        |text| Cache::builder().set("dbfilename", directory.path().join("dump.rdb").display()).config(text).build();
    for (text, rules) in [("save 900 1\r\nSAVE 300\t10  60 0", "900 1 300 10 60 0"), ("save 900 1; save \"\"", "")] {
        assert_eq!(open(text).unwrap().config_get("save").unwrap(), rules);
    }
    for text in ["save 900", "save 0 1", "save 900 -1", "save often 1", "save 900 1; dbfilename ''"] {
        assert!(matches!(open(text), Err(Error::InvalidSetting(message)) if message.contains("save ")), "{text}");
    }
}
