mod comparison;

use std::time::Duration;

use async_trait::async_trait;
use ralph_support::paths::Globs;
use ralph_support::text;
use ralph_test_analysis::conventions::{self, FileRole};
use ralph_test_analysis::test_changes::{Fate, TestChange, is_named_in};
use serde::{Deserialize, Serialize};

pub(super) use self::comparison::Comparison;
use super::owners_version::OwnersVersion;
use super::rerun::{AtStart, Meaning, Rerun};
use super::{executed, is_already_unverified};
use crate::agent::Preflight;
use crate::gate::by_check::{ByCheck, checks};
use crate::gate::{Gate, Role, STARTING_TESTS, Verdict};
use crate::results::TestStatus;
use crate::run::{GateReport, ReviewItem};
use crate::workspace::{Author, Capability, Dependencies};
use crate::{BoxError, Inspection, Phase, Remedy};

/// A final gate that runs the owner's tests and test configuration against the agent's code.
///
/// If either was changed, it puts the starting versions over a [checkout](Inspection::checkout),
/// takes the new ones away, and runs the checks. Functions that the agent renamed get their new names.
///
/// | With the starting tests | Result |
/// |---|---|
/// | All run and pass | Verified |
/// | One that had passed fails or no longer loads, and the agent's version keeps it | Verified, and listed for review |
/// | One fails that had failed, is not known to have passed, or was removed or skipped | Not verified |
/// | Fewer run | Not verified |
///
/// Tests are found by each ecosystem's names for them. Those within Rust source files cannot be put
/// back, and are compared as text. Where the workspace cannot put them back, as outside git, work that
/// edits one of those files is not verified. "The start" is the owner's version of each file: the first, an initializer's, or the one
/// that they wrote while the run was stopped.
#[derive(Debug, Clone, Default)]
pub struct StartingTests {
    more_tests: Vec<String>,
    may_change: Vec<String>,
    allow_fewer: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Memory {
    start: OwnersVersion,
    checks: ByCheck<AtStart>,
}

/// What a run of the starting tests has shown, when it gives no reason to object.
#[derive(Default)]
struct Shown {
    /// What the owner should look at.
    on_purpose: Vec<String>,
    executed: Option<u64>,
}

/// A reason not to verify, and the output that shows it.
struct Objection(String, String);

fn is_test(path: &str, more_tests: &Globs) -> bool {
    conventions::role(path) == FileRole::Test || more_tests.matches(path)
}

impl StartingTests {
    /// The gate.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also takes what `glob` matches for tests.
    #[must_use]
    pub fn tests(mut self, glob: impl Into<String>) -> Self {
        self.more_tests.push(glob.into());
        self
    }

    /// Lets the agent's version of what `glob` matches decide. Its changes are still listed.
    #[must_use]
    pub fn may_change(mut self, glob: impl Into<String>) -> Self {
        self.may_change.push(glob.into());
        self
    }

    /// Lets the agent remove and skip tests. They are still listed.
    #[must_use]
    pub fn allow_fewer(self) -> Self {
        Self { allow_fewer: true, ..self }
    }

    /// What is known of the start. A run that had begun before this gate was added has its baseline.
    fn recall(inspection: &Inspection) -> Memory {
        if inspection.phase() == Phase::Baseline {
            return Memory::default();
        }
        let mut memory = inspection.remembered().unwrap_or_else(|| {
            let mut memory = Memory::default();
            for check in
                inspection.state().baseline().into_iter().flat_map(|found| checks(&found.gates))
            {
                memory.checks.get_or_insert_with(check, || AtStart::of(check));
            }
            memory
        });
        if inspection.phase() != Phase::Stopping
            && let Some(changed_check) = memory.checks.follow_renames(inspection.reports())
        {
            changed_check.executed = None;
        }
        memory
    }

    fn take_baseline(
        &self,
        inspection: &Inspection,
        mut memory: Memory,
    ) -> Result<Memory, BoxError> {
        let more_tests = Globs::new(&self.more_tests)?;
        memory.start.update(inspection);
        let has_owner_edited_tests = inspection.author() == Author::User
            && inspection.diff().changes.iter().any(|change| {
                is_test(&change.path, &more_tests)
                    || change.path.ends_with(".rs")
                    || conventions::role(&change.path) == FileRole::TestConfiguration
            });
        for check in checks(inspection.reports()) {
            let at_start = memory.checks.get_or_insert_with(check, || AtStart::of(check));
            if has_owner_edited_tests {
                at_start.add_owners_edit(check);
            }
        }
        Ok(memory)
    }

    async fn had_tests(&self, inspection: &Inspection, memory: &Memory) -> Result<bool, BoxError> {
        let Some(files) = inspection.files_at(memory.start.snapshot(inspection)).await? else {
            return Ok(false);
        };
        let mut known = checks(inspection.reports()).filter_map(|check| memory.checks.get(check));
        let more_tests = Globs::new(&self.more_tests)?;
        Ok(known.any(|at_start| at_start.executed > Some(0) || !at_start.result.failing.is_empty())
            || files.iter().any(|path| is_test(path, &more_tests)))
    }

    /// Tests within source files cannot be run as they were, so one that had failed must be the same.
    fn compare_inline_tests(
        &self,
        check: &GateReport,
        at_start: &AtStart,
        changes: &[TestChange],
    ) -> Option<String> {
        for change in changes {
            let had_failed = at_start.load_failed
                || at_start.result.failing.iter().any(|name| is_named_in(&change.name, name));
            let what = match change.fate {
                Fate::Changed => "changed",
                Fate::Removed | Fate::Skipped if !self.allow_fewer => "removed or skipped",
                _ => continue,
            };
            if had_failed {
                let TestChange { name, path, .. } = change;
                return Some(format!(
                    "`{name}` in {path} did not pass at the start, and was {what}."
                ));
            }
        }
        // Its whole module may have been switched off. Cargo names each test that passes.
        let names = &check.results.as_ref()?.names;
        let passed = || names.iter().filter(|(_, status)| **status == TestStatus::Passed);
        passed().next()?;
        let still_runs = |failed: &&String| {
            let own_name = failed.rsplit([' ', ':']).next().unwrap_or(failed);
            let is_function =
                own_name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
            !is_function
                || passed().any(|(name, _)| is_named_in(own_name, name))
                || changes.iter().any(|change| change.name == own_name)
        };
        let missing = at_start.result.failing.iter().find(|failed| !still_runs(failed))?;
        let is_owed = !self.allow_fewer && self.may_change.is_empty() && !at_start.load_failed;
        is_owed.then(|| format!("`{missing}` failed at the start, and no longer runs."))
    }

    async fn verify(
        &self,
        inspection: &Inspection,
        memory: &Memory,
        comparison: &Comparison,
    ) -> Result<Result<Shown, Objection>, BoxError> {
        let mut reruns: Vec<GateReport> = Vec::new();
        if comparison.needs_rerun() {
            let checkout =
                inspection.checkout().await?.ok_or("the workspace cannot make a checkout")?;
            if let Dependencies::Failed(why) = checkout.dependencies() {
                return Err(why.as_str().into());
            }
            comparison.put_back(&checkout).await?;
            reruns = checkout.run_checks().await;
        }
        let (changes, inline) =
            (comparison.changes_in_test_files(), comparison.changes_in_source_files());
        let foreign_import = comparison.foreign_import();
        let mut on_purpose: Vec<String> = Vec::new();
        for check in checks(inspection.reports()) {
            let mut at_start = memory.checks.get(check).cloned().unwrap_or_default();
            // The name of a test may be, or may hold, that of a function which was renamed.
            let old_names = std::mem::take(&mut at_start.result.failing);
            at_start.result.failing =
                old_names.iter().map(|name| comparison.renames.apply(name)).collect();
            let rerun = reruns.iter().find(|rerun| rerun.name == check.name);
            if comparison.has_changed_rust()
                && let Some(why) =
                    self.compare_inline_tests(rerun.unwrap_or(check), &at_start, &inline)
            {
                return Ok(Err(Objection(why, String::new())));
            }
            at_start.result.failing.extend(old_names);
            let Some(rerun) = rerun else { continue };
            let is_unrecognised = check.tests.is_none() && rerun.results.is_none();
            // A number such as coverage may well depend on the new tests.
            if check.metric.is_some()
                || (is_unrecognised && conventions::runs_no_tests(&check.name))
            {
                continue;
            }
            let facts = Rerun {
                at_start: &at_start,
                with_agents_tests: check,
                with_starting_tests: rerun,
                changes: &changes,
                foreign_import: foreign_import.as_deref(),
                has_edited_files: comparison.has_edited_files(),
                may_remove: self.allow_fewer,
                may_run_fewer: self.allow_fewer || comparison.has_excused_changes(),
            };
            match facts.meaning() {
                Meaning::Verified => {}
                Meaning::ChangedOnPurpose(text) => on_purpose.push(text),
                Meaning::NotVerified(why) => {
                    return Ok(Err(Objection(why, rerun.evidence.clone())));
                }
            }
        }
        Ok(Ok(Shown { on_purpose, executed: executed(&reruns) }))
    }
}

#[async_trait]
impl Gate for StartingTests {
    fn name(&self) -> &str {
        STARTING_TESTS
    }

    fn role(&self) -> Role {
        Role::Final
    }

    /// Each check has a limit of its own.
    fn timeout(&self) -> Option<Duration> {
        Some(Duration::MAX)
    }

    async fn preflight(&self, _: &Preflight) -> Result<Vec<String>, BoxError> {
        Globs::new(self.more_tests.iter().chain(&self.may_change))?;
        Ok(Vec::new())
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        let memory = Self::recall(&inspection);
        if matches!(inspection.phase(), Phase::Baseline | Phase::Edited) {
            return Ok(Verdict::pass().remember(self.take_baseline(&inspection, memory)?));
        }
        let changed = memory.start.changed_files(&inspection).await?;
        let (more_tests, may_change) =
            (Globs::new(&self.more_tests)?, Globs::new(&self.may_change)?);
        let comparison = Comparison::load(&inspection, changed, &more_tests, may_change).await?;
        let is_completing =
            inspection.phase() == Phase::Completing && !is_already_unverified(&inspection);
        let edited = comparison.edited_test_files(self.allow_fewer);
        if is_completing && !inspection.can(Capability::History) && !edited.is_empty() {
            let verdict = Verdict::unverified(format!(
                "The starting tests could not be run, since the workspace keeps no earlier version of {}.\n\
            Put those files back as they were, and add tests in new files.",
                text::list(edited)
            ));
            let note = format!("Work in a git repository, or {}.", Remedy::AllowTestChanges);
            return Ok(comparison.list_for_review(verdict.note(note)));
        }
        let is_due = is_completing
            && (comparison.needs_rerun() || comparison.has_changed_rust())
            && self.had_tests(&inspection, &memory).await?;
        if !is_due {
            return Ok(comparison.list_for_review(Verdict::pass()));
        }
        let files = match comparison.paths_to_put_back() {
            paths if paths.is_empty() => String::new(),
            paths => format!(" These files were put back or taken away: {}.", text::list(paths)),
        };
        let verdict = match self.verify(&inspection, &memory, &comparison).await {
            Ok(Ok(shown)) if shown.on_purpose.is_empty() && comparison.needs_rerun() => {
                Verdict::pass().with_evidence("The starting tests pass.").with_tests(shown.executed)
            }
            Ok(Ok(Shown { on_purpose, .. })) => {
                let mut verdict = Verdict::pass();
                for text in on_purpose {
                    verdict = verdict.for_review(ReviewItem::TESTS_CHANGED, text);
                }
                verdict
            }
            Ok(Err(Objection(why, output))) => Verdict::unverified(format!(
                "{why}\nThe tests and their configuration as they were at the start decide whether \
                 the work is verified. Put them back, and make the code pass them.{files}\n\n{output}"
            ))
            .note(format!(
                "If the task is to change those tests, {} or {}.",
                Remedy::AllowTestChanges,
                Remedy::AllowFewerTests
            )),
            Err(error) => {
                Verdict::unverified(format!("The starting tests could not be run: {error}"))
            }
        };
        Ok(comparison.list_for_review(verdict))
    }
}
