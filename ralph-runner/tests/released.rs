//! What a release stored opens whole. The fixtures were written by that release, and are never edited.
#![allow(missing_docs, clippy::unwrap_used)]

mod common;

use std::fs;
use std::path::Path;

use common::Project;
use ralph_core::store::{FileStore, StateStore};

/// `v2`: a run in lanes, with a rejection, a conflict and a verified ending. It then got a new item and
/// an instruction, and asked a question, whose answer is in its inbox.
const RUN: &str = "20261226-212824-t3wd";

/// `v2-lanes`: a run with `--parallel 2` that got SIGKILL. Lane 1 was merged, the merge of lane 2
/// conflicted, and lane 3 asked a question. Lanes 4 and 5 were in their first attempts.
const LANES: &str = "20261229-234932-s8uv";

/// `v2-question`: a run without lanes that did one item, and stopped with a question about the other.
const QUESTION: &str = "20261229-234939-n8i2";

/// `v2-killed`: a run with a plan of three items that got SIGKILL in its second attempt.
const KILLED: &str = "20261229-234941-7kbj";

/// `v2-in-place`: a run with `--in-place` that stopped at its limit of two iterations.
const IN_PLACE: &str = "20261229-234943-v0h2";

/// `v3-objection`: a sandboxed run with a known failure and an item's check. Its first iteration was withheld for a
/// secret, and it stopped with an objection to a changed test.
const OBJECTION: &str = "20261231-120944-t1d4";

/// `v3-lanes`: a run with `--parallel 3` that got SIGKILL. Three lanes had cost a dollar each and were merged as one
/// batch, and two more were in their first attempts.
const BATCH: &str = "20261231-051227-e1ss";

/// A project with the repository and the journals of a fixture, and the flag that names its state.
/// A fixture has no worktrees, so a resume makes them anew from the refs.
fn load(fixture: &str) -> (Project, String) {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(fixture);
    let project = Project::without_git();
    project.git(&["init", "-qb", "main"]);
    let history = fs::File::open(fixture.join("repository.fast-export")).unwrap();
    let mut import = project.program("git", &["fast-import", "--quiet"]);
    assert!(import.stdin(history).status().unwrap().success());
    project.git(&["reset", "-q", "--hard"]);

    let (state, root) = (project.outside("state"), project.dir.parent().unwrap());
    for run in fs::read_dir(fixture.join("state")).unwrap().map(Result::unwrap) {
        let copy = state.join(run.file_name());
        fs::create_dir_all(&copy).unwrap();
        for file in fs::read_dir(run.path()).unwrap().map(Result::unwrap) {
            let text = fs::read_to_string(file.path()).unwrap();
            let text = text.replace("/recorded/", &format!("{}/", root.display()));
            fs::write(copy.join(file.file_name()), text).unwrap();
        }
    }
    (project, format!("--state-dir={}", state.display()))
}

/// Checks that `list` has this run and no other, with this outcome and number of iterations.
#[track_caller]
fn assert_lists_only(project: &Project, state: &str, run: &str, outcome: &str, iterations: u32) {
    let list = project.ralph(&["list", state]).exits(0).out;
    let rows: Vec<_> = list.lines().skip(1).collect();
    assert_eq!(rows.len(), 1, "{list}");
    let row = rows[0].split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(row.starts_with(&format!("{run} {outcome} {iterations} ")), "{list}");
}

#[track_caller]
fn assert_report_has(project: &Project, state: &str, run: &str, texts: &[&str]) {
    project.ralph(&["report", state]).exits(0);
    let page = project.outside(&format!("state/{run}/attempts/0000/report.html"));
    let page = fs::read_to_string(page).unwrap();
    for text in texts {
        assert!(page.contains(text), "no {text:?} in the report");
    }
}

#[track_caller]
fn assert_resumes_to_verified(project: &Project, flags: &[&str], iterations: u32) {
    let resumed = project.ralph(&[&["resume", "--json"], flags].concat());
    let summary = resumed.ends(0, "completed", "done");
    assert!(summary["verified"] == true && summary["iterations"] == iterations, "{summary}");
}

/// Checks that the run's branch changed exactly these files, given by name and content in the order of
/// their names, that `merge` brings them to `main`, and that `clean` then removes the run.
#[track_caller]
fn assert_delivers(project: &Project, state: &str, run: &str, files: &[(&str, &str)]) {
    let branch = format!("ralph/{run}");
    let changed = project.git(&["diff", "--name-only", "main", &branch]);
    let names: Vec<_> = files.iter().map(|(name, _)| *name).collect();
    assert_eq!(changed.lines().collect::<Vec<_>>(), names);

    project.ralph(&["merge", state]).exits(0);
    for (name, content) in files {
        assert_eq!(project.git(&["show", &format!("{branch}:{name}")]), *content);
        assert_eq!(project.read(name), *content);
    }
    assert_eq!(project.git(&["status", "--porcelain"]), "");

    project.ralph(&["clean", run, state]).exits(0);
    assert_eq!(project.git(&["for-each-ref", "--format=%(refname)"]), "refs/heads/main\n");
    let worktrees = fs::read_dir(project.outside("state/worktrees")).unwrap();
    let left: Vec<_> = worktrees.map(|entry| entry.unwrap().file_name()).collect();
    assert!(left.iter().all(|name| name == ".gitignore"), "{left:?}");
}

#[test]
fn a_run_of_format_2_opens_with_its_lanes_messages_and_question() {
    let (project, state) = load("v2");
    let status = project.ralph(&["status", &state]).exits(0).says("6 iterations");
    status.says("Which colour?").says("answer: Ochre.").says("14 of 15 items done, 1 blocked");
    let texts = ["Merge of lane 4", "it conflicts with what was merged first", "fresh checkout"];
    assert_report_has(&project, &state, RUN, &texts);
}

#[test]
fn a_run_of_format_2_resumes_and_completes() {
    let (project, state) = load("v2");
    assert_resumes_to_verified(&project, &[&state], 7);
    let files = ["one", "two", "four", "specs/a"].map(|file| format!("ralph/{RUN}:{file}"));
    let contents = files.map(|file| project.git(&["show", &file]).trim().to_owned());
    assert_eq!(contents, ["one", "two", "ochre", "strict"]);
}

#[test]
fn a_killed_run_in_lanes_opens_with_its_conflict_question_and_unfinished_lanes() {
    let (project, state) = load("v2-lanes");
    let status = project.ralph(&["status", &state]).exits(0).says("crashed").says("5 iterations");
    let status = status.says("Which colour?").says("1 of 4 items done, 1 blocked");
    status.says("four: put aside").says("two: put aside");
    assert_lists_only(&project, &state, LANES, "crashed", 5);
    let conflict = "it conflicts with what was merged first, in shared";
    assert_report_has(&project, &state, LANES, &["Merge of lane 1", conflict, "Which colour?"]);
}

#[test]
fn a_killed_run_in_lanes_resumes_with_an_answer_and_is_merged() {
    let (project, state) = load("v2-lanes");
    project.ralph(&["answer", &state, "Ochre."]).exits(0);
    assert_resumes_to_verified(&project, &[&state], 8);
    assert_lists_only(&project, &state, LANES, "completed (verified)", 8);
    let files = [
        ("PLAN.md", "# Plan\n\n- [x] one\n- [x] two\n- [x] three\n- [x] four\n"),
        ("four", "four\n"),
        ("one", "one\n"),
        ("shared", "one\ntwo\n"),
        ("three", "ochre\n"),
        ("two", "two\n"),
    ];
    assert_delivers(&project, &state, LANES, &files);
}

#[test]
fn a_run_that_asked_opens_with_its_question() {
    let (project, state) = load("v2-question");
    let question = "Which port should it listen on?";
    let status = project.ralph(&["status", &state]).exits(0).says("2 iterations");
    status.says(question).says("1 of 2 items done, 1 blocked");
    assert_lists_only(&project, &state, QUESTION, "blocked (question)", 2);
    assert_report_has(&project, &state, QUESTION, &[question]);
}

#[test]
fn a_run_that_asked_waits_for_its_answer_and_is_then_completed_and_merged() {
    let (project, state) = load("v2-question");
    let unanswered = project.ralph(&["resume", &state, "--json"]).ends(5, "blocked", "question");
    assert_eq!(unanswered["iterations"], 2);
    project.ralph(&["answer", &state, "Use 8417."]).exits(0);
    assert_resumes_to_verified(&project, &[&state], 3);
    let files =
        [("PLAN.md", "# Plan\n\n- [x] one\n- [x] port\n"), ("one", "one\n"), ("port", "8417\n")];
    assert_delivers(&project, &state, QUESTION, &files);
}

#[test]
fn a_run_killed_in_an_attempt_opens_as_crashed() {
    let (project, state) = load("v2-killed");
    let status = project.ralph(&["status", &state]).exits(0).says("crashed");
    status.says("2 iterations").says("1 of 3 items done");
    assert_lists_only(&project, &state, KILLED, "crashed", 2);
    assert_report_has(&project, &state, KILLED, &["Did one."]);
}

#[test]
fn a_run_killed_in_an_attempt_resumes_and_is_merged() {
    let (project, state) = load("v2-killed");
    assert_resumes_to_verified(&project, &[&state], 4);
    let files = [
        ("PLAN.md", "# Plan\n\n- [x] one\n- [x] two\n- [x] three\n"),
        ("one", "one in iteration 1\n"),
        ("three", "three in iteration 4\n"),
        ("two", "two in iteration 3\n"),
    ];
    assert_delivers(&project, &state, KILLED, &files);
}

#[test]
fn a_run_in_place_opens_at_its_limit() {
    let (project, state) = load("v2-in-place");
    project.ralph(&["status", &state]).exits(0).says("reached the limit on iterations, 2");
    assert_lists_only(&project, &state, IN_PLACE, "limit (iterations)", 2);
    assert_report_has(&project, &state, IN_PLACE, &["Added a line."]);
}

#[test]
fn a_run_in_place_keeps_its_limit_and_completes_with_a_higher_one() {
    let (project, state) = load("v2-in-place");
    let limited = project.ralph(&["resume", &state, "--json"]).ends(3, "limit", "iterations");
    assert_eq!(limited["iterations"], 2);
    assert_resumes_to_verified(&project, &[&state, "--max-iterations=4"], 3);
    assert_eq!(project.read("work"), "iteration 1\niteration 2\niteration 3\n");
    assert_eq!(project.git(&["log", "--format=%s"]), "Add a line\n".repeat(3) + "Start\n");
}

#[test]
fn a_run_that_had_no_sandbox_and_no_cap_gets_neither() {
    let (project, state) = load("v2-killed");
    let mut resume = project.command(&["resume", &state]);
    resume.env_remove("RALPH_SANDBOX");
    let resumed = common::Running::start(resume).finish().exits(0);
    resumed.says("no --max-cost\n  sandbox   none");
    let journal = fs::read_to_string(project.outside(&format!("state/{KILLED}/journal.jsonl")));
    assert!(!journal.unwrap().contains("DefaultCap"));
}

#[test]
fn a_run_of_format_3_opens_with_its_proof_and_is_verified_once_its_objection_is_accepted() {
    let (project, state) = load("v3-objection");
    let status = project.ralph(&["status", &state]).exits(0).says("+grep -q new code");
    status.says("clean_checkout granted").says("item_checks held").says("its check passes");
    assert_lists_only(&project, &state, OBJECTION, "blocked (question)", 2);
    assert_report_has(&project, &state, OBJECTION, &["a secret", "Tests changed: tests/code"]);
    let (store, run) = (FileStore::new(project.outside("state")), OBJECTION.parse().unwrap());
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let stored = runtime.block_on(store.state(&run)).unwrap();
    assert_eq!(stored.task_files().unwrap(), ["PROMPT.md", "PLAN.md"].map(Path::new));
    project.ralph(&["accept", &state]).exits(0);
    assert_resumes_to_verified(&project, &[&state], 2);
    project.ralph(&["merge", &state]).exits(0);
    assert_eq!(project.read("code"), "new\n");
}

#[test]
fn a_killed_run_of_format_3_keeps_its_batch_and_its_spend() {
    let (project, state) = load("v3-lanes");
    project.ralph(&["status", &state]).exits(0).says("at least $3.00").says("3 of 5 items done");
    assert_lists_only(&project, &state, BATCH, "crashed", 5);
    assert_report_has(&project, &state, BATCH, &["together with lanes 3, 2"]);
    let agent = r#"--agent-cmd=echo $RALPH_ITEM > $RALPH_ITEM; sed "s/\[ \] $RALPH_ITEM/[x] $RALPH_ITEM/" PLAN.md > plan; mv plan PLAN.md"#;
    assert_resumes_to_verified(&project, &[&state, agent], 7);
    let plan = "- [x] a\n- [x] b\n- [x] c\n- [x] d\n- [x] e\n";
    let files =
        [("PLAN.md", plan), ("a", "a\n"), ("b", "b\n"), ("c", "c\n"), ("d", "d\n"), ("e", "e\n")];
    assert_delivers(&project, &state, BATCH, &files);
}
