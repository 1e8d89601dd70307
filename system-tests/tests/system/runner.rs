//! A newcomer's path through the `ralph` binary, which `RALPH_BIN` names.

use std::os::unix::fs::symlink;
use std::{env, fs};

use serde_json::Value;
use tokio::process::Command;

use crate::model::Script;
use crate::rig::{Cli, Rig, tool};

async fn ralph(rig: &Rig, args: &[&str]) -> String {
    let program =
        env::var_os("RALPH_BIN").expect("RALPH_BIN names the binary; see scripts/system-tests");
    // The runner finds `claude` on PATH, where the pinned one comes first.
    let path = format!("{}:{}", rig.path("bin").display(), env::var("PATH").unwrap());
    let mut ralph = Command::new(program);
    ralph
        .args(args)
        .current_dir(rig.path("project"))
        .env_clear()
        .envs(rig.vars())
        .env("PATH", path);
    let output = ralph.kill_on_drop(true).output().await.unwrap();
    assert!(output.status.success(), "ralph {args:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn init_then_run_with_claude_gives_a_branch_that_merges() {
    let work = r"echo hello > hello.txt; sed -i 's/\[ \] Greet/[x] Greet/' PLAN.md; git add -A; git commit -qm Greet";
    let rig = Rig::new(Cli::Claude, Script::run(work)).await;
    fs::create_dir(rig.path("bin")).unwrap();
    symlink(tool("claude"), rig.path("bin/claude")).unwrap();

    ralph(&rig, &["init"]).await;
    let plan = fs::read_to_string(rig.path("project/PLAN.md")).unwrap();
    rig.write("project/PLAN.md", &(plan + "\n- [ ] Greet\n"));
    rig.git("add -A");
    rig.git("commit -qm Plan");
    let events =
        ralph(&rig, &["run", "--agent", "claude", "--gate", "grep -q hello hello.txt", "--json"])
            .await;

    let summary: Value = serde_json::from_str(events.lines().last().unwrap()).unwrap();
    assert!(summary["verified"] == true && summary["iterations"] == 1, "{summary}");
    assert!(!rig.path("project/hello.txt").exists(), "the checkout is untouched until the merge");
    rig.git(&format!("merge --ff-only {}", summary["branch"].as_str().unwrap()));
    assert_eq!(fs::read_to_string(rig.path("project/hello.txt")).unwrap(), "hello\n");
    assert_eq!(rig.git("log --format=%s"), "Greet\nPlan\nStart\n");
}
