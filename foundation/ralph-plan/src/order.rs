//! Which items wait for which.

use std::collections::HashMap;

use super::Item;

/// A graph whose nodes are the items, and after them the stages. A stage waits for its own items.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Order {
    waits_for: Vec<Vec<usize>>,
}

impl Order {
    /// `stages` has, for each stage, those that come before it.
    pub fn new(items: &[Item], stages: &[Vec<usize>]) -> Self {
        let with_id = items.iter().enumerate();
        let index_of: HashMap<&str, usize> =
            with_id.filter_map(|(index, item)| Some((item.id.as_deref()?, index))).collect();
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
