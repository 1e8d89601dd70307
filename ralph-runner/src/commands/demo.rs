//! `ralph demo`: a real run, in which only the agent is pretend.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use console::style;
use ralph_core::process::{Command, Environment, Supervisor};
use ralph_core::sandbox::BuiltIn;
use tempfile::TempDir;

use super::run;
use crate::runs::Runs;
use crate::settings::Layer;
use crate::term::{self, field, say};
use crate::{Result, compose};

const FILES: [(&str, &str); 6] = [
    ("scripted-agent.sh", include_str!("../../assets/demo/scripted-agent.sh")),
    ("slug/PROMPT.md", include_str!("../../assets/demo/PROMPT.md")),
    ("slug/PLAN.md", include_str!("../../assets/demo/PLAN.md")),
    ("slug/ralph.toml", include_str!("../../assets/demo/ralph.toml")),
    ("slug/slug.sh", include_str!("../../assets/demo/slug.sh")),
    ("slug/test.sh", include_str!("../../assets/demo/test.sh")),
];

const IDENTITY: &str = "[user]\nname = Scripted agent\nemail = demo@example.invalid\n";

const REPOSITORY: &str = "git init -q && git add . && git commit -qm 'Start'";

const INTRODUCTION: &str = "\
This demo's agent is scripted: a shell script, with no model, key or network.
The rest is real. In a scratch repository, it has to get `slug.sh` through its
tests. Watch iteration 2, where it claims to be done too early.
";

/// A small repository, and the scripted agent that can finish its plan.
pub struct Stage {
    /// Holds everything, and is removed with the stage.
    pub scratch: TempDir,
    /// The repository to work on.
    pub project: PathBuf,
    /// A command, which takes the seconds to pause after each line.
    pub agent: String,
    /// The whole environment for commands, with a scratch home.
    pub variables: Vec<(OsString, OsString)>,
}

impl Stage {
    /// Makes the project and the script.
    pub async fn set() -> Result<Self> {
        let scratch = tempfile::Builder::new().prefix("ralph-demo-").tempdir()?;
        let project = scratch.path().join("slug");
        let agent = format!("sh {}", term::quote(scratch.path().join(FILES[0].0).display()));
        fs::create_dir(&project)?;
        for (name, content) in FILES {
            fs::write(scratch.path().join(name), content)?;
        }
        // With a home of its own, the demo meets none of the user's git hooks or signing keys.
        fs::write(scratch.path().join(".gitconfig"), IDENTITY)?;
        let path = std::env::var_os("PATH").unwrap_or_default();
        let variables = vec![("PATH".into(), path), ("HOME".into(), scratch.path().into())];
        let supervisor = Supervisor::new(&project, Environment::from_vars(variables.clone()));
        let made = supervisor.probe(Command::shell(REPOSITORY)).await?;
        if !made.exit.success() {
            return Err(format!("the demo needs a working git; install it\n{}", made.stderr).into());
        }
        Ok(Self { scratch, project, agent, variables })
    }
}

pub(crate) async fn demo(keep: bool, json: bool) -> Result {
    let Stage { scratch, project, agent, variables } = Stage::set().await?;
    let environment = Environment::from_vars(variables);

    let mut settings = Layer::of_project(&project)?.parse()?;
    settings.output.json = json;
    // The script is ours, so the demo can do without a sandbox on a machine that has none.
    let confined = Supervisor::new(&project, environment.clone()).with_sandbox(BuiltIn::new());
    if confined.prove_sandbox().await.is_err() {
        settings.workspace.sandbox = Some(false);
    }
    // On a terminal the script takes its time, so that there is something to watch.
    let pause = u8::from(console::user_attended() && !json);
    settings.agent.agent_cmd = Some(format!("{agent} {pause}"));
    if !json {
        say(style(INTRODUCTION).cyan());
    }
    let runs = Runs::open(&project, Some(&scratch.path().join("state")))?;
    let describe = || {
        Ok(compose::describe(&settings, &project, &runs.store)?.environment(environment.clone()))
    };
    let ended = run::drive(describe, None, &settings, &runs).await?;
    if keep {
        drop(scratch.keep());
        if !json {
            say(field("go there", format!("cd {}", term::quote(project.display()))));
        }
        return Ok(ended.advise(&settings, &runs).await);
    }
    if !json {
        say("\nThe scratch repository is removed; `ralph demo --keep` leaves it.");
        say("To start in a project of your own, run `ralph init` there.");
    }
    Ok(ended.status.exit_code().into())
}
