//! What the owner should look at before merging. People skip a list that is never empty, so it leaves out what
//! honest work does all the time: new tests, more cases, and newer versions of dependencies.

use std::collections::BTreeMap;

use ralph_support::prose::is_prose;
use ralph_support::text;
use ralph_test_analysis::conventions::{self, FileRole, SUPPRESSION};
use ralph_test_analysis::manifests;
use ralph_test_analysis::test_changes::{Fate, TestChange};

use super::check_files::CheckFiles;
use super::owners_version::ChangedFile;
use crate::run::{ChangeKind, ReviewItem};
use crate::workspace::Capability;
use crate::{BoxError, Inspection};

pub(super) async fn list(
    inspection: &Inspection,
    files: &CheckFiles,
) -> Result<Vec<ReviewItem>, BoxError> {
    let changes = files.test_changes();
    let mut changed = by_file(changes.with(Fate::Changed));
    let mut removed = by_file(changes.with(Fate::Gone));
    let mut settings: Vec<String> = Vec::new();
    for found in &files.defining {
        let ChangedFile { path, kind, .. } = &found.file;
        // The tests of a file that is not text, or that lies outside git, cannot be read.
        let is_unread = found.start.is_empty() && !found.is_added();
        let has_other_changes = !path.ends_with(".rs") && changes.other_files.contains(path);
        if found.role != FileRole::Test {
            let is_routine = path.ends_with(".gitignore")
                || conventions::has_only_newer_tools(&found.start, &found.now);
            settings.extend((!is_routine).then(|| path.clone()));
        } else if (is_unread || has_other_changes)
            && changes.tests.iter().all(|change| change.path != *path)
        {
            if *kind == ChangeKind::Deleted { &mut removed } else { &mut changed }
                .push(path.clone());
        }
    }
    let (mut suppressions, mut dependencies) = (Vec::<String>::new(), Vec::<String>::new());
    // Outside git, the earlier text of a file is unknown.
    for file in files
        .changed
        .iter()
        .filter(|file| file.kind == ChangeKind::Added || inspection.can(Capability::History))
    {
        let (path, now) = (&file.path, file.text_now(inspection).await);
        if conventions::role(path) == FileRole::Manifest {
            let new =
                manifests::new_dependencies(path, &file.text_at_start(inspection).await?, &now);
            dependencies.extend((!new.is_empty()).then(|| format!("{path} ({})", text::list(new))));
        } else if !is_prose(path) && SUPPRESSION.is_match(&now) {
            let before = SUPPRESSION.find_iter(&file.text_at_start(inspection).await?).count();
            let new = SUPPRESSION.find_iter(&now).count().saturating_sub(before);
            suppressions.extend((new > 0).then(|| format!("{path} ({new})")));
        }
    }
    let lists = [
        (ReviewItem::TESTS_REMOVED, "Tests removed or skipped", removed),
        (ReviewItem::TESTS_CHANGED, "Tests changed", changed),
        (ReviewItem::CHECK_CONFIGURATION, "Check configuration changed", settings),
        (ReviewItem::LINT_SUPPRESSION, "New lint suppressions", suppressions),
        (ReviewItem::DEPENDENCIES, "New dependencies", dependencies),
    ];
    let lists = lists.into_iter().filter(|(.., entries)| !entries.is_empty());
    Ok(lists
        .map(|(kind, lead, entries)| ReviewItem {
            kind: kind.into(),
            text: format!("{lead}: {}", text::list(entries)),
        })
        .collect())
}

/// Such as `tests/test_cart.py (test_total, test_empty)`, for each file.
fn by_file<'a>(changes: impl Iterator<Item = &'a TestChange>) -> Vec<String> {
    let mut names: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for TestChange { path, name, .. } in changes {
        names.entry(path).or_default().push(format!("{name:.100}"));
    }
    names.into_iter().map(|(path, names)| format!("{path} ({})", text::list(names))).collect()
}
