//! `ralph-fleet submit`.

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use clap::Args;
use ralph_core::run::RunId;
use ralph_runner::settings::Layer;
use ralph_runner::{Result, term};
use ralph_temporal::Fleet;
use url::Url;

use crate::connect::connect;
use crate::job::{self, Request};

#[derive(Args)]
pub struct Options {
    /// The repositories, as the workers' git reaches them. Each has the prompt and the plan
    #[arg(long, required = true, num_args = 1.., value_name = "URL", display_order = 0)]
    repo: Vec<String>,
    /// Do not read the repositories' ralph.toml
    #[arg(long, help_heading = "Fleet")]
    no_config: bool,
    /// End each run with a pull request, once it is verified
    #[arg(long, help_heading = "Fleet")]
    pr: bool,
    /// The workers to give the runs to
    #[arg(long, value_name = "NAME", default_value = "ralph", help_heading = "Fleet")]
    task_queue: String,
    /// How long a worker may be silent before another takes over
    #[arg(long, value_name = "D", default_value = "20s", value_parser = humantime::parse_duration)]
    #[arg(help_heading = "Fleet")]
    lease: Duration,
    #[command(flatten)]
    flags: Layer,
}

pub async fn submit(options: Options) -> Result {
    let settings = options.flags.parse()?;
    job::refuse_what_a_fleet_cannot_do(&settings)?;
    // Otherwise the repositories have settings of their own, and it is the workers that warn.
    if options.no_config {
        for warning in settings.warnings() {
            term::complain("warning", warning);
        }
    }
    let mut repos: Vec<String> = Vec::new();
    for repo in &options.repo {
        repos.push(address_of(repo)?);
    }
    let fleet = connect().await?.task_queue(options.task_queue).lease(options.lease);
    let flags = options.flags.split().0;
    for (done, repo) in repos.iter().enumerate() {
        let request = Request {
            repo: repo.clone(),
            flags: flags.clone(),
            no_config: options.no_config,
            pr: options.pr,
        };
        let run = submit_one(&fleet, &request).await.map_err(|error| {
            format!("{error}\nThe first {done} repositories are queued, and those from {repo} on are not.")
        })?;
        if settings.output.json {
            term::say_json(&serde_json::json!({ "type": "submitted", "run": run, "repo": repo }));
        } else {
            term::say(run);
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn submit_one(fleet: &Fleet, request: &Request) -> Result<RunId> {
    loop {
        // Of hundreds of names from one second, two may be the same.
        let run = RunId::starting_at(SystemTime::now());
        match fleet.submit(&run, request).await {
            Err(ralph_temporal::FleetError::Exists(_)) => {}
            submitted => return Ok(submitted.map(|()| run)?),
        }
    }
}

fn address_of(repo: &str) -> Result<String> {
    // A list that was saved on Windows has a carriage return after each line.
    let repo = repo.trim();
    if repo.is_empty() {
        return Err("one --repo is empty".into());
    }
    if let Ok(url) = Url::parse(repo)
        && (url.password().is_some()
            || url.scheme().starts_with("http") && !url.username().is_empty())
    {
        let host = url.host_str().unwrap_or_default();
        return Err(format!(
            "a --repo on {host} has a login in its URL, which the agent could read. \
             Leave it out, and give the workers' git the credentials."
        )
        .into());
    }
    // A worker has another working directory.
    if Path::new(repo).is_dir() {
        return Ok(std::path::absolute(repo)?.to_string_lossy().into_owned());
    }
    Ok(repo.to_owned())
}
