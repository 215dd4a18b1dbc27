//! The library's version. `build.rs` writes the header's, from the same source.

use std::ffi::c_char;

const fn number(digits: &str) -> u32 {
    match u32::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => panic!("the parts of a version are numbers"),
    }
}

/// The KVCACHE_VERSION of the library that is running. The text is static.
#[unsafe(no_mangle)]
pub extern "C" fn kvcache_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Its KVCACHE_VERSION_NUMBER. A program runs on any library whose number is at least its header's.
#[unsafe(no_mangle)]
pub extern "C" fn kvcache_version_number() -> u32 {
    const {
        number(env!("CARGO_PKG_VERSION_MAJOR")) * 1_000_000
            + number(env!("CARGO_PKG_VERSION_MINOR")) * 1000
            + number(env!("CARGO_PKG_VERSION_PATCH"))
    }
}
