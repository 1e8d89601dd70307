//! Brings into a new working tree what git does not: copied files, and what a setup command makes.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ralph_process::{Command, Supervisor};
use ralph_support::fs::{copy_all, if_found, read_file};
use ralph_support::paths::Globs;
use ralph_support::{BoxError, beneath, blocking, secrets, text};

use super::repo::{Paths, Repo, path};
use crate::{redirect, refusal, tool_output};

/// Since 1970. A zip file cannot hold a time before 1980.
const LONG_AGO: Duration = Duration::from_hours(20 * 365 * 24);

#[derive(Debug, Clone)]
pub(super) struct Setup {
    /// Globs for the untracked files to copy from the user's checkout.
    pub copy: Vec<String>,
    /// Globs for the inputs of the loop that look secret, which are copied too.
    secret_inputs: Vec<String>,
    pub command: Option<String>,
    pub timeout: Duration,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            copy: Vec::new(),
            secret_inputs: Vec::new(),
            command: None,
            timeout: Duration::from_mins(30),
        }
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
                "the setup command `{command}` would install the run's copy into your own Python. \
                 Use `python3 -m venv .venv && .venv/bin/pip install -e . pytest`, and have the \
                 checks call `.venv/bin/python`"
            )));
        }
        Ok(())
    }

    /// The same, for a loop that relies on the files which the globs `watched` match.
    pub fn with_secret_inputs(&self, watched: &[String]) -> Self {
        let secret_inputs =
            watched.iter().filter(|glob| secrets::is_secret_file(glob)).cloned().collect();
        Self { secret_inputs, ..self.clone() }
    }

    /// The untracked files of `checkout` that the globs or its `.worktreeinclude` name. The run learns their secrets.
    pub async fn files_to_copy(&self, checkout: &Repo) -> Result<Paths, BoxError> {
        let mut files = Paths::new();
        let list = || checkout.git(["ls-files", "-z", "--others"]);
        if !self.copy.is_empty() || !self.secret_inputs.is_empty() {
            let globs = Globs::new(self.copy.iter().chain(&self.secret_inputs)).map_err(refusal)?;
            files = checkout.list(list()).await?;
            files.retain(|file| {
                // Part of an environment is worse than none, so it is copied whole or not at all.
                let local = checkout.local(file);
                let mut wanted = Path::new(local.trim_end_matches('/'));
                while let (true, Some(parent)) =
                    (tool_output::is_installed(wanted), wanted.parent())
                {
                    wanted = parent;
                }
                globs.matches(&wanted.to_string_lossy()) || names_all_in(&globs, wanted)
            });
        }
        // Its patterns are those of `.gitignore`.
        if let Some(content) = if_found(read_file(&checkout.top.join(".worktreeinclude")))? {
            let patterns = text::decode(&content)
                .ok_or_else(|| refusal(".worktreeinclude is not text; save it as UTF-8"))?;
            let patterns = patterns
                .lines()
                .map(str::trim)
                .filter(|line| !line.is_empty() && !line.starts_with('#'));
            let excludes: Vec<String> =
                patterns.map(|pattern| format!("--exclude={pattern}")).collect();
            if !excludes.is_empty() {
                files.extend(checkout.list(list().arg("--ignored").args(excludes)).await?);
            }
        }
        learn_secrets(checkout, files.iter().map(|file| path(file).to_owned()).collect()).await?;
        Ok(files)
    }

    /// Returns the files and directories that are to be copied. With `is_clean`, dependencies and build output
    /// stay behind.
    pub async fn copy_files(
        &self,
        checkout: &Repo,
        to: &Repo,
        is_clean: bool,
    ) -> Result<Paths, BoxError> {
        let files = self.files_to_copy(checkout).await?;
        if files.is_empty() {
            return Ok(files);
        }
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
            Ok(files)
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

/// Registers with the run's screen the secrets in those of `files` that may be settings.
pub(super) async fn learn_secrets(repo: &Repo, mut files: Vec<PathBuf>) -> Result<(), BoxError> {
    const LARGEST: u64 = 256 << 10;
    files.retain(|file| {
        !tool_output::is_installed(file)
            && !file.iter().any(|dir| tool_output::is_build_dir(&dir.to_string_lossy()))
    });
    let (top, screen) = (repo.top.clone(), repo.screen());
    let contents = files
        .into_iter()
        .map(move |file| top.join(file))
        .filter(|file| file.metadata().is_ok_and(|found| found.len() <= LARGEST));
    Ok(blocking(move || screen.learn_files(contents.filter_map(|file| read_file(&file).ok())))
        .await?)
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
