//! A cluster's hash slots, and which node serves each.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use redis::Value;

use super::endpoint::Address;

pub(super) const SLOTS: u16 = 16_384;

/// A key with a tag, as in `{user:1}:name`, goes where its tag would.
pub(super) fn slot_of(key: &[u8]) -> u16 {
    let after_brace = key.iter().position(|&byte| byte == b'{').map(|brace| &key[brace + 1..]);
    let tag = after_brace.and_then(|rest| Some(&rest[..rest.iter().position(|&byte| byte == b'}')?]));
    crc16::State::<crc16::XMODEM>::calculate(tag.filter(|tag| !tag.is_empty()).unwrap_or(key)) % SLOTS
}

/// One node's view of the cluster. It only guides requests: a wrong one costs a redirection.
#[derive(Default)]
pub(super) struct SlotMap {
    /// In order of slots.
    primaries: Vec<(RangeInclusive<u16>, Address)>,
    /// Redirections met since.
    moved: HashMap<u16, Address>,
    /// Primaries and replicas.
    pub(super) nodes: Vec<Address>,
}

impl SlotMap {
    /// Reads the reply of `asked` to CLUSTER SLOTS: `[[first, last, [host, port, ..], replicas..], ..]`.
    pub(super) fn parse(reply: &Value, asked: &Address) -> Option<Self> {
        let number = |value: &Value| redis::from_redis_value_ref::<u16>(value).ok();
        let address = |node: &Value| {
            let [host, port, ..] = node.as_sequence()? else { return None };
            let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
            Some(asked.neighbour(&host.unwrap_or_default(), number(port)?))
        };
        let mut map = Self::default();
        for range in reply.as_sequence()? {
            let [first, last, nodes @ ..] = range.as_sequence()? else { return None };
            let nodes: Vec<_> = nodes.iter().map(address).collect::<Option<_>>()?;
            map.primaries.push((number(first)?..=number(last)?, nodes.first()?.clone()));
            map.nodes.extend(nodes);
        }
        map.primaries.sort_unstable_by_key(|(slots, _)| *slots.start());
        map.nodes.sort_unstable();
        map.nodes.dedup();
        Some(map)
    }

    pub(super) fn primary(&self, slot: u16) -> Option<&Address> {
        self.moved.get(&slot).or_else(|| {
            let (slots, address) =
                self.primaries.get(self.primaries.partition_point(|(slots, _)| *slots.end() < slot))?;
            slots.contains(&slot).then_some(address)
        })
    }

    pub(super) fn has_primary(&self, node: &Address) -> bool {
        self.primaries.iter().any(|(_, address)| address == node)
    }

    pub(super) fn note_move(&mut self, slot: u16, to: Address) {
        self.moved.insert(slot, to);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_tag_counts_and_only_if_it_is_not_empty() {
        assert_eq!(slot_of(b"123456789"), 0x31c3);
        assert_eq!(slot_of(b"a{123456789}{b}"), 0x31c3);
        assert_eq!(slot_of(b"}{{x}}"), slot_of(b"{x"));
        assert_ne!(slot_of(b"{}{123456789}"), 0x31c3);
    }
}
