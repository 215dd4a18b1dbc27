//! Another Rust static library, with a runtime of its own.

/// Unwinds and allocates, so that it needs that runtime.
#[unsafe(no_mangle)]
pub extern "C" fn neighbour_answer() -> i32 {
    let caught = std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(42_i32)));
    *caught.unwrap_err().downcast().unwrap()
}

/// As if it had a jemalloc of its own, too.
#[unsafe(no_mangle)]
pub extern "C" fn _rjem_mallocx(_: usize, _: i32) -> usize {
    std::process::abort()
}
