//! The plan as it is in one snapshot, and what a merge changes in it.

use std::collections::HashSet;

use ralph_core::plan::{ItemStatus, Plan, PlanError, TaskList};
use ralph_core::run::Snapshot;
use ralph_core::{Error, Loop};

pub(super) struct Version {
    pub snapshot: Snapshot,
    /// Knows which of the file's lists is meant.
    pub plan: Plan,
    pub text: String,
    pub list: TaskList,
}

impl Version {
    /// `None` if the snapshot has no plan that can be read.
    pub async fn read(
        run: &Loop,
        plan: &Plan,
        snapshot: Option<&Snapshot>,
    ) -> Result<Option<Self>, Error> {
        let Some(snapshot) = snapshot.cloned() else { return Ok(None) };
        let Some(text) = run.read_at(&snapshot, plan.path()).await? else { return Ok(None) };
        let plan = match plan.state_file() {
            Some(file) => plan.with_state(run.read_at(&snapshot, &file).await?.as_deref()),
            None => plan.clone(),
        };
        Ok(plan.parse(&text).ok().map(|list| Self { snapshot, plan, text, list }))
    }

    /// The index of the item with this key, if it is open.
    pub fn open_item(&self, key: &str) -> Option<usize> {
        self.list.position(key).filter(|index| self.list.items[*index].status == ItemStatus::Open)
    }

    /// This plan after the merge of a lane that has taken it from `base` to `theirs`: with the lane's item
    /// and the steps of it that the lane did ticked, and with any items that it added. Whatever else the
    /// lane did to its copy is dropped. `None` if it has archived the plan, which is then done.
    pub fn ticked(
        &self,
        key: &str,
        base: Option<&Self>,
        theirs: Option<&Self>,
    ) -> Result<Option<String>, PlanError> {
        let Some(own) = self.open_item(key) else { return Ok(Some(self.text.clone())) };
        let mut steps = self.list.steps(own);
        steps.retain(|step| self.list.items[*step].status == ItemStatus::Open);
        let mut added: Vec<&str> = Vec::new();
        if let Some((base, theirs)) = base.zip(theirs) {
            let found = base.list.find_in(&theirs.list);
            steps.retain(|step| {
                let in_theirs =
                    base.list.position(&self.list.items[*step].key).and_then(|index| found[index]);
                in_theirs.is_some_and(|index| theirs.list.items[index].status == ItemStatus::Done)
            });
            let known: HashSet<usize> = found.into_iter().flatten().collect();
            for (index, item) in theirs.list.items.iter().enumerate() {
                if item.status == ItemStatus::Open && !known.contains(&index) {
                    added.push(&item.title);
                }
            }
        } else if self.list.done + steps.len() + 1 == self.list.total {
            return Ok(None);
        }
        let mut text = self.text.clone();
        for index in steps.into_iter().chain([own]) {
            text = self.plan.with_status(&text, index, ItemStatus::Done)?;
        }
        for title in added {
            text = self.plan.with_item(&text, title)?;
        }
        Ok(Some(text))
    }
}
