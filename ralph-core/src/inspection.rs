use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::agent::{self, Agent, AgentError, Call, ErrorKind, Reply};
use crate::context::{Context, Cutoff, Log};
use crate::paths::{self, Globs};
use crate::process::Supervisor;
use crate::run::{Allowance, CallState, Change, Entry, GateReport, RunState, Snapshot, Usage};
use crate::workspace::Diff;
use crate::{BoxError, lock, text};

/// Why a gate or detector is being asked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// To take the measure of the tree before the first iteration, and again after an initializer.
    /// An error now refuses the run. A verdict undoes nothing.
    Baseline,
    /// As `Baseline`, but in the middle of a run: the user or a hook has changed the tree, or the
    /// user has changed the gates.
    Edited,
    /// To judge an attempt.
    Iteration,
}

/// What the files of a workspace are to the run.
#[derive(Debug, Default)]
pub(crate) struct Files {
    pub project: PathBuf,
    /// What the prompt and the gates rely on, as globs.
    pub inputs: Vec<String>,
    pub input_globs: Globs,
    /// What detectors read, and the agent is meant to edit.
    pub plans: Globs,
    pub notes: Globs,
}

impl Files {
    pub fn is_note(&self, path: &str) -> bool {
        let name = path.rsplit('/').next().unwrap_or(path);
        let usual = ["progress.txt", "activity.md", "guardrails.md", "agents.md"];
        usual.iter().any(|usual| name.eq_ignore_ascii_case(usual)) || self.notes.matches(path)
    }

    pub fn is_work(&self, path: &str) -> bool {
        !self.is_note(path) && !self.plans.matches(path)
    }
}

/// The tree under judgement, and what has been found so far.
#[derive(Clone)]
pub(crate) struct Scene {
    pub phase: Phase,
    pub awaits_initializer: bool,
    pub snapshot: Snapshot,
    /// Since the last accepted state.
    pub diff: Arc<Diff>,
    /// The agent's own changes in this attempt, without notes and plans.
    pub work: Arc<[Change]>,
    pub message: Option<Arc<str>>,
    pub reports: Arc<Vec<GateReport>>,
}

pub(crate) struct Inspector {
    pub context: Arc<Context>,
    pub state: Arc<RunState>,
    pub files: Arc<Files>,
    pub scene: Scene,
    /// The name under which this part's data is journalled.
    pub key: Arc<str>,
    pub log: Arc<Log>,
    pub cutoff: Cutoff,
    /// What is left for calls of agents, and how many have been made.
    pub budget: Mutex<(Allowance, u32)>,
    pub time: Duration,
    pub started: Instant,
}

impl Inspector {
    fn time_left(&self) -> Duration {
        self.time.saturating_sub(self.started.elapsed())
    }
}

/// What a [`Gate`](crate::gate::Gate) or a [detector](crate::completion::CompletionDetector) gets
/// to look at. It is cheap to clone.
#[derive(Clone)]
pub struct Inspection(pub(crate) Arc<Inspector>);
crate::support::opaque_debug!(Inspection);

impl Inspection {
    /// Why this part is being asked.
    pub fn phase(&self) -> Phase {
        self.0.scene.phase
    }

    /// Whether an initializer has yet to finish, so that what it is to create may be missing.
    pub fn awaits_initializer(&self) -> bool {
        self.0.scene.awaits_initializer
    }

    /// The run so far.
    pub fn state(&self) -> &RunState {
        &self.0.state
    }

    /// The run's time.
    pub fn now(&self) -> SystemTime {
        self.0.context.clock.now()
    }

    /// What this part last asked to have remembered, in a baseline or an iteration that was kept.
    pub fn remembered<T: DeserializeOwned>(&self) -> Option<T> {
        self.0.state.data(&self.0.key)
    }

    /// The agent's final message. `None` if the attempt failed, since it then claims nothing.
    pub fn message(&self) -> Option<&str> {
        self.0.scene.message.as_deref()
    }

    /// The verdicts of the gates that have run on this tree.
    pub fn reports(&self) -> &[GateReport] {
        &self.0.scene.reports
    }

    /// The tree under judgement.
    pub fn snapshot(&self) -> &Snapshot {
        &self.0.scene.snapshot
    }

    /// What has changed since the last accepted state.
    pub fn diff(&self) -> &Diff {
        &self.0.scene.diff
    }

    /// What has changed since the start of the run.
    pub async fn diff_since_start(&self) -> Result<Diff, BoxError> {
        let now = self.snapshot();
        self.0.context.tree.diff(self.state().start().unwrap_or(now), now).await
    }

    /// What the agent itself changed in this attempt, without notes and plans.
    pub fn work(&self) -> &[Change] {
        &self.0.scene.work
    }

    /// Whether `path` is a notes file.
    pub fn is_note(&self, path: &str) -> bool {
        self.0.files.is_note(path)
    }

    /// Whether `path` is neither a notes file nor a plan.
    pub fn is_work(&self, path: &str) -> bool {
        self.0.files.is_work(path)
    }

    /// Globs for the files that the prompt and the gates rely on.
    pub fn inputs(&self) -> &[String] {
        &self.0.files.inputs
    }

    /// Whether `path` is among the [inputs](Self::inputs), and is not a plan.
    pub fn is_input(&self, path: &str) -> bool {
        self.0.files.input_globs.matches(path) && !self.0.files.plans.matches(path)
    }

    /// `path` as a [`Change`] would name it. An absolute path into the user's checkout stands for
    /// the same file in the workspace.
    pub fn locate(&self, path: impl AsRef<Path>) -> String {
        paths::within(&self.0.files.project, path.as_ref()).to_string_lossy().into_owned()
    }

    /// A text file of the workspace, or `None` if there is no such file.
    pub async fn read(&self, path: impl AsRef<Path>) -> Result<Option<String>, BoxError> {
        let path = self.locate(path);
        let Some(bytes) = self.0.context.tree.read(path.as_ref()).await? else { return Ok(None) };
        Ok(Some(
            text::decode(&bytes)
                .ok_or_else(|| format!("{path} is not UTF-8 text; save it as that"))?,
        ))
    }

    /// Runs commands in the workspace.
    pub fn supervisor(&self) -> &Supervisor {
        &self.0.context.supervisor
    }

    /// Adds raw output to this gate's log. Without any, the verdict's evidence is the log.
    pub async fn log(&self, bytes: &[u8]) {
        self.0.log.write(&self.0.context.outbox, bytes).await;
    }

    /// Resolves when this part's time is up, or the loop is cancelled.
    pub async fn cancelled(&self) {
        self.0.cutoff.reached().await;
    }

    /// Asks `agent` for a review, read-only and in a fresh context. What it uses is journalled, and
    /// counts against the run's caps.
    pub async fn ask(&self, agent: &dyn Agent, prompt: &str) -> Result<Reply, AgentError> {
        let Inspector { context, state, log, budget, .. } = &*self.0;
        let (allowance, number) = {
            let (allowance, calls) = &mut *lock(budget);
            *calls += 1;
            (*allowance, *calls)
        };
        if allowance.is_spent() || allowance.time().is_some_and(|time| time.is_zero()) {
            return Err(AgentError::new(
                ErrorKind::Budget,
                "the run has no money or time left for a review",
            ));
        }
        context.outbox.record(Entry::Usage {
            call: number,
            usage: Usage::default(),
            state: CallState::Running,
        });
        let call = Call {
            context: Arc::clone(context),
            state: Arc::clone(state),
            number,
            log: Arc::clone(log),
        };
        let ended =
            agent::call(agent, call, prompt.into(), allowance.limit_time(self.0.time_left())).await;
        context.outbox.record(Entry::Usage {
            call: number,
            usage: ended.usage,
            state: ended.state,
        });
        let (left, _) = &mut *lock(budget);
        *left = left.after(ended.usage);
        ended.result
    }
}
