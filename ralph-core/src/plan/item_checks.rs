use std::path::Path;

use async_trait::async_trait;
use ralph_support::text;

use super::{ItemStatus, Loaded, Plan};
use crate::gate::{CommandGate, Gate, Role, Verdict};
use crate::run::{Evidence, ITEM_CHECKS};
use crate::{BoxError, Inspection, Phase};

/// Runs an item's [own check](super::Item::check) when the item is ticked, and takes the tick back if that fails. It
/// keeps the [evidence](crate::run::RunState::finished_items) for each finished item.
///
/// Only a check that the owner has written counts. The [verification](crate::verify) runs them all again. A loop with
/// a plan has this gate among its standard guards.
#[derive(Debug, Clone)]
pub struct ItemChecks {
    plan: Plan,
    name: String,
}

impl ItemChecks {
    /// For the items of `plan`.
    pub fn new(plan: Plan) -> Self {
        Self { name: format!("{ITEM_CHECKS} of {}", plan.path().display()), plan }
    }

    /// As [`run`](Self::run), and once more if it fails, since a flaky failure would cost an iteration.
    pub async fn run_with_retry(command: &str, inspection: &Inspection) -> Option<String> {
        let first = Self::run(command, inspection).await?;
        if inspection.is_cancelled() { Some(first) } else { Self::run(command, inspection).await }
    }

    /// Runs one item's check. Returns its output if it fails, or runs no test.
    pub async fn run(command: &str, inspection: &Inspection) -> Option<String> {
        match CommandGate::shell(command).judge(inspection.clone()).await {
            Ok(verdict) if verdict.passed() && verdict.tests() != Some(0) => None,
            Ok(verdict) if verdict.passed() => {
                Some(format!("{}\n[it ran no test]", verdict.evidence()))
            }
            Ok(verdict) => Some(verdict.evidence().into()),
            Err(error) => Some(error.to_string()),
        }
    }
}

#[async_trait]
impl Gate for ItemChecks {
    fn name(&self) -> &str {
        &self.name
    }

    fn role(&self) -> Role {
        Role::Audit
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        // It is the detector that says why a plan cannot be read.
        let Ok(Loaded { plan, path, mut text, list }) = super::load(&self.plan, &inspection).await
        else {
            return Ok(Verdict::pass());
        };
        let is_start = inspection.phase() == Phase::Baseline || inspection.awaits_initializer();
        let remembered = inspection.remembered().filter(|_| !is_start);
        let mut checks: ralph_plan::ItemChecks =
            remembered.unwrap_or_else(|| ralph_plan::ItemChecks::new(&list));
        let is_agents = inspection.phase() == Phase::Iteration;
        let ticked = checks.follow(&list, inspection.author() == crate::workspace::Author::User);
        checks.add_work(super::evidence_in(inspection.diff(), |path| inspection.is_work(path)));
        // In a batch, an item is credited only with the work of its own lane.
        let batch = inspection.state().current().map_or(&[][..], |attempt| &attempt.batch);
        let of_lane = |index: usize| {
            batch
                .iter()
                .find(|merged| merged.item.as_ref() == Some(&list.items[index].title))
                .map(|merged| merged.evidence)
        };

        let (mut finished, mut failures) =
            (Vec::<(usize, Option<Evidence>)>::new(), Vec::<String>::new());
        for (index, check) in ticked {
            // The owner's own tick stands, and the verification runs its check.
            let Some(check) = check.filter(|_| is_agents) else {
                finished.push((index, of_lane(index)));
                continue;
            };
            match Self::run_with_retry(&check, &inspection).await {
                Some(output) => {
                    let (title, output) = (&list.items[index].title, text::shorten(&output, 8192));
                    failures.push(format!("The item {title:?} is open again, since its check `{check}` fails:\n{output}"));
                    text = plan.with_status(&text, index, ItemStatus::Open)?;
                    checks.reopen(index);
                }
                None => finished.push((index, Some(Evidence::Check))),
            }
        }
        checks.finish(&finished);
        let verdict = match failures.is_empty() {
            true => Verdict::pass(),
            false => {
                let files = super::files_of(&plan, &inspection)
                    .into_iter()
                    .filter(|file| plan.state_file().is_none_or(|state| state != Path::new(file)));
                let restore = Verdict::restore(files, failures.join("\n\n"));
                // A plan that was archived too early comes back as it was.
                if path == inspection.locate(plan.path()) {
                    super::rewriting(restore, &path, &text)
                } else {
                    restore
                }
            }
        };
        Ok(verdict.remember(checks))
    }
}
