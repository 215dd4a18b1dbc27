//! Opening a cache.

use std::fmt::Display;
use std::time::Duration;

use super::{Cache, Owner};
use crate::base::clock::{Clock, whole_ms};
use crate::base::config::{ActiveExpire, Config, Maintenance, Setting};
use crate::base::error::Result;
use crate::base::fallible::{Arc, try_box, try_to_string};
use crate::base::policy::Policy;
use crate::engine::{Engine, Log, Maintainer};
use crate::features::persist::Files;

/// Settings for a new [`Cache`]. The first bad one is reported by [`build`](Self::build).
///
/// ```
/// use kvcache::{Cache, Policy};
///
/// let cache = Cache::builder().maxmemory(1 << 30).policy(Policy::AllKeysLfu).set("lfu-decay-time", 5).build()?;
/// assert_eq!(cache.config_get("maxmemory")?, "1073741824");
/// # Ok::<(), kvcache::Error>(())
/// ```
#[must_use]
pub struct Builder {
    pub(crate) config: Result<Config>,
    pub(crate) clock: Option<Box<dyn Clock>>,
    log: Option<Log>,
}

impl Builder {
    pub(super) fn new() -> Self {
        Self { config: Config::new(), clock: None, log: None }
    }

    fn change(mut self, change: impl FnOnce(&mut Config) -> Result<()>) -> Self {
        self.config = self.config.and_then(|mut config| change(&mut config).map(|()| config));
        self
    }

    /// Applies settings in redis.conf syntax: `name value`, separated by new lines or `;`.
    pub fn config(self, text: &str) -> Self {
        self.change(|config| config.apply(text))
    }

    /// Sets any of the [`SETTINGS`](crate::SETTINGS) by name.
    pub fn set(self, name: &str, value: impl Display) -> Self {
        self.change(|config| Setting::named(name)?.set(config, &try_to_string(value)?))
    }

    /// The bound on resident memory: at least 1 MiB, or 0 for none. The default is 64 MiB.
    pub fn maxmemory(self, bytes: usize) -> Self {
        self.set("maxmemory", bytes)
    }

    /// An exact bound on the number of entries, or 0 for none.
    pub fn maxkeys(self, keys: usize) -> Self {
        self.set("maxkeys", keys)
    }

    /// What goes when a write needs room.
    pub fn policy(self, policy: Policy) -> Self {
        self.set("maxmemory-policy", policy)
    }

    /// The TTL of keys that are stored without one. Zero, the default, gives them none.
    pub fn default_ttl(self, ttl: Duration) -> Self {
        self.set("default-ttl", whole_ms(ttl))
    }

    /// A key expires after this long without a read or a write, whatever its TTL. Zero, the default, is never.
    pub fn time_to_idle(self, time: Duration) -> Self {
        self.set("time-to-idle", whole_ms(time))
    }

    /// How dead keys that nobody reads are found.
    pub fn active_expire(self, mode: ActiveExpire) -> Self {
        self.set("active-expire", mode)
    }

    /// Who does the background work.
    pub fn maintenance(self, maintenance: Maintenance) -> Self {
        self.set("maintenance", maintenance)
    }

    /// Replaces the system's clocks.
    pub fn clock(self, clock: impl Clock) -> Self {
        match try_box(clock) {
            Ok(clock) => Self { clock: Some(clock), ..self },
            Err(error) => self.change(|_| Err(error)),
        }
    }

    /// Receives failures that have no caller to return to. The library itself never prints.
    pub fn log(self, log: impl Fn(&str) + Send + Sync + 'static) -> Self {
        match try_box(log) {
            Ok(log) => Self { log: Some(log), ..self },
            Err(error) => self.change(|_| Err(error)),
        }
    }

    /// Opens the cache.
    pub fn build(self) -> Result<Cache> {
        Cache::around(Engine::new(self.config?, self.clock, self.log)?)
    }
}

impl Cache {
    pub(crate) fn around(engine: Engine) -> Result<Self> {
        let has_thread = engine.config().maintenance == Maintenance::Thread;
        let engine = Arc::try_new(engine)?;
        // The owner comes first, so that a failure below frees the entries that were loaded until then.
        let mut owner = Owner {
            engine: engine.clone(),
            anchors: super::value::anchors(&engine)?,
            maintainer: None,
            files: None,
            #[cfg(feature = "dashboard")]
            listing: crate::features::dashboard::Listing::open(&engine)?,
        };
        owner.files = Some(Files::open(&engine)?);
        owner.maintainer = has_thread.then(|| Maintainer::start(&engine)).transpose()?;
        Ok(Self { owner: Arc::try_new(owner)?, engine })
    }
}
