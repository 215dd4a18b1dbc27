//! The figures of a near cache's traffic with its servers.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::engine::Engine;

macro_rules! near_figures {
    ($($field:ident),*) => {
        /// A near cache's traffic. [`FIGURES`](crate::FIGURES) says what each number means, under `near_`.
        #[derive(Clone, Copy, Debug, Default)]
        #[non_exhaustive]
        #[allow(missing_docs)]
        pub struct NearStats {
            /// If not, the rest is zero.
            pub is_enabled: bool,
            $(pub $field: u64,)*
        }

        #[derive(Default)]
        pub(crate) struct NearCounters {
            $(pub(crate) $field: AtomicU64,)*
        }

        impl NearStats {
            pub(super) fn of(engine: &Engine) -> Self {
                let counters = engine.annex.get().and_then(|annex| annex.downcast_ref::<NearCounters>());
                counters.map_or_else(Self::default, |counters| {
                    Self { is_enabled: true, $($field: counters.$field.load(Relaxed),)* }
                })
            }
        }
    };
}

near_figures!(
    fetches,
    shared_fetches,
    unkept_fetches,
    bypassed_reads,
    writes,
    touches,
    round_trips,
    invalidations,
    redirects,
    errors,
    connections,
    lost_connections
);

#[cfg(feature = "near")]
impl NearCounters {
    /// Counters that show in the statistics of `cache`.
    pub(crate) fn attach_to(cache: &crate::Cache) -> std::sync::Arc<Self> {
        let counters = std::sync::Arc::new(Self::default());
        cache.engine.annex.get_or_init(|| counters.clone());
        counters
    }
}

#[cfg(feature = "near")]
pub(crate) fn count(counter: &AtomicU64, events: u64) {
    if events > 0 {
        counter.fetch_add(events, Relaxed);
    }
}
