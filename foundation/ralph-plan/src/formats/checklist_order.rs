//! What a checklist says about its order: spec-kit's `[P]`, Kiro's `(P)` and waves, and ralphex's tasks.

use std::collections::HashMap;
use std::sync::LazyLock;

use ralph_support::text::pattern;
use regex::Regex;
use serde_json::Value;

use super::Draft;
use super::dependencies::{self, number};
use super::object::scalar;
use crate::Item;

static TASK_HEADING: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)^(?:task|iteration) \d+"));

fn is_marked(item: &Item) -> bool {
    item.title.contains("[P]") || item.title.contains("(P)")
}

/// `fences` are the file's JSON documents. The stages of `draft` are its headings so far.
pub(super) fn apply(draft: &mut Draft, fences: &[Value]) {
    dependencies::of_titles(&mut draft.items);
    let is_numbered_flat = dependencies::nest_by_number(&mut draft.items);
    let waves = fences.iter().find_map(|fence| fence["waves"].as_array());
    let wave_of = waves.map(|waves| wave_of_each_number(waves)).unwrap_or_default();
    let wave = |item: &Item| wave_of.get(number(item)?).copied();
    if draft.items.iter().any(|item| wave(item).is_some()) {
        set_steps(&mut draft.items, |item| wave(item).is_some());
        order_by_waves(draft, wave);
    } else if is_numbered_flat || draft.items.iter().any(is_marked) {
        set_steps(&mut draft.items, is_marked);
        order_by_marks(draft);
    } else {
        set_steps(&mut draft.items, |_| false);
        chain_tasks(&mut draft.items);
        dependencies::of_phases(draft);
    }
}

/// A nested box is a step of its parent. But if a sibling `stands_alone`, each is work of its own, and
/// the parent only sums them up.
fn set_steps(items: &mut [Item], stands_alone: impl Fn(&Item) -> bool) {
    let mut sums_up = vec![false; items.len()];
    for index in (0..items.len()).rev() {
        if let Some(parent) = items[index].parent {
            sums_up[parent] |= sums_up[index] || stands_alone(&items[index]);
        }
    }
    for index in 0..items.len() {
        match items[index].parent {
            Some(parent) if sums_up[parent] => items[parent].after.push(index),
            parent => items[index].step_of = parent,
        }
    }
}

/// The indexes of the items, with each one that sums others up after those.
fn in_working_order(items: &[Item]) -> Vec<usize> {
    let (mut order, mut pending) = (Vec::<usize>::new(), Vec::<usize>::new());
    for (index, item) in items.iter().enumerate().filter(|(_, item)| item.step_of.is_none()) {
        while let Some(finished) = pending.pop_if(|last| Some(*last) != item.parent) {
            order.push(finished);
        }
        pending.push(index);
    }
    order.extend(pending.into_iter().rev());
    order
}

/// Marked neighbours under one heading share a stage, and every other item has its own.
fn order_by_marks(draft: &mut Draft) {
    draft.stages.clear();
    // The heading and the stage of the item before, if that was marked.
    let mut shared: Option<(usize, usize)> = None;
    for index in in_working_order(&draft.items) {
        let (heading, is_marked) = (draft.items[index].stage, is_marked(&draft.items[index]));
        let stage = match shared {
            Some((same, stage)) if same == heading && is_marked => stage,
            _ => draft.next_stage(),
        };
        shared = is_marked.then_some((heading, stage));
        draft.items[index].stage = stage;
    }
}

fn wave_of_each_number(waves: &[Value]) -> HashMap<String, usize> {
    let mut wave_of: HashMap<String, usize> = HashMap::new();
    for (index, wave) in waves.iter().enumerate() {
        let numbers = wave.as_array().or(wave["tasks"].as_array()).into_iter().flatten();
        wave_of.extend(numbers.filter_map(scalar).map(|number| (number, index)));
    }
    wave_of
}

/// An item that no wave names, such as a checkpoint, follows the latest wave of those before it.
fn order_by_waves(draft: &mut Draft, wave: impl Fn(&Item) -> Option<usize>) {
    draft.stages.clear();
    let mut after_latest: usize = 0;
    for index in in_working_order(&draft.items) {
        let stage = wave(&draft.items[index]).map_or(after_latest, |wave| 2 * wave + 1);
        after_latest = after_latest.max(stage + stage % 2);
        draft.items[index].stage = stage;
    }
    while draft.next_stage() < after_latest {}
}

/// Under a heading such as `Task 3`, or one that has a box itself, the boxes are the steps of one piece of work.
fn chain_tasks(items: &mut [Item]) {
    let mut previous: Option<usize> = None;
    for index in 0..items.len() {
        let item = &items[index];
        if item.parent.is_some() {
            continue;
        }
        let is_task = item.group.as_ref().is_some_and(|heading| TASK_HEADING.is_match(heading))
            || previous.map(|previous| &items[previous]).is_some_and(|before| {
                before.step_of.is_some() || before.group.as_ref() == Some(&before.title)
            });
        let before = previous.filter(|previous| is_task && items[*previous].stage == item.stage);
        items[index].step_of = before;
        previous = Some(index);
    }
}
