//! Many writes that wait for the disk together.

use super::Cache;
use crate::base::error::Result;
use crate::engine::When;

impl Cache {
    /// If every write has to wait for a sync, makes these with one, and returns their results.
    /// Otherwise, or if there is no room for the results, it leaves them to the caller.
    pub(crate) fn set_with_one_sync<'a>(
        &self,
        writes: impl ExactSizeIterator<Item = Result<(&'a [u8], &'a [u8], When)>>,
    ) -> Option<Vec<Result<()>>> {
        self.engine.settles_on_disk().then_some(())?;
        let mut results = Vec::new();
        results.try_reserve_exact(writes.len()).ok()?;
        results.extend(writes.map(|write| write.and_then(|(key, value, when)| self.set_in_batch(key, value, when))));
        if results.iter().any(Result::is_ok)
            && let Err(error) = self.engine.settle()
        {
            results.iter_mut().filter(|result| result.is_ok()).for_each(|result| *result = Err(error.clone()));
        }
        Some(results)
    }
}
