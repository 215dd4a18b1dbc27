//! A child that was forked while the heap was locked.

#![allow(unsafe_code)]

use super::{Form, Heap, Ledger};

#[test]
fn a_forked_child_drops_a_large_block_without_waiting_for_a_lock() {
    const SIZE: usize = 64 << 10;
    let heap = Heap::new(16 << 20, &Ledger::with_cap(usize::MAX).unwrap()).unwrap();
    let (block, mut status) = (heap.segments.add_large(SIZE).unwrap(), -1);
    // SAFETY: nothing reads the entry's header. The child runs only the call under test, and the alarm ends a hang.
    unsafe {
        block.publish(Form::entry(SIZE, false));
        // The hand shows a large entry with the list of segments locked.
        heap.segments.advance(|_| match libc::fork() {
            0 => {
                libc::alarm(20);
                heap.free(block);
                libc::_exit(0)
            }
            child => libc::waitpid(child, &mut status, 0),
        });
    }
    assert_eq!(status, 0);
}
