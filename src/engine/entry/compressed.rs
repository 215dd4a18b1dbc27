//! An entry whose value is compressed.
//!
//! ```text
//! +--------+-----+------------+---------+-------+
//! | header | key | descriptor | padding | frame |
//! +--------+-----+------------+---------+-------+
//! ```
//!
//! The frame ends where the block ends, so the descriptor's offset gives its length too. The descriptor's length is the
//! original value's. Its marks have the dictionary's number, and its *heat* counts recent reads.

use std::sync::atomic::Ordering::Relaxed;

use super::{Entry, Layout, descriptor_offset};
use crate::engine::heap::{Form, GRAIN};

const HEAT_SHIFT: u32 = 55;
pub(super) const HEAT: u64 = 3 << HEAT_SHIFT;

#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub(crate) bytes: &'a [u8],
    /// Its number.
    pub(crate) dictionary: usize,
}

impl Layout {
    /// For `entry`'s value of `value_len` bytes, as a frame of `frame_len`.
    pub(crate) fn compressed(
        entry: Entry<'_>,
        value_len: usize,
        frame_len: usize,
        dictionary: usize,
        alignment: usize,
    ) -> Self {
        let marks = entry.layout().marks.with_dictionary(Some(dictionary));
        let len = descriptor_offset(entry.key_len()) + marks.descriptor_len() + frame_len;
        let size = len.next_multiple_of(alignment.max(GRAIN));
        Self { form: Form::entry(size, true), marks, value_offset: size - frame_len, value_len }
    }

    /// For `entry`'s value as it was written.
    pub(crate) fn expanded(entry: Entry<'_>, alignment: usize) -> Self {
        Self::marked(entry.layout().marks.with_dictionary(None), entry.key_len(), entry.value_len(), alignment, 0)
    }
}

impl<'a> Entry<'a> {
    /// `None` unless the value is compressed.
    #[inline(always)]
    pub(crate) fn frame(self) -> Option<Frame<'a>> {
        self.layout().marks.dictionary().map(|dictionary| Frame { bytes: self.stored_value(), dictionary })
    }

    /// Counts a read of a compressed entry. True from the third since it was last [cooled](Self::cool).
    pub(in crate::engine) fn warm(self) -> bool {
        self.set_heat(|heat| (heat + (1 << HEAT_SHIFT)).min(HEAT)) == HEAT
    }

    pub(in crate::engine) fn cool(self) {
        self.set_heat(|_| 0);
    }

    /// The rest of a compressed entry's descriptor never changes, so a race can only lose a count.
    fn set_heat(self, change: impl FnOnce(u64) -> u64) -> u64 {
        let Some(descriptor) = self.frame().and(self.descriptor()) else { return 0 };
        let old = descriptor.load(Relaxed);
        let heat = change(old & HEAT);
        if heat != old & HEAT {
            descriptor.store(old & !HEAT | heat, Relaxed);
        }
        heat
    }
}
