//! The plan as it is in one snapshot, and what a merge changes in it.

use std::collections::HashSet;

use ralph_core::Error;
use ralph_core::plan::{Item, ItemStatus, Plan, PlanError, TaskList};
use ralph_core::run::{RunState, Snapshot};
use ralph_core::scheduler::Scheduler;

use crate::text_merge;

pub(super) struct PlanVersion {
    pub snapshot: Option<Snapshot>,
    /// Knows which of the file's lists is meant.
    pub plan: Plan,
    pub text: String,
    pub list: TaskList,
}

impl PlanVersion {
    pub fn empty(plan: &Plan) -> Self {
        Self { snapshot: None, plan: plan.clone(), text: String::new(), list: TaskList::default() }
    }

    pub fn with_text(&self, text: String) -> Result<Self, PlanError> {
        Ok(Self { snapshot: None, plan: self.plan.clone(), list: self.plan.parse(&text)?, text })
    }

    /// `text`, which differs from this version only in ticks, with one for an item that has a box and no steps.
    pub fn with_plain_tick(&self, text: &str, key: &str) -> Option<String> {
        let index = self.open_item(key).filter(|index| self.open_steps(*index).is_empty())?;
        self.plan.with_tick(text, &self.list, index)
    }

    /// The lane's plan with a free id for each item that it has added under one which is taken by now. `None` if there
    /// is no such item.
    fn with_free_ids(&self, Edits { base, theirs }: &Edits) -> Result<Option<Self>, PlanError> {
        let ids = |version: &Self| -> HashSet<String> {
            version.list.items.iter().filter_map(|item| item.id.clone()).collect()
        };
        let (old, ours) = (ids(base), ids(self));
        let (mut taken, mut text) = (&ours | &ids(theirs), theirs.text.clone());
        for item in &theirs.list.items {
            let is_same_item = |other: &Item| other.id == item.id && other.title == item.title;
            let Some(id) = item.id.as_ref().filter(|id| ours.contains(*id) && !old.contains(*id))
            else {
                continue;
            };
            if !self.list.items.iter().any(is_same_item) {
                let free = next_free(id, &taken);
                text = self.plan.with_id(&text, id, &free)?;
                taken.insert(free);
            }
        }
        (text != theirs.text).then(|| theirs.with_text(text)).transpose()
    }

    /// `None` if the snapshot has no plan that can be read.
    pub async fn read(
        run: &Scheduler,
        plan: &Plan,
        snapshot: Option<&Snapshot>,
    ) -> Result<Option<Self>, Error> {
        let Some(snapshot) = snapshot.cloned() else { return Ok(None) };
        let Some(text) = run.read_plan(&snapshot, plan.path()).await? else { return Ok(None) };
        let plan = match plan.state_file() {
            Some(file) => plan.with_state(run.read_plan(&snapshot, &file).await?.as_deref()),
            None => plan.clone(),
        };
        Ok(plan.parse(&text).ok().map(|list| Self { snapshot: Some(snapshot), plan, text, list }))
    }

    /// The index of the item with this key, if it is open.
    pub fn open_item(&self, key: &str) -> Option<usize> {
        self.list.position(key).filter(|index| self.list.items[*index].status == ItemStatus::Open)
    }

    /// Whether nothing is left to do but this item and its steps.
    pub fn is_last(&self, key: &str) -> bool {
        let Some(item_index) = self.open_item(key) else { return false };
        self.list.done + self.open_steps(item_index).len() + 1 == self.list.total
    }

    fn open_steps(&self, index: usize) -> Vec<usize> {
        let mut steps = self.list.steps(index);
        steps.retain(|step| self.list.items[*step].status == ItemStatus::Open);
        steps
    }

    /// This plan with `status` for a lane's item, and with what the lane has added to its own copy.
    /// Of the lane's other marks, only ticks on the item's steps count, and ticks that it took back.
    pub fn merged(
        &self,
        key: &str,
        status: ItemStatus,
        edits: Option<&Edits>,
    ) -> Result<String, PlanError> {
        let Some(item_index) = self.open_item(key) else { return Ok(self.text.clone()) };
        let mut statuses: Vec<ItemStatus> =
            self.list.items.iter().map(|item| item.status).collect();
        statuses[item_index] = status;
        let steps =
            if status == ItemStatus::Done { self.open_steps(item_index) } else { Vec::new() };
        let Some(edits @ Edits { base, theirs }) = edits else {
            steps.iter().for_each(|step| statuses[*step] = ItemStatus::Done);
            return self.with_statuses(statuses.into_iter().enumerate());
        };

        let renumbered = self.with_free_ids(edits)?;
        let theirs = renumbered.as_ref().unwrap_or(theirs);

        // Each item of the base, with its index in that, in this plan and in the lane's.
        let (in_ours, in_theirs) = (base.list.find_in(&self.list), base.list.find_in(&theirs.list));
        let places: Vec<[usize; 3]> = (0..base.list.items.len())
            .filter_map(|index| Some([index, in_ours[index]?, in_theirs[index]?]))
            .collect();
        for [in_base, in_ours, in_theirs] in &places {
            let (was, is) =
                (base.list.items[*in_base].status, theirs.list.items[*in_theirs].status);
            let is_step_done = is == ItemStatus::Done && steps.contains(in_ours);
            let is_taken_back = was == ItemStatus::Done && is.needs_work();
            if is_step_done || (is_taken_back && status == ItemStatus::Done) {
                statuses[*in_ours] = is;
            }
        }
        let ours = self.with_statuses(statuses.iter().copied().enumerate())?;

        // Most lanes change nothing but marks, and each mark that is set below reads the plan again.
        let earlier_marks = places.iter().map(|at| (at[2], base.list.items[at[0]].status));
        if theirs.with_statuses(earlier_marks).is_ok_and(|text| text == base.text) {
            return Ok(ours);
        }

        // With the same marks in all three, the texts differ only in what was written.
        let marks =
            |side: usize| places.iter().map(|at| (at[side], statuses[at[1]])).collect::<Vec<_>>();
        let known: HashSet<usize> = in_theirs.into_iter().flatten().collect();
        let is_new = |(index, item)| (!known.contains(&index)).then_some(item);
        let added: Vec<&Item> = theirs.list.items.iter().enumerate().filter_map(is_new).collect();
        if let (Ok(base), Ok(theirs)) =
            (base.with_statuses(marks(0)), theirs.with_statuses(marks(2)))
        {
            let merged = text_merge::plan(&base, &ours, &theirs);
            if merged == ours && added.is_empty() || self.only_adds(&ours, &merged, &added) {
                return Ok(merged);
            }
        }
        self.with_titles(ours, &added)
    }

    fn with_statuses(
        &self,
        statuses: impl IntoIterator<Item = (usize, ItemStatus)>,
    ) -> Result<String, PlanError> {
        let mut text = self.text.clone();
        for (index, status) in statuses {
            if self.list.items[index].status != status {
                text = self.plan.with_status(&text, index, status)?;
            }
        }
        Ok(text)
    }

    /// Whether `merged` asks for all that `ours` does, and has the items that were `added`.
    fn only_adds(&self, ours: &str, merged: &str, added: &[&Item]) -> bool {
        let (Ok(ours), Ok(merged)) = (self.plan.parse(ours), self.plan.parse(merged)) else {
            return false;
        };
        let is_kept = |(item, found): (&Item, Option<usize>)| {
            let Some(found) = found.map(|index| &merged.items[index]) else { return false };
            // Other lanes know their items by key.
            (found.key == item.key || item.status == ItemStatus::Done)
                && found.status == item.status
                && item.criteria.iter().all(|criterion| found.criteria.contains(criterion))
                && item.depends_on.iter().all(|id| found.depends_on.contains(id))
        };
        let is_there = |new: &&Item| {
            merged.items.iter().any(|item| item.title == new.title && item.status == new.status)
        };
        ours.items.iter().zip(ours.find_in(&merged)).all(is_kept)
            && added.iter().all(is_there)
            && merged.cycle().is_empty()
    }

    /// Where a lane's text cannot be taken, its unfinished items are added by their titles.
    fn with_titles(&self, mut text: String, added: &[&Item]) -> Result<String, PlanError> {
        for item in added.iter().filter(|item| item.status.needs_work()) {
            text = self.plan.with_item(&text, &item.title)?;
            let items = self.plan.parse(&text)?.items;
            if let Some(index) = items.iter().rposition(|other| other.title == item.title) {
                text = self.plan.with_status(&text, index, item.status)?;
            }
        }
        Ok(text)
    }
}

/// `id` with its last number counted up, or with one added.
fn next_free(id: &str, taken: &HashSet<String>) -> String {
    let (name, digits) = id.split_at(id.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    let numbers = digits.parse::<u32>().map_or(1, u64::from)..;
    let mut ids = numbers.map(|number| format!("{name}{number:0width$}", width = digits.len()));
    ids.find(|id| !taken.contains(id)).unwrap_or_default()
}

/// A lane's own copy of the plan, at its start and at its end.
pub(super) struct Edits {
    base: PlanVersion,
    theirs: PlanVersion,
}

impl Edits {
    /// `None` if either cannot be read.
    pub async fn of_lane(
        run: &Scheduler,
        plan: &Plan,
        lane: &RunState,
    ) -> Result<Option<Self>, Error> {
        let base = PlanVersion::read(run, plan, lane.start()).await?;
        let theirs = PlanVersion::read(run, plan, lane.accepted()).await?;
        Ok(base.zip(theirs).map(|(base, theirs)| Self { base, theirs }))
    }
}
