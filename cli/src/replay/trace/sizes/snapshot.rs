//! The sizes of the strings in a snapshot or a log.

use std::path::Path;

use anyhow::Result;
use foldhash::HashMap;
use kvcache::Record;

use super::super::monitor::qualify;
use super::families::Families;
use super::recall::hash_of;

pub struct Snapshot {
    /// By the hash of the key, so that long keys cost no more.
    sizes: HashMap<u64, u64>,
    pub(super) families: Families,
}

impl Snapshot {
    pub fn read(path: &Path) -> Result<Self> {
        let (mut sizes, mut families) = (HashMap::default(), Families::default());
        let mut qualified = Vec::new();
        kvcache::inspect(path, |record| {
            // A key that has expired or was deleted still tells how large its value was.
            let (database, key, size) = match record {
                Record::Entry { database, key, value_len, .. } => (database, key, value_len),
                Record::Set { key, value_len, .. } => (0, key, value_len),
                _ => return,
            };
            qualify(database, key, &mut qualified);
            if sizes.insert(hash_of(&qualified), size).is_none() {
                families.learn(&qualified, size);
            }
        })?;
        Ok(Self { sizes, families })
    }

    pub(super) fn size(&self, key_hash: u64) -> Option<u64> {
        self.sizes.get(&key_hash).copied()
    }
}
