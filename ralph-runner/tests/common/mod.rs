//! A scratch project in which the real `ralph` runs, out of reach of any real agent or credential.
#![allow(dead_code)]

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// All that is on `PATH`.
const TOOLS: &str = "awk cat chmod cut env git grep head ls mkdir mv ps rm sed seq setsid sh sleep touch tr wc xargs";

/// An agent that adds a line to `work`, and a gate that wants three.
pub const WORKER: &str = "echo line >> work; echo 'Added a line.'";
pub const THREE_LINES: &str = "test $(cat work | wc -l) -ge 3";

pub struct Project {
    scratch: TempDir,
    pub dir: PathBuf,
    pub home: PathBuf,
}

pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

/// A `ralph` in the background, which ends with the test.
pub struct Running {
    child: Child,
    output: TempDir,
}

impl Project {
    /// A repository with a prompt and one commit.
    pub fn new() -> Self {
        let project = Self::without_git();
        project.write("PROMPT.md", "Do the work.\n");
        project.git(&["init", "-qb", "main"]);
        project.commit();
        project
    }

    pub fn without_git() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let [dir, home, bin, _] = ["my project", "home é", "bin", "tmp"].map(|name| {
            fs::create_dir(root.join(name)).unwrap();
            root.join(name)
        });
        for (tool, path) in
            TOOLS.split(' ').filter_map(|tool| Some((tool, which::which(tool).ok()?)))
        {
            std::os::unix::fs::symlink(path, bin.join(tool)).unwrap();
        }
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_ralph"), bin.join("ralph")).unwrap();
        fs::write(home.join(".gitconfig"), "[user]\nname = Test\nemail = test@example.invalid\n")
            .unwrap();
        Self { scratch, dir, home }
    }

    pub fn outside(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn program(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(&self.dir).stdin(Stdio::null()).process_group(0).env_clear();
        command.env("HOME", &self.home).env("PATH", self.outside("bin"));
        command.env("TMPDIR", self.outside("tmp")).env("GIT_CONFIG_NOSYSTEM", "1");
        // Scripted agents leave their evidence in the home. A test of the sandbox asks for one.
        command.env("RALPH_SANDBOX", "off");
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        self.program(env!("CARGO_BIN_EXE_ralph"), args)
    }

    pub fn ralph(&self, args: &[&str]) -> Ran {
        Running::start(self.command(args)).finish()
    }

    /// `ralph run --json` with this agent and gate.
    pub fn run(&self, agent: &str, gate: &str, more: &[&str]) -> Ran {
        self.start(agent, gate, more).finish()
    }

    pub fn start(&self, agent: &str, gate: &str, more: &[&str]) -> Running {
        let args = ["run", "--json", "--agent-cmd", agent, "--gate", gate];
        Running::start(self.command(&[&args, more].concat()))
    }

    pub fn status(&self) -> Value {
        self.ralph(&["status", "--json"]).exits(0).summary()
    }

    pub fn git(&self, args: &[&str]) -> String {
        Running::start(self.program("git", args)).finish().exits(0).out
    }

    pub fn commit(&self) {
        self.git(&["add", "-A"]);
        self.git(&["commit", "-qm", "Add files"]);
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.dir.join(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.dir.join(name)).unwrap()
    }

    /// Waits until an agent or a hook has made `$HOME/name`, and returns its content.
    pub fn wait_for(&self, name: &str) -> String {
        eventually(name, || self.home.join(name).exists());
        fs::read_to_string(self.home.join(name)).unwrap()
    }

    /// Makes `$HOME/name`, which an agent is waiting for.
    pub fn release(&self, name: &str) {
        fs::write(self.home.join(name), "").unwrap();
    }

    /// The processes that descend from this project's commands, known by their `HOME`.
    pub fn processes(&self) -> usize {
        let ours = format!("HOME={}", self.home.display());
        let environments = fs::read_dir("/proc").unwrap().flatten();
        let environments =
            environments.filter_map(|entry| fs::read(entry.path().join("environ")).ok());
        environments
            .filter(|all| all.split(|byte| *byte == 0).any(|one| one == ours.as_bytes()))
            .count()
    }
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let output = tempfile::tempdir().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        Self { child: command.stdout(file("out")).stderr(file("err")).spawn().unwrap(), output }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn printed(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join(stream)).unwrap()).into()
    }

    pub fn finish(mut self) -> Ran {
        eventually("the command's end", || self.child.try_wait().unwrap().is_some());
        let code = self.child.wait().unwrap().code();
        Ran { code, out: self.printed("out"), err: self.printed("err") }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.out.contains(text), "no {text:?} in:\n{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn complains(self, text: &str) -> Self {
        assert!(self.err.contains(text), "no {text:?} in:\n{}", self.err);
        self
    }

    /// The last line, once every line has been found to be JSON.
    #[track_caller]
    pub fn summary(&self) -> Value {
        let lines = self.out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let mut last = lines.fold(Value::Null, |_, line| line);
        // As an event it has a time, which `status` and the hooks do not give.
        last.as_object_mut().map(|fields| fields.remove("at"));
        last
    }

    /// The summary, once it has been found to have this exit code, outcome and reason.
    #[track_caller]
    pub fn ends(self, code: i32, outcome: &str, reason: &str) -> Value {
        let summary = self.exits(code).summary();
        let found = ["type", "outcome", "reason"].map(|key| summary[key].as_str().unwrap());
        assert_eq!(found, ["summary", outcome, reason], "{summary}");
        summary
    }

    /// The command that was suggested under `label`.
    pub fn suggested(&self, label: &str) -> String {
        let found = self.out.lines().find_map(|line| line.strip_prefix(&format!("  {label} ")));
        found.unwrap().trim().to_owned()
    }
}

pub fn workspace(summary: &Value) -> &Path {
    Path::new(summary["workspace"].as_str().unwrap())
}

/// The deadline only keeps a broken test from hanging.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_mins(3), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
