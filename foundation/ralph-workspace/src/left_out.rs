//! Untracked files that are nobody's work, and so stay out of snapshots and commits.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ralph_support::fs::{if_found, private_dir, read_file};

/// Left out wherever they stand.
pub(super) const ALWAYS: &[&str] = &["node_modules", "__pycache__"];

/// When a gate makes one of these, what the agent's own runs of the same tool add is output too.
pub(super) const OUTPUT_DIRS: &[&str] =
    &["target", "build", "dist", "coverage", "htmlcov", "obj", "venv"];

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
            (*count > 200 || name.starts_with('.') || OUTPUT_DIRS.contains(&name)) && is_new(dir)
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
        ralph_support::blocking(move || replace(&file, &json)).await?
    }
}

/// Writes a file so that a crash leaves the old content or the new.
pub(super) fn replace(file: &Path, content: &[u8]) -> io::Result<()> {
    let draft = file.with_extension("draft");
    private_dir(file.parent().unwrap_or(file))?;
    let mut written = fs::File::create(&draft)?;
    written.write_all(content)?;
    written.sync_data()?;
    fs::rename(draft, file)
}

/// `a/` and `a/b/` for `a/b/c`.
pub(super) fn parents(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..=end])
}

/// Whether a tool made this file or directory, and can make it again. Such a thing is nobody's work.
pub(super) fn is_tool_output(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_cache = name.starts_with('.') && name.contains("cache");
    if !path.is_dir() {
        let endings = [".pyc", ".o", ".coverage", ".DS_Store", ".tsbuildinfo"];
        return is_cache || endings.iter().any(|end| name.ends_with(end));
    }
    ALWAYS.contains(&&*name)
        || is_cache
        || name.ends_with(".egg-info")
        || path.join("CACHEDIR.TAG").exists()
        || path.join("pyvenv.cfg").exists()
        || read_file(&path.join(".gitignore")).is_ok_and(|rules| rules.trim_ascii() == b"*")
}

/// Whether a package manager installed a project's dependencies here.
pub(super) fn holds_dependencies(path: &Path) -> bool {
    const NAMES: &str = "node_modules vendor deps Pods .bundle .yarn .pnp.cjs .pnp.loader.mjs \
        .tox .nox .pixi .conda .dart_tool __pypackages__";
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    NAMES.split(' ').any(|known| name == known)
        || name.ends_with(".egg-info")
        || path.join("pyvenv.cfg").exists()
}

pub(super) fn looks_secret(path: &str) -> bool {
    const NAMES: &str = ".netrc .npmrc .pypirc .pgpass .envrc .git-credentials credentials \
        credentials.json credentials.toml secrets.json secrets.toml secrets.yaml secrets.yml \
        service-account.json id_rsa id_dsa id_ecdsa id_ed25519";
    const ENDINGS: &str = ".env .pem .key .p12 .pfx .jks .keystore .tfstate";
    const SAMPLES: &str = ".example .sample .template .dist";
    let name = path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
    let ends_in = |set: &str| set.split(' ').any(|ending| name.ends_with(ending));
    NAMES.split_whitespace().any(|secret| name == secret)
        || ends_in(ENDINGS)
        || (name.starts_with(".env.") && !ends_in(SAMPLES))
}
