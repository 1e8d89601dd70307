//! Finds runs, from any directory of the repository that they were started in.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use clap::Args;
use ralph_core::process::{Command, Environment, Output, Supervisor};
use ralph_core::run::{RunId, RunState, Summary};
use ralph_core::store::{FileStore, StateStore, StoreError};
use ralph_core::workspace::{Git, MergeStatus};

use crate::settings::{FILE, Layer};
use crate::{Result, advice, term};

/// The variables that tell a hook's `ralph` where its run was started, and where that is kept.
pub const PROJECT: &str = "RALPH_PROJECT";
pub const STATE_DIR: &str = "RALPH_STATE_DIR";

/// Where a hook's `ralph report` puts its page. A sandbox lets a hook write nowhere else among the runs.
pub fn reports_of_hooks(store: &FileStore) -> PathBuf {
    store.dir().join("reports")
}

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

/// The runs that were started in one directory.
pub struct Runs {
    pub project: PathBuf,
    pub store: FileStore,
    /// What a suggested command needs in order to find them again.
    flag: String,
}

impl Place {
    fn here(&self) -> Result<Runs> {
        let here = Path::new(".");
        let of_hook = std::env::var_os(PROJECT).zip(std::env::var_os(STATE_DIR));
        match (&self.state_dir, of_hook) {
            (Some(dir), _) => Runs::open(here, Some(dir)),
            (None, Some((project, dir))) => Runs::open(project.as_ref(), Some(dir.as_ref())),
            (None, None) => Runs::configured_in(here),
        }
    }

    /// The current directory's runs, and then those of each other directory of its repository.
    pub async fn all(&self) -> Result<Vec<Runs>> {
        let mut all = vec![self.here()?];
        if self.state_dir.is_some() {
            return Ok(all);
        }
        for dir in directories_of_repository().await? {
            if let Ok(runs) = Runs::configured_in(&dir)
                && runs.store.dir().is_dir()
                && all.iter().all(|known| known.store.dir() != runs.store.dir())
            {
                all.push(runs);
            }
        }
        Ok(all)
    }

    /// The runs among which `run` is. Without a name, the current directory's if it has any, and
    /// otherwise those with the repository's latest run.
    pub async fn holding(&self, run: Option<&RunId>) -> Result<Runs> {
        let rank_of = async |runs: &Runs| -> Result<Option<SystemTime>> {
            match run {
                // A lane is in no list of runs, and can be looked at by its name.
                Some(run) => Ok(runs.store.dir().join(run.as_str()).is_dir().then_some(UNIX_EPOCH)),
                None => Ok(runs.store.latest_start().await?),
            }
        };
        let mut best = (None, self.here()?);
        if rank_of(&best.1).await?.is_some() {
            return Ok(best.1);
        }
        for runs in self.all().await? {
            let rank = rank_of(&runs).await?;
            if rank > best.0 {
                best = (rank, runs);
            }
        }
        Ok(best.1)
    }
}

/// Every directory of the repository that the current one is in. Outside git there is none.
async fn directories_of_repository() -> Result<BTreeSet<PathBuf>> {
    const LIST: &str = r#"top=$(git rev-parse --show-toplevel) && cd "$top" && printf '%s\0' "$top" &&
        git -c core.fsmonitor=false ls-files -z --cached --others --exclude-standard"#;
    let supervisor = Supervisor::new(std::env::current_dir()?, Environment::inherit());
    let mut child = supervisor.spawn(Command::shell(LIST)).await?;
    let mut listing: Vec<u8> = Vec::new();
    loop {
        match child.read(std::future::pending()).await? {
            Output::Stdout(bytes) => listing.extend(bytes),
            Output::Exited(_) => break,
            _ => {}
        }
    }
    let listing = String::from_utf8_lossy(&listing);
    let Some((top, files)) = listing.split_once('\0') else { return Ok(BTreeSet::new()) };
    let dirs: BTreeSet<&Path> =
        files.split('\0').flat_map(|file| Path::new(file).ancestors().skip(1)).collect();
    Ok(dirs
        .into_iter()
        .map(|dir| Path::new(top).join(dir).components().collect())
        .chain([top.into()])
        .collect())
}

impl Which {
    pub async fn load(&self) -> Result<(Runs, RunState)> {
        let runs = self.place.holding(self.run.as_ref()).await?;
        let state = runs.load(self.run.as_ref()).await?;
        Ok((runs, state))
    }

    /// As [`load`](Self::load), with what the run's lanes have used by now, and whether the run is live.
    pub async fn load_current(&self) -> Result<(Runs, RunState, bool)> {
        let (runs, state) = self.load().await?;
        let (state, live) = ralph_report::current_state(&runs.store, state.id()).await?;
        Ok((runs, state, live))
    }
}

/// A slip in `ralph.toml` must not keep anyone from watching, stopping or resuming a run.
pub fn settings_if_readable(project: &Path) -> Layer {
    static WARNED: std::sync::Once = std::sync::Once::new();
    let read = Layer::of_project(project);
    read.inspect_err(|error| WARNED.call_once(|| term::complain("warning", error)))
        .unwrap_or_default()
}

impl Runs {
    pub fn open(project: &Path, state_dir: Option<&Path>) -> Result<Self> {
        let project = project.to_owned();
        let Some(store) = state_dir.map(|dir| FileStore::new(project.join(dir))) else {
            return Ok(Self {
                store: FileStore::for_project(&project)?,
                project,
                flag: String::new(),
            });
        };
        let flag = format!(" --state-dir {}", term::quote(store.dir().display()));
        Ok(Self { project, store, flag })
    }

    fn configured_in(project: &Path) -> Result<Self> {
        if !project.join(FILE).exists() {
            return Self::open(project, None);
        }
        Self::open(project, settings_if_readable(project).parse()?.output.state_dir.as_deref())
    }

    pub fn git(&self) -> Git {
        Git::private(&self.project)
    }

    /// The run with this name, or else the latest.
    pub async fn load(&self, run: Option<&RunId>) -> Result<RunState> {
        let none = "no run has been started in this directory; start one with `ralph run`, or \
                    name the state of a project that has moved with --state-dir";
        let run = match run {
            Some(run) => run.clone(),
            None => self.store.latest().await?.ok_or(none)?,
        };
        self.store.state(&run).await.map_err(|error| match error {
            StoreError::NotFound(_) => format!("{error}; `ralph list` shows the runs").into(),
            error => error.into(),
        })
    }

    /// Where the run's branch stands. Nothing is known of a run in place, or if git fails.
    pub async fn merge_status(&self, state: &RunState) -> MergeStatus {
        if state.location().is_none_or(|location| location.branch.is_none()) {
            return MergeStatus::default();
        }
        self.git().merge_status(state).await.unwrap_or_default()
    }

    /// The stop and the messages that the run has been sent, and has not yet acted on.
    pub async fn pending(&self, state: &RunState, live: bool) -> Result<Vec<String>> {
        let messages = self.store.inbox(state.id(), state.messages_taken()).await?;
        let mut pending: Vec<String> =
            messages.iter().map(|message| term::brief(&message.to_string(), 160)).collect();
        if live && self.store.is_stop_requested(state.id()).await? {
            pending.insert(0, "a stop, after this iteration".into());
        }
        Ok(pending)
    }

    /// A command that sends `run` a message, for the user to paste.
    pub fn message_command(&self, verb: &str, run: &RunId, text: &str) -> String {
        format!("ralph {verb} --run {run}{} {text}", self.flag)
    }

    /// A `ralph` command for the user to paste.
    pub fn command(&self, verb: &str, run: &RunId) -> String {
        format!("ralph {verb} {run}{}", self.flag)
    }
}

/// A lane can be looked at by its name. Everything else is done to its run.
pub fn refuse_lane(state: &RunState) -> Result<()> {
    match state.parent() {
        Some(run) => Err(format!("{} is a lane; name its run, {run}", state.id()).into()),
        None => Ok(()),
    }
}

/// The run's summary as it holds today. A branch that has moved on is no longer verified.
pub fn summary(state: &RunState, live: bool, merge_status: &MergeStatus) -> Summary {
    let mut summary = state.summary_at(live, merge_status.tip.as_deref());
    summary.detail = advice::with_flags(&summary.detail);

    summary
}
