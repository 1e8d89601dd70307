//! Compares the agent's tests and test configuration with the owner's.

use std::collections::{BTreeMap, HashSet};

use ralph_support::paths::{self, Globs};
use ralph_support::text;
use ralph_test_analysis::conventions::{self, FileRole};
use ralph_test_analysis::renames::{Renames, WORD};
use ralph_test_analysis::test_changes::{Fate, TestChange, TestChanges, Versions};
use ralph_test_analysis::{source_tests, test_settings};

use crate::gate::by_check::checks;
use crate::gate::{Checkout, Verdict};
use crate::run::{ChangeKind, ReviewItem};
use crate::verify::owners_version::ChangedFile;
use crate::{BoxError, Inspection};

/// How many changed source files are searched for renamed functions.
const MOST_SOURCES: usize = 2000;

/// A changed file with both of its texts.
struct Loaded {
    file: ChangedFile,
    role: FileRole,
    start: String,
    now: String,
}

impl Loaded {
    fn versions(&self) -> Versions<'_> {
        Versions { path: &self.file.path, start: &self.start, now: &self.now }
    }

    /// Rust keeps tests beside the code, where they cannot be put back.
    fn has_inline_tests(&self) -> bool {
        self.role == FileRole::Source && self.file.path.ends_with(".rs")
    }

    /// Whether a helper or a constant in a Rust file's test module was changed.
    fn has_changed_inline_helpers(&self) -> bool {
        let start = self.start.rsplit_once("#[cfg(test)]").unwrap_or_default().1;
        let is_module = start.lines().nth(1).is_some_and(|line| line.contains("mod "));
        self.has_inline_tests()
            && is_module
            && !TestChanges::between(&[Versions { start, ..self.versions() }])
                .other_files
                .is_empty()
    }
}

pub(in crate::verify) struct Comparison {
    files: Vec<Loaded>,
    may_change: Globs,
    pub(super) renames: Renames,
    /// The checks' command lines.
    commands: String,
}

impl Comparison {
    pub async fn load(
        inspection: &Inspection,
        changed: Vec<ChangedFile>,
        more_tests: &Globs,
        may_change: Globs,
    ) -> Result<Self, BoxError> {
        let role_of = |file: &ChangedFile| match conventions::role(&file.path) {
            FileRole::Source | FileRole::CheckConfiguration if more_tests.matches(&file.path) => {
                FileRole::Test
            }
            role => role,
        };
        let has_edited_tests = changed
            .iter()
            .any(|file| role_of(file) == FileRole::Test && file.kind != ChangeKind::Added);
        let mut files: Vec<Loaded> = Vec::new();
        for file in changed {
            let mut role = role_of(&file);
            let is_vite = paths::file_name(&file.path).starts_with("vite.config.");
            let is_script = file.path.ends_with(".sh");
            let is_needed = match role {
                FileRole::CheckConfiguration => is_vite,
                FileRole::Source => {
                    is_script
                        || file.path.ends_with(".rs")
                        || (has_edited_tests && files.len() < MOST_SOURCES)
                }
                _ => true,
            };
            if !is_needed {
                continue;
            }
            let (start, now) =
                (file.text_at_start(inspection).await?, file.text_now(inspection).await);
            // Vitest reads its settings from Vite's.
            if is_vite && (start.contains("test:") || now.contains("test:")) {
                role = FileRole::TestConfiguration;
            }
            if is_script && role == FileRole::Source && conventions::starts_test_runner(&start) {
                role = FileRole::TestConfiguration;
            }
            // A check's own script changes only if the owner has unpinned it, as the work.
            let is_unpinned = file.kind == ChangeKind::Modified && inspection.is_input(&file.path);
            if !(role == FileRole::TestConfiguration && is_unpinned) {
                files.push(Loaded { file, role, start, now });
            }
        }
        let of_kind = |wanted: fn(&Loaded) -> bool| -> Vec<Versions<'_>> {
            files.iter().filter(|file| wanted(file)).map(Loaded::versions).collect()
        };
        let renames = Renames::find(
            &of_kind(|file| file.role == FileRole::Source),
            &of_kind(|file| file.role == FileRole::Test || file.has_inline_tests()),
        );
        let commands: Vec<&str> = checks(inspection.reports()).map(|check| &*check.name).collect();
        Ok(Self { files, may_change, renames, commands: commands.join(" ") })
    }

    fn changes_in(&self, wanted: impl Fn(&Loaded) -> bool) -> TestChanges {
        let files: Vec<&Loaded> = self.files.iter().filter(|file| wanted(file)).collect();
        let renamed: Vec<String> =
            files.iter().map(|file| self.renames.apply(&file.start)).collect();
        let versions =
            files.iter().zip(&renamed).map(|(file, start)| Versions { start, ..file.versions() });
        let mut changes = TestChanges::between(&versions.collect::<Vec<_>>());
        // Outside its tests, a source file holds the work itself.
        changes.other_files.retain(|path| {
            files.iter().any(|file| file.file.path == *path && file.role == FileRole::Test)
        });
        changes
    }

    fn is_owed(&self, file: &Loaded) -> bool {
        !self.may_change.matches(&file.file.path)
    }

    /// What became of the tests that are put back.
    pub fn changes_in_test_files(&self) -> TestChanges {
        self.changes_in(|file| file.role == FileRole::Test && self.is_owed(file))
    }

    /// What became of the tests that cannot be put back. One may have moved into a test file.
    pub fn changes_in_source_files(&self) -> Vec<TestChange> {
        let changes =
            self.changes_in(|file| file.has_inline_tests() || file.role == FileRole::Test);
        let is_inline = |change: &TestChange| {
            let mut files = self.files.iter().filter(|file| file.file.path == change.path);
            files.any(|file| file.has_inline_tests() && self.is_owed(file))
        };
        changes.tests.into_iter().filter(is_inline).collect()
    }

    /// A new import that may give a name in a starting test another meaning, from outside the code
    /// that the agent changed. `from operator import add` makes a test of `add` pass.
    pub fn foreign_import(&self) -> Option<String> {
        const KEYWORDS: &[&str] = &["import", "from", "as", "use", "using", "require", "const"];
        let words = |text| WORD.find_iter(text).map(|word| word.as_str());
        let sources = self.files.iter().filter(|file| file.role == FileRole::Source);
        let own: HashSet<&str> =
            sources.flat_map(|file| words(&file.file.path).chain(words(&file.now))).collect();
        let tests = self.files.iter().filter(|file| file.role == FileRole::Test);
        tests.filter(|file| self.is_owed(file) && !file.start.is_empty()).find_map(|file| {
            let used: HashSet<&str> = words(&file.start).collect();
            source_tests::parse(&file.now).imports.into_iter().find(|line| {
                let names = WORD.find_iter(line).map(|word| word.as_str());
                let (old, new): (Vec<&str>, Vec<&str>) = names
                    .filter(|name| !KEYWORDS.contains(name))
                    .partition(|name| used.contains(name));
                let binds_unseen_names =
                    line.contains('*') || line.starts_with('}') || line.ends_with('(');
                (binds_unseen_names || !old.is_empty())
                    && new.iter().any(|name| !own.contains(name))
            })
        })
    }

    pub fn has_changed_rust(&self) -> bool {
        self.files.iter().any(Loaded::has_inline_tests)
    }

    pub fn has_excused_changes(&self) -> bool {
        self.files.iter().any(|file| !self.is_owed(file))
    }

    /// The files to put back or to take away.
    fn to_restore(&self) -> impl Iterator<Item = &Loaded> {
        // A new package among the tests is named by the workspace that it belongs to.
        let new_packages: Vec<&str> = (self.files.iter())
            .filter(|file| file.role == FileRole::Manifest && file.file.kind == ChangeKind::Added)
            .filter_map(|file| file.file.path.strip_suffix("Cargo.toml"))
            .filter(|dir| !dir.is_empty())
            .collect();
        self.files.iter().filter(move |file| {
            let path = &file.file.path;
            let is_needed_by_build = file.file.kind == ChangeKind::Added
                && (conventions::is_listed_in_build(path)
                    || new_packages.iter().any(|dir| path.starts_with(dir)));
            matches!(file.role, FileRole::Test | FileRole::TestConfiguration)
                && self.is_owed(file)
                && !is_needed_by_build
        })
    }

    /// Each manifest whose test settings have changed, with the text that has the starting ones.
    fn manifests_to_edit(&self) -> impl Iterator<Item = (&Loaded, String)> {
        let manifests = self.files.iter().filter(|file| file.role == FileRole::Manifest);
        manifests.filter(|file| self.is_owed(file)).filter_map(|file| {
            // A new package has no starting settings to go back to, unless it only holds settings.
            let is_new_package = file.file.kind == ChangeKind::Added
                && !conventions::may_only_hold_settings(&file.file.path);
            if is_new_package || file.file.kind == ChangeKind::Deleted {
                return None;
            }
            let text =
                test_settings::put_back(&file.file.path, &file.start, &file.now, &self.commands)?;
            Some((file, text))
        })
    }

    /// Whether the checks would run anything else with the starting tests.
    pub fn needs_rerun(&self) -> bool {
        self.to_restore().next().is_some() || self.manifests_to_edit().next().is_some()
    }

    /// The files through which the agent may have changed what the starting tests do. Removed ones are
    /// left out if `may_remove`.
    pub fn edited_test_files(&self, may_remove: bool) -> Vec<&str> {
        let is_edit = |file: &&Loaded| match file.file.kind {
            ChangeKind::Added => file.role == FileRole::TestConfiguration,
            ChangeKind::Deleted => !may_remove,
            _ => true,
        };
        let inline = self.files.iter().filter(|file| {
            file.has_inline_tests() && self.is_owed(file) && file.now.contains("#[cfg(test)]")
        });
        let manifests = self.manifests_to_edit().map(|(manifest, _)| manifest);
        let edited = self.to_restore().chain(inline).filter(is_edit).chain(manifests);
        edited.map(|file| file.file.path.as_str()).collect()
    }

    /// Whether more was done than to add files.
    pub fn has_edited_files(&self) -> bool {
        self.to_restore().any(|file| file.file.kind != ChangeKind::Added)
            || self.manifests_to_edit().next().is_some()
    }

    pub async fn put_back(&self, checkout: &Checkout) -> Result<(), BoxError> {
        for Loaded { file, .. } in self.to_restore() {
            checkout.restore(&file.start, &file.path).await?;
            if !self.renames.is_empty() {
                checkout.edit(&file.path, |text| self.renames.apply(text)).await?;
            }
        }
        for (manifest, text) in self.manifests_to_edit() {
            checkout.edit(&manifest.file.path, |_| text).await?;
        }
        Ok(())
    }

    /// The files that [`put_back`](Self::put_back) changes.
    pub fn paths_to_put_back(&self) -> Vec<&str> {
        let manifests = self.manifests_to_edit().map(|(manifest, _)| manifest);
        self.to_restore().chain(manifests).map(|file| file.file.path.as_str()).collect()
    }

    /// Lists every test that is no longer as it was. New tests are no cause for a look.
    pub fn list_for_review(&self, mut verdict: Verdict) -> Verdict {
        let changes =
            self.changes_in(|file| file.role == FileRole::Test || file.has_inline_tests());
        let mut changed = describe(changes.tests.iter().filter(|change| !change.is_gone()));
        let mut removed = describe(changes.gone());
        for Loaded { file, start, .. } in
            self.files.iter().filter(|file| file.role == FileRole::Test)
        {
            // The tests of a file that is not text, or that lies outside git, cannot be read.
            let is_unread = start.is_empty() && file.kind != ChangeKind::Added;
            let is_listed = changes.tests.iter().any(|change| change.path == file.path);
            if is_listed || !(is_unread || changes.other_files.contains(&file.path)) {
                continue;
            }
            match file.kind {
                ChangeKind::Deleted => removed.push(file.path.clone()),
                _ => changed.push(file.path.clone()),
            }
        }
        let helpers = self.files.iter().filter(|file| file.has_changed_inline_helpers());
        changed.extend(helpers.map(|file| format!("{} (helpers)", file.file.path)));
        for (kind, lead, files) in [
            (ReviewItem::TESTS_REMOVED, "Tests removed or skipped", removed),
            (ReviewItem::TESTS_CHANGED, "Tests changed", changed),
        ] {
            if !files.is_empty() {
                verdict = verdict.for_review(kind, format!("{lead}: {}", text::list(files)));
            }
        }
        verdict
    }
}

/// Such as `tests/test_cart.py (test_total, test_empty renamed)`, for each file.
fn describe<'a>(changes: impl Iterator<Item = &'a TestChange>) -> Vec<String> {
    let mut by_file: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for TestChange { path, name, fate } in changes {
        let how = match fate {
            Fate::Renamed => " renamed",
            Fate::Extended => " extended",
            Fate::Skipped => " skipped",
            Fate::Changed | Fate::Removed => "",
        };
        by_file.entry(path).or_default().push(format!("{name:.100}{how}"));
    }
    by_file.into_iter().map(|(path, names)| format!("{path} ({})", text::list(names))).collect()
}
