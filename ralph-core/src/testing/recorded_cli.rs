#![expect(clippy::expect_used, reason = "this is used in tests")]

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::{env, fs, process};

use crate::agent::{Agent, AgentEvent};
use crate::observer::Event;
use crate::process::Environment;
use crate::prompt::Prompt;
use crate::run::Attempt;
use crate::{Loop, LoopBuilder};

/// The recording follows it in the same file, since a sandbox hides the files beside a program.
const SCRIPT: &str = r#"#!/bin/sh
[ "$1" = --version ] && exec echo 1.0.0
[ "$1" = sandbox ] && exit
cd "${0%/*}"
{ printf '%s\n' "$@" > args; env > env; cat > stdin || cat; } > /dev/null 2>&1
"#;

/// A program that prints what a CLI once printed, for testing a
/// [`Harness`](crate::agent::harness::Harness). Give the harness [`program`](Self::program).
///
/// Its methods panic if the temporary directory cannot be written.
#[derive(Debug)]
pub struct RecordedCli(tempfile::TempDir);

/// What a loop made of one call of an agent.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Played {
    /// The attempt, as journalled.
    pub attempt: Attempt,
    /// What the agent reported.
    pub events: Vec<AgentEvent>,
    /// What the user was told besides, such as the preflight's notes, one a line.
    pub notices: String,
}

impl RecordedCli {
    /// A program that prints `stdout` and exits with 0.
    pub fn new(stdout: impl AsRef<[u8]>) -> Self {
        let cli = Self(tempfile::tempdir().expect("a scratch directory"));
        fs::create_dir(cli.0.path().join("work")).expect("a scratch directory");
        cli.with("stdout", stdout).exit(0)
    }

    /// A program that prints the file `NAME.stdout` in `dir`, and `NAME.stderr` if there is one.
    pub fn load(dir: impl AsRef<Path>, name: &str) -> Self {
        let read = |stream| fs::read(dir.as_ref().join(format!("{name}.{stream}")));
        Self::new(read("stdout").expect("the recording")).stderr(read("stderr").unwrap_or_default())
    }

    /// It prints this to stderr, first.
    #[must_use]
    pub fn stderr(self, stderr: impl AsRef<[u8]>) -> Self {
        self.with("stderr", stderr)
    }

    /// It exits with `code`.
    #[must_use]
    pub fn exit(self, code: u8) -> Self {
        self.with("ending", format!("exit {code}"))
    }

    /// It does not exit until it is stopped.
    #[must_use]
    pub fn hang(self) -> Self {
        self.with("ending", "exec sleep 600")
    }

    /// The program.
    pub fn program(&self) -> PathBuf {
        self.0.path().join("cli")
    }

    /// The arguments of its last call, joined by spaces.
    pub fn args(&self) -> String {
        self.read("args").trim_end().replace('\n', " ")
    }

    /// A variable of its last call.
    pub fn var(&self, name: &str) -> Option<String> {
        let value = |line: &str| Some(line.strip_prefix(name)?.strip_prefix('=')?.to_owned());
        self.read("env").lines().find_map(value)
    }

    /// An environment of `PATH`, a scratch `HOME` and `vars`. It turns the sandbox off, in which the program
    /// could not record its call.
    pub fn environment(&self, vars: &[(&str, &str)]) -> Environment {
        let own = [
            ("PATH", env::var_os("PATH").unwrap_or_default()),
            ("HOME", self.0.path().into()),
            ("RALPH_SANDBOX", "off".into()),
        ];
        Environment::from_vars(own.into_iter().chain(vars.iter().map(|(k, v)| (*k, v.into()))))
    }

    /// A loop for `agent` in a scratch directory, with none of the host's variables but `PATH`.
    pub fn builder(&self, agent: impl Agent + 'static) -> LoopBuilder {
        Loop::builder(agent, Prompt::text("Do the task."), self.0.path().join("work"))
            .environment(self.environment(&[]))
    }

    fn with(self, file: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.0.path().join(file), content).expect("a scratch file");
        let [stderr, stdout, ending] = ["stderr", "stdout", "ending"]
            .map(|part| fs::read(self.0.path().join(part)).unwrap_or_default());
        let mut script = SCRIPT.to_owned();
        if !stderr.is_empty() {
            script += &format!(
                "tail -c {} \"$0\" 2> /dev/null | head -c {} >&2\n",
                stderr.len() + stdout.len(),
                stderr.len()
            );
        }
        script += &format!("tail -c {} \"$0\"\n", stdout.len());
        let program = [script.as_bytes(), &ending, b"\n", &stderr, &stdout].concat();
        fs::write(self.0.path().join("script"), program).expect("a scratch file");
        // A file that this process wrote may be held open by another thread's fork, and not run.
        let copy = ["-c", "rm -f cli && cp script cli && chmod +x cli"];
        let copied = process::Command::new("sh").args(copy).current_dir(self.0.path()).status();
        assert!(copied.expect("sh runs").success(), "the program is made");
        self
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.path().join(file)).expect("the program has been called")
    }
}

impl Played {
    /// Starts the loop and makes one attempt.
    ///
    /// # Panics
    ///
    /// If the loop is refused, or makes no attempt.
    pub async fn once(builder: LoopBuilder) -> Self {
        let (sender, seen) = mpsc::channel();
        let mut run = builder.observe(sender).start().await.expect("the loop starts");
        let _ = run.step().await.expect("a step");
        let attempt = run.state().attempts().last().expect("an attempt").clone();
        let mut played = Self { attempt, events: Vec::new(), notices: String::new() };
        for event in seen.try_iter() {
            match event {
                Event::Agent(event) => played.events.push(event),
                Event::Notice { text } => played.notices += &(text + "\n"),
                _ => {}
            }
        }
        played
    }
}
