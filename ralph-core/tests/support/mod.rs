//! Scratch projects with real git, and shorthands for loops.
#![allow(dead_code)]

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ralph_core::prelude::*;
use ralph_core::process::Environment;
use ralph_core::testing::{MemoryWorkspace, ScriptedAgent, Turn};
use ralph_core::{Error, LoopBuilder};

pub const PROMPT: &str = "Do the work.\n\nWhen all is done, end with:\n<promise>DONE</promise>\n";

/// Writes `run.sh`, which runs each file in `tests/` as a test and reports as pytest does.
pub const RUNNER: &str = r#"cat > run.sh <<'END'
passed=0 failed=0
for test in $(ls tests/*); do
    if sh "$test"; then passed=$((passed + 1)); else failed=$((failed + 1)); echo "FAILED $test::test - no"; fi
done
echo "$failed failed, $passed passed in 0.01s"
test $failed = 0 -a $passed != 0
END"#;

/// A made-up token in GitHub's format. It is put together here, so that no scanner takes this file for a leak.
pub fn token() -> String {
    ["ghp", &"Dummy9".repeat(6)].join("_")
}

pub fn mins(minutes: u64) -> Duration {
    Duration::from_mins(minutes)
}

/// Most tests are about one part, so they start without the default ones.
pub fn bare(builder: LoopBuilder) -> LoopBuilder {
    builder.without_standard_guards().brief(false)
}

pub fn in_memory(agent: impl Agent + 'static) -> LoopBuilder {
    bare(Loop::builder(agent, Prompt::text(PROMPT), MemoryWorkspace::new()))
}

/// Makes progress in every iteration, and then does as `turn` adds.
pub fn busy(turn: fn(Turn) -> Turn) -> ScriptedAgent {
    ScriptedAgent::by_iteration(move |n| turn(Turn::new().edit("work.txt", n.to_string())))
}

/// Runs one real shell command in each iteration, and then repeats the last.
pub fn shell(lines: &[&str]) -> ScriptedAgent {
    ScriptedAgent::new(lines.iter().map(|line| Turn::new().shell(*line)))
}

pub async fn finish(builder: LoopBuilder) -> Outcome {
    builder.start().await.unwrap().run().await.unwrap()
}

/// Runs to the end, and returns all that is known of the run.
pub async fn history(builder: LoopBuilder) -> (Outcome, RunState) {
    let store = ralph_core::store::MemoryStore::new();
    let outcome = finish(builder.store(store.clone())).await;
    (outcome, store.state(&store.runs().await.unwrap()[0]).await.unwrap())
}

pub async fn refusal(builder: LoopBuilder) -> String {
    match builder.start().await {
        Err(Error::Refused(why)) => why,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

#[derive(Clone, Default)]
pub struct Events(Arc<Mutex<Vec<Event>>>);

impl Events {
    pub fn all(&self) -> Vec<Event> {
        self.0.lock().unwrap().clone()
    }

    pub fn json(&self) -> String {
        self.all().iter().map(|event| serde_json::to_string(event).unwrap() + "\n").collect()
    }
}

impl ralph_core::observer::Observer for Events {
    fn observe(&self, event: &Event) {
        self.0.lock().unwrap().push(event.clone());
    }
}

/// A directory with a prompt, beside an empty home with no git identity.
pub struct Project {
    pub root: tempfile::TempDir,
    pub dir: PathBuf,
}

impl Project {
    pub fn plain() -> Self {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().canonicalize().unwrap().join("my проект");
        std::fs::create_dir_all(&dir).unwrap();
        std::fs::create_dir_all(root.path().join("home")).unwrap();
        std::fs::write(dir.join("PROMPT.md"), PROMPT).unwrap();
        Self { root, dir }
    }

    /// A repository in which what `setup` makes is committed.
    pub fn git(setup: &str) -> Self {
        let project = Self::plain();
        project.sh(&format!("git init -q -b main\n{setup}\ngit add -A; git commit -qm start"));
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.with_file_name(name)
    }

    pub fn vars(&self) -> Vec<(String, String)> {
        let inherited = |name: &str, default: &str| {
            std::env::var(name)
                .unwrap_or(format!("{}/{default}", std::env::var("HOME").unwrap_or_default()))
        };
        let vars = [
            ("PATH", inherited("PATH", "")),
            ("RUSTUP_HOME", inherited("RUSTUP_HOME", ".rustup")),
            ("HOME", self.path("home").display().to_string()),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
            // Scripted agents leave their evidence outside the workspace. A test of the sandbox asks for one.
            ("RALPH_SANDBOX", "off".into()),
        ];
        vars.map(|(name, value)| (name.to_owned(), value)).into()
    }

    pub fn sh(&self, script: &str) -> String {
        self.sh_in(&self.dir, script)
    }

    #[track_caller]
    pub fn sh_in(&self, dir: &Path, script: &str) -> String {
        let identity = ["AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"]
            .map(|name| (format!("GIT_{name}"), "user"));
        let mut sh = std::process::Command::new("sh");
        let ran = sh
            .args(["-ec", script])
            .current_dir(dir)
            .env_clear()
            .envs(self.vars())
            .envs(identity)
            .output()
            .unwrap();
        assert!(ran.status.success(), "{script}: {}", String::from_utf8_lossy(&ran.stderr));
        String::from_utf8_lossy(&ran.stdout).trim_end().to_owned()
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.dir.join(path).parent().unwrap()).unwrap();
        std::fs::write(self.dir.join(path), content).unwrap();
    }

    pub fn store(&self) -> FileStore {
        FileStore::new(self.path("state"))
    }

    pub fn private_clone(&self) -> Git {
        Git::private(&self.dir).under(self.path("state"))
    }

    pub fn linked_worktree(&self) -> Git {
        Git::worktree(&self.dir).under(self.path("state"))
    }

    pub fn on(
        &self,
        workspace: impl ralph_core::workspace::IntoWorkspace,
        agent: impl Agent + 'static,
    ) -> LoopBuilder {
        bare(Loop::builder(agent, Prompt::file("PROMPT.md"), workspace))
            .environment(Environment::from_vars(self.vars()))
            .id(run())
    }

    pub fn in_clone(&self, agent: impl Agent + 'static) -> LoopBuilder {
        self.on(self.private_clone(), agent)
    }

    pub fn in_place(&self, agent: impl Agent + 'static) -> LoopBuilder {
        self.on(&self.dir, agent)
    }

    /// Whether any object of the repository has `text`, whether a ref leads to it or not.
    pub fn has_object_with(&self, text: &str) -> bool {
        self.sh("git cat-file --batch-all-objects --batch").contains(text)
    }

    /// Every file, the index, the branch and the status.
    pub fn fingerprint(&self) -> String {
        self.sh("find . -name .git -prune -o -type f -exec cksum {} + | sort; git ls-files -s; git rev-parse HEAD; git symbolic-ref HEAD; git status -s")
    }
}

/// The name of a project's run, so its branch is `ralph/night`.
pub fn run() -> ralph_core::run::RunId {
    "night".parse().unwrap()
}

/// A FIFO that a test's processes hold open, so that their survival can be seen without their ids.
pub struct Lifeline(pub PathBuf);

impl Lifeline {
    pub fn new(project: &Project) -> Self {
        project.sh("mkfifo ../lifeline");
        Self(project.path("lifeline"))
    }

    /// A command that leaves a child in its group and, where it can, one in a session of its own.
    pub fn leak(&self) -> String {
        format!(
            "exec 3<> '{}'; sleep 300 & $(command -v setsid) sleep 300 & true",
            self.0.display()
        )
    }

    pub fn is_held(&self) -> bool {
        use rustix::fs::{Mode, OFlags};
        rustix::fs::open(
            &self.0,
            OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
            Mode::empty(),
        )
        .is_ok()
    }

    /// A killed process closes its files a moment after it stops showing.
    pub async fn released(&self) {
        eventually("every process has ended", || !self.is_held()).await;
    }
}

/// Waits for something that another process does.
pub async fn eventually(what: &str, holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(mins(1), wait).await.unwrap_or_else(|_| panic!("never happened: {what}"));
}

pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(2026);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
