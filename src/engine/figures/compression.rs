//! What compression has done.

/// The state of compression. [`FIGURES`](crate::FIGURES) says what each number means.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct CompressionStats {
    pub keys: u64,
    pub original_bytes: u64,
    pub stored_bytes: u64,
    pub dictionaries: u64,
    pub compressions: u64,
    pub decompressions: u64,
    pub expansions: u64,
    pub compression_time_ms: u64,
    pub decompression_time_ms: u64,
}

impl CompressionStats {
    /// Bytes by which the compressed values are shorter than they were.
    pub fn saved_bytes(&self) -> u64 {
        self.original_bytes.saturating_sub(self.stored_bytes)
    }
}
