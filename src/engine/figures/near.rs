//! The figures of a near cache's traffic with its servers.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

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

        impl NearCounters {
            pub(super) fn read(&self) -> NearStats {
                NearStats { is_enabled: true, $($field: self.$field.load(Relaxed),)* }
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
impl crate::engine::Engine {
    /// Counters that show in this cache's statistics.
    pub(crate) fn near_counters(&self) -> std::sync::Arc<NearCounters> {
        self.near_counters.get_or_init(Default::default).clone()
    }
}

#[cfg(feature = "near")]
pub(crate) fn count(counter: &AtomicU64, events: u64) {
    if events > 0 {
        counter.fetch_add(events, Relaxed);
    }
}
