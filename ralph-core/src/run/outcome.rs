use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::wire;

/// A time before which the run does nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Wait {
    /// When the wait ends.
    #[serde(with = "wire::time")]
    pub until: SystemTime,
    /// What it is for.
    pub why: String,
}

/// Where a run stands, in a word.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// Every gate passed and every detector said done.
    Completed,
    /// Something is broken that a person has to fix.
    Failed,
    /// A limit was reached.
    Limit,
    /// The agent was getting nowhere.
    Stalled,
    /// The agent or the plan says that the rest cannot be done.
    Blocked,
    /// Someone stopped it.
    Interrupted,
    /// Unfinished, and at work.
    Running,
    /// Unfinished, and waiting, as for a rate limit to reset.
    Waiting,
    /// Unfinished, between two calls of `step()`.
    Paused,
    /// Unfinished, and its process is gone.
    Crashed,
}

/// Why a run stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// The work is done.
    Done,
    /// The work was done before the first iteration.
    AlreadyDone,
    /// The agent failed for good, or too often.
    AgentFailed,
    /// A gate or detector could not judge.
    GateFailed,
    /// The working tree could not be made, read or restored.
    WorkspaceFailed,
    /// The journal could not be written.
    StoreFailed,
    /// A cap was set, and the agent did not report what it counts.
    CostUnknown,
    /// The limit on iterations.
    Iterations,
    /// The limit on time.
    Time,
    /// The limit on cost.
    Cost,
    /// The limit on tokens.
    Tokens,
    /// A rate limit lasts longer than the run may wait.
    RateLimit,
    /// A custom policy, named in the detail.
    Policy,
    /// Several iterations in a row made no progress.
    NoProgress,
    /// Files or plan items keep going back to earlier states.
    Oscillation,
    /// The agent gave up.
    AgentBlocked,
    /// Only blocked items, and those that depend on them, are left in the plan.
    PlanBlocked,
    /// Nothing can be done until the owner answers a [question](super::RunState::open_questions).
    Question,
    /// The host program got a signal.
    Signal,
    /// The host program asked for the stop.
    Requested,
}

impl Reason {
    /// The outcome that this reason belongs to.
    pub fn status(self) -> Status {
        self.describe().0
    }

    /// The word for it in a [`Summary`](super::Summary). It is unique within its status.
    pub fn as_str(self) -> &'static str {
        self.describe().1
    }

    /// The word that [`as_str`](Self::as_str) gives for some reason, if `text` is one.
    pub(super) fn known_word(text: &str) -> Option<&'static str> {
        use Reason::*;
        let all = [
            Done,
            AlreadyDone,
            AgentFailed,
            GateFailed,
            WorkspaceFailed,
            StoreFailed,
            CostUnknown,
            Iterations,
            Time,
            Cost,
            Tokens,
            RateLimit,
            Policy,
            NoProgress,
            Oscillation,
            AgentBlocked,
            PlanBlocked,
            Question,
            Signal,
            Requested,
        ];
        all.into_iter().map(Self::as_str).find(|word| *word == text)
    }

    fn describe(self) -> (Status, &'static str) {
        match self {
            Self::Done => (Status::Completed, "done"),
            Self::AlreadyDone => (Status::Completed, "already_done"),
            Self::AgentFailed => (Status::Failed, "agent"),
            Self::GateFailed => (Status::Failed, "gate"),
            Self::WorkspaceFailed => (Status::Failed, "workspace"),
            Self::StoreFailed => (Status::Failed, "store"),
            Self::CostUnknown => (Status::Failed, "cost_unknown"),
            Self::Iterations => (Status::Limit, "iterations"),
            Self::Time => (Status::Limit, "time"),
            Self::Cost => (Status::Limit, "cost"),
            Self::Tokens => (Status::Limit, "tokens"),
            Self::RateLimit => (Status::Limit, "rate_limit"),
            Self::Policy => (Status::Limit, "policy"),
            Self::NoProgress => (Status::Stalled, "no_progress"),
            Self::Oscillation => (Status::Stalled, "oscillation"),
            Self::AgentBlocked => (Status::Blocked, "agent"),
            Self::PlanBlocked => (Status::Blocked, "plan"),
            Self::Question => (Status::Blocked, "question"),
            Self::Signal => (Status::Interrupted, "signal"),
            Self::Requested => (Status::Interrupted, "requested"),
        }
    }
}

impl Status {
    /// The exit code for a program that ends with such a run: 0 completed, 1 failed, 3 limit,
    /// 4 stalled, 5 blocked, 130 interrupted. 2 is left for a run that was refused.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Completed => 0,
            Self::Limit => 3,
            Self::Stalled => 4,
            Self::Blocked => 5,
            Self::Interrupted => 130,
            _ => 1,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// How a run ended, and what it took.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[must_use = "a run that reached a limit also returns `Ok`"]
pub struct Outcome {
    /// Why it stopped.
    pub reason: Reason,
    /// The same for a person, with the evidence and what to do next.
    pub detail: String,
    /// Whether it completed on the word of a check or a review, and not only on the agent's, and
    /// every [final](super::Role::Final) gate passed.
    pub verified: bool,
    /// The iterations used.
    pub iterations: u32,
    /// The tokens and money used.
    pub usage: super::Usage,
    /// Where the work is.
    pub location: Option<super::Location>,
    /// The full id of the commit that holds the accepted work, if one does. It is this commit that
    /// is verified, whatever happens to the branch later.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// What the owner should look at before merging.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub review: Vec<super::ReviewItem>,
    /// Each claim about the work with its evidence, if the run got as far as its verification.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub proof: Vec<super::Claim>,
    /// The tests, or else the checks, that failed and then passed on the same tree.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flaky: Vec<String>,
}

impl Outcome {
    /// The outcome in a word.
    pub fn status(&self) -> Status {
        self.reason.status()
    }

    /// The branch that has the work. A run that works in place has none of its own.
    pub fn branch(&self) -> Option<&str> {
        self.location.as_ref()?.branch.as_deref()
    }

    /// Takes `verified` back if the run's branch is now at `tip`, and that is not the commit which was
    /// verified. Returns whether it did.
    pub fn unverify_if_moved(&mut self, tip: &str) -> bool {
        let Some(commit) = self.commit.as_ref().filter(|commit| self.verified && *commit != tip)
        else {
            return false;
        };
        self.detail =
            format!("the branch is at {tip:.12}, and it is {commit:.12} that was verified");
        self.verified = false;
        true
    }

    /// Whether the run completed, verified or not.
    pub fn is_completed(&self) -> bool {
        self.status() == Status::Completed
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unverified = if self.is_completed() && !self.verified { ", unverified" } else { "" };
        write!(f, "{} ({}{unverified}): {}", self.status(), self.reason.as_str(), self.detail)?;
        for claim in &self.proof {
            write!(f, "\n{claim}")?;
        }
        for name in &self.flaky {
            write!(f, "\nFlaky: {name}")?;
        }
        for item in &self.review {
            write!(f, "\nTo review: {item}")?;
        }
        Ok(())
    }
}
