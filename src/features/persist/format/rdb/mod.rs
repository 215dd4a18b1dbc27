//! Redis's snapshot format.
//!
//! ```text
//! header | properties | select database | [deadline] type key value | ... | end | CRC-64
//! ```
//!
//! Redis and Valkey agree up to version 11, and give some later numbers different meanings.

mod lzf;
mod read;
mod skip;
mod string;
mod template;
mod write;

pub(crate) use read::{Item, Reader, is_servers_log};
pub(crate) use write::{Encoder, Purpose};

const TYPE_STRING: u8 = 0;

mod opcode {
    pub(super) const REDIS_HASH_TEMPLATE: u8 = 242;
    pub(super) const REDIS_KEY_METADATA: u8 = 243;
    pub(super) const VALKEY_SLOT_IMPORT: u8 = 243;
    pub(super) const SLOT_INFO: u8 = 244;
    pub(super) const FUNCTION: u8 = 245;
    pub(super) const MODULE_DATA: u8 = 247;
    pub(super) const IDLE_TIME: u8 = 248;
    pub(super) const FREQUENCY: u8 = 249;
    pub(super) const PROPERTY: u8 = 250;
    pub(super) const SIZE_HINT: u8 = 251;
    pub(super) const DEADLINE_MS: u8 = 252;
    pub(super) const DEADLINE_SECONDS: u8 = 253;
    pub(super) const SELECT_DATABASE: u8 = 254;
    pub(super) const END: u8 = 255;
}

/// The first byte of a length. Below `LENGTH_14`, it is the length itself.
const LENGTH_14: u8 = 0x40;
const LENGTH_32: u8 = 0x80;
const LENGTH_64: u8 = 0x81;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    Redis,
    Valkey,
}
