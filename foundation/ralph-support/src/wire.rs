//! How times are written in JSON: instants as RFC 3339 text, durations as milliseconds.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::CENTURY;
pub use crate::is_default;

/// `time`, or the latest one that can be written.
pub fn timestamp(time: SystemTime) -> Timestamp {
    Timestamp::try_from(time).unwrap_or(Timestamp::MAX)
}

/// `time + by`, with absurd durations cut to a century so that the sum cannot overflow.
pub fn later(time: SystemTime, by: Duration) -> SystemTime {
    time.checked_add(by.min(CENTURY)).unwrap_or(time)
}

/// An instant, for `#[serde(with)]`.
pub mod time {
    use super::*;

    /// Writes it.
    pub fn serialize<S: Serializer>(time: &SystemTime, to: S) -> Result<S::Ok, S::Error> {
        timestamp(*time).serialize(to)
    }

    /// Reads it.
    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<SystemTime, D::Error> {
        SystemTime::try_from(Timestamp::deserialize(from)?).map_err(serde::de::Error::custom)
    }
}

/// An instant or none, for `#[serde(with)]`.
pub mod maybe_time {
    use super::*;

    /// Writes it.
    pub fn serialize<S: Serializer>(time: &Option<SystemTime>, to: S) -> Result<S::Ok, S::Error> {
        time.map(timestamp).serialize(to)
    }

    /// Reads it.
    pub fn deserialize<'de, D>(from: D) -> Result<Option<SystemTime>, D::Error>
    where
        D: Deserializer<'de>,
    {
        let time = Option::<Timestamp>::deserialize(from)?.map(SystemTime::try_from);
        time.transpose().map_err(serde::de::Error::custom)
    }
}

/// A duration, for `#[serde(with)]`.
pub mod millis {
    use super::*;

    /// Writes it.
    pub fn serialize<S: Serializer>(duration: &Duration, to: S) -> Result<S::Ok, S::Error> {
        u64::try_from(duration.as_millis()).unwrap_or(u64::MAX).serialize(to)
    }

    /// Reads it.
    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        u64::deserialize(from).map(Duration::from_millis)
    }
}
