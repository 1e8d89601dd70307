//! Tests the planner's draft, and then asks the owner about it.

use ralph_core::gate::{Approval, Gate, Role, Verdict};
use ralph_core::plan::{self, Item, ItemChecks, Plan, TaskList};
use ralph_core::{BoxError, Inspection, Phase, async_trait, text};

use crate::CHECK;

const NAME: &str = "draft";
const QUESTIONS: &str = "specs/questions.md";

pub(crate) struct Draft {
    plan: Plan,
    is_approved: bool,
    needs_check_script: bool,
}

impl Draft {
    pub fn new(plan: Plan, is_approved: bool, needs_check_script: bool) -> Self {
        Self { plan, is_approved, needs_check_script }
    }

    pub fn is_named(gate: &str) -> bool {
        gate.starts_with(NAME)
    }

    /// A sentence for each thing that the planner has to put right.
    async fn faults(
        &self,
        inspection: &Inspection,
        list: &TaskList,
    ) -> Result<Vec<String>, BoxError> {
        let mut faults: Vec<String> = Vec::new();
        if list.done == list.total {
            faults.push("The plan has no open item.".into());
        }
        if !list.cycle().is_empty() {
            faults.push(format!(
                "These items wait for each other: {}.",
                text::list(list.cycle().iter().map(|item| &item.title))
            ));
        }
        if self.needs_check_script && inspection.read(CHECK).await?.is_none() {
            faults.push(format!("There is no {CHECK}."));
        }
        let files = inspection.files_at(inspection.snapshot()).await?;
        if files.is_some_and(|files| {
            !files.iter().any(|file| file.starts_with("specs/") && file != QUESTIONS)
        }) {
            faults.push("There is no spec in specs/.".into());
        }
        for Item { title, check, .. } in open_items(list) {
            match check {
                None => faults.push(format!(
                    "The item {title:?} has no check. Put one line under it: Check: `COMMAND`"
                )),
                Some(check) if ItemChecks::run(check, inspection).await.is_none() => {
                    faults.push(format!("The check of {title:?} already passes, so it cannot tell when that is done: `{check}`"));
                }
                Some(_) => {}
            }
        }
        Ok(faults)
    }

    /// The one screen that the owner decides on.
    async fn overview(&self, inspection: &Inspection, list: &TaskList) -> Result<String, BoxError> {
        let (path, dir) = (self.plan.path().display(), inspection.supervisor().dir().display());
        let mut lines = vec![
            format!("Is this the plan? It is in {path}, beside specs/ and the tests, in {dir}"),
            String::new(),
        ];
        for (number, item) in (1..).zip(open_items(list)) {
            lines.push(format!(
                "{number:2}. {:.200}\n    {:.200}",
                item.title,
                item.check.as_deref().unwrap_or_default()
            ));
        }
        if let Some(questions) =
            inspection.read(QUESTIONS).await?.filter(|text| !text.trim().is_empty())
        {
            lines.push("\nOpen questions. Unless you answer, each is settled as it says:".into());
            lines.extend(
                text::shorten(&questions, 4096)
                    .lines()
                    .filter(|line| !line.starts_with('#') && !line.trim().is_empty())
                    .map(str::to_owned),
            );
        }
        let left = inspection.allowance();
        let limits = [
            left.iterations().map(|most| format!("{most} iterations")),
            left.cost().or(left.billed()).map(|most| most.to_string()),
            left.tokens().map(|most| format!("{most} tokens")),
        ];
        let limits = text::list(limits.into_iter().flatten());
        lines.push(format!(
            "\nLeft of the limits: {}.",
            if limits.is_empty() { "there is none on iterations or cost" } else { &limits }
        ));
        if left.iterations().is_some_and(|most| open_items(list).count() > most as usize) {
            lines.push("That is fewer iterations than there are items.".into());
        }
        Ok(lines.join("\n"))
    }
}

fn open_items(list: &TaskList) -> impl Iterator<Item = &Item> {
    list.items.iter().filter(|item| item.status.needs_work())
}

#[async_trait]
impl Gate for Draft {
    /// With another name, a resume that approves in advance has the draft looked at again.
    fn name(&self) -> &str {
        if self.is_approved { "draft, approved in advance" } else { NAME }
    }

    fn role(&self) -> Role {
        Role::Audit
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        let has_draft =
            inspection.phase() == Phase::Iteration || !inspection.state().attempts().is_empty();
        if !inspection.awaits_initializer() || inspection.phase() == Phase::Baseline || !has_draft {
            return Ok(Verdict::pass());
        }
        let send_back = |why: String| Ok(Verdict::fail(why).hold_initializer());
        match inspection.answer() {
            Some(answer) if Approval::is_yes(answer) => return Ok(Verdict::pass()),
            Some(answer) => {
                return send_back(format!("Revise the draft. The owner says:\n{answer}"));
            }
            None => {}
        }
        let list = match plan::read(&self.plan, &inspection).await {
            Ok(list) => list,
            Err(error) => {
                return send_back(format!(
                    "{} cannot be read as a plan: {error}",
                    self.plan.path().display()
                ));
            }
        };
        let faults = self.faults(&inspection, &list).await?;
        if !faults.is_empty() {
            return send_back(faults.join("\n"));
        }
        let overview = self.overview(&inspection, &list).await?;
        Ok(if self.is_approved {
            Verdict::pass().with_evidence(overview)
        } else {
            Verdict::ask(overview).hold_initializer()
        })
    }
}
