//! `ralph init`.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use crate::Result;
use crate::settings::FILE;
use crate::term::{field, say};

/// A file that gives a kind of project away, the command that tests it, and what a new worktree needs.
const PROJECTS: [(&str, &str, Option<&str>); 9] = [
    ("Cargo.toml", "cargo test --workspace --no-fail-fast", None),
    ("go.mod", "go test -v ./...", None),
    ("package-lock.json", "npm test", Some("npm ci")),
    ("package.json", "npm test", Some("npm install --no-package-lock")),
    ("pyproject.toml", "python3 -m pytest", None),
    ("pytest.ini", "python3 -m pytest", None),
    ("setup.py", "python3 -m pytest", None),
    ("conftest.py", "python3 -m pytest", None),
    ("requirements.txt", "python3 -m pytest", None),
];

pub fn init() -> Result {
    let project = PROJECTS.iter().find(|(sign, ..)| Path::new(sign).exists());
    let (gate, setup) = project.map_or((None, None), |(_, gate, setup)| (Some(*gate), *setup));
    let line = |key, value: Option<&str>, example| match value {
        Some(value) => format!("{key} = {value:?}"),
        None => format!("# {key} = {example:?}"),
    };
    let settings = include_str!("../../assets/init/ralph.toml.in")
        .replace("@GATE@", &line("gate", gate, "make test"))
        .replace("@SETUP@", &line("setup", setup, "npm ci"));
    let files = [
        ("PROMPT.md", include_str!("../../assets/init/PROMPT.md")),
        ("PROMPT_PLAN.md", include_str!("../../assets/init/PROMPT_PLAN.md")),
        ("PLAN.md", include_str!("../../assets/init/PLAN.md")),
        ("GUARDRAILS.md", include_str!("../../assets/init/GUARDRAILS.md")),
        ("ACTIVITY.md", include_str!("../../assets/init/ACTIVITY.md")),
        (FILE, &settings),
    ];
    for (name, content) in files {
        match create(name, content) {
            Ok(()) => say(field("wrote", name)),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                say(field("kept", format!("{name}, which exists")))
            }
            Err(error) => return Err(format!("cannot write {name}: {error}").into()),
        };
    }
    let gate = match gate {
        Some(gate) => format!("check the gate, guessed as `{gate}`"),
        None => "set `gate` to the command that tests the project".into(),
    };
    say(format!(
        "\nNext:\n  \
         1. In PLAN.md, write the goal and the tasks.\n  \
         2. In {FILE}, choose the agent,\n     and {gate}.\n  \
         3. Commit these files, so that the run's branch merges cleanly.\n  \
         4. Run `ralph doctor`, then `ralph run`."
    ));
    Ok(ExitCode::SUCCESS)
}

/// A half-written file would be kept by the next `ralph init`, so none is left.
fn create(name: &str, content: &str) -> std::io::Result<()> {
    File::create_new(name)?
        .write_all(content.as_bytes())
        .inspect_err(|_| drop(fs::remove_file(name)))
}
