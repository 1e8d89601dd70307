//! The named commands of a task runner's file, through which a check may reach scripts.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use ralph_support::paths::file_name;
use ralph_support::text::pattern;
use regex::Regex;

/// Each file, and the programs that read it.
pub const TASK_FILES: &[(&str, &[&str])] = &[
    ("package.json", &["npm", "pnpm", "yarn", "bun"]),
    ("Makefile", &["make"]),
    ("makefile", &["make"]),
    ("GNUmakefile", &["make"]),
    ("justfile", &["just"]),
    ("Justfile", &["just"]),
    (".justfile", &["just"]),
];

/// A target, a recipe or a script.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Task {
    /// A command that has one of these words runs it.
    pub names: Vec<String>,
    /// Its shell commands, after the names of the tasks that it needs.
    pub body: String,
}

/// The tasks in one of the [`TASK_FILES`].
pub fn parse(path: &str, text: &str) -> Vec<Task> {
    static TARGET: LazyLock<Regex> = LazyLock::new(|| pattern(r"^@?(\w[\w./-]*)[^:=]*:([^=].*)?$"));
    if file_name(path) == "package.json" {
        let package: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
        let scripts: BTreeMap<String, String> =
            serde_json::from_value(package["scripts"].clone()).unwrap_or_default();
        let task = |(name, body): (String, String)| {
            let around = name.strip_prefix("pre").or(name.strip_prefix("post")).map(str::to_owned);
            Task { names: around.into_iter().chain([name]).collect(), body }
        };
        return scripts.into_iter().map(task).collect();
    }
    let mut tasks: Vec<Task> = Vec::new();
    for line in text.lines() {
        if let Some(found) = TARGET.captures(line) {
            // The first one is what a bare `make` or `just` runs.
            let default = if tasks.is_empty() { &["make", "just"][..] } else { &[] };
            let names = default.iter().copied().chain([&found[1]]).map(str::to_owned).collect();
            tasks.push(Task {
                names,
                body: format!(": {}\n", found.get(2).map_or("", |needs| needs.as_str())),
            });
        } else if let Some(task) =
            tasks.last_mut().filter(|_| line.starts_with(char::is_whitespace))
        {
            task.body.extend([line.trim_start().trim_start_matches(['@', '-']), "\n"]);
        }
    }
    tasks
}
