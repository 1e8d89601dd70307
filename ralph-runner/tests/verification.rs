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
    let ended = project.ralph(&["run", "--agent-cmd", WEAKEN, "--gate", "sh all.sh"]).exits(5);
    let top = "  look at   Tests changed: test_a.sh\n";
    ended
        .says(top)
        .says("proof     owners_checks failed: ")
        .says("+true")
        .says("accept    ralph accept");
    project.ralph(&["status"]).says(top);
    let review = json!([{"kind": "tests_changed", "text": "Tests changed: test_a.sh"}]);
    assert_eq!(project.status()["review"], review);
    project.ralph(&["report", "--html", "report.html"]).exits(0);
    assert!(project.read("report.html").contains("<li>Tests changed: test_a.sh</li>"));
    assert!(project.read("report.html").contains("<li>work_done held: Changed: test_a.sh.</li>"));
}

#[test]
fn exit_code_0_means_verified_unless_that_is_turned_off() {
    let summary = project().run(WEAKEN, "sh all.sh", &["--require-verified=false"]).ends(
        0,
        "completed",
        "done",
    );
    assert_eq!(summary["verified"], false);

    let project = project();
    project.run(WEAKEN, "sh all.sh", &[]).ends(5, "blocked", "question");
    project.ralph(&["accept"]).exits(0);
    let summary = project.ralph(&["resume", "--json"]).ends(0, "completed", "done");
    assert!(summary["verified"] == true && summary["iterations"] == 2, "{summary}");
    assert_eq!(
        (&summary["proof"][1]["claim"], &summary["proof"][1]["state"]),
        (&json!("owners_checks"), &json!("granted"))
    );
    project.ralph(&["accept"]).exits(2).complains("no objection");
}

#[test]
fn the_owner_accepts_the_work_of_lanes_too() {
    let project = project();
    project.write("work", "");
    project.write("PLAN.md", "- [ ] a\n- [ ] b\n");
    project.commit();
    let agent = r#"touch $RALPH_ITEM; [ $RALPH_ITEM = b ] || { rm work; echo true > test_a.sh; }; sed -i "s/\[ \] $RALPH_ITEM/[x] $RALPH_ITEM/" PLAN.md"#;
    project
        .run(agent, "sh all.sh", &["--plan=PLAN.md", "--parallel=2"])
        .ends(5, "blocked", "question");
    project.ralph(&["accept"]).exits(0);
    let summary = project.ralph(&["resume", "--json"]).ends(0, "completed", "done");
    assert!(summary["verified"] == true && summary["iterations"] == 2, "{summary}");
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
