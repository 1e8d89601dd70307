//! Turns a failure of git, or of the file system, into a sentence with the cause and a remedy.

use std::io;
use std::path::Path;

use ralph_process::Exit;
use ralph_support::{BoxError, Remedy};

use super::OLDEST_GIT;

/// What to do about the cause that `said` names, or `otherwise` if it is not a known one.
fn remedy(said: &str, otherwise: &str) -> String {
    let has = |words: &[&str]| words.iter().any(|word| said.contains(word));
    if has(&["No space left", "quota exceeded"]) {
        "Make room on the disk".into()
    } else if has(&["dubious ownership"]) {
        "Run as the repository's owner, or add it to git's `safe.directory`".into()
    } else if has(&["Permission denied", "insufficient permission", "Read-only file system"]) {
        "Make that path readable and writable for this user".into()
    } else if has(&[".lock"]) {
        "Wait for the other git command to end, or remove the lock file if none is running".into()
    } else if has(&["exists; cannot create"]) {
        "Rename the branch that is in the way, or choose another name for the run's".into()
    } else if has(&["filter", "git-lfs"]) {
        format!("Install or unlock that content filter, or {}", Remedy::WorkInPlace)
    } else if has(&["usage: git", "unknown option"]) {
        format!("Install git {OLDEST_GIT} or later")
    } else if has(&["bad object", "corrupt", "unable to read", "missing", "not a tree object"]) {
        "Check the repository with `git fsck`, and fetch what it lacks".into()
    } else {
        otherwise.into()
    }
}

/// The first paragraph of `stderr` on one line. What follows it is usually advice for a terminal.
pub(super) fn what_git_said(exit: &Exit, stderr: &str) -> String {
    let lines = stderr.lines().map(str::trim).take_while(|line| !line.is_empty());
    let lines = lines.map(|line| line.trim_start_matches("fatal: ").trim_start_matches("error: "));
    let said = lines.collect::<Vec<&str>>().join("; ");
    if said.is_empty() {
        return exit.to_string();
    }
    ralph_support::text::shorten(said.trim_end_matches('.'), 1024)
}

/// `line` is the command, and `stderr` what it printed.
pub(super) fn of_command(line: &str, dir: &Path, exit: &Exit, stderr: &str) -> String {
    // The program's path may hold spaces, and a script calls it `"$0"`.
    let arguments = line.split_once("git ").map_or(line, |(_, arguments)| arguments);
    let arguments = line.split_once("\"$0\" ").map_or(arguments, |(_, arguments)| arguments);
    let name = arguments.split(' ').find(|word| !word.starts_with('-')).unwrap_or_default();

    let otherwise = "Run the same git command there to see all that it says, remove the cause";
    let (cause, remedy) = (what_git_said(exit, stderr), remedy(stderr, otherwise));
    format!("`git {name}` failed in {}: {cause}. {remedy}, and try again.", dir.display())
}

/// An error of the operating system says neither where it happened nor what to do.
pub(super) fn explain(error: BoxError, doing: &str, dir: &Path) -> BoxError {
    match error.downcast::<io::Error>() {
        Ok(cause) => {
            let (dir, remedy) = (dir.display(), remedy(&cause.to_string(), "Remove the cause"));
            let message = format!("cannot {doing} in {dir}: {cause}. {remedy}, and try again.");
            Box::new(Explained { message, cause: *cause })
        }
        Err(other) => other,
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Explained {
    message: String,
    #[source]
    cause: io::Error,
}
