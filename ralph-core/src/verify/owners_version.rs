//! The owner's version of each file, which the agent's is compared with.

use std::collections::BTreeSet;

use ralph_test_analysis::conventions::{FileRole, role};
use serde::{Deserialize, Serialize};

use crate::run::{Change, ChangeKind, Snapshot};
use crate::workspace::{Author, Capability};
use crate::{BoxError, Inspection, Phase};

/// The start is followed file by file. If the whole tree became the start whenever the owner
/// edited one file, that would adopt all that the agent had done to the tests until then.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct OwnersVersion {
    /// `None` in a run that had begun without a verification. Its first snapshot then counts.
    pub snapshot: Option<Snapshot>,
    /// The owner's edits since, the latest last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    edits: Vec<Edit>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Edit {
    snapshot: Snapshot,
    paths: BTreeSet<String>,
}

/// A file that is not as the owner left it.
#[derive(Debug, Clone)]
pub(super) struct ChangedFile {
    pub path: String,
    pub kind: ChangeKind,
    /// Names its content now.
    pub content: Option<String>,
    /// The snapshot that has the owner's version.
    pub start: Snapshot,
}

impl OwnersVersion {
    /// Takes in a baseline. A hook may run the agent's code, so its edits are not the owner's.
    pub fn update(&mut self, inspection: &Inspection) {
        let snapshot = Snapshot::new(inspection.snapshot().tree.clone());
        if inspection.phase() == Phase::Baseline {
            *self = Self { snapshot: Some(snapshot), edits: Vec::new() };
            return;
        }
        let changes = &inspection.diff().changes;
        if inspection.author() != Author::User || changes.is_empty() {
            return;
        }
        let paths: BTreeSet<String> = changes.iter().map(|change| change.path.clone()).collect();
        for earlier in &mut self.edits {
            earlier.paths.retain(|path| !paths.contains(path));
        }
        self.edits.retain(|earlier| !earlier.paths.is_empty());
        self.edits.push(Edit { snapshot, paths });
    }

    pub fn has_edits(&self) -> bool {
        !self.edits.is_empty()
    }

    /// The snapshot for every file that the owner has not edited since.
    pub fn snapshot<'a>(&'a self, inspection: &'a Inspection) -> &'a Snapshot {
        // Outside git, only the run's first snapshot is kept.
        let own = if inspection.can(Capability::History) { self.snapshot.as_ref() } else { None };
        own.or(inspection.state().start()).unwrap_or(inspection.snapshot())
    }

    /// The files that differ from the owner's version, without notes and plans.
    pub async fn changed_files(
        &self,
        inspection: &Inspection,
    ) -> Result<Vec<ChangedFile>, BoxError> {
        let mut files = changes_since(inspection, self.snapshot(inspection)).await?;
        files.retain(|file| self.edits.iter().all(|edit| !edit.paths.contains(&file.path)));
        if inspection.can(Capability::History) {
            for edit in &self.edits {
                let changes = changes_since(inspection, &edit.snapshot).await?;
                files.extend(changes.into_iter().filter(|file| edit.paths.contains(&file.path)));
            }
        }
        // A fixture may have the name of a notes file.
        let is_fixture = |path: &str| inspection.is_note(path) && role(path) == FileRole::Test;
        files.retain(|file| inspection.is_work(&file.path) || is_fixture(&file.path));
        files.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(files)
    }
}

async fn changes_since(
    inspection: &Inspection,
    start: &Snapshot,
) -> Result<Vec<ChangedFile>, BoxError> {
    let now = Snapshot::new(inspection.snapshot().tree.clone());
    let file = |change: Change| {
        let (kind, start) = (change.kind(), start.clone());
        ChangedFile { path: change.path, kind, content: change.after, start }
    };
    Ok(inspection.diff_between(start, &now).await?.changes.into_iter().map(file).collect())
}

impl ChangedFile {
    /// The owner's text. It is empty if the file is new or is not text, or if the workspace keeps no history.
    pub async fn text_at_start(&self, inspection: &Inspection) -> Result<String, BoxError> {
        if self.kind == ChangeKind::Added || !inspection.can(Capability::History) {
            return Ok(String::new());
        }
        Ok(inspection.read_at(&self.start, &self.path).await?.unwrap_or_default())
    }

    /// The text now. It is empty if the file is gone, is not text, or is over 16 MiB.
    pub async fn text_now(&self, inspection: &Inspection) -> String {
        inspection.read(&self.path).await.ok().flatten().unwrap_or_default()
    }
}
