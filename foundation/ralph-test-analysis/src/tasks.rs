//! Follows a check's command through task runners' files and shell scripts, to all the scripts that it runs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::LazyLock;

use ralph_support::paths::file_name;
use ralph_support::text::pattern;
use regex::Regex;

/// Each file, and the programs that read it.
const TASK_FILES: &[(&str, &[&str])] = &[
    ("package.json", &["npm", "pnpm", "yarn", "bun"]),
    ("Makefile", &["make"]),
    ("makefile", &["make"]),
    ("GNUmakefile", &["make"]),
    ("justfile", &["just"]),
    ("Justfile", &["just"]),
    (".justfile", &["just"]),
];

const MOST_FILES: usize = 1000;

/// What some commands lead to. Give it each file that [`next_file`](Self::next_file) asks for.
#[derive(Debug)]
pub struct Reached {
    scripts_in: fn(&str) -> Vec<PathBuf>,
    /// Those of the project, in any directory, since a command may change to one.
    task_files: BTreeSet<String>,
    commands: Vec<String>,
    unread: Vec<String>,
    files: BTreeSet<String>,
    /// The file names of scripts whose program or directory is in a variable.
    names: BTreeSet<String>,
    /// Every word of every command on the way.
    words: BTreeSet<String>,
    unused_tasks: Vec<Task>,
}

impl Reached {
    /// `project` has the paths of all files, if they are known. `scripts_in` gives the scripts that a shell command runs.
    pub fn new(
        commands: impl Iterator<Item = String>,
        project: &[String],
        scripts_in: fn(&str) -> Vec<PathBuf>,
    ) -> Self {
        let nested = project.iter().filter(|path| !runners_of(path).is_empty()).cloned();
        let task_files = TASK_FILES.iter().map(|(file, _)| (*file).into()).chain(nested).collect();
        let (commands, (unread, files, names, words, unused_tasks)) =
            (commands.collect(), Default::default());
        Self { scripts_in, task_files, commands, unread, files, names, words, unused_tasks }
    }

    /// Whether the commands run `path`, or go through it. `package.json` does not count, since it is a manifest too.
    pub fn has(&self, path: &str) -> bool {
        let name = file_name(path);
        let is_task_file = has_any(&self.words, runners_of(path));
        let is_included = name.ends_with(".mk") && self.words.contains("make");
        let is_script = self.files.contains(path) || self.names.contains(name);
        name != "package.json" && (is_script || is_task_file || is_included)
    }

    /// The next file whose text is needed.
    pub fn next_file(&mut self) -> Option<String> {
        static BEHIND_VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r#"(?m)(?:^"?\$.*?|\$.*/)([\w.-]+\.(?:sh|py|[cm]?[jt]s|rb|pl))\b"#)
        });
        loop {
            let used = self.unused_tasks.extract_if(.., |task| has_any(&self.words, &task.names));
            self.commands.extend(used.map(|task| task.body));
            let Some(command) = self.commands.pop() else { return self.unread.pop() };
            let words = command.split(|c: char| c.is_whitespace() || "'\"&|;()".contains(c));
            self.words.extend(words.map(str::to_owned));
            let names = BEHIND_VARIABLE.captures_iter(&command);
            self.names.extend(names.map(|found| found[1].to_owned()));
            let scripts = (self.scripts_in)(&command).into_iter().filter(|path| path.is_relative());
            let scripts = scripts.map(|script| script.display().to_string());
            let task_files =
                self.task_files.extract_if(.., |path| has_any(&self.words, runners_of(path)));
            for path in scripts.chain(task_files) {
                if self.files.len() < MOST_FILES && self.files.insert(path.clone()) {
                    self.unread.push(path);
                }
            }
        }
    }

    /// Goes on through the file at `path`.
    pub fn add_file(&mut self, path: &str, text: String) {
        let has_shebang =
            text.lines().take(1).any(|line| line.starts_with("#!") && line.contains("sh"));
        if !runners_of(path).is_empty() {
            let cd =
                path.rsplit_once('/').map(|(dir, _)| format!("cd '{dir}'\n")).unwrap_or_default();
            let in_its_dir = |task: Task| Task { body: cd.clone() + &task.body, ..task };
            self.unused_tasks.extend(parse(path, &text).into_iter().map(in_its_dir));
        } else if path.ends_with(".sh") || has_shebang {
            self.commands.push(text);
        }
    }
}

fn runners_of(path: &str) -> &'static [&'static str] {
    TASK_FILES.iter().find(|(file, _)| *file == file_name(path)).map_or(&[], |(_, runners)| runners)
}

fn has_any(words: &BTreeSet<String>, wanted: &[impl AsRef<str>]) -> bool {
    wanted.iter().any(|word| words.contains(word.as_ref()))
}

/// A target, a recipe or a script.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Task {
    /// A command that has one of these words runs it.
    names: Vec<String>,
    /// Its shell commands, after the names of the tasks that it needs.
    body: String,
}

/// The tasks in one of the [`TASK_FILES`].
fn parse(path: &str, text: &str) -> Vec<Task> {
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
            let needs = found.get(2).map_or("", |needs| needs.as_str());
            tasks.push(Task { names, body: format!(": {needs}\n") });
        } else if let Some(task) =
            tasks.last_mut().filter(|_| line.starts_with(char::is_whitespace))
        {
            task.body.extend([line.trim_start().trim_start_matches(['@', '-']), "\n"]);
        }
    }
    tasks
}
