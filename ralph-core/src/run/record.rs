use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::wire::{self, is_default};
use super::{AgentError, Judgement, Location, Outcome, RunId, Snapshot, Usage, Wait};

/// The format that this release writes. It reads this one and all before it.
const FORMAT: u32 = 1;

/// One line of a run's journal.
///
/// A store keeps it as JSON and need not look inside. [`RunState`](super::RunState) gives it meaning.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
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
    #[error("format version {0} is newer than the {FORMAT} that this release reads; upgrade ralph")]
    Newer(u32),
    /// They are not what any release wrote.
    #[error("the journal is damaged: {0}")]
    Damaged(String),
}

impl Record {
    pub(crate) fn new(seq: u64, at: SystemTime, elapsed: Duration, entry: Entry) -> Self {
        Self { v: FORMAT, seq, at, elapsed, entry }
    }

    /// The record's place in its journal, from 0.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    /// When it was written.
    pub fn at(&self) -> SystemTime {
        self.at
    }

    /// Whether this record, and all before it, must survive a power cut once `append` returns.
    /// Any record must survive the death of the process.
    pub fn needs_sync(&self) -> bool {
        use Entry::*;
        matches!(self.entry, AttemptStarted { .. } | Undoing | Waiting(_) | Paused | Stopped(_))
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
            Err(_) => serde_json::from_slice(json).map_or(FORMAT, |Versioned { v }| v),
        };
        if version > FORMAT {
            return Err(FormatError::Newer(version));
        }
        record.map_err(|error| FormatError::Damaged(error.to_string()))
    }
}

/// What parts have journalled, each under its own name.
pub(crate) type Data = BTreeMap<String, Value>;

/// What happened. `docs/journal.md` describes each kind; a change here is a change of format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    Opened(Box<Session>),
    Located(Location),
    Prompt {
        text: Arc<str>,
        initializer: Option<Arc<str>>,
    },
    Baseline {
        snapshot: Snapshot,
        judgement: Box<Judgement>,
        data: Data,
        /// The names of the gates and detectors that it was taken for.
        parts: Vec<String>,
    },
    Moved(Snapshot),
    AttemptStarted {
        initializer: bool,
    },
    Usage {
        call: u32,
        usage: Usage,
        state: CallState,
    },
    AgentEnded {
        error: Option<AgentError>,
        message: String,
        #[serde(default, skip_serializing_if = "is_default")]
        shortened: bool,
        #[serde(default, with = "wire::maybe_time", skip_serializing_if = "is_default")]
        overage_until: Option<SystemTime>,
        usage: Usage,
        state: CallState,
    },
    Judging(Snapshot),
    Undoing,
    Judged {
        judgement: Box<Judgement>,
        snapshot: Snapshot,
        accepted: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        data: Data,
        #[serde(default, skip_serializing_if = "is_default")]
        ending: Option<Box<Outcome>>,
    },
    Data {
        name: String,
        value: Value,
    },
    Waiting(Wait),
    Tick,
    Paused,
    Stopped(Box<Outcome>),
}

/// A process took the run up, with these parts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Session {
    pub run: RunId,
    /// The variable that marks this process's children.
    pub marker: String,
    pub agent: String,
    pub gates: Vec<String>,
    pub detectors: Vec<String>,
    pub policies: Data,
    /// What the host asked to have remembered. It is here so that no crash can part the two.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: Data,
}

impl Session {
    /// A session with no parts.
    pub fn blank(run: RunId) -> Self {
        let (marker, agent, gates, detectors, policies, data) = Default::default();
        Self { run, marker, agent, gates, detectors, policies, data }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CallState {
    Running,
    Done,
    /// Ended before it could give a full report.
    Cut,
}
