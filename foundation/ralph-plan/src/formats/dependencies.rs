//! What a checklist says in words about its order: `(depends on T3)`, GSD's phases, and Kiro's `1.` and `1.1`.

use std::collections::HashMap;
use std::sync::LazyLock;

use ralph_support::text::pattern;
use regex::Regex;

use super::Draft;
use crate::Item;

/// Such as `T012` or `2.1`.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\W*(T\d+|\d+(?:\.\d+)*)\b"));
static DEPENDS_ON: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\(depends on:? ([^)]*)\)"));
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u)#\d+|\bT\d+|\b\d+(?:\.\d+)*"));
static PHASE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)^\W*phase\s+(\d+(?:\.\d+)?)"));

pub(super) fn number(item: &Item) -> Option<&str> {
    Some(NUMBER.captures(&item.title)?.get(1)?.as_str())
}

/// An item names another by its number, by the number of its issue, or by its title. A name that matches none is
/// left in `depends_on`, for the list to tell of.
pub(super) fn of_titles(items: &mut [Item]) {
    if !items.iter().any(|item| DEPENDS_ON.is_match(&item.title)) {
        return;
    }
    let mut index_of: HashMap<String, usize> = HashMap::new();
    for (index, item) in items.iter().enumerate() {
        let own = DEPENDS_ON.replace(&item.title, "");
        let issues = REFERENCE
            .find_iter(&own)
            .map(|found| found.as_str())
            .filter(|name| name.starts_with('#'));
        index_of.extend(
            issues.chain(number(item)).chain([own.trim()]).map(|name| (name.to_lowercase(), index)),
        );
    }
    for item in items {
        let Some(found) = DEPENDS_ON.captures(&item.title) else { continue };
        for part in found[1].split(',').map(str::trim) {
            let mut names: Vec<&str> =
                REFERENCE.find_iter(part).map(|found| found.as_str()).collect();
            if names.is_empty() || index_of.contains_key(&part.to_lowercase()) {
                names = vec![part];
            }
            for name in names {
                match index_of.get(&name.to_lowercase()) {
                    Some(index) => item.after.push(*index),
                    None => item.depends_on.push(name.into()),
                }
            }
        }
    }
}

/// Nests `1.1` under the `1.` before it, where it is not indented. Returns whether there was such an item.
pub(super) fn nest_by_number(items: &mut [Item]) -> bool {
    let (mut above, mut is_flat) = (Vec::<(String, usize)>::new(), false);
    for (index, item) in items.iter_mut().enumerate().filter(|(_, item)| item.parent.is_none()) {
        let own = number(item).map(str::to_owned);
        while above
            .pop_if(|(outer, _)| !own.as_ref().is_some_and(|own| own.starts_with(&*outer)))
            .is_some()
        {}
        item.parent = above.last().map(|(_, index)| *index);
        is_flat |= item.parent.is_some();
        above.extend(own.map(|own| (own + ".", index)));
    }
    is_flat
}

/// Each phase waits for those that it names, and its box in the overview waits for the boxes under its heading.
pub(super) fn of_phases(draft: &mut Draft) {
    let phase = |text: &str| Some(PHASE.captures(text)?[1].to_owned());
    let Draft { items, stages, with_dependencies, phases, notes } = draft;
    let stage_of: HashMap<String, usize> =
        phases.iter().filter_map(|(heading, stage, _)| Some((phase(heading)?, *stage))).collect();
    for (heading, stage, names) in phases.iter().filter(|(heading, ..)| PHASE.is_match(heading)) {
        stages[*stage].clear();
        with_dependencies.push(*stage);
        // A remark such as "(first phase)" names none.
        for name in REFERENCE
            .find_iter(names.split('(').next().unwrap_or_default())
            .map(|found| found.as_str())
        {
            let in_overview =
                || items.iter().any(|item| phase(&item.title).as_deref() == Some(name));
            match stage_of.get(name) {
                Some(earlier) => stages[*stage].push(*earlier),
                None if in_overview() => stages[*stage].push(0),
                None => notes.push(format!(
                    "{heading:.80} depends on phase {name}, which the plan does not have."
                )),
            }
        }
    }
    let mut members: HashMap<usize, Vec<usize>> = HashMap::new();
    items
        .iter()
        .enumerate()
        .for_each(|(index, item)| members.entry(item.stage).or_default().push(index));
    for item in items {
        if let Some(stage) = phase(&item.title)
            .and_then(|own| stage_of.get(&own))
            .filter(|stage| **stage != item.stage)
        {
            item.stage = *stage;
            item.after.extend(members.get(stage).into_iter().flatten());
        }
    }
}
