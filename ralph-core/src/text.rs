//! Text that comes from files and processes, and text that goes to people.

pub use ralph_support::screen::Screen;
pub use ralph_support::text::{
    Excerpt, decode, decode_for_editing, duration, fenced, list, shorten,
};
