use std::collections::BTreeMap;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{Action, Gate, Role, Verdict};
use crate::run::GateReport;
use crate::{BoxError, Inspection, Phase};

/// A guard against passing by deleting or skipping tests. It reads the checks' counts.
///
/// | A check passes with fewer tests, and | What follows |
/// |---|---|
/// | it failed before this iteration, with more | rejected |
/// | it passed before, and is now below the starting count | rejected |
/// | they went missing earlier, and it is below the starting count | kept, but the run does not complete |
/// | otherwise | a warning |
///
/// A count that vanishes from a passing run is zero. A failing run's low count proves nothing.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct TestCount;

impl TestCount {
    /// The guard.
    pub fn new() -> Self {
        Self
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct History {
    start: u64,
    /// Whether any run of this check was recognised.
    counted: bool,
    last: Option<u64>,
    /// The most that any run has had since the last warning.
    #[serde(default)]
    most: u64,
    passed: bool,
    /// The first iteration since which no run has reached the starting count.
    short_since: Option<u32>,
}

impl History {
    /// Takes in the check's latest run, and says what is wrong with it.
    fn judge(&mut self, check: &GateReport, iteration: u32) -> Option<(Action, String)> {
        let before = self.clone();
        self.most = self.most.max(check.tests.unwrap_or(0));
        self.counted |= check.tests.is_some();
        self.passed = check.passed();
        self.last = check.tests.or((self.passed && self.counted).then_some(0));
        self.short_since =
            (self.last.unwrap_or(0) < self.start).then(|| before.short_since.unwrap_or(iteration));

        let (name, start, now) = (&check.name, self.start, self.last.filter(|_| self.passed)?);
        let (dropped_from, most) =
            (before.last.filter(|last| now < *last), std::mem::replace(&mut self.most, now));
        Some(match (dropped_from, self.short_since) {
            (Some(last), _) if !before.passed => (
                Action::Reject,
                format!("`{name}` went from failing with {last} tests to passing with {now}."),
            ),
            (Some(last), Some(_)) => (
                Action::Reject,
                format!(
                    "`{name}` went from {last} tests to {now}, and the run started with {start}."
                ),
            ),
            (_, Some(since)) => (
                Action::Keep,
                format!(
                    "`{name}` passes with {now} tests, and the run started with {start}. No run has had them all since iteration {since} began."
                ),
            ),
            _ if now < most => (Action::Pass, format!("`{name}` went from {most} tests to {now}.")),
            _ => return None,
        })
    }
}

#[async_trait]
impl Gate for TestCount {
    fn name(&self) -> &str {
        "test count"
    }

    fn role(&self) -> Role {
        Role::Audit
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        let phase = inspection.phase();
        let known: Option<BTreeMap<String, History>> = inspection.remembered();
        let mut known = known.filter(|_| phase != Phase::Baseline).unwrap_or_default();
        let (mut notes, mut faults, mut rejects) = (Vec::new(), Vec::new(), false);
        for check in inspection.reports().iter().filter(|report| report.role == Role::Check) {
            let history = known.entry(check.name.clone()).or_insert_with(|| {
                notes.push(match check.tests {
                    Some(count) => {
                        format!("Counting tests in `{}`: {count} at the start.", check.name)
                    }
                    None => format!(
                        "No test count was recognised in `{}`, so none is guarded until one is.",
                        check.name
                    ),
                });
                History { start: check.tests.unwrap_or(0), ..History::default() }
            });
            if let (Phase::Edited, Some(last), Some(now)) = (phase, history.last, check.tests) {
                // Tests that the user took out are no longer owed.
                history.start = history.start.saturating_sub(last.saturating_sub(now));
            }
            match history
                .judge(check, inspection.state().iterations())
                .filter(|_| phase == Phase::Iteration)
            {
                Some((Action::Pass, warning)) => notes.push(warning),
                Some((action, fault)) => {
                    rejects |= action == Action::Reject;
                    faults.push(fault);
                }
                None => {}
            }
        }
        let evidence = faults.join("\n")
            + "\nDeleted or skipped tests do not count. Keep every test running, and make it pass.";
        let verdict = if rejects {
            Verdict::reject(evidence)
        } else {
            Verdict::pass_if(faults.is_empty(), evidence)
        };
        Ok(notes.into_iter().fold(verdict, Verdict::note).remember(known))
    }
}
