//! What a release stored opens whole. The fixtures were written by that release, and are never edited.
#![allow(missing_docs, clippy::unwrap_used)]

mod common;

use std::fs;
use std::path::Path;

use common::Project;

const RUN: &str = "20261226-212824-t3wd";

/// A run in lanes, with a rejection, a conflict and a verified ending. It then got a new item and an
/// instruction, and asked a question, whose answer is in its inbox.
fn recorded_run() -> (Project, String) {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v2");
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

#[test]
fn a_run_of_format_2_opens_with_its_lanes_messages_and_question() {
    let (project, state) = recorded_run();
    let status = project.ralph(&["status", &state]).exits(0).says("6 iterations");
    status.says("Which colour?").says("answer: Ochre.").says("14 of 15 items done, 1 blocked");
    project.ralph(&["report", &state]).exits(0);
    let page = project.outside(&format!("state/{RUN}/attempts/0000/report.html"));
    let page = fs::read_to_string(page).unwrap();
    for text in ["Merge of lane 4", "it conflicts with what was merged first", "fresh checkout"] {
        assert!(page.contains(text), "{text}");
    }
}

#[test]
fn a_run_of_format_2_resumes_and_completes() {
    let (project, state) = recorded_run();
    let summary = project.ralph(&["resume", &state, "--json"]).ends(0, "completed", "done");
    assert!(summary["verified"] == true && summary["iterations"] == 7, "{summary}");
    let files = ["one", "two", "four", "specs/a"].map(|file| format!("ralph/{RUN}:{file}"));
    let contents = files.map(|file| project.git(&["show", &file]).trim().to_owned());
    assert_eq!(contents, ["one", "two", "ochre", "strict"]);
}
