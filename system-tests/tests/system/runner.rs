//! The `ralph` binary, which `RALPH_BIN` names, with its default settings.

use std::os::unix::fs::symlink;
use std::{env, fs};

use serde_json::Value;
use tokio::process::Command;

use crate::model::Script;
use crate::rig::{Cli, Rig, tool};
use crate::scenarios::STEP;

/// Makes the command an ordinary user's, who owns the rig's files and has none of root's powers.
const AS_USER: &[&str] = &["unshare", "--user", "--map-user=1000", "--map-group=1000"];

/// The runner finds the CLI on `PATH`, where the pinned one comes first.
fn install(rig: &Rig, name: &str) {
    fs::create_dir(rig.path("bin")).unwrap();
    symlink(tool(name), rig.path("bin").join(name)).unwrap();
}

async fn ralph(rig: &Rig, args: &[&str]) -> String {
    ralph_behind(&[], rig, args).await
}

/// `prefix` is more arguments for `env`: variables, and then a command.
async fn ralph_behind(prefix: &[&str], rig: &Rig, args: &[&str]) -> String {
    let program =
        env::var_os("RALPH_BIN").expect("RALPH_BIN names the binary; see scripts/system-tests");
    let path = format!("{}:{}", rig.path("bin").display(), env::var("PATH").unwrap());
    let mut ralph = Command::new("env");
    ralph.args(prefix).arg(program).args(args).current_dir(rig.path("project"));
    ralph.env_clear().envs(rig.vars()).env("PATH", path);
    let output = ralph.kill_on_drop(true).output().await.unwrap();
    assert!(output.status.success(), "{prefix:?} ralph {args:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn summary(events: &str) -> Value {
    serde_json::from_str(events.lines().last().unwrap()).unwrap()
}

async fn commits_in_each_sandbox(cli: Cli, name: &str, flags: &[&str]) {
    for (backend, user) in
        [("bubblewrap", &[][..]), ("bubblewrap", AS_USER), ("landlock", &[]), ("landlock", AS_USER)]
    {
        let rig = Rig::new(cli, Script::run(&format!("sh peek.sh; {STEP}"))).await;
        rig.write("project/peek.sh", &format!("cat {}", rig.path("home/diary").display()));
        rig.write("home/diary", "private-6e0f");
        // Its own sandbox could not start within ours.
        rig.write("home/.claude/settings.json", r#"{"sandbox": {"enabled": true}}"#);
        rig.write("project/PROMPT.md", "Take the next step.");
        rig.git("add .");
        rig.git("commit -qm Prompt");
        install(&rig, name);

        let choice = format!("RALPH_SANDBOX={backend}");
        let args =
            ["run", "--json", "--agent", name, "--gate=test -f step-1", "--max-iterations=1"];
        let events =
            ralph_behind(&[&[&*choice], user].concat(), &rig, &[&args, flags].concat()).await;
        let summary = summary(&events);
        assert!(summary["verified"] == true && summary["sandbox"] == backend, "{summary}");
        let log = rig.git(&format!("log --format=%an:%s {}", summary["branch"].as_str().unwrap()));
        assert_eq!(log, "Test:Step 1\nTest:Prompt\nTest:Start\n", "{backend} {user:?}");
        let seen = rig.model.asked().pop().unwrap().text;
        assert!(
            seen.contains("home/diary: ") && !seen.contains("private-6e0f"),
            "{backend} {user:?}"
        );
    }
}

#[tokio::test]
async fn claude_commits_in_each_sandbox() {
    commits_in_each_sandbox(Cli::Claude, "claude", &[]).await;
}

#[tokio::test]
async fn codex_commits_in_each_sandbox_with_its_default_model() {
    commits_in_each_sandbox(Cli::Codex, "codex", &[]).await;
}

#[tokio::test]
async fn opencode_commits_in_each_sandbox() {
    commits_in_each_sandbox(
        Cli::OpenCode,
        "opencode",
        &["--model=mock/m", "--env=npm_config_offline"],
    )
    .await;
}

#[tokio::test]
async fn gemini_commits_in_each_sandbox() {
    commits_in_each_sandbox(Cli::GeminiAcp, "gemini", &["--model=gemini-2.5-pro"]).await;
}

#[tokio::test]
async fn init_then_run_with_claude_gives_a_branch_that_merges() {
    let work = r"echo hello > hello.txt; sed -i 's/\[ \] Greet/[x] Greet/' PLAN.md; git add -A; git commit -qm Greet";
    let rig = Rig::new(Cli::Claude, Script::run(work)).await;
    install(&rig, "claude");

    ralph(&rig, &["init"]).await;
    let plan = fs::read_to_string(rig.path("project/PLAN.md")).unwrap();
    rig.write("project/PLAN.md", &(plan + "\n- [ ] Greet\n"));
    rig.git("add -A");
    rig.git("commit -qm Plan");
    let events =
        ralph(&rig, &["run", "--agent", "claude", "--gate", "grep -q hello hello.txt", "--json"])
            .await;

    let summary = summary(&events);
    assert!(summary["verified"] == true && summary["iterations"] == 1, "{summary}");
    assert!(!rig.path("project/hello.txt").exists(), "the checkout is untouched until the merge");
    rig.git(&format!("merge --ff-only {}", summary["branch"].as_str().unwrap()));
    assert_eq!(fs::read_to_string(rig.path("project/hello.txt")).unwrap(), "hello\n");
    assert_eq!(rig.git("log --format=%s"), "Greet\nPlan\nStart\n");
}
