//! The requests: what keys and values look like, and in which order they come.

mod block;
mod script;
pub mod shift;
mod traffic;

pub use block::{BLOCK_LEN, Block, Request, Shape, Values};
pub use script::{Keys, MAX_VALUE_LEN, Model, Player, Script, Sizes, Step};
pub use traffic::{Dataset, Pattern, Throughput, Traffic, draw_zipf, zipf_ids};

/// Multiplying by a prime, modulo a smaller count, visits every number below the count in a scattered order.
const SCATTERING_PRIME: usize = 2_654_435_761;
