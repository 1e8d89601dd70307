use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Entry, Parent, RunId, wire};

/// The format version that this release writes. It reads this one and all before it.
const NEWEST: u32 = 3;

/// One line of a run's journal.
///
/// A store keeps it as JSON and need not look inside. [`RunState`](crate::run::RunState) gives it meaning.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The format version in which it was written.
    v: u32,
    seq: u64,
    #[serde(with = "wire::time")]
    pub(crate) at: SystemTime,
    #[serde(rename = "elapsed_ms", with = "wire::millis")]
    pub(crate) elapsed: Duration,
    pub(crate) entry: Entry,
}

/// Stored records that cannot be used. They are never changed or skipped.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FormatError {
    /// A later release wrote them, in this format version.
    #[error("format version {0} is newer than the {NEWEST} that this release reads; upgrade ralph")]
    Newer(u32),
    /// They are not what any release wrote.
    #[error("the journal is damaged: {0}")]
    Damaged(String),
}

impl Record {
    pub(crate) fn new(seq: u64, at: SystemTime, elapsed: Duration, entry: Entry) -> Self {
        Self { v: NEWEST, seq, at, elapsed, entry }
    }

    /// The record's index in its journal, from 0.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    /// When it was written.
    pub fn at(&self) -> SystemTime {
        self.at
    }

    /// Whether this is the first record of a lane. A store leaves those runs out of its
    /// [list](crate::store::StateStore::runs).
    pub fn opens_lane(&self) -> bool {
        self.parent().is_some()
    }

    /// For an `opened` record, the run that it names as its parent.
    pub(super) fn parent(&self) -> Option<Parent> {
        let Entry::Opened(session) = &self.entry else { return None };
        if self.v >= 3 {
            return session.parent.clone();
        }
        // Formats 1 and 2 have no such field, and tell a lane only by its name.
        let ending = format!("--lane-{}", session.run.lane_number()?);
        let run: RunId = session.run.as_str().strip_suffix(&ending)?.parse().ok()?;
        Some(Parent { run, item: None })
    }

    /// Whether this record, and all before it, must survive a power cut once `append` returns.
    /// Any record must survive the death of the process.
    pub fn needs_sync(&self) -> bool {
        matches!(
            self.entry,
            Entry::AttemptStarted { .. }
                | Entry::ClaimsVoided
                | Entry::RollingBack { .. }
                | Entry::Taken(_)
                | Entry::Waiting(_)
                | Entry::Paused
                | Entry::Stopped(_)
        )
    }

    /// The record as one line of JSON, without a line end.
    pub fn to_json(&self) -> Result<String, FormatError> {
        serde_json::to_string(self).map_err(|error| FormatError::Damaged(error.to_string()))
    }

    /// Reads what [`to_json`](Self::to_json) wrote, in this or an earlier release.
    pub fn from_json(json: &[u8]) -> Result<Self, FormatError> {
        #[derive(Deserialize)]
        struct Versioned {
            v: u32,
        }
        let record = serde_json::from_slice::<Self>(json);
        let version = match &record {
            Ok(record) => record.v,
            Err(_) => serde_json::from_slice(json).map_or(NEWEST, |Versioned { v }| v),
        };
        if version > NEWEST {
            return Err(FormatError::Newer(version));
        }
        record.map_err(|error| FormatError::Damaged(error.to_string()))
    }
}
