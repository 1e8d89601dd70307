//! What an edit of a plan is held to.

use crate::matching::{self, KnownItem};
use crate::{ItemStatus, Plan, TaskList, breaches};

/// A plan as it was before the agent's edit.
#[derive(Debug)]
pub struct Accepted {
    plan: Plan,
    content: String,
    list: TaskList,
}

impl Accepted {
    /// `None` if `content` cannot be read.
    pub fn new(plan: Plan, content: String) -> Option<Self> {
        plan.parse(&content).ok().map(|list| Self { plan, content, list })
    }

    /// An earlier release may have counted items that are now skipped, or that are in a second list.
    /// The agent is not to blame for that.
    pub fn reconcile(&self, known: &[KnownItem]) -> Vec<KnownItem> {
        matching::update(known, &matching::find(known, &self.list.items), &self.list.items)
    }

    /// This plan with the marks that the agent gave to items which it left whole, and what to know of
    /// it. Their code is kept, so opening them again would have it written twice. `known` has one
    /// entry for each item of this plan, and `found` says where each is in `edited`.
    pub fn with_honest_marks(
        &self,
        mut known: Vec<KnownItem>,
        found: &[Option<usize>],
        edited: &TaskList,
    ) -> Option<(String, Vec<KnownItem>)> {
        let mut content = self.content.clone();
        for (index, (old, now)) in known.iter_mut().zip(found).enumerate() {
            let Some(item) = now.and_then(|now| edited.items.get(now)) else { continue };
            let is_marked = old.status == ItemStatus::Open && item.status != ItemStatus::Open;
            if is_marked
                && breaches(std::slice::from_ref(old), &[*now], edited).is_empty()
                && let Ok(marked) = self.plan.with_status(&content, index, item.status)
            {
                (content, old.status) = (marked, item.status);
            }
        }
        (content != self.content).then_some((content, known))
    }
}

/// What stays known when the owner edits the plan: the criteria of items that were blocked. The reason
/// that the agent wrote under one is no criterion, and it may remove that once it has the answer.
pub fn without_reasons(mut known: Vec<KnownItem>, list: &TaskList) -> Vec<KnownItem> {
    known.retain(|old| old.status == ItemStatus::Blocked);
    let found = matching::find(&known, &list.items);
    let still_there = |(old, index): (KnownItem, Option<usize>)| {
        let item = list.items.get(index?)?;
        let mut criteria = old.criteria;
        criteria.retain(|criterion| item.criteria.contains(criterion));
        Some(KnownItem { criteria, ..old })
    };
    known.into_iter().zip(found).filter_map(still_there).collect()
}
