//! A workspace in memory, and a suite for workspaces of your own. Needs the feature `testing`.

mod conformance;
mod memory;

pub use conformance::workspace;
pub use memory::MemoryWorkspace;
