//! Everything that a [`LoopBuilder`](super::LoopBuilder) collects.

use std::sync::Arc;
use std::time::SystemTime;

use super::hook::Hooks;
use super::lanes::LaneScope;
use super::prompts::Prompts;
use crate::Handle;
use crate::agent::Agent;
use crate::context::{Clock, Observers, Shared};
use crate::judge::Roster;
use crate::policy::Policies;
use crate::process::fake::Fake;
use crate::process::{Environment, Supervisor};
use crate::run::Data;
use crate::sandbox::Sandbox;
use crate::store::StateStore;
use crate::workspace::Workspace;

pub(super) struct Parts {
    pub agent: Box<dyn Agent>,
    pub prompts: Prompts,
    pub roster: Roster,
    pub store: Arc<dyn StateStore>,
    pub observers: Observers,
    pub handle: Handle,
    pub ok_if_done: bool,
    pub require_verified: bool,
    pub outlives_process: bool,
    /// The time at which a test wants the run's clock to start.
    pub start_time: Option<SystemTime>,
    pub shared: Arc<Shared>,
    /// Set for a lane.
    pub parent: Option<Parent>,
    pub setup: Setup,
}

/// What a lane takes over from its run.
#[derive(Clone)]
pub(super) struct Parent {
    pub scope: LaneScope,
    pub clock: Clock,
    pub supervisor: Supervisor,
    /// The settings of the run's policies.
    pub policies: Data,
}

/// The parts that are used while a run is being opened.
pub(super) struct Setup {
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
    pub refuse_missing_parts: bool,
    pub is_dry_run: bool,
}
