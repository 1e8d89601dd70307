//! Finding the project's runs.

use std::path::{Path, PathBuf};

use clap::Args;
use ralph_core::run::{RunId, RunState, Summary};
use ralph_core::store::{FileStore, StateStore, StoreError};
use ralph_core::workspace::Git;

use crate::settings::Layer;
use crate::{Result, advice, term};

#[derive(Args)]
pub struct Place {
    /// Where runs are kept [default: as in ralph.toml, or else in ~/.local/state/ralph]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct Which {
    /// The run [default: the latest]
    pub run: Option<RunId>,
    #[command(flatten)]
    pub place: Place,
}

/// The runs of the project in the current directory.
pub struct Runs {
    pub store: FileStore,
    /// What a suggested command needs in order to find them again.
    flag: String,
}

impl Place {
    pub fn open(&self) -> Result<Runs> {
        match &self.state_dir {
            Some(dir) => Runs::open(Some(dir)),
            None => Runs::open(settings_if_readable().parse()?.output.state_dir.as_deref()),
        }
    }
}

impl Which {
    pub async fn load(&self) -> Result<(Runs, RunState)> {
        let runs = self.place.open()?;
        let state = runs.load(self.run.as_ref()).await?;
        Ok((runs, state))
    }
}

/// A slip in `ralph.toml` must not keep anyone from watching, stopping or resuming a run.
pub fn settings_if_readable() -> Layer {
    let read = Layer::of_project(Path::new("."));
    read.inspect_err(|error| term::complain("warning", error)).unwrap_or_default()
}

impl Runs {
    pub fn open(state_dir: Option<&Path>) -> Result<Self> {
        let Some(store) = state_dir.map(FileStore::new) else {
            return Ok(Self { store: FileStore::for_project(".")?, flag: String::new() });
        };
        let flag = format!(" --state-dir {}", term::quote(store.dir().display()));
        Ok(Self { store, flag })
    }

    /// The run with this name, or else the latest.
    pub async fn load(&self, run: Option<&RunId>) -> Result<RunState> {
        let none = "no run has been started in this directory; start one with `ralph run`";
        let run = match run {
            Some(run) => run.clone(),
            None => self.store.runs().await?.pop().ok_or(none)?,
        };
        self.store.state(&run).await.map_err(|error| match error {
            StoreError::NotFound(_) => format!("{error}; `ralph list` shows the runs").into(),
            error => error.into(),
        })
    }

    /// The run's summary as it holds today. A branch that has moved on is no longer verified.
    pub async fn summary(&self, state: &RunState, live: bool) -> Summary {
        let mut summary = state.summary(live);
        summary.detail = advice::with_flags(&summary.detail);
        if let (true, Some(commit)) = (summary.verified, &summary.commit)
            && let Ok(Some(tip)) = Git::worktree(".").branch_tip(state).await
            && tip != *commit
        {
            summary.detail =
                format!("the branch was moved to {tip:.12} after {commit:.12} had been verified");
            summary.verified = false;
        }
        summary
    }

    /// A `ralph` command for the user to paste.
    pub fn command(&self, verb: &str, run: &RunId) -> String {
        format!("ralph {verb} {run}{}", self.flag)
    }
}
