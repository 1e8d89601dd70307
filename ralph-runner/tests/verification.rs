#![allow(missing_docs, clippy::unwrap_used)]

mod common;

use common::{Project, WORKER};
use serde_json::json;

const WEAKEN: &str = "echo true > test_a.sh";

fn project() -> Project {
    let project = Project::new();
    project.write("test_a.sh", "test -e work");
    project.write("all.sh", "sh test_a.sh");
    project.commit();
    project
}

#[test]
fn what_to_review_leads_the_ending_the_status_the_json_and_the_report() {
    let project = project();
    let ended = project.ralph(&["run", "--agent-cmd", WEAKEN, "--gate", "sh all.sh"]).exits(0);
    let top = "Completed, but unverified\n  look at   Tests changed: test_a.sh\n";
    ended.says(top).says("(--may-change-tests)");
    project.ralph(&["status"]).says(top);
    let review = json!([{"kind": "tests_changed", "text": "Tests changed: test_a.sh"}]);
    assert_eq!(project.status()["review"], review);
    project.ralph(&["report", "--html", "report.html"]).exits(0);
    assert!(project.read("report.html").contains("<li>Tests changed: test_a.sh</li>"));
}

#[test]
fn a_run_that_must_be_verified_does_not_complete_without() {
    let flags = ["--require-verified"];
    project().run(WEAKEN, "sh all.sh", &flags).ends(4, "stalled", "no_progress");
}

#[test]
fn guards_that_were_relaxed_are_listed() {
    let flags = ["--may-change-tests", "test_a.sh", "--no-fresh-checkout"];
    let summary = project().run(WEAKEN, "sh all.sh", &flags).ends(0, "completed", "done");
    let text =
        "Guards were switched off or relaxed: --no-fresh-checkout, --may-change-tests test_a.sh";
    assert_eq!(summary["verified"], true);
    assert_eq!(summary["review"][0], json!({"kind": "guard_off", "text": text}));
}

#[test]
fn a_branch_that_has_moved_since_is_no_longer_shown_as_verified() {
    let project = project();
    let summary = project.run(WORKER, "sh all.sh", &[]).ends(0, "completed", "done");
    assert_eq!((&summary["verified"], &summary["review"]), (&json!(true), &json!([])));
    let branch = summary["branch"].as_str().unwrap();
    assert_eq!(project.git(&["rev-parse", branch]).trim(), summary["commit"]);

    let tree = format!("{branch}~^{{tree}}");
    let later = project.git(&["commit-tree", "-m", "Later", "-p", branch, &tree]);
    project.git(&["update-ref", &format!("refs/heads/{branch}"), later.trim()]);
    let status = project.status();
    assert_eq!((&status["verified"], &status["commit"]), (&json!(false), &summary["commit"]));
}
