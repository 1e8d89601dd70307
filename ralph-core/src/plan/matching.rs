//! Finding the same item in two versions of a plan.

use std::collections::{HashMap, VecDeque};

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::{Item, ItemStatus};
use crate::text::pattern;

/// An item as it was first seen, with its latest status. An annotation that the agent adds later is
/// therefore its own to remove.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Known {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub title: String,
    pub status: ItemStatus,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub criteria: Vec<String>,
}

/// The words of `text` in lower case, each between spaces, so that markup, punctuation and wrapping
/// do not matter, and "task 1" is no part of "task 10".
pub(super) fn words(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.fold(" ".to_owned(), |all, word| all + &word.to_lowercase() + " ")
}

/// A title's words without a remark on its status, which goes when the item is ticked.
fn title_words(title: &str) -> String {
    static STATUS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)[(\[]\s*(?:in.progress|wip|todo|pending|next|started|blocked\b[^)\]]*)\s*[)\]]|^\W*(?:todo|wip|blocked)\W*:",
        )
    });
    Some(words(&STATUS.replace_all(title, "")))
        .filter(|rest| rest.len() > 1)
        .unwrap_or_else(|| words(title))
}

/// For each known item, its place among `items`. An item is the same if its title is, or holds the
/// old one with an annotation. An id settles which of several it is, but may be renumbered.
pub(super) fn find(known: &[Known], items: &[Item]) -> Vec<Option<usize>> {
    let titles: Vec<String> = items.iter().map(|item| title_words(&item.title)).collect();
    let wanted: Vec<String> = known.iter().map(|known| title_words(&known.title)).collect();
    let mut found: Vec<Option<usize>> = vec![None; known.len()];
    let mut taken = vec![false; items.len()];
    // Open items choose first: of two with one title, the one that is done may be cleared away.
    let mut order: Vec<usize> = (0..known.len()).collect();
    order.sort_by_key(|old| known[*old].status == ItemStatus::Done);

    for (by_id, by_status) in [(true, true), (true, false), (false, false)] {
        let key = |title, id: Option<_>, status| {
            (title, id.filter(|_| by_id), by_status && status == ItemStatus::Done)
        };
        let mut places: HashMap<(&str, Option<&str>, bool), VecDeque<usize>> = HashMap::new();
        for (new, item) in items.iter().enumerate().filter(|(new, _)| !taken[*new]) {
            places
                .entry(key(titles[new].as_str(), item.id.as_deref(), item.status))
                .or_default()
                .push_back(new);
        }
        for &old in &order {
            let candidates = places.get_mut(&key(
                wanted[old].as_str(),
                known[old].id.as_deref(),
                known[old].status,
            ));
            let is_due =
                found[old].is_none() && !(by_status && known[old].status == ItemStatus::Done);
            if let Some(new) = candidates.filter(|_| is_due).and_then(VecDeque::pop_front) {
                (found[old], taken[new]) = (Some(new), true);
            }
        }
    }
    // The longest title chooses first, so that "parser" does not take "parser tests (done)".
    order.sort_by_key(|old| std::cmp::Reverse(wanted[*old].len()));
    let mut left: Vec<usize> = (0..items.len()).filter(|new| !taken[*new]).collect();
    for old in order {
        if found[old].is_none() {
            let annotated = left.iter().position(|new| titles[*new].contains(&wanted[old]));
            found[old] = annotated.map(|at| left.remove(at));
        }
    }
    found
}

/// What to know of `items` from now on, given where the known ones were `found`.
pub(super) fn update(
    known: &[Known],
    found: &[Option<usize>],
    items: &[Item],
    with_criteria: bool,
) -> Vec<Known> {
    let earlier: HashMap<usize, &Known> =
        found.iter().zip(known).filter_map(|(new, old)| Some(((*new)?, old))).collect();
    let first_seen = |item: &Item| Known {
        id: item.id.clone(),
        title: item.title.clone(),
        status: item.status,
        criteria: if with_criteria { item.criteria.clone() } else { Vec::new() },
    };
    let know = |(place, item): (usize, &Item)| {
        let mut known =
            earlier.get(&place).map_or_else(|| first_seen(item), |old| Known::clone(old));
        known.status = item.status;
        if item.status == ItemStatus::Done {
            known.criteria.clear();
        }
        known
    };
    items.iter().enumerate().map(know).collect()
}
