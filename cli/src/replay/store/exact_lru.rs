//! The reference: LRU with a true recency list, in which a key's space is free
//! the moment it expires. It stores no values, and its own lists cost it nothing.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::BuildHasher;
use std::time::Duration;

use anyhow::{Context, Result};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use kvcache::Ttl;
use smallvec::SmallVec;

use super::{Store, entry_bytes};
use crate::replay::capacity::Capacity;

/// The node that closes the ring: the newest entry is `older` than it, and the oldest `newer`.
const ANCHOR: u32 = 0;
const NEVER: u64 = u64::MAX;

struct Node {
    /// Inline when short, which saves most hits a cache miss.
    key: SmallVec<[u8; 24]>,
    weight: u64,
    /// `NEVER` also in a free node.
    deadline_ms: u64,
    /// When the node is next looked at, no later than its deadline. An alarm outlives
    /// its entry and serves the next, so most writes leave the heap alone.
    alarm_ms: u64,
    newer: u32,
    older: u32,
}

impl Node {
    const UNUSED: Self = Self {
        key: SmallVec::new_const(),
        alarm_ms: NEVER,
        weight: 0,
        deadline_ms: NEVER,
        newer: ANCHOR,
        older: ANCHOR,
    };
}

pub struct ExactLru {
    capacity: Capacity,
    weight: u64,
    nodes: Vec<Node>,
    free: Vec<u32>,
    index: HashTable<u32>,
    hasher: RandomState,
    /// Times and nodes, soonest first.
    alarms: BinaryHeap<Reverse<(u64, u32)>>,
    now_ms: u64,
    evicted: u64,
}

impl ExactLru {
    pub fn new(capacity: Capacity) -> Self {
        Self {
            capacity,
            weight: 0,
            nodes: vec![Node::UNUSED],
            free: Vec::new(),
            index: HashTable::new(),
            hasher: RandomState::default(),
            alarms: BinaryHeap::new(),
            now_ms: 0,
            evicted: 0,
        }
    }

    fn node(&mut self, id: u32) -> &mut Node {
        &mut self.nodes[id as usize]
    }

    fn find(&self, key: &[u8]) -> Option<u32> {
        self.index.find(self.hasher.hash_one(key), |&id| *self.nodes[id as usize].key == *key).copied()
    }

    fn unlink(&mut self, id: u32) {
        let Node { newer, older, .. } = *self.node(id);
        self.node(newer).older = older;
        self.node(older).newer = newer;
    }

    fn link_as_newest(&mut self, id: u32) {
        let newest = self.node(ANCHOR).older;
        (self.node(id).newer, self.node(id).older) = (ANCHOR, newest);
        self.node(newest).newer = id;
        self.node(ANCHOR).older = id;
    }

    fn touch(&mut self, key: &[u8]) -> Option<u32> {
        let id = self.find(key)?;
        self.unlink(id);
        self.link_as_newest(id);
        Some(id)
    }

    /// Adds `key` as the newest entry, with no weight yet.
    fn insert(&mut self, key: &[u8]) -> Result<u32> {
        let id = match self.free.pop() {
            Some(id) => id,
            None => {
                self.nodes.push(Node::UNUSED);
                u32::try_from(self.nodes.len() - 1).context("too many entries")?
            }
        };
        let hash = self.hasher.hash_one(key);
        let node = self.node(id);
        node.key.clear();
        node.key.extend_from_slice(key);
        node.weight = 0;
        self.link_as_newest(id);
        self.index.insert_unique(hash, id, |&id| self.hasher.hash_one(&*self.nodes[id as usize].key));
        Ok(id)
    }

    fn remove(&mut self, id: u32) {
        self.unlink(id);
        let hash = self.hasher.hash_one(&*self.nodes[id as usize].key);
        if let Ok(entry) = self.index.find_entry(hash, |&other| other == id) {
            entry.remove();
        }
        self.weight -= self.node(id).weight;
        self.node(id).deadline_ms = NEVER;
        self.free.push(id);
    }

    fn set_deadline(&mut self, id: u32, ttl_ms: Option<u64>) {
        self.node(id).deadline_ms = ttl_ms.map_or(NEVER, |ttl_ms| self.now_ms + ttl_ms);
        self.set_alarm(id);
    }

    fn set_alarm(&mut self, id: u32) {
        let Node { deadline_ms, alarm_ms, .. } = *self.node(id);
        if alarm_ms <= deadline_ms {
            return;
        }
        self.node(id).alarm_ms = deadline_ms;
        self.alarms.push(Reverse((deadline_ms, id)));
        // Superseded alarms could otherwise pile up with the length of the trace.
        if self.alarms.len() > 2 * self.nodes.len() {
            let set = (0..).zip(&self.nodes).filter(|(_, node)| node.alarm_ms != NEVER);
            self.alarms = set.map(|(id, node)| Reverse((node.alarm_ms, id))).collect();
        }
    }
}

impl Store for ExactLru {
    fn get(&mut self, key: &[u8]) -> Result<bool> {
        Ok(self.touch(key).is_some())
    }

    fn ttl(&mut self, key: &[u8]) -> Result<Ttl<Duration>> {
        Ok(match self.find(key).map(|id| self.node(id).deadline_ms) {
            None => Ttl::Missing,
            Some(NEVER) => Ttl::Never,
            Some(deadline_ms) => Ttl::Expires(Duration::from_millis(deadline_ms - self.now_ms)),
        })
    }

    fn set(&mut self, key: &[u8], size: u64, ttl_ms: Option<u64>) -> Result<bool> {
        let weight = match self.capacity {
            Capacity::Entries(_) => Some(1),
            // The real cache's rule. Without it, a few huge values would count against LRU alone.
            Capacity::Bytes(limit) => entry_bytes(key.len(), size).filter(|_| size <= limit / 3),
        };
        let Some(weight) = weight else { return Ok(false) };
        let id = match self.touch(key) {
            Some(id) => id,
            None => self.insert(key)?,
        };
        self.weight = self.weight - self.node(id).weight + weight;
        self.node(id).weight = weight;
        self.set_deadline(id, ttl_ms);
        while self.weight > self.capacity.amount() {
            let oldest = self.node(ANCHOR).newer;
            self.remove(oldest);
            self.evicted += 1;
        }
        Ok(true)
    }

    fn expire(&mut self, key: &[u8], ttl_ms: Option<u64>) -> Result<()> {
        if let Some(id) = self.touch(key) {
            self.set_deadline(id, ttl_ms);
        }
        Ok(())
    }

    fn delete(&mut self, key: &[u8]) -> Result<()> {
        if let Some(id) = self.find(key) {
            self.remove(id);
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        *self = Self { now_ms: self.now_ms, evicted: self.evicted, ..Self::new(self.capacity) };
        Ok(())
    }

    fn advance(&mut self, millis: u64) {
        self.now_ms += millis;
        while let Some(&Reverse((alarm_ms, id))) = self.alarms.peek()
            && alarm_ms < self.now_ms
        {
            self.alarms.pop();
            if self.node(id).alarm_ms == alarm_ms {
                self.node(id).alarm_ms = NEVER;
            }
            if self.node(id).deadline_ms < self.now_ms {
                self.remove(id);
            } else {
                self.set_alarm(id);
            }
        }
    }

    fn maintain(&mut self) -> Result<()> {
        Ok(())
    }

    fn keys_and_evictions(&self) -> Result<(u64, u64)> {
        Ok((self.index.len() as u64, self.evicted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_plain_list() {
        const LIMIT: u64 = 4000;
        let mut lru = ExactLru::new(Capacity::Bytes(LIMIT));
        // Key, weight and deadline; oldest first.
        let mut list: Vec<(u8, u64, u64)> = Vec::new();
        let mut random = fastrand::Rng::with_seed(1);
        for now_ms in 1..50_000 {
            lru.advance(1);
            list.retain(|&(_, _, deadline_ms)| deadline_ms >= now_ms);
            let key = random.u8(..40);
            let found = list.iter().position(|entry| entry.0 == key).map(|at| list.remove(at));
            match random.u8(..8) {
                0 => lru.delete(&[key]).unwrap(),
                1..4 => {
                    let (size, ttl_ms) = (random.u64(..600), random.bool().then(|| random.u64(1..400)));
                    assert!(lru.set(&[key], size, ttl_ms).unwrap());
                    list.push((key, entry_bytes(1, size).unwrap(), ttl_ms.map_or(NEVER, |ttl_ms| now_ms + ttl_ms)));
                    while list.iter().map(|entry| entry.1).sum::<u64>() > LIMIT {
                        list.remove(0);
                    }
                }
                _ => {
                    assert_eq!(lru.get(&[key]).unwrap(), found.is_some(), "at {now_ms}");
                    list.extend(found);
                }
            }
            assert_eq!(lru.index.len(), list.len());
            assert!(lru.nodes.len() <= 41 && lru.alarms.len() <= 82);
        }
    }
}
