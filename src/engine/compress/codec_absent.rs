//! What stands in for zstd in a build without it. Opening fails at [`check_presence`], so none of these is ever made.

use super::dictionaries::Effort;
use crate::base::error::{Error, Result};
use crate::base::fallible::message;

pub(super) fn check_presence() -> Result<()> {
    Err(Error::InvalidSetting(message!(
        "compression cannot be \"yes\": this library was built without the Cargo feature `compression`"
    )))
}

pub(super) fn training_bytes(_dictionary: usize) -> usize {
    0
}

pub(super) enum Dictionary {}
pub(super) enum Table {}
pub(super) enum Encoder {}
pub(super) enum Decoder {}

impl Dictionary {
    pub(super) fn train(_size: usize, _samples: &[u8], _lengths: &[usize]) -> Option<Self> {
        None
    }

    pub(super) fn bytes(&self) -> usize {
        match *self {}
    }
}

impl Table {
    pub(super) fn bytes(_size: usize) -> usize {
        0
    }

    pub(super) fn new(dictionary: &Dictionary, _size: usize, _effort: Effort) -> Option<Self> {
        match *dictionary {}
    }
}

impl Encoder {
    pub(super) fn bytes(_dictionary: usize, _longest_value: usize) -> usize {
        0
    }

    pub(super) fn new(_dictionary: usize, _longest_value: usize) -> Option<Self> {
        None
    }

    pub(super) fn encode(&mut self, _table: &Table, _value: &[u8]) -> Option<usize> {
        match *self {}
    }

    pub(super) fn frame(&self, _len: usize) -> &[u8] {
        match *self {}
    }
}

impl Decoder {
    pub(super) fn bytes() -> usize {
        0
    }

    pub(super) fn new() -> Option<Self> {
        None
    }

    pub(super) fn decode(&mut self, _dictionary: &Dictionary, _frame: &[u8], _value: &mut [u8]) -> bool {
        match *self {}
    }
}
