//! Any text, as the settings of a new cache, and line by line as changes to an open one.

#![no_main]

use std::time::Duration;

use kvcache::{Cache, Error, Result, SETTINGS};

/// Whatever the text says, no file or port is opened.
fn open(text: &str) -> Result<Cache> {
    Cache::builder().config(text).config("dbfilename ''; appendonly no; dashboard off; maintenance manual").build()
}

fn values(cache: &Cache) -> Vec<String> {
    SETTINGS.iter().map(|setting| cache.config_get(setting.name).unwrap()).collect()
}

/// Any settings that are accepted give a cache that works.
fn exercise(cache: &Cache) {
    for key in 0..20_u8 {
        match cache.set([key], [key; 100], Duration::from_secs(60)) {
            Ok(()) => assert_eq!(cache.get([key]).unwrap().as_deref(), Some(&[key; 100][..])),
            Err(error) => assert!(matches!(error, Error::ReadOnly | Error::Full { limit: "maxkeys", .. }), "{error}"),
        }
    }
    cache.tick(Duration::ZERO).unwrap();
    cache.info().unwrap();
    cache.validate().unwrap();
}

fn as_a_file(text: &str) {
    let outcome = open(text).map(|cache| (exercise(&cache), values(&cache)).1);
    match &outcome {
        Ok(shown) => {
            let quote = |value: &str| value.replace('\\', r"\\").replace('"', r#"\""#);
            let lines =
                SETTINGS.iter().zip(shown).map(|(setting, value)| format!("{} \"{}\"\n", setting.name, quote(value)));
            assert_eq!(&values(&open(&lines.collect::<String>()).unwrap()), shown, "what is shown reads back");
        }
        Err(Error::InvalidSetting(message) | Error::UnknownSetting(message)) => {
            let line: usize = message.strip_prefix("line ").unwrap().split(':').next().unwrap().parse().unwrap();
            assert!((1..=text.split(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}']).count()).contains(&line));
        }
        Err(error) => panic!("{error}"),
    }
    let from_windows = format!("\u{feff}{}", text.replace("\r\n", "\n").replace('\n', "\r\n"));
    assert_eq!(open(&from_windows).map(|cache| values(&cache)).ok(), outcome.ok());
}

fn as_changes(text: &str) {
    let cache = open("").unwrap();
    for (name, value) in text.lines().filter_map(|line| line.split_once(' ')).take(40) {
        let before = values(&cache);
        match cache.config_set(name, value) {
            Ok(()) => exercise(&cache),
            Err(Error::InvalidSetting(_) | Error::UnknownSetting(_) | Error::AddressSpace { .. }) => {
                assert_eq!(values(&cache), before);
            }
            Err(error) => panic!("{error}"),
        }
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    as_a_file(text);
    as_changes(text);
});
