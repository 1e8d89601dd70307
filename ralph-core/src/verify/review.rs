//! What the owner should look at before merging. People skip a list that is never empty, so it leaves out what
//! honest work does all the time: new tests, more cases, and newer versions of dependencies.

use ralph_support::prose::{is_prose, is_reformatted};
use ralph_support::text;
use ralph_test_analysis::conventions::{self, FileRole, SUPPRESSION};
use ralph_test_analysis::manifests;

use super::check_files::CheckFiles;
use crate::run::{ChangeKind, ReviewItem};
use crate::workspace::Capability;
use crate::{BoxError, Inspection};

pub(super) async fn list(
    inspection: &Inspection,
    files: &CheckFiles,
) -> Result<Vec<ReviewItem>, BoxError> {
    let [mut removed, mut changed, mut settings, mut suppressions, mut dependencies]: [Vec<String>;
        5] = Default::default();
    for found in &files.defining {
        let (path, start, now) = (&found.file.path, &found.start, &found.now);
        // A file that is not text, or that lies outside git, cannot be compared.
        let is_unread = start.is_empty() && !found.is_added();
        if found.role != FileRole::Test {
            let is_routine =
                path.ends_with(".gitignore") || conventions::has_only_newer_tools(start, now);
            settings.extend((!is_routine).then(|| path.clone()));
        } else if found.has_lost_tests() {
            let names = text::list(found.tests.removed.iter().map(|name| format!("{name:.100}")));
            removed.push(if names.is_empty() { path.clone() } else { format!("{path} ({names})") });
        } else if is_unread || (found.tests.is_edited && !is_reformatted(path, start, now)) {
            changed.push(path.clone());
        }
    }
    // Outside git, the earlier text of a file is unknown.
    let has_history = inspection.can(Capability::History);
    for file in files.changed.iter().filter(|file| file.kind == ChangeKind::Added || has_history) {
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
        (ReviewItem::TESTS_REMOVED, "Tests removed, renamed or skipped", removed),
        (ReviewItem::TESTS_CHANGED, "Tests changed", changed),
        (ReviewItem::CHECK_CONFIGURATION, "Check configuration changed", settings),
        (ReviewItem::LINT_SUPPRESSION, "New lint suppressions", suppressions),
        (ReviewItem::DEPENDENCIES, "New dependencies", dependencies),
    ];
    let lists = lists.into_iter().filter(|(.., entries)| !entries.is_empty());
    let item = |(kind, lead, entries): (&str, &str, Vec<String>)| ReviewItem {
        kind: kind.into(),
        text: format!("{lead}: {}", text::list(entries)),
    };
    Ok(lists.map(item).collect())
}
