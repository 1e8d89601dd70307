//! `ralph run` and `ralph resume`.

use std::convert::Infallible;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use ralph_core::process::{Command, Environment, Supervisor};
use ralph_core::run::{Outcome, RunId, RunState, Status};
use ralph_core::store::StateStore;
use ralph_core::{Error, Handle, LoopBuilder};
use ralph_parallel::Lane;

use crate::display::{Display, ending};
use crate::journalled::{SETTINGS, SETTINGS_FILE, allow_dropped_gates, journalled_settings};
use crate::runs::{self, Place, Runs};
use crate::settings::{FILE, Layer, Settings};
use crate::signals::Signals;
use crate::{Result, awake, compose, forge, term};

pub(crate) async fn start(flags: Layer) -> Result {
    let file = Layer::of_job(Path::new("."), &flags)?;
    let mut layer = file.clone().under(flags.clone());
    if layer.has("issue") {
        layer = forge::for_issues(Path::new("."), file.clone(), flags.clone())?;
    }
    let mut settings = layer.parse()?;
    if settings.task.goal.is_some() && !settings.workspace.in_place {
        make_repository_if_empty().await?;
    }
    let runs = Runs::open(Path::new("."), settings.output.state_dir.as_deref())?;
    if let Some(issue) = settings.forge.issue {
        let task = forge::project(&settings, &runs).await?.task(issue).await?;
        if !runs.store.load(&task.run).await?.is_empty() {
            return resume(Some(task.run), flags).await;
        }
        settings.issue_task = Some(task);
    }
    let (layer, file) = (layer.split().0, file.split().0);
    let describe = || {
        let builder = compose::describe(&settings, Path::new("."), &runs.store)?;
        Ok(builder.remember(SETTINGS, &layer).remember(SETTINGS_FILE, &file))
    };
    let ended = drive(describe, None, &settings, &runs).await?;
    Ok(ended.advise(&settings, &runs).await)
}

/// A new project starts in an empty directory, and its run needs a repository to deliver to.
async fn make_repository_if_empty() -> Result<()> {
    let is_project = |entry: &std::fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        name == ".git"
            || !(name.starts_with('.')
                || [".md", ".txt", ".toml"].iter().any(|ending| name.ends_with(ending)))
    };
    let supervisor = Supervisor::new(std::env::current_dir()?, Environment::inherit());
    if std::fs::read_dir(".")?.flatten().any(|entry| is_project(&entry)) {
        return Ok(());
    }
    let ran = supervisor.probe(Command::shell("git rev-parse --git-dir || git init -q")).await?;
    if ran.exit.success() {
        Ok(())
    } else {
        Err(format!("`git init` failed: {}", ran.stderr).into())
    }
}

pub(crate) async fn resume(run: Option<RunId>, flags: Layer) -> Result {
    let place = Place { state_dir: flags.parse()?.output.state_dir };
    let runs = place.holding(run.as_ref()).await?;
    let state = runs.load(run.as_ref()).await?;
    runs::refuse_lane(&state)?;
    let journalled = journalled_settings(&state, &runs)?;
    let config = journalled.parse()?.output.config;
    let (file, this_call) = match &config {
        Some(_) => Layer::of_job(&runs.project, &journalled).unwrap_or_default().split(),
        None => runs::settings_if_readable(&runs.project).split(),
    };
    let flags = match flags.parse()?.output.config {
        Some(_) => forge::file_for(&state, Layer::of_job(&runs.project, &flags)?)?.under(flags),
        None => flags,
    };
    if state.data(SETTINGS_FILE)?.is_some_and(|then: Layer| then != file) {
        let advice = "The run keeps its own settings; give a flag to change one.";
        term::complain(
            "note",
            format!(
                "{} has changed since this run started. {advice}",
                config.unwrap_or(FILE.into()).display()
            ),
        );
    }
    let is_completed = state.outcome().is_some_and(|outcome| outcome.is_completed());
    if is_completed && runs.pending(&state, false).await?.is_empty() {
        let advice = "To go on, use `ralph add` or `ralph tell`, and then resume.";
        term::complain(
            "note",
            format!("This run has already completed, so there is nothing to resume. {advice}"),
        );
    }
    let layer = journalled.under(this_call).under(flags);
    let settings = forge::settings_of(&layer, &state)?;
    if settings
        .forge
        .issue
        .is_some_and(|issue| settings.issue_task.as_ref().is_none_or(|task| task.issue != issue))
    {
        return Err("a run cannot change its issue; start another with `ralph run --issue`".into());
    }
    let had_lanes = Lane::all(&state)?.first().map(|lane| lane.item.is_some());
    if had_lanes.is_some_and(|had_items| had_items != settings.lanes.parallel.is_some()) {
        return Err(
            "a run that has had lanes cannot change between --parallel and --best-of".into()
        );
    }
    let layer = layer.split().0;
    let describe = || {
        let run = compose::describe(&settings, &runs.project, &runs.store)?;
        Ok(allow_dropped_gates(run, &state)?.remember(SETTINGS, &layer))
    };
    let ended = drive(describe, Some(&state), &settings, &runs).await?;
    Ok(ended.advise(&settings, &runs).await)
}

pub(crate) struct Ended {
    pub run: RunId,
    pub status: Status,
}

/// Starts a new run, or resumes `earlier`, and shows it until it stops.
pub(crate) async fn drive(
    describe: impl Fn() -> Result<LoopBuilder> + Send + Sync,
    earlier: Option<&RunState>,
    settings: &Settings,
    runs: &Runs,
) -> Result<Ended> {
    let has_default_cap = earlier.is_none_or(RunState::has_safe_defaults);
    let earlier = earlier.map(RunState::id);
    let of_issue = settings.issue_task.as_ref().map(|task| &task.run);
    let run =
        earlier.or(of_issue).cloned().unwrap_or_else(|| RunId::starting_at(SystemTime::now()));
    let (handle, signals, display) =
        (Handle::new(), Signals::install()?, Display::open(settings, has_default_cap, false)?);
    settings.warnings().into_iter().for_each(|warning| term::complain("warning", warning));
    let describe = || {
        Ok(describe()?.id(run.clone()).handle(handle.clone()).observe_stamped(display.observer()))
    };
    let work = work(describe, earlier, settings, &display)?;
    let is_on_terminal = console::user_attended() && !settings.output.json;
    let result = tokio::select! {
        result = awake::during(work) => result,
        never = signals.relay(handle.for_signals(), |text| display.tell(text)) => match never {},
        never = runs.store.relay_stops(&run, &handle) => match never {},
        never = show_pending(runs, &run, &display), if is_on_terminal => match never {},
    };
    // A failure after the start has a summary too, which says the same as the error.
    let status = match (display.close(), result) {
        (Some(summary), _) => summary.outcome,
        (None, Ok(outcome)) => outcome.status(),
        (None, Err(Error::Cancelled)) => Status::Interrupted,
        (None, Err(error)) => return Err(error.into()),
    };
    Ok(Ended { run, status })
}

/// The run with its lanes, if it has any, until it stops. What is wrong with the settings is an error at once.
pub(crate) fn work<'a>(
    describe: impl Fn() -> Result<LoopBuilder> + Send + Sync + 'a,
    earlier: Option<&'a RunId>,
    settings: &'a Settings,
    display: &'a Display,
) -> Result<impl Future<Output = std::result::Result<Outcome, Error>> + 'a> {
    let builder = describe()?;
    let lanes = compose::lanes(settings, describe)?
        .map(|lanes| lanes.observe_lanes(display.lane_observer()));
    Ok(async move {
        match (lanes, earlier) {
            (Some(lanes), Some(run)) => lanes.resume(run).await?.run().await,
            (Some(lanes), None) => lanes.start().await?.run().await,
            (None, Some(run)) => builder.resume(run).await?.run().await,
            (None, None) => builder.start().await?.run().await,
        }
    })
}

/// Keeps the panel's list of messages and stops up to date.
async fn show_pending(runs: &Runs, run: &RunId, display: &Display) -> Infallible {
    // The journal is read only while there is a message that it has not been seen to take.
    let mut taken: u64 = 0;
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let has_news =
            runs.store.inbox(run, taken).await.is_ok_and(|messages| !messages.is_empty())
                || runs.store.is_stop_requested(run).await.unwrap_or(false);
        if has_news && let Ok(state) = runs.store.state(run).await {
            taken = state.messages_taken();
            display.show_pending(runs.pending(&state, true).await.unwrap_or_default());
        }
    }
}

impl Ended {
    /// Says where the work is and what to do with it.
    pub async fn advise(&self, settings: &Settings, runs: &Runs) -> ExitCode {
        if !settings.output.json
            && let Ok(state) = runs.store.state(&self.run).await
        {
            let merge_status = runs.merge_status(&state).await;
            for (label, step) in ending::next_steps(&state, false, runs, &merge_status).await {
                term::say(term::field(label, step));
            }
        }
        self.status.exit_code().into()
    }
}
