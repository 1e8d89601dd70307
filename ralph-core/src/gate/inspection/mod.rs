//! What a gate or detector gets to look at.

mod checkout;

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use ralph_support::{FileKinds, lock, opaque_debug, paths, text};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

pub use self::checkout::Checkout;
pub(crate) use self::checkout::{FinalStage, Rechecker};
use crate::BoxError;
use crate::agent::{self, Agent, AgentError, Call, ErrorKind, Reply};
use crate::context::{Cutoff, Log, TreeContext};
use crate::process::Supervisor;
use crate::run::{
    Allowance, CallState, Change, Entry, FormatError, GateReport, RunState, Snapshot, Usage,
};
use crate::store::Artifact;
use crate::workspace::{Author, Capability, Diff};

/// Why a gate or detector is being asked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// To get a baseline before the first iteration, and again after an initializer. An error now
    /// refuses the run. A verdict undoes nothing.
    Baseline,
    /// As `Baseline`, but in the middle of a run: the user or a hook has changed the tree, or the
    /// user has changed the gates.
    Edited,
    /// To judge an attempt.
    Iteration,
    /// For a [final](crate::gate::Role::Final) gate: the run is about to complete. In every other
    /// phase, only what such a gate remembers or lists for review counts.
    Completing,
    /// For a final gate: the run stops without completing, and the gate may list things for review.
    Stopping,
    /// For a check: a final gate runs it again, in a [`Checkout`].
    Recheck,
}

/// The tree that is being judged, and the reports on it so far.
#[derive(Clone)]
pub(crate) struct Subject {
    pub phase: Phase,
    pub author: Author,
    pub awaits_initializer: bool,
    pub snapshot: Snapshot,
    /// What has changed since the last accepted state.
    pub diff: Arc<Diff>,
    /// The agent's own changes in this attempt, without notes and plans.
    pub work: Arc<[Change]>,
    pub message: Option<Arc<str>>,
    pub reports: Vec<GateReport>,
}

/// Which gate or detector is being asked, about what, and within which bounds.
pub(crate) struct GateCall {
    pub context: Arc<TreeContext>,
    pub state: Arc<RunState>,
    pub files: Arc<FileKinds>,
    pub subject: Subject,
    /// The part's name, which no other part of its kind has.
    pub name: String,
    /// The name under which the part's data is journalled.
    pub data_key: String,
    pub log: Arc<Log>,
    /// What reviews may use.
    pub allowance: Allowance,
    pub time_limit: Option<Duration>,
    /// Whether the run, or the one that it works for, ends with a verification.
    pub has_verification: bool,
    /// The globs for the tests that have unusual names.
    pub more_tests: Vec<String>,
    /// Set in [`Phase::Completing`].
    pub final_stage: Option<Arc<FinalStage>>,
    /// In the final stage, the command of each item's check, with that item's title.
    pub item_checks: std::collections::BTreeMap<String, String>,
}

struct Inner {
    call: GateCall,
    started: Instant,
    cutoff: Cutoff,
    reviews: Arc<Mutex<Reviews>>,
    /// Set if the part's last try to read what it had remembered has failed.
    unreadable_data: Mutex<Option<FormatError>>,
}

/// The agents that the part has [asked](Inspection::ask).
struct Reviews {
    count: u32,
    allowance_left: Allowance,
}

/// What a [`Gate`](crate::gate::Gate) or a [detector](crate::completion::CompletionDetector) gets
/// to look at. It is cheap to clone.
#[derive(Clone)]
pub struct Inspection(Arc<Inner>);
opaque_debug!(Inspection);

impl Inspection {
    pub(crate) fn new(call: GateCall) -> Self {
        let reviews = Reviews { count: 0, allowance_left: call.allowance };
        Self::with_reviews(call, Arc::new(Mutex::new(reviews)))
    }

    /// For a gate that runs within this one, and spends from the same allowance.
    pub(crate) fn nested(&self, call: GateCall) -> Self {
        Self::with_reviews(call, Arc::clone(&self.0.reviews))
    }

    fn with_reviews(call: GateCall, reviews: Arc<Mutex<Reviews>>) -> Self {
        Self(Arc::new(Inner {
            reviews,
            call,
            started: Instant::now(),
            cutoff: Cutoff::default(),
            unreadable_data: Mutex::default(),
        }))
    }

    pub(crate) fn call(&self) -> &GateCall {
        &self.0.call
    }

    pub(crate) fn cutoff(&self) -> &Cutoff {
        &self.0.cutoff
    }

    pub(crate) fn unreadable_data(&self) -> Option<FormatError> {
        lock(&self.0.unreadable_data).clone()
    }

    /// Why this part is being asked.
    pub fn phase(&self) -> Phase {
        self.call().subject.phase
    }

    /// Who made the [latest changes](Self::diff): the agent, the user, or with [`Author::Gates`] a hook.
    pub fn author(&self) -> Author {
        self.call().subject.author
    }

    /// Whether an initializer has yet to finish, so that what it is to create may be missing.
    pub fn awaits_initializer(&self) -> bool {
        self.call().subject.awaits_initializer
    }

    /// The run so far.
    pub fn state(&self) -> &RunState {
        &self.call().state
    }

    /// The run's time.
    pub fn now(&self) -> SystemTime {
        self.call().context.run.clock.now()
    }

    /// What this part last asked to have remembered, in a baseline or an iteration that was kept.
    ///
    /// If that does not have the shape of `T`, this returns `None`, and the part's answer counts as
    /// "could not judge": a guard that has forgotten its baseline would pass anything. To read an
    /// older shape, call this again with that type.
    pub fn remembered<T: DeserializeOwned>(&self) -> Option<T> {
        let read = self.state().data(&self.call().data_key);
        *lock(&self.0.unreadable_data) = read.as_ref().err().cloned();
        read.ok().flatten()
    }

    /// What this gate last reported about work that was kept: see [`RunState::last_kept_report`].
    pub fn previous_report(&self) -> Option<&GateReport> {
        self.state().last_kept_report(&self.call().name)
    }

    /// The owner's answer to what this gate [asked](crate::gate::Verdict::ask) about this very tree.
    /// An answer about any other tree does not count, so an approval never covers later changes.
    pub fn answer(&self) -> Option<&str> {
        let mut questions = self.state().questions().iter().rev();
        let own = questions.find(|question| question.gate.as_ref() == Some(&self.call().name))?;
        if own.tree == self.snapshot().tree { own.answer.as_deref() } else { None }
    }

    /// The agent's final message. `None` if the attempt failed, since it then claims nothing.
    /// Outside an iteration, there is one only when the owner has that attempt's work judged again.
    pub fn message(&self) -> Option<&str> {
        self.call().subject.message.as_deref()
    }

    /// The verdicts of the gates that have run on this tree.
    pub fn reports(&self) -> &[GateReport] {
        &self.call().subject.reports
    }

    /// All that the gate behind one of the [`reports`](Self::reports) printed, where its evidence
    /// has only the head and tail. Of output over 64 MiB, the middle is left out here too.
    pub async fn output(&self, report: &GateReport) -> Result<String, BoxError> {
        let Some(log) = &report.log else { return Ok(report.evidence.clone()) };
        let artifact = Artifact::new(self.state().id(), self.state().attempt_number(), log.clone());
        let output = artifact.reader(&*self.call().context.run.store).read_to_end().await?;
        Ok(String::from_utf8_lossy(&output).into_owned())
    }

    /// The tree under judgement.
    pub fn snapshot(&self) -> &Snapshot {
        &self.call().subject.snapshot
    }

    /// What has changed since the last accepted state.
    pub fn diff(&self) -> &Diff {
        &self.call().subject.diff
    }

    /// What has changed since the start of the run.
    pub async fn diff_since_start(&self) -> Result<Diff, BoxError> {
        let now = self.snapshot();
        self.diff_between(self.state().start().unwrap_or(now), now).await
    }

    /// What differs between two snapshots of this run.
    pub async fn diff_between(&self, from: &Snapshot, to: &Snapshot) -> Result<Diff, BoxError> {
        self.call().context.tree.diff(from, to).await
    }

    /// The paths of all files in a snapshot. `None` if the workspace keeps no earlier content.
    pub async fn files_at(&self, snapshot: &Snapshot) -> Result<Option<Vec<String>>, BoxError> {
        if !self.can(Capability::History) {
            return Ok(None);
        }
        self.call().context.tree.files_at(snapshot).await
    }

    /// A file as it is in a snapshot. `None` if it is not there or is not text. It is an error if the
    /// workspace keeps no [history](Capability::History).
    pub async fn read_at(
        &self,
        snapshot: &Snapshot,
        path: &str,
    ) -> Result<Option<String>, BoxError> {
        let file = self.call().context.read_at(snapshot, path).await?;
        Ok(file.and_then(|file| text::decode(&file.content)))
    }

    /// The text of the plan at `path`, in a snapshot or else as it is now. That of a [folder](crate::plan::folder) has all
    /// of its tasks.
    pub async fn read_plan(
        &self,
        snapshot: Option<&Snapshot>,
        path: &str,
    ) -> Result<Option<String>, BoxError> {
        self.call()
            .context
            .read_plan(snapshot.unwrap_or(self.snapshot()), path, snapshot.is_none())
            .await
    }

    /// The run's commit in a new directory, set up as a new clone would be. `None` if the workspace
    /// cannot make one. It is an error outside [`Phase::Completing`].
    pub async fn fresh_checkout(&self) -> Result<Option<Checkout>, BoxError> {
        Checkout::get(self, true).await
    }

    /// The [fresh checkout](Self::fresh_checkout), if an earlier gate has made it, and otherwise a
    /// copy of the tree that borrows its dependencies. `None` if the workspace cannot make one. It is
    /// an error outside [`Phase::Completing`].
    pub async fn checkout(&self) -> Result<Option<Checkout>, BoxError> {
        Checkout::get(self, false).await
    }

    /// What the agent itself changed in this attempt, without notes and plans.
    pub fn work(&self) -> &[Change] {
        &self.call().subject.work
    }

    /// Whether the working tree can do this. A gate that cannot do without says so in
    /// [`needs`](super::Gate::needs).
    pub fn can(&self, capability: Capability) -> bool {
        self.call().context.can(capability)
    }

    /// Whether the run ends with a [verification](crate::verify), which asks the owner about lost and changed tests.
    pub fn has_verification(&self) -> bool {
        self.call().has_verification
    }

    /// Globs for the [inputs](Self::inputs), the plans and the notes that were named.
    pub fn watched(&self) -> Vec<String> {
        self.call().files.watched()
    }

    /// Whether `path` is a notes file.
    pub fn is_note(&self, path: &str) -> bool {
        self.call().files.is_note(path)
    }

    /// Whether `path` is neither a notes file nor a plan.
    pub fn is_work(&self, path: &str) -> bool {
        self.call().files.is_work(path)
    }

    /// Globs for the files that the prompt and the gates rely on.
    pub fn inputs(&self) -> &[String] {
        &self.call().files.inputs
    }

    /// What the policies allow from now on.
    pub fn allowance(&self) -> Allowance {
        self.call().allowance
    }

    /// Whether `path` is among the [inputs](Self::inputs), and is not a plan.
    pub fn is_input(&self, path: &str) -> bool {
        self.call().files.is_input(path)
    }

    /// The user's directory, which in a run with a branch is not the workspace.
    pub fn project(&self) -> &Path {
        &self.call().files.project
    }

    /// `path` as a [`Change`] would name it. An absolute path into the user's checkout stands for
    /// the same file in the workspace.
    pub fn locate(&self, path: impl AsRef<Path>) -> String {
        paths::within(&self.call().files.project, path.as_ref()).to_string_lossy().into_owned()
    }

    /// A text file of the workspace, or `None` if there is no such file.
    pub async fn read(&self, path: impl AsRef<Path>) -> Result<Option<String>, BoxError> {
        let path = self.locate(path);
        let Some(bytes) = self.call().context.tree.read(path.as_ref()).await? else {
            return Ok(None);
        };
        match text::decode(&bytes) {
            Some(text) => Ok(Some(text)),
            None => Err(format!("{path} is not UTF-8 text; save it as that").into()),
        }
    }

    /// Runs commands in the workspace.
    pub fn supervisor(&self) -> &Supervisor {
        &self.call().context.supervisor
    }

    /// Adds raw output to this gate's log. Without any, the verdict's evidence is the log.
    pub async fn log(&self, bytes: &[u8]) {
        self.call().log.write(bytes, self.cutoff()).await;
    }

    /// Resolves when this part's time is up, or the loop is cancelled.
    pub async fn cancelled(&self) {
        self.cutoff().reached().await;
    }

    /// Whether [`cancelled`](Self::cancelled) has resolved.
    pub fn is_cancelled(&self) -> bool {
        self.cutoff().why().is_some()
    }

    /// Asks `agent` for a review, read-only and in a fresh context. What it uses is journalled, and
    /// counts against the run's caps.
    pub async fn ask(&self, agent: &dyn Agent, prompt: &str) -> Result<Reply, AgentError> {
        let gate_call = self.call();
        let (number, mut allowance) = {
            let mut reviews = lock(&self.0.reviews);
            reviews.count += 1;
            (reviews.count, reviews.allowance_left)
        };
        if allowance.is_spent() || allowance.time().is_some_and(|time| time.is_zero()) {
            let why = "the run has no money or time left for a review";
            return Err(AgentError::new(ErrorKind::Budget, why));
        }
        if let Some(limit) = gate_call.time_limit {
            allowance = allowance.limit_time(limit.saturating_sub(self.0.started.elapsed()));
        }
        let record = |usage: Usage, state: CallState| {
            gate_call.context.run.outbox.record(Entry::Usage { call: number, usage, state });
        };
        record(Usage::default(), CallState::Running);
        let call = Call {
            context: Arc::new(gate_call.context.with(gate_call.context.supervisor.read_only())),
            state: Arc::clone(&gate_call.state),
            number,
            log: Arc::clone(&gate_call.log),
        };
        let ended = agent::call(agent, call, prompt.into(), allowance).await;
        let (usage, state) = ended.usage();
        record(usage, state);

        let mut reviews = lock(&self.0.reviews);
        reviews.allowance_left = reviews.allowance_left.after(usage);
        ended.result
    }
}
