//! The part of a supervisor that puts its commands in a sandbox.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ralph_support::blocking;
use ralph_support::fs::private_dir;

use super::{Sandboxing, Supervisor, TEMPORARY};
use crate::Command;
use crate::login::SharedLogin;
use crate::platform::Restriction;
use crate::resources::SandboxResources;
use crate::sandbox::{AnySandbox, Backend, Confinement, Launch, Launcher, Mounts, Saved};

/// The directory, among the working files, with the copies of protected paths. It outlasts a crash.
const SAVED: &str = "saved";

impl Supervisor {
    /// The same, for commands that need these paths besides.
    #[must_use]
    pub fn with_mounts(self, mounts: Mounts) -> Self {
        Self { mounts: self.mounts.and(mounts), ..self }
    }

    /// The same, for commands that are to change nothing. Only a sandbox holds them to that.
    #[must_use]
    pub fn read_only(&self) -> Self {
        Self { mounts: self.mounts.clone().read_only(), ..self.clone() }
    }

    /// The same, for the owner's own commands, which may change what is [protected](Mounts::protect).
    #[must_use]
    pub fn unprotected(mut self) -> Self {
        let protected = std::mem::take(&mut self.mounts.protected);
        self.mounts.read.retain(|path| !protected.contains(path));
        self
    }

    /// The same, with every command in `sandbox`.
    #[must_use]
    pub fn with_sandbox(self, sandbox: impl Into<AnySandbox>) -> Self {
        Self { sandbox: Some(Arc::new(Sandboxing::new(sandbox.into()))), ..self }
    }

    /// The same, for commands that run none of the agent's code.
    #[must_use]
    pub fn without_sandbox(&self) -> Self {
        Self { sandbox: None, ..self.clone() }
    }

    /// The same, with a file in the home that the built-in sandbox gives each command. `name` is relative.
    #[must_use]
    pub fn with_home_file(mut self, name: impl Into<PathBuf>, content: impl Into<Vec<u8>>) -> Self {
        self.home_files.push((name.into(), content.into()));
        self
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

    /// Whether that is the [built-in](crate::sandbox::BuiltIn) one, which is known to enforce the
    /// [mounts](Self::mounts). Sandboxes do not nest, so an agent should then switch its own off.
    pub fn has_built_in_sandbox(&self) -> bool {
        self.sandbox.as_ref().is_some_and(|sandbox| sandbox.wanted.is_built_in())
    }

    /// Shows that the sandbox works, if there is one. Otherwise the first command does that.
    ///
    /// # Errors
    ///
    /// The error says why no back end works, and what to do.
    pub async fn prove_sandbox(&self) -> io::Result<()> {
        match &self.sandbox {
            Some(sandbox) => self.launcher(sandbox).await.map(drop),
            None => Ok(()),
        }
    }

    /// The name of the sandbox's back end, once it has been [proved](Self::prove_sandbox).
    pub fn sandbox_name(&self) -> Option<String> {
        Some(self.sandbox.as_ref()?.launcher.get()?.as_ref().ok()?.name())
    }

    /// What the user should know that the sandbox cannot do on this machine.
    pub fn sandbox_warning(&self) -> Option<&'static str> {
        let backend = self.sandbox.as_ref()?.launcher.get()?.as_ref().ok()?.backend;
        (backend == Some(Backend::Landlock) && !Restriction::covers_sockets()).then_some(
            "On this kernel, Landlock cannot keep commands from Unix sockets, such as Docker's and your \
             desktop session's. Bubblewrap can.",
        )
    }

    /// Keeps copies of `paths` until the result is dropped, for a command that runs outside the sandbox.
    pub async fn save(&self, paths: Vec<PathBuf>) -> io::Result<Saved> {
        let dir = self.working_files().join(SAVED);
        blocking(move || Saved::new(&paths, &dir)).await?
    }

    /// Puts back the protected paths that a command changed before its host died.
    pub async fn recover(&self) -> io::Result<()> {
        let dir = self.working_files().join(SAVED);
        // Nearly always there is none, and a test in virtual time should not wait for a thread.
        if dir.exists() {
            blocking(move || Saved::recover(&dir)).await??.into_iter().for_each(&*self.notify);
        }
        Ok(())
    }

    fn working_files(&self) -> &Path {
        self.scratch.as_deref().unwrap_or(self.fallback_scratch.path())
    }

    async fn launcher<'a>(&self, sandbox: &'a Sandboxing) -> io::Result<&'a Launcher> {
        let found = sandbox.launcher.get_or_init(|| self.find_launcher(sandbox)).await;
        found.as_ref().map_err(|why| io::Error::other(why.clone()))
    }

    /// `vars` is the whole environment of the command.
    pub(super) async fn confine(
        &self,
        command: &Command,
        program: &Path,
        vars: Vec<(OsString, OsString)>,
    ) -> io::Result<(Launch, Option<SandboxResources>)> {
        let Some(sandbox) = &self.sandbox else { return Ok(Default::default()) };
        let (launcher, homes) = (self.launcher(sandbox).await?.clone(), sandbox.homes.clone());
        let mounts = if command.is_read_only {
            self.mounts.clone().read_only()
        } else {
            self.mounts.clone()
        };
        let mut confinement = Confinement {
            dir: self.dir.clone(),
            program: program.to_owned(),
            scripts: command.scripts.clone(),
            mounts: mounts.and(command.mounts.clone()),
            cache: self.cache.clone(),
            login: None,
            home_files: self.home_files.clone(),
            vars,
        };
        let (scratch, login_file) = (self.working_files().to_owned(), command.login.clone());
        let (notify, fallback_scratch) =
            (Arc::clone(&self.notify), Arc::clone(&self.fallback_scratch));
        let prepare = move || {
            let temporary = scratch.join(TEMPORARY);
            private_dir(&temporary)?;
            let login = match &login_file {
                Some(file) => SharedLogin::start(file, &temporary)?,
                None => None,
            };
            confinement.login = login_file.zip(login.as_ref().map(|login| login.dir().to_owned()));
            let mut launch = launcher.launch(&confinement, &homes, &scratch)?;
            let saved = Saved::new(&launch.unprotected, &scratch.join(SAVED))?;
            let resources = SandboxResources {
                saved,
                notify,
                _login: login,
                _home: launch.home.take(),
                _scratch: fallback_scratch,
            };
            Ok((launch, Some(resources)))
        };
        blocking(prepare).await?
    }
}
