//! Settings: one table behind the configuration text, `config_set`, the builder and the manual.

mod apply;
mod listen;
mod save;
mod server;
mod size;
mod table;
mod text;

pub(crate) use save::SaveRules;
pub use size::parse_size;
pub use table::{SETTINGS, Setting};

use crate::base::choices::named_choices;
use crate::base::error::Result;
use crate::base::fallible::SharedText;
use crate::base::policy::Policy;

named_choices! {
    /// How dead keys that nobody reads are found. Reads never return one, whatever this says.
    #[derive(Default)]
    pub enum ActiveExpire for "active-expire" {
        /// Keys go when they are due.
        #[default]
        Timer = "timer",
        /// Redis's sampled pass, `hz` times a second.
        Cycle = "cycle",
        /// Dead keys stay until they are met, or their room is needed.
        Off = "off",
    }
}

named_choices! {
    /// Who does the cache's background work.
    #[derive(Default)]
    pub enum Maintenance for "maintenance" {
        /// One thread of the cache's own.
        #[default]
        Thread = "thread",
        /// The host, by calling [`Cache::tick`](crate::Cache::tick).
        Manual = "manual",
    }
}

named_choices! {
    /// When the log is synced to the disk.
    #[derive(Default)]
    pub enum AppendFsync for "appendfsync" {
        /// Before a write returns. Writes that wait at the same time share a sync.
        Always = "always",
        /// Every second.
        #[default]
        EverySec = "everysec",
        /// When the kernel sees fit, and on closing.
        No = "no",
    }
}

/// A setting that is `yes` or `no`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Switch(bool);

impl Switch {
    pub(crate) fn is_yes(self) -> bool {
        self.0
    }
}

impl std::fmt::Display for Switch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(if self.0 { "yes" } else { "no" })
    }
}

/// The value of every setting.
#[derive(Clone, Default)]
pub(crate) struct Config {
    pub(crate) name: SharedText,
    pub(crate) value_alignment: usize,
    pub(crate) compression: Switch,
    /// 0 is no limit, here and in `maxkeys`.
    pub(crate) maxmemory: usize,
    pub(crate) maxkeys: usize,
    pub(crate) policy: Policy,
    pub(crate) samples: u8,
    pub(crate) eviction_pool: u8,
    pub(crate) lfu_log_factor: u32,
    pub(crate) lfu_decay_minutes: u32,
    pub(crate) active_expire: ActiveExpire,
    pub(crate) active_expire_effort: u32,
    pub(crate) active_expire_keys: u32,
    pub(crate) active_expire_threshold: u32,
    /// 0 is none, here and in `time_to_idle_ms`.
    pub(crate) default_ttl_ms: u64,
    pub(crate) time_to_idle_ms: u64,
    pub(crate) hz: u32,
    pub(crate) maintenance: Maintenance,
    pub(crate) hash_seed: u64,
    pub(crate) dir: SharedText,
    pub(crate) dbfilename: SharedText,
    pub(crate) save: SaveRules,
    pub(crate) appendonly: Switch,
    pub(crate) appendfilename: SharedText,
    pub(crate) appendfsync: AppendFsync,
    pub(crate) appendtimeout_ms: u32,
    pub(crate) rewrite_percentage: u32,
    pub(crate) rewrite_min_size: usize,
    pub(crate) replica: Switch,
    pub(crate) backlog_size: usize,
    pub(crate) dashboard: listen::Listen,
    pub(crate) near_timeout_ms: u64,
    pub(crate) near_max_staleness_ms: u64,
    pub(crate) near_touch_rate: u64,
    pub(crate) tls_ca_cert_file: SharedText,
    pub(crate) tls_cert_file: SharedText,
    pub(crate) tls_key_file: SharedText,
}

impl Config {
    /// The defaults that the table states.
    pub(crate) fn new() -> Result<Self> {
        let mut config = Self::default();
        SETTINGS.iter().try_for_each(|setting| setting.set(&mut config, setting.default))?;
        Ok(config)
    }
}

#[cfg(test)]
mod tests;
