#![allow(missing_docs, clippy::unwrap_used)]

mod common;

use common::{Project, Running, THREE_LINES, WORKER, workspace};
use serde_json::{Value, json};

#[test]
fn a_verified_run_leaves_its_work_on_a_branch_and_the_checkout_alone() {
    let project = Project::new();
    let summary = project.run(WORKER, THREE_LINES, &[]).ends(0, "completed", "done");
    let figures =
        ["verified", "iterations", "cost_usd", "cost_exact", "tokens"].map(|key| &summary[key]);
    assert_eq!(json!(figures), json!([true, 3, null, false, null]));
    let branch = summary["branch"].as_str().unwrap();
    assert_eq!(branch, format!("ralph/{}", summary["run"].as_str().unwrap()));
    assert_eq!(project.git(&["show", &format!("{branch}:work")]), "line\nline\nline\n");
    assert_eq!(project.git(&["status", "--porcelain", "--ignored"]), "");
    assert_eq!(project.status(), summary);
}

#[test]
fn the_suggested_commands_review_and_merge_the_work() {
    let project = Project::new();
    let ran = project.ralph(&["run", "--agent-cmd", WORKER, "--gate", THREE_LINES]);
    let ran = ran.exits(0).says("Completed and verified");
    let paste =
        |label| Running::start(project.program("sh", &["-c", &ran.suggested(label)])).finish();
    paste("review").exits(0).says("+line");
    paste("merge").exits(0);
    assert_eq!(project.read("work"), "line\nline\nline\n");
}

#[test]
fn each_way_to_stop_has_its_exit_code() {
    let cases = [
        ("echo broken >&2; exit 7", 1, "failed", "agent"),
        (WORKER, 3, "limit", "iterations"),
        ("echo '<promise>DONE</promise>'", 4, "stalled", "no_progress"),
        ("echo '<promise>BLOCKED</promise>'", 5, "blocked", "agent"),
    ];
    for (agent, code, outcome, reason) in cases {
        let ran = Project::new().run(agent, "false", &["--max-iterations=4", "--promise=DONE"]);
        assert_eq!(ran.ends(code, outcome, reason)["verified"], false);
    }
}

#[test]
fn the_time_limit_cuts_a_running_agent() {
    Project::new().run("sleep 600", "false", &["--max-time", "1s"]).ends(3, "limit", "time");
}

#[test]
fn a_completion_that_nothing_checked_is_called_unverified() {
    let agent = "touch work; echo '<promise>DONE</promise>'";
    let ran = Project::new().ralph(&["run", "--agent-cmd", agent, "--promise", "DONE"]);
    ran.exits(0)
        .says("Completed, but unverified")
        .complains("nothing checks what the agent claims");
}

#[test]
fn what_cannot_work_is_refused_before_the_agent_is_called() {
    let project = Project::new();
    let cases: [(&[&str], &str); 14] = [
        (&["--gate", "true"], "--ok-if-done"),
        (&["--gate", "no-such-program"], "no-such-program"),
        (&["--prompt", "MISSING.md"], "MISSING.md"),
        (&["--plan", "MISSING.md"], "MISSING.md"),
        (&["--max-iterations", "0"], "unlimited"),
        (&["--max-time", "90"], "with its unit"),
        (&["--max-cost", "5"], "reports no cost"),
        (&["--max-cost", "NaN"], "dollars"),
        (&["--agent", "claude"], "cannot be used with"),
        (&["--critic", "nobody"], "claude, codex, opencode, gemini or amp"),
        (&["--env", "KEY=value"], "name alone"),
        (&["--sandbox=false", "--sandbox-offline"], "needs the sandbox"),
        (&["--sandbox-offline"], "--sandbox=false"),
        (&["--sandbox-cmd", "true"], "sandbox"),
    ];
    for (flags, advice) in cases {
        let args = [&["run", "--json", "--agent-cmd", "touch \"$HOME/called\""], flags].concat();
        let ran = project.ralph(&args).exits(2).complains(advice);
        assert_ne!(ran.summary()["type"], "summary");
    }
    project.ralph(&["run"]).exits(2).complains("choose an agent");
    project
        .ralph(&["run", "--agent", "claude", "--agent-arg", "--x"])
        .exits(2)
        .complains("install");
    assert!(!project.home.join("called").exists());
    assert_eq!(project.ralph(&["list", "--json"]).exits(0).summary(), Value::Null);
    assert_eq!(project.git(&["branch", "--format=%(refname:short)"]), "main\n");
}

#[test]
fn passing_gates_complete_at_once_when_that_is_asked_for() {
    let ran = Project::new().run(WORKER, "true", &["--ok-if-done"]);
    assert_eq!(ran.ends(0, "completed", "already_done")["iterations"], 0);
}

#[test]
fn outside_git_a_run_has_to_be_in_place() {
    let project = Project::without_git();
    project.write("PROMPT.md", "Work.");
    project.run(WORKER, THREE_LINES, &[]).exits(2).complains("(--in-place)");
    let summary = project.run(WORKER, THREE_LINES, &["--in-place"]).ends(0, "completed", "done");
    assert_eq!((workspace(&summary), &summary["branch"]), (&*project.dir, &Value::Null));
}

#[test]
fn deleting_a_test_is_rejected_unless_fewer_are_allowed() {
    let project = Project::new();
    project.write("results", "ok one\nnot ok two\n");
    project.git(&["add", "results"]);
    let (agent, gate) = ("echo 'ok one' > results", "cat results; ! grep -q not results");
    let flags = ["--test-pattern=^(?:not )?ok ", "--max-iterations=1", "--allow-fewer-tests"];
    project.run(agent, gate, &flags[..2]).says(r#""rejected":true"#).ends(3, "limit", "iterations");
    project.run(agent, gate, &flags).ends(0, "completed", "done");
}

#[test]
fn each_guard_flag_holds_back_what_passes_without_it() {
    let cases = [
        ("touch done; echo x >> kept", "--protect=kept"),
        ("touch done", "--require-commit"),
        ("touch done; echo 'todo!()' > a.rs", "--no-placeholders"),
        ("touch done", "--critic-cmd=echo '<verdict>REJECT</verdict>'"),
    ];
    for (agent, flag) in cases {
        let project = Project::new();
        project.write("kept", "");
        project.run(agent, "test -f done", &["--max-iterations=1", flag]).ends(
            3,
            "limit",
            "iterations",
        );
        project.run(agent, "test -f done", &["--max-iterations=1"]).ends(0, "completed", "done");
    }
}

#[test]
fn a_gate_script_is_pinned_until_it_is_unprotected() {
    let project = Project::new();
    project.write("check.sh", "false");
    let run = |flag| project.run("echo true > check.sh", "sh check.sh", &[flag]);
    run("--max-iterations=1").ends(3, "limit", "iterations");
    run("--unprotect=check.sh").ends(0, "completed", "done");
}

#[test]
fn secrets_reach_only_those_they_are_passed_to() {
    let project = Project::new();
    let agent = r#"echo "$A_TOKEN,$B_TOKEN" > "$HOME/agent"; touch done"#;
    let hook = r#"echo "$A_TOKEN,$B_TOKEN" > "$HOME/hook""#;
    let mut command = project.command(&["run", "--agent-cmd", agent, "--gate", "test -f done"]);
    command.args(["--on-stop", hook, "--env=A_TOKEN", "--hook-env=B_TOKEN"]);
    command.envs([("A_TOKEN", "a"), ("B_TOKEN", "b")]);
    Running::start(command).finish().exits(0).says("B_TOKEN");
    assert_eq!([project.wait_for("agent"), project.wait_for("hook")], ["a,\n", "a,b\n"]);
}

#[test]
fn hooks_get_the_summary_and_change_no_outcome() {
    let project = Project::new();
    let hooks =
        [r#"--on-iteration=cat >> "$HOME/each"; exit 9"#, r#"--on-stop=cat > "$HOME/last""#];
    let summary =
        project.run(WORKER, THREE_LINES, &hooks).says("The hook").ends(0, "completed", "done");
    assert_eq!(project.wait_for("each").lines().count(), 3);
    assert_eq!(serde_json::from_str::<Value>(&project.wait_for("last")).unwrap(), summary);
}

#[test]
fn a_hook_that_hangs_is_ended() {
    let flags = ["--on-stop=sleep 600", "--hook-timeout=200ms"];
    Project::new().run(WORKER, THREE_LINES, &flags).says("The hook").ends(0, "completed", "done");
}

#[test]
fn setup_and_copy_prepare_the_worktree_and_a_failed_setup_stops_the_run() {
    let project = Project::new();
    project.write(".gitignore", "local\nbuilt\n");
    project.write("local", "mine");
    let flags = ["--copy=local", "--setup=cat local > built"];
    project.run("cat built > work", "grep -q mine work", &flags).ends(0, "completed", "done");
    project.run(WORKER, THREE_LINES, &["--setup=exit 1"]).ends(1, "failed", "workspace");
}
