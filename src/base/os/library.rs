//! Keeps the shared object that contains this code loaded for good.
//!
//! jemalloc and the cache leave destructors with each thread that calls them, and jemalloc with the
//! thread that loads it. After a `dlclose` those threads would crash as they exit. The linker's
//! `-z nodelete` prevents that too, but a crate cannot pass it to a plugin that depends on it.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::MaybeUninit;

use super::kernel;

// SAFETY: the loader calls each entry of this section as a C function, which may ignore its arguments.
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func,mod_init_funcs"))]
#[used]
static ON_LOAD: extern "C" fn() = stay_loaded;

extern "C" fn stay_loaded() {
    let program = kernel::address_in_program().and_then(object_at);
    let Some(own) = object_at(stay_loaded as *const c_void) else { return };
    if program.is_none_or(|program| program.dli_fbase != own.dli_fbase) {
        // SAFETY: the name is the loader's own string, and with these flags nothing new is loaded or run.
        if unsafe { libc::dlopen(own.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) }.is_null() {
            // The object is the program after all. Take the message, or the host would find it.
            // SAFETY: `dlerror` takes no pointer.
            unsafe { libc::dlerror() };
        }
    }
}

/// `None` in a program that is linked statically.
fn object_at(address: *const c_void) -> Option<libc::Dl_info> {
    let mut object = MaybeUninit::uninit();
    // SAFETY: `dladdr` only compares the address, and fills in `object` unless it returns 0.
    unsafe { (libc::dladdr(address, object.as_mut_ptr()) != 0).then(|| object.assume_init()) }
}
