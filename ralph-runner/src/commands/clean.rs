//! `ralph clean`.

use std::process::ExitCode;

use ralph_core::run::RunId;
use ralph_core::store::StateStore;

use crate::Result;
use crate::runs::{self, Place, Runs};
use crate::term::{self, say};

pub async fn clean(named: Option<RunId>, place: &Place, force: bool) -> Result {
    let projects = match &named {
        Some(run) => vec![place.holding(Some(run)).await?],
        None => place.all().await?,
    };
    let mut all: Vec<(&Runs, RunId)> = Vec::new();
    for runs in &projects {
        match &named {
            Some(run) => all.push((runs, runs.load(Some(run)).await?.id().clone())),
            None => all.extend(runs.store.runs().await?.into_iter().map(|run| (runs, run))),
        }
    }
    let (mut removed, mut kept) = (false, false);
    for (runs, run) in &all {
        match clean_one(runs, run, force, named.is_some()).await {
            Ok(false) => {}
            Ok(true) => {
                removed = true;
                say(format!("Removed the worktree and branch of {run}."));
            }
            Err(why) => {
                kept = true;
                say(format!("Kept {run}: {}.", term::clean(why.to_string().trim_end_matches('.'))));
            }
        }
    }
    if kept && !(force && named.is_some()) {
        say("Merge what you want to keep. `ralph clean RUN --force` throws a run's work away.");
    } else if !kept && !removed {
        say("Nothing to remove.");
    }
    Ok(if kept && named.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn clean_one(runs: &Runs, run: &RunId, force: bool, is_named: bool) -> Result<bool> {
    let store = &runs.store;
    if store.is_live(run).await? {
        return Err("it is running; stop it first".into());
    }
    let state = store.state(run).await?;
    runs::refuse_lane(&state)?;
    store.remove_temporary_files(run).await?;
    let has_worktree = state.location().is_some_and(|at| at.branch.is_some() && at.dir.exists());
    if has_worktree && state.outcome().is_none() && !(force && is_named) {
        return Err("it has not finished, and can be resumed".into());
    }
    for lane in state.lanes() {
        store.remove_temporary_files(&lane).await?;
    }
    runs.git().clean(&state, force).await
}
