//! Which items wait for which.

use std::collections::HashMap;

use super::{Item, ItemStatus};

/// A graph whose nodes are the items, and after them the stages. A stage waits for its own items.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Order {
    waits_for: Vec<Vec<usize>>,
}

impl Order {
    /// `stages` has, for each stage, those that come before it.
    pub fn new(items: &[Item], stages: &[Vec<usize>]) -> Self {
        let index_of = indexes_by_id(items);
        let node = |stage: &usize| items.len() + stage;
        let mut of_stages: Vec<Vec<usize>> =
            stages.iter().map(|earlier| earlier.iter().map(node).collect()).collect();
        let mut waits_for: Vec<Vec<usize>> = Vec::new();
        let mut stage_of: Vec<usize> = Vec::new();
        for (index, item) in items.iter().enumerate() {
            let stage = item.step_of.map_or(item.stage, |whole| stage_of[whole]);
            stage_of.push(stage);
            let mut awaited: Vec<usize> = Vec::new();
            if item.status.needs_work() {
                awaited.extend(item.depends_on.iter().filter_map(|id| index_of.get(id.as_str())));
                awaited.extend(item.after.iter().chain(&item.step_of));
                awaited.extend(stages[stage].iter().map(node));
                of_stages[stage].push(index);
            }
            waits_for.push(awaited);
        }
        waits_for.extend(of_stages);
        Self { waits_for }
    }

    /// For each node, whether all that it waits for gets finished if only those for which `finishes`
    /// holds ever do.
    fn unblocked(&self, finishes: impl Fn(usize) -> bool) -> Vec<bool> {
        let mut left: Vec<usize> = self.waits_for.iter().map(Vec::len).collect();
        let mut waiters: Vec<Vec<usize>> = vec![Vec::new(); left.len()];
        for (node, awaited) in self.waits_for.iter().enumerate() {
            for other in awaited {
                waiters[*other].push(node);
            }
        }
        let mut free: Vec<usize> = (0..left.len()).filter(|node| left[*node] == 0).collect();
        while let Some(node) = free.pop() {
            if !finishes(node) {
                continue;
            }
            for waiter in &waiters[node] {
                left[*waiter] -= 1;
                if left[*waiter] == 0 {
                    free.push(*waiter);
                }
            }
        }
        left.into_iter().map(|left| left == 0).collect()
    }

    /// For each item, whether it waits for nothing that still needs work.
    pub fn waits_for_nothing(&self, items: &[Item]) -> Vec<bool> {
        self.unblocked(|node| items.get(node).is_none_or(|item| !item.status.needs_work()))
    }

    /// The nodes of one cycle, each of which waits for the next. It is empty if there is none.
    pub fn cycle(&self) -> Vec<usize> {
        let unblocked = self.unblocked(|_| true);
        let mut path: Vec<usize> = Vec::new();
        let mut place_in_path: HashMap<usize, usize> = HashMap::new();
        let mut next = unblocked.iter().position(|is_free| !is_free);
        while let Some(node) = next {
            if let Some(start) = place_in_path.insert(node, path.len()) {
                return path.split_off(start);
            }
            path.push(node);
            next = self.waits_for[node].iter().copied().find(|other| !unblocked[*other]);
        }
        Vec::new()
    }
}

fn indexes_by_id(items: &[Item]) -> HashMap<&str, usize> {
    items
        .iter()
        .enumerate()
        .filter_map(|(index, item)| Some((item.id.as_deref()?, index)))
        .collect()
}

/// Whether all that needs work is blocked, or depends on what is. Unlike in [`Order`], it is not enough to come later:
/// a stage waits only if it is among those `with_dependencies`.
pub(super) fn is_blocked(
    items: &[Item],
    stages: &[Vec<usize>],
    with_dependencies: &[usize],
) -> bool {
    // The nodes are the items, then the end of each stage, and then the start of each.
    let (end, start) = (items.len(), items.len() + stages.len());
    let mut waiters: Vec<Vec<usize>> = vec![Vec::new(); start + stages.len()];
    for stage in with_dependencies {
        stages[*stage].iter().for_each(|earlier| waiters[end + earlier].push(start + stage));
    }
    let index_of = indexes_by_id(items);
    let mut under_blocked: Vec<bool> = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let by_id = item.depends_on.iter().filter_map(|id| index_of.get(id.as_str()));
        by_id.chain(&item.after).for_each(|awaited| waiters[*awaited].push(index));
        waiters[index].extend(item.parent.into_iter().chain([end + item.stage]));
        waiters[start + item.stage].push(index);
        let has_blocked_parent =
            item.parent.and_then(|parent| under_blocked.get(parent)) == Some(&true);
        under_blocked.push(item.status == ItemStatus::Blocked || has_blocked_parent);
    }
    let mut may_go_on: Vec<bool> = items.iter().map(|item| item.status.needs_work()).collect();
    may_go_on.resize(waiters.len(), true);
    let mut stuck: Vec<usize> = (0..end).filter(|index| under_blocked[*index]).collect();
    let has_blocked = !stuck.is_empty();
    while let Some(node) = stuck.pop() {
        if std::mem::take(&mut may_go_on[node]) {
            stuck.extend(&waiters[node]);
        }
    }
    has_blocked && !may_go_on[..end].contains(&true)
}
