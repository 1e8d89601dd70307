#![allow(missing_docs, clippy::unwrap_used)]

mod common;

use common::Project;
use serde_json::json;

#[test]
fn a_question_shows_everywhere_as_text_and_its_answer_reaches_the_agent() {
    let project = Project::new();
    let agent = r"if grep -q 'Whole cents'; then touch work; else printf '<ask><b>Cents\033[2J?</ask>\n'; fi";
    let hook = format!("cat > '{}'", project.outside("stop.json").display());
    let summary =
        project.run(agent, "test -e work", &["--on-stop", &hook]).ends(5, "blocked", "question");
    assert_eq!(summary["questions"], json!(["<b>Cents\u{1b}[2J?"]));
    assert!(std::fs::read_to_string(project.outside("stop.json")).unwrap().contains("Cents"));
    let status = project.ralph(&["status"]).says("question  <b>Cents").says("ralph answer --run");
    assert!(!status.out.contains('\x1b'));
    project.ralph(&["report", "--html", "report.html"]).exits(0);
    let report = project.read("report.html");
    assert!(report.contains("Waiting for your answer") && !report.contains("<b>Cents"));

    project.ralph(&["answer", "Whole cents"]).exits(0).says("ralph resume");
    let status = project.ralph(&["status"]).says("pending   answer: Whole cents");
    assert!(!status.out.contains("ralph answer --run"), "{}", status.out);
    let summary = project.ralph(&["resume", "--json"]).ends(0, "completed", "done");
    assert_eq!((&summary["iterations"], &summary["questions"]), (&json!(2), &json!([])));
    project.ralph(&["answer", "Again"]).exits(2).complains("no open question");
}

#[test]
fn a_gate_that_was_answered_still_tests_the_merge() {
    let project = Project::new();
    let gate = r#"test -e work -a ! -e clash || exit 1; test "$RALPH_ANSWER" = go || ! echo '<ask>Go?</ask>'"#;
    project.run("touch work", gate, &[]).ends(5, "blocked", "question");
    project.ralph(&["answer", "go"]).exits(0);
    assert_eq!(project.ralph(&["resume", "--json"]).ends(0, "completed", "done")["verified"], true);
    project.write("clash", "");
    project.commit();
    project.ralph(&["merge"]).exits(1);
    project.git(&["rm", "-q", "clash"]);
    project.commit();
    project.ralph(&["merge"]).exits(0);
}

#[test]
fn repeated_rejections_name_the_command_that_overrules_one() {
    let project = Project::new();
    let agent = "echo More. >> PROMPT.md; touch work; echo Said by the agent.";
    project
        .ralph(&["run", "--agent-cmd", agent, "--gate", "test -e work"])
        .exits(4)
        .says("ralph accept --run");
    let logs = project.ralph(&["logs", "--iteration", "2"]).exits(0).says("Iteration 2");
    assert_eq!(logs.out.matches("Said by the agent.").count(), 1);
    project.ralph(&["accept", "7"]).exits(2).complains("no rejected iteration 7");
    project.ralph(&["accept", "3"]).exits(0);
    assert_eq!(project.ralph(&["resume", "--json"]).ends(0, "completed", "done")["iterations"], 3);
}

#[test]
fn a_stronger_command_reaches_the_target_and_the_report_plots_the_number() {
    let project = Project::new();
    project.write("n", "42");
    project.git(&["add", "n"]);
    let flags = [
        "--agent-cmd",
        "true",
        "--escalate-cmd",
        "echo 0 > n",
        "--minimize",
        "cat n",
        "--target",
        "0",
    ];
    project.ralph(&[&["doctor"], &flags[..]].concat()).exits(0).says("cat n: 42");
    let summary =
        project.ralph(&[&["run", "--json"], &flags[..]].concat()).ends(0, "completed", "done");
    assert_eq!(summary["iterations"], 3);
    project.ralph(&["report", "--html", "report.html"]).exits(0);
    let report = project.read("report.html");
    assert!(report.contains("Metric") && report.contains("escalated to"));
    let silent = ["doctor", "--agent-cmd", "true", "--minimize", "echo Success"];
    project.ralph(&silent).exits(2);
}

#[test]
fn the_brief_follows_the_prompt_unless_feedback_is_off() {
    for (flags, has_brief) in [(&[][..], true), (&["--no-feedback"], false)] {
        let project = Project::new();
        let agent = format!("cat > '{}'; touch work", project.outside("prompt").display());
        project.run(&agent, "test -e work", flags).ends(0, "completed", "done");
        let prompt = std::fs::read_to_string(project.outside("prompt")).unwrap();
        assert_eq!(prompt != project.read("PROMPT.md"), has_brief);
    }
}

#[test]
fn the_reason_for_a_blocked_item_shows_however_it_is_written() {
    for lead in ["", "Blocked: ", "**Blocked:** ", "BLOCKED:"] {
        let project = Project::new();
        project.write("PLAN.md", "- [ ] Paint\n");
        let agent = format!("printf -- '- [!] Paint\\n  - {lead}no brush\\n' > PLAN.md");
        let summary = project.run(&agent, "true", &["--plan=PLAN.md"]).ends(5, "blocked", "plan");
        assert_eq!(summary["blocked"], json!(["Paint: no brush"]));
    }
}

#[test]
fn a_merge_is_not_taken_for_an_edit_of_the_plan() {
    let project = Project::new();
    project.write("PLAN.md", "- [ ] One\n");
    project.commit();
    let agent = r"echo line >> work; sed 's/\[ \]/[x]/' PLAN.md > new; mv new PLAN.md";
    project
        .run(agent, "true", &["--plan=PLAN.md", "--setup=true"])
        .exits(0)
        .says("Running the setup");
    project.ralph(&["merge"]).exits(0);
    project.ralph(&["add", "Two"]).exits(0);
    let resumed = project.ralph(&["resume"]).exits(0).says("2 of 2 items done");
    assert!(!resumed.out.contains("was not read"), "{}", resumed.out);
}
