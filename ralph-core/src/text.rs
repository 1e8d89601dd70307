//! Text that comes from files and processes, and text that goes to people.

pub use ralph_support::text::{Excerpt, decode, duration, fenced, list, shorten};
