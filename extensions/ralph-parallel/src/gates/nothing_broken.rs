use std::collections::{BTreeMap, BTreeSet};

use ralph_core::gate::{Gate, Role, Verdict};
use ralph_core::results::TestResults;
use ralph_core::run::GateReport;
use ralph_core::{BoxError, Inspection, Phase, async_trait, text};
use serde::{Deserialize, Serialize};

/// Fails if something fails that passed on the base. The tests of other items may go on failing.
///
/// A lane's base is the commit that it started from, and a merge's is the run's accepted work.
pub(crate) struct NothingBroken;

impl NothingBroken {
    pub const NAME: &str = "nothing broken";
}

/// How one check did on the base.
#[derive(Serialize, Deserialize)]
struct Base {
    passed: bool,
    results: Option<TestResults>,
    failing: BTreeSet<String>,
}

impl Base {
    fn of(check: &GateReport) -> Self {
        let results = check.results.as_deref();
        let failing =
            results.into_iter().flat_map(TestResults::failing).map(str::to_owned).collect();
        Self { passed: check.passed(), results: results.cloned(), failing }
    }

    /// What `check` shows to be broken.
    fn broken_in(&self, check: &GateReport) -> Option<String> {
        if check.question.is_some() {
            return None;
        }
        if self.passed && !check.passed() {
            return Some("it passed before, and now fails".into());
        }
        let before = self.results.as_ref()?;
        let Some(now) = check.results.as_deref() else {
            let has_vanished = !check.passed() && before.passed > 0;
            return has_vanished
                .then(|| format!("{} tests passed before, and now none runs", before.passed));
        };
        // A run that stops early hides failures, so after one only the passes can be compared.
        let has_got_further = !self.passed
            && now.summaries > before.summaries
            && !now.failing().any(|name| self.failing.contains(name));
        let had_stopped_early = before.incomplete || has_got_further;
        if had_stopped_early || now.incomplete {
            let has_fewer = now.has_failures() && now.passed < before.passed;
            if has_fewer {
                return Some(format!(
                    "{} tests passed before, and now {} do",
                    before.passed, now.passed
                ));
            }
            if had_stopped_early {
                return None;
            }
        }
        let new: Vec<&str> = now.failing().filter(|name| !self.failing.contains(*name)).collect();
        if !new.is_empty() {
            return Some(format!("these did not fail before: {}", text::list(new)));
        }
        let [before, now] =
            [before, now].map(|results| results.failed.saturating_add(results.errored));
        (self.failing.is_empty() && now > before)
            .then(|| format!("{before} tests failed before, and now {now} do"))
    }
}

#[async_trait]
impl Gate for NothingBroken {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn role(&self) -> Role {
        Role::Audit
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        let state = inspection.state();
        let checks = || inspection.reports().iter().filter(|report| report.role == Role::Check);
        let now: BTreeMap<&str, Base> =
            checks().map(|check| (&*check.name, Base::of(check))).collect();
        let is_lane = state.id().as_lane().is_some();
        let is_merge = state.current().is_some_and(|attempt| attempt.lane.is_some());
        let is_judged = is_lane || (is_merge && !inspection.work().is_empty());
        let base: Option<BTreeMap<String, Base>> = inspection.remembered();
        let Some(base) = base.filter(|_| is_judged && inspection.phase() != Phase::Baseline) else {
            let mut verdict = Verdict::pass();
            if is_lane && !now.is_empty() {
                let names = text::list(now.keys().map(|name| format!("`{name}`")));
                verdict = verdict.advise(format!(
                    "After you stop, these checks are run: {names}. The tests of other items may fail, \
                     but nothing that passed before you began."
                ));
            }
            return Ok(verdict.remember(now));
        };
        let describe = |check: &GateReport| {
            Some(format!("In `{}`, {}.", check.name, base.get(&check.name)?.broken_in(check)?))
        };
        let broken: Vec<String> = checks().filter_map(describe).collect();
        let verdict = Verdict::pass_if(broken.is_empty(), broken.join("\n"));
        Ok(if is_lane { verdict } else { verdict.remember(now) })
    }
}
