//! Finds the JUnit XML files that a command has written, and not those of an earlier run.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ralph_support::paths::Globs;
use ralph_support::{beneath, blocking, text};

use crate::results::TestResults;
use crate::{BoxError, Inspection};

/// Each file, with the time at which it was last written.
type Stamps = BTreeMap<PathBuf, SystemTime>;

pub(super) struct JunitFiles {
    dir: PathBuf,
    pattern: String,
    before: Stamps,
}

impl JunitFiles {
    pub async fn before_run(inspection: &Inspection, pattern: &Path) -> Result<Self, BoxError> {
        let (dir, pattern) = (inspection.supervisor().dir().to_owned(), inspection.locate(pattern));
        blocking(move || Ok(Self { before: find(&dir, &pattern)?, dir, pattern })).await?
    }

    /// The results in the files that have been written since, if any has.
    pub async fn read_written(self) -> Result<Option<TestResults>, BoxError> {
        blocking(move || {
            let mut all: Option<TestResults> = None;
            for (file, written) in find(&self.dir, &self.pattern)? {
                if self.before.get(&file) != Some(&written)
                    && let Some(results) = read(&self.dir, &file)
                {
                    all.get_or_insert_default().merge(results);
                }
            }
            Ok(all)
        })
        .await?
    }
}

fn read(dir: &Path, file: &Path) -> Option<TestResults> {
    TestResults::from_junit(&text::decode(&beneath::read(dir, file).ok()?)?)
}

fn find(dir: &Path, pattern: &str) -> Result<Stamps, BoxError> {
    let stamp = |file: PathBuf| Some((fs::metadata(&file).ok()?.modified().ok()?, file));
    let whole = dir.join(pattern);
    if whole.is_file() {
        return Ok(stamp(whole).into_iter().map(|(time, file)| (file, time)).collect());
    }
    // Only the directory before the first wildcard has to be searched.
    let fixed = pattern.split(['*', '?', '[', '{']).next().unwrap_or_default();
    let (start, rest) = pattern.split_at(fixed.rfind('/').map_or(0, |slash| slash + 1));
    let (start, globs) = (dir.join(start), Globs::new([rest])?);
    let may_go_deeper = rest.contains('/') || rest.contains("**");

    let mut found = Stamps::new();
    let mut pending: Vec<(PathBuf, String)> = vec![(start, String::new())];
    while let Some((dir, prefix)) = pending.pop() {
        for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let path = format!("{prefix}{name}");
            if entry.file_type()?.is_dir() {
                let is_searched = may_go_deeper || globs.matches(&path);
                if is_searched && name != ".git" && name != "node_modules" {
                    pending.push((entry.path(), path + "/"));
                }
            } else if globs.matches(&path)
                && let Some((time, file)) = stamp(entry.path())
            {
                found.insert(file, time);
            }
        }
    }
    Ok(found)
}
