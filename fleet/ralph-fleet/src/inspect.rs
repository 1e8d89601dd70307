//! The commands that only read: `wait`, `list`, `status`, `logs` and `report`.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use futures::{StreamExt, stream};
use ralph_core::run::{Money, RunId, Summary};
use ralph_core::store::StateStore;
use ralph_core::workspace::{Git, Remote, Workspace};
use ralph_report::Report;
use ralph_runner::Result;
use ralph_runner::commands::report::{self, Files};
use ralph_runner::commands::{logs, status};
use ralph_runner::compose;
use ralph_runner::journalled::SETTINGS;
use ralph_runner::settings::Layer;
use ralph_runner::term::{self, count, field, say};
use ralph_temporal::Fleet;

use crate::connect::connect;
use crate::overview::{Overview, with_advice};

/// How many runs `list` reads at once.
const READS_AT_ONCE: usize = 8;

pub async fn wait(runs: &[RunId], json: bool) -> Result {
    let fleet = connect().await?;
    let mut exit_code = ExitCode::SUCCESS;
    for run in runs {
        let overview = Overview::new(fleet.wait(run).await.map_err(with_advice)?)?;
        if exit_code == ExitCode::SUCCESS {
            exit_code = overview.exit_code();
        }
        if json {
            term::say_json(&overview.json());
        } else {
            print(&overview, vec![field("run", run)]);
        }
    }
    Ok(exit_code)
}

pub async fn status(run: &RunId, json: bool) -> Result {
    let fleet = connect().await?;
    let overview = Overview::of(&fleet, run).await?;
    match &overview.state {
        _ if json => term::say_json(&overview.json()),
        None => print(&overview, vec![field("run", run)]),
        Some(state) => {
            let mut facts: Vec<String> = Vec::new();
            for message in fleet.store().inbox(run, state.messages_taken()).await? {
                facts.push(field("pending", term::brief(&message.to_string(), 160)));
            }
            facts.extend(status::facts(state));
            print(&overview, facts);
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn print(overview: &Overview, facts: Vec<String>) {
    let mut lines = [overview.verdict(), facts].concat();
    lines.extend(overview.next_steps().into_iter().map(|(label, step)| field(label, step)));
    say(lines.join("\n"));
}

pub async fn list(fleet: &Fleet, json: bool) -> Result {
    let runs = fleet.runs().await?;
    if !json {
        if runs.is_empty() {
            say("No run has been submitted. Queue one with `ralph-fleet submit`.");
            return Ok(ExitCode::SUCCESS);
        }
        say(row(["RUN", "STATE", "ITERATIONS", "COST", "BRANCH", "REPOSITORY"]));
    }
    let mut totals = Totals::default();
    let reads = stream::iter(&runs).map(async |run| (run, Overview::of(fleet, run).await));
    let mut reads = reads.buffered(READS_AT_ONCE);
    while let Some((run, read)) = reads.next().await {
        match read {
            Ok(overview) if json => term::say_json(&overview.json()),
            Ok(overview) => {
                say(row_of(&overview));
                totals.add(overview.in_brief(), overview.summary.as_ref());
            }
            Err(error) => {
                term::complain("warning", format!("run {run} is unreadable: {error}"));
                totals.add("unreadable".into(), None);
                totals.lacks_costs = true;
            }
        }
    }
    if !json {
        say(format!("\n{totals}"));
    }
    Ok(ExitCode::SUCCESS)
}

fn row([run, state, iterations, cost, branch, repo]: [&str; 6]) -> String {
    format!("{run:20}  {state:24}  {iterations:>10}  {cost:>8}  {branch:26}  {repo}")
}

fn row_of(overview: &Overview) -> String {
    let summary = overview.summary.as_ref();
    let iterations = summary.map_or(0, |summary| summary.iterations).to_string();
    let cost = summary.map_or("-".into(), ralph_report::wording::cost).replace("at least ", "≥");
    let branch = summary.and_then(|summary| summary.branch.as_deref()).unwrap_or("-");
    let (branch, repo) = (term::brief(branch, 200), term::brief(&overview.request.repo, 200));
    row([overview.run.as_str(), &overview.in_brief(), &iterations, &cost, &branch, &repo])
}

#[derive(Default)]
struct Totals {
    runs_by_state: BTreeMap<String, u64>,
    iterations: u64,
    cost: Money,
    lacks_costs: bool,
}

impl Totals {
    fn add(&mut self, state: String, summary: Option<&Summary>) {
        *self.runs_by_state.entry(state).or_default() += 1;
        if let Some(summary) = summary {
            self.iterations += u64::from(summary.iterations);
            self.cost += Money::usd(summary.cost_usd.unwrap_or(0.0));
            self.lacks_costs |= !summary.cost_exact;
        }
    }
}

impl std::fmt::Display for Totals {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let runs = count(self.runs_by_state.values().sum::<u64>(), "run");
        let states: Vec<String> =
            self.runs_by_state.iter().map(|(state, runs)| format!("{runs} {state}")).collect();
        let cost = match self.lacks_costs {
            true if self.cost == Money::default() => "unknown".into(),
            true => format!("at least {}", self.cost),
            false => self.cost.to_string(),
        };
        let iterations = count(self.iterations, "iteration");
        write!(f, "In total {runs}, {iterations}, cost {cost}: {}", states.join(", "))
    }
}

pub async fn logs(run: &RunId, options: &logs::Options) -> Result {
    let fleet = connect().await?;
    let mut overview = Overview::of(&fleet, run).await?;
    while options.follow && overview.is_active && overview.state.is_none() {
        tokio::time::sleep(Duration::from_millis(500)).await;
        overview = Overview::of(&fleet, run).await?;
    }
    let is_active = async || Ok(fleet.is_active(run).await?);
    logs::print(fleet.store(), overview.started()?, options, is_active).await
}

pub async fn report(run: &RunId, files: Files) -> Result {
    let fleet = connect().await?;
    let overview = Overview::of(&fleet, run).await?;
    let state = overview.started()?;
    let settings = state.data::<Layer>(SETTINGS)?.and_then(|layer| layer.parse().ok());
    let summary = overview.summary.clone().unwrap_or_else(|| state.summary(overview.is_active));
    let mut report = Report::new(fleet.store(), state.clone(), summary);
    let clone = tempfile::Builder::new().prefix("ralph-report-").tempdir()?;
    let git = Git::remote(Remote::new(&overview.request.repo), clone.path());
    match git.project().await {
        Ok(_) => {
            report = report.with_changes(&git).await;
            if let Some(plan) = settings.as_ref().and_then(compose::plan) {
                report = report.with_plan(&plan).await;
            }
        }
        Err(error) => {
            term::complain("warning", format!("the report lists no files or plan: {error}"))
        }
    }
    report::save(
        report,
        overview.next_steps(),
        files,
        std::path::absolute(format!("ralph-{run}.html"))?,
    )
    .await
}
