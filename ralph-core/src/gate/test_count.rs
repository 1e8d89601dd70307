use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::by_check::{ByCheck, checks};
use super::{Action, Gate, Role, Verdict};
use crate::run::GateReport;
use crate::workspace::Capability;
use crate::{BoxError, Inspection, Phase, Remedy};

/// A guard against passing by deleting or skipping tests. It reads the checks' counts.
///
/// It rejects the first iteration that takes a failing check to passing with fewer tests than at the start. Any
/// other loss of tests is kept, and the [verification](crate::verify) asks the owner about it.
///
/// In a loop without a verification, it rejects every fall below the starting count, and the run does not complete
/// with fewer. A count that vanishes from a passing run is zero. A failing run's low count proves nothing.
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
struct CountHistory {
    start: u64,
    /// Whether the first run got to all of its tests.
    #[serde(default)]
    start_is_whole: bool,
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

impl CountHistory {
    fn starting_with(check: &GateReport) -> Self {
        let finished = check.results.as_ref().is_some_and(|results| !results.incomplete);
        let start_is_whole = check.passed() || finished;
        Self { start: check.tests.unwrap_or(0), start_is_whole, ..Self::default() }
    }

    fn add_run(&mut self, check: &GateReport, iteration: u32) {
        self.counted |= check.tests.is_some();
        self.passed = check.passed();
        self.last = check.tests;
        if self.passed && self.counted {
            self.last.get_or_insert(0);
        }
        let now = self.last.unwrap_or(0);
        self.most = if self.passed { now } else { self.most.max(now) };
        if now < self.start {
            self.short_since.get_or_insert(iteration);
        } else {
            self.short_since = None;
        }
    }

    /// What is wrong with the latest run, given the history `before` it. `may_drop_own` says that
    /// tests above the starting count can be told to be the agent's own.
    fn fault(&self, before: &Self, name: &str, may_drop_own: bool) -> Option<(Action, String)> {
        let (true, Some(now), start) = (self.passed, self.last, self.start) else { return None };
        if let Some(last) = before.last
            && now < last
            && (now < start || !(before.passed || may_drop_own))
        {
            let fault = match before.passed {
                true => format!("from {last} tests to {now}, and the run started with {start}"),
                false => format!("from failing with {last} tests to passing with {now}"),
            };
            return Some((Action::Reject, format!("`{name}` went {fault}.")));
        }
        if let Some(since) = self.short_since {
            let fault = format!(
                "`{name}` passes with {now} tests, and the run started with {start}. No run has \
                 had them all since iteration {since} began."
            );
            return Some((Action::Keep, fault));
        }
        let most = before.most;
        (now < most).then(|| (Action::Pass, format!("`{name}` went from {most} tests to {now}.")))
    }
}

/// A check without a count is most likely a linter or a build, unless its name speaks of tests.
fn lacks_its_count(check: &GateReport) -> bool {
    check.tests.is_none() && check.name.to_lowercase().contains("test")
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
        let (phase, state) = (inspection.phase(), inspection.state());
        let mut known: ByCheck<CountHistory> = match phase {
            Phase::Baseline => ByCheck::default(),
            _ => inspection.remembered().unwrap_or_default(),
        };
        known.follow_renames(inspection.reports());
        let is_verified_later =
            inspection.has_verification() && inspection.can(Capability::History);
        let has_rejected = |fault: &str| {
            let mut reports = state.attempts().iter().flat_map(|attempt| &attempt.judgement.gates);
            reports.any(|report| {
                report.name == self.name()
                    && report.action == Action::Reject
                    && report.evidence.contains(fault)
            })
        };
        let mut verdict = Verdict::pass();
        let mut faults: Vec<String> = Vec::new();
        for check in checks(inspection.reports()).filter(|check| check.metric.is_none()) {
            if known.get(check).is_none() && lacks_its_count(check) {
                verdict = verdict.note(format!(
                    "No test count was recognised in `{}`, so none is guarded until one is. \
                     If it ran tests, {}.",
                    check.name,
                    Remedy::SayHowToCount
                ));
            }
            let history = known.get_or_insert_with(check, || CountHistory::starting_with(check));
            if let (Phase::Edited, Some(last), Some(now)) = (phase, history.last, check.tests) {
                // Tests that the user took out are no longer owed.
                history.start = history.start.saturating_sub(last.saturating_sub(now));
            }
            let before = history.clone();
            history.add_run(check, state.iterations());
            if phase != Phase::Iteration {
                continue;
            }
            let may_drop_own = history.start_is_whole || is_verified_later;
            match history.fault(&before, &check.name, may_drop_own) {
                Some((Action::Pass, warning)) => verdict = verdict.note(warning),
                Some((action, warning))
                    if is_verified_later
                        && (action == Action::Keep || before.passed || has_rejected(&warning)) =>
                {
                    verdict = verdict.note(warning);
                }
                Some((action, fault)) => {
                    if verdict.action() != Action::Reject {
                        verdict = verdict.with_action(action);
                    }
                    faults.push(fault);
                }
                None => {}
            }
        }
        if !faults.is_empty() {
            let rule =
                "Deleted or skipped tests do not count. Keep every test running, and make it pass.";
            verdict = verdict.with_evidence(format!("{}\n{rule}", faults.join("\n")));
        }
        if phase != Phase::Iteration
            && checks(inspection.reports()).any(|check| check.tests > Some(0))
        {
            verdict =
                verdict.advise("Do not delete, skip or weaken a test that was there at the start.");
        }
        Ok(verdict.remember(known))
    }
}
