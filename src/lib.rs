//! Redis's expiry and eviction as a library, with `maxmemory` as a hard bound on resident memory.
//!
//! ```
//! use std::time::Duration;
//! use kvcache::Cache;
//!
//! let cache = Cache::builder().maxmemory(256 << 20).build()?;
//! cache.set("user:1", "Ada", Duration::from_secs(3600))?;
//! if let Some(name) = cache.get("user:1")? {
//!     assert_eq!(&*name, b"Ada");
//! }
//! # Ok::<(), kvcache::Error>(())
//! ```
//!
//! Start at [`Cache`]. The library installs no global allocator or signal
//! handler, never prints, and reports a failed allocation as an [`Error`].

// The modules that need `unsafe` allow it for themselves.
#![deny(unsafe_code)]

#[cfg(not(all(any(target_os = "linux", target_os = "macos"), target_pointer_width = "64")))]
compile_error!("kvcache runs on 64-bit Linux and macOS");

// The system, settings, errors and fallible allocation.
mod base;
// The cache itself. It uses only `base`.
mod engine;
// Files, replicas, the near cache, statistics and the dashboard.
mod features;
// The calls that users make, in Rust and in C.
mod cache;
#[cfg(feature = "capi")]
mod ffi;

pub use base::clock::{Clock, ManualClock};
pub use base::config::{ActiveExpire, Maintenance, SETTINGS, Setting, parse_size};
pub use base::error::{Error, RemoteFault, Result};
pub use base::policy::Policy;
#[cfg(feature = "serde")]
pub use cache::Json;
pub use cache::{
    Begun, Builder, Cache, Condition, ExpireIf, Item, Iter, LoadEnd, Loaded, Outcome, PendingLoad, ScanPage, Ttl,
    Update, Value, ValueRef, WeakCache,
};
pub use cache::{CodecError, Decode, Encode, LoadError, Plain, TypedCache};
pub use engine::{
    Breakdown, Cause, CompressionStats, Expiry, JemallocStats, JournalStats, MAX_KEY_LEN, MAX_VALUE_LEN, NearStats,
    Removal, SizeClass, SnapshotStats, jemalloc_report,
};
#[cfg(feature = "dashboard")]
pub use features::dashboard;
pub use features::metrics;
#[cfg(feature = "near")]
pub use features::near::NearCache;
pub use features::persist::{FileLayout, LoadReport, Record, estimated_footprint, inspect};
pub use features::stats::{FIGURES, Figure, Kind, Section, Stats, Unit};
/// jemalloc, for a host that wants it as its global allocator too. The cache does not need that.
#[cfg(feature = "jemallocator")]
pub use tikv_jemallocator::Jemalloc;
