//! Changes a plan's text, and disturbs no other byte of it.
//!
//! Plans come in too many shapes for each to have a writer. So each likely edit is tried, and the first
//! is kept after which the plan reads as it should.

mod adding;
mod marking;
mod removing;

use std::ops::Range;
use std::sync::LazyLock;

use ralph_support::text::pattern;
use regex::Regex;
use serde_json::Value;

use super::{Item, ItemStatus, Plan, PlanError, TaskList};

/// How many places are tried for one edit.
const MOST_TRIES: usize = 24;

/// A JSON member whose value could say where an item stands.
static MEMBER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#""([\w-]+)"\s*:\s*(true|false|null|[01]\b|"[\w -]{0,20}")"#));

/// The same in YAML.
static YAML_MEMBER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?mR)([\w-]+)["']?[ \t]*:[ \t]+(["']?[\w-]{1,20}["']?)[ \t]*(?:[#,}]|$)"#)
});

type Edit = (Range<usize>, String);

fn applied(text: &str, (range, new): &Edit) -> String {
    format!("{}{new}{}", &text[..range.start], &text[range.end..])
}

fn outline(items: &[Item]) -> Vec<(&str, ItemStatus)> {
    items.iter().map(|item| (item.title.as_str(), item.status)).collect()
}

/// Where the title of `item` stands in `text`, as plain text or within a JSON string.
fn positions(text: &str, item: &Item) -> Vec<usize> {
    let quoted = Value::from(item.title.as_str()).to_string();
    let found =
        text.match_indices(&item.title).chain(text.match_indices(&quoted[1..quoted.len() - 1]));
    let mut positions: Vec<usize> = found.map(|(at, _)| at).collect();
    if positions.is_empty() {
        // It is written with escapes or over several lines, so its longest plain part has to do.
        let parts = item.title.split(|letter: char| !letter.is_ascii_alphanumeric());
        let longest = parts.max_by_key(|part| part.len()).filter(|part| !part.is_empty());
        let part = longest.or(item.id.as_deref());
        positions
            .extend(part.into_iter().flat_map(|part| text.match_indices(part)).map(|(at, _)| at));
    }
    positions.sort_unstable();
    positions.dedup();
    positions
}

fn line_end(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}

/// The lines of `text` after any byte-order mark, each with its offset and its line end.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut start = text.len() - text.trim_start_matches('\u{feff}').len();
    std::iter::from_fn(move || {
        let rest = Some(&text[start..]).filter(|rest| !rest.is_empty())?;
        let length = match rest.bytes().position(|byte| byte == b'\r' || byte == b'\n') {
            Some(end) => end + 1 + usize::from(rest[end..].starts_with("\r\n")),
            None => rest.len(),
        };
        start += length;
        Some((start - length, &rest[..length]))
    })
}

impl Plan {
    /// `text` with the item at `index` marked as `status`, and no other byte changed.
    pub fn with_status(
        &self,
        text: &str,
        index: usize,
        status: ItemStatus,
    ) -> Result<String, PlanError> {
        let items = self.parse(text)?.items;
        let cannot = || {
            PlanError::Unreadable(format!("item {} cannot be changed in this layout", index + 1))
        };
        let item = items.get(index).ok_or_else(cannot)?;
        if item.status == status {
            return Ok(text.to_owned());
        }
        let mut wanted = outline(&items);
        wanted[index].1 = status;
        let reads_right =
            |edited: &String| self.parse(edited).is_ok_and(|list| outline(&list.items) == wanted);
        let edits = marking::edits(self, text, &items, index, status);
        edits.iter().map(|edit| applied(text, edit)).find(reads_right).ok_or_else(cannot)
    }

    /// As [`with_status`](Self::with_status) for a tick, without reading the plan again. `list` is that of `text`, or of a
    /// version that differs only in other ticks. `None` unless the item has a plain box on a line of its own.
    pub fn with_tick(&self, text: &str, list: &TaskList, index: usize) -> Option<String> {
        let (item, is_tick) = (
            list.items.get(index)?,
            self.marked("x").is_none_or(|status| status == ItemStatus::Done),
        );
        let (line, mark) = item
            .mark
            .clone()
            .filter(|(_, mark)| is_tick && !item.status_is_word && mark.len() == 1)?;
        let start = lines(text).nth(line)?.0;
        let place = start + mark.start..start + mark.end;
        (text.get(place.clone())? == " ").then(|| applied(text, &(place, "x".into())))
    }

    /// `text` with another id for the item that has `old`, also where items depend on it.
    pub fn with_id(&self, text: &str, old: &str, new: &str) -> Result<String, PlanError> {
        let ids = |list: &TaskList| -> Vec<String> {
            list.items
                .iter()
                .flat_map(|item| item.id.iter().chain(&item.depends_on))
                .cloned()
                .collect()
        };
        let (mut text, mut list) = (text.to_owned(), self.parse(text)?);
        let (lower, is_in_word) = (text.to_ascii_lowercase(), |c: char| c.is_alphanumeric());
        let stands_alone = |at: &usize| {
            !lower[..*at].ends_with(is_in_word) && !lower[at + old.len()..].starts_with(is_in_word)
        };
        let wanted = old.to_ascii_lowercase();
        for at in lower
            .rmatch_indices(&wanted)
            .map(|(at, _)| at)
            .filter(stands_alone)
            .take(10 * MOST_TRIES)
        {
            let edited = applied(&text, &(at..at + old.len(), new.into()));
            if let Some(now) = self.parse(&edited).ok().filter(|now| ids(now) != ids(&list)) {
                (text, list) = (edited, now);
            }
        }
        Ok(text)
    }

    /// `text` without the open or blocked items that have this title, and without what is nested under them. In a
    /// layout that one cannot be cut out of, it is cancelled instead.
    pub fn without_item(&self, text: &str, title: &str) -> Result<String, PlanError> {
        let items_of = |text: &str| match self.parse(text) {
            Err(PlanError::Empty) => Ok(Vec::new()),
            list => list.map(|list| list.items),
        };
        let mut text = text.to_owned();
        loop {
            let items = items_of(&text)?;
            let Some(index) =
                items.iter().position(|item| item.title == title && item.status.needs_work())
            else {
                return Ok(text);
            };
            let nested = crate::item::nested_under(&items, index).count();
            let without = |count: usize| {
                [outline(&items[..index]), outline(&items[index + 1 + count..])].concat()
            };
            let reads_right = |edited: &String| {
                items_of(edited)
                    .is_ok_and(|now| [without(nested), without(0)].contains(&outline(&now)))
            };
            let edits = removing::edits(self, &text, &items[index]);
            text = match edits.iter().map(|edit| applied(&text, edit)).find(reads_right) {
                Some(edited) => edited,
                None => self.with_status(&text, index, ItemStatus::Skipped)?,
            };
        }
    }

    /// `text` with the blocked items for which `is_meant` holds open again.
    pub fn with_reopened(
        &self,
        text: &str,
        is_meant: impl Fn(&Item) -> bool,
    ) -> Result<String, PlanError> {
        let items = self.parse(text)?.items.into_iter().enumerate();
        let mut blocked =
            items.filter(|(_, item)| item.status == ItemStatus::Blocked && is_meant(item));
        blocked.try_fold(text.to_owned(), |text, (index, _)| {
            self.with_status(&text, index, ItemStatus::Open)
        })
    }

    /// The edit of `text` that ticks the item at `index` of its `list`, in words for an agent.
    pub fn how_to_tick(&self, text: &str, list: &TaskList, index: usize) -> Option<String> {
        let item = list.items.get(index)?;
        if let Some((line, mark)) = &item.mark {
            let now = lines(text).nth(*line)?.1.get(mark.clone())?;
            return Some(if item.status_is_word {
                format!("its status `{now:.40}` reads `Done`")
            } else {
                format!("its `[{now}]` reads `[x]`")
            });
        }
        let ticked = self.with_status(text, index, ItemStatus::Done).ok()?;
        let at = text.bytes().zip(ticked.bytes()).position(|(old, new)| old != new)?;
        let pattern = if self.is_yaml() { &YAML_MEMBER } else { &MEMBER };
        let member_in = |text: &str| {
            pattern.captures_iter(text).find_map(|member| {
                let (start, value) = (member.get(0)?.start(), member.get(2)?);
                (value.end() >= at).then(|| text[start..value.end()].to_owned())
            })
        };
        let new = member_in(&ticked)?;
        Some(match member_in(text).filter(|old| old.split(':').next() == new.split(':').next()) {
            Some(old) => format!("its `{old}` reads `{new}`"),
            None => format!("it has `{new}`"),
        })
    }

    /// `text` with a new open item after its last, unless it has an open one of that title.
    pub fn with_item(&self, text: &str, title: &str) -> Result<String, PlanError> {
        let items = match self.parse(text) {
            Err(PlanError::Empty) => Vec::new(),
            list => list?.items,
        };
        let new = (title, ItemStatus::Open);
        if outline(&items).contains(&new) {
            return Ok(text.to_owned());
        }
        let edits = adding::edits(self, text, &items, title);
        let reads_right = |edited: &String| {
            let Ok(list) = self.parse(edited) else { return false };
            let mut others = outline(&list.items);
            others.retain(|item| *item != new);
            list.items.len() == items.len() + 1 && others == outline(&items)
        };
        let edited = edits.iter().map(|edit| applied(text, edit)).find(reads_right);
        edited.ok_or_else(|| PlanError::Unreadable("no item can be added in this layout".into()))
    }
}
