//! What a run delivers: the items of its plan, and the files that it changed.

use std::path::Path;

use ralph_core::plan::{ItemStatus, Plan, TaskList};
use ralph_core::run::RunState;
use ralph_core::workspace::{FileStat, Git};

use crate::wording::{brief, count};

/// How many items, and how many files, are listed.
const MOST_ROWS: usize = 300;

#[derive(Default)]
pub struct Delivery {
    pub items: Vec<PlanRow>,
    pub more_items: usize,
    pub files: Vec<FileRow>,
    pub more_files: usize,
    /// Such as `3 files, +20 −4`.
    pub total: String,
}

pub struct PlanRow {
    pub title: String,
    pub is_done: bool,
    pub is_blocked: bool,
    /// Such as ` (its check passes)`, if the run has finished it.
    pub evidence: String,
}

pub struct FileRow {
    pub path: String,
    pub lines: String,
}

impl Delivery {
    /// Whatever cannot be read any more, as outside git, is left out.
    pub async fn add_files(&mut self, state: &RunState, git: &Git) {
        let files = git.diffstat(state).await.unwrap_or_default();
        let lines = files.iter().filter_map(|file| file.lines);
        let (added, removed): (Vec<u64>, Vec<u64>) = lines.unzip();
        let sum = (added.iter().sum(), removed.iter().sum());
        let row = |file: &FileStat| FileRow {
            path: brief(&file.path, 200),
            lines: file.lines.map_or("binary".into(), changed_lines),
        };
        self.files = files.iter().take(MOST_ROWS).map(row).collect();
        self.more_files = files.len().saturating_sub(MOST_ROWS);
        self.total = format!("{}, {}", count(files.len() as u64, "file"), changed_lines(sum));
    }

    pub async fn add_items(&mut self, state: &RunState, git: Option<&Git>, plan: &Plan) {
        let mut items =
            read_plan(state, git, plan).await.map(|list| list.items).unwrap_or_default();
        items.retain(|item| item.status != ItemStatus::Skipped);
        let finished = state.finished_items();
        // An agent may have added a remark to the title.
        let evidence = |title: &str| {
            finished
                .iter()
                .filter(|item| title.contains(&item.title))
                .max_by_key(|item| item.title.len())
        };
        let row = |item: &ralph_core::plan::Item| PlanRow {
            evidence: evidence(&item.title)
                .filter(|_| item.status == ItemStatus::Done)
                .map(|item| format!(" ({})", item.evidence))
                .unwrap_or_default(),
            title: brief(&item.title, 200),
            is_done: item.status == ItemStatus::Done,
            is_blocked: item.status == ItemStatus::Blocked,
        };
        self.items = items.iter().take(MOST_ROWS).map(row).collect();
        self.more_items = items.len().saturating_sub(MOST_ROWS);
    }
}
fn changed_lines((added, removed): (u64, u64)) -> String {
    format!("+{added} −{removed}")
}

async fn read_plan(state: &RunState, git: Option<&Git>, plan: &Plan) -> Option<TaskList> {
    let read = async |path: &Path| git?.read(state, &path.to_string_lossy()).await.ok()?;
    let plan = match plan.state_file() {
        Some(file) => plan.with_state(read(&file).await.as_deref()),
        None => plan.clone(),
    };
    match read(plan.path()).await {
        Some(text) => plan.parse(&text).ok(),
        None => plan.load(&state.location()?.dir).ok(),
    }
}
