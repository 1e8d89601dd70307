//! The spans of `tracing` that carry usage.

/// A span with room for what was used in it.
macro_rules! usage_span {
    ($name:literal, $($fields:tt)*) => {
        tracing::info_span!($name, $($fields)*, tokens = tracing::field::Empty, cost_usd = tracing::field::Empty)
    };
}
pub(crate) use usage_span;
