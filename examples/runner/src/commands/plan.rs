//! `ralph plan`.

use std::path::Path;
use std::process::ExitCode;

use console::style;
use ralph_core::plan::ItemStatus;

use crate::display::lines;
use crate::settings::PlanFormat;
use crate::term::{self, say};
use crate::{Result, compose};

pub fn plan(file: &Path, format: &PlanFormat, json: bool) -> Result {
    let list = compose::plan_in(file, format).load(".");
    let list =
        list.map_err(|error| format!("cannot read {} as a plan: {error}", file.display()))?;
    if json {
        term::say_json(&list);
        return Ok(ExitCode::SUCCESS);
    }
    for item in &list.items {
        let status = match item.status {
            ItemStatus::Done => style("done   ").green(),
            ItemStatus::Blocked => style("blocked").red(),
            _ => style("open   "),
        };
        let id = item.id.as_deref().filter(|id| !item.title.contains(id)).unwrap_or_default();
        say(format!("{status}  {}", term::brief(&format!("{id} {}", item.title), 200)));
    }
    say(style(lines::progress(&list.progress())).bold());
    Ok(ExitCode::SUCCESS)
}
