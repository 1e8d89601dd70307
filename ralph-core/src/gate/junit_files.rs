//! Finds the JUnit XML files that a command has written, and not those of an earlier run.

use std::path::{Path, PathBuf};

use ralph_support::walk::{Stamps, modified_times};
use ralph_support::{beneath, blocking, text};

use crate::results::TestResults;
use crate::{BoxError, Inspection};

pub(super) struct JunitFiles {
    dir: PathBuf,
    pattern: String,
    before: Stamps,
}

impl JunitFiles {
    pub async fn before_run(inspection: &Inspection, pattern: &Path) -> Result<Self, BoxError> {
        let (dir, pattern) = (inspection.supervisor().dir().to_owned(), inspection.locate(pattern));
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
