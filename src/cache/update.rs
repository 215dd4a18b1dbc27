//! Read-modify-write with the caller's own function.
//!
//! No caller's code runs under a lock, so this is a compare-and-swap: the
//! function decides from the value that it is shown, and its decision takes
//! effect only if the key still has that value.

use std::time::{Duration, Instant};

use super::write::IGNORE_OLD;
use super::{Cache, Condition, Outcome};
use crate::base::error::{Error, Result};
use crate::engine::Expiry;
use crate::engine::Key;
use crate::engine::When;
use crate::engine::{Origin, Request};

/// An update gives up when it has lost this many races, and has been at it for [`PATIENCE`].
const ATTEMPTS: u64 = 100;
const PATIENCE: Duration = Duration::from_secs(1);

/// What [`Cache::update`] is to do with the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update<V, X = Expiry> {
    /// Give it this value and expiry. [`Expiry::Keep`] keeps its TTL.
    Set(V, X),
    /// Delete it.
    Delete,
    /// Leave it as it is.
    Leave,
}

impl Cache {
    /// Shows `decide` the key's value, if any, and atomically does what it returns.
    ///
    /// `decide` runs with no lock held and may call the cache. If the value changes meanwhile it runs again,
    /// so only its last run counts. Updates of one key take turns. One that plain writes, its own
    /// included, beat 100 times in a row and for a second fails with [`Error::Contended`].
    ///
    /// ```
    /// use kvcache::{Expiry, Update};
    ///
    /// # let cache = kvcache::Cache::open("")?;
    /// let score = 42_u64.to_be_bytes();
    /// cache.update("best", |best| {
    ///     let is_record = best.is_none_or(|best| best < &score[..]);
    ///     Ok::<_, kvcache::Error>(if is_record { Update::Set(score, Expiry::Keep) } else { Update::Leave })
    /// })?;
    /// assert_eq!(cache.get("best")?.as_deref(), Some(&score[..]));
    /// # Ok::<(), kvcache::Error>(())
    /// ```
    pub fn update<V: AsRef<[u8]>, E: From<Error>>(
        &self,
        key: impl AsRef<[u8]>,
        mut decide: impl FnMut(Option<&[u8]>) -> Result<Update<V>, E>,
    ) -> Result<Outcome, E> {
        self.update_when(key.as_ref(), |old| {
            Ok(match decide(old)? {
                Update::Set(value, expiry) => Update::Set(value, When::of(expiry)),
                Update::Delete => Update::Delete,
                Update::Leave => Update::Leave,
            })
        })
    }

    pub(crate) fn update_when<V: AsRef<[u8]>, E: From<Error>>(
        &self,
        key: &[u8],
        mut decide: impl FnMut(Option<&[u8]>) -> Result<Update<V, When>, E>,
    ) -> Result<Outcome, E> {
        let (key, claims) = (self.key(key)?, self.engine.claims());
        self.engine.check_process()?;
        let (mut losses, mut since, mut claim) = (0, None, None);
        while losses < ATTEMPTS || since.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
            claims.hold_back(key);
            if losses > 0 && claim.is_none() {
                claim = claims.claim(key);
            }
            let old = self.get(key.bytes)?;
            if let Some(outcome) = self.swap(key, old.as_deref(), decide(old.as_deref())?)? {
                return Ok(outcome);
            }
            losses += 1;
        }
        Err(Error::Contended.into())
    }

    /// Carries out `update`, unless the key's value is no longer `old`.
    fn swap(
        &self,
        key: Key<'_>,
        old: Option<&[u8]>,
        update: Update<impl AsRef<[u8]>, When>,
    ) -> Result<Option<Outcome>> {
        let unless_missing = |outcome| if old.is_some() { outcome } else { Outcome::Missing };
        match update {
            Update::Leave => Ok(Some(unless_missing(Outcome::Unchanged))),
            Update::Set(value, when) => {
                let condition = old.map_or(Condition::Absent, Condition::Equals);
                let (holds, _) = self.set_fully(key.bytes, value.as_ref(), when, condition, IGNORE_OLD)?;
                Ok(holds.then_some(Outcome::Changed))
            }
            Update::Delete => self.engine.apply(Request::new(Origin::Command, key), |edit| {
                if edit.value()?.as_deref() != old {
                    return Ok(None);
                }
                edit.delete();
                Ok(Some(unless_missing(Outcome::Changed)))
            }),
        }
    }
}
