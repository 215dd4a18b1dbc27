//! Every setting: its name, default and meaning, and how it is read and shown.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::size::{count, size, ungrouped};
use super::{Config, SaveRules, Switch, server};
use crate::base::choices::listed;
use crate::base::error::{Error, Result};
use crate::base::fallible::{SharedText, message};
use crate::base::policy::POOL_SIZE;

/// The description of one setting.
#[non_exhaustive]
pub struct Setting {
    /// Its name in configuration text.
    pub name: &'static str,
    /// Its value unless one is given.
    pub default: &'static str,
    /// What it means.
    pub help: &'static str,
    /// Whether it can change while the cache is open.
    pub is_live: bool,
    read: fn(&mut Config, &str) -> Result<(), Refusal>,
    show: fn(&Config) -> &dyn Display,
}

pub(super) enum Refusal {
    /// What the value would have to be.
    Allowed(String),
    Explained(Error),
}

impl From<&str> for Refusal {
    fn from(allowed: &str) -> Self {
        Self::Allowed(message!("{allowed}"))
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Explained(error)
    }
}

impl Refusal {
    /// `explain` is told what the value would have to be.
    pub(super) fn into_error(self, explain: impl FnOnce(String) -> String) -> Error {
        match self {
            Self::Allowed(allowed) => Error::InvalidSetting(explain(allowed)),
            Self::Explained(error) => error,
        }
    }
}

/// A reader that is followed by `=> field` is also given that field, to add to.
macro_rules! settings {
    ($($name:literal = $default:literal, $when:ident, $field:ident by $read:expr $(=> $earlier:ident)?, $help:literal;)*) => {
        /// Every setting.
        pub static SETTINGS: &[Setting] = &[$(Setting {
            name: $name,
            default: $default,
            help: $help,
            is_live: $when,
            read: |config, text| $read(text $(, config.$earlier)?).map(|value| config.$field = value),
            show: |config| &config.$field,
        }),*];
    };
}

const CENTURY_MS: u64 = 36_525 * 86_400_000;
const SMALLEST_BACKLOG: usize = 64 << 10;

const LIVE: bool = true;
const AT_OPEN: bool = false;

settings! {
    "maxmemory" = "64mb", LIVE, maxmemory by memory_limit,
        "The bound on resident memory: a size from `1mb` up, a share such as `70%` of the cgroup's limit or of RAM, or `0` for none.";
    "maxkeys" = "0", LIVE, maxkeys by count,
        "An exact bound on the number of entries, such as `50000` or `50k`, or `0` for none.";
    "maxmemory-policy" = "allkeys-adaptive", LIVE, policy by choice,
        "What goes when a write needs room.";
    "maxmemory-samples" = "5", LIVE, samples by number(1..=64),
        "Entries examined for each eviction under Redis's policies, 1 to 64.";
    "maxmemory-eviction-pool" = "16", LIVE, eviction_pool by number(0..=POOL_SIZE as u8),
        "Candidates kept between evictions under Redis's policies, 0 to 16.";
    "lfu-log-factor" = "10", LIVE, lfu_log_factor by number(0..=i32::MAX as u32),
        "How many hits the LFU counter takes to saturate: 10 is about a million.";
    "lfu-decay-time" = "1", LIVE, lfu_decay_minutes by number(0..=i32::MAX as u32),
        "Idle minutes for each step down of the LFU counter, or `0` for no decay.";
    "default-ttl" = "0", LIVE, default_ttl_ms by number(0..=CENTURY_MS),
        "Milliseconds that a key lives if the command or load that stores it gives no TTL, or `0` for ever.";
    "time-to-idle" = "0", AT_OPEN, time_to_idle_ms by number(0..=CENTURY_MS),
        "Milliseconds without a read or a write after which a key expires, whatever its TTL, or `0` for never.";
    "active-expire" = "timer", LIVE, active_expire by choice,
        "How dead keys that nobody reads are found: `timer`, `cycle` or `off`.";
    "active-expire-effort" = "1", LIVE, active_expire_effort by number(1..=10),
        "Raises the cycle's batch and time budget, and lowers its threshold, 1 to 10.";
    "active-expire-keys" = "20", LIVE, active_expire_keys by number(1..=10_000),
        "Keys in one batch of the cycle, 1 to 10,000.";
    "active-expire-threshold" = "10", LIVE, active_expire_threshold by number(0..=100),
        "The percentage of dead keys in a batch above which the cycle goes on.";
    "hz" = "10", LIVE, hz by frequency,
        "Rounds of maintenance a second while the cache is being written, clamped to 1 to 500.";
    "value-alignment" = "0", AT_OPEN, value_alignment by alignment,
        "`16`, `32` or `64` starts every value at a multiple of that. With `0`, a value whose length is a multiple of 2, 4 or 8 is aligned to that.";
    "compression" = "no", AT_OPEN, compression by switch,
        "`yes` compresses cold values before it evicts any. It needs a `maxmemory` of at least `4mb`.";
    "maintenance" = "thread", AT_OPEN, maintenance by choice,
        "`thread`, or `manual` for none: the host then calls the tick function.";
    "name" = "default", AT_OPEN, name by label,
        "What statistics call this cache, in up to 64 bytes.";
    "dashboard" = "off", AT_OPEN, dashboard by choice,
        "Where to serve the live page, `/stats.json` and `/metrics`: an address such as `127.0.0.1:9121`, a bare port for loopback, or `off`.";
    "hash-seed" = "0", AT_OPEN, hash_seed by number(0..=u64::MAX),
        "A fixed seed makes a single-threaded run repeatable. `0` draws a secret one, which untrusted keys need.";
    "dir" = ".", AT_OPEN, dir by path,
        "The directory of `dbfilename` and `appendfilename`.";
    "dbfilename" = "", AT_OPEN, dbfilename by optional_path,
        "A snapshot to load at open, if it exists, and to save at close. Empty for none.";
    "save" = "", AT_OPEN, save by SaveRules::parse => save,
        "Pairs of seconds and changes, such as `3600 1 300 100`: `dbfilename` is saved in the background once both have passed. Empty for never.";
    "appendonly" = "no", AT_OPEN, appendonly by switch,
        "`yes` restores the cache from an append-only log, and records every change there.";
    "appendfilename" = "appendonly.aof", AT_OPEN, appendfilename by path,
        "The log's one file.";
    "appendfsync" = "everysec", LIVE, appendfsync by choice,
        "When the log is synced: `always` before a write returns, `everysec`, or `no`.";
    "appendtimeout" = "5000", LIVE, appendtimeout_ms by number(1..=3_600_000),
        "Milliseconds that a write waits for the log's disk before it fails.";
    "auto-aof-rewrite-percentage" = "100", LIVE, rewrite_percentage by number(0..=i32::MAX as u32),
        "The growth since its last rewrite at which the log is rewritten, or `0` for never.";
    "auto-aof-rewrite-min-size" = "64mb", LIVE, rewrite_min_size by size,
        "A log below this size is not rewritten for growth.";
    "replica" = "no", LIVE, replica by switch,
        "`yes` refuses the cache's own writes, and lets it follow a primary.";
    "repl-backlog-size" = "0", LIVE, backlog_size by backlog_size,
        "How far a replica may fall behind, from `64kb` up. At most a quarter of `maxmemory` is used. `0` is a sixteenth of it, up to `64mb`.";
    "near-timeout" = "1000", AT_OPEN, near_timeout_ms by number(10..=600_000),
        "Milliseconds that opening, a miss or a write of a near cache may take, 10 to 600,000.";
    "near-max-staleness" = "1500", AT_OPEN, near_max_staleness_ms by number(20..=600_000),
        "Milliseconds for which a near cache serves copies after their server last proved to be there, 20 to 600,000.";
    "near-touch-rate" = "2000", AT_OPEN, near_touch_rate by number(0..=100_000),
        "Hot keys a second that a near cache may TOUCH on its servers, so that they are not evicted there, 0 to 100,000.";
    "tls-ca-cert-file" = "", AT_OPEN, tls_ca_cert_file by optional_path,
        "The PEM certificates that a near cache verifies its servers against. Empty for the system's.";
    "tls-cert-file" = "", AT_OPEN, tls_cert_file by optional_path,
        "A near cache's own PEM certificate, for servers that ask for one.";
    "tls-key-file" = "", AT_OPEN, tls_key_file by optional_path,
        "That certificate's private key, as unencrypted PKCS #8 PEM.";
}

fn number<T: FromStr + PartialOrd + Display>(range: RangeInclusive<T>) -> impl Fn(&str) -> Result<T, Refusal> {
    move |text| {
        let allowed = || Refusal::Allowed(message!("a whole number from {} to {}", range.start(), range.end()));
        ungrouped(text)?.parse().ok().filter(|number| range.contains(number)).ok_or_else(allowed)
    }
}

fn choice<T: FromStr<Err = Error>>(text: &str) -> Result<T, Refusal> {
    text.parse().map_err(Refusal::Explained)
}

fn frequency(text: &str) -> Result<u32, Refusal> {
    number(0..=i32::MAX as u32)(text).map(|hz| hz.clamp(1, 500))
}

fn alignment(text: &str) -> Result<usize, Refusal> {
    text.parse().ok().filter(|bytes| matches!(bytes, 0 | 16 | 32 | 64)).ok_or_else(|| "0, 16, 32 or 64".into())
}

fn label(text: &str) -> Result<SharedText, Refusal> {
    let is_allowed = (1..=64).contains(&text.len()) && !text.contains(char::is_control);
    if is_allowed { Ok(SharedText::try_new(text)?) } else { Err("1 to 64 bytes of printable text".into()) }
}

fn switch(text: &str) -> Result<Switch, Refusal> {
    let chosen = [("yes", true), ("no", false)].into_iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    chosen.map(|(_, is_yes)| Switch(is_yes)).ok_or_else(|| "yes or no".into())
}

fn optional_path(text: &str) -> Result<SharedText, Refusal> {
    Ok(SharedText::try_new(text)?)
}

fn path(text: &str) -> Result<SharedText, Refusal> {
    Some(optional_path(text)?).filter(|path| !path.is_empty()).ok_or_else(|| "a path".into())
}

fn backlog_size(text: &str) -> Result<usize, Refusal> {
    let is_allowed = |&bytes: &usize| bytes == 0 || bytes >= SMALLEST_BACKLOG;
    Some(size(text)?).filter(is_allowed).ok_or_else(|| "at least 64kb, or 0 for a share of maxmemory".into())
}

fn memory_limit(text: &str) -> Result<usize, Refusal> {
    let smallest = 1 << 20;
    match size(text)? {
        bytes if bytes == 0 || bytes >= smallest => Ok(bytes),
        _ => Err(Refusal::Allowed(message!("at least {}mb ({smallest} bytes), or 0 for no limit", smallest >> 20))),
    }
}

pub(super) fn names_of_settings() -> impl Display {
    listed(SETTINGS.iter().map(|setting| setting.name))
}

impl Setting {
    pub(super) fn find(name: &str) -> Option<&'static Self> {
        SETTINGS.iter().find(|setting| setting.name.eq_ignore_ascii_case(name.trim()))
    }

    pub(crate) fn named(name: &str) -> Result<&'static Self> {
        Self::find(name).ok_or_else(|| {
            Error::UnknownSetting(if server::has_directive(name.trim()) {
                message!("{name:?} {}", server::EXPLANATION)
            } else {
                message!("unknown setting {name:?}; the settings are {}", names_of_settings())
            })
        })
    }

    pub(crate) fn set(&self, config: &mut Config, value: &str) -> Result<()> {
        (self.read)(config, value.trim()).map_err(|refusal| {
            refusal.into_error(|allowed| message!("{} cannot be {value:?}: it is {allowed}", self.name))
        })
    }

    pub(crate) fn get<'c>(&self, config: &'c Config) -> &'c dyn Display {
        (self.show)(config)
    }
}
