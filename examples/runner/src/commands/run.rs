//! `ralph run` and `ralph resume`.

use std::path::Path;
use std::process::ExitCode;
use std::time::SystemTime;

use ralph_core::run::{RunId, Status};
use ralph_core::store::StateStore;
use ralph_core::{Error, Handle, LoopBuilder};

use crate::display::{Display, ending};
use crate::runs::{self, Runs};
use crate::settings::{FILE, Layer, Settings};
use crate::signals::Signals;
use crate::{Result, compose, term};

/// The journal's names for the run's settings, and for what the file held when it started.
const SETTINGS: &str = "runner";
const SETTINGS_FILE: &str = "runner file";

pub async fn start(flags: Layer) -> Result {
    let file = Layer::of_project(Path::new("."))?;
    let layer = file.clone().under(flags);
    let settings = layer.parse()?;
    let runs = Runs::open(settings.output.state_dir.as_deref())?;
    let builder = compose::describe(&settings, Path::new("."), &runs.store)?
        .remember(SETTINGS, layer.split().0)
        .remember(SETTINGS_FILE, file.split().0);
    let ended = drive(builder, None, &settings, &runs).await?;
    Ok(ended.advise(&settings, &runs).await)
}

pub async fn resume(run: Option<RunId>, flags: Layer) -> Result {
    let (file, this_call) = runs::settings_if_readable().split();
    let state_dir = this_call.clone().under(flags.clone()).parse()?.output.state_dir;
    let runs = Runs::open(state_dir.as_deref())?;
    let state = runs.load(run.as_ref()).await?;
    if state.data(SETTINGS_FILE).is_some_and(|then: Layer| then != file) {
        let advice = "The run keeps its own settings; give a flag to change one.";
        term::complain("note", format!("{FILE} has changed since this run started. {advice}"));
    }
    // A run that another program started has no settings of ours.
    let layer = state.try_data(SETTINGS)?.unwrap_or(file).under(this_call).under(flags);
    let settings = layer.parse()?;
    let builder = compose::describe(&settings, Path::new("."), &runs.store)?
        .remember(SETTINGS, layer.split().0);
    let ended = drive(builder, Some(state.id()), &settings, &runs).await?;
    Ok(ended.advise(&settings, &runs).await)
}

pub struct Ended {
    pub run: RunId,
    pub status: Status,
}

/// Starts a new run, or resumes `earlier`, and shows it until it stops.
pub async fn drive(
    builder: LoopBuilder,
    earlier: Option<&RunId>,
    settings: &Settings,
    runs: &Runs,
) -> Result<Ended> {
    let run = earlier.cloned().unwrap_or_else(|| RunId::starting_at(SystemTime::now()));
    let (handle, signals, display) = (Handle::new(), Signals::install()?, Display::open(settings)?);
    settings.warnings().into_iter().for_each(|warning| term::complain("warning", warning));
    let builder = builder.handle(handle.clone()).observe(display.observer());
    let work = async {
        match earlier {
            Some(run) => builder.resume(run).await?.run().await,
            None => builder.id(run.clone()).start().await?.run().await,
        }
    };
    let result = tokio::select! {
        result = work => result,
        never = signals.relay(handle.for_signals(), |text| display.tell(text)) => match never {},
        never = runs.store.relay_stops(&run, &handle) => match never {},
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

impl Ended {
    /// Says where the work is and what to do with it.
    pub async fn advise(&self, settings: &Settings, runs: &Runs) -> ExitCode {
        if !settings.output.json
            && let Ok(state) = runs.store.state(&self.run).await
        {
            for (label, step) in ending::next_steps(&state, false, runs) {
                term::say(term::field(label, step));
            }
        }
        self.status.exit_code().into()
    }
}
