//! Everything that a [`LoopBuilder`](super::LoopBuilder) collects.

use std::sync::Arc;
use std::time::SystemTime;

use super::hook::Hooks;
use super::prompts::Prompts;
use crate::Handle;
use crate::agent::Agent;
use crate::context::{Clock, ObserverList, RunGroup};
use crate::judge::{Roster, Scope};
use crate::policy::Policies;
use crate::process::fake::Fake;
use crate::process::{Environment, Supervisor};
use crate::run::{Data, Parent};
use crate::sandbox::Sandbox;
use crate::store::StateStore;
use crate::workspace::Workspace;

pub(super) struct Parts {
    pub agent: Box<dyn Agent>,
    pub prompts: Prompts,
    pub roster: Roster,
    pub store: Arc<dyn StateStore>,
    pub observers: ObserverList,
    pub handle: Handle,
    pub ok_if_done: bool,
    pub require_verified: bool,
    pub outlives_process: bool,
    /// The time at which a test wants the run's clock to start.
    pub start_time: Option<SystemTime>,
    pub group: Arc<RunGroup>,
    pub inherited: Option<Inherited>,
    pub startup: StartupParts,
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
    pub sandbox: Option<Box<dyn Sandbox>>,
    /// Variables that every command gets.
    pub vars: Vec<(String, String)>,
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
