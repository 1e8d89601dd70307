use std::time::SystemTime;

use serde::Serialize;

use crate::run::Action;

/// What a gate found, and what is to follow.
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct Verdict {
    pub(crate) action: Action,
    pub(crate) evidence: String,
    pub(crate) paths: Vec<String>,
    pub(crate) tests: Option<u64>,
    pub(crate) notes: Vec<String>,
    pub(crate) data: Option<serde_json::Value>,
    pub(crate) uncommitted: bool,
    pub(crate) retry_at: Option<SystemTime>,
}

impl Verdict {
    fn new(action: Action, evidence: impl Into<String>) -> Self {
        let (paths, tests, notes, data, uncommitted, retry_at) = Default::default();
        Self { action, evidence: evidence.into(), paths, tests, notes, data, uncommitted, retry_at }
    }

    /// The gate passes.
    pub fn pass() -> Self {
        Self::new(Action::Pass, "")
    }

    /// The work is kept, the agent gets `evidence`, and the run does not complete.
    pub fn fail(evidence: impl Into<String>) -> Self {
        Self::new(Action::Keep, evidence)
    }

    /// Passes if `passed`, and otherwise fails with `evidence`.
    pub fn pass_if(passed: bool, evidence: impl Into<String>) -> Self {
        if passed { Self::pass() } else { Self::fail(evidence) }
    }

    /// As [`fail`](Self::fail), and `paths` go back to the last accepted state.
    pub fn restore(
        paths: impl IntoIterator<Item = impl Into<String>>,
        evidence: impl Into<String>,
    ) -> Self {
        Self::new(Action::Restore, evidence).blaming(paths)
    }

    /// The whole iteration is saved and then undone. Notes files keep what they gained.
    pub fn reject(evidence: impl Into<String>) -> Self {
        Self::new(Action::Reject, evidence)
    }

    /// No verdict can be had before `time`, as when a reviewer is rate limited. The run waits, and
    /// then judges the same work again.
    pub fn retry_at(time: SystemTime, why: impl Into<String>) -> Self {
        Self { retry_at: Some(time), ..Self::fail(why) }
    }

    /// Names the paths at fault. A rejection undoes them even if they are notes.
    pub fn blaming(self, paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { paths: paths.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets the evidence, which for a pass is what reviews get to see.
    pub fn with_evidence(self, evidence: impl Into<String>) -> Self {
        Self { evidence: evidence.into(), ..self }
    }

    /// Says how many tests were executed. A pass with none verifies nothing.
    pub fn with_tests(self, executed: impl Into<Option<u64>>) -> Self {
        Self { tests: executed.into(), ..self }
    }

    /// Adds a remark for the user, which changes nothing.
    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    /// Says that the agent should have committed: the iteration made no progress, and the
    /// workspace does not commit for it.
    pub fn uncommitted(self) -> Self {
        Self { uncommitted: true, ..self }
    }

    /// Journals `value`, for [`Inspection::remembered`](crate::Inspection::remembered) to return
    /// next time. It is dropped if the iteration is rejected. Outside [`Phase::Iteration`](crate::Phase),
    /// a gate that keeps a high-water mark should remember what it finds, and not judge it.
    pub fn remember(self, value: impl Serialize) -> Self {
        Self { data: serde_json::to_value(value).ok(), ..self }
    }

    /// Whether the gate passed.
    pub fn passed(&self) -> bool {
        self.action == Action::Pass
    }

    /// The evidence.
    pub fn evidence(&self) -> &str {
        &self.evidence
    }
}
