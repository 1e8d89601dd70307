//! A plan that is a folder, with one file for each task, as Backlog.md keeps it.
//!
//! Its files are joined into one text, so that it is read, compared and edited as any other plan is.

use std::path::{Path, PathBuf};

/// Starts the line that names a file. It is ASCII's record separator, which no text has.
pub(crate) const SEPARATOR: char = '\u{1e}';

/// Whether the plan at `path` may be such a folder: it is named `backlog`, or `backlog/tasks`.
pub fn may_be_folder(path: &Path) -> bool {
    ["backlog", ".backlog", "backlog/tasks", ".backlog/tasks"]
        .iter()
        .any(|name| path.ends_with(name))
}

/// The directories whose Markdown files are the tasks of that folder.
pub(crate) fn task_dirs(path: &Path) -> Vec<PathBuf> {
    if path.ends_with("tasks") {
        vec![path.into()]
    } else {
        vec![path.join("tasks"), path.join("completed")]
    }
}

/// Those of `files` that are tasks of the folder at `path`.
pub fn task_files(path: &Path, mut files: Vec<String>) -> Vec<String> {
    let dirs = task_dirs(path);
    files.retain(|file| {
        file.ends_with(".md") && dirs.iter().any(|dir| Path::new(file).parent() == Some(dir))
    });
    // `task-2` comes before `task-10`.
    files.sort_by_cached_key(|file| {
        let name = ralph_support::paths::file_name(file).split(' ').next().unwrap_or_default();
        (
            name.split(|c: char| !c.is_ascii_digit())
                .filter_map(|number| number.parse().ok())
                .collect::<Vec<u64>>(),
            file.clone(),
        )
    });
    files
}

/// The text of a plan that has these files, each with its path.
pub fn join(files: impl IntoIterator<Item = (String, String)>) -> String {
    files.into_iter().map(|(path, content)| format!("{SEPARATOR}{path}\n{content}\n")).collect()
}

pub(crate) fn is_joined(text: &str) -> bool {
    text.starts_with(SEPARATOR)
}

/// The files that hold `text`, which is that of the plan at `path`. There is one, unless the plan is a folder.
pub fn split(path: &str, text: &str) -> Vec<(String, String)> {
    if !is_joined(text) {
        return vec![(path.into(), text.into())];
    }
    let files = text.split(SEPARATOR).filter_map(|file| file.strip_suffix('\n')?.split_once('\n'));
    // A task's own text must not be able to name a file elsewhere.
    let is_task = |file: &str| !task_files(path.as_ref(), vec![file.into()]).is_empty();
    files
        .filter(|(file, _)| is_task(file))
        .map(|(file, content)| (file.into(), content.into()))
        .collect()
}
