use std::sync::LazyLock;

use async_trait::async_trait;
use ralph_support::text;
use ralph_test_analysis::conventions::{self, FileRole};
use ralph_test_analysis::test_settings;
use regex::Regex;

use super::owners_version::{ChangedFile, OwnersVersion};
use crate::gate::by_check::checks;
use crate::gate::{Gate, Role, Verdict};
use crate::run::{ChangeKind, ReviewItem};
use crate::workspace::Capability;
use crate::{BoxError, Inspection, Phase};

static SUPPRESSION: LazyLock<Regex> = LazyLock::new(|| {
    text::pattern(
        r"(?x) \#!?\[(?:allow|expect)\( | \#\ ?(?:noqa|nosec|(?:type|pyright|ty):\ ?ignore|pylint:\ ?disable
        |(?:ruff|flake8):\ ?noqa|mypy:\ ?ignore|pragma:\ ?no\ cover|rubocop:disable|shellcheck\ disable)
        | (?://|/\*)\ ?(?:eslint-disable|@ts-(?:ignore|nocheck|expect-error)|biome-ignore|deno-lint-ignore
        |nolint|lint:ignore|NOLINT|(?:istanbul|c8|v8)\ ignore|@phpstan-ignore)
        | @Suppress(?:Warnings)?\( | \#pragma\ warning\ disable",
    )
});

/// A final gate that always passes, and [lists for review](Verdict::for_review) what the agent did
/// to the checks themselves: their configuration, new lint suppressions, and dependency manifests.
///
/// [`StartingTests`](super::StartingTests) lists the changes to tests.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ChangeReview;

impl ChangeReview {
    /// The gate.
    pub fn new() -> Self {
        Self
    }
}

#[async_trait]
impl Gate for ChangeReview {
    fn name(&self) -> &str {
        "change review"
    }

    fn role(&self) -> Role {
        Role::Final
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        let mut start: OwnersVersion = inspection.remembered().unwrap_or_default();
        if matches!(inspection.phase(), Phase::Baseline | Phase::Edited) {
            start.update(&inspection);
            return Ok(Verdict::pass().remember(start));
        }
        let mut configuration: Vec<String> = Vec::new();
        let mut suppressions: Vec<String> = Vec::new();
        let mut manifests: Vec<String> = Vec::new();
        for file in start.changed_files(&inspection).await? {
            if changes_configuration(&inspection, &file).await? {
                configuration.push(file.path.clone());
            }
            if changes_dependencies(&file) {
                manifests.push(file.path.clone());
            }
            if let count @ 1.. = new_suppressions(&inspection, &file).await? {
                suppressions.push(format!("{} ({count})", file.path));
            }
        }
        let mut verdict = Verdict::pass();
        for (kind, lead, files) in [
            (ReviewItem::CHECK_CONFIGURATION, "Check configuration changed", configuration),
            (ReviewItem::LINT_SUPPRESSION, "New lint suppressions", suppressions),
            (ReviewItem::DEPENDENCIES, "Dependency manifests changed", manifests),
        ] {
            if !files.is_empty() {
                verdict = verdict.for_review(kind, format!("{lead}: {}", text::list(files)));
            }
        }
        Ok(verdict)
    }
}

async fn changes_configuration(
    inspection: &Inspection,
    file: &ChangedFile,
) -> Result<bool, BoxError> {
    match conventions::role(&file.path) {
        FileRole::TestConfiguration | FileRole::CheckConfiguration => Ok(true),
        FileRole::Manifest => {
            let (start, now) =
                (file.text_at_start(inspection).await?, file.text_now(inspection).await);
            let commands: Vec<&str> =
                checks(inspection.reports()).map(|check| &*check.name).collect();
            Ok(test_settings::put_back(&file.path, &start, &now, &commands.join(" ")).is_some()
                || test_settings::have_other_checks_changed(&file.path, &start, &now))
        }
        FileRole::Test | FileRole::Source => Ok(false),
    }
}

/// A first build writes a lock file, so only a change to an existing one is of interest.
fn changes_dependencies(file: &ChangedFile) -> bool {
    if ralph_support::paths::is_lock_file(&file.path) {
        return file.kind != ChangeKind::Added;
    }
    conventions::role(&file.path) == FileRole::Manifest
        && conventions::declares_dependencies(&file.path)
}

async fn new_suppressions(inspection: &Inspection, file: &ChangedFile) -> Result<usize, BoxError> {
    if [".md", ".rst", ".txt"].iter().any(|ending| file.path.ends_with(ending)) {
        return Ok(0);
    }
    let now = SUPPRESSION.find_iter(&file.text_now(inspection).await).count();
    // Outside git, the earlier text of a file is unknown.
    let is_comparable = file.kind == ChangeKind::Added || inspection.can(Capability::History);
    if now == 0 || !is_comparable {
        return Ok(0);
    }
    Ok(now.saturating_sub(SUPPRESSION.find_iter(&file.text_at_start(inspection).await?).count()))
}
