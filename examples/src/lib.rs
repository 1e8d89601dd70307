//! What the examples share: a choice of agent, and a project to work on.

use std::path::PathBuf;
use std::process::Command;

use ralph_core::prelude::*;
use ralph_harness_claude::Claude;
use ralph_harness_codex::Codex;
use ralph_harness_opencode::OpenCode;

/// The agent that the first argument names, or `scripted` if there is no argument.
pub fn agent(scripted: impl Agent + 'static) -> Result<Box<dyn Agent>, BoxError> {
    let Some(choice) = std::env::args().nth(1) else { return Ok(Box::new(scripted)) };
    Ok(match choice.split_once(':').unwrap_or((&choice, "")) {
        ("claude", "") => Box::new(Claude::new()),
        ("claude", model) => Box::new(Claude::new().model(model)),
        ("codex", "") => Box::new(Codex::new()),
        ("codex", model) => Box::new(Codex::new().model(model)),
        ("opencode", model) if !model.is_empty() => Box::new(OpenCode::new().model(model)),
        _ => Err(format!("`{choice}` is not claude[:MODEL], codex[:MODEL] or opencode:MODEL"))?,
    })
}

/// An observer that prints a line for each attempt, one for each gate that failed, and the ending.
pub fn print(event: &Event) {
    match event {
        Event::AttemptFinished { attempt, .. } => {
            println!("iteration {}: {}", attempt.iteration, attempt.message.trim());
            for gate in attempt.judgement.failures() {
                println!("  `{}` failed: {}", gate.name, gate.evidence.trim());
            }
        }
        Event::Stopped(summary) => println!("{}: {}", summary.outcome, summary.detail),
        _ => {}
    }
}

/// A git repository, and beside it a place for journals and worktrees. Both go when it is dropped.
#[derive(Debug)]
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    /// A repository with these files in its first commit, each given as a name and its content.
    pub fn with(files: &[(&str, &str)]) -> Result<Self, BoxError> {
        let scratch = Self(tempfile::tempdir()?);
        std::fs::create_dir(scratch.project())?;
        for (name, content) in files {
            std::fs::write(scratch.project().join(name), content)?;
        }
        let commit = "git init -q && git add -A && \
            git -c user.name=Example -c user.email=example@example.com commit -qm Start --allow-empty";
        // Without the user's variables and configuration, no hook or signing key comes into play.
        let mut shell = Command::new("sh");
        shell.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        let status = shell.args(["-c", commit]).current_dir(scratch.project()).status()?;
        if status.success() { Ok(scratch) } else { Err("git could not make a repository".into()) }
    }

    /// The repository.
    pub fn project(&self) -> PathBuf {
        self.0.path().join("project")
    }

    /// A directory outside the repository.
    pub fn state(&self) -> PathBuf {
        self.0.path().join("state")
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/extending.md")]
struct Extending;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../docs/guides/embedding.md")]
struct Embedding;
