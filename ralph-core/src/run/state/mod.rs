//! What is known about a run. `fold` says how each record changes it.

mod fold;
mod steering;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ralph_support::spending::Ledger;
use ralph_workspace::RunWork;
use serde::de::DeserializeOwned;

pub use self::steering::Question;
use self::steering::Steering;
use super::lanes::{LaneTotals, Lanes};
use super::{
    Attempt, Data, FormatError, GateReport, Judgement, Location, Message, Money, OpenAttempt,
    Outcome, PlanProgress, Reason, ReviewItem, RunId, Session, Snapshot, Status, Usage, Wait,
};

/// Everything that is known about a run: the fold of its journal.
#[derive(Debug, Clone, PartialEq)]
pub struct RunState {
    pub(crate) session: Session,
    /// How many records have been applied.
    pub(crate) records: u64,
    /// How often a process has opened the run.
    pub(crate) sessions: u32,
    started: SystemTime,
    now: SystemTime,
    elapsed: Duration,
    location: Option<Location>,
    pub(crate) prompt: Option<Arc<str>>,
    pub(crate) initializer: Option<Arc<str>>,
    is_initializer_held: bool,
    baseline: Option<Judgement>,
    /// The gates and detectors that the latest baseline was taken for.
    pub(crate) baseline_parts: Vec<String>,
    kept_reports: BTreeMap<String, GateReport>,
    pub(crate) snapshots: Option<Snapshots>,
    attempts: Vec<Attempt>,
    /// The index in `attempts` at which [`recent`](Self::recent) starts.
    recent_from: usize,
    pub(crate) open: Option<OpenAttempt>,
    iterations: u32,
    pub(crate) ledger: Ledger,
    lanes: Lanes,
    plan: Option<PlanProgress>,
    pub(crate) data: Data,
    wait: Option<Wait>,
    paused: bool,
    /// The outcome that the last judgement called for, until the stop is journalled.
    pub(crate) ending: Option<Outcome>,
    /// Set while the accepted work is done, and could not be verified.
    pub(crate) unverified: Option<Unverified>,
    /// What gates have listed for review along the way. Final gates list theirs at the end.
    pub(crate) review: Vec<ReviewItem>,
    /// The claims about the work as it is now.
    pub(crate) proof: Vec<super::Claim>,
    pub(crate) flaky: std::collections::BTreeSet<String>,
    pub(crate) steering: Steering,
    outcome: Option<Outcome>,
}

/// Work that would complete the run, but for a final gate.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Unverified {
    /// The iteration that first brought the run to this point.
    pub since: u32,
    pub reports: Vec<GateReport>,
}

/// The states of the tree that the run may have to compare with or go back to.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Snapshots {
    pub start: Snapshot,
    pub accepted: Snapshot,
    /// The tree as it was last judged. It differs from `accepted` only after a failed rollback.
    pub latest: Snapshot,
}

impl RunState {
    pub(crate) fn new(session: Session, started: SystemTime) -> Self {
        Self {
            session,
            records: 0,
            sessions: 0,
            started,
            now: started,
            elapsed: Duration::ZERO,
            location: None,
            prompt: None,
            initializer: None,
            is_initializer_held: false,
            baseline: None,
            baseline_parts: Vec::new(),
            kept_reports: BTreeMap::new(),
            snapshots: None,
            attempts: Vec::new(),
            recent_from: 0,
            open: None,
            iterations: 0,
            ledger: Ledger::default(),
            lanes: Lanes::default(),
            plan: None,
            data: Data::new(),
            wait: None,
            paused: false,
            ending: None,
            unverified: None,
            review: Vec::new(),
            proof: Vec::new(),
            flaky: Default::default(),
            steering: Steering::default(),
            outcome: None,
        }
    }

    /// The run's name.
    pub fn id(&self) -> &RunId {
        &self.session.run
    }

    /// The name of the agent that it was last opened with.
    pub fn agent(&self) -> &str {
        &self.session.agent
    }

    /// The pinned prompt.
    pub fn prompt(&self) -> &str {
        self.prompt.as_deref().unwrap_or_default()
    }

    /// Where it works, once its workspace is open.
    pub fn location(&self) -> Option<&Location> {
        self.location.as_ref()
    }

    /// When it first started.
    pub fn started(&self) -> SystemTime {
        self.started
    }

    /// The moment that this state describes. A policy reads the time here, never from a clock.
    pub fn now(&self) -> SystemTime {
        self.now
    }

    /// How long a process has held the run, summed over resumes, with the waits between its steps.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// The iterations used, with the one in progress and those of the run's lanes.
    pub fn iterations(&self) -> u32 {
        self.iterations
    }

    /// What the gates found before the first iteration.
    pub fn baseline(&self) -> Option<&Judgement> {
        self.baseline.as_ref()
    }

    /// What the gate of this name last reported about work that was kept, in an iteration or in the
    /// baseline that follows a user's edits.
    pub fn last_kept_report(&self, gate: &str) -> Option<&GateReport> {
        self.kept_reports.get(gate)
    }

    /// The tree before the first iteration.
    pub fn start(&self) -> Option<&Snapshot> {
        self.snapshots.as_ref().map(|snapshots| &snapshots.start)
    }

    /// The last accepted state of the tree, to which a rejected iteration goes back.
    pub fn accepted(&self) -> Option<&Snapshot> {
        self.snapshots.as_ref().map(|snapshots| &snapshots.accepted)
    }

    /// Every attempt that has been judged, oldest first.
    pub fn attempts(&self) -> &[Attempt] {
        &self.attempts
    }

    /// The attempts since a person last stepped in, by resuming a run that had failed, stalled or
    /// was blocked, or by changing the agent. A crash, an interruption or a limit forgets nothing.
    pub fn recent(&self) -> &[Attempt] {
        self.attempts.get(self.recent_from..).unwrap_or_default()
    }

    /// The attempt that has started and not yet been judged.
    pub fn current(&self) -> Option<&Attempt> {
        self.open.as_ref().map(|open| &open.attempt)
    }

    /// What all agent calls have reported, failed and reviewing ones too, and those of lanes.
    pub fn usage(&self) -> Usage {
        self.lanes.add_usage_to(self.ledger.total())
    }

    /// What counts against a cost cap: the reported cost of the calls that have ended, with each
    /// one that was cut short counted as the costliest before it, or else as the first to report.
    ///
    /// `None` if a call ended normally without a cost, or three were cut before any gave one.
    pub fn charged_cost(&self) -> Option<Money> {
        Some(Money::from_micros(self.ledger.cost.charged()?) + self.lanes.charged_cost()?)
    }

    /// What counts against a token cap, by the rule of [`charged_cost`](Self::charged_cost).
    pub fn charged_tokens(&self) -> Option<u64> {
        Some(self.ledger.tokens.charged()?.saturating_add(self.lanes.charged_tokens()?))
    }

    /// What counts against the [default cap](crate::policy::DefaultCap) on cost: the charged or else the
    /// reported cost, less what a subscription covers.
    pub fn billed_cost(&self) -> Money {
        let usage = self.usage();
        // A call that was cut short is estimated by the others, which under a subscription cost nothing.
        self.charged_cost()
            .filter(|_| usage.notional == Money::ZERO)
            .unwrap_or_default()
            .max(usage.billed())
    }

    /// What counts against the default cap on tokens: all of them if an agent reports no cost, or else none.
    pub fn unpriced_tokens(&self) -> u64 {
        let usage = self.usage();
        let is_priced = self.charged_cost().is_some() && usage.cost.amount().is_some();
        usage.tokens.filter(|_| !is_priced).map_or(0, |tokens| tokens.total())
    }

    /// The name of the sandbox's back end that the run was last opened with.
    pub fn sandbox(&self) -> Option<&str> {
        self.session.sandbox.as_deref()
    }

    /// False for a run that was started before a sandbox, guards and a cap were the default. It gets
    /// only those that it is given.
    pub fn has_safe_defaults(&self) -> bool {
        self.records == 0 || self.session.safe_defaults
    }

    /// This state, with all that `lane` has used counted. The run's own journal hears of that only between
    /// merges, so a reader of a live or a crashed run needs this for true totals.
    #[must_use]
    pub fn with_lane(mut self, lane: &Self) -> Self {
        self.update_lane(lane.totals(&self));
        self
    }

    /// What this lane's run has to count as its own. A call that is still open counts as one that a crash has cut off.
    pub(crate) fn totals(&self, run: &Self) -> LaneTotals {
        let mut ledger = self.ledger.clone();
        ledger.cut_running();
        // A lane also has instructions of its own, from answers.
        let shown = self.instructions().get(..self.steering.instructions_shown).unwrap_or_default();
        let has_had = |text: &&String| shown.contains(&Message::passed_on(text));
        LaneTotals {
            lane: self.id().clone(),
            iterations: self.iterations,
            usage: self.usage(),
            cost: ledger.cost.charged().map(Money::from_micros),
            tokens: ledger.tokens.charged(),
            instructions_shown: run.instructions().iter().take_while(has_had).count(),
        }
    }

    /// For a lane, the run that it works for.
    pub fn parent(&self) -> Option<&RunId> {
        self.session.parent.as_ref().map(|parent| &parent.run)
    }

    /// The lanes that the run has started, oldest first.
    pub fn lanes(&self) -> Vec<RunId> {
        let names = (1..).map(|number| self.id().lane(number));
        names.take_while(|lane| self.data.contains_key(&Self::lane_key(lane))).collect()
    }

    /// What the scheduler has [journalled](crate::scheduler::NewLane::remember) about one of the run's lanes.
    pub fn lane_data<T: DeserializeOwned>(&self, lane: &RunId) -> Result<Option<T>, FormatError> {
        self.data(&Self::lane_key(lane))
    }

    pub(crate) fn lane_key(lane: &RunId) -> String {
        format!("lane:{lane}")
    }

    /// The title of the plan item that is to be worked on: a lane's own, or else the first open one.
    pub fn item(&self) -> Option<&str> {
        let given = self.session.parent.as_ref().and_then(|parent| parent.item.as_deref());
        given.or_else(|| self.plan.as_ref()?.next.as_deref())
    }

    pub(crate) fn lane_totals(&self, lane: &RunId) -> Option<&LaneTotals> {
        self.lanes.get(lane)
    }

    /// Whether the open attempt is the merge of a lane.
    pub(crate) fn is_merging(&self) -> bool {
        self.current().is_some_and(|attempt| attempt.lane.is_some())
    }

    /// How far the plan had come when it was last read.
    pub fn plan(&self) -> Option<&PlanProgress> {
        self.plan.as_ref()
    }

    /// The value last journalled under `name`. One that does not have the shape of `T` is an error.
    pub fn data<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, FormatError> {
        let value = self.data.get(name).map(T::deserialize).transpose();
        value.map_err(|error| {
            FormatError::Damaged(format!("what is stored under `{name}` cannot be read: {error}"))
        })
    }

    pub(crate) const TASK_FILES: &str = "task files";

    /// The files of its prompts and plans, from the project's directory.
    pub fn task_files(&self) -> Result<Vec<std::path::PathBuf>, FormatError> {
        Ok(self.data(Self::TASK_FILES)?.unwrap_or_default())
    }

    /// The wait that the run is in.
    pub fn wait(&self) -> Option<&Wait> {
        self.wait.as_ref().filter(|wait| wait.until > self.now)
    }

    /// How the run ended, unless it has not, or has been resumed since.
    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.as_ref()
    }

    /// Where the run stands. `live` says whether a process holds it now.
    pub fn status(&self, live: bool) -> Status {
        match &self.outcome {
            Some(outcome) => outcome.status(),
            None if !live && !self.paused => Status::Crashed,
            None if self.wait().is_some() => Status::Waiting,
            None if self.paused => Status::Paused,
            None => Status::Running,
        }
    }

    /// The owner's [instructions](super::Message::tell), oldest first.
    pub fn instructions(&self) -> &[String] {
        &self.steering.instructions
    }

    /// The questions that the agent and the gates have asked, answered or not, oldest first.
    pub fn questions(&self) -> &[Question] {
        &self.steering.questions
    }

    /// The questions that have no answer yet. The run does not complete while there is one.
    pub fn open_questions(&self) -> impl Iterator<Item = &Question> {
        self.questions().iter().filter(|question| question.answer.is_none())
    }

    /// How many messages the run has taken. Its [inbox](crate::store::StateStore::inbox) may hold more.
    pub fn messages_taken(&self) -> u64 {
        self.steering.taken
    }

    /// The names of the gates that the run was last opened with.
    pub fn gates(&self) -> &[String] {
        &self.session.gates
    }

    /// The commit that holds the accepted work, if one does.
    pub(crate) fn commit(&self) -> Option<&str> {
        let accepted = self.accepted()?;
        // A run's own branch gets all accepted work, but for ignored files such as a private plan.
        let has_branch = self.location().is_some_and(|location| location.branch.is_some());
        if has_branch || accepted.is_committed() { accepted.commit() } else { None }
    }

    /// The outcome of stopping now.
    pub(crate) fn outcome_for(&self, reason: Reason, detail: impl Into<String>) -> Outcome {
        Outcome {
            reason,
            detail: detail.into(),
            verified: false,
            iterations: self.iterations,
            usage: self.usage(),
            location: self.location.clone(),
            commit: self.commit().map(str::to_owned),
            review: self.review.clone(),
            proof: self.proof.clone(),
            flaky: self.flaky.iter().cloned().collect(),
        }
    }

    /// The open attempt's number, or else the last one's. It is 0 before the first attempt.
    pub(crate) fn attempt_number(&self) -> u32 {
        self.current().or(self.attempts.last()).map_or(0, |attempt| attempt.number)
    }

    /// Whether the next attempt gets the initializer's prompt. One that failed is made again.
    pub fn awaits_initializer(&self) -> bool {
        let failed_to_initialize =
            |last: &Attempt| last.initializer && (last.error.is_some() || last.judgement.rejected);
        self.initializer.is_some()
            && (self.is_initializer_held || self.attempts.last().is_none_or(failed_to_initialize))
    }

    /// Whether the tree holds work that a gate wanted undone, and that could not be.
    pub(crate) fn holds_rejected_work(&self) -> bool {
        self.snapshots.as_ref().is_some_and(|snapshots| snapshots.accepted != snapshots.latest)
    }

    /// The snapshots that a tree has to keep usable, the accepted one last.
    pub(crate) fn snapshots_in_use(&self) -> Vec<&Snapshot> {
        self.start().into_iter().chain(self.accepted()).collect()
    }

    pub(crate) fn set_time(&mut self, now: SystemTime, elapsed: Duration) {
        self.now = now;
        self.elapsed = elapsed;
    }
}

impl From<&RunState> for RunWork {
    fn from(state: &RunState) -> Self {
        let mut work = Self::new(state.id().clone());
        work.parent = state.parent().cloned();
        work.lanes = state.lanes();
        work.location = state.location.clone();
        work.start = state.start().cloned();
        work.accepted = state.accepted().cloned();
        work.is_completed = state.outcome().is_some_and(Outcome::is_completed);
        work
    }
}
