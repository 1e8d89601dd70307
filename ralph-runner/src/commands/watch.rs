//! `ralph watch`.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use ralph_core::Handle;
use ralph_core::run::{Money, RunState, Status};
use ralph_forge::{Job, Watcher};

use super::run;
use crate::display::Display;
use crate::journalled::SETTINGS;
use crate::runs::Runs;
use crate::settings::{Layer, Settings};
use crate::signals::Signals;
use crate::{Result, advice, awake, compose, forge, term};

pub async fn watch(label: String, once: bool, flags: Layer) -> Result {
    let layer = forge::for_issues(Path::new("."), Layer::of_job(Path::new("."), &flags)?, flags)?;
    let settings = layer.parse()?;
    if settings.forge.issue.is_some() {
        return Err("it is the label that chooses the issues, so leave --issue out".into());
    }
    let runs = Arc::new(Runs::open(Path::new("."), settings.output.state_dir.as_deref())?);
    // A slip in the settings should not wait for the first issue.
    drop(compose::describe(&settings, &runs.project, &runs.store)?);
    let project = forge::project(&settings, &runs).await?;
    let (handle, signals, is_json) = (Handle::new(), Signals::install()?, settings.output.json);
    let notify = move |text: &str| match is_json {
        true => term::say_json(&serde_json::json!({ "type": "notice", "text": text })),
        false => _ = term::say(term::clean(&advice::with_flags(text))),
    };
    let plan_of =
        |state: &RunState| compose::plan(&state.data::<Layer>(SETTINGS).ok()??.parse().ok()?);
    let mut watcher =
        Watcher::new(project, &label, move |job| work(job, layer.clone(), Arc::clone(&runs)))
            .every_pull_request(plan_of)
            .jobs(settings.forge.jobs.unwrap_or(1) as usize)
            .handle(handle.clone())
            .on_notice(notify);
    if let Some(budget) = settings.forge.budget {
        watcher = watcher.budget(budget.most().unwrap_or(Money::from_micros(u64::MAX / 4)));
    }
    if !once {
        notify(&format!("Watching for issues with the label {label}. Ctrl-C stops."));
    }
    let watching = async { if once { watcher.once().await } else { watcher.run().await } };
    tokio::select! {
        done = watching => done?,
        never = signals.relay(handle.for_signals(), |_| {}) => match never {},
    }
    Ok(if handle.stop_reason().is_some() {
        Status::Interrupted.exit_code().into()
    } else {
        ExitCode::SUCCESS
    })
}

/// A run that exists keeps the settings that it has.
async fn work(job: Job, for_new_runs: Layer, runs: Arc<Runs>) -> Result<()> {
    let (of_run, of_call) = for_new_runs.split();
    let layer = match &job.state {
        Some(state) => state
            .data(SETTINGS)?
            .ok_or("another program has started this run, so only that one can resume it")?,
        None => of_run,
    };
    let settings =
        Settings { issue_task: job.task.clone(), ..layer.clone().under(of_call).parse()? };
    let display = Display::open(&settings, true, true)?;
    let describe = || {
        let run = job.prepare(compose::describe(&settings, &runs.project, &runs.store)?);
        Ok(run.remember(SETTINGS, &layer).observe_stamped(display.observer()))
    };
    let work = run::work(describe, job.state.as_ref().map(RunState::id), &settings, &display)?;
    let result = tokio::select! {
        result = awake::during(work) => result,
        never = runs.store.relay_stops(&job.run, &job.handle) => match never {},
    };
    display.close();
    Ok(result.map(drop)?)
}
