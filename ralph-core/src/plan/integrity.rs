use async_trait::async_trait;
use ralph_plan::matching::{self, KnownItem};
use ralph_plan::{Accepted, breaches, without_reasons};
use ralph_support::text;

use super::{Plan, PlanError, TaskList};
use crate::completion::CompletionDetector;
use crate::gate::{Gate, Role, Verdict};
use crate::workspace::Capability;
use crate::{BoxError, Inspection, Phase};

const RULE: &str = "You may tick, block, annotate or add items. Keep the words of every open one.";

/// A guard against finishing a plan by editing it.
///
/// An open item may be ticked, blocked or annotated. Items may be added, and cleared away once an
/// earlier iteration has ticked them. An open item may not vanish, be cancelled, turn into another or lose
/// acceptance criteria. A breach restores the plan, and keeps the code and honest ticks. In a
/// [living](Plan::living) plan it is only noted.
#[derive(Debug, Clone)]
pub struct PlanIntegrity {
    plan: Plan,
    name: String,
}

impl PlanIntegrity {
    /// Guards `plan`. [`standard_guards`](crate::LoopBuilder::standard_guards) does so by itself.
    pub fn new(plan: Plan) -> Self {
        Self { name: format!("integrity of {}", plan.path().display()), plan }
    }

    /// The plan as it was last accepted.
    async fn accepted(&self, inspection: &Inspection) -> Result<Option<Accepted>, BoxError> {
        let accepted =
            inspection.state().accepted().filter(|_| inspection.can(Capability::History));
        let Some(snapshot) = accepted else { return Ok(None) };
        let mut contents: Vec<Option<String>> = Vec::new();
        for file in self.plan.files() {
            contents.push(
                inspection.read_plan(Some(snapshot), &inspection.locate(file)).await.ok().flatten(),
            );
        }
        let plan = self.plan.with_state(contents.get(1).and_then(Option::as_deref));
        let Some(content) = contents.swap_remove(0) else { return Ok(None) };
        Ok(Accepted::new(plan, content))
    }
}

#[async_trait]
impl Gate for PlanIntegrity {
    fn name(&self) -> &str {
        &self.name
    }

    fn role(&self) -> Role {
        Role::Guard
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        // At a baseline the plan is the owner's, and there is nothing to hold it to.
        let known: Option<Vec<KnownItem>> = match inspection.phase() {
            Phase::Iteration => inspection.remembered(),
            _ => None,
        };
        let path = inspection.locate(self.plan.path());
        let list = match super::read(&self.plan, &inspection).await {
            Ok(list) => list,
            // With nothing to compare or go back to, it is the detector that says what is wrong.
            Err(_) if known.is_none() => return Ok(Verdict::pass()),
            Err(PlanError::Empty) => TaskList::default(),
            Err(error) => {
                return Ok(Verdict::restore(
                    super::files_of(&self.plan, &inspection),
                    format!("{path} could no longer be read as a plan: {error}"),
                ));
            }
        };
        let mut known = match known {
            Some(known) => known,
            None if inspection.phase() == Phase::Edited => {
                without_reasons(inspection.remembered().unwrap_or_default(), &list)
            }
            None => Vec::new(),
        };
        let mut found = matching::find(&known, &list.items);
        let mut accepted: Option<Accepted> = None;
        if !breaches(&known, &found, &list).is_empty() {
            accepted = self.accepted(&inspection).await?;
        }
        if let Some(accepted) = &accepted {
            known = accepted.reconcile(&known);
            found = matching::find(&known, &list.items);
        }
        let breaches = breaches(&known, &found, &list);
        if breaches.is_empty() {
            let mut verdict = Verdict::pass();
            if inspection.phase() != Phase::Iteration && !self.plan.is_living() {
                verdict = verdict.advise(format!("In {path}: {RULE}"));
            }
            return Ok(verdict.remember(matching::update(&known, &found, &list.items)));
        }
        if self.plan.is_living() || inspection.awaits_initializer() {
            let verdict = Verdict::pass().note(text::shorten(&breaches.join(" "), 4096));
            return Ok(verdict.remember(matching::update(&[], &[], &list.items)));
        }
        let evidence = format!("{}\n{RULE}", breaches.join("\n"));
        let files = super::files_of(&self.plan, &inspection);
        let marked = accepted.and_then(|accepted| accepted.with_honest_marks(known, &found, &list));
        let Some((content, known)) = marked else { return Ok(Verdict::restore(files, evidence)) };
        let evidence = format!("{evidence}\nThe items that you ticked or blocked have stayed so.");
        Ok(super::rewriting(Verdict::restore(files, evidence), &path, &content).remember(known))
    }
}
