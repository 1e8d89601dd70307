//! The files that define the checks, and what the agent has done to them.

use ralph_support::paths::{Globs, literal};
use ralph_support::prose::{is_prose, is_reformatted};
use ralph_test_analysis::conventions::{self, FileRole};
use ralph_test_analysis::renames::Renames;
use ralph_test_analysis::tasks::Reached;
use ralph_test_analysis::test_changes::{Fate, TestChanges, Versions};
use ralph_test_analysis::{manifests, rust_tests, source_tests};

use super::Verification;
use super::owners_version::{ChangedFile, OwnersVersion};
use crate::gate::Checkout;
use crate::gate::by_check::checks;
use crate::process::shell;
use crate::run::ChangeKind;
use crate::workspace::Capability;
use crate::{BoxError, Inspection};

/// How many changed source files are searched for renamed functions.
const MOST_SOURCES: usize = 2000;

pub(super) struct CheckFiles {
    /// Every changed file that is work.
    pub changed: Vec<ChangedFile>,
    /// Those of them that define the checks, wholly or in part.
    pub defining: Vec<CheckFile>,
    pub renames: Renames,
    /// Whether the owner's tree may have a test.
    pub had_tests: bool,
}

pub(super) struct CheckFile {
    pub file: ChangedFile,
    /// A Rust file with tests in it counts as a test.
    pub role: FileRole,
    pub start: String,
    pub now: String,
    /// For a file that also holds the agent's work: its text with the owner's part put back.
    merged: Option<String>,
    /// Whether the owner has let the agent's version decide.
    pub is_excused: bool,
}

impl CheckFile {
    fn versions(&self) -> Versions<'_> {
        Versions { path: &self.file.path, start: &self.start, now: &self.now }
    }

    pub fn is_added(&self) -> bool {
        self.file.kind == ChangeKind::Added
    }

    pub fn is_new_test(&self) -> bool {
        self.is_added() && self.role == FileRole::Test
    }

    fn has_only_lost_tests(&self) -> bool {
        let changes = TestChanges::between(&[self.versions()]);
        self.role == FileRole::Test
            && (self.file.kind == ChangeKind::Deleted
                || (!changes.tests.is_empty() && changes.with(Fate::Changed).next().is_none()))
    }
}

impl CheckFiles {
    pub async fn load(
        inspection: &Inspection,
        version: &OwnersVersion,
        rules: &Verification,
    ) -> Result<Self, BoxError> {
        let (more_tests, may_change) =
            (Globs::new(&rules.more_tests)?, Globs::new(&rules.may_change)?);
        let changed = version.changed_files(inspection).await?;
        let reached = follow_checks(inspection, version).await;
        let role_of = |path: &str| match conventions::role(path) {
            FileRole::Source | FileRole::Manifest if reached.has(path) => FileRole::Settings,
            FileRole::Source if more_tests.matches(path) => FileRole::Test,
            FileRole::Source
                if inspection.is_input(path) && !is_prose(path) && !path.ends_with(".rs") =>
            {
                FileRole::Settings
            }
            role => role,
        };
        let has_edited_tests = changed
            .iter()
            .any(|file| role_of(&file.path) == FileRole::Test && file.kind != ChangeKind::Added);
        let (mut defining, mut sources) =
            (Vec::<CheckFile>::new(), Vec::<(&str, String, String)>::new());
        let mut moved_tests: Vec<(&str, String)> = Vec::new();
        for file in &changed {
            let (path, role) = (&*file.path, role_of(&file.path));
            let is_rust = role == FileRole::Source && path.ends_with(".rs");
            if role == FileRole::Source
                && !is_rust
                && (!has_edited_tests || sources.len() >= MOST_SOURCES)
            {
                continue;
            }
            let (start, now) =
                (file.text_at_start(inspection).await?, file.text_now(inspection).await);
            if role == FileRole::Source {
                sources.push((path, start.clone(), now.clone()));
            }
            let merged = match role {
                FileRole::Manifest if file.kind != ChangeKind::Deleted => {
                    manifests::with_owners_settings(path, &start, &now)
                }
                _ if is_rust && file.kind == ChangeKind::Modified => {
                    rust_tests::with_owners_tests(&start, &now)
                }
                _ => None,
            };
            // A pinned file is the agent's if it has been unpinned as the work, or is a gate's new script.
            let is_work = role == FileRole::Settings
                && inspection.is_input(path)
                && match file.kind {
                    ChangeKind::Added => {
                        inspection.inputs().contains(&literal(path.as_ref()))
                            || conventions::role(path) == FileRole::Source
                    }
                    _ => !is_reformatted(path, &start, &now),
                };
            // A Rust file that has moved comes back, unless its tests went along as they were.
            let lost_tests = start
                .find("#[cfg(test)]")
                .filter(|_| is_rust && file.kind == ChangeKind::Deleted)
                .map(|at| start[at..].to_owned());
            if merged.is_some()
                || lost_tests.is_some()
                || (matches!(role, FileRole::Test | FileRole::Settings) && !is_work)
            {
                let role = if is_rust { FileRole::Test } else { role };
                let mut found =
                    CheckFile { file: file.clone(), role, start, now, merged, is_excused: false };
                found.is_excused =
                    may_change.matches(path) || (rules.allows_fewer && found.has_only_lost_tests());
                moved_tests.extend(lost_tests.map(|tests| (path, tests)));
                defining.push(found);
            }
        }
        moved_tests.retain(|(_, tests)| sources.iter().any(|(.., now)| now.contains(tests)));
        defining.retain(|found| moved_tests.iter().all(|(path, _)| *path != found.file.path));
        let sources: Vec<Versions<'_>> =
            sources.iter().map(|(path, start, now)| Versions { path, start, now }).collect();
        let tests: Vec<Versions<'_>> = defining
            .iter()
            .filter(|file| file.role == FileRole::Test)
            .map(CheckFile::versions)
            .collect();
        let renames = Renames::find(&sources, &tests);
        let owners_files = inspection.files_at(version.snapshot(inspection)).await?;
        let had_tests = owners_files.is_none_or(|files| {
            files.iter().any(|path| role_of(path) == FileRole::Test || path.ends_with(".rs"))
        });
        Ok(Self { changed, defining, renames, had_tests })
    }

    /// What became of the tests, as far as their source tells.
    pub fn test_changes(&self) -> TestChanges {
        let tests: Vec<&CheckFile> =
            self.defining.iter().filter(|file| file.role == FileRole::Test).collect();
        let renamed: Vec<String> =
            tests.iter().map(|file| self.renames.apply(&file.start)).collect();
        let versions =
            tests.iter().zip(&renamed).map(|(file, start)| Versions { start, ..file.versions() });
        TestChanges::between(&versions.collect::<Vec<_>>())
    }

    /// The files that [`put_back`](Self::put_back) changes or takes away.
    pub fn to_put_back(&self) -> Vec<&CheckFile> {
        // A new package among the tests is named by the workspace that it belongs to.
        let new_manifests = self.changed.iter().filter(|file| file.kind == ChangeKind::Added);
        let new_packages: Vec<&str> =
            new_manifests.filter_map(|file| file.path.strip_suffix("/Cargo.toml")).collect();
        let stays = |file: &CheckFile| {
            let path = &file.file.path;
            let is_needed = conventions::is_listed_in_build(path)
                || new_packages.iter().any(|dir| path.starts_with(dir));
            // With no test of the owner's, a runner would have none left, and would fail for that.
            file.is_excused
                || (file.is_added()
                    && file.role == FileRole::Test
                    && (is_needed || !self.had_tests))
        };
        self.defining.iter().filter(|file| !stays(file)).collect()
    }

    /// Whether a file that may not change has lost a test.
    pub fn has_unexcused_loss(&self) -> bool {
        let owed =
            self.defining.iter().filter(|file| !file.is_excused && file.role == FileRole::Test);
        owed.clone().any(|file| file.file.kind == ChangeKind::Deleted)
            || TestChanges::between(&owed.map(CheckFile::versions).collect::<Vec<_>>())
                .with(Fate::Gone)
                .next()
                .is_some()
    }

    /// Whether all that goes back is the source of tests, which has only been added to.
    pub fn has_only_more_tests(&self) -> bool {
        let changes = self.test_changes();
        changes.tests.is_empty()
            && changes.other_files.iter().all(|path| path.ends_with(".rs"))
            && self.to_put_back().iter().all(|file| {
                file.role == FileRole::Test && !source_tests::parse(&file.now).tests.is_empty()
            })
    }

    pub async fn put_back(
        &self,
        checkout: &Checkout,
        files: &[&CheckFile],
    ) -> Result<(), BoxError> {
        for CheckFile { file, role, merged, .. } in files {
            match merged {
                Some(text) => checkout.edit(&file.path, |_| text.clone()).await?,
                None if file.kind == ChangeKind::Added => {
                    checkout.replace(&file.path, None).await?
                }
                None => checkout.restore(&file.start, &file.path).await?,
            }
            if *role == FileRole::Test && !self.renames.is_empty() {
                checkout.edit(&file.path, |text| self.renames.apply(text)).await?;
            }
        }
        Ok(())
    }
}

/// Follows the checks' commands through the owner's scripts and tasks.
async fn follow_checks(inspection: &Inspection, version: &OwnersVersion) -> Reached {
    let mut reached = Reached::new(
        checks(inspection.reports())
            .map(|check| check.command.clone())
            .chain(inspection.call().item_checks.keys().cloned()),
        shell::scripts,
    );
    while let Some(path) = reached.next_file() {
        let text = match inspection.can(Capability::History) {
            true => inspection.read_at(version.snapshot(inspection), &path).await,
            false => inspection.read(&path).await,
        };
        reached.add_file(&path, text.ok().flatten().unwrap_or_default());
    }
    reached
}
