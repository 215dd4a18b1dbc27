//! What a cache that evicts may hold: each key's last value, and when that has to be gone.

use std::collections::BTreeMap;

/// By how much an idle key may outlive its time, in milliseconds.
const IDLE_SLACK: u64 = 10;

struct Entry {
    value: Vec<u8>,
    deadline: u64,
    used: u64,
}

/// Times are in milliseconds. A setting of 0 is off.
#[derive(Default)]
pub struct Model {
    pub now: u64,
    pub default_ttl: u64,
    pub time_to_idle: u64,
    entries: BTreeMap<String, Entry>,
    /// The keys with a load under way, and whether it may still store its value.
    pub loads: BTreeMap<String, bool>,
}

impl Model {
    pub fn set(&mut self, key: &str, value: Vec<u8>, ttl: Option<u64>) {
        let ttl = ttl.or(Some(self.default_ttl).filter(|&ttl| ttl > 0));
        let deadline = ttl.map_or(u64::MAX, |ttl| self.now + ttl);
        self.delete(key);
        self.entries.insert(key.into(), Entry { value, deadline, used: self.now });
    }

    /// `len` is the new length that the cache gave, which shows whether it still had the key.
    pub fn append(&mut self, key: &str, tail: &[u8], len: usize) {
        if len == tail.len() {
            return self.set(key, tail.to_vec(), None);
        }
        self.spoil_loads(|loading| loading == key);
        let entry = self.entries.get_mut(key).expect("a deleted key was appended to");
        entry.value.extend(tail);
        entry.used = self.now;
        assert!(len == entry.value.len() && self.now <= entry.deadline);
    }

    pub fn delete(&mut self, key: &str) {
        self.spoil_loads(|loading| loading == key);
        self.entries.remove(key);
    }

    pub fn delete_prefix(&mut self, prefix: &str) {
        self.spoil_loads(|loading| loading.starts_with(prefix));
        self.entries.retain(|key, _| !key.starts_with(prefix));
    }

    fn spoil_loads(&mut self, is_changed: impl Fn(&str) -> bool) {
        self.loads.iter_mut().for_each(|(key, may_store)| *may_store &= !is_changed(key));
    }

    pub fn last_value(&self, key: &str) -> Option<&[u8]> {
        self.entries.get(key).map(|entry| &entry.value[..])
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.entries.keys()
    }

    /// Checks what a read has found. A live key may be missing only from a cache that `has_evicted`.
    #[track_caller]
    pub fn check(&self, key: &str, found: Option<&[u8]>, has_evicted: impl FnOnce() -> bool) {
        let is_live = |entry: &&Entry, slack| {
            self.now <= entry.deadline && (self.time_to_idle == 0 || self.now < entry.used + self.time_to_idle + slack)
        };
        let entry = self.entries.get(key);
        if let Some(found) = found {
            let entry = entry.filter(|entry| is_live(entry, IDLE_SLACK + 1));
            assert!(entry.is_some_and(|entry| entry.value == found), "{key} is dead, or has the wrong value");
        } else if entry.is_some_and(|entry| is_live(&entry, 0)) {
            assert!(has_evicted(), "{key} is lost");
        }
    }

    pub fn note_use(&mut self, key: &str) {
        self.entries.get_mut(key).unwrap().used = self.now;
    }
}
