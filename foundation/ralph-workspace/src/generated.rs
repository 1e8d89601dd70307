//! Untracked files that are nobody's work, and so stay out of snapshots and commits.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use ralph_support::fs::{if_found, replace_file};

use crate::tool_output;

/// The files that gates have made, and their output directories, which end in `/`.
#[derive(Debug)]
pub(super) struct Generated {
    file: PathBuf,
    paths: BTreeSet<String>,
}

impl Generated {
    pub async fn load(file: PathBuf) -> io::Result<Self> {
        let stored = if_found(tokio::fs::read(&file).await)?.unwrap_or_default();
        // A power cut can leave the file empty or cut short. Forgetting the list is safe: at worst,
        // a gate's output is taken for work.
        Ok(Self { file, paths: serde_json::from_slice(&stored).unwrap_or_default() })
    }

    /// The entry that leaves `path` out.
    pub fn covering<'a>(&self, path: &'a str) -> Option<&'a str> {
        parents(path).chain([path]).find(|entry| self.paths.contains(*entry))
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.paths.iter().map(String::as_str)
    }

    pub fn dirs(&self) -> impl Iterator<Item = &str> {
        self.paths().filter(|path| path.ends_with('/'))
    }

    /// Adds `files`. Those in an output directory, or among hundreds in one directory, stand for
    /// all of it, provided that `is_new` says that the directory holds none of the project.
    pub async fn add(&mut self, files: &[String], is_new: impl Fn(&str) -> bool) -> io::Result<()> {
        let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
        files
            .iter()
            .flat_map(|file| parents(file))
            .for_each(|dir| *counts.entry(dir).or_default() += 1);
        counts.retain(|dir, count| {
            let name = dir.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
            (*count > 200 || name.starts_with('.') || tool_output::is_build_dir(name))
                && is_new(dir)
        });
        let whole = |file: &String| {
            parents(file).find(|dir| counts.contains_key(dir)).unwrap_or(file).to_owned()
        };
        let before = self.paths.len();
        self.paths.extend(files.iter().map(whole));
        if self.paths.len() == before {
            return Ok(());
        }
        let (file, json) = (self.file.clone(), serde_json::to_vec(&self.paths)?);
        ralph_support::blocking(move || replace_file(&file, &json)).await?
    }
}

/// `a/` and `a/b/` for `a/b/c`.
pub(super) fn parents(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..=end])
}
