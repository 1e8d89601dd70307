use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ralph_plan::PlanProgress;
use serde::{Deserialize, Serialize};

use super::proof::{Claim, ClaimState};
use super::wire::{self, is_default};
use super::{AgentError, Change, ErrorKind, ReviewItem, RunId, Usage};
use crate::results::TestResults;

/// One call of the agent, and what the loop made of it.
///
/// Each attempt is an iteration, except one that a rate limit or an outage refused, and the merge of a lane.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attempt {
    /// Counts every attempt, from 1. Artifacts are filed under it.
    pub number: u32,
    /// The iteration that this was an attempt at, from 1.
    pub iteration: u32,
    /// Whether it had the initializer's prompt.
    pub initializer: bool,
    /// Set if no agent was called, and the work of this lane was [merged](crate::scheduler::Scheduler::merge_lanes) instead.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lane: Option<RunId>,
    /// The plan item of that lane.
    #[serde(default, skip_serializing_if = "is_default")]
    pub item: Option<String>,
    /// If more lanes were merged after that one, all of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub batch: Vec<MergedLane>,
    /// The files that conflict, if the rest was merged without them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub left_out: Vec<String>,
    /// Why git could not merge that lane, if it could not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub merge_failure: Option<MergeFailure>,
    /// The agent that made it. Of a wrapper such as [`Fallback`](crate::agent::Fallback), the one it chose.
    /// It is empty for a merge.
    pub agent: String,
    /// The model, if the agent named it.
    pub model: Option<String>,
    /// Set if the run has a stronger agent to turn to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub escalation: Option<Escalation>,
    /// When the agent started.
    #[serde(with = "wire::time")]
    pub started: SystemTime,
    /// When the agent ended. Until then, the same as `started`.
    #[serde(with = "wire::time")]
    pub ended: SystemTime,
    /// How the agent failed, if it did.
    pub error: Option<AgentError>,
    /// The agent's final message; its head and tail if over 8 KiB.
    pub message: String,
    /// What the agent and any reviewers used.
    pub usage: Usage,
    /// Set if a subscription ran into paid overage: when its allowance returns.
    #[serde(with = "wire::maybe_time")]
    pub overage_until: Option<SystemTime>,
    /// What the gates and detectors found.
    pub judgement: Judgement,
}

/// One of several lanes that were merged and judged together.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MergedLane {
    /// Its name.
    pub lane: RunId,
    /// Its plan item.
    pub item: Option<String>,
    /// What its work amounts to.
    pub evidence: super::Evidence,
}

/// Why git could not merge a lane.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MergeFailure {
    /// A crash or a cancel cut it off. It can be made again as it was.
    #[error("the merge was cut off")]
    Interrupted,
    /// It conflicts, or git or the setup command failed, with this message.
    #[error("{0}")]
    Failed(String),
}

/// Which of the two agents of an [`Escalate`](crate::agent::Escalate) made an attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Escalation {
    /// The usual one. The stronger one is still to come, so this does not count toward a stall.
    Available,
    /// The stronger one.
    Used,
}

impl Attempt {
    /// The lanes that it merged, or tried to.
    pub fn lanes(&self) -> impl Iterator<Item = &RunId> {
        self.lane.iter().chain(self.batch.iter().skip(1).map(|merged| &merged.lane))
    }

    /// The kind of the agent's failure, if it failed.
    pub fn error_kind(&self) -> Option<ErrorKind> {
        self.error.as_ref().map(|error| error.kind)
    }

    /// Whether the agent had its turn. One that was rate limited, or cut off by the user, a crash of
    /// ours or the end of the budget, says nothing about how it is getting on.
    pub fn had_its_turn(&self) -> bool {
        !self.was_refused()
            && self.lane.is_none()
            && !matches!(self.error_kind(), Some(ErrorKind::Interrupted | ErrorKind::Budget))
    }

    /// Whether a rate limit or an outage refused the attempt.
    pub fn was_refused(&self) -> bool {
        self.error_kind().is_some_and(ErrorKind::is_refusal)
    }

    /// Whether the agent said "no budget" without having used anything. The budget is then not the
    /// run's own, but a wrapper's, such as one that several loops share.
    pub fn hit_outside_budget(&self) -> bool {
        self.error_kind() == Some(ErrorKind::Budget) && self.usage == Usage::ZERO
    }
}

/// What the loop found in a working tree, and did about it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Judgement {
    /// The gates that ran, in order.
    pub gates: Vec<GateReport>,
    /// Whether the agent changed the project, and the change was kept. Notes, files that gates
    /// write, empty commits and plan edits that move no item do not count.
    pub progress: bool,
    /// The first 200 files of the agent's work, without notes and plans.
    #[serde(skip_serializing_if = "is_default")]
    pub changes: Vec<Change>,
    /// The first 50 commits that the agent made, each as a short id and its subject.
    #[serde(skip_serializing_if = "is_default")]
    pub commits: Vec<String>,
    /// Whether the work was rejected.
    #[serde(skip_serializing_if = "is_default")]
    pub rejected: bool,
    /// Where work that was undone can be found, such as a git ref.
    #[serde(skip_serializing_if = "is_default")]
    pub saved: Vec<String>,
    /// The detectors that did not say done.
    #[serde(skip_serializing_if = "is_default")]
    pub waiting_for: Vec<String>,
    /// How far the plan has come, if there is one.
    #[serde(skip_serializing_if = "is_default")]
    pub plan: Option<PlanProgress>,
    /// What the agent asked the owner.
    #[serde(skip_serializing_if = "is_default")]
    pub question: Option<String>,
    /// What detectors want the next agent to know, such as why a promise did not count.
    #[serde(skip_serializing_if = "is_default")]
    pub advice: Vec<String>,
}

impl Judgement {
    /// How many changed files a judgement names.
    pub(crate) const MOST_CHANGES: usize = 200;

    pub(crate) fn may_have_changed(&self, path: &str) -> bool {
        self.changes.len() >= Self::MOST_CHANGES
            || self.changes.iter().any(|change| change.path == path)
    }

    /// The gates that did not pass.
    pub fn failures(&self) -> impl Iterator<Item = &GateReport> {
        self.gates.iter().filter(|gate| !gate.passed())
    }

    /// Whether the work is done, and all that is wrong with it is that it could not be verified.
    pub(crate) fn is_only_unverified(&self) -> bool {
        self.failures().next().is_some() && self.failures().all(|gate| gate.may_complete)
    }

    /// The tests that all checks executed together, if any check's output was recognised.
    pub fn tests(&self) -> Option<u64> {
        // A final gate counts the same tests again.
        let first_runs = self.gates.iter().filter(|gate| gate.role != Role::Final);
        first_runs.filter_map(|gate| gate.tests).reduce(u64::saturating_add)
    }
}

/// When a gate runs, and what its passing proves. Roles run in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// Looks for cheating before any of the agent's code runs. Passing proves nothing.
    Guard,
    /// Verifies the work, as tests and linters do.
    Check,
    /// A guard that needs the checks' results.
    Audit,
    /// Verifies the work at a cost, so it runs only when everything else says done.
    Review,
    /// Decides whether a run that is about to complete is verified. It runs after the work has been
    /// committed, so it can fail, and cannot restore or reject. See [`verify`](crate::verify).
    Final,
}

/// What follows from a gate's verdict.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// The gate passed.
    Pass,
    /// The work is kept, the evidence goes to the agent, and the run does not complete.
    Keep,
    /// As `Keep`, but some paths go back to the last accepted state.
    Restore,
    /// The whole iteration goes back to the last accepted state.
    Reject,
}

/// One gate's verdict, as recorded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GateReport {
    /// The gate's name.
    pub name: String,
    /// The gate's role.
    pub role: Role,
    /// What follows from the verdict.
    pub action: Action,
    /// The gate's raw output; its head and tail if over 16 KiB. The journal drops it for a check
    /// that passed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub evidence: String,
    /// The artifact that holds all of the output.
    #[serde(default, skip_serializing_if = "is_default")]
    pub log: Option<String>,
    /// Whether `log` holds more than `evidence`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shortened: bool,
    /// The paths at fault.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paths: Vec<String>,
    /// How many tests were executed, if the gate could tell.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tests: Option<u64>,
    /// What the test runner reported. The journal keeps it [abridged](TestResults::abridged).
    #[serde(default, skip_serializing_if = "is_default")]
    pub results: Option<Arc<TestResults>>,
    /// Whether this failure only keeps the run from being verified, and not from completing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub may_complete: bool,
    /// What the owner should look at.
    #[serde(default, skip_serializing_if = "is_default")]
    pub review: Vec<ReviewItem>,
    /// What the gate asks the owner.
    #[serde(default, skip_serializing_if = "is_default")]
    pub question: Option<String>,
    /// What the gate wants the agent to know before it works.
    #[serde(default, skip_serializing_if = "is_default")]
    pub advice: String,
    /// The number that the gate measured.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metric: Option<f64>,
    /// Remarks for the user that change nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notes: Vec<String>,
    /// How long the gate took.
    #[serde(rename = "took_ms", with = "wire::millis")]
    pub took: Duration,
    /// The tests, or else the check, that failed and then passed on the same tree.
    #[serde(default, skip_serializing_if = "is_default")]
    pub flaky: Vec<String>,
    /// Whether it has failed in a way that does not hold the run open, as when only tests fail that did at the start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tolerated: bool,
    /// The claims, if this is the report of the verification.
    #[serde(default, skip_serializing_if = "is_default")]
    pub proof: Vec<Claim>,
    /// Whether the initializer is to go on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) holds_initializer: bool,
    /// Names for all that the owner would grant by accepting those claims which have failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) to_grant: Vec<String>,
    /// The command line that a check ran. It is not journalled.
    #[serde(skip)]
    pub(crate) command: String,
}

impl GateReport {
    /// Whether it keeps the run from completing.
    pub(crate) fn holds_up(&self) -> bool {
        !self.passed() && !self.tolerated
    }

    /// The names of its failing tests, as far as its runner gives them.
    pub fn failing(&self) -> impl Iterator<Item = &str> {
        self.results.iter().flat_map(|results| results.failing())
    }

    /// Whether it got to all of its tests, and named each one that failed.
    pub(crate) fn is_whole(&self) -> bool {
        let Some(results) = self.results.as_deref().filter(|_| !self.timed_out()) else {
            return false;
        };
        let failed =
            results.executed().map_or(1, |executed| executed.saturating_sub(results.passed));
        !results.incomplete && results.failing().count() as u64 >= failed
    }

    /// This report, which is of a second run on the same tree, with what failed only in `first` named as flaky.
    pub(crate) fn after_flaky(mut self, first: &Self) -> Self {
        let still: std::collections::BTreeSet<&str> = self.failing().collect();
        let names: Vec<String> = first
            .failing()
            .filter(|name| !still.contains(name))
            .take(200)
            .map(str::to_owned)
            .collect();
        self.flaky = if names.is_empty() { vec![self.name.clone()] } else { names };
        self.notes.push(format!(
            "Failed, and then passed on the same tree: {}",
            ralph_support::text::list(&self.flaky)
        ));
        self
    }

    /// Whether the gate was cut off at its time limit.
    pub fn timed_out(&self) -> bool {
        !self.passed()
            && self.evidence.lines().last().is_some_and(|last| last.starts_with("[timed out: "))
    }

    /// Whether its command ended as a shell does that cannot find or start a program.
    pub fn lacks_program(&self) -> bool {
        ["[exit code 126]", "[exit code 127]"].iter().any(|ending| self.evidence.ends_with(ending))
    }

    pub(crate) fn new(name: &str, role: Role, action: Action, evidence: String) -> Self {
        Self {
            name: name.into(),
            role,
            action,
            evidence,
            log: None,
            shortened: false,
            paths: Vec::new(),
            tests: None,
            results: None,
            may_complete: false,
            review: Vec::new(),
            question: None,
            advice: String::new(),
            metric: None,
            notes: Vec::new(),
            took: Duration::ZERO,
            flaky: Vec::new(),
            tolerated: false,
            proof: Vec::new(),
            holds_initializer: false,
            to_grant: Vec::new(),
            command: String::new(),
        }
    }

    /// Whether the gate passed.
    pub fn passed(&self) -> bool {
        self.action == Action::Pass
    }

    /// Whether a check failed, by its exit code or by its test runner's own summary.
    pub fn has_failed(&self) -> bool {
        !self.passed() || self.results.as_ref().is_some_and(|results| results.has_failures())
    }

    /// Whether it [has failed](Self::has_failed), and that is not [tolerated](Self::tolerated).
    pub fn is_failure(&self) -> bool {
        self.has_failed() && !self.tolerated
    }

    /// Whether this run of a check fails only in tests that were tolerated in its `first` run.
    pub fn fails_like(&self, first: &Self) -> bool {
        let is_old = |test: &str| first.failing().any(|old| old == test);
        let has_only_old = self.failing().next().is_some() && self.failing().all(is_old);
        first.name == self.name && first.tolerated && self.is_whole() && has_only_old
    }
}

/// The claims of the verification among `reports`, and one for each review and final gate.
pub(crate) fn claims_in(reports: &[GateReport]) -> Vec<Claim> {
    let mut claims: Vec<Claim> = reports.iter().flat_map(|report| report.proof.clone()).collect();
    for report in reports.iter().filter(|report| report.proof.is_empty()) {
        let (name, first_line) = (&report.name, report.evidence.lines().next().unwrap_or_default());
        let is_overruled =
            report.review.iter().any(|item| item.kind == ReviewItem::REVIEW_OVERRULED);
        let (claim, text) = match report.role {
            Role::Review if is_overruled => {
                ("review".into(), format!("You have overruled `{name}`."))
            }
            Role::Review if report.passed() => ("review".into(), format!("`{name}` approves.")),
            Role::Review => ("review".into(), format!("`{name}` does not approve.")),
            Role::Final => (name.replace(' ', "_"), format!("{first_line:.300}")),
            _ => continue,
        };
        claims.push(Claim {
            claim,
            state: if is_overruled {
                ClaimState::Granted
            } else if report.passed() {
                ClaimState::Held
            } else {
                ClaimState::Failed
            },
            text,
        });
    }
    claims
}
