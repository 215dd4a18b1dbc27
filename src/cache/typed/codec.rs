//! How typed keys and values become bytes.

use std::borrow::Cow;

/// Why a key or a value could not be converted.
pub type CodecError = Box<dyn std::error::Error + Send + Sync>;

/// A way to write a `T` as bytes. It is implemented by a marker type such as [`Plain`], so any `T` can have one.
///
/// Equal keys must give equal bytes, and different keys different bytes.
pub trait Encode<T: ?Sized> {
    /// The bytes for `item`.
    fn encode(item: &T) -> Result<Cow<'_, [u8]>, CodecError>;
}

/// The way back.
pub trait Decode<T> {
    /// What these bytes stand for.
    fn decode(bytes: &[u8]) -> Result<T, CodecError>;
}

/// Bytes and strings as they are, and integers in decimal, as [`incr_by`](crate::Cache::incr_by) has them.
#[derive(Clone, Copy, Debug)]
pub struct Plain;

macro_rules! encode_as_they_are {
    ($($type:ty),*) => {$(
        impl Encode<$type> for Plain {
            fn encode(item: &$type) -> Result<Cow<'_, [u8]>, CodecError> {
                Ok(Cow::Borrowed(item.as_ref()))
            }
        }
    )*};
}

encode_as_they_are!([u8], Vec<u8>, str, String);

impl Decode<Vec<u8>> for Plain {
    fn decode(bytes: &[u8]) -> Result<Vec<u8>, CodecError> {
        Ok(bytes.to_vec())
    }
}

impl Decode<String> for Plain {
    fn decode(bytes: &[u8]) -> Result<String, CodecError> {
        Ok(str::from_utf8(bytes)?.to_owned())
    }
}

macro_rules! in_decimal {
    ($($type:ty),*) => {$(
        impl Encode<$type> for Plain {
            fn encode(item: &$type) -> Result<Cow<'_, [u8]>, CodecError> {
                Ok(Cow::Owned(itoa::Buffer::new().format(*item).into()))
            }
        }

        impl Decode<$type> for Plain {
            fn decode(bytes: &[u8]) -> Result<$type, CodecError> {
                Ok(str::from_utf8(bytes)?.parse()?)
            }
        }
    )*};
}

in_decimal!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);

/// Whatever serde can serialize, as JSON. A key must not contain a `HashMap`, whose order varies.
#[cfg(feature = "serde")]
#[derive(Clone, Copy, Debug)]
pub struct Json;

#[cfg(feature = "serde")]
impl<T: serde::Serialize + ?Sized> Encode<T> for Json {
    fn encode(item: &T) -> Result<Cow<'_, [u8]>, CodecError> {
        Ok(Cow::Owned(serde_json::to_vec(item)?))
    }
}

#[cfg(feature = "serde")]
impl<T: serde::de::DeserializeOwned> Decode<T> for Json {
    fn decode(bytes: &[u8]) -> Result<T, CodecError> {
        Ok(serde_json::from_slice(bytes)?)
    }
}
