//! Stand-ins for the name server and for setting the clock. They replace libc's functions in this binary.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::net::Ipv4Addr;
use std::sync::Mutex;
use std::{mem, ptr};

use libc::{addrinfo, clockid_t, time_t, timespec};

static NAMES: Mutex<BTreeMap<String, Vec<Ipv4Addr>>> = Mutex::new(BTreeMap::new());

thread_local! {
    static WALL_CLOCK_STEP: Cell<time_t> = const { Cell::new(0) };
}

/// From now on `name` resolves to `addresses`, in this order.
pub fn point(name: &str, addresses: &[Ipv4Addr]) {
    assert!(!addresses.is_empty() && addresses.iter().all(Ipv4Addr::is_loopback));
    NAMES.lock().unwrap().insert(name.into(), addresses.into());
}

/// Moves the wall clock for the calling thread only, so that other tests are not disturbed.
pub fn step_wall_clock(seconds: time_t) {
    // SAFETY: `time` accepts a null pointer.
    let second = || unsafe { libc::time(ptr::null_mut()) };
    let before = second();
    WALL_CLOCK_STEP.set(WALL_CLOCK_STEP.get() + seconds);
    assert!((second() - before - seconds).abs() <= 1, "libc's clock has not been replaced");
}

type Resolve = unsafe extern "C" fn(*const c_char, *const c_char, *const addrinfo, *mut *mut addrinfo) -> c_int;

#[unsafe(no_mangle)]
unsafe extern "C" fn getaddrinfo(
    name: *const c_char,
    service: *const c_char,
    hints: *const addrinfo,
    mut list: *mut *mut addrinfo,
) -> c_int {
    // SAFETY: libc's function has this signature, and gets the caller's arguments. It frees a list
    // node by node, so lists can be joined.
    unsafe {
        let real: Resolve = mem::transmute(libc::dlsym(libc::RTLD_NEXT, c"getaddrinfo".as_ptr()));
        let Some(addresses) = NAMES.lock().unwrap().get(&*CStr::from_ptr(name).to_string_lossy()).cloned() else {
            return real(name, service, hints, list);
        };
        for address in addresses {
            assert_eq!(real(CString::new(address.to_string()).unwrap().as_ptr(), service, hints, list), 0);
            while !(*list).is_null() {
                list = &raw mut (**list).ai_next;
            }
        }
        0
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    // SAFETY: the caller passes a writable `time`.
    unsafe {
        let status = libc::syscall(libc::SYS_clock_gettime, clock, time) as c_int;
        if matches!(clock, libc::CLOCK_REALTIME | libc::CLOCK_REALTIME_COARSE) {
            (*time).tv_sec += WALL_CLOCK_STEP.get();
        }
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn time(out: *mut time_t) -> time_t {
    let mut now = timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is writable, and so is `out` unless it is null.
    unsafe {
        clock_gettime(libc::CLOCK_REALTIME_COARSE, &mut now);
        if !out.is_null() {
            ptr::write(out, now.tv_sec);
        }
    }
    now.tv_sec
}
