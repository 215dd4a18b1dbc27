//! zstd, working in memory that is mapped for it.
//!
//! Its own allocations would come from the host's allocator, which neither says what they make resident nor
//! gives them back. Only training allocates so. A frame has no magic number, length or checksum: the entry
//! knows the length, and that saves 5 bytes of about 250.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use zstd_sys::ZSTD_cParameter::*;
use zstd_sys::ZSTD_dictContentType_e::ZSTD_dct_auto;
use zstd_sys::ZSTD_dictLoadMethod_e::{ZSTD_dlm_byCopy, ZSTD_dlm_byRef};
use zstd_sys::*;

use super::dictionaries::Effort;
use crate::base::error::Result;
use crate::base::os::bytes::MappedBytes;
use crate::base::os::system::page_size;

/// A long value is compressed in blocks of this size, which bounds the encoder's buffers.
const BLOCK_LOG: u32 = 14;
const MAGICLESS: i32 = ZSTD_format_e::ZSTD_f_zstd1_magicless as i32;

pub(super) fn check_presence() -> Result<()> {
    Ok(())
}

fn mapped(bytes: usize) -> Option<MappedBytes> {
    let mut memory = MappedBytes::reserve(bytes).ok()?;
    memory.resize(bytes).then_some(memory)
}

fn checked(code: usize) -> Option<usize> {
    // SAFETY: it only compares its argument.
    (unsafe { ZSTD_isError(code) } == 0).then_some(code)
}

/// zstd's levels 3 and 8, with tables in proportion to the dictionary. The second is 7% better, and 4 times slower.
fn parameters(dictionary: usize, effort: Effort) -> ZSTD_compressionParameters {
    let (strategy, search_log, shortest_match) = match effort {
        Effort::Quick => (ZSTD_strategy::ZSTD_dfast, 1, 5),
        Effort::Thorough => (ZSTD_strategy::ZSTD_lazy2, 5, 4),
    };
    ZSTD_compressionParameters {
        windowLog: 17,
        chainLog: dictionary.ilog2() - 1,
        hashLog: dictionary.ilog2() - 1,
        searchLog: search_log,
        minMatch: shortest_match,
        targetLength: 0,
        strategy,
    }
}

/// The most that `estimate` gives for any effort, in whole pages.
fn most(dictionary: usize, estimate: impl Fn(ZSTD_compressionParameters) -> usize) -> usize {
    let [quick, thorough] = [Effort::Quick, Effort::Thorough].map(|effort| estimate(parameters(dictionary, effort)));
    quick.max(thorough).next_multiple_of(page_size())
}

/// What training touches in the host's allocator: two counts for each byte of the dictionary, and a compressor.
pub(super) fn training_bytes(dictionary: usize) -> usize {
    6 * dictionary + (192 << 10)
}

/// What values have in common, ready for decoding.
///
/// # Invariants
///
/// `prepared` lies in `_workspace`, and refers to the first `len` bytes of `content`. Neither changes.
pub(super) struct Dictionary {
    content: MappedBytes,
    len: usize,
    prepared: NonNull<ZSTD_DDict>,
    _workspace: MappedBytes,
}

// SAFETY: zstd only reads a prepared dictionary, from any number of threads.
unsafe impl Send for Dictionary {}
// SAFETY: as above.
unsafe impl Sync for Dictionary {}

impl Dictionary {
    /// One of up to `size` bytes, from the `samples` that lie end to end with these `lengths`.
    pub(super) fn train(size: usize, samples: &[u8], lengths: &[usize]) -> Option<Self> {
        assert!(lengths.iter().sum::<usize>() == samples.len());
        let mut content = mapped(size)?;
        let settings = ZDICT_fastCover_params_t {
            k: 400,
            d: 8,
            f: size.ilog2(),
            steps: 0,
            nbThreads: 0,
            splitPoint: 1.0,
            accel: 1,
            shrinkDict: 0,
            shrinkDictMaxRegression: 0,
            // At a higher level training takes 300 KiB more, for 1%. It prints nothing at a notification level of 0.
            zParams: ZDICT_params_t { compressionLevel: 1, notificationLevel: 0, dictID: 0 },
        };
        let (into, from, count) = (content.as_mut_ptr().cast(), samples.as_ptr().cast(), lengths.len() as u32);
        // SAFETY: `content` has `size` bytes, and the lengths add up to the samples'.
        let trained = unsafe { ZDICT_trainFromBuffer_fastCover(into, size, from, lengths.as_ptr(), count, settings) };
        // Samples that are too few or too alike to train on make a good dictionary as they are.
        let len = checked(trained).unwrap_or_else(|| {
            let len = size.min(samples.len());
            content[..len].copy_from_slice(&samples[..len]);
            len
        });
        // SAFETY: the workspace is aligned and as long as stated, and `content` has `len` bytes.
        let (prepared, _workspace) = unsafe {
            let mut workspace = mapped(ZSTD_estimateDDictSize(len, ZSTD_dlm_byRef))?;
            let (start, bytes, content) = (workspace.as_mut_ptr().cast(), workspace.len(), content.as_ptr().cast());
            (ZSTD_initStaticDDict(start, bytes, content, len, ZSTD_dlm_byRef, ZSTD_dct_auto), workspace)
        };
        Some(Self { content, len, prepared: NonNull::new(prepared.cast_mut())?, _workspace })
    }

    pub(super) fn bytes(&self) -> usize {
        self.content.len() + self._workspace.len()
    }
}

/// A dictionary, ready for encoding. It is five times the size, so only the newest has one.
///
/// # Invariants
///
/// `prepared` lies in `_workspace` with all that it refers to, and does not change.
pub(super) struct Table {
    prepared: NonNull<ZSTD_CDict>,
    _workspace: MappedBytes,
}

// SAFETY: as for `Dictionary`.
unsafe impl Send for Table {}
// SAFETY: as above.
unsafe impl Sync for Table {}

impl Table {
    pub(super) fn bytes(size: usize) -> usize {
        // SAFETY: it only calculates.
        most(size, |parameters| unsafe { ZSTD_estimateCDictSize_advanced(size, parameters, ZSTD_dlm_byCopy) })
    }

    /// `size` is what the dictionary was trained with.
    pub(super) fn new(dictionary: &Dictionary, size: usize, effort: Effort) -> Option<Self> {
        let (mut _workspace, content) = (mapped(Self::bytes(size))?, &dictionary.content[..dictionary.len]);
        let (start, bytes, parameters) = (_workspace.as_mut_ptr().cast(), _workspace.len(), parameters(size, effort));
        // SAFETY: both are as long as stated, the workspace is aligned, and zstd copies the content into it.
        let prepared = unsafe {
            let (content, len) = (content.as_ptr().cast(), content.len());
            ZSTD_initStaticCDict(start, bytes, content, len, ZSTD_dlm_byCopy, ZSTD_dct_auto, parameters)
        };
        Some(Self { prepared: NonNull::new(prepared.cast_mut())?, _workspace })
    }
}

/// # Invariants
///
/// `context` lies in `_workspace`, and is reached only through `self`.
pub(super) struct Encoder {
    context: NonNull<ZSTD_CCtx>,
    _workspace: MappedBytes,
    frame: MappedBytes,
}

// SAFETY: a context may be used by any one thread at a time.
unsafe impl Send for Encoder {}

impl Encoder {
    fn workspace_bytes(dictionary: usize) -> usize {
        let in_blocks = |parameters| ZSTD_compressionParameters { windowLog: BLOCK_LOG, ..parameters };
        // SAFETY: it only calculates.
        most(dictionary, |parameters| unsafe { ZSTD_estimateCCtxSize_usingCParams(in_blocks(parameters)) })
    }

    pub(super) fn bytes(dictionary: usize, longest_value: usize) -> usize {
        Self::workspace_bytes(dictionary) + longest_value
    }

    pub(super) fn new(dictionary: usize, longest_value: usize) -> Option<Self> {
        let mut _workspace = mapped(Self::workspace_bytes(dictionary))?;
        // SAFETY: the workspace is aligned and as long as stated.
        let context = NonNull::new(unsafe { ZSTD_initStaticCCtx(_workspace.as_mut_ptr().cast(), _workspace.len()) })?;
        // The bindings give these numbers for names: the format, how a table is used, and the block size.
        let settings = [
            (ZSTD_c_experimentalParam2, MAGICLESS),
            (ZSTD_c_experimentalParam4, ZSTD_dictAttachPref_e::ZSTD_dictForceAttach as i32),
            (ZSTD_c_experimentalParam18, 1 << BLOCK_LOG),
            (ZSTD_c_contentSizeFlag, 0),
            (ZSTD_c_dictIDFlag, 0),
        ];
        for (setting, value) in settings {
            // SAFETY: the context has just been made.
            checked(unsafe { ZSTD_CCtx_setParameter(context.as_ptr(), setting, value) })?;
        }
        Some(Self { context, _workspace, frame: mapped(longest_value)? })
    }

    /// The length of the value's [`frame`](Self::frame), unless it cannot be made.
    pub(super) fn encode(&mut self, table: &Table, value: &[u8]) -> Option<usize> {
        let (context, frame) = (self.context.as_ptr(), &mut *self.frame);
        // SAFETY: by the invariants, and the slices are as long as stated. The context keeps a pointer
        // to the table, but the next call replaces that before anything follows it.
        unsafe {
            checked(ZSTD_CCtx_reset(context, ZSTD_ResetDirective::ZSTD_reset_session_only))?;
            checked(ZSTD_CCtx_refCDict(context, table.prepared.as_ptr()))?;
            checked(ZSTD_compress2(context, frame.as_mut_ptr().cast(), frame.len(), value.as_ptr().cast(), value.len()))
        }
    }

    /// What the last [`encode`](Self::encode) made, which has `len` bytes.
    pub(super) fn frame(&self, len: usize) -> &[u8] {
        &self.frame[..len]
    }
}

/// # Invariants
///
/// As for [`Encoder`].
pub(super) struct Decoder {
    context: NonNull<ZSTD_DCtx>,
    _workspace: MappedBytes,
}

// SAFETY: as for `Encoder`.
unsafe impl Send for Decoder {}

impl Decoder {
    pub(super) fn bytes() -> usize {
        // SAFETY: it returns a constant.
        unsafe { ZSTD_estimateDCtxSize() }.next_multiple_of(page_size())
    }

    pub(super) fn new() -> Option<Self> {
        let mut _workspace = mapped(Self::bytes())?;
        // SAFETY: the workspace is aligned and as long as stated.
        let context = NonNull::new(unsafe { ZSTD_initStaticDCtx(_workspace.as_mut_ptr().cast(), _workspace.len()) })?;
        let format = ZSTD_dParameter::ZSTD_d_experimentalParam1;
        // SAFETY: the context has just been made.
        checked(unsafe { ZSTD_DCtx_setParameter(context.as_ptr(), format, MAGICLESS) })?;
        Some(Self { context, _workspace })
    }

    /// Whether the frame holds exactly as many bytes as `value`, which now has them.
    pub(super) fn decode(&mut self, dictionary: &Dictionary, frame: &[u8], value: &mut [u8]) -> bool {
        let (context, dictionary) = (self.context.as_ptr(), dictionary.prepared.as_ptr());
        let (into, from) = (value.as_mut_ptr().cast(), frame.as_ptr().cast());
        // SAFETY: by the invariants, and the slices are as long as stated.
        value.len() == unsafe { ZSTD_decompress_usingDDict(context, into, value.len(), from, frame.len(), dictionary) }
    }
}
