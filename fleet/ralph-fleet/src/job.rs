//! What is submitted, and the loop that a worker makes of it.

use ralph_core::LoopBuilder;
use ralph_core::workspace::{Git, Remote, Workspace};
use ralph_runner::commands::run::SETTINGS;
use ralph_runner::settings::{Layer, Settings};
use ralph_runner::{Result, compose};
use ralph_temporal::Job;
use serde::{Deserialize, Serialize};

use crate::variables::{self, Variables};

/// The input of a job. It is stored, so a new field needs a default.
#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    pub repo: String,
    pub flags: Layer,
    /// Whether the repository's `ralph.toml` is left unread.
    pub no_config: bool,
}

/// What a worker adds to every job.
#[derive(Clone)]
pub struct Host {
    pub variables: Variables,
    pub forces_sandbox: bool,
}

impl Host {
    pub async fn describe(&self, job: &Job) -> Result<LoopBuilder> {
        let request: Request = job.input()?;
        let layer = self.settings_below_flags(job, &request).await?.under(request.flags.clone());
        let mut settings = layer.parse()?;
        refuse_what_a_fleet_cannot_do(&settings).map_err(|why| {
            format!("{why}. Take it out of the repository's ralph.toml, or submit with --no-config")
        })?;
        if self.forces_sandbox {
            settings = layer.clone().with("sandbox", "true").parse()?;
        }

        let git = compose::with_branch_and_setup(self.repository(job, &request), &settings);
        let mut run = compose::describe_in(&settings, git)?;
        if let Some(sandbox) = compose::sandbox(&settings, job.dir(), job.dir())? {
            run = run.sandbox(sandbox);
        }
        let environment = compose::environment(&settings, self.variables.for_runs());
        Ok(run.environment(environment).remember(SETTINGS, &layer))
    }

    /// A run keeps the settings that it started with, whatever is pushed to the repository later.
    async fn settings_below_flags(&self, job: &Job, request: &Request) -> Result<Layer> {
        if let Some(state) = job.state() {
            return Ok(state.try_data(SETTINGS)?.unwrap_or_default());
        }
        if request.no_config {
            return Ok(Layer::default());
        }
        let flags = request.flags.parse()?;
        let git = compose::with_branch_and_setup(self.repository(job, request), &flags);
        Ok(Layer::of_project(&git.project().await?)?.split().0)
    }

    fn repository(&self, job: &Job, request: &Request) -> Git {
        let remote = Remote::new(&request.repo).environment(self.variables.for_remotes());
        Git::remote(remote, job.dir())
    }
}

pub fn refuse_what_a_fleet_cannot_do(settings: &Settings) -> Result<()> {
    const NO_CHECKOUT: &str = "each run works in a new clone on a worker";
    const NO_LANES: &str = "a run of a fleet has no lanes";
    let Settings { workspace, lanes, verification, output, hooks, .. } = settings;
    let impossible = [
        (workspace.in_place, "--in-place", NO_CHECKOUT),
        (workspace.linked_worktree, "--linked-worktree", NO_CHECKOUT),
        (!workspace.copy.is_empty(), "--copy", "a new clone has no ignored files to copy"),
        (lanes.parallel.is_some(), "--parallel", NO_LANES),
        (lanes.best_of.is_some(), "--best-of", NO_LANES),
        (lanes.serial_gates, "--serial-gates", NO_LANES),
        (
            verification.hidden_tests.is_some(),
            "--hidden-tests",
            "only the repository gets to a worker",
        ),
        (output.state_dir.is_some(), "--state-dir", "journals are kept in the database"),
        (output.verbose, "--verbose", "it is `ralph-fleet logs` that prints the agent's text"),
    ];
    if let Some((_, flag, why)) = impossible.iter().find(|(is_given, ..)| *is_given) {
        return Err(format!("a fleet cannot honour {flag}, since {why}").into());
    }
    for (flag, names) in [("--env", &workspace.env), ("--hook-env", &hooks.hook_env)] {
        if let Some(name) = names.iter().find(|name| variables::belongs_to_worker(name)) {
            let why = "that variable is for the worker alone";
            return Err(format!("a fleet cannot honour {flag} {name}, since {why}").into());
        }
    }
    Ok(())
}
