//! The [joined](crate::folder) files of a Backlog.md folder. Each has its fields in YAML front matter.

use super::{Draft, boxes, object, yaml};
use crate::folder::SEPARATOR;
use crate::{Item, Plan, PlanError};

/// The other fields are left out, since an assignee such as `@ann` is not valid YAML.
const FIELDS: [&str; 4] = ["id", "title", "dependencies", "check"];

pub(super) fn read(plan: &Plan, text: &str) -> Result<Draft, PlanError> {
    let (mut draft, mut first_line) = (Draft::default(), 0);
    draft.next_stage();
    for file in text.split(SEPARATOR).skip(1) {
        let path = file.lines().next().unwrap_or_default();
        let item = task(plan, file, first_line)
            .map_err(|error| PlanError::Unreadable(format!("in {path}, {error}")))?;
        draft.items.extend(item);
        first_line += file.matches('\n').count();
    }
    Ok(draft)
}

/// `None` for a file with no front matter, such as a readme.
fn task(plan: &Plan, file: &str, first_line: usize) -> Result<Option<Item>, PlanError> {
    let mut lines = file.lines().enumerate().skip(1);
    if lines.next().is_none_or(|(_, line)| line.trim_start_matches('\u{feff}').trim() != "---") {
        return Ok(None);
    }
    let (mut fields, mut is_wanted, mut status) = (String::new(), false, None);
    for (index, line) in lines.by_ref().take_while(|(_, line)| line.trim() != "---") {
        if !line.starts_with([' ', '-']) {
            is_wanted = line.split_once(':').is_some_and(|(key, _)| FIELDS.contains(&key));
        }
        if let Some(value) = line.strip_prefix("status:") {
            let word = value.trim().trim_matches(['"', '\'']);
            let start = line.len() - value.len() + value.find(word).unwrap_or(0);
            status = Some((
                object::status_of_word(plan, word),
                (first_line + index, start..start + word.len()),
            ));
        }
        fields.extend(is_wanted.then_some([line, "\n"]).into_iter().flatten());
    }
    let Some((status, mark)) = status else {
        return Err(PlanError::Unreadable("there is no status".into()));
    };
    let mut item = object::item(plan, &yaml::document(&fields)?);
    // Backlog.md writes `TASK-1` in one place and `task-1` in another.
    item.id.iter_mut().chain(&mut item.depends_on).for_each(|id| id.make_ascii_lowercase());
    item.criteria = lines
        .flat_map(|(_, line)| boxes::find(plan, line))
        .map(|criterion| criterion.item.title)
        .collect();
    Ok(Some(Item { status, mark: Some(mark), status_is_word: true, ..item }))
}
