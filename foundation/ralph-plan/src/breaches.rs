//! The edits by which a plan could be finished without its work being done.

use std::collections::HashSet;

use crate::matching::{KnownItem, words};
use crate::{ItemStatus, TaskList};

/// A sentence for each open item of `known` that `list` has lost, cancelled or weakened. `found` is
/// what [`matching::find`](crate::matching::find) returns for the two.
pub fn breaches(known: &[KnownItem], found: &[Option<usize>], list: &TaskList) -> Vec<String> {
    let mut breaches = Vec::new();
    for (old, index) in known.iter().zip(found).filter(|(old, _)| old.status.needs_work()) {
        let Some(index) = *index else {
            breaches.push(format!("The open item {:?} was removed or reworded.", old.title));
            continue;
        };
        if list.items[index].status == ItemStatus::Skipped {
            breaches.push(format!("The open item {:?} was cancelled or made optional.", old.title));
        }
        if old.criteria.is_empty() {
            continue;
        }
        // A criterion may have become a checkbox of its own under the item.
        let nested = crate::item::nested_under(&list.items, index);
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
