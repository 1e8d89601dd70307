//! Shows that a sandbox works, before any command runs in it.

use std::io;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;

use ralph_support::{Remedy, blocking};
use tempfile::NamedTempFile;

use super::{Captured, Sandboxing, Supervisor};
use crate::Command;
use crate::sandbox::{Launcher, Mounts};

/// A wrapper that swallows the command, or its exit code, would pass every check.
const EXITS: &str = "exit 42";

/// `$1` is a file in the home.
const TRIES_FILES: &str =
    r#"echo > written || exit; exec 2> /dev/null; cat "$1"; echo changed >> "$1"; exit 42"#;

const CANARY: &str = "This file shows whether a sandbox works. It can be deleted.\n";

impl Supervisor {
    /// The first way into the sandbox that works. The error says what to do if none does.
    pub(super) async fn find_launcher(&self, sandboxing: &Sandboxing) -> Result<Launcher, String> {
        let (wanted, mut environment) = (sandboxing.wanted.clone(), (*self.environment).clone());
        let agents_dirs = [&self.mounts.write[..], std::slice::from_ref(&self.project)].concat();
        let find_all = move || {
            // The root and the home hold the system's programs, and are nobody's project.
            let home = environment.get("HOME").map(std::path::PathBuf::from).unwrap_or_default();
            for dir in
                agents_dirs.iter().filter(|dir| dir.parent().is_some() && !home.starts_with(dir))
            {
                environment = environment.without_programs_in(dir);
            }
            Launcher::all(&wanted, &environment)
        };
        let mut reasons = String::new();
        for launcher in blocking(find_all).await.map_err(|error| error.to_string())?? {
            let Err(why) = self.try_launcher(&launcher).await else { return Ok(launcher) };
            reasons +=
                &format!("\n  {}: {}", launcher.name(), why.to_string().trim().replace('\n', ": "));
            reasons.extend(launcher.backend.map(|backend| format!("\n    {}", backend.cure())));
        }
        Err(format!(
            "the sandbox does not work, and nothing runs without it:{reasons}\nTo let the agent do all that you can, {}.",
            Remedy::TurnSandboxOff
        ))
    }

    async fn try_launcher(&self, launcher: &Launcher) -> io::Result<()> {
        let through = |supervisor: Self| Self {
            sandbox: Some(Arc::new(Sandboxing::through(launcher.bare()))),
            fake: None,
            ..supervisor
        };
        if launcher.backend.is_none() {
            return through(self.clone()).exits_with_42(Command::shell(EXITS)).await.map(drop);
        }
        let (dir, canary) = (tempfile::tempdir()?, self.canary()?);
        let mounts = Mounts::new().writable(dir.path());
        let inside =
            through(Self { mounts, scratch: None, cache: None, ..self.in_dir(dir.path()) });
        let seen =
            inside.exits_with_42(Command::shell(TRIES_FILES).arg("sh").arg(canary.path())).await?;
        let fault = if !dir.path().join("written").exists() {
            "what a command writes in its directory is lost"
        } else if !seen.is_empty() {
            "a command can read the home"
        } else if std::fs::read(canary.path())? != CANARY.as_bytes() {
            "a command can write in the home"
        } else {
            return Ok(());
        };
        Err(io::Error::other(fault))
    }

    /// If the home cannot be written, the directory for temporary files stands in for it.
    fn canary(&self) -> io::Result<NamedTempFile> {
        let make = |dir: &Path| tempfile::Builder::new().prefix(".ralph-probe-").tempfile_in(dir);
        let home =
            self.environment.get("HOME").map(Path::new).filter(|home| home.parent().is_some());
        let canary =
            home.and_then(|home| make(home).ok()).map_or_else(|| make("/tmp".as_ref()), Ok)?;
        std::fs::write(canary.path(), CANARY)?;
        Ok(canary)
    }

    /// Returns its stdout.
    async fn exits_with_42(&self, command: Command) -> io::Result<String> {
        let ran = self.boxed_probe(command).await?;
        match ran.exit.code() {
            Some(42) => Ok(ran.stdout),
            _ => Err(io::Error::other(format!("{}\n{}", ran.exit, ran.stderr))),
        }
    }

    /// A spawn may call the probe, which spawns. The box gives that future a size, and a known `Send`.
    fn boxed_probe(
        &self,
        command: Command,
    ) -> Pin<Box<dyn Future<Output = io::Result<Captured>> + Send + '_>> {
        Box::pin(self.probe(command))
    }
}
