use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ralph_support::BoxFuture;
use serde::Serialize;

use super::hook::Hooks;
use super::opening::{self, Mode};
use super::parts::{Inherited, Parts, SandboxChoice, StartupParts};
use super::prompts::Prompts;
use super::{Hook, Loop};
use crate::agent::Agent;
use crate::completion::{self, CompletionDetector, Finding};
use crate::context::{ObserverList, RunGroup};
use crate::gate::{self, Gate};
use crate::judge::{Roster, Scope};
use crate::observer::{Observer, StampedEvent};
use crate::policy::{Policies, StopPolicy};
use crate::process::{Environment, Service};
use crate::prompt::{Pinned, PromptSource};
use crate::run::{Data, RunId, RunState};
use crate::sandbox::AnySandbox;
use crate::store::{MemoryStore, StateStore};
use crate::workspace::Workspace;
use crate::{Error, Handle};

/// Describes a [`Loop`]. Nothing happens until [`start`](Self::start), [`resume`](Self::resume) or
/// [`open`](Self::open).
#[must_use]
pub struct LoopBuilder {
    pub(super) parts: Parts,
    id: Option<RunId>,
    /// Why a value could not be [remembered](Self::remember).
    unserializable: Option<String>,
}
ralph_support::opaque_debug!(LoopBuilder);

impl LoopBuilder {
    pub(super) fn new(
        agent: Arc<dyn Agent>,
        prompt: Box<dyn PromptSource>,
        workspace: Box<dyn Workspace>,
    ) -> Self {
        let startup = StartupParts {
            workspace,
            policies: Policies::default(),
            hooks: Hooks::default(),
            environment: None,
            sandbox: SandboxChoice::Default,
            vars: Vec::new(),
            services: Vec::new(),
            fake: None,
            notes: Vec::new(),
            data: Data::new(),
            dropped_gates: Vec::new(),
            refuse_missing_parts: false,
            is_dry_run: false,
        };
        let parts = Parts {
            agent,
            prompts: Prompts::new(prompt),
            roster: Roster::default(),
            standard_guards: None,
            unwanted_guards: Vec::new(),
            store: Arc::new(MemoryStore::new()),
            observers: ObserverList::default(),
            handle: Handle::new(),
            ok_if_done: false,
            require_verified: None,
            outlives_process: false,
            clock_start: Default::default(),
            group: Arc::default(),
            inherited: None,
            startup,
        };
        Self { parts, id: None, unserializable: None }
    }

    /// Adds a check, a guard, a review or a final gate. Gates of one [`Role`](gate::Role) run in the order in which they were added.
    pub fn gate(mut self, gate: impl Gate + 'static) -> Self {
        self.parts.roster.add_gate(Box::new(gate));
        self
    }

    /// The loop's agent, as for a [`Critic`](gate::Critic) that is to be the same one.
    pub fn agent(&self) -> Arc<dyn Agent> {
        Arc::clone(&self.parts.agent)
    }

    /// Whether a gate with this role has been added.
    pub fn has_gate(&self, role: gate::Role) -> bool {
        self.parts.roster.has(role)
    }

    /// Has a server or a database run beside the agent and the checks, in each tree.
    pub fn service(mut self, service: Service) -> Self {
        self.parts.startup.services.push(service);
        self
    }

    /// Adds a detector that must say done. With none, passing checks are enough.
    pub fn until(mut self, detector: impl CompletionDetector + 'static) -> Self {
        self.parts.roster.add_detector(Box::new(detector));
        self
    }

    /// Adds a policy. A built-in one replaces any of its kind: [default](crate::policy), journalled or
    /// added before.
    pub fn stop_when(mut self, policy: impl StopPolicy + 'static) -> Self {
        self.parts.startup.policies.add(Box::new(policy));
        self
    }

    /// Has the standard guards, as a loop does by default: [`PinnedFiles`](gate::PinnedFiles),
    /// [`TestCount`](gate::TestCount), each detector's own guard, such as [`PlanIntegrity`](crate::plan::PlanIntegrity),
    /// and the [verification](crate::verify). A gate of the same name that you add takes the place of one.
    pub fn standard_guards(mut self) -> Self {
        self.parts.standard_guards = Some(true);
        self
    }

    /// Has the work verified in this way, and not in the default one.
    pub fn verification(mut self, verification: crate::verify::Verification) -> Self {
        self.parts.roster.verification = Some(verification);
        self
    }

    /// Leaves all the [standard guards](Self::standard_guards) out, so that the checks' word is taken.
    pub fn without_standard_guards(mut self) -> Self {
        self.parts.standard_guards = Some(false);
        self
    }

    /// Leaves the gate with the name of `guard` out of the [standard guards](Self::standard_guards).
    pub fn without_guard(mut self, guard: impl Gate) -> Self {
        self.parts.unwanted_guards.push(guard.name().to_owned());
        self.dropping_gate(guard.name())
    }

    /// Says that this loop lacks the gate `name` on purpose. Otherwise a run that had it is not resumed or
    /// merged, since forgetting a gate that fails would make the work look verified.
    pub fn dropping_gate(mut self, name: impl Into<String>) -> Self {
        self.parts.startup.dropped_gates.push(name.into());
        self
    }

    /// Gives the first iteration another prompt, which sets the project up. Checks and plans that it
    /// is to create may be missing at the start, and are protected once it is done.
    pub fn initializer(mut self, prompt: impl PromptSource + 'static) -> Self {
        self.parts.prompts.initializer = Some(Box::new(prompt));
        self
    }

    /// Whether the last iteration's failures follow the prompt. They do by default; without them,
    /// every prompt is the same to the byte.
    pub fn feedback(mut self, feedback: bool) -> Self {
        self.parts.prompts.feedback = feedback;
        self
    }

    /// Whether a short note on the loop's rules follows the prompt: the checks, what is pinned, what
    /// fails at the start, why a promise did not count, and how to ask the owner. By default there is one if
    /// the loop has a check and gives [feedback](Self::feedback).
    pub fn brief(mut self, brief: bool) -> Self {
        self.parts.prompts.brief = Some(brief);
        self
    }

    /// Adds text to each prompt, worked out from the run so far.
    pub fn add_to_prompt(
        mut self,
        text: impl Fn(&RunState) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.parts.prompts.computed.push(Box::new(text));
        self
    }

    /// Adds a [`Metric`](gate::Metric). Add it after the checks, since it looks at how they did.
    pub fn metric(mut self, metric: gate::Metric) -> Self {
        // With no target, passing checks must not be taken for the end of the work.
        if !metric.has_target() {
            self = self.until(completion::from_fn("metric", |_| async { Ok(Finding::abstain()) }));
        }
        self.gate(metric)
    }

    /// Whether checks that pass at the start complete the run, and do not have it refused.
    pub fn ok_if_done(mut self, ok: bool) -> Self {
        self.parts.ok_if_done = ok;
        self
    }

    /// Whether the run may complete only if it is [verified](crate::run::Outcome::verified).
    /// That is the default for a run with a check. Otherwise, work that is done and cannot be verified completes
    /// after at most two more iterations.
    pub fn require_verified(mut self, required: bool) -> Self {
        self.parts.require_verified = Some(required);
        self
    }

    /// Names more notes files, besides `progress.txt`, `ACTIVITY.md`, `GUARDRAILS.md` and
    /// `AGENTS.md`. Changing one is not progress, and survives a rejection. Snapshots hold a file
    /// that is named here by its path even if git ignores it.
    pub fn notes(mut self, glob: impl Into<String>) -> Self {
        self.parts.startup.notes.push(glob.into());
        self
    }

    /// Keeps the journal in `store`, and not in memory.
    pub fn store(mut self, store: impl StateStore + 'static) -> Self {
        self.parts.store = Arc::new(store);
        self
    }

    /// Adds an observer.
    pub fn observe(mut self, observer: impl Observer + 'static) -> Self {
        self.parts.observers.plain.push(Arc::new(observer));
        self
    }

    /// Adds an observer that gets each event with its run and its time, those of the run's lanes too.
    pub fn observe_stamped(
        mut self,
        observer: impl Fn(&StampedEvent) + Send + Sync + 'static,
    ) -> Self {
        self.parts.observers.stamped.push(Arc::new(observer));
        self
    }

    /// Has the loop obey `handle`, from the start on.
    pub fn handle(mut self, handle: Handle) -> Self {
        self.parts.handle = handle;
        self
    }

    /// Chooses the variables that child processes get.
    pub fn environment(mut self, environment: Environment) -> Self {
        self.parts.startup.environment = Some(environment);
        self
    }

    /// Sets a variable for the agent, the gates and every other command.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.parts.startup.vars.push((name.into(), value.into()));
        self
    }

    /// Whether the run and its [lanes](crate::scheduler) take turns to run their checks, as they must if those
    /// need one port or database.
    pub fn serial_checks(mut self, is_serial: bool) -> Self {
        self.parts.group = Arc::new(RunGroup::with_serial_checks(is_serial));
        self
    }

    /// Runs agents, gates and critics in `sandbox`, and not in the [default](crate::sandbox::BuiltIn) one.
    /// If it does not work, the run is refused.
    pub fn sandbox(mut self, sandbox: impl Into<AnySandbox>) -> Self {
        self.parts.startup.sandbox = SandboxChoice::Given(sandbox.into());
        self
    }

    /// Has no sandbox, so that the agent can do whatever you can.
    pub fn without_sandbox(mut self) -> Self {
        self.parts.startup.sandbox = SandboxChoice::Off;
        self
    }

    /// Adds a hook that runs after each iteration has been judged.
    pub fn on_iteration(mut self, hook: Hook) -> Self {
        self.parts.startup.hooks.on_iteration.push(hook);
        self
    }

    /// Adds a hook that runs when the run stops.
    pub fn on_stop(mut self, hook: Hook) -> Self {
        self.parts.startup.hooks.on_stop.push(hook);
        self
    }

    /// Journals `value` under `name`, for [`RunState::data`](crate::run::RunState::data) to return,
    /// such as the settings that a resume is to be built from.
    pub fn remember(mut self, name: impl Into<String>, value: impl Serialize) -> Self {
        let name: String = name.into();
        match serde_json::to_value(value) {
            Ok(value) => {
                self.parts.startup.data.insert(name, value);
            }
            Err(error) => {
                self.unserializable = Some(format!("`{name}` cannot be journalled: {error}"))
            }
        }
        self
    }

    /// Has [`open`](Self::open) and [`resume`](Self::resume) refuse a run that was last open with a
    /// detector or a policy that this builder lacks, as they do for a gate. Otherwise that is only a notice.
    ///
    /// Use it where steps are made by several programs, of which one may be out of date.
    pub fn refuse_missing_parts(mut self) -> Self {
        self.parts.startup.refuse_missing_parts = true;
        self
    }

    /// Keeps what happens to this process from stopping the run, for a scheduler that will
    /// [open](Self::open) it again.
    ///
    /// A [transient](Error::is_transient) error is only returned: no stop is journalled and no hook runs.
    /// So is [`Error::Cancelled`], after a stop through [`Handle::for_signals`] has saved the work.
    pub fn outlives_process(mut self) -> Self {
        self.parts.outlives_process = true;
        self
    }

    /// Says how long ago the journal's last record was written, for a scheduler that has measured that.
    /// Otherwise it is this machine's clock that tells how much of a wait is left, and it may differ from
    /// the clock that wrote the record.
    pub fn since_last_record(mut self, time: Duration) -> Self {
        self.parts.clock_start.since_last_record = Some(time);
        self
    }

    #[cfg(feature = "testing")]
    pub(crate) fn fake(mut self, fake: Arc<dyn crate::process::fake::Fake>) -> Self {
        self.parts.startup.fake = Some(fake);
        self
    }

    /// Sets the run's clock to `time` when the run is opened. From then on it follows tokio's clock
    /// alone. It never goes back past the journal's last record. Needs the feature `testing`.
    #[cfg(feature = "testing")]
    pub fn clock_at(mut self, time: SystemTime) -> Self {
        self.parts.clock_start.set_by_test = Some(time);
        self
    }

    /// Names the run that [`start`](Self::start) makes. The default is the time and a random ending.
    pub fn id(self, id: RunId) -> Self {
        Self { id: Some(id), ..self }
    }

    /// Starts a new run: preflights the agent, pins the prompt, opens the workspace and takes the
    /// gates' baseline. Nothing is spent yet.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if the loop cannot work as described, in which case it leaves nothing behind.
    pub async fn start(self) -> Result<Loop, Error> {
        let now = self.parts.clock_start.set_by_test.unwrap_or_else(SystemTime::now);
        let id = self.id.clone().unwrap_or_else(|| RunId::starting_at(now));
        self.launch(id, Mode::Start).await
    }

    /// Takes up a run of the store again, after a crash or any stop short of completion.
    ///
    /// Spend, time, limits and history carry over. The prompt is read again, and any change to it,
    /// the gates or the limits is journalled. A completed run only returns its outcome, unless a
    /// [message](StateStore::post) is waiting for it.
    ///
    /// # Errors
    ///
    /// As [`start`](Self::start), and if the run does not exist, is in use or cannot be read.
    pub async fn resume(self, run: &RunId) -> Result<Loop, Error> {
        self.launch(run.clone(), Mode::Resume).await
    }

    /// Starts `run` if it is new, and otherwise goes on from where it is, for a caller that makes
    /// each [`step`](Loop::step) from a new process and may repeat one.
    ///
    /// Unlike [`resume`](Self::resume), it keeps the pinned prompt, and a run that has stopped stays so.
    ///
    /// # Errors
    ///
    /// As [`resume`](Self::resume).
    pub async fn open(self, run: &RunId) -> Result<Loop, Error> {
        self.launch(run.clone(), Mode::Open).await
    }

    /// Does all that [`start`](Self::start) does, and then removes what that made. No model is
    /// asked and no hook is run. Each CLI is [tried](crate::agent::Preflight::is_thorough) with its flags.
    ///
    /// # Errors
    ///
    /// As [`start`](Self::start).
    pub async fn dry_run(mut self) -> Result<RunState, Error> {
        self.parts.startup.hooks = Hooks::default();
        self.parts.startup.is_dry_run = true;
        let mut started = self.store(MemoryStore::new()).start().await?;
        opening::remove(&mut started).await;
        Ok(started.state().clone())
    }

    /// Makes this the description of a run that works for `parent`, in `workspace`. It gets the parent's
    /// prompt, store, handle and time, and has no hooks or initializer.
    pub(crate) fn working_for(
        mut self,
        parent: &Loop,
        inherited: Inherited,
        workspace: Box<dyn Workspace>,
    ) -> Self {
        self.parts.apply_defaults(parent.state());
        let (parts, run) = (&mut self.parts, &parent.context.run);
        if inherited.scope == Scope::Part {
            parts.roster.keep_guards_and_checks();
        }
        // The owner is asked about the work once its run has taken it in.
        parts.require_verified = Some(false);
        let path = parent.prompts.main.path().map(Path::to_owned);
        parts.prompts.main = Box::new(Pinned { text: parent.state().prompt().to_owned(), path });
        parts.prompts.initializer = None;
        parts.startup.workspace = workspace;
        parts.startup.hooks = Hooks::default();
        parts.observers =
            ObserverList { plain: Vec::new(), stamped: run.observers.list.stamped.clone() };
        parts.store = Arc::clone(&run.store);
        parts.handle = run.handle.clone();
        parts.group = Arc::clone(&run.group);
        parts.inherited = Some(inherited);
        self
    }

    pub(super) fn into_parts(self) -> Result<Parts, Error> {
        self.unserializable.map_or(Ok(self.parts), |why| Err(Error::refused(why)))
    }

    fn launch(self, run: RunId, mode: Mode) -> BoxFuture<'static, Result<Loop, Error>> {
        Box::pin(async move { opening::open(self.into_parts()?, run, mode).await })
    }
}
