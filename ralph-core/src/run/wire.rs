//! How times are written in JSON: instants as RFC 3339 text, durations as milliseconds.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use ralph_support::CENTURY;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(crate) fn timestamp(time: SystemTime) -> Timestamp {
    Timestamp::try_from(time).unwrap_or(Timestamp::MAX)
}

/// `time + by`, with absurd durations cut to a century so that the sum cannot overflow.
pub(crate) fn later(time: SystemTime, by: Duration) -> SystemTime {
    time.checked_add(by.min(CENTURY)).unwrap_or(time)
}

pub(crate) use ralph_support::is_default;

pub(crate) mod time {
    use super::*;

    pub fn serialize<S: Serializer>(time: &SystemTime, to: S) -> Result<S::Ok, S::Error> {
        timestamp(*time).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<SystemTime, D::Error> {
        SystemTime::try_from(Timestamp::deserialize(from)?).map_err(serde::de::Error::custom)
    }
}

pub(crate) mod maybe_time {
    use super::*;

    pub fn serialize<S: Serializer>(time: &Option<SystemTime>, to: S) -> Result<S::Ok, S::Error> {
        time.map(timestamp).serialize(to)
    }

    pub fn deserialize<'de, D>(from: D) -> Result<Option<SystemTime>, D::Error>
    where
        D: Deserializer<'de>,
    {
        let time = Option::<Timestamp>::deserialize(from)?.map(SystemTime::try_from);
        time.transpose().map_err(serde::de::Error::custom)
    }
}

pub(crate) mod millis {
    use super::*;

    pub fn serialize<S: Serializer>(duration: &Duration, to: S) -> Result<S::Ok, S::Error> {
        u64::try_from(duration.as_millis()).unwrap_or(u64::MAX).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        u64::deserialize(from).map(Duration::from_millis)
    }
}
