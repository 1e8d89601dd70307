//! Forges: a real Gitea, and a mock of GitHub that is checked against GitHub's OpenAPI description.

mod gitea;
pub mod gitea_server;
mod github;
mod github_mock;
#[path = "../../../../ralph-runner/tests/common/kills.rs"]
mod kills;
mod openapi;

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

/// Its settings are for another task, as `ralph init` writes them.
const PROJECT: &str = r#"mkdir tests; echo 0 > answer; echo 'test -s answer' > tests/old
    printf 'gate = "sh tests/old"\nplan = "PLAN.md"\n' > ralph.toml"#;

/// It adds a line each time, and writes down all that it can see of a token.
const AGENT: &str = r#"--agent-cmd=cat > "prompt-$RALPH_ITERATION.txt"; echo 42 >> answer
    { env; git config --list; cat ~/.git-credentials "$(git rev-parse --git-common-dir)/config"; } 2>&1 | rev > seen.txt
    git add -A; git commit -qm 'Add a line'; echo '<promise>DONE</promise>'"#;

fn tools() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(".tools")
}

/// A checkout with one commit, and a home of its own.
struct User {
    dir: tempfile::TempDir,
    token: String,
}

impl User {
    fn new(token: &str) -> Self {
        let user = Self { dir: tempfile::tempdir().unwrap(), token: token.into() };
        std::fs::create_dir(user.path("project")).unwrap();
        user.sh(&format!(
            "mkdir ../home; git config --global user.name Owner; git config --global user.email owner@example.com
            git init -qb main; {PROJECT}; git add -A; git commit -qm Start"
        ));
        user
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.path("project")).stdin(Stdio::null()).env_clear();
        command.env("PATH", std::env::var("PATH").unwrap()).env("HOME", self.path("home"));
        command.env("RALPH_FORGE_TOKEN", &self.token);
        command
    }

    /// Waits until no process has this user's home. The deadline only keeps a broken test from hanging.
    fn assert_no_process_stays(&self) {
        let ours = format!("HOME={}\0", self.path("home").display());
        let has_process = || {
            let all = std::fs::read_dir("/proc").unwrap().flatten();
            all.filter_map(|entry| std::fs::read(entry.path().join("environ")).ok())
                .any(|environment| String::from_utf8_lossy(&environment).contains(&ours))
        };
        let start = Instant::now();
        while has_process() {
            assert!(start.elapsed() < Duration::from_mins(3), "a process is left");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn sh(&self, script: &str) -> String {
        succeeded(self.command("sh", &["-ec", script]).output().unwrap())
    }

    fn ralph(&self, args: &[&str]) -> Command {
        self.command(&std::env::var("RALPH_BIN").unwrap(), args)
    }

    #[track_caller]
    fn runs(&self, args: &[&str]) -> String {
        succeeded(self.ralph(args).output().unwrap())
    }

    /// What a command that is refused says.
    #[track_caller]
    fn is_refused(&self, args: &[&str]) -> String {
        let output = self.ralph(args).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

#[track_caller]
fn succeeded(output: Output) -> String {
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{}\n{stdout}\n{stderr}", output.status);
    stdout.trim().into()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[test]
fn the_workflow_in_the_guide_passes_actionlint() {
    let guide = std::fs::read_to_string(tools().with_file_name("docs/forges.md")).unwrap();
    let workflow = guide.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let lints = |text: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), text).unwrap();
        Command::new(tools().join("forges/bin/actionlint")).arg(file.path()).output().unwrap()
    };
    succeeded(lints(workflow));
    assert!(!lints(&workflow.replace("runs-on", "run-on")).status.success());
}
