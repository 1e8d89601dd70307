#![allow(missing_docs, clippy::unwrap_used)]

mod common;

use std::fs;
use std::process::Stdio;

use common::{Project, Running, THREE_LINES, WORKER, workspace};
use serde_json::json;

#[test]
fn the_demo_sends_a_false_claim_back_and_leaves_nothing_behind() {
    let project = Project::without_git();
    let ran = project.ralph(&["demo"]).exits(0).says("scripted").says("Completed and verified");
    let (_, after_claim) = ran.out.split_once("<promise>DONE</promise>").unwrap();
    assert!(after_claim.contains("Iteration 3"));
    let entries = |dir| fs::read_dir(dir).unwrap().count();
    assert_eq!([&project.dir, &project.outside("tmp"), &project.home].map(entries), [0, 0, 1]);
}

#[test]
fn init_overwrites_nothing() {
    let project = Project::new();
    project.ralph(&["init"]).exits(0).says("PROMPT.md, which exists");
    project.write("PLAN.md", "mine");
    assert!(!project.ralph(&["init"]).exits(0).out.contains("wrote"));
    assert_eq!([project.read("PROMPT.md"), project.read("PLAN.md")], ["Do the work.\n", "mine"]);
}

#[test]
fn init_guesses_the_gate_from_the_project() {
    let cases = [
        ("Cargo.toml", "cargo test"),
        ("package.json", "npm test"),
        ("go.mod", "go test -v"),
        ("pyproject.toml", ".venv/bin/python -m pytest"),
    ];
    for (sign, gate) in cases {
        let project = Project::without_git();
        project.write(sign, "");
        project.ralph(&["init"]).exits(0);
        assert!(project.read("ralph.toml").contains(&format!("\ngate = \"{gate}")));
    }
}

#[test]
fn what_init_writes_runs_once_the_plan_has_an_item() {
    let project = Project::without_git();
    project.git(&["init", "-q"]);
    project.ralph(&["init"]).exits(0);
    // It echoes the prompt, whose words on being blocked must not count as its own.
    let agent = "cat; sed 's/^- . . Work/- [x] Work/' PLAN.md > p; mv p PLAN.md; touch done; git add -A; git commit -qm Work";
    project.run(agent, "test -f done", &[]).exits(2).complains("no items");
    project.write("PLAN.md", project.read("PLAN.md") + "\n- [ ] Work\n");
    project.run(agent, "test -f done", &[]).ends(0, "completed", "done");
}

#[test]
fn doctor_tries_a_start_and_leaves_no_trace() {
    let project = Project::new();
    let agent = "--agent-cmd=touch \"$HOME/called\"";
    let ran = project.ralph(&["doctor", agent, "--gate=false", "--max-time=2h"]).exits(0);
    ran.says("git version")
        .says("max-iterations     20")
        .says("max-time           2h")
        .says("idle-timeout       15m");
    project.ralph(&["doctor", agent, "--gate=no-such-program"]).exits(2).says("no-such-program");
    assert!(!project.home.join("called").exists());
    assert_eq!(project.git(&["for-each-ref", "--format=%(refname)"]), "refs/heads/main\n");
    project.ralph(&["list"]).exits(0).says("No run");
}

#[test]
fn doctor_is_not_ready_if_a_gate_does_not_end() {
    let flags = ["doctor", "--agent-cmd=true", "--gate=sleep 300", "--gate-timeout=1s"];
    Project::new().ralph(&flags).exits(2).says("did not end in time").says("Not ready");
}

#[test]
fn doctor_names_several_faults_at_once() {
    let ran = Project::new().ralph(&["doctor", "--agent=claude", "--plan=MISSING.md"]);
    ran.exits(2).says("✗ agent").says("✗ plan").says("Not ready");
}

#[test]
fn plan_counts_items_by_the_users_marks_and_keys() {
    let project = Project::without_git();
    project.write("a.md", "- [x] one\n- [~] two\n- [ ] three\n");
    project.write("b.json", r#"{"jobs": [{"what": "one", "shipped": true}]}"#);
    let counts = |args: &[&str]| {
        let plan = project.ralph(&[&["plan", "--json"], args].concat()).exits(0).summary();
        json!([plan["total"], plan["done"], plan["blocked"], plan["items"][0]["title"]])
    };
    assert_eq!(counts(&["a.md", "--plan-mark", "~=blocked"]), json!([3, 1, 1, "one"]));
    let keys =
        ["b.json", "--plan-key=list=jobs", "--plan-key=title=what", "--plan-key=done=shipped"];
    assert_eq!(counts(&keys), json!([1, 1, 0, "one"]));
    project.ralph(&["plan", "a.md"]).exits(0).says("1 of 3 items done");
    project.ralph(&["plan", "c.md"]).exits(2).complains("c.md");
}

#[test]
fn replay_asks_only_the_limits_that_it_is_given() {
    let project = Project::new();
    project.run(WORKER, "false", &["--max-iterations=3"]).exits(3);
    let sooner = project.ralph(&["replay", "--json", "--max-iterations=2"]).exits(0).summary();
    assert_eq!((&sooner["reason"], &sooner["iterations"]), (&json!("iterations"), &json!(2)));
    let later = project.ralph(&["replay", "--json", "--max-time=9h"]).exits(0).summary();
    assert_eq!((&later["record_ended"], &later["outcome"]), (&json!(true), &json!(null)));
    project.ralph(&["replay", "--max-iterations=9"]).exits(0).says("the record ends before");
}

#[test]
fn clean_keeps_work_until_it_is_merged_or_given_up() {
    let project = Project::new();
    let [merged, other] =
        [WORKER, "seq 3 > work"].map(|agent| project.run(agent, THREE_LINES, &[]).summary());
    project.ralph(&["clean"]).exits(0).says("not merged");
    project.git(&["merge", "-q", merged["branch"].as_str().unwrap()]);
    fs::write(workspace(&merged).join("draft"), "").unwrap();
    project.ralph(&["clean", merged["run"].as_str().unwrap()]).exits(1).says("uncommitted");
    fs::remove_file(workspace(&merged).join("draft")).unwrap();
    project.ralph(&["clean"]).exits(0);
    assert_eq!([&merged, &other].map(|run| workspace(run).exists()), [false, true]);
    project.ralph(&["clean", other["run"].as_str().unwrap(), "--force"]).exits(0);
    assert!(!workspace(&other).exists());
    project.ralph(&["clean"]).exits(0).says("Nothing to remove");
}

#[test]
fn one_damaged_journal_hides_no_other_run() {
    let project = Project::new();
    let flags = ["--state-dir=../state", "--ok-if-done"];
    let [damaged, sound] = [(); 2].map(|()| project.run(WORKER, "true", &flags).summary());
    let [damaged, sound] = [&damaged, &sound].map(|summary| summary["run"].as_str().unwrap());
    let journal = project.outside("state").join(damaged).join("journal.jsonl");
    fs::write(&journal, fs::read_to_string(&journal).unwrap().replacen('\n', "\nrubbish\n", 1))
        .unwrap();
    project.ralph(&["list", flags[0]]).exits(0).says(sound).complains(damaged);
    project.ralph(&["resume", damaged, flags[0]]).exits(2).complains("line 2");
}

#[test]
fn a_command_without_its_run_says_what_to_do() {
    let project = Project::new();
    for command in ["status", "resume", "logs", "stop", "replay"] {
        project.ralph(&[command]).exits(2).complains("ralph run");
        project.ralph(&[command, "nope"]).exits(2).complains("ralph list");
    }
}

const HOSTILE: &str =
    r"printf 'red\033[31m\033]0;title\007\302\233\377\r<script>alert(1)</script>\n'";

#[test]
fn foreign_text_cannot_drive_the_terminal_or_the_page() {
    let project = Project::new();
    let agent = format!("{HOSTILE}; {HOSTILE} > '<script>'; git add .; git commit -qF '<script>'");
    let gate = format!("{HOSTILE}; false");
    let run =
        project.ralph(&["run", "-v", "--agent-cmd", &agent, "--gate", &gate, "--max-iterations=1"]);
    project.ralph(&["report", "--html", "report.html"]).exits(0);
    let page = project.read("report.html");
    for text in [&run.exits(3).out, &project.ralph(&["logs"]).exits(0).out, &page] {
        assert!(text.contains("alert(1)"));
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
    }
    assert!(!page.contains("<script") && page.contains("default-src 'none'"));
}

#[test]
fn the_report_gives_the_verdict_first_and_stays_small() {
    let project = Project::new();
    let agent =
        "seq 300000 >> work; test -f progress.txt || echo x >> PROMPT.md; touch progress.txt";
    let critic = "--critic-cmd=echo 'Fine work.'; echo '<verdict>APPROVE</verdict>'";
    project.run(agent, "seq 300000; test -f work", &[critic]).ends(0, "completed", "done");
    project.ralph(&["report", "--html", "report.html"]).exits(0);
    let page = project.read("report.html");
    let parts =
        ["<h1>Completed and verified", "<figure>", "rejected the iteration", "<pre>Fine work."];
    assert!(parts.map(|part| page.find(part).unwrap()).is_sorted());
    assert!(page.contains("bytes left out") && page.len() < 1 << 20, "{} bytes", page.len());
}

#[test]
fn a_closed_pipe_does_not_end_the_run() {
    for style in ["--json", "--verbose"] {
        let project = Project::new();
        let closed = |args: &[&str]| {
            let (_, writer) = std::io::pipe().unwrap();
            let mut command = project.command(args);
            command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap().code()
        };
        assert_eq!(closed(&["run", style, "--agent-cmd", WORKER, "--gate", THREE_LINES]), Some(0));
        assert_eq!(project.status()["outcome"], "completed");
        assert_eq!([closed(&["logs"]), closed(&["list"]), closed(&["status"])], [Some(0); 3]);
    }
}

#[test]
fn a_reader_who_stalls_does_not_hold_up_the_run() {
    let project = Project::new();
    let agent = "seq 200000; echo line >> work";
    let mut command =
        project.command(&["run", "--json", "--agent-cmd", agent, "--gate", THREE_LINES]);
    let child =
        command.arg("--on-stop=touch \"$HOME/stopped\"").stdout(Stdio::piped()).spawn().unwrap();
    project.wait_for("stopped");
    assert!(child.wait_with_output().unwrap().status.success());
}

#[test]
fn a_time_zone_from_the_environment_is_used() {
    let project = Project::new();
    project.run(WORKER, "true", &["--ok-if-done"]).exits(0);
    let mut command = project.command(&["status"]);
    command.env("TZ", "JST-9");
    Running::start(command).finish().exits(0).says(" JST");
}

#[test]
fn the_start_says_only_what_the_user_can_act_on() {
    for (project, place) in
        [(Project::new(), "--in-place=false"), (Project::without_git(), "--in-place")]
    {
        project.write("PROMPT.md", "Do the work.\n");
        let flags = ["--gate=echo lint", "--protect=shcema.sql", "--max-iterations=1", place];
        let ran = project
            .ralph(&[&["run", "--agent-cmd=true", "--gate=! echo my tests"], &flags[..]].concat());
        let ran = ran.says("Pinned: PROMPT.md\n").says("`shcema.sql` matches no file");
        let ran = ran.says("recognised in `! echo my tests`").says("--test-pattern");
        assert_eq!(ran.out.matches("No test count").count(), 1);
    }
}

#[test]
fn a_report_needs_no_flag_and_leaves_the_project_alone() {
    let project = Project::new();
    project.run(WORKER, THREE_LINES, &[]).exits(0);
    let said = project.ralph(&["report"]).exits(0).out;
    let page = std::fs::read_to_string(said[said.find('/').unwrap()..].trim()).unwrap();
    assert!(page.contains("<h1>Completed and verified"));
    assert_eq!(project.git(&["status", "--porcelain"]), "");
}
