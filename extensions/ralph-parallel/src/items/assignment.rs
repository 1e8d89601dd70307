//! What makes a lane one for a single item: its prompt, its gates, and when it is done.

use std::path::PathBuf;

use ralph_core::completion::{CompletionDetector, Finding};
use ralph_core::plan::{Item, ItemChecks, ItemStatus, Plan, TaskList};
use ralph_core::policy::{self, Decision};
use ralph_core::run::{Attempt, Reason, RunState};
use ralph_core::scheduler::Scope;
use ralph_core::{BoxError, Error, Inspection, LoopBuilder, async_trait, plan, text};

use super::board::{ItemHistory, MOST_TRIES};
use super::ticking::{Edits, PlanVersion};
use crate::crew::Crew;
use crate::gates::{NoConflictMarkers, NothingBroken};
use crate::lane::{self, Lane};
use crate::worker::Earlier;

const LONGEST_PATCH: usize = 24 << 10;

/// Returns the lane's loop, and the work that it is to start with.
pub(super) async fn describe(
    crew: &mut Crew<'_>,
    lane: &Lane,
    plan: &PlanVersion,
    history: Option<&ItemHistory>,
) -> Result<(LoopBuilder, Option<Earlier>), Error> {
    let mut prompt = about_item(lane, plan);
    let mut earlier: Option<Earlier> = None;
    if let Some(history) = history
        && let Some(state) = lane::state_of(&*crew.run.store(), &history.last_lane).await?
    {
        prompt += &about_earlier_work(crew, history, &state).await;
        // What a blocked lane wrote in the plan was taken when it was blocked.
        let edits = Edits::of_lane(&crew.run, &plan.plan, &state).await?;
        let edits = edits.filter(|_| history.why_blocked.is_none());
        let text = plan.merged(&lane.key, ItemStatus::Open, edits.as_ref());
        let text = text.unwrap_or_else(|_| plan.text.clone());
        earlier = Some(Earlier { state, plan: (plan.plan.path().to_owned(), text) });
    }
    let builder = (crew.describe(lane, Scope::Part).await?)
        .env("RALPH_ITEM", text::shorten(lane.item.as_deref().unwrap_or_default(), 4096))
        .add_to_prompt(move |_| Some(prompt.clone()))
        .gate(ItemChecks::new(plan.plan.clone()))
        .gate(NoConflictMarkers)
        .gate(NothingBroken)
        .until(ItemDone { plan: plan.plan.clone(), key: lane.key.clone() })
        .stop_when(policy::from_fn("tries", give_up_if_it_keeps_breaking));
    Ok((builder, earlier))
}

fn about_item(lane: &Lane, plan: &PlanVersion) -> String {
    let (mut item, mut which) = (String::new(), String::new());
    if let Some(index) = plan.list.position(&lane.key) {
        let own = &plan.list.items[index];
        item = own.id.iter().filter(|id| **id != own.title).map(|id| format!("{id}: ")).collect();
        item += &own.title;
        let is_namesake = |other: &&Item| other.id == own.id && other.title == own.title;
        if plan.list.items.iter().filter(is_namesake).count() > 1 {
            let number = plan.list.items[..=index].iter().filter(is_namesake).count();
            which = format!(" Of the items with this title, it is number {number}.");
        }
        item.extend(own.criteria.iter().map(|criterion| format!("\n- {criterion}")));
        item.extend(
            own.check
                .iter()
                .filter(|check| !item.contains(*check))
                .map(|check| format!("\n- Check: `{check}`"))
                .collect::<Vec<_>>(),
        );
        for step in plan.list.steps(index).into_iter().map(|step| &plan.list.items[step]) {
            if step.status == ItemStatus::Open {
                item += &format!("\nAnd its step: {}", step.title);
            }
        }
    }
    format!(
        "---\n\n# Your item\n\nWhatever is said above about choosing one, work on this item of {} and on no \
         other. Other agents are working on the others now, so leave their files alone where you can. \
         When it is done, tick it in the plan.{which}\n\n{}",
        plan.plan.path().display(),
        text::fenced(&item)
    )
}

async fn about_earlier_work(crew: &Crew<'_>, history: &ItemHistory, earlier: &RunState) -> String {
    let mut words = String::from(
        "\n## Earlier work on this item\n\nIt was not merged. What fits the latest code has been brought \
         into your files. Go on from there, and tick the item again when it is done.\n",
    );
    for (gate, evidence) in &history.setbacks {
        words += &format!("\nIts merge failed: {gate}\n\n{}", text::fenced(evidence));
    }
    let Some((start, work)) = earlier.start().zip(earlier.accepted()) else { return words };
    if let Some((start, work)) = start.commit().zip(work.commit()) {
        words += &format!("\nAll of it is in `git diff {start:.12} {work:.12}`.\n");
    }
    if history.had_conflict
        && let Some(patch) = crew.run.diff(start, work).await.ok().and_then(|diff| diff.patch)
    {
        words += "\nThe files that conflict are as the latest code has them. Make this change in them again, \
                  and keep what the others did:\n\n";
        words += &text::fenced(&text::shorten(&patch, LONGEST_PATCH));
    }
    words
}

/// An agent that says again and again that the item is done, and leaves something broken, changes files
/// each time. It would never stall, and would use up the iterations of all other items.
fn give_up_if_it_keeps_breaking(lane: &RunState) -> Decision {
    let breakage = |attempt: &Attempt| -> Option<String> {
        let judgement = &attempt.judgement;
        let is_ticked =
            judgement.waiting_for.is_empty() && !judgement.rejected && !attempt.was_refused();
        let broken = judgement.failures().find(|gate| gate.name == NothingBroken::NAME)?;
        is_ticked.then(|| broken.evidence.clone())
    };
    match lane.recent().iter().filter_map(breakage).nth(MOST_TRIES - 1) {
        Some(broken) => Decision::stop_for(
            Reason::NoProgress,
            format!("{MOST_TRIES} tries left something broken. {broken}"),
        ),
        None => Decision::Continue,
    }
}

/// Done when the lane's item is ticked in the lane's own copy of the plan.
struct ItemDone {
    plan: Plan,
    key: String,
}

impl ItemDone {
    /// The agent may have annotated the item's title, which changes its key.
    async fn find(
        &self,
        inspection: &Inspection,
        list: &TaskList,
    ) -> Result<Option<usize>, BoxError> {
        let Some(start) = inspection.state().start().filter(|_| list.position(&self.key).is_none())
        else {
            return Ok(list.position(&self.key));
        };
        let text = inspection.read_at(start, &inspection.locate(self.plan.path())).await?;
        let base = self.plan.parse(&text.unwrap_or_default())?;
        Ok(base.position(&self.key).and_then(|index| base.find_in(list)[index]))
    }
}

#[async_trait]
impl CompletionDetector for ItemDone {
    fn name(&self) -> &str {
        "its plan item"
    }

    fn files(&self) -> Vec<PathBuf> {
        self.plan.files()
    }

    async fn detect(&self, inspection: Inspection) -> Result<Finding, BoxError> {
        if inspection.state().start().is_none() {
            return Ok(Finding::not_yet());
        }
        let path = self.plan.path().display();
        let list = match plan::read(&self.plan, &inspection).await {
            Ok(list) => list,
            Err(error) => {
                return Ok(Finding::problem(format!("{path} cannot be read as a plan: {error}")));
            }
        };
        let Some(index) = self.find(&inspection, &list).await? else {
            if self.plan.is_living() {
                return Ok(Finding::done());
            }
            return Ok(Finding::problem(format!(
                "Your item is gone from {path}. Put it back, and tick it when it is done."
            )));
        };
        let item = &list.items[index];
        Ok(match item.status {
            ItemStatus::Done => Finding::done(),
            ItemStatus::Blocked => {
                let said = [item.criteria.last().map(String::as_str), inspection.message()];
                let said: Vec<&str> = said.into_iter().flatten().collect();
                Finding::blocked(format!("the agent marked it as blocked: {}", said.join("; ")))
            }
            _ => Finding::not_yet(),
        })
    }
}
