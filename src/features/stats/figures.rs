//! Each figure's name and meaning, defined once for every output.

use super::Stats;
use crate::base::error::{Error, Result};
use crate::base::fallible::message;

/// The description of one statistic.
#[non_exhaustive]
pub struct Figure {
    /// Redis's name for it, where INFO has one.
    pub name: &'static str,
    /// What it is about.
    pub section: Section,
    /// Whether it only ever rises.
    pub kind: Kind,
    /// What it is measured in.
    pub unit: Unit,
    /// What it means.
    pub help: &'static str,
    read: fn(&Stats) -> u64,
}

impl Figure {
    pub(crate) fn named(name: &str) -> Result<&'static Self> {
        let figure = FIGURES.iter().find(|figure| figure.name.eq_ignore_ascii_case(name));
        figure.ok_or_else(|| Error::UnknownStatistic(message!("{name}")))
    }

    /// This figure in a snapshot.
    pub fn value(&self, stats: &Stats) -> u64 {
        (self.read)(stats)
    }
}

/// What a [`Figure`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Section {
    /// Totals of memory.
    Memory,
    /// The parts of `used_memory_rss`.
    Breakdown,
    /// jemalloc's own figures for the cache's arena.
    Jemalloc,
    /// Calls and background work.
    Stats,
    /// Loading missing keys from their source.
    Loads,
    /// Compressing cold values.
    Compression,
    /// The append-only log.
    Persistence,
    /// Feeding replicas, and following a primary.
    Replication,
    /// A near cache's traffic with its servers.
    Near,
    /// The keys.
    Keyspace,
}

/// How a [`Figure`] moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It counts up from when the cache opened.
    Counter,
    /// It rises and falls.
    Gauge,
}

/// What a [`Figure`] is measured in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// Keys, calls or events.
    Count,
    /// Bytes.
    Bytes,
    /// Milliseconds.
    Milliseconds,
}

macro_rules! figures {
    ($stats:ident: $($section:ident { $($name:literal $kind:ident $unit:ident = $value:expr, $help:literal;)* })*) => {
        /// Every statistic.
        pub static FIGURES: &[Figure] = &[$($(Figure {
            name: $name,
            section: Section::$section,
            kind: Kind::$kind,
            unit: Unit::$unit,
            help: $help,
            read: |$stats| $value,
        },)*)*];
    };
}

figures! {
    s:
    Memory {
        "used_memory" Gauge Bytes = s.used_memory, "Bytes allocated: entries, index, policy state and buffers.";
        "used_memory_peak" Gauge Bytes = s.used_memory_peak, "The most that used_memory has been seen to be.";
        "used_memory_rss" Gauge Bytes = s.used_memory_rss, "Bytes that the cache has made resident: what maxmemory bounds.";
        "used_memory_rss_peak" Gauge Bytes = s.used_memory_rss_peak, "The most that used_memory_rss has been seen to be.";
        "used_memory_dataset" Gauge Bytes = s.breakdown.payload, "Bytes of keys and values.";
        "used_memory_overhead" Gauge Bytes = s.used_memory.saturating_sub(s.breakdown.payload), "The rest of used_memory.";
        "maxmemory" Gauge Bytes = s.maxmemory, "The bound on resident memory, or 0 for none.";
        "maxmemory_room" Gauge Bytes = s.maxmemory_room, "Bytes of entries that can be added before maxmemory makes the cache evict or refuse, or 0 without it.";
        "held_values" Gauge Count = s.held_values, "Entries that callers hold as owned values.";
    }
    Breakdown {
        "mem_payload" Gauge Bytes = s.breakdown.payload, "Keys and values, compressed ones at their compressed size.";
        "mem_headers" Gauge Bytes = s.breakdown.headers, "The 16-byte header of each entry.";
        "mem_rounding" Gauge Bytes = s.breakdown.rounding, "Entries rounded up to 8 bytes or the value-alignment, and large ones to whole pages.";
        "mem_index" Gauge Bytes = s.breakdown.index, "The hash index and its expiry timers.";
        "mem_policy" Gauge Bytes = s.breakdown.policy, "The adaptive policy's memory of evicted keys.";
        "mem_slab_slack" Gauge Bytes = s.breakdown.slab_slack, "Holes between the entries in segments, the blocks of memory that small entries are packed into.";
        "mem_dirty" Gauge Bytes = s.breakdown.dirty, "Free pages that are kept for reuse, and have yet to go back to the kernel.";
        "mem_metadata" Gauge Bytes = s.breakdown.metadata, "The allocator's metadata and address maps.";
        "mem_held" Gauge Bytes = s.breakdown.held, "Removed entries that callers still hold.";
        "mem_buffers" Gauge Bytes = s.breakdown.buffers, "Per-thread state, log buffers, and compression's dictionaries and working memory.";
    }
    Jemalloc {
        "allocator_allocated" Gauge Bytes = s.jemalloc.allocated, "Bytes in segments and large entries.";
        "allocator_active" Gauge Bytes = s.jemalloc.active, "Bytes in the pages of those.";
        "allocator_dirty" Gauge Bytes = s.jemalloc.dirty, "Bytes in free pages that are still resident.";
        "allocator_resident" Gauge Bytes = s.jemalloc.resident, "Active, dirty and metadata pages together.";
        "allocator_metadata" Gauge Bytes = s.jemalloc.metadata, "Bytes of the arena's metadata.";
        "allocator_mapped" Gauge Bytes = s.jemalloc.mapped, "Bytes of address space in use.";
        "allocator_retained" Gauge Bytes = s.jemalloc.retained, "Address space kept for later. It takes no memory.";
    }
    Stats {
        "keyspace_hits" Counter Count = s.keyspace_hits, "Lookups that found their key.";
        "keyspace_misses" Counter Count = s.keyspace_misses, "Lookups that did not.";
        "writes" Counter Count = s.writes, "Values stored, other than by restoring a file.";
        "deletes" Counter Count = s.deletes, "Keys deleted or renamed.";
        "restored_changes" Counter Count = s.restored_changes, "Keys stored or deleted by loading a snapshot or replaying the log.";
        "rejected_writes" Counter Count = s.rejected_writes, "Writes refused for lack of room.";
        "evicted_keys" Counter Count = s.evicted_keys, "Live keys removed to make room.";
        "expired_keys" Counter Count = s.expired_keys, "Keys removed after their deadline.";
        "expired_keys_active" Counter Count = s.expired_keys_active, "Those of them that maintenance found.";
        "expire_lag_ms" Gauge Milliseconds = s.expire_lag_ms, "How overdue the latest key was in the last round of active expiry.";
        "expired_time_cap_reached_count" Counter Count = s.expired_time_cap_reached_count, "Expiry cycles that ran out of time.";
        "expire_cycle_cpu_milliseconds" Counter Milliseconds = s.expire_cycle_cpu_milliseconds, "Time spent on active expiry.";
        "total_eviction_exceeded_time" Counter Milliseconds = s.total_eviction_exceeded_time, "Time spent above a lowered maxmemory.";
        "current_eviction_exceeded_time" Gauge Milliseconds = s.current_eviction_exceeded_time, "How long memory has now been above a lowered maxmemory.";
        "compaction_passes" Counter Count = s.compaction_passes, "Segments that compaction has begun to empty.";
        "compacted_keys" Counter Count = s.compacted_keys, "Entries moved, to join holes or to empty a segment.";
        "compacted_bytes" Counter Bytes = s.compacted_bytes, "The bytes of those entries.";
    }
    Loads {
        "loads" Counter Count = s.loads, "Loads of a missing or stale key that have begun.";
        "load_failures" Counter Count = s.load_failures, "Those of them that failed.";
        "load_time_ms" Counter Milliseconds = s.load_time_ms, "Time taken by the loads that have ended.";
        "stale_answers" Counter Count = s.stale_answers, "Calls of get-or-load that were given a value past its TTL.";
        "not_found_answers" Counter Count = s.not_found_answers, "Calls of get-or-load that a remembered absence answered.";
    }
    Compression {
        "compressed_keys" Gauge Count = s.compression.keys, "Keys whose values are compressed.";
        "compressed_keys_perc" Gauge Count = (100 * s.compression.keys / s.keys.max(1)).min(100), "Their percentage of all keys.";
        "compressed_bytes" Gauge Bytes = s.compression.stored_bytes, "What those values take.";
        "compression_saved_bytes" Gauge Bytes = s.compression.saved_bytes(), "How much more they took as they were written.";
        "compression_ratio_perc" Gauge Count = 100 * s.compression.original_bytes / s.compression.stored_bytes.max(1), "Their original size as a percentage of what they take: 300 is threefold.";
        "compression_dictionaries" Gauge Count = s.compression.dictionaries, "Dictionaries in use, of at most 8.";
        "compressions" Counter Count = s.compression.compressions, "Attempts to compress a value.";
        "decompressions" Counter Count = s.compression.decompressions, "Reads of a compressed value.";
        "expansions" Counter Count = s.compression.expansions, "Compressed values that reads have made plain again.";
        "compression_time_ms" Counter Milliseconds = s.compression.compression_time_ms, "Time spent compressing, and training dictionaries.";
        "decompression_time_ms" Counter Milliseconds = s.compression.decompression_time_ms, "Time spent reading compressed values.";
    }
    Persistence {
        "aof_enabled" Gauge Count = s.journal.aof_enabled.into(), "1 if the cache has a log.";
        "aof_refusing_writes" Gauge Count = s.journal.aof_refusing_writes.into(), "1 while the log's disk is full, failing or stalled.";
        "aof_current_size" Gauge Bytes = s.journal.aof_current_size, "The size of the log.";
        "aof_base_size" Gauge Bytes = s.journal.aof_base_size, "The size that the log's growth is measured from.";
        "aof_buffer_length" Gauge Bytes = s.journal.aof_buffer_length, "Bytes of records that have yet to be written.";
        "aof_dropped_tail" Gauge Bytes = s.journal.aof_dropped_tail, "Bytes of a torn tail that opening the log dropped.";
        "aof_rewrite_in_progress" Gauge Count = s.journal.aof_rewrite_in_progress.into(), "1 while the log is being rewritten.";
        "aof_rewrites" Counter Count = s.journal.aof_rewrites, "Rewrites of the log that succeeded.";
        "aof_failed_rewrites" Counter Count = s.journal.aof_failed_rewrites, "Rewrites of the log that failed.";
        "rdb_changes_since_last_save" Gauge Count = s.snapshots.changes_since_last_save, "Changes that the scheduled snapshot lacks. Like the other rdb figures, it is 0 without the save setting.";
        "rdb_bgsave_in_progress" Gauge Count = s.snapshots.is_saving.into(), "1 while the scheduled snapshot is being saved.";
        "rdb_saves" Counter Count = s.snapshots.saves, "Saves of the scheduled snapshot that succeeded.";
        "rdb_failed_saves" Counter Count = s.snapshots.failed_saves, "Saves of the scheduled snapshot that failed.";
        "rdb_last_bgsave_failed" Gauge Count = s.snapshots.has_last_save_failed.into(), "1 if the last of those saves failed.";
        "rdb_last_save_time" Gauge Count = s.snapshots.last_save_time, "The Unix time, in seconds, of the last of them that succeeded, or 0.";
    }
    Replication {
        "is_replica" Gauge Count = s.is_replica.into(), "1 if the cache is a replica.";
        "connected_slaves" Gauge Count = s.journal.connected_replicas, "Feeds that the cache is giving.";
        "master_repl_offset" Counter Bytes = s.journal.primary_offset, "Bytes of changes that the cache has had for its feeds.";
        "repl_backlog_size" Gauge Bytes = s.journal.backlog_size, "The size of the backlog, which exists only while there is a feed.";
        "repl_backlog_overruns" Counter Count = s.journal.backlog_overruns, "Feeds that ended because their replica fell behind.";
        "master_link_up" Gauge Count = s.journal.link_is_up.into(), "1 while this replica has all of its primary's snapshot, and follows its changes.";
        "slave_repl_offset" Gauge Bytes = s.journal.replica_offset, "The primary's master_repl_offset that this replica has reached.";
    }
    Near {
        "near_enabled" Gauge Count = s.near.is_enabled.into(), "1 if this is a near cache.";
        "near_fetches" Counter Count = s.near.fetches, "Keys read from a server, found or not.";
        "near_shared_fetches" Counter Count = s.near.shared_fetches, "Misses that another thread's fetch answered.";
        "near_unkept_fetches" Counter Count = s.near.unkept_fetches, "Answers that were not kept: overtaken by a change, in a moving slot, or without room.";
        "near_bypassed_reads" Counter Count = s.near.bypassed_reads, "Reads that passed over the copies, for which no server was vouching.";
        "near_writes" Counter Count = s.near.writes, "Writes that a server confirmed.";
        "near_touches" Counter Count = s.near.touches, "Hot keys that a server was told of, so that it does not evict them.";
        "near_round_trips" Counter Count = s.near.round_trips, "Pipelines of fetches or writes that were sent.";
        "near_invalidations" Counter Count = s.near.invalidations, "Keys that a server reported as changed.";
        "near_redirects" Counter Count = s.near.redirects, "Requests that a cluster sent on to another node.";
        "near_errors" Counter Count = s.near.errors, "Misses and writes that failed.";
        "near_lost_connections" Counter Count = s.near.lost_connections, "Connections that broke or went silent, and took their copies with them.";
        "near_connections" Gauge Count = s.near.connections, "Servers that the near cache is connected to.";
    }
    Keyspace {
        "keys" Gauge Count = s.keys, "Keys, counting expired ones that have not been removed yet.";
        "expires" Gauge Count = s.expires, "Keys with a TTL.";
        "maxkeys" Gauge Count = s.maxkeys, "The bound on keys, or 0 for none.";
        "avg_ttl" Gauge Milliseconds = s.avg_ttl, "The mean time left among a sample of keys with a TTL.";
    }
}
