use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

use super::opening::{self, Mode};
use super::{Hook, Loop};
use crate::agent::Agent;
use crate::completion::CompletionDetector;
use crate::context::Observers;
use crate::gate::{Gate, PinnedFiles, TestCount};
use crate::observer::Observer;
use crate::policy::{Policies, StopPolicy};
use crate::process::Environment;
use crate::prompt::{self, PromptSource};
use crate::run::{Data, Role, RunId};
use crate::sandbox::Sandbox;
use crate::store::{MemoryStore, StateStore};
use crate::workspace::Workspace;
use crate::{BoxError, Error, Handle};

/// Describes a [`Loop`]. Nothing happens until [`start`](Self::start), [`resume`](Self::resume) or
/// [`open`](Self::open).
#[must_use]
pub struct LoopBuilder {
    pub(super) parts: Parts,
    pub(super) workspace: Box<dyn Workspace>,
    pub(super) observers: Observers,
    pub(super) handle: Handle,
    pub(super) environment: Option<Environment>,
    pub(super) sandbox: Option<Box<dyn Sandbox>>,
    pub(super) notes: Vec<String>,
    pub(super) data: Data,
    id: Option<RunId>,
    standard_guards: bool,
}
crate::support::opaque_debug!(LoopBuilder);

/// What a loop keeps using after it has started.
pub(super) struct Parts {
    pub agent: Box<dyn Agent>,
    pub prompt: Box<dyn PromptSource>,
    pub initializer: Option<Box<dyn PromptSource>>,
    pub gates: Vec<Named<dyn Gate>>,
    pub detectors: Vec<Named<dyn CompletionDetector>>,
    pub policies: Policies,
    pub store: Box<dyn StateStore>,
    pub on_iteration: Vec<Hook>,
    pub on_stop: Vec<Hook>,
    pub feedback: bool,
    pub ok_if_done: bool,
}

/// A gate or detector under a name that no other has.
pub(super) struct Named<T: ?Sized> {
    pub part: Box<T>,
    pub name: String,
    /// The name of its data in the journal.
    pub key: Arc<str>,
    pub role: Role,
}

fn add_named<T: ?Sized>(
    all: &mut Vec<Named<T>>,
    kind: &str,
    wanted: String,
    role: Role,
    part: Box<T>,
) {
    let names =
        std::iter::once(wanted.clone()).chain((2..).map(|count| format!("{wanted} ({count})")));
    let name =
        { names }.find(|name| all.iter().all(|other| other.name != *name)).unwrap_or_default();
    all.push(Named { part, key: format!("{kind}:{name}").into(), name, role });
}

impl Parts {
    pub fn places_of(&self, role: Role) -> impl Iterator<Item = usize> + use<> {
        let places = self.gates.iter().enumerate().filter(|(_, gate)| gate.role == role);
        places.map(|(place, _)| place).collect::<Vec<_>>().into_iter()
    }

    pub fn names(&self) -> Vec<String> {
        let gates = self.gates.iter().map(|gate| &gate.key);
        gates
            .chain(self.detectors.iter().map(|detector| &detector.key))
            .map(ToString::to_string)
            .collect()
    }

    pub async fn load_prompts(
        &self,
        project: &Path,
    ) -> Result<(Arc<str>, Option<Arc<str>>), BoxError> {
        let text = prompt::load(&self.prompt, project, "prompt").await?.into();
        let Some(initializer) = &self.initializer else { return Ok((text, None)) };
        Ok((text, Some(prompt::load(initializer, project, "initializer's prompt").await?.into())))
    }
}

impl LoopBuilder {
    pub(super) fn new(
        agent: Box<dyn Agent>,
        prompt: Box<dyn PromptSource>,
        workspace: Box<dyn Workspace>,
    ) -> Self {
        let (initializer, gates, detectors, policies, on_iteration, on_stop) = Default::default();
        let store = Box::new(MemoryStore::new());
        let parts = Parts {
            agent,
            prompt,
            initializer,
            gates,
            detectors,
            policies,
            store,
            on_iteration,
            on_stop,
            feedback: true,
            ok_if_done: false,
        };
        let (observers, handle, environment, sandbox, notes, data, id) = Default::default();
        Self {
            parts,
            workspace,
            observers,
            handle,
            environment,
            sandbox,
            notes,
            data,
            id,
            standard_guards: false,
        }
    }

    /// Adds a check, a guard or a review. Gates of one [`Role`] run in the order in which they were added.
    pub fn gate(mut self, gate: impl Gate + 'static) -> Self {
        add_named(
            &mut self.parts.gates,
            "gate",
            gate.name().to_owned(),
            gate.role(),
            Box::new(gate),
        );
        self
    }

    /// Adds a detector that must say done. With none, passing checks are enough.
    pub fn until(mut self, detector: impl CompletionDetector + 'static) -> Self {
        add_named(
            &mut self.parts.detectors,
            "detector",
            detector.name().to_owned(),
            Role::Guard,
            Box::new(detector),
        );
        self
    }

    /// Adds a policy. A built-in one replaces any of its kind: [default](crate::policy), journalled or
    /// added before.
    pub fn stop_when(mut self, policy: impl StopPolicy + 'static) -> Self {
        self.parts.policies.add(Box::new(policy));
        self
    }

    /// Adds [`PinnedFiles`], [`TestCount`] and each detector's own guard, such as
    /// [`PlanIntegrity`](crate::plan::PlanIntegrity), unless one of the same name has been added.
    pub fn standard_guards(self) -> Self {
        Self { standard_guards: true, ..self }
    }

    /// Gives the first iteration another prompt, which sets the project up. Checks and plans that it
    /// is to create may be missing at the start, and are protected once it is done.
    pub fn initializer(mut self, prompt: impl PromptSource + 'static) -> Self {
        self.parts.initializer = Some(Box::new(prompt));
        self
    }

    /// Whether the last iteration's failures follow the prompt. They do by default; without them,
    /// every prompt is the same to the byte.
    pub fn feedback(mut self, feedback: bool) -> Self {
        self.parts.feedback = feedback;
        self
    }

    /// Whether checks that pass at the start complete the run, and do not have it refused.
    pub fn ok_if_done(mut self, ok: bool) -> Self {
        self.parts.ok_if_done = ok;
        self
    }

    /// Names more notes files, besides `progress.txt`, `ACTIVITY.md`, `GUARDRAILS.md` and
    /// `AGENTS.md`. Changing one is not progress, and survives a rejection.
    pub fn notes(mut self, glob: impl Into<String>) -> Self {
        self.notes.push(glob.into());
        self
    }

    /// Keeps the journal in `store`, and not in memory.
    pub fn store(mut self, store: impl StateStore + 'static) -> Self {
        self.parts.store = Box::new(store);
        self
    }

    /// Adds an observer.
    pub fn observe(mut self, observer: impl Observer + 'static) -> Self {
        self.observers.0.push(Arc::new(observer));
        self
    }

    /// Has the loop obey `handle`, from the start on.
    pub fn handle(self, handle: Handle) -> Self {
        Self { handle, ..self }
    }

    /// Chooses the variables that child processes get.
    pub fn environment(self, environment: Environment) -> Self {
        Self { environment: Some(environment), ..self }
    }

    /// Runs agents, gates and critics in `sandbox`. If it does not work, the run is refused.
    pub fn sandbox(self, sandbox: impl Sandbox + 'static) -> Self {
        Self { sandbox: Some(Box::new(sandbox)), ..self }
    }

    /// Adds a hook that runs after each iteration has been judged.
    pub fn on_iteration(mut self, hook: Hook) -> Self {
        self.parts.on_iteration.push(hook);
        self
    }

    /// Adds a hook that runs when the run stops.
    pub fn on_stop(mut self, hook: Hook) -> Self {
        self.parts.on_stop.push(hook);
        self
    }

    /// Journals `value` under `name`, for [`RunState::data`](crate::run::RunState::data) to return,
    /// such as the settings that a resume is to be built from.
    pub fn remember(mut self, name: impl Into<String>, value: impl Serialize) -> Self {
        self.data.extend(serde_json::to_value(value).ok().map(|value| (name.into(), value)));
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
        let id =
            self.id.clone().unwrap_or_else(|| RunId::starting_at(std::time::SystemTime::now()));
        self.launch(id, Mode::Start).await
    }

    /// Takes up a run of the store again, after a crash or any stop short of completion.
    ///
    /// Spend, time, limits and history carry over. The prompt is read again, and any change to it,
    /// the gates or the limits is journalled. A completed run only returns its outcome.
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

    /// Does all that [`start`](Self::start) does, and then removes what that made. No agent is
    /// called and no hook is run.
    ///
    /// # Errors
    ///
    /// As [`start`](Self::start).
    pub async fn dry_run(self) -> Result<crate::run::RunState, Error> {
        let mut started = self.store(MemoryStore::new()).without_hooks().start().await?;
        started.abandon().await;
        Ok(started.state().clone())
    }

    fn without_hooks(mut self) -> Self {
        self.parts.on_stop.clear();
        self
    }

    async fn launch(mut self, run: RunId, mode: Mode) -> Result<Loop, Error> {
        if self.standard_guards {
            let own = self.parts.detectors.iter().filter_map(|detector| detector.part.guard());
            let standard: [Box<dyn Gate>; 2] =
                [Box::new(PinnedFiles::new()), Box::new(TestCount::new())];
            for guard in standard.into_iter().chain(own).collect::<Vec<_>>() {
                if self.parts.gates.iter().all(|gate| gate.name != guard.name()) {
                    self = self.gate(guard);
                }
            }
        }
        Box::pin(opening::open(self, run, mode)).await
    }
}
