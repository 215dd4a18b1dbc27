//! The text of Redis's INFO.

use std::fmt::{self, Display};

use super::{FIGURES, Section, Stats};

pub(super) struct Info<'a>(pub(super) &'a Stats);

impl Display for Info<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stats = self.0;
        let figures = |f: &mut fmt::Formatter<'_>, sections: &[Section]| {
            let mut figures = FIGURES.iter().filter(|figure| sections.contains(&figure.section));
            figures.try_for_each(|figure| write!(f, "{}:{}\r\n", figure.name, figure.value(stats)))
        };
        write!(f, "# Server\r\nkvcache_version:{}\r\nname:{}\r\n", env!("CARGO_PKG_VERSION"), stats.name)?;

        write!(f, "\r\n# Memory\r\n")?;
        figures(f, &[Section::Memory, Section::Breakdown, Section::Jemalloc])?;
        write!(f, "used_memory_human:{}\r\n", Human(stats.used_memory))?;
        write!(f, "used_memory_rss_human:{}\r\n", Human(stats.used_memory_rss))?;
        write!(f, "maxmemory_human:{}\r\n", Human(stats.maxmemory))?;
        write!(f, "maxmemory_policy:{}\r\n", stats.policy)?;
        write!(f, "mem_fragmentation_ratio:{:.2}\r\n", stats.used_memory_rss as f64 / stats.used_memory.max(1) as f64)?;

        write!(f, "\r\n# Persistence\r\n")?;
        figures(f, &[Section::Persistence])?;
        write!(f, "rdb_last_bgsave_status:{}\r\n", if stats.snapshots.has_last_save_failed { "err" } else { "ok" })?;

        write!(f, "\r\n# Replication\r\nrole:{}\r\n", if stats.is_replica { "slave" } else { "master" })?;
        figures(f, &[Section::Replication])?;

        write!(f, "\r\n# Near\r\n")?;
        figures(f, &[Section::Near])?;

        write!(f, "\r\n# Compression\r\n")?;
        figures(f, &[Section::Compression])?;

        write!(f, "\r\n# Stats\r\n")?;
        figures(f, &[Section::Stats, Section::Loads])?;
        write!(f, "expired_stale_perc:{:.2}\r\n", stats.expired_stale_perc)?;

        write!(f, "\r\n# Keyspace\r\n")?;
        figures(f, &[Section::Keyspace])?;
        write!(f, "db0:keys={},expires={},avg_ttl={}\r\n", stats.keys, stats.expires, stats.avg_ttl)
    }
}

/// Bytes as Redis shows them: `64.00M`.
struct Human(u64);

impl Display for Human {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.max(1).ilog(1024).min(5) {
            0 => write!(f, "{}B", self.0),
            power => write!(
                f,
                "{:.2}{}",
                self.0 as f64 / 1024_f64.powi(power as i32),
                ["K", "M", "G", "T", "P"][power as usize - 1]
            ),
        }
    }
}
