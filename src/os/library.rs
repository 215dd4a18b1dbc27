//! Keeps the shared object that contains this code loaded for good.
//!
//! jemalloc and the cache leave destructors with each thread that calls them, and jemalloc with the
//! thread that loads it. After a `dlclose` those threads would crash as they exit. The linker's
//! `-z nodelete` prevents that too, but a crate cannot pass it to a plugin that depends on it.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::MaybeUninit;

// SAFETY: the loader calls each entry of this section as a C function, which may ignore its arguments.
#[unsafe(link_section = ".init_array")]
#[used]
static ON_LOAD: extern "C" fn() = stay_loaded;

extern "C" fn stay_loaded() {
    // SAFETY: `getauxval` takes no pointer.
    let program = object_at(unsafe { libc::getauxval(libc::AT_PHDR) } as *const c_void);
    let Some(own) = object_at(stay_loaded as *const c_void) else { return };
    if program.is_none_or(|program| program.dli_fbase != own.dli_fbase) {
        // SAFETY: the name is the loader's own string, and with these flags nothing new is loaded or run.
        unsafe { libc::dlopen(own.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    }
}

/// `None` in a program that is linked statically.
fn object_at(address: *const c_void) -> Option<libc::Dl_info> {
    let mut object = MaybeUninit::uninit();
    // SAFETY: `dladdr` only compares the address, and fills in `object` unless it returns 0.
    unsafe { (libc::dladdr(address, object.as_mut_ptr()) != 0).then(|| object.assume_init()) }
}
