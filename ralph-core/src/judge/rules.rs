//! How strictly an attempt is judged. The engine chooses this, and the judge need not know why.

/// How much of the task a run has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// All of it.
    #[default]
    Whole,
    /// A part. It may complete while checks fail, since other parts are still to do, and is never
    /// verified. It has no reviews or final gates, and only the detectors that are added for the part.
    Part,
}

/// Where the changes of an attempt came from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Source {
    #[default]
    Agent,
    /// Another run, which still has the work and its notes if they are rejected here.
    OtherRun,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Rules {
    pub scope: Scope,
    pub source: Source,
}

impl Rules {
    pub fn tolerates_failing_checks(self) -> bool {
        self.scope == Scope::Part
    }

    /// Whether an agent has seen the owner's instructions, could give up, and has written notes that
    /// exist nowhere else.
    pub fn has_agent(self) -> bool {
        self.source == Source::Agent
    }

    /// Whether a check that no longer passes would send work back, and so gets a second run in case it is flaky.
    pub fn retries_regressions(self) -> bool {
        self.source == Source::OtherRun || self.scope == Scope::Part
    }

    /// An agent's work is kept when a guard only objects, since the next iteration can put it right.
    /// Another run's is sent back, because further runs build on the whole task's branch meanwhile.
    pub fn rejects_on_any_objection(self) -> bool {
        self.source == Source::OtherRun && self.scope == Scope::Whole
    }
}
