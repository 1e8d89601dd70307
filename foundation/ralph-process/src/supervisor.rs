use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{fmt, io};

use ralph_support::text::Excerpt;

use super::child::Kind;
use super::fake::{Fake, FakeChild};
use super::login::SharedLogin;
use super::owner::{self, Owner};
use super::running::Process;
use super::{Child, Command, Environment, Exit, Output};
use crate::sandbox::{Confinement, Mounts, Sandbox};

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
    sandbox: Option<Arc<dyn Sandbox>>,
    mounts: Mounts,
    /// The directory for the run's working files.
    scratch: Option<PathBuf>,
    /// Where a sandbox keeps package caches.
    cache: Option<PathBuf>,
    /// Shared by all clones, and set by the engine.
    iteration: Option<Arc<AtomicU32>>,
    fake: Option<Arc<dyn Fake>>,
    owner: Arc<Owner>,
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
            scratch: None,
            cache: None,
            iteration: None,
            fake: None,
            owner: Owner::new(),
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

    /// The same, for commands that need these paths besides.
    #[must_use]
    pub fn with_mounts(mut self, mounts: Mounts) -> Self {
        self.mounts.read.extend(mounts.read);
        self.mounts.write.extend(mounts.write);
        self
    }

    /// The same, with every command in `sandbox`.
    #[must_use]
    pub fn with_sandbox(self, sandbox: impl Sandbox + 'static) -> Self {
        Self { sandbox: Some(Arc::new(sandbox)), ..self }
    }

    /// The same, for commands that run none of the agent's code.
    #[must_use]
    pub fn without_sandbox(&self) -> Self {
        Self { sandbox: None, ..self.clone() }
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

    /// The paths that commands need in order to work and commit. An agent with a sandbox of its own
    /// passes them on to it.
    pub fn mounts(&self) -> &Mounts {
        &self.mounts
    }

    /// Whether commands run in a sandbox.
    pub fn is_sandboxed(&self) -> bool {
        self.sandbox.is_some()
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
        let login = self.share_login(&command).await?;
        let mut words: Vec<OsString> = self.wrapper(&command, &program, login.as_ref()).await?;
        words.push(program.into());
        let mut process = tokio::process::Command::new(&words[0]);
        process.args(&words[1..]).args(&command.args).current_dir(&self.dir).env_clear();
        process.envs(self.environment.for_child(self.is_sandboxed(), &command.credentials));
        // Some programs believe PWD over their real directory.
        process.env("PWD", &self.dir).envs(self.vars.iter().map(|(name, value)| (name, value)));
        if let Some(iteration) = &self.iteration {
            process.env("RALPH_ITERATION", iteration.load(Ordering::Relaxed).to_string());
        }
        for (name, value) in &command.vars {
            match value {
                Some(value) => process.env(name, value),
                None => process.env_remove(name),
            };
        }
        match Process::spawn(process, command, &self.owner, self.is_sandboxed()) {
            Ok(mut process) => {
                process.login = login;
                Ok(Child(Kind::Real(Box::new(process))))
            }
            Err(error) => {
                let (program, dir) = (words[0].display(), self.dir.display());
                Err(io::Error::other(format!("cannot run {program} in {dir}: {error}")))
            }
        }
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

    async fn share_login(&self, command: &Command) -> io::Result<Option<SharedLogin>> {
        let (Some(file), true) = (command.login.clone(), self.is_sandboxed()) else {
            return Ok(None);
        };
        let parent =
            self.scratch.as_ref().map_or_else(std::env::temp_dir, |dir| dir.join(TEMPORARY));
        ralph_support::blocking(move || SharedLogin::start(&file, &parent)).await?
    }

    async fn wrapper(
        &self,
        command: &Command,
        program: &Path,
        login: Option<&SharedLogin>,
    ) -> io::Result<Vec<OsString>> {
        let Some(sandbox) = self.sandbox.clone() else { return Ok(Vec::new()) };
        let vars = self.environment.for_child(true, &command.credentials);
        let confinement = Confinement {
            dir: self.dir.clone(),
            program: program.to_owned(),
            mounts: self.clone().with_mounts(command.mounts.clone()).mounts,
            cache: self.cache.clone(),
            login: command.login.clone().zip(login.map(|login| login.dir().to_owned())),
            vars: vars.map(|(name, value)| (name.into(), value.into())).collect(),
        };
        ralph_support::blocking(move || sandbox.wrap(&confinement)).await?
    }

    /// The same, with `CI=true` unless the user has set `CI`. Test runners then refuse to write
    /// snapshots or to run only focused tests, and installers to change a lock file.
    #[must_use]
    pub fn with_ci_variable(self) -> Self {
        if self.environment.get("CI").is_some() { self } else { self.with_env("CI", "true") }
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

    /// The same, with the package caches of `other`, so that they are filled only once.
    #[must_use]
    pub fn with_cache_of(self, other: &Self) -> Self {
        Self { cache: other.cache.clone(), ..self }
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
        &self.owner.variable
    }

    /// Kills whatever an earlier supervisor with this marker left running.
    pub async fn sweep(marker: &str) {
        if owner::is_marker(marker) {
            let marker = format!("{marker}=");
            let _ = ralph_support::blocking(move || owner::sweep(&marker)).await;
        }
    }
}

impl fmt::Debug for Supervisor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sandbox = self.sandbox.as_ref().map(|sandbox| sandbox.name());
        f.debug_struct("Supervisor").field("dir", &self.dir).field("sandbox", &sandbox).finish()
    }
}
