//! Reading a part of some JSON, and storing how a value has changed.

mod delta;
mod lazy;

pub use delta::{Delta, Piece};
pub use lazy::Json;
