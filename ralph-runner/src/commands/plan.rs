//! `ralph plan`.

use std::path::Path;
use std::process::ExitCode;

use console::style;
use ralph_core::plan::ItemStatus;

use crate::display::lines;
use crate::settings::PlanFormat;
use crate::term::{self, say};
use crate::{Result, advice, compose};

pub fn plan(file: &Path, format: &PlanFormat, json: bool) -> Result {
    let list = compose::plan_in(file, format).load(".");
    let list =
        list.map_err(|error| format!("cannot read {} as a plan: {error}", file.display()))?;
    if json {
        term::say_json(&list);
        return Ok(ExitCode::SUCCESS);
    }
    let mut group: Option<&str> = None;
    for item in &list.items {
        let is_new_group = std::mem::replace(&mut group, item.group.as_deref()) != group;
        if is_new_group && group != Some(&item.title) {
            say(style(format!("# {}", term::brief(group.unwrap_or("no group"), 200))).dim());
        }
        let status = match item.status {
            ItemStatus::Done => style("done   ").green(),
            ItemStatus::Blocked => style("blocked").red(),
            ItemStatus::Skipped => style("skipped").dim(),
            _ => style("open   "),
        };
        let id = item.id.as_deref().filter(|id| !item.title.contains(id)).unwrap_or_default();
        let ready = if item.ready { "  (ready)" } else { "" };
        let title = term::brief(&format!("{id} {}", item.title), 200);
        say(format!("{status}  {title}{}", style(ready).cyan()));
    }
    for note in &list.notes {
        say(lines::notice(&advice::with_flags(note)));
    }
    let cycle: Vec<String> = list.cycle().iter().map(|item| term::brief(&item.key, 60)).collect();
    if !cycle.is_empty() {
        say(lines::notice(&format!("These wait for each other: {}", cycle.join(", "))));
    }
    say(style(lines::progress(&list.progress())).bold());
    Ok(ExitCode::SUCCESS)
}
