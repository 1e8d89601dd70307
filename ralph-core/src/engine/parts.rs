//! Everything that a [`LoopBuilder`](super::LoopBuilder) collects.

use std::sync::Arc;

use super::hook::Hooks;
use super::prompts::Prompts;
use crate::Handle;
use crate::agent::Agent;
use crate::context::{Clock, ClockStart, ObserverList, RunGroup};
use crate::gate::{Gate, PinnedFiles, Role, TestCount};
use crate::judge::{Roster, Scope};
use crate::policy::Policies;
use crate::process::fake::Fake;
use crate::process::{Environment, Service, Supervisor};
use crate::run::{Data, Parent, RunState};
use crate::sandbox::AnySandbox;
use crate::store::StateStore;
use crate::workspace::Workspace;

pub(super) struct Parts {
    pub agent: Arc<dyn Agent>,
    pub prompts: Prompts,
    pub roster: Roster,
    /// `None` leaves it to the default.
    pub standard_guards: Option<bool>,
    /// The names of the standard guards that are not wanted.
    pub unwanted_guards: Vec<String>,
    pub store: Arc<dyn StateStore>,
    pub observers: ObserverList,
    pub handle: Handle,
    pub ok_if_done: bool,
    pub require_verified: Option<bool>,
    pub outlives_process: bool,
    pub clock_start: ClockStart,
    pub group: Arc<RunGroup>,
    pub inherited: Option<Inherited>,
    pub startup: StartupParts,
}

pub(super) enum SandboxChoice {
    Default,
    Given(AnySandbox),
    Off,
}

impl Parts {
    /// Adds the standard guards and the brief, as the builder or else the defaults of `run` have it.
    pub fn apply_defaults(&mut self, run: &RunState) {
        let has_check = self.roster.has(Role::Check);
        self.prompts
            .brief
            .get_or_insert(run.has_safe_defaults() && self.prompts.feedback && has_check);
        if !run.has_safe_defaults() && matches!(self.startup.sandbox, SandboxChoice::Default) {
            self.startup.sandbox = SandboxChoice::Off;
        }
        if !run.has_safe_defaults() {
            self.require_verified.get_or_insert(false);
        }
        if !self.standard_guards.replace(false).unwrap_or(run.has_safe_defaults()) {
            return;
        }
        let roster = &mut self.roster;
        let mut guards: Vec<Box<dyn Gate>> =
            vec![Box::new(PinnedFiles::new()), Box::new(TestCount::new())];
        guards.extend(
            roster
                .detectors
                .iter()
                .flat_map(|detector| [detector.part.guard(), detector.part.audit()])
                .flatten(),
        );
        guards.retain(|gate| !self.unwanted_guards.iter().any(|name| name == gate.name()));
        for guard in guards {
            if roster.gates.iter().all(|gate| gate.name != guard.name()) {
                roster.add_gate(guard);
            }
        }
        roster.verification.get_or_insert_default();
    }
}

/// What a run takes over from the one that it works for.
#[derive(Clone)]
pub(crate) struct Inherited {
    pub parent: Parent,
    pub scope: Scope,
    pub clock: Clock,
    pub supervisor: Supervisor,
    /// The settings of the parent's policies.
    pub policies: Data,
}

/// The parts that are used while a run is being opened.
pub(super) struct StartupParts {
    pub workspace: Box<dyn Workspace>,
    pub policies: Policies,
    pub hooks: Hooks,
    pub environment: Option<Environment>,
    pub sandbox: SandboxChoice,
    /// Variables that every command gets.
    pub vars: Vec<(String, String)>,
    pub services: Vec<Service>,
    pub fake: Option<Arc<dyn Fake>>,
    /// Globs for more notes files.
    pub notes: Vec<String>,
    /// What the host wants journalled.
    pub data: Data,
    /// The names of the gates that the run had, and that this loop lacks on purpose.
    pub dropped_gates: Vec<String>,
    pub refuse_missing_parts: bool,
    pub is_dry_run: bool,
}
