//! A plan in the project as the list of items. An item's tick is in the commit that merges its work.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use ralph_core::completion::{CompletionDetector, Finding};
use ralph_core::plan::{Item, ItemStatus, Plan, TaskList};
use ralph_core::run::{RunId, RunState};
use ralph_core::scheduler::{LaneMerge, MergeScope, Scheduler};
use ralph_core::{BoxError, Error, Inspection, async_trait, plan, text};

use super::list::{Assignment, List, Marked, Ready};
use super::ticking::{Edits, PlanVersion};
use crate::crew::Crew;
use crate::lane::Lane;
use crate::merging::Merger;

pub(crate) struct PlanList {
    plan: Plan,
    version: PlanVersion,
    is_read: bool,
    ready: Vec<Ready>,
    /// The plan as each lane leaves it if it does no more than tick its item. Most do, and then a large plan need not be
    /// parsed for each.
    only_ticked: HashMap<RunId, Arc<str>>,
}

impl PlanList {
    pub fn new(plan: Plan) -> Self {
        Self {
            version: PlanVersion::empty(&plan),
            plan,
            is_read: false,
            ready: Vec::new(),
            only_ticked: HashMap::new(),
        }
    }

    /// `text` with the tick of `lane`, if that is all which the lane has changed in the plan.
    async fn with_plain_tick(
        &self,
        run: &Scheduler,
        (lane, state): &(Lane, RunState),
        text: &str,
    ) -> Result<Option<String>, Error> {
        let (Some(expected), Some(work)) = (self.only_ticked.get(&lane.id), state.accepted())
        else {
            return Ok(None);
        };
        let is_plain = run.read_plan(work, self.plan.path()).await?.as_deref() == Some(&**expected);
        Ok(self.version.with_plain_tick(text, &lane.key).filter(|_| is_plain))
    }
}

#[async_trait]
impl List for PlanList {
    fn name(&self) -> String {
        self.plan.path().display().to_string()
    }

    async fn refresh(&mut self, crew: &mut Crew<'_>) -> Result<bool, Error> {
        let accepted = crew.run.state().accepted();
        if self.version.snapshot.as_ref() != accepted {
            let version = PlanVersion::read(&crew.run, &self.plan, accepted).await?;
            self.is_read = version.is_some();
            self.version = version.unwrap_or_else(|| PlanVersion::empty(&self.plan));
            let list = &self.version.list;
            let ready = list.ready().into_iter().map(|index| &list.items[index]);
            self.ready = ready
                .map(|item| Ready { key: item.key.clone(), title: item.title.clone() })
                .collect();
        }
        Ok(self.is_read)
    }

    fn ready(&self) -> &[Ready] {
        &self.ready
    }

    fn is_open(&self, key: &str) -> bool {
        self.version.open_item(key).is_some()
    }

    fn is_done(&self) -> bool {
        self.version.list.done == self.version.list.total
    }

    fn blocked_keys(&self) -> Vec<&str> {
        let blocked =
            self.version.list.items.iter().filter(|item| item.status == ItemStatus::Blocked);
        blocked.map(|item| &*item.key).collect()
    }

    async fn assign(
        &mut self,
        crew: &mut Crew<'_>,
        lane: &Lane,
        rejected: Option<&RunState>,
    ) -> Result<Assignment, Error> {
        let version = &self.version;
        let mut plan: Option<(PathBuf, String)> = None;
        if let Some(earlier) = rejected {
            let edits = Edits::of_lane(&crew.run, &version.plan, earlier).await?;
            plan = version
                .merged(&lane.key, ItemStatus::Open, edits.as_ref())
                .ok()
                .map(|text| (self.plan.path().into(), text));
        }
        let only_ticked: Option<Arc<str>> =
            version.with_plain_tick(&version.text, &lane.key).map(Into::into);
        self.only_ticked.extend(only_ticked.clone().map(|text| (lane.id.clone(), text)));
        let check =
            version.open_item(&lane.key).and_then(|index| version.list.items[index].check.clone());
        Ok(Assignment {
            prompt: about_item(lane, version),
            done: Box::new(ItemDone {
                plan: version.plan.clone(),
                key: lane.key.clone(),
                only_ticked,
            }),
            check: check.filter(|check| crew.run.state().has_item_check(check)),
            plan: plan.or_else(|| Some((self.plan.path().into(), version.text.clone()))),
        })
    }

    async fn merges<'l>(
        &mut self,
        run: &mut Scheduler,
        lanes: &'l [(Lane, RunState)],
    ) -> Marked<Vec<LaneMerge<'l>>> {
        let path = run.locate(self.plan.path());
        let (mut merger, mut merges) =
            (Merger::without_plan(path.clone()), Vec::<LaneMerge<'l>>::new());
        // A plain tick finds its place by the line, so it is of no use once the lines may have moved.
        let (mut text, mut has_moved) = (self.version.text.clone(), false);
        for finished @ (lane, state) in lanes {
            let title = text::shorten(lane.item.as_deref().unwrap_or_default(), 200);
            let merge = merger.next(run, state, MergeScope::All, &title).await?;
            let merge = merge.message(format!("The work of lane {}.", lane.number()));
            if !has_moved && let Some(ticked) = self.with_plain_tick(run, finished, &text).await? {
                text = ticked;
                merges.push(merge.write_plan(&path, &text));
                continue;
            }
            let edits = Edits::of_lane(run, &self.plan, state).await?;
            let version = self.version.with_text(text);
            // A lane may move the plan to an archive when it has done the last of it.
            if edits.is_none() && version.as_ref().is_ok_and(|version| version.is_last(&lane.key)) {
                merges.extend(merges.is_empty().then_some(merge));
                break;
            }
            match version
                .and_then(|version| version.merged(&lane.key, ItemStatus::Done, edits.as_ref()))
            {
                Ok(merged) => (text, has_moved) = (merged, true),
                Err(error) if merges.is_empty() => return Ok(Err(error.into())),
                Err(_) => break,
            }
            merges.push(merge.write_plan(&path, &text));
        }
        lanes.iter().for_each(|(lane, _)| drop(self.only_ticked.remove(&lane.id)));
        Ok(Ok(merges))
    }

    async fn block<'l>(
        &self,
        run: &mut Scheduler,
        (lane, state): &(Lane, RunState),
        _: &str,
        mut merge: LaneMerge<'l>,
    ) -> Marked<LaneMerge<'l>> {
        if let Some(question) = state.open_questions().find(|question| question.gate.is_none()) {
            merge = merge.ask(&question.text);
        }
        // A lane that has given up may have said why in the plan, or added what has to come first.
        let edits = Edits::of_lane(run, &self.plan, state).await?;
        let text = self.version.merged(&lane.key, ItemStatus::Blocked, edits.as_ref());
        Ok(text
            .map(|text| merge.write_plan(&run.locate(self.plan.path()), &text))
            .map_err(Into::into))
    }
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

/// Done when the lane's item is ticked in the lane's own copy of the plan.
struct ItemDone {
    plan: Plan,
    key: String,
    only_ticked: Option<Arc<str>>,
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
        if let Some(expected) = &self.only_ticked
            && inspection.read(self.plan.path()).await.ok().flatten().as_deref()
                == Some(&**expected)
        {
            return Ok(Finding::done());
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
