//! The figures of scheduled snapshots.

/// How the `save` setting's snapshots are going. All zero without it. [`FIGURES`](crate::FIGURES) says what each
/// number means, under `rdb_`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct SnapshotStats {
    pub changes_since_last_save: u64,
    pub is_saving: bool,
    pub saves: u64,
    pub failed_saves: u64,
    pub has_last_save_failed: bool,
    pub last_save_time: u64,
}
