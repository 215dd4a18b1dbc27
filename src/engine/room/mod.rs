//! Keeping the limit: what happens when a write finds no room.
//!
//! # How the limit is divided
//!
//! ```text
//! |<------------------------------- maxmemory -------------------------------->|
//! |  entries                | holes | index, policy, metadata | reserve | margin |
//! |<----- the quota ------->|                                           ^
//! |<-- segments and large blocks -->|                          the ledger's cap
//! ```
//!
//! A write needs two things: *quota* for its bytes, and a *place* for them.
//!
//! Quota alone says whether the cache is full. It is a count of bytes, so it does not depend on how
//! they lie, and a write that lacks it [evicts](evict). The quota stops short of the heap's size, which
//! leaves a few percent in holes: the fewer there are, the more entries have to move to make one fit.
//!
//! A small entry's place is a hole in a segment. If its writer has none in stock it [finds one](fit): it
//! sweeps on, or adds a segment, or moves a few entries out of the way. A large entry's place is pages of its
//! own. If segments are taking those up, one is [emptied](compact) into the holes of the others. The
//! reserve is where its entries go when no hole fits them, so that this can always be done.
//!
//! The margin covers what is charged after the fact, such as new metadata, and what jemalloc keeps
//! outside the arena for each thread that calls it.
//!
//! # Who does the work
//!
//! A write does what it can in its own lane. Whatever is slow, or needs other lanes' holes, is done
//! [in turn](turn): one writer at a time, in the order of asking, while the others sleep. Writers of
//! large values would otherwise all evict for themselves at once, and empty the cache between them.
//!
//! The decisions are in [`plan`], as functions from figures to actions.

mod budget;
mod buffer;
mod compact;
mod evict;
mod fit;
mod plan;
mod sizing;
mod turn;
mod upkeep;

pub(crate) use budget::Budget;
pub(super) use budget::{addresses_for, check_addresses, check_limit};
pub(crate) use buffer::Buffer;
pub(super) use compact::Compaction;
pub(super) use evict::Lack;
pub(super) use plan::Occasion;
pub(crate) use plan::footprint_of;
pub(super) use sizing::{BUCKETS_PER_STEP, MAX_LOAD, MIN_LOAD, Sizing};
pub(crate) use turn::Need;
pub(super) use upkeep::UpkeepNotes;
