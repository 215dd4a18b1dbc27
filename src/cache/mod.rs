//! The public API: each command written once, for Rust and for C.

mod builder;
mod durable;
mod edit;
mod glob;
mod iter;
mod load;
mod read;
mod scan;
mod ttl;
mod typed;
mod update;
mod value;
mod write;

use std::fmt;
use std::time::Duration;

pub use builder::Builder;
pub use iter::{Item, Iter};
#[cfg(feature = "capi")]
pub(crate) use load::Sharing;
pub use load::{Begun, LoadEnd, Loaded, PendingLoad};
#[cfg(feature = "near")]
pub(crate) use load::{Joined, Lead};
#[cfg(any(feature = "capi", feature = "near"))]
pub(crate) use read::copy_out;
pub use scan::ScanPage;
pub use ttl::{ExpireIf, Outcome, Ttl};
#[cfg(feature = "serde")]
pub use typed::Json;
pub use typed::{CodecError, Decode, Encode, LoadError, Plain, TypedCache};
pub use update::Update;
pub use value::{Value, ValueRef};
pub use write::Condition;
#[cfg(feature = "capi")]
pub(crate) use write::IGNORE_OLD;

use crate::base::config::Setting;
use crate::base::error::{Error, Result};
use crate::base::fallible::{Arc, Weak, message, try_box, try_to_string};
use crate::base::os::thread::Striped;
use crate::engine::Key;
use crate::engine::{Engine, Maintainer, Origin, Removal};
use crate::features::persist::Files;

/// A cache of byte strings whose resident memory stays within `maxmemory`.
///
/// A `Cache` is a handle: clones share the same entries, and any thread may
/// call any method. Each command is atomic for its key. The cache closes when
/// its last handle is dropped.
///
/// ```
/// use std::time::Duration;
///
/// let cache = kvcache::Cache::open("maxmemory 256mb")?;
/// cache.set("greeting", "hello", Duration::from_secs(60))?;
/// assert_eq!(cache.get("greeting")?.as_deref(), Some(&b"hello"[..]));
/// # Ok::<(), kvcache::Error>(())
/// ```
#[derive(Clone)]
pub struct Cache {
    /// Also reachable through `owner`; kept here to spare every call a load.
    pub(crate) engine: Arc<Engine>,
    owner: Arc<Owner>,
}

/// Closes the cache when the last handle goes. The engine lives on while [`Value`]s do.
struct Owner {
    engine: Arc<Engine>,
    anchors: Striped<Arc<value::Anchor>>,
    maintainer: Option<Maintainer>,
    files: Option<Files>,
    #[cfg(feature = "dashboard")]
    listing: Option<crate::features::dashboard::Listing>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        #[cfg(feature = "dashboard")]
        drop(self.listing.take());
        if self.engine.check_process().is_err() {
            // A forked child has neither the thread nor trustworthy locks.
            return std::mem::forget((self.engine.clone(), self.maintainer.take()));
        }
        if let Some(maintainer) = self.maintainer.take() {
            maintainer.stop(&self.engine);
        }
        drop(self.files.take());
        self.engine.close();
    }
}

/// A handle that does not keep the cache open, for a listener or a thread to hold.
#[derive(Clone, Debug)]
pub struct WeakCache(Weak<Owner>);

impl WeakCache {
    /// The cache, unless it has closed.
    pub fn upgrade(&self) -> Option<Cache> {
        self.0.upgrade().map(|owner| Cache { engine: owner.engine.clone(), owner })
    }
}

impl Cache {
    /// Opens a cache from settings in redis.conf syntax, such as `"maxmemory 1gb; maxmemory-policy allkeys-lfu"`.
    /// The empty text gives the defaults.
    pub fn open(config: &str) -> Result<Self> {
        Self::builder().config(config).build()
    }

    /// Starts from the default settings.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// A handle that does not keep the cache open.
    pub fn downgrade(&self) -> WeakCache {
        WeakCache(Arc::downgrade(&self.owner))
    }

    /// CONFIG SET. Resident memory follows a lower `maxmemory` in small steps, while calls go on.
    pub fn config_set(&self, name: &str, value: &str) -> Result<()> {
        let setting = Setting::named(name)?;
        if !setting.is_live {
            return Err(Error::InvalidSetting(message!("{} can only be set when the cache is opened", setting.name)));
        }
        self.engine.reconfigure(|config| setting.set(config, value))
    }

    /// CONFIG GET. Sizes come back in bytes.
    pub fn config_get(&self, name: &str) -> Result<String> {
        self.engine.check_process()?;
        try_to_string(Setting::named(name)?.get(&self.engine.config()))
    }

    /// Does background work for about `budget`: expiry, compaction, purging, and shrinking to a lower limit.
    ///
    /// Returns how soon to call it again, which is zero if work is left. It is for
    /// [`Maintenance::Manual`](crate::Maintenance::Manual); the limit holds whether or not it is called.
    pub fn tick(&self, budget: Duration) -> Result<Duration> {
        self.engine.tick(budget)
    }

    /// Has `listener` told of every entry that leaves from now on. A cache can be given one listener.
    ///
    /// It runs with no lock held and may call the cache, through a [`WeakCache`]. It runs on the
    /// thread whose write or tick removed the entry, before that call returns, and so possibly on
    /// several at once; never within a read, unless that has to make room for a compressed value.
    /// A slow listener slows those calls, and the entry's memory counts until it returns.
    /// Closing the cache reports nothing.
    pub fn on_removal(&self, listener: impl Fn(&Removal<'_>) + Send + Sync + 'static) -> Result<()> {
        let is_installed = self.engine.listen(try_box(listener)?);
        is_installed.then_some(()).ok_or(Error::InvalidArgument("the cache has a removal listener already"))
    }

    /// DBSIZE: the number of keys, counting expired ones that have not been removed yet.
    pub fn len(&self) -> usize {
        self.engine.len()
    }

    /// Whether [`len`](Self::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// FLUSHALL. Every key is gone at once; the memory comes back in small steps.
    pub fn flush(&self) -> Result<()> {
        self.engine.flush(Origin::Command)
    }

    /// Checks that the index, the heap, the timers and the counters agree, and otherwise says what is wrong.
    ///
    /// It is for tests: writers wait while it looks at every entry. An error is a bug in this library.
    pub fn validate(&self) -> Result<(), &'static str> {
        self.engine.validate()
    }

    #[inline(always)]
    pub(crate) fn key<'k>(&self, bytes: &'k [u8]) -> Result<Key<'k>> {
        self.engine.key(bytes)
    }

    pub(crate) fn files(&self) -> &Files {
        self.owner.files.as_ref().expect("a cache that has opened has its files")
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("keys", &self.len()).finish_non_exhaustive()
    }
}
