//! Brings into a new working tree what git does not: copied files, and what a setup command makes.

use std::path::Path;
use std::time::{Duration, SystemTime};

use ralph_process::{Command, Supervisor};
use ralph_support::paths::Globs;
use ralph_support::{BoxError, beneath, blocking};

use super::repo::{Repo, path};
use crate::{redirect, refusal, tool_output};
use ralph_support::fs::copy_all;

/// Since 1970. A zip file cannot hold a time before 1980.
const LONG_AGO: Duration = Duration::from_hours(20 * 365 * 24);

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
    /// An editable install into an environment that the command has not made would point the user's
    /// own Python at the run's directory, and then at a checkout that is about to be removed.
    pub fn ensure_harmless(&self) -> Result<(), BoxError> {
        let Some(command) = &self.command else { return Ok(()) };
        let has = |word: &str| command.split_whitespace().any(|found| found == word);
        let is_editable =
            command.contains("pip") && has("install") && (has("-e") || has("--editable"));
        let has_own_environment = ["env", "--target", "--prefix", " run ", "sync", "docker"]
            .iter()
            .any(|sign| command.contains(sign));
        if is_editable && !has_own_environment {
            return Err(refusal(format!(
                "the setup command `{command}` would install the run's copy into your worktree Python. \
                 Use `python3 -m venv .venv && .venv/bin/pip install -e . pytest`, and have the \
                 checks call `.venv/bin/python`"
            )));
        }
        Ok(())
    }

    /// Returns how many files and directories the globs matched. With `is_clean`, dependencies and build output
    /// stay behind.
    pub async fn copy_files(
        &self,
        checkout: &Repo,
        to: &Repo,
        is_clean: bool,
    ) -> Result<usize, BoxError> {
        if self.copy.is_empty() {
            return Ok(0);
        }
        let globs = Globs::new(&self.copy).map_err(refusal)?;
        let mut files = checkout.list(checkout.git(["ls-files", "-z", "--others"])).await?;
        files.retain(|file| {
            // Part of an environment is worse than none, so it is copied whole or not at all.
            let local = checkout.local(file);
            let mut wanted = Path::new(local.trim_end_matches('/'));
            while let (true, Some(parent)) = (tool_output::is_installed(wanted), wanted.parent()) {
                wanted = parent;
            }
            globs.matches(&wanted.to_string_lossy()) || names_all_in(&globs, wanted)
        });
        let (from, to) = (checkout.top.clone(), to.top.clone());
        blocking(move || {
            for file in &files {
                let (file, copy) = (path(file), to.join(path(file)));
                let is_made_by_tool = |dir: &Path| {
                    tool_output::is_build_dir(
                        &dir.file_name().unwrap_or_default().to_string_lossy(),
                    ) || tool_output::holds_dependencies(&from.join(dir))
                };
                let is_built = file
                    .ancestors()
                    .skip(1)
                    .filter(|dir| dir.file_name().is_some())
                    .any(is_made_by_tool);
                // The agent may have committed a link where the user has a directory.
                if (is_built && is_clean)
                    || beneath::is_behind_link(&to, file)
                    || copy.symlink_metadata().is_ok()
                {
                    continue;
                }
                copy_all(&from.join(file), &copy)?;
                // Make and cargo would take a copy that is newer than the sources for a build of them.
                if copy.symlink_metadata().is_ok_and(|copy| copy.is_file()) {
                    std::fs::File::open(copy)?.set_modified(SystemTime::UNIX_EPOCH + LONG_AGO)?;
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

/// Whether the globs match whatever may lie below `dir`, as `node_modules/**` does.
fn names_all_in(globs: &Globs, dir: &Path) -> bool {
    globs.matches(&dir.join("any name/any name").to_string_lossy())
}

/// Makes sure that no linked package in `repo` leads to the source in the user's checkout.
pub(super) async fn relink_packages(checkout: &Repo, repo: &Repo) -> Result<(), BoxError> {
    let (from, to, project) = (checkout.top.clone(), repo.top.clone(), repo.top.join(&repo.prefix));
    match blocking(move || redirect::relink_packages(&from, &to, &project)).await?? {
        Some(package) => Err(refusal(format!(
            "{} leads into your checkout, so the checks would test that and not the run's code. \
             Have the setup command install the packages, as `npm ci` does",
            package.display()
        ))),
        None => Ok(()),
    }
}
