//! What is submitted, and the loop that a worker makes of it.

use std::path::{Component, Path};

use clap::Arg;
use ralph_core::LoopBuilder;
use ralph_core::workspace::{Git, Remote, Workspace};
use ralph_forge::{Address, Client, Forge, Project};
use ralph_runner::journalled::{SETTINGS, allow_dropped_gates};
use ralph_runner::settings::{Layer, Settings};
use ralph_runner::{Result, compose};
use ralph_store_postgres::PostgresStore;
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
    /// Whether the run ends with a pull request.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pr: bool,
}

/// What a worker adds to every job.
#[derive(Clone)]
pub struct Host {
    pub variables: Variables,
    pub forces_sandbox: bool,
    pub store: PostgresStore,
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

        if job.state().is_none() {
            if request.pr {
                let (forge, branch) =
                    (self.forge(&request, &settings).await?, format!("ralph/{}", job.run()));
                forge.repository().await?;
                forge.check_push(settings.workspace.branch.as_ref().unwrap_or(&branch)).await?;
                self.project(job, &request, &settings).await?.check_base().await?;
            }
            for warning in settings.warnings() {
                tracing::warn!("run {}: {warning}", job.run());
            }
        }

        let git = compose::with_branch_and_setup(self.repository(job, &request), &settings);
        let run = compose::describe_in(&settings, git)?;
        let run = compose::with_sandbox(run, &settings, &job.dir().join("clone"))?;
        let mut run = compose::with_hooks(run, &settings.hooks, |command| command);
        // A gate may be missing because a resume's flags took it away, but not because this worker is old.
        if let Some(state) = job.state()
            && state.data::<Layer>(SETTINGS)?.as_ref() != Some(&layer)
        {
            run = allow_dropped_gates(run, state)?;
        }
        let environment = compose::environment(&settings, self.variables.for_runs());
        Ok(run.environment(environment).remember(SETTINGS, &layer))
    }

    /// Opens the pull request of a run that has completed, or updates it.
    pub async fn deliver(&self, job: &Job) -> Result<()> {
        let (request, state) =
            (job.input::<Request>()?, job.state().ok_or("the run has not started")?);
        if !request.pr {
            return Ok(());
        }
        let settings = state.data::<Layer>(SETTINGS)?.unwrap_or_default().parse()?;
        let project = self.project(job, &request, &settings).await?;
        project.send_with_plan(job.run(), compose::plan(&settings).as_ref()).await?;
        Ok(())
    }

    async fn project(&self, job: &Job, request: &Request, settings: &Settings) -> Result<Project> {
        let clone = self.repository(job, request).project().await?;
        let project = Project::new(self.forge(request, settings).await?, clone, self.store.clone());
        let base = settings.forge.base.as_ref().or(settings.workspace.start_at.as_ref());
        Ok(base.into_iter().fold(project.environment(self.variables.for_remotes()), Project::base))
    }

    /// The worker's token is for the one forge that its owner has named, whatever repository is submitted.
    async fn forge(&self, request: &Request, settings: &Settings) -> Result<Client> {
        let environment = self.variables.for_remotes();
        let site = environment
            .get("RALPH_FORGE_URL")
            .map_or("https://github.com".into(), |site| site.to_string_lossy());
        let address = Address::parse(&request.repo, settings.forge.forge)?;
        if address.clone().at(&site) != address {
            return Err(format!("--pr works for repositories on {site}; for another forge, start the workers with its address in RALPH_FORGE_URL").into());
        }
        Ok(Client::of_url(&request.repo, settings.forge.forge, &environment).await?)
    }

    /// A run keeps the settings that it started with, whatever is pushed to the repository later.
    async fn settings_below_flags(&self, job: &Job, request: &Request) -> Result<Layer> {
        if let Some(state) = job.state() {
            return Ok(state.data(SETTINGS)?.unwrap_or_default());
        }
        if request.no_config {
            return Ok(Layer::default());
        }
        let flags = request.flags.parse()?;
        refuse_what_a_fleet_cannot_do(&flags)?;
        let git = compose::with_branch_and_setup(self.repository(job, request), &flags);
        Ok(Layer::of_job(&git.project().await?, &request.flags)?.split().0)
    }

    fn repository(&self, job: &Job, request: &Request) -> Git {
        let remote = Remote::new(&request.repo).environment(self.variables.for_remotes());
        Git::remote(remote, job.dir())
    }
}

fn is_in_repository(file: &Path) -> bool {
    file.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

const NO_CHECKOUT: &str = "each run works in a new clone on a worker";
const NO_LANES: &str = "a run of a fleet has no lanes";

type IsGiven = fn(&Settings) -> bool;

/// The flags of `ralph run` that a fleet cannot honour, each with the reason.
const IMPOSSIBLE: [(&str, IsGiven, &str); 10] = [
    ("issue", |all| all.forge.issue.is_some(), "a job takes its task from the repository"),
    ("in-place", |all| all.workspace.in_place, NO_CHECKOUT),
    ("linked-worktree", |all| all.workspace.linked_worktree, NO_CHECKOUT),
    ("copy", |all| !all.workspace.copy.is_empty(), "a new clone has no ignored files to copy"),
    ("parallel", |all| all.lanes.parallel.is_some(), NO_LANES),
    ("best-of", |all| all.lanes.best_of.is_some(), NO_LANES),
    ("serial-gates", |all| all.lanes.serial_gates, NO_LANES),
    (
        "hidden-tests",
        |all| all.verification.hidden_tests.is_some(),
        "workers get only the repository",
    ),
    ("state-dir", |all| all.output.state_dir.is_some(), "journals are kept in the database"),
    ("verbose", |all| all.output.verbose, "it is `ralph-fleet logs` that prints the agent's text"),
];

/// Such a flag is still parsed, so that its refusal can say why.
pub fn hide_if_impossible(arg: Arg) -> Arg {
    let is_impossible = IMPOSSIBLE.iter().any(|(flag, ..)| arg.get_long() == Some(flag));
    let is_impossible =
        is_impossible || matches!(arg.get_long(), Some("allow-bot" | "jobs" | "budget"));
    arg.hide(is_impossible)
}

pub fn refuse_what_a_fleet_cannot_do(settings: &Settings) -> Result<()> {
    if settings.output.config.as_deref().is_some_and(|file| !is_in_repository(file)) {
        return Err(
            "a fleet cannot honour that --config, since workers get only the repository".into()
        );
    }
    if let Some((flag, _, why)) = IMPOSSIBLE.iter().find(|(_, is_given, _)| is_given(settings)) {
        return Err(format!("a fleet cannot honour --{flag}, since {why}").into());
    }
    let Settings { workspace, hooks, .. } = settings;
    for (flag, names) in [("--env", &workspace.env), ("--hook-env", &hooks.hook_env)] {
        if let Some(name) = names.iter().find(|name| variables::belongs_to_worker(name)) {
            let why = "that variable is for the worker alone";
            return Err(format!("a fleet cannot honour {flag} {name}, since {why}").into());
        }
    }
    Ok(())
}
