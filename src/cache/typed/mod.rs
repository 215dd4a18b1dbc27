//! Keys and values of the caller's own types, over the same byte strings.

mod codec;
mod error;

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "serde")]
pub use codec::Json;
pub use codec::{CodecError, Decode, Encode, Plain};
pub use error::LoadError;

use super::{Cache, Loaded};
use crate::base::error::{Error, Result};
use crate::base::fallible::message;
use crate::engine::Expiry;

/// A view of a [`Cache`] with keys of type `K` and values of type `V`, which the codec `C` converts.
///
/// Values are stored encoded, so `maxmemory` bounds them exactly, and each read decodes one. Unlike the rest of
/// this library, it allocates as ordinary Rust does, and so aborts if the host's allocator fails.
///
/// ```
/// use std::time::Duration;
///
/// let names = kvcache::Cache::open("")?.typed::<u64, String, kvcache::Plain>("name:");
/// let query = || std::io::Result::Ok(Some(("Ada".to_owned(), Duration::from_secs(60))));
/// assert_eq!(names.get_or_load(&1, None, query)?.as_deref(), Some("Ada"));
/// assert!(names.bytes().exists("name:1")?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct TypedCache<K, V, C = Plain> {
    cache: Cache,
    prefix: Arc<[u8]>,
    types: PhantomData<fn(K, V, C)>,
}

impl Cache {
    /// A typed view of the keys that start with `prefix`. Views with different prefixes share the cache and its
    /// limit. End each with a separator, so that none is the start of another.
    pub fn typed<K, V, C: Encode<K> + Encode<V> + Decode<V>>(&self, prefix: impl AsRef<[u8]>) -> TypedCache<K, V, C> {
        TypedCache { cache: self.clone(), prefix: prefix.as_ref().into(), types: PhantomData }
    }
}

fn encode<'t, T: ?Sized, C: Encode<T>>(item: &'t T, what: &str) -> Result<Cow<'t, [u8]>> {
    C::encode(item).map_err(|cause| Error::Codec(message!("the {what} cannot be encoded: {cause}")))
}

/// A key can be given in any borrowed form that the codec encodes alike, such as `&str` for a `String`.
impl<K, V, C: Encode<V> + Decode<V>> TypedCache<K, V, C> {
    /// The cache behind this view, for its other commands and its statistics.
    pub fn bytes(&self) -> &Cache {
        &self.cache
    }

    /// The key as that cache knows it.
    pub fn key<'q, Q: ?Sized>(&self, key: &'q Q) -> Result<Cow<'q, [u8]>>
    where
        K: Borrow<Q>,
        C: Encode<Q>,
    {
        let key = encode::<Q, C>(key, "key")?;
        Ok(if self.prefix.is_empty() { key } else { [&*self.prefix, &key].concat().into() })
    }

    /// GET.
    pub fn get<Q: ?Sized>(&self, key: &Q) -> Result<Option<V>>
    where
        K: Borrow<Q>,
        C: Encode<Q>,
    {
        Self::decode(self.cache.get(self.key(key)?)?)
    }

    /// SET.
    pub fn set<Q: ?Sized>(&self, key: &Q, value: &V, expiry: impl Into<Expiry>) -> Result<()>
    where
        K: Borrow<Q>,
        C: Encode<Q>,
    {
        self.cache.set(self.key(key)?, encode::<V, C>(value, "value")?, expiry)
    }

    /// DEL. Returns whether the key existed.
    pub fn delete<Q: ?Sized>(&self, key: &Q) -> Result<bool>
    where
        K: Borrow<Q>,
        C: Encode<Q>,
    {
        self.cache.delete(self.key(key)?)
    }

    /// Deletes this view's keys, as [`Cache::delete_prefix`] does.
    pub fn clear(&self) -> Result<u64> {
        self.cache.delete_prefix(&self.prefix)
    }

    /// [`Cache::get_or_load`], with a loader whose error can be of any type. Those who waited share that error.
    pub fn get_or_load<Q: ?Sized, R: Into<Loaded<V>>, E: Send + Sync + 'static>(
        &self,
        key: &Q,
        timeout: impl Into<Option<Duration>>,
        load: impl FnOnce() -> Result<R, E>,
    ) -> Result<Option<V>, LoadError<E>>
    where
        K: Borrow<Q>,
        C: Encode<Q>,
    {
        let key = self.key(key)?;
        if let hit @ Some(_) = Self::decode(self.cache.get(&key)?)? {
            return Ok(hit);
        }
        let loaded =
            self.cache.load_missing(&key, timeout.into(), LoadError::sharing(), || Self::encode_answer(load()))?;
        Ok(Self::decode(loaded)?)
    }

    /// [`Cache::get_or_load_async`], likewise.
    pub fn get_or_load_async<Q: ?Sized, R: Into<Loaded<V>>, E: Send + Sync + 'static>(
        &self,
        key: &Q,
        load: impl Future<Output = Result<R, E>>,
    ) -> impl Future<Output = Result<Option<V>, LoadError<E>>>
    where
        K: Borrow<Q>,
        C: Encode<Q>,
    {
        let (key, mut load) = (self.key(key), Some(load));
        async move {
            let key = key?;
            if let hit @ Some(_) = Self::decode(self.cache.get(&key)?)? {
                return Ok(hit);
            }
            let loaded =
                self.cache.load_missing_async(&key, LoadError::sharing(), &mut load, Self::encode_answer).await?;
            Ok(Self::decode(loaded)?)
        }
    }

    fn encode_answer<E>(answer: Result<impl Into<Loaded<V>>, E>) -> Result<Loaded<Vec<u8>>, LoadError<E>> {
        let Loaded { value, when, staleness } = answer.map_err(|error| LoadError::Source(Arc::new(error)))?.into();
        let value = value.map(|value| encode::<V, C>(&value, "value").map(Cow::into_owned)).transpose()?;
        Ok(Loaded { value, when, staleness })
    }

    fn decode(bytes: Option<impl AsRef<[u8]>>) -> Result<Option<V>> {
        let value = bytes.map(|bytes| C::decode(bytes.as_ref())).transpose();
        value.map_err(|cause| Error::Codec(message!("the value cannot be decoded: {cause}")))
    }
}

impl<K, V, C> Clone for TypedCache<K, V, C> {
    fn clone(&self) -> Self {
        Self { cache: self.cache.clone(), prefix: self.prefix.clone(), types: PhantomData }
    }
}

impl<K, V, C> fmt::Debug for TypedCache<K, V, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TypedCache(b\"{}\")", self.prefix.escape_ascii())
    }
}
