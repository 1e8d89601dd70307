//! `ralph status` and `ralph list`.

use std::process::ExitCode;
use std::time::SystemTime;

use console::style;
use ralph_core::run::{RunState, Status};
use ralph_core::store::{Artifact, FileStore, StateStore};
use ralph_core::workspace::MergeStatus;

use crate::Result;
use crate::display::{ending, lines};
use crate::runs::{self, Place, Runs, Which};
use crate::term::{self, field, say, span};

pub(crate) async fn status(which: &Which, json: bool) -> Result {
    let (runs, state, live) = which.load_current().await?;
    let merge_status = runs.merge_status(&state).await;
    let summary = runs::summary(&state, live, &merge_status);
    if json {
        term::say_json(&summary);
        return Ok(ExitCode::SUCCESS);
    }
    let mut lines = ending::verdict(&summary);
    let (state, lanes) = ralph_parallel::count_lanes(&runs.store, state).await?;
    if lanes.is_empty() || !live || state.current().is_some() {
        lines.extend(now(&state, summary.outcome, &runs.store).map(|now| field("now", now)));
    }
    for (lane, of_lane) in &lanes {
        let doing = match of_lane.outcome() {
            Some(outcome) => Some(format!("{}; {}", outcome.status(), lane.kept_as(state.id()))),
            None if live => now(of_lane, of_lane.status(true), &runs.store),
            None => Some("put aside until the run is resumed".into()),
        };
        let item = lane.item.as_ref().map(|item| term::brief(item, 80));
        let words: Vec<String> = item.into_iter().chain(doing).collect();
        lines.push(field(&format!("lane {}", lane.number()), words.join(": ")));
    }
    lines.extend(runs.pending(&state, live).await?.into_iter().map(|what| field("pending", what)));
    lines.extend(facts(&state));
    let steps = ending::next_steps(&state, live, &runs, &merge_status).await;
    lines.extend(steps.into_iter().map(|(label, step)| field(label, step)));
    say(lines.join("\n"));
    Ok(ExitCode::SUCCESS)
}

/// The lines of a status that the journal alone gives.
pub fn facts(state: &RunState) -> Vec<String> {
    let mut lines = vec![
        field("run", state.id()),
        field("agent", term::brief(state.agent(), 160)),
        field("started", term::local(state.started())),
        field("time", span(state.elapsed())),
    ];
    if let Some(plan) = state.plan() {
        lines.push(field("plan", lines::progress(plan)));
        if let (Some(title), true) = (&plan.next, state.lanes().is_empty()) {
            lines.push(field("item", term::brief(title, 160)));
        }
    }
    let measured = state.gates().iter().filter_map(|gate| state.last_kept_report(gate)?.metric);
    lines.extend(measured.map(|value| field("metric", value)));
    lines
}

fn now(state: &RunState, status: Status, store: &FileStore) -> Option<String> {
    let since = |time: SystemTime| span(time.elapsed().unwrap_or_default());
    Some(match (status, state.current()) {
        (Status::Crashed, _) => format!("its runner is gone, last seen {} ago", since(state.now())),
        (Status::Waiting, _) => format!("waiting until {}", term::local(state.wait()?.until)),
        (Status::Running, Some(attempt)) if attempt.ended > attempt.started => {
            format!("the gates have been judging for {}", since(attempt.ended))
        }
        (Status::Running, Some(attempt)) => {
            let log = store.path(&Artifact::new(state.id(), attempt.number, Artifact::TRANSCRIPT));
            let heard = log.metadata().and_then(|log| log.modified()).unwrap_or(attempt.started);
            format!("working for {}, silent for {}", since(attempt.started), since(heard))
        }
        (Status::Running, None) if state.baseline().is_none() => {
            format!("setting up and running the gates, for {}", since(state.started()))
        }
        (Status::Running, None) => "getting ready for an iteration".into(),
        _ => return None,
    })
}

pub(crate) async fn list(place: &Place, json: bool) -> Result {
    let mut has_listed = false;
    for (index, runs) in place.all().await?.iter().enumerate() {
        if runs.store.latest().await?.is_none() {
            continue;
        }
        if !json && !has_listed {
            say(style(row(["RUN", "OUTCOME", "ITERATIONS", "COST", "TIME"])).dim());
        }
        if !json && index > 0 {
            say(style(format!("In {}:", term::clean(&runs.project.display().to_string()))).dim());
        }
        has_listed = true;
        list_runs(runs, json).await?;
    }
    if !json && !has_listed {
        say("No run has been started in this directory. Start one with `ralph run`.");
    }
    Ok(ExitCode::SUCCESS)
}

fn row([run, outcome, iterations, cost, time]: [&str; 5]) -> String {
    format!("{run:20}  {outcome:24}  {iterations:>10}  {cost:>8}  {time:>7}")
}

async fn list_runs(runs: &Runs, json: bool) -> Result<()> {
    let store = &runs.store;
    // One call of git serves all runs. Outside git there is no branch.
    let tips = runs.git().branch_tips().await.unwrap_or_default();
    for run in store.runs().await? {
        let (state, live) = match ralph_report::current_state(store, &run).await {
            Ok(read) => read,
            Err(error) => {
                term::complain("warning", format!("run {run} is unreadable: {error}"));
                continue;
            }
        };
        let mut merge_status = MergeStatus::default();
        merge_status.tip =
            state.location().and_then(|location| tips.get(location.branch.as_ref()?)).cloned();
        let summary = runs::summary(&state, live, &merge_status);
        if json {
            term::say_json(&summary);
            continue;
        }
        let outcome = ending::in_brief(&summary);
        let (iterations, cost) =
            (summary.iterations.to_string(), ralph_report::wording::cost(&summary));
        let cost = cost.replace("at least ", "≥");
        say(row([run.as_str(), &outcome, &iterations, &cost, &span(state.elapsed())]));
    }
    Ok(())
}
