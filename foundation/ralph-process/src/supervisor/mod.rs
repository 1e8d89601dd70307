//! The [`Supervisor`]: where commands run, what they get, and starting them.

mod confine;
mod masking;
mod probe;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{fmt, io};

use ralph_support::fs::LazyDir;
use ralph_support::screen::Screen;
use ralph_support::text::Excerpt;
use tokio::sync::OnceCell;

use super::child::Kind;
use super::fake::{Fake, FakeChild};
use super::running::Process;
use super::service::{Port, Service};
use super::tracker::{self, ProcessTracker};
use super::{Child, Command, Environment, Exit, Output};
use crate::resources::Notify;
use crate::sandbox::{AnySandbox, Homes, Launcher, Mounts};

/// The directory, among a run's [working files](Supervisor::scratch), that holds nothing of use once the
/// run's process has ended.
pub const TEMPORARY: &str = "tmp";

/// Starts commands in one directory, with one environment and sandbox, and sees them ended.
///
/// Agents and gates get the run's own from their requests. Clones share one watchdog.
#[derive(Clone)]
pub struct Supervisor {
    dir: PathBuf,
    project: PathBuf,
    environment: Arc<Environment>,
    vars: Vec<(OsString, OsString)>,
    sandbox: Option<Arc<Sandboxing>>,
    mounts: Mounts,
    home_files: Vec<(PathBuf, Vec<u8>)>,
    notify: Notify,
    /// The directory for the run's working files.
    scratch: Option<PathBuf>,
    /// Stands in if there is none.
    fallback_scratch: Arc<LazyDir>,
    /// Where a sandbox keeps package caches.
    cache: Option<PathBuf>,
    /// Shared by all clones, and set by the engine.
    iteration: Option<Arc<AtomicU32>>,
    fake: Option<Arc<dyn Fake>>,
    screen: Option<Screen>,
    pub(super) services: Vec<(Service, Arc<Port>)>,
    tracker: Arc<ProcessTracker>,
}

/// A sandbox, and what the clones of a supervisor have found out about it.
struct Sandboxing {
    wanted: AnySandbox,
    launcher: OnceCell<Result<Launcher, String>>,
    homes: Homes,
}

impl Sandboxing {
    fn new(wanted: AnySandbox) -> Self {
        Self { wanted, launcher: OnceCell::new(), homes: Homes::default() }
    }

    fn through(launcher: Launcher) -> Self {
        let wanted = launcher.sandbox.clone();
        Self { launcher: OnceCell::new_with(Some(Ok(launcher))), ..Self::new(wanted) }
    }
}

/// What a command printed, and how it ended.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Captured {
    /// How it ended.
    pub exit: Exit,
    /// Its stdout; the head and tail if over 16 KiB.
    pub stdout: String,
    /// Its stderr; the head and tail if over 16 KiB.
    pub stderr: String,
}

impl Supervisor {
    /// A supervisor for commands in `dir`.
    pub fn new(dir: impl Into<PathBuf>, environment: Environment) -> Self {
        let dir: PathBuf = dir.into();
        Self {
            project: dir.clone(),
            dir,
            environment: Arc::new(environment),
            vars: Vec::new(),
            sandbox: None,
            mounts: Mounts::default(),
            home_files: Vec::new(),
            notify: Arc::new(|text| tracing::warn!("{text}")),
            scratch: None,
            fallback_scratch: Arc::default(),
            cache: None,
            iteration: None,
            fake: None,
            screen: None,
            services: Vec::new(),
            tracker: ProcessTracker::new(),
        }
    }

    /// The same, for commands in another directory.
    #[must_use]
    pub fn in_dir(&self, dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), ..self.clone() }
    }

    /// The same, with `name` set for every command.
    #[must_use]
    pub fn with_env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.vars.push((name.into(), value.into()));
        self
    }

    /// The value that [`with_env`](Self::with_env) has given a variable.
    pub fn var(&self, name: &str) -> Option<&OsStr> {
        self.vars.iter().rfind(|(other, _)| other == name).map(|(_, value)| value.as_os_str())
    }

    /// The directory in which commands run.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The user's own directory, which in a run with a branch is not where commands run.
    pub fn project(&self) -> &Path {
        &self.project
    }

    /// The host's variables, from which each command's are chosen.
    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    /// Where `program` is on the commands' `PATH`, or from their directory.
    pub fn find(&self, program: impl AsRef<OsStr>) -> io::Result<PathBuf> {
        let program = program.as_ref();
        let path = self.environment.get("PATH").unwrap_or("/usr/bin:/bin".as_ref());
        which::which_in(program, Some(path), &self.dir).map_err(|_| {
            io::Error::new(
                io::ErrorKind::NotFound,
                format!("`{}` was not found", program.display()),
            )
        })
    }

    /// Starts `command`.
    pub async fn spawn(&self, command: Command) -> io::Result<Child> {
        if let Some(answer) = self.fake.as_ref().and_then(|fake| fake.answer(&command.line())) {
            return Ok(Child(Kind::Fake(FakeChild::new(answer, command.merged))));
        }
        let program = match self.find(&command.program) {
            // It may exist in the sandbox alone, as in a container.
            Err(_) if self.is_sandboxed() => command.program.clone().into(),
            found => found?,
        };
        let masks = self.masks_for(&command).await?;
        let vars = self.variables_for(&command);
        let (mut launch, resources) = self.confine(&command, &program, vars.clone()).await?;
        let mut words: Vec<OsString> = std::mem::take(&mut launch.words);
        words.push(program.into());

        let mut process = tokio::process::Command::new(&words[0]);
        process.args(&words[1..]).args(&command.args).current_dir(&self.dir);
        process.env_clear().envs(vars).envs(std::mem::take(&mut launch.vars));
        match Process::spawn(process, command, &self.tracker, launch) {
            Ok(mut process) => {
                process.resources = resources;
                Ok(Child(Kind::Real(Box::new(process), masks)))
            }
            Err(error) => {
                let (program, dir) = (words[0].display(), self.dir.display());
                Err(io::Error::other(format!("cannot run {program} in {dir}: {error}")))
            }
        }
    }

    fn variables_for(&self, command: &Command) -> Vec<(OsString, OsString)> {
        let inherited = self.environment.for_child(self.is_sandboxed(), &command.credentials);
        let mut vars: BTreeMap<OsString, OsString> =
            inherited.map(|(name, value)| (name.into(), value.into())).collect();
        // Some programs believe PWD over their real directory.
        vars.insert("PWD".into(), self.dir.clone().into());
        vars.extend(self.vars.iter().cloned());
        if let Some(iteration) = &self.iteration {
            vars.insert(
                "RALPH_ITERATION".into(),
                iteration.load(Ordering::Relaxed).to_string().into(),
            );
        }
        for (name, value) in &command.vars {
            match value {
                Some(value) => vars.insert(name.clone(), value.clone()),
                None => vars.remove(name),
            };
        }
        vars.into_iter().collect()
    }

    /// The same, with what the user should be told passed to `notify`, and not only to `tracing`.
    #[must_use]
    pub fn on_notice(self, notify: impl Fn(String) + Send + Sync + 'static) -> Self {
        Self { notify: Arc::new(notify), ..self }
    }

    /// Tells the user something.
    pub fn notice(&self, text: String) {
        (self.notify)(text);
    }

    /// Runs `command` to its end, or until `stop` resolves.
    pub async fn run(
        &self,
        command: Command,
        stop: impl Future<Output = ()>,
    ) -> io::Result<Captured> {
        let mut stop = std::pin::pin!(stop);
        let mut child = self.spawn(command).await?;
        let mut stdout = Excerpt::new(8 << 10, 8 << 10);
        let mut stderr = stdout.clone();
        loop {
            match child.read(&mut stop).await? {
                Output::Stdout(bytes) => stdout.push(bytes),
                Output::Stderr(bytes) => stderr.push(bytes),
                Output::Exited(exit) => {
                    let (stdout, stderr) = (stdout.into_string(), stderr.into_string());
                    return Ok(Captured { exit, stdout, stderr });
                }
            }
        }
    }

    /// Runs a command that should answer at once, such as `--version`, for at most two minutes.
    pub async fn probe(&self, command: Command) -> io::Result<Captured> {
        self.run(command, tokio::time::sleep(Duration::from_mins(2))).await
    }

    /// The same, with `CI=true` unless the user has set `CI`. Test runners then refuse to write
    /// snapshots or to run only focused tests, and installers to change a lock file.
    #[must_use]
    pub fn with_ci_variable(self) -> Self {
        if self.environment.get("CI").is_some() { self } else { self.with_env("CI", "true") }
    }

    /// The same, for a check: [with `CI`](Self::with_ci_variable), and without the variables by which a test runner
    /// detects that an agent has started it. It would then print less, or JSON, and its tests might not be counted.
    #[must_use]
    pub fn for_checks(mut self) -> Self {
        for name in crate::environment::SIGNS_OF_AN_AGENT.split_whitespace() {
            if self.environment.get(name).is_some() {
                Arc::make_mut(&mut self.environment).set(name, None);
            }
        }
        self.with_ci_variable()
    }

    /// The same, with the variables of `environment` in place of the host's.
    #[must_use]
    pub fn with_environment(self, environment: Environment) -> Self {
        Self { environment: Arc::new(environment), ..self }
    }

    /// The same, with a directory for working files, such as a sandbox's package caches.
    #[must_use]
    pub fn with_scratch(self, scratch: PathBuf) -> Self {
        Self { cache: Some(scratch.join("cache")), scratch: Some(scratch), ..self }
    }

    /// The same, for work on behalf of `other`. It has the same package caches, so that they are filled
    /// only once, and what is hidden from that is hidden from this.
    #[must_use]
    pub fn working_for(mut self, other: &Self) -> Self {
        self.mounts.hidden.extend_from_slice(&other.mounts.hidden);
        Self { cache: other.cache.clone(), ..self }
    }

    /// The same, with package caches that the agent's own commands have never written to.
    #[must_use]
    pub fn with_clean_caches(self) -> Self {
        Self { cache: self.cache.as_ref().map(|cache| cache.with_file_name("clean-cache")), ..self }
    }

    /// The directory for working files, if it has been given one.
    pub fn scratch(&self) -> Option<&Path> {
        self.scratch.as_deref()
    }

    /// The same, with `RALPH_RUN` and `RALPH_ITERATION` set for every command.
    #[must_use]
    pub fn for_run(self, run: &str) -> Self {
        Self { iteration: Some(Arc::default()), ..self.with_env("RALPH_RUN", run) }
    }

    /// Sets `RALPH_ITERATION` for this supervisor and all its clones.
    pub fn set_iteration(&self, number: u32) {
        if let Some(iteration) = &self.iteration {
            iteration.store(number, Ordering::Relaxed);
        }
    }

    /// The same, with the commands that `fake` knows answered by it. They start no process.
    #[must_use]
    pub fn with_fake(self, fake: Option<Arc<dyn Fake>>) -> Self {
        Self { fake, ..self }
    }

    pub(super) fn is_faked(&self, line: &str) -> bool {
        self.fake.as_ref().is_some_and(|fake| fake.answers(line))
    }

    /// The name of the variable that marks its processes. Store it for [`sweep`](Self::sweep).
    pub fn marker(&self) -> &str {
        &self.tracker.variable
    }

    /// Kills whatever an earlier supervisor with this marker left running.
    pub async fn sweep(marker: &str) {
        if tracker::is_marker(marker) {
            let marker = format!("{marker}=");
            let _ = ralph_support::blocking(move || tracker::sweep(&marker)).await;
        }
    }
}

impl fmt::Debug for Supervisor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sandbox = self.sandbox_name();
        f.debug_struct("Supervisor").field("dir", &self.dir).field("sandbox", &sandbox).finish()
    }
}
