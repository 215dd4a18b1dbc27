use super::*;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// A cache of 128 MiB whose heap may take 116.5 MiB, with so many MiB of segments, holes in those, and large blocks.
fn cache(segments: usize, holes: usize, large: usize) -> Figures {
    let heap = Occupancy { segments: segments * MIB, holes: holes * MIB, large: large * MIB, unusable: 0 };
    let (limit, page_cap) = (128 * MIB, 127 * MIB);
    Figures { limit, page_cap, ledger_cap: page_cap, side: 9 * MIB, segment: MIB, heap, ..Figures::default() }
}

#[test]
fn segments_and_what_they_hold_scale_with_the_limit() {
    let table = [
        (MIB, 4 * KIB, 32 * KIB, 8 * KIB),
        (8 * MIB, 4 * KIB, 64 * KIB, 16 * KIB),
        (100 * MIB, 4 * KIB, 512 * KIB, 32 * KIB),
        (128 * MIB, 4 * KIB, MIB, 64 * KIB),
        (1 << 52, 4 * KIB, MIB, 64 * KIB),
        (2 * MIB, 64 * KIB, 64 * KIB, 16 * KIB),
    ];
    for (limit, page, segment, longest) in table {
        assert_eq!(
            (segment_size(limit, page), allowance(limit, segment).longest_packed),
            (segment, longest),
            "{limit}"
        );
    }
}

#[test]
fn the_quota_leaves_the_slack_and_what_cannot_be_used() {
    let full = cache(116, 4, 0);
    assert_eq!((full.heap_cap(), full.quota() / KIB), (116 * MIB + MIB / 2, 115_120));
    assert_eq!(Figures { stranded: MIB, ..full }.quota(), full.quota() - MIB);
    assert_eq!(Figures { is_loading: true, ..full }.quota() / KIB, 118_717);
    assert_eq!(Figures { side: 200 * MIB, ..full }.quota(), 0);
}

#[test]
fn the_heap_grows_while_it_has_room_and_few_holes() {
    let table = [
        (cache(0, 0, 0), 0, Growth::AtOnce),
        (cache(50, 5, 0), 0, Growth::AtOnce),
        (cache(50, 10, 0), 0, Growth::AfterSweeping),
        (cache(116, 0, 0), 0, Growth::Refused),
        (cache(100, 0, 0), 16 * MIB, Growth::Refused),
        (cache(20, 1, 94), 0, Growth::Refused),
        (cache(20, 0, 94), 0, Growth::AtOnce),
    ];
    for (figures, promised, expected) in table {
        assert_eq!(figures.growth(MIB, promised), expected, "{figures:?}");
    }
}

#[test]
fn segments_are_emptied_when_the_heap_is_too_large_or_mostly_holes() {
    let table = [
        (cache(116, 4, 0), 0, false, false),
        (cache(117, 5, 0), 0, true, true),
        // A lowered limit: first evict, then move.
        (cache(200, 8, 0), 0, false, false),
        (cache(200, 40, 0), 0, true, true),
        (cache(64, 10, 0), 0, false, true),
        (cache(64, 32, 0), 0, true, true),
        (cache(64, 32, 0), 32 * MIB, false, false),
        (cache(1, 1, 0), 0, true, true),
    ];
    for (figures, tolerated, when_busy, when_idle) in table {
        let wants = [Occasion::Busy, Occasion::Idle].map(|occasion| figures.wants_compaction(occasion, 2, tolerated));
        assert_eq!(wants, [when_busy, when_idle], "{figures:?}");
    }
}

#[test]
fn dirty_pages_are_kept_only_while_writes_may_reuse_them() {
    let (full, lowered) = (cache(116, 4, 0), Figures { ledger_cap: 200 * MIB, ..cache(190, 4, 0) });
    let kept = [(full, Occasion::Busy), (full, Occasion::Idle), (lowered, Occasion::Busy)];
    assert_eq!(kept.map(|(figures, occasion)| figures.dirty_to_keep(occasion)), [8 * MIB, 0, 0]);
}
