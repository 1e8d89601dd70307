//! Finds what a failing check misses in a run's own tree, and would find in the user's checkout.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};

use ralph_support::fs::{copy_all, read_file};
use ralph_support::screen::Screen;
use ralph_support::{beneath, paths, text};
use regex::Regex;

const MOST_PATHS: usize = 20;
const LARGEST_COPY: u64 = 64 << 20;

static WORD: LazyLock<Regex> = LazyLock::new(|| text::pattern(r#"[^\s'"`:,;()<>\[\]=]+"#));

/// Paths that a command's output names, and that the run's tree lacks. It lends each of them to the tree
/// until it is dropped: a neighbour such as `../shared` as a link, and an ignored file as a copy.
#[derive(Debug, Default)]
pub struct LeftBehind {
    /// Each one as seen from the workspace, and the place that it has there now.
    lent: Vec<(PathBuf, PathBuf)>,
}

impl LeftBehind {
    /// `workspace` is the run's copy of the user's directory `project`. `screen` gets the secrets of the copies. Blocks.
    pub fn lend(
        project: &Path,
        workspace: &Path,
        output: &str,
        screen: &Screen,
    ) -> io::Result<Self> {
        let mut left_behind = Self::default();
        let Some(top) = workspace
            .ancestors()
            .find(|dir| dir.join(".git").exists())
            .filter(|_| project != workspace)
        else {
            return Ok(left_behind);
        };
        // Only the two directories above a run's tree are ours to put a link in.
        let Some(ours) = top.ancestors().nth(2) else { return Ok(left_behind) };
        let words: BTreeSet<&str> =
            WORD.find_iter(output).map(|word| word.as_str().trim_end_matches('.')).collect();
        for word in words {
            let named = paths::normalize(&workspace.join(word));
            let first_missing =
                named.ancestors().take_while(|dir| dir.symlink_metadata().is_err()).last();
            let Some(missing) = first_missing.filter(|missing| missing.starts_with(ours)) else {
                continue;
            };
            let is_in_tree = missing.starts_with(top);
            let place = if is_in_tree { &named } else { missing };
            let relative = seen_from(workspace, place);
            let original = paths::normalize(&project.join(&relative));
            if is_in_tree {
                let is_small_file = original
                    .metadata()
                    .is_ok_and(|file| file.is_file() && file.len() <= LARGEST_COPY);
                let is_plain =
                    missing == named && !beneath::is_behind_link(top, &seen_from(top, place));
                if !is_small_file || !is_plain {
                    continue;
                }
                copy_all(&original, place)?;
            } else if original.exists() && !project.starts_with(&original) {
                std::os::unix::fs::symlink(&original, place)?;
            } else {
                continue;
            }
            screen.learn_files(read_file(&original).ok());
            left_behind.lent.push((relative, place.to_owned()));
            if left_behind.lent.len() == MOST_PATHS {
                break;
            }
        }
        Ok(left_behind)
    }

    /// Each path, as seen from the workspace.
    pub fn paths(&self) -> Vec<String> {
        self.lent.iter().map(|(relative, _)| relative.display().to_string()).collect()
    }
}

impl Drop for LeftBehind {
    fn drop(&mut self) {
        for (_, place) in &self.lent {
            // The command may have removed it.
            let _ = fs::remove_file(place);
        }
    }
}

/// The relative path from `dir` to `path`. Both are absolute.
fn seen_from(dir: &Path, path: &Path) -> PathBuf {
    let mut up = PathBuf::new();
    for ancestor in dir.ancestors() {
        if let Ok(down) = path.strip_prefix(ancestor) {
            return up.join(down);
        }
        up.push("..");
    }
    path.to_owned()
}
