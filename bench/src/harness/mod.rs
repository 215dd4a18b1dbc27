//! What every suite needs: processes, timers, the kernel's memory figures, tables.

mod process;
mod resident;
mod table;
mod timing;

pub use process::{isolate, isolate_each};
pub use resident::{Resident, ResidentMeter};
pub use table::{Spread, Table, geometric_mean, highest, lowest, mean, show_rate, show_ratio};
pub use timing::{best_rate, on_threads};

pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;
