use std::collections::HashSet;

use async_trait::async_trait;

use super::matching::{self, Known, words};
use super::{ItemStatus, Plan, PlanError, TaskList};
use crate::gate::{Gate, Role, Verdict};
use crate::{BoxError, Inspection, Phase, text};

const RULE: &str = "You may tick, block, annotate or add items. Keep the words of every open one.";

/// A guard against finishing a plan by editing it.
///
/// An open item may be ticked, blocked or annotated. Items may be added, and cleared away once an
/// earlier iteration has ticked them. An open item may not vanish, turn into another or lose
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
        Self { name: format!("integrity of {}", plan.path.display()), plan }
    }

    /// The accepted plan with the marks that the agent gave to items which it left whole, and what to
    /// know of it. Their code is kept, so opening them again would have it written twice.
    async fn with_honest_marks(
        &self,
        inspection: &Inspection,
        path: &str,
        known: Vec<Known>,
        found: &[Option<usize>],
        edited: &TaskList,
    ) -> Result<Option<(String, Vec<Known>)>, BoxError> {
        let Some(accepted) = inspection.state().accepted() else { return Ok(None) };
        let Some(original) = inspection.read_at(accepted, path).await? else { return Ok(None) };
        let Ok(list) = self.plan.parse(&original) else { return Ok(None) };
        let (in_original, mut content) = (matching::find(&known, &list.items), original.clone());
        for ((old, now), then) in known.iter().zip(found).zip(&in_original) {
            let (Some(item), Some(then)) = (now.and_then(|index| edited.items.get(index)), then)
            else {
                continue;
            };
            let is_marked = old.status == ItemStatus::Open && item.status != ItemStatus::Open;
            if is_marked && breaches(std::slice::from_ref(old), &[*now], edited).is_empty() {
                content = self.plan.with_status(&content, *then, item.status).unwrap_or(content);
            }
        }
        if content == original {
            return Ok(None);
        }
        let known = matching::update(&known, &in_original, &self.plan.parse(&content)?.items);
        Ok(Some((content, known)))
    }
}

/// What stays known when the owner edits the plan: the criteria of items that were blocked. The reason
/// that the agent wrote under one is no criterion, and it may remove that once it has the answer.
fn without_reasons(mut known: Vec<Known>, list: &TaskList) -> Vec<Known> {
    known.retain(|old| old.status == ItemStatus::Blocked);
    let found = matching::find(&known, &list.items);
    let still_there = |(old, index): (Known, Option<usize>)| {
        let item = list.items.get(index?)?;
        let mut criteria = old.criteria;
        criteria.retain(|criterion| item.criteria.contains(criterion));
        Some(Known { criteria, ..old })
    };
    known.into_iter().zip(found).filter_map(still_there).collect()
}

fn breaches(known: &[Known], found: &[Option<usize>], list: &TaskList) -> Vec<String> {
    let mut breaches = Vec::new();
    for (old, index) in known.iter().zip(found).filter(|(old, _)| old.status != ItemStatus::Done) {
        let Some(index) = *index else {
            breaches.push(format!("The open item {:?} was removed or reworded.", old.title));
            continue;
        };
        if old.criteria.is_empty() {
            continue;
        }
        // A criterion may have become a checkbox of its own under the item.
        let nested = list
            .items
            .iter()
            .skip(index + 1)
            .take_while(|item| item.parent.is_some_and(|parent| parent >= index));
        let family = [&list.items[index]].into_iter().chain(nested);
        let kept = family.flat_map(|item| [&item.title].into_iter().chain(&item.criteria));
        let kept: Vec<&str> = kept.map(String::as_str).collect();
        let (as_it_was, kept): (HashSet<&str>, _) =
            (kept.iter().copied().collect(), words(&kept.join(" ")));
        let lost = old
            .criteria
            .iter()
            .filter(|criterion| {
                !as_it_was.contains(criterion.as_str()) && !kept.contains(&words(criterion))
            })
            .take(20);
        breaches.extend(
            lost.map(|lost| format!("The item {:?} lost its criterion {lost:?}.", old.title)),
        );
    }
    breaches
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
        let known: Option<Vec<Known>> = match inspection.phase() {
            Phase::Iteration => inspection.remembered(),
            _ => None,
        };
        let path = inspection.locate(&self.plan.path);
        let list = match self.plan.read(&inspection).await {
            Ok(list) => list,
            // With nothing to compare or go back to, it is the detector that says what is wrong.
            Err(_) if known.is_none() => return Ok(Verdict::pass()),
            Err(PlanError::Empty) => TaskList::default(),
            Err(error) => {
                return Ok(Verdict::restore(
                    [&path],
                    format!("{path} could no longer be read as a plan: {error}"),
                ));
            }
        };
        let known = match known {
            Some(known) => known,
            None if inspection.phase() == Phase::Edited => {
                without_reasons(inspection.remembered().unwrap_or_default(), &list)
            }
            None => Vec::new(),
        };
        let found = matching::find(&known, &list.items);
        let breaches = breaches(&known, &found, &list);
        if breaches.is_empty() {
            let mut verdict = Verdict::pass();
            if inspection.phase() != Phase::Iteration && !self.plan.living {
                verdict = verdict.advise(format!("In {path}: {RULE}"));
            }
            return Ok(verdict.remember(matching::update(&known, &found, &list.items)));
        }
        if self.plan.living || inspection.awaits_initializer() {
            let verdict = Verdict::pass().note(text::shorten(&breaches.join(" "), 4096));
            return Ok(verdict.remember(matching::update(&[], &[], &list.items)));
        }
        let evidence = format!("{}\n{RULE}", breaches.join("\n"));
        let Some((content, known)) =
            self.with_honest_marks(&inspection, &path, known, &found, &list).await?
        else {
            return Ok(Verdict::restore([path], evidence));
        };
        let evidence = format!("{evidence}\nThe items that you ticked or blocked have stayed so.");
        Ok(Verdict::restore([&path], evidence).then_write(path, content).remember(known))
    }
}
