//! The files that define the checks, and what the agent has done to them.

use std::path::Path;

use ralph_support::paths::{Globs, literal};
use ralph_support::prose::{is_prose, is_reformatted};
use ralph_support::text;
use ralph_test_analysis::conventions::{self, FileRole, SUPPRESSION};
use ralph_test_analysis::renames::{Renames, Versions};
use ralph_test_analysis::tasks::Reached;
use ralph_test_analysis::test_changes::{TestChange, is_named_in, test_names};
use ralph_test_analysis::{manifests, rust_tests};

use super::Verification;
use super::owners_version::{ChangedFile, OwnersVersion};
use crate::gate::Checkout;
use crate::gate::by_check::checks;
use crate::process::shell;
use crate::run::ChangeKind;
use crate::workspace::{Capability, StoredFile};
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
    /// What became of its tests.
    pub tests: TestChange,
    /// Whether the owner has let the agent's version decide.
    pub is_excused: bool,
}

impl CheckFile {
    pub fn is_added(&self) -> bool {
        self.file.kind == ChangeKind::Added
    }

    pub fn is_new_test(&self) -> bool {
        self.is_added() && self.role == FileRole::Test && self.merged.is_none()
    }

    pub fn has_lost_tests(&self) -> bool {
        self.role == FileRole::Test
            && (self.file.kind == ChangeKind::Deleted || self.tests.has_loss())
    }

    /// What a grant for this file, as it is now, covers.
    pub fn grant(&self) -> String {
        format!("{} {:?}", self.file.path, self.file.content)
    }

    /// Whether it defines the checks, wholly or in part. `sources` has the changed code.
    fn defines_checks(&self, inspection: &Inspection, sources: &[Versions<'_>]) -> bool {
        let path = &*self.file.path;
        match (self.role, self.file.kind) {
            (FileRole::Test, _) => true,
            // A pinned file is the agent's if it is a gate's new script, or has been unpinned as the work.
            (FileRole::Settings, _) if !inspection.is_input(path) => true,
            (FileRole::Settings, ChangeKind::Added) => {
                !inspection.inputs().contains(&literal(path.as_ref()))
                    && conventions::role(path) != FileRole::Source
            }
            (FileRole::Settings, _) => is_reformatted(path, &self.start, &self.now),
            // A Rust file that has moved comes back, unless its tests went along as they were.
            (FileRole::Source, ChangeKind::Deleted) if path.ends_with(".rs") => {
                let tests = self.start.find("#[cfg(test)]").map(|at| &self.start[at..]);
                tests.is_some_and(|tests| sources.iter().all(|(.., now)| !now.contains(tests)))
            }
            _ => self.merged.is_some(),
        }
    }
}

impl CheckFiles {
    pub async fn load(
        inspection: &Inspection,
        version: &OwnersVersion,
        rules: &Verification,
    ) -> Result<Self, BoxError> {
        let more_tests = Globs::new(&rules.more_tests)?;
        let changed = version.changed_files(inspection).await?;
        let owners_files = inspection.files_at(version.snapshot(inspection)).await?;
        let reached = follow_checks(inspection, version, owners_files.as_deref()).await;
        let is_pinned_code =
            |path: &str| inspection.is_input(path) && !is_prose(path) && !path.ends_with(".rs");
        let role_of = |path: &str| match conventions::role(path) {
            FileRole::Source | FileRole::Manifest if reached.has(path) => FileRole::Settings,
            FileRole::Source if more_tests.matches(path) => FileRole::Test,
            FileRole::Source if is_pinned_code(path) => FileRole::Settings,
            role => role,
        };
        let mut edited = changed.iter().filter(|file| file.kind != ChangeKind::Added);
        let may_have_renames = edited.any(|file| role_of(&file.path) == FileRole::Test);
        let (mut defining, mut sources) = (Vec::<CheckFile>::new(), Vec::<Versions<'_>>::new());
        for file in &changed {
            let (path, role) = (&*file.path, role_of(&file.path));
            let is_searched = may_have_renames && sources.len() < MOST_SOURCES;
            if role == FileRole::Source && !path.ends_with(".rs") && !is_searched {
                continue;
            }
            let start = file.text_at_start(inspection).await?;
            let now = file.text_now(inspection).await;
            sources.extend((role == FileRole::Source).then(|| (path, start.clone(), now.clone())));
            let merged = match (role, file.kind) {
                (FileRole::Manifest, _) => manifests::with_owners_settings(path, &start, &now),
                (FileRole::Source, ChangeKind::Modified) if path.ends_with(".rs") => {
                    rust_tests::with_owners_tests(&start, &now)
                }
                _ => None,
            };
            let (file, tests) = (file.clone(), TestChange::default());
            defining.push(CheckFile { file, role, start, now, merged, tests, is_excused: false });
        }
        // No `mod` names a Rust file that has moved and comes back, so the copies of its tests must not stand in for them.
        let is_rust =
            |file: &CheckFile| file.role == FileRole::Source && file.file.path.ends_with(".rs");
        let mut deleted = defining.iter().filter(|file| file.file.kind == ChangeKind::Deleted);
        if deleted.any(|file| is_rust(file) && file.defines_checks(inspection, &sources)) {
            for file in defining.iter_mut().filter(|file| is_rust(file) && file.is_added()) {
                file.merged = rust_tests::with_owners_tests("", &file.now);
            }
        }
        defining.retain(|file| file.defines_checks(inspection, &sources));
        let is_test = |file: &CheckFile| matches!(file.role, FileRole::Test | FileRole::Source);
        let tests = defining.iter().filter(|file| is_test(file));
        let renames = Renames::find(&sources, tests.map(|file| (&*file.start, &*file.now)));
        let may_change = Globs::new(&rules.may_change)?;
        for file in &mut defining {
            if is_test(file) {
                let owners = renames.apply(file.merged.as_ref().unwrap_or(&file.start));
                file.tests = TestChange::between(&owners, &renames.apply(&file.now));
                file.role = FileRole::Test;
            }
            let has_only_fewer = file.has_lost_tests() && !file.tests.has_rewritten_test;
            file.is_excused =
                may_change.matches(&file.file.path) || (rules.allows_fewer && has_only_fewer);
        }
        let had_tests = owners_files.is_none_or(|files| {
            files.iter().any(|path| role_of(path) == FileRole::Test || path.ends_with(".rs"))
        });
        Ok(Self { changed, defining, renames, had_tests })
    }

    /// Whether the runner's name `printed` is that of a test which the agent has written.
    pub fn is_agents_test(&self, printed: &str) -> bool {
        let mut added = self.defining.iter().flat_map(|file| &file.tests.added);
        let has_moved =
            |name: &str| self.defining.iter().any(|file| file.tests.removed.contains(name));
        added.any(|name| is_named_in(name, printed) && !has_moved(name))
    }

    /// The files that [`put_back`](Self::put_back) changes or takes away.
    pub fn to_put_back(&self) -> Vec<&CheckFile> {
        // A new package among the tests is named by the workspace that it belongs to.
        let new_manifests = self.changed.iter().filter(|file| file.kind == ChangeKind::Added);
        let new_packages: Vec<&str> =
            new_manifests.filter_map(|file| file.path.strip_suffix("/Cargo.toml")).collect();
        // With no test of the owner's, a runner would have none left, and would fail for that.
        let is_needed = |path: &str| {
            !self.had_tests
                || conventions::is_listed_in_build(path)
                || new_packages.iter().any(|dir| Path::new(path).starts_with(dir))
        };
        let stays = |file: &CheckFile| {
            file.is_excused || (file.is_new_test() && is_needed(&file.file.path))
        };
        self.defining.iter().filter(|file| !stays(file)).collect()
    }

    /// Whether all that goes back is the source of tests, which has gained nothing but tests and cases.
    pub fn has_only_more_tests(&self) -> bool {
        let suppressions = |text: &str| SUPPRESSION.find_iter(text).count();
        let is_plain = |file: &&CheckFile| {
            (file.role == FileRole::Test && test_names(&file.now).next().is_some())
                && (file.is_added() || suppressions(&file.now) <= suppressions(&file.start))
        };
        self.defining.iter().all(|file| !file.tests.is_edited && !file.tests.has_loss())
            && self.to_put_back().iter().all(is_plain)
    }

    pub async fn put_back(
        &self,
        checkout: &Checkout,
        files: &[&CheckFile],
    ) -> Result<(), BoxError> {
        for CheckFile { file, role, merged, .. } in files {
            match (merged, file.kind) {
                (Some(text), _) => checkout.write(&file.path, StoredFile::new(&**text)).await?,
                (None, ChangeKind::Added) => checkout.remove(&file.path).await?,
                (None, _) => checkout.restore(&file.start, &file.path).await?,
            }
            if *role == FileRole::Test {
                checkout.edit(&file.path, |text| self.renames.apply(text)).await?;
            }
        }
        Ok(())
    }
}

pub(super) fn paths(files: &[&CheckFile]) -> String {
    text::list(files.iter().map(|file| &file.file.path))
}

/// Follows the checks' commands through the owner's scripts and tasks.
async fn follow_checks(
    inspection: &Inspection,
    version: &OwnersVersion,
    files: Option<&[String]>,
) -> Reached {
    let commands = checks(inspection.reports()).map(|check| check.command.clone());
    let item_checks = inspection.call().item_checks.keys().cloned();
    let mut reached =
        Reached::new(commands.chain(item_checks), files.unwrap_or_default(), shell::scripts);
    while let Some(path) = reached.next_file() {
        let text = match inspection.can(Capability::History) {
            true => inspection.read_at(version.snapshot(inspection), &path).await,
            false => inspection.read(&path).await,
        };
        reached.add_file(&path, text.ok().flatten().unwrap_or_default());
    }
    reached
}
