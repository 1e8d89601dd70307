//! A forge in memory for your tests, and a conformance suite for your forge.

mod conformance;
mod memory;

pub use conformance::{Stage, conformance};
pub use memory::MemoryForge;

/// Who does something on a forge under test.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Person {
    /// Somebody with write access, whose login is `maintainer`.
    Maintainer,
    /// Somebody without, whose login is `stranger`.
    Stranger,
}

impl Person {
    /// The login.
    pub fn login(self) -> &'static str {
        match self {
            Self::Maintainer => "maintainer",
            Self::Stranger => "stranger",
        }
    }
}
