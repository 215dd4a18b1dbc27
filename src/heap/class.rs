//! jemalloc's size classes: steps of 16 bytes up to 128, then four to each doubling.

/// Classes whose blocks share slabs are numbered below this, on any page size.
pub(crate) const MAX_CLASSES: usize = 63;

/// The class that serves `size` bytes, counting the 16-byte class as 0.
#[inline]
pub(crate) const fn of(size: usize) -> usize {
    let last = size.saturating_sub(1);
    let doubling = (last | 64).ilog2() as usize;
    (doubling - 6) * 4 + (last >> (doubling - 2))
}

/// The size of a block of `class`.
#[inline]
pub(crate) const fn size(class: usize) -> usize {
    if class < 8 { (class + 1) * 16 } else { (class % 4 + 5) << (class / 4 + 3) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::heap::ctl;

    #[test]
    fn classes_are_jemallocs() {
        let slabs = ctl::slab_classes().count();
        assert!(slabs >= 35);
        for request in 16..=size(slabs - 1) {
            assert_eq!(size(of(request)), ctl::rounded(request), "{request} bytes");
        }
    }
}
