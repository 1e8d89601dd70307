//! Finds the same item in two versions of a plan.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::sync::LazyLock;

use ralph_support::text::pattern;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::{Item, ItemStatus};

/// An item as it was first seen, with its latest status. An annotation that the agent adds later is
/// therefore its own to remove.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KnownItem {
    /// Its id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Its first title.
    pub title: String,
    /// Its latest status.
    pub status: ItemStatus,
    /// Its first acceptance criteria.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub criteria: Vec<String>,
}

/// The words of `text` in lower case, each between spaces, so that markup, punctuation and wrapping
/// do not matter, and "task 1" is no part of "task 10".
pub(super) fn words(text: &str) -> String {
    let mut words = String::from(" ");
    for word in text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()) {
        words.push_str(&word.to_lowercase());
        words.push(' ');
    }
    words
}

/// A title's words without a remark on its status, which goes when the item is ticked.
fn title_words(title: &str) -> String {
    static STATUS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)[(\[]\s*(?:in.progress|wip|todo|pending|next|started|blocked\b[^)\]]*)\s*[)\]]|^\W*(?:todo|wip|blocked)\W*:",
        )
    });
    let rest = words(&STATUS.replace_all(title, ""));
    if rest.trim().is_empty() { words(title) } else { rest }
}

/// For each known item, its index in `items`. An item is the same if its title is, or holds the
/// old one with an annotation. An id settles which of several it is, but may be renumbered.
pub fn find(known: &[KnownItem], items: &[Item]) -> Vec<Option<usize>> {
    // Mostly an edit has changed nothing but marks.
    let is_same = |(old, new): (&KnownItem, &Item)| old.title == new.title && old.id == new.id;
    if known.len() == items.len() && known.iter().zip(items).all(is_same) {
        return (0..known.len()).map(Some).collect();
    }
    let entry = |title: &str, id, status: ItemStatus| Entry {
        title: title_words(title),
        id,
        is_done: !status.needs_work(),
    };
    if known.is_empty() {
        return Vec::new();
    }
    let mut pairing = Pairing {
        old: known.iter().map(|old| entry(&old.title, old.id.as_deref(), old.status)).collect(),
        new: items.iter().map(|new| entry(&new.title, new.id.as_deref(), new.status)).collect(),
        found: vec![None; known.len()],
        is_taken: vec![false; items.len()],
    };
    for likeness in [Likeness::OpenWithSameId, Likeness::SameId, Likeness::SameTitle] {
        pairing.pair_equal_titles(likeness);
    }
    pairing.pair_annotated_titles();
    pairing.found
}

/// What is compared of an item.
struct Entry<'a> {
    title: String,
    id: Option<&'a str>,
    is_done: bool,
}

/// How much two items with the same title must have in common, from the most to the least.
#[derive(Clone, Copy)]
enum Likeness {
    OpenWithSameId,
    SameId,
    SameTitle,
}

/// Two entries are alike if their keys are equal.
type Key<'a> = (&'a str, Option<&'a str>);

impl Entry<'_> {
    fn key(&self, likeness: Likeness) -> Option<Key<'_>> {
        match likeness {
            Likeness::OpenWithSameId if self.is_done => None,
            Likeness::OpenWithSameId | Likeness::SameId => Some((&self.title, self.id)),
            Likeness::SameTitle => Some((&self.title, None)),
        }
    }
}

struct Pairing<'a> {
    old: Vec<Entry<'a>>,
    new: Vec<Entry<'a>>,
    /// For each old entry, the index of the new one that it is paired with.
    found: Vec<Option<usize>>,
    /// For each new entry, whether it is paired.
    is_taken: Vec<bool>,
}

impl Pairing<'_> {
    /// Open items come first: of two with one title, the one that is done may be cleared away.
    fn unpaired_old(&self) -> Vec<usize> {
        let mut indexes: Vec<usize> =
            (0..self.old.len()).filter(|old| self.found[*old].is_none()).collect();
        indexes.sort_by_key(|old| self.old[*old].is_done);
        indexes
    }

    fn unpaired_new(&self) -> Vec<usize> {
        (0..self.new.len()).filter(|new| !self.is_taken[*new]).collect()
    }

    fn pair_equal_titles(&mut self, likeness: Likeness) {
        let mut candidates: HashMap<Key<'_>, VecDeque<usize>> = HashMap::new();
        for new in self.unpaired_new() {
            if let Some(key) = self.new[new].key(likeness) {
                candidates.entry(key).or_default().push_back(new);
            }
        }
        for old in self.unpaired_old() {
            if let Some(key) = self.old[old].key(likeness)
                && let Some(new) = candidates.get_mut(&key).and_then(VecDeque::pop_front)
            {
                self.found[old] = Some(new);
                self.is_taken[new] = true;
            }
        }
    }

    fn pair_annotated_titles(&mut self) {
        // The longest title chooses first, so that "parser" does not take "parser tests (done)".
        let mut unpaired = self.unpaired_old();
        unpaired.sort_by_key(|old| Reverse(self.old[*old].title.len()));
        let mut candidates = self.unpaired_new();
        for old in unpaired {
            let holds_title = |new: &usize| self.new[*new].title.contains(&self.old[old].title);
            if let Some(position) = candidates.iter().position(holds_title) {
                self.found[old] = Some(candidates.remove(position));
            }
        }
    }
}

/// What to know of `items` from now on, given where the known ones were `found`.
pub fn update(known: &[KnownItem], found: &[Option<usize>], items: &[Item]) -> Vec<KnownItem> {
    let mut updated: Vec<KnownItem> = items
        .iter()
        .map(|item| KnownItem {
            id: item.id.clone(),
            title: item.title.clone(),
            status: item.status,
            criteria: item.criteria.clone(),
        })
        .collect();
    for (old, index) in known.iter().zip(found) {
        if let Some(new) = index.and_then(|index| updated.get_mut(index)) {
            *new = KnownItem { status: new.status, ..old.clone() };
        }
    }
    for item in &mut updated {
        if !item.status.needs_work() {
            item.criteria.clear();
        }
    }
    updated
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Plan;

    fn items(markdown: &str) -> Vec<Item> {
        Plan::file("PLAN.md").parse(markdown).unwrap().items
    }

    fn pairs(before: &str, after: &str) -> Vec<Option<usize>> {
        find(&update(&[], &[], &items(before)), &items(after))
    }

    #[test]
    fn markup_case_and_status_remarks_do_not_make_another_item() {
        let after = "- [x] **write** the `lexer`\n- [x] Write the parser.";
        let before = "- [ ] Write the parser (in progress)\n- [ ] TODO: Write the lexer";
        assert_eq!(pairs(before, after), [Some(1), Some(0)]);
    }

    #[test]
    fn a_number_is_no_part_of_a_longer_number() {
        assert_eq!(pairs("- [ ] task 1", "- [ ] task 10"), [None]);
    }

    #[test]
    fn the_longest_title_takes_an_annotated_item() {
        let before = "- [ ] parser\n- [ ] parser tests";
        assert_eq!(pairs(before, "- [x] parser tests, see notes"), [None, Some(0)]);
    }

    #[test]
    fn of_two_items_with_one_title_the_open_one_is_kept() {
        assert_eq!(pairs("- [x] test\n- [ ] test", "- [x] test"), [None, Some(0)]);
    }

    #[test]
    fn an_item_keeps_its_first_title_and_takes_its_new_status() {
        let known = update(&[], &[], &items("- [ ] parser"));
        let after = items("- [x] parser, which took a while");
        let updated = update(&known, &find(&known, &after), &after);
        assert_eq!((updated[0].title.as_str(), updated[0].status), ("parser", ItemStatus::Done));
    }
}
