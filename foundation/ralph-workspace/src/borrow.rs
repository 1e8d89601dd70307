//! Gives a checkout what the run's tree has and its snapshots lack.

use ralph_support::fs::copy_all;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::tool_output;

/// A file over this size is not copied.
const LARGEST_COPY: u64 = 64 << 20;

/// The run's tree and a checkout of it. Every method blocks.
#[derive(Clone)]
pub(super) struct Lender {
    pub tree: PathBuf,
    pub checkout: PathBuf,
}

impl Lender {
    /// The files and whole directories that the tree has and the checkout lacks.
    fn missing(&self) -> io::Result<Vec<PathBuf>> {
        let mut missing: Vec<PathBuf> = Vec::new();
        let mut pending: Vec<PathBuf> = vec![PathBuf::new()];
        while let Some(dir) = pending.pop() {
            for entry in fs::read_dir(self.tree.join(&dir))? {
                let entry = entry?;
                let path = dir.join(entry.file_name());
                match fs::symlink_metadata(self.checkout.join(&path)) {
                    _ if entry.file_name() == ".git" => {}
                    Err(_) => missing.push(path),
                    Ok(found) if found.is_dir() && entry.file_type()?.is_dir() => {
                        if !tool_output::is_tool_output(&entry.path()) {
                            pending.push(path);
                        }
                    }
                    Ok(_) => {}
                }
            }
        }
        missing.sort();
        Ok(missing)
    }

    /// What the checkout lacks that may be somebody's work, or a dependency.
    pub fn missing_work(&self) -> io::Result<Vec<String>> {
        let mut missing = self.missing()?;
        missing.retain(|path| {
            let path = self.tree.join(path);
            !tool_output::is_tool_output(&path) || tool_output::holds_dependencies(&path)
        });
        Ok(missing.iter().map(|path| path.to_string_lossy().into_owned()).collect())
    }

    /// The command that `ralph init` would write to set up `project`, if the tree has dependencies installed.
    pub fn guess_setup(&self, project: &Path) -> io::Result<Option<String>> {
        let needs_one = self
            .missing()?
            .iter()
            .any(|path| tool_output::holds_dependencies(&self.tree.join(path)));
        Ok(needs_one.then(|| crate::guess::guess(project)?.setup).flatten())
    }

    /// Lends the checkout the tree's installed dependencies, and returns their directories.
    pub fn lend_dependencies(&self) -> io::Result<Vec<String>> {
        let mut lent: Vec<String> = Vec::new();
        for path in self.missing()? {
            let source = self.tree.join(&path);
            if tool_output::holds_dependencies(&source) {
                link_all(&source, &self.checkout.join(&path))?;
                lent.push(path.to_string_lossy().into_owned());
            }
        }
        Ok(lent)
    }

    /// Copies the single files that the checkout lacks, such as `.env` or a generated version file.
    pub fn copy_loose_files(&self) -> io::Result<()> {
        for path in self.missing()? {
            let source = self.tree.join(&path);
            let found = fs::symlink_metadata(&source)?;
            if !found.is_dir()
                && found.len() <= LARGEST_COPY
                && !tool_output::is_tool_output(&source)
            {
                copy_all(&source, &self.checkout.join(&path))?;
            }
        }
        Ok(())
    }
}

/// A link to the whole directory would be quicker. But a monorepo's packages are relative links
/// within it, and those would then lead back to the run's tree.
fn link_all(from: &Path, to: &Path) -> io::Result<()> {
    let kind = fs::symlink_metadata(from)?;
    if kind.is_file() && fs::hard_link(from, to).is_ok() {
        return Ok(());
    }
    if !kind.is_dir() {
        return copy_all(from, to);
    }
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        if !tool_output::is_package_cache(&name.to_string_lossy()) {
            link_all(&from.join(&name), &to.join(&name))?;
        }
    }
    Ok(())
}
