//! Counts and times, as a person reads them.

use std::time::SystemTime;

/// Such as `1 test` and `2 tests`.
pub fn count(number: impl Into<u64>, noun: &str) -> String {
    match number.into() {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// `time` in the user's time zone.
pub fn local(time: SystemTime) -> String {
    let time = jiff::ZonedDateTime::try_from(time);
    time.map(|time| time.strftime("%Y-%m-%d %H:%M %Z").to_string()).unwrap_or_default()
}

/// `time` in whole seconds.
pub fn span(time: std::time::Duration) -> String {
    ralph_core::text::duration(std::time::Duration::from_secs(time.as_secs()))
}
