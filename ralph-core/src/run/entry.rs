//! The kinds of journal record. `docs/journal.md` describes each one.
//!
//! A change here is a change of the stored format: it needs a new version in `record`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use ralph_support::json::Delta;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::lanes::LaneTotals;
use super::wire::{self, is_default};
use super::{
    AgentError, CallState, Escalation, Judgement, Location, MergeFailure, Message, Outcome, RunId,
    Snapshot, Usage, Wait,
};

/// What parts have journalled, each under its own name.
pub(crate) type Data = BTreeMap<String, Value>;

/// What happened.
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
        #[serde(flatten)]
        remembered: Remembered,
        /// The names of the gates and detectors that it was taken for.
        parts: Vec<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        ending: Option<Box<Outcome>>,
    },
    Moved(Snapshot),
    AttemptStarted {
        initializer: bool,
        /// Set for the merge of a lane.
        #[serde(default, skip_serializing_if = "is_default")]
        lane: Option<RunId>,
        /// The plan item of that lane.
        #[serde(default, skip_serializing_if = "is_default")]
        item: Option<String>,
    },
    /// Git has merged the lane, or has failed to. The result has not been judged yet.
    Merged {
        message: String,
        #[serde(default, skip_serializing_if = "is_default")]
        question: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        failure: Option<MergeFailure>,
        #[serde(default, skip_serializing_if = "is_default")]
        batch: Vec<super::MergedLane>,
        #[serde(default, skip_serializing_if = "is_default")]
        left_out: Vec<String>,
    },
    /// What is to be done has changed, outside the tree.
    TaskChanged,
    /// A call of another run of the group was larger than any of this one's.
    LargestCall(ralph_support::spending::LargestCall),
    /// What a lane has used so far. It replaces that lane's record before it.
    Lane(Box<LaneTotals>),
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
        /// Set if `message` is shortened, so that detectors get the same text after a resume.
        #[serde(default, skip_serializing_if = "is_default")]
        whole_message: Option<Arc<str>>,
        #[serde(default, with = "wire::maybe_time", skip_serializing_if = "is_default")]
        overage_until: Option<SystemTime>,
        usage: Usage,
        state: CallState,
        /// Set if a wrapper chose one of several agents.
        #[serde(default, skip_serializing_if = "is_default")]
        agent: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        model: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        escalation: Option<Escalation>,
    },
    Judging(Snapshot),
    /// Some of the attempt's work is gone, so what the agent said about it no longer counts.
    #[serde(rename = "undoing")]
    ClaimsVoided,
    RollingBack {
        rollback: Box<Rollback>,
        /// What the gates had found. They cannot find it again once the files are restored.
        judgement: Box<Judgement>,
    },
    RolledBack {
        snapshot: Snapshot,
        saved: Vec<String>,
    },
    Judged {
        judgement: Box<Judgement>,
        snapshot: Snapshot,
        accepted: bool,
        #[serde(flatten)]
        remembered: Remembered,
        #[serde(default, skip_serializing_if = "is_default")]
        ending: Option<Box<Outcome>>,
    },
    Data {
        name: String,
        value: Value,
    },
    /// The next message of the inbox has taken effect, as this. `None` if it could not.
    Taken(Option<Message>),
    Waiting(Wait),
    Tick,
    Paused,
    Stopped(Box<Outcome>),
}

impl Entry {
    pub fn agent_started(initializer: bool) -> Self {
        Self::AttemptStarted { initializer, lane: None, item: None }
    }
}

/// A process opened the run, with these parts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Session {
    pub run: RunId,
    /// Set for a lane.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<Parent>,
    /// The variable that marks this process's children.
    pub marker: String,
    pub agent: String,
    pub gates: Vec<String>,
    pub detectors: Vec<String>,
    pub policies: Data,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sandbox: Option<String>,
    /// See [`RunState::has_safe_defaults`](super::RunState::has_safe_defaults).
    #[serde(default)]
    pub safe_defaults: bool,
    /// What the host asked to have remembered. It is in this record so that a crash cannot leave a
    /// run without the settings that it was started with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: Data,
}

/// The run that a lane works for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Parent {
    pub run: RunId,
    /// The title of the plan item that the lane was given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub item: Option<String>,
}

impl Session {
    /// A session with no parts.
    pub fn blank(run: RunId) -> Self {
        Self {
            run,
            parent: None,
            marker: String::new(),
            agent: String::new(),
            gates: Vec::new(),
            detectors: Vec::new(),
            policies: Data::new(),
            sandbox: None,
            safe_defaults: true,
            data: Data::new(),
        }
    }
}

/// Files that are to go back to an earlier snapshot.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rollback {
    pub from: Snapshot,
    pub to: Snapshot,
    /// Whether everything goes back, commits too.
    pub whole: bool,
    /// The paths to leave as they are if `whole`, and otherwise the paths to restore.
    pub paths: Vec<String>,
}

/// The changes to what gates and detectors remember.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Remembered {
    /// Whole values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: Data,
    /// Values that are written as a change to the one before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deltas: BTreeMap<String, Delta>,
}

/// A value that is shorter than this as JSON is written whole, which a person can read.
const SHORTEST_FOR_DELTA: usize = 512;

impl Remembered {
    /// What has to be journalled so that `stored` holds `new`.
    pub fn changes(stored: &Data, new: Data) -> Self {
        let mut changes = Self::default();
        for (name, value) in new {
            match stored.get(&name) {
                Some(old) if *old == value => {}
                Some(old) if value.to_string().len() >= SHORTEST_FOR_DELTA => {
                    changes.deltas.insert(name, Delta::between(old, &value));
                }
                _ => {
                    changes.data.insert(name, value);
                }
            }
        }
        changes
    }

    /// The error is the name of a value that its delta does not fit.
    pub fn apply_to(self, stored: &mut Data) -> Result<(), String> {
        stored.extend(self.data);
        for (name, delta) in self.deltas {
            let Some(value) = stored.remove(&name).and_then(|old| delta.apply(old)) else {
                return Err(name);
            };
            stored.insert(name, value);
        }
        Ok(())
    }
}
