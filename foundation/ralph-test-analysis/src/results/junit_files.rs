//! Finds the JUnit XML files that a command has written, and not those of an earlier run.

use std::path::{Path, PathBuf};

use ralph_support::walk::{Stamps, modified_times};
use ralph_support::{BoxError, beneath, blocking, text};

use super::TestResults;

/// The JUnit XML files of a directory, as they were before a command ran.
#[derive(Debug)]
pub struct JunitFiles {
    dir: PathBuf,
    pattern: String,
    before: Stamps,
}

impl JunitFiles {
    /// Looks at the files in `dir` that the glob `pattern` matches.
    pub async fn before_run(dir: PathBuf, pattern: String) -> Result<Self, BoxError> {
        blocking(move || Ok(Self { before: modified_times(&dir, &pattern)?, dir, pattern })).await?
    }

    /// The results in the files that have been written since, if any has.
    pub async fn read_written(self) -> Result<Option<TestResults>, BoxError> {
        blocking(move || {
            let mut all: Option<TestResults> = None;
            for (file, written) in modified_times(&self.dir, &self.pattern)? {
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
