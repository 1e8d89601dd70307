//! `ralph init`.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use ralph_core::plan::Plan;

use crate::Result;
use crate::settings::FILE;
use crate::term::{field, say};

/// Where plans are usually kept.
const PLANS: &[&str] = &[
    "PLAN.md",
    "prd.json",
    "IMPLEMENTATION_PLAN.md",
    "fix_plan.md",
    "@fix_plan.md",
    "TODO.md",
    "BACKLOG.md",
    "TASKS.md",
    "plan.md",
    "todo.md",
    "tasks.md",
    "tasks.json",
    "feature_list.json",
    ".ralph/fix_plan.md",
    "scripts/ralph/prd.json",
    ".taskmaster/tasks/tasks.json",
];

/// A plan that is there already, and has work left.
fn existing_plan() -> Option<&'static str> {
    let has_work =
        |name: &&str| Plan::file(name).load(".").is_ok_and(|list| list.done < list.total);
    PLANS.iter().copied().find(has_work)
}

pub fn init() -> Result {
    let (gate, setup) = match ralph_core::workspace::guess::guess(".".as_ref()) {
        Some(commands) => (Some(commands.gate), commands.setup),
        None => (None, None),
    };
    let line = |key: &str, value: &Option<String>, example: &str| match value {
        Some(value) => format!("{key} = {}", toml::Value::from(value.as_str())),
        None => format!("# {key} = {example:?}"),
    };
    let plan = existing_plan();
    let for_plan = |text: &str| {
        let mut text = text.replace("`PLAN.md`", &format!("`{}`", plan.unwrap_or("PLAN.md")));
        if plan.is_some_and(|name| name.ends_with(".json")) {
            text = text.replace(": `- [x]`", ", in the way that the file has for done items");
            text = text.replace("mark it `- [!]`", "give it the status `blocked`");
        }
        text
    };
    let settings = include_str!("../../../assets/init/ralph.toml.in")
        .replace("@GATE@", &line("gate", &gate, "make test"))
        .replace("@PLAN@", plan.unwrap_or("PLAN.md"))
        .replace("@SETUP@", &line("setup", &setup, "npm ci"));
    let mut files = vec![("PROMPT.md", for_plan(include_str!("../../../assets/init/PROMPT.md")))];
    if plan.is_none() {
        files.push(("PROMPT_PLAN.md", include_str!("../../../assets/init/PROMPT_PLAN.md").into()));
        files.push(("PLAN.md", include_str!("../../../assets/init/PLAN.md").into()));
    }
    files.push(("GUARDRAILS.md", include_str!("../../../assets/init/GUARDRAILS.md").into()));
    files.push(("ACTIVITY.md", include_str!("../../../assets/init/ACTIVITY.md").into()));
    files.push((FILE, settings));
    for (name, content) in files {
        match create(name, &content) {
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
    let first_step = match plan {
        Some(plan) => format!("Look over {plan}, which is taken for the plan"),
        None => "In PLAN.md, write the goal and the tasks".into(),
    };
    say(format!(
        "\nNext:\n  \
         1. {first_step}.\n  \
         2. In {FILE}, choose the agent,\n     and {gate}.\n  \
         3. Run `ralph doctor`, then `ralph run`, and in the end `ralph merge`."
    ));
    Ok(ExitCode::SUCCESS)
}

/// A half-written file would be kept by the next `ralph init`, so none is left.
fn create(name: &str, content: &str) -> std::io::Result<()> {
    File::create_new(name)?
        .write_all(content.as_bytes())
        .inspect_err(|_| drop(fs::remove_file(name)))
}
