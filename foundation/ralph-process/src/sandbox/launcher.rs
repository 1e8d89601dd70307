//! The ways into a sandbox, and what each needs in order to start one command.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use super::home::{Home, Homes};
use super::layout::Layout;
use super::{AnySandbox, Backend, Confinement, Kind, bubblewrap, landlock, seatbelt};
use crate::Environment;
use crate::platform::{AWAIT_SPAWNER, Restriction};

/// A sandbox with one of its back ends chosen.
#[derive(Clone)]
pub(crate) struct Launcher {
    pub sandbox: AnySandbox,
    /// `None` for a sandbox of the user's own.
    pub backend: Option<Backend>,
    /// It is looked up once, since a later `PATH` may have directories that the agent can write.
    bwrap: Option<PathBuf>,
}

/// How to start one command in a sandbox.
#[derive(Debug, Default)]
pub(crate) struct Launch {
    /// The program and arguments to put before the command.
    pub words: Vec<OsString>,
    pub vars: Vec<(OsString, OsString)>,
    pub restriction: Option<Restriction>,
    /// Whether a wrapper stays around the command as a process of its own.
    pub has_wrapper: bool,
    pub home: Option<Home>,
    /// The protected paths that the command can change or make all the same.
    pub unprotected: Vec<PathBuf>,
}

impl Launcher {
    /// Those to try for `sandbox`, the best first. Blocks.
    pub fn all(sandbox: &AnySandbox, environment: &Environment) -> Result<Vec<Self>, String> {
        let backends: Vec<Option<Backend>> = match &sandbox.0 {
            Kind::BuiltIn(built_in) => {
                built_in.candidates(environment)?.into_iter().map(Some).collect()
            }
            Kind::Own(_) => vec![None],
        };
        let bwrap = which::which_in("bwrap", environment.get("PATH"), "/").ok();
        let launcher = |backend| Self { sandbox: sandbox.clone(), backend, bwrap: bwrap.clone() };
        Ok(backends.into_iter().map(launcher).collect())
    }

    pub fn name(&self) -> String {
        match (&self.sandbox.0, self.backend) {
            (Kind::Own(own), _) => own.name().to_owned(),
            (_, backend) => backend.map(|backend| backend.to_string()).unwrap_or_default(),
        }
    }

    /// The same without the user's own paths, which may well open up the home.
    pub fn bare(&self) -> Self {
        let mut bare = self.clone();
        if let Kind::BuiltIn(built_in) = &mut bare.sandbox.0 {
            built_in.mounts = super::Mounts::new();
        }
        bare
    }

    /// The command's home is made under `scratch`. Blocks.
    pub fn launch(
        &self,
        command: &Confinement,
        homes: &Homes,
        scratch: &Path,
    ) -> io::Result<Launch> {
        let protected = &command.mounts.protected;
        // Nothing can be mounted over a path that does not exist.
        let missing = protected.iter().filter(|path| path.is_symlink() || !path.exists());
        let wrapped = Launch {
            has_wrapper: true,
            unprotected: missing.cloned().collect(),
            ..Launch::default()
        };
        let built_in = match &self.sandbox.0 {
            Kind::Own(own) => return Ok(Launch { words: own.wrap(command)?, ..wrapped }),
            Kind::BuiltIn(built_in) => built_in,
        };
        let mut home = homes.take(scratch)?;
        let mut layout = Layout::new(built_in, command, &home.dir)?;
        let mut launch = Launch::default();
        match self.backend {
            Some(Backend::Landlock) if layout.offline => {
                return Err(io::Error::other("it cannot switch the network off"));
            }
            Some(Backend::Landlock) => {
                launch.vars = home.link_up(&mut layout, command)?;
                launch.restriction = Some(Restriction::new(&landlock::grants(&layout))?);
                launch.words = AWAIT_SPAWNER.map(OsString::from).into();
                launch.unprotected.clone_from(protected);
            }
            Some(Backend::Seatbelt) => {
                launch.vars = home.link_up(&mut layout, command)?;
                launch.words =
                    [vec![seatbelt::PROGRAM.into()], seatbelt::arguments(&layout)].concat();
            }
            Some(Backend::Bubblewrap) | None => {
                let bwrap =
                    self.bwrap.clone().ok_or_else(|| io::Error::other("`bwrap` is not on PATH"))?;
                let words =
                    [vec![bwrap.into()], bubblewrap::arguments(&layout, command.dir())].concat();
                launch = Launch { words, ..wrapped };
            }
        }
        // mise refuses to read a project's settings until the user trusts them, which it keeps in the home.
        let own = command.home().map(|home| home.join(".config/mise"));
        let trusted = std::env::join_paths(own.iter().map(PathBuf::as_path).chain([command.dir()]));
        launch.vars.extend(trusted.ok().map(|paths| ("MISE_TRUSTED_CONFIG_PATHS".into(), paths)));
        launch.home = Some(home);
        Ok(launch)
    }
}
