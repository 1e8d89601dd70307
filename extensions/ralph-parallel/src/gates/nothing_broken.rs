use std::collections::BTreeMap;

use ralph_core::gate::{CheckResult, Gate, Role, Verdict};
use ralph_core::run::GateReport;
use ralph_core::{BoxError, Inspection, Phase, async_trait, text};

/// Fails if something fails that passed on the base. The tests of other items may go on failing.
///
/// A lane's base is the commit that it started from, and a merge's is the run's accepted work.
pub(crate) struct NothingBroken;

impl NothingBroken {
    pub const NAME: &str = "nothing broken";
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
        let now: BTreeMap<&str, CheckResult> =
            checks().map(|check| (&*check.name, CheckResult::of(check))).collect();
        let is_lane = state.parent().is_some();
        let is_merge = state.current().is_some_and(|attempt| attempt.lane.is_some());
        let is_judged = is_lane || (is_merge && !inspection.work().is_empty());
        let base: Option<BTreeMap<String, CheckResult>> = inspection.remembered();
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
            Some(format!("In `{}`, {}.", check.name, base.get(&check.name)?.regression(check)?))
        };
        let broken: Vec<String> = checks().filter_map(describe).collect();
        let verdict = Verdict::pass_if(broken.is_empty(), broken.join("\n"));
        Ok(if is_lane { verdict } else { verdict.remember(now) })
    }
}
