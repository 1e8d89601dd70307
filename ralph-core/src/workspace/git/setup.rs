//! Brings into a new working tree what git does not: copied files, and what a setup command makes.

use std::time::Duration;

use super::repo::{Repo, path};
use crate::paths::Globs;
use crate::process::{Command, Supervisor};
use crate::workspace::borrow::copy_all;
use crate::workspace::refusal;
use crate::{BoxError, blocking};

#[derive(Debug, Clone)]
pub(super) struct Setup {
    /// Globs for the untracked files to copy from the user's checkout.
    pub copy: Vec<String>,
    pub command: Option<String>,
    pub timeout: Duration,
}

impl Default for Setup {
    fn default() -> Self {
        Self { copy: Vec::new(), command: None, timeout: Duration::from_mins(30) }
    }
}

impl Setup {
    /// Returns how many files and directories the globs matched.
    pub async fn copy_files(&self, checkout: &Repo, to: &Repo) -> Result<usize, BoxError> {
        if self.copy.is_empty() {
            return Ok(0);
        }
        let globs = Globs::new(&self.copy).map_err(refusal)?;
        let mut files = checkout.list(checkout.git(["ls-files", "-z", "--others"])).await?;
        files.retain(|file| globs.matches(checkout.local(file).trim_end_matches('/')));
        let (from, to) = (checkout.top.clone(), to.top.clone());
        blocking(move || {
            for file in &files {
                let target = to.join(path(file));
                // The agent may have committed a link where the user has a directory.
                let mut parents = target.ancestors().skip(1).take_while(|dir| *dir != to);
                if !parents.any(|dir| dir.is_symlink()) {
                    copy_all(&from.join(path(file)), &target)?;
                }
            }
            Ok(files.len())
        })
        .await?
    }

    /// Runs the command, if there is one. Returns its output if it fails.
    pub async fn run_command(&self, supervisor: &Supervisor) -> Result<Option<String>, BoxError> {
        let Some(command) = &self.command else { return Ok(None) };
        let timeout = tokio::time::sleep(self.timeout);
        let ran = supervisor.run(Command::shell(command).merge_stderr(), timeout).await?;
        if ran.exit.success() {
            return Ok(None);
        }
        Ok(Some(format!("the setup command `{command}` failed ({}):\n{}", ran.exit, ran.stdout)))
    }
}
