//! Two published policies, simulated exactly, to measure the caches against.
//!
//! Each takes ids that count up from 0, stores a key after each miss, and returns which requests missed.

use std::collections::VecDeque;

fn id_count(requests: &[u32]) -> usize {
    requests.iter().max().map_or(0, |&id| id as usize + 1)
}

/// The requests themselves are the recency list: the least recently used key is
/// that of the earliest request which is still its key's latest.
pub fn lru(requests: &[u32], capacity: usize) -> Vec<bool> {
    let mut latest = vec![None; id_count(requests)];
    let (mut misses, mut oldest) = (0, 0);
    let missed = requests.iter().enumerate().map(|(now, &id)| {
        if latest[id as usize].replace(now).is_some() {
            return false;
        }
        misses += 1;
        if misses > capacity {
            while latest[requests[oldest] as usize] != Some(oldest) {
                oldest += 1;
            }
            latest[requests[oldest] as usize] = None;
        }
        true
    });
    missed.collect()
}

/// S3-FIFO: Yang, Zhang, Qiu, Yue and Rashmi, "FIFO queues are all you need for cache eviction", SOSP 2023.
pub fn s3_fifo(requests: &[u32], capacity: usize) -> Vec<bool> {
    let mut cache = S3Fifo { capacity, keys: vec![Key::Absent; id_count(requests)], ..S3Fifo::default() };
    requests.iter().map(|&id| cache.misses(id as usize)).collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Key {
    Absent,
    /// Evicted from the small queue, as this numbered eviction.
    Ghost(usize),
    /// With its hits, counted up to 3.
    Held(u8),
}

/// A new key enters the small queue, a tenth of the cache. It moves to the main queue if it has two hits when it
/// reaches the end, or comes back while it is remembered as a ghost. There each hit earns it another round.
#[derive(Default)]
struct S3Fifo {
    capacity: usize,
    keys: Vec<Key>,
    small: VecDeque<usize>,
    main: VecDeque<usize>,
    /// In order of eviction, with some that have since come back.
    ghosts: VecDeque<(usize, usize)>,
    ghost_count: usize,
    evictions: usize,
}

impl S3Fifo {
    fn misses(&mut self, id: usize) -> bool {
        let is_ghost = match self.keys[id] {
            Key::Held(hits) => {
                self.keys[id] = Key::Held((hits + 1).min(3));
                return false;
            }
            key => key != Key::Absent,
        };
        self.ghost_count -= usize::from(is_ghost);
        self.keys[id] = Key::Held(0);
        // Until the cache first fills, the main queue takes what the small one has no room for.
        let overflows =
            self.evictions == 0 && self.main.len() < self.main_capacity() && self.small.len() >= self.capacity / 10;
        while self.small.len() + self.main.len() >= self.capacity {
            if self.main.len() > self.main_capacity() || self.small.is_empty() {
                self.evict_from_main();
            } else {
                self.evict_from_small();
            }
        }
        if is_ghost || overflows { &mut self.main } else { &mut self.small }.push_back(id);
        true
    }

    fn main_capacity(&self) -> usize {
        self.capacity - self.capacity / 10
    }

    fn evict_from_small(&mut self) {
        while let Some(id) = self.small.pop_front() {
            if matches!(self.keys[id], Key::Held(0 | 1)) {
                return self.remember(id);
            }
            self.keys[id] = Key::Held(0);
            self.main.push_back(id);
        }
    }

    fn evict_from_main(&mut self) {
        while let Some(id) = self.main.pop_front() {
            let Key::Held(hits @ 1..) = self.keys[id] else {
                self.keys[id] = Key::Absent;
                return;
            };
            self.keys[id] = Key::Held(hits - 1);
            self.main.push_back(id);
        }
    }

    fn remember(&mut self, id: usize) {
        self.evictions += 1;
        self.keys[id] = Key::Ghost(self.evictions);
        self.ghosts.push_back((id, self.evictions));
        self.ghost_count += 1;
        while self.ghost_count > self.main_capacity()
            && let Some((id, eviction)) = self.ghosts.pop_front()
        {
            if self.keys[id] == Key::Ghost(eviction) {
                self.keys[id] = Key::Absent;
                self.ghost_count -= 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lru_evicts_the_least_recently_used() {
        let misses = |capacity| lru(&[0, 1, 0, 2, 0, 1, 2], capacity).into_iter().filter(|&missed| missed).count();
        assert_eq!([1, 2, 3].map(misses), [7, 5, 3]);
    }

    #[test]
    fn s3_fifo_keeps_through_a_scan_only_what_was_hit_twice_or_came_back() {
        let (twice, once, back) = (0, 1, 2);
        let start = (2000..2200).chain([twice, twice, twice, once, once, back]).chain(10..40).chain([back]);
        let requests: Vec<u32> = start.chain(100..1000).chain([twice, once, back]).collect();
        assert!(s3_fifo(&requests, 100).ends_with(&[false, true, false]));
    }
}
