//! The requests: what keys and values look like, and in which order they come.

mod block;
mod traffic;

pub use block::{BLOCK_LEN, Block, Request, Shape, Values};
pub use traffic::{Dataset, Pattern, Throughput, Traffic, draw_zipf};
