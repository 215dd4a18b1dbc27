//! kvcache, through the C interface of the shared library that is shipped.

use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr;

use anyhow::{Context, Error, Result, anyhow};
use libloading::Library;

use super::{BATCH_LEN, Cache, Setup, TTL};
use crate::options::Options;
use crate::workload::Block;

pub type Handle = *mut c_void;
pub type Status = i32;

pub const OK: Status = 0;
pub const NO_TTL: i64 = i64::MAX;
pub const TTL_MS: i64 = TTL.as_millis() as i64;

/// `kvcache_lookup_t`.
#[repr(C)]
struct Lookup {
    key: *const u8,
    key_len: usize,
    buffer: *mut u8,
    buffer_len: usize,
    value_len: usize,
    status: Status,
}

/// An open cache.
///
/// # Invariants
///
/// - `handle` is open until `self` drops, and the library is never unloaded.
/// - Each function has the signature that `kvcache.h` declares.
pub struct Kvcache {
    library: ManuallyDrop<Library>,
    handle: Handle,
    calls: Calls,
}

/// Declares the functions that are looked up once, each as `kvcache_NAME`.
macro_rules! calls {
    ($(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        struct Calls {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Calls {
            fn find(library: &Library) -> Result<Self> {
                // SAFETY: the signatures are the header's.
                Ok(unsafe { Self { $($name: function(library, stringify!($name))?,)* } })
            }
        }
    };
}

calls! {
    fn open(*const c_char, *mut Handle) -> Status;
    fn close(Handle);
    fn last_error() -> *const c_char;
    fn stat(Handle, *const c_char, *mut u64) -> Status;
    fn set(Handle, *const u8, usize, *const u8, usize, i64) -> Status;
    fn get(Handle, *const u8, usize, *mut u8, usize, *mut usize) -> Status;
    fn get_many(Handle, *mut Lookup, usize) -> Status;
    fn exists(Handle, *const u8, usize) -> Status;
    fn del(Handle, *const u8, usize) -> Status;
}

/// # Safety
///
/// `F` is the type of a pointer to `kvcache_NAME`.
unsafe fn function<F: Copy>(library: &Library, name: &str) -> Result<F> {
    // SAFETY: the caller vouches for the type.
    let symbol = unsafe { library.get::<F>(format!("kvcache_{name}")) };
    Ok(*symbol.with_context(|| format!("the library has no kvcache_{name}"))?)
}

// SAFETY: any call may come from any thread.
unsafe impl Sync for Kvcache {}
// SAFETY: so may `kvcache_close`.
unsafe impl Send for Kvcache {}

impl Kvcache {
    /// Opens a cache with default settings, but for its bound, `--config` and `settings`.
    pub fn open(options: &Options, setup: Setup, settings: &str) -> Result<Self> {
        let bound = match setup {
            Setup::Bytes { limit, .. } => format!("maxmemory {limit}"),
            Setup::Entries(entries) => format!("maxmemory 0; maxkeys {entries}"),
        };
        let config = CString::new(format!("{bound}\n{}\n{settings}", options.config))?;
        // SAFETY: loading libkvcache has no preconditions.
        let library = unsafe { Library::new(std::path::absolute(&options.library)?) }
            .context("cannot load kvcache; run `make`, or give --library")?;
        let library = ManuallyDrop::new(library);
        let calls = Calls::find(&library)?;
        let mut handle = ptr::null_mut();
        // SAFETY: `config` is a C string, and `handle` is writable.
        if unsafe { (calls.open)(config.as_ptr(), &raw mut handle) } != OK {
            return Err(calls.error());
        }
        Ok(Self { library, handle, calls })
    }

    /// Opens a near cache, whose calls take the same arguments as their namesakes. It has no `contains`.
    pub fn open_near(options: &Options, url: &str, limit: usize) -> Result<Self> {
        unsafe extern "C" fn no_exists(_: Handle, _: *const u8, _: usize) -> Status {
            -1
        }
        let (mut near, mut handle) = (Self::open(options, Setup::Entries(1), "")?, ptr::null_mut());
        let (url, config) = (CString::new(url)?, CString::new(format!("maxmemory {limit}\n{}", options.config))?);
        // SAFETY: the signatures are the header's, the texts are C strings, and the handle is replaced with the calls.
        unsafe {
            let open: unsafe extern "C" fn(*const c_char, *const c_char, *mut Handle) -> Status =
                near.function("near_open").context("build it with `make FEATURES=near`")?;
            let calls = Calls {
                close: near.function("near_close")?,
                stat: near.function("near_stat")?,
                set: near.function("near_set")?,
                get: near.function("near_get")?,
                get_many: near.function("near_get_many")?,
                del: near.function("near_del")?,
                exists: no_exists,
                ..near.calls
            };
            near.check(open(url.as_ptr(), config.as_ptr(), &raw mut handle))?;
            (near.calls.close)(near.handle);
            (near.handle, near.calls) = (handle, calls);
        }
        Ok(near)
    }

    /// Looks up `kvcache_NAME`, for a suite that calls more than this type does.
    ///
    /// # Safety
    ///
    /// `F` is the type of a pointer to that function.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller vouches for the type.
        unsafe { function(&self.library, name) }
    }

    /// The `kvcache_t *`, open for as long as `self` lives.
    pub fn handle(&self) -> Handle {
        self.handle
    }

    /// Whether `status` is `KVCACHE_OK`, or the error that it stands for.
    #[inline]
    pub fn check(&self, status: Status) -> Result<bool> {
        if status < 0 { Err(self.calls.error()) } else { Ok(status == OK) }
    }

    pub fn stat(&self, name: &CStr) -> Result<u64> {
        let mut value = 0;
        // SAFETY: the invariants; `name` is a C string, and `value` is writable.
        self.check(unsafe { (self.calls.stat)(self.handle, name.as_ptr(), &raw mut value) })?;
        Ok(value)
    }

    #[inline]
    pub fn set_for(&self, key: &[u8], value: &[u8], ttl_ms: i64) -> Result<()> {
        // SAFETY: the invariants; each pointer comes with its slice's length.
        let status =
            unsafe { (self.calls.set)(self.handle, key.as_ptr(), key.len(), value.as_ptr(), value.len(), ttl_ms) };
        self.check(status).map(drop)
    }

    #[inline]
    pub fn delete(&self, key: &[u8]) -> Result<bool> {
        // SAFETY: the invariants; the pointer comes with its slice's length.
        self.check(unsafe { (self.calls.del)(self.handle, key.as_ptr(), key.len()) })
    }
}

impl Calls {
    #[cold]
    fn error(&self) -> Error {
        // SAFETY: the text is a C string that lasts until this thread's next call.
        let message = unsafe { CStr::from_ptr((self.last_error)()) };
        anyhow!("{}", message.to_string_lossy())
    }
}

impl Drop for Kvcache {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and `&mut self` excludes every other call.
        unsafe { (self.calls.close)(self.handle) }
    }
}

impl Cache for Kvcache {
    #[inline]
    fn set(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.set_for(key, value, TTL_MS)
    }

    #[inline]
    fn get<'b>(&self, key: &[u8], buffer: &'b mut [u8]) -> Result<Option<&'b [u8]>> {
        let mut len = 0;
        // SAFETY: the invariants; each pointer comes with its slice's length.
        let status = unsafe {
            (self.calls.get)(self.handle, key.as_ptr(), key.len(), buffer.as_mut_ptr(), buffer.len(), &raw mut len)
        };
        Ok(self.check(status)?.then(|| &buffer[..len]))
    }

    #[inline]
    fn contains(&self, key: &[u8]) -> Result<bool> {
        // SAFETY: the invariants; the pointer comes with its slice's length.
        self.check(unsafe { (self.calls.exists)(self.handle, key.as_ptr(), key.len()) })
    }

    fn read_batched(&self, block: &Block, buffer: &mut [u8]) -> Result<usize> {
        let room = block.shape().max_value_len;
        let buffer = &mut buffer[..BATCH_LEN * room];
        let mut misses = 0;
        for first in (0..block.len()).step_by(BATCH_LEN) {
            let batch = first..block.len().min(first + BATCH_LEN);
            let mut lookups = [const { MaybeUninit::<Lookup>::uninit() }; BATCH_LEN];
            let base = buffer.as_mut_ptr();
            for (place, (lookup, key)) in lookups.iter_mut().zip(block.keys_in(batch.clone())).enumerate() {
                lookup.write(Lookup {
                    key: key.as_ptr(),
                    key_len: key.len(),
                    buffer: base.wrapping_add(place * room),
                    buffer_len: room,
                    value_len: 0,
                    status: OK,
                });
            }
            // SAFETY: the loop wrote one lookup for each request of the batch.
            let lookups = unsafe { lookups[..batch.len()].assume_init_mut() };
            // SAFETY: the invariants; each lookup has a key, and its own part of `buffer`.
            self.check(unsafe { (self.calls.get_many)(self.handle, lookups.as_mut_ptr(), lookups.len()) })?;
            for (place, (lookup, request)) in lookups.iter().zip(block.requests_in(batch)).enumerate() {
                if self.check(lookup.status)? {
                    request.check(&buffer[place * room..][..lookup.value_len])?;
                } else {
                    misses += 1;
                }
            }
        }
        Ok(misses)
    }
}
