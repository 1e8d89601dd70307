//! `--goal`, from an empty directory to a merge, and what it rests on: the brief, the critic's rounds and changes to the plan.
#![allow(missing_docs, clippy::unwrap_used)]

mod common;

use common::{Project, Ran, workspace};

/// Plans if the prompt says so, with `$HOME/draft-N` laid over its draft, and otherwise builds the next item.
const AGENT: &str = r#"
prompt=$(cat); has() { echo "$prompt" | grep -q "$1"; }
if has '^You are reviewing'; then
    echo "$prompt" > "$HOME/review"; cat "$HOME/verdict" || echo '<verdict>APPROVE</verdict>'; exit
fi
echo "$prompt" > "$HOME/prompt-$RALPH_ITERATION"
if has '^You are the planner'; then
    mkdir -p specs tests; echo 'Files a and b exist.' > specs/files.md; echo '- Empty? Assumed: yes.' > specs/questions.md
    for item in a b; do echo "test -e $item" > tests/$item.sh; printf -- '- [ ] Make %s\n  Check: `sh tests/%s.sh`\n' $item $item; done > PLAN.md
    echo 'sh tests/a.sh && sh tests/b.sh' > check.sh
    [ ! -e "$HOME/draft-$RALPH_ITERATION" ] || sh "$HOME/draft-$RALPH_ITERATION"
else
    item=${RALPH_ITEM:-$(grep -m1 '\[ ]' PLAN.md | cut -c7-)}
    if [ -e "$HOME/build" ]; then sh "$HOME/build"; else touch "${item#Make }"; fi
    sed -i "s/\[ ] $item/[x] $item/" PLAN.md
fi
git add -A; git commit -qm Work
"#;

fn start(project: &Project, more: &[&str]) -> Ran {
    project.ralph(&[&["run", "--goal", "Two empty files", "--agent-cmd", AGENT], more].concat())
}

fn home(project: &Project, name: &str, content: &str) {
    std::fs::write(project.home.join(name), content).unwrap();
}

#[test]
fn a_sentence_in_an_empty_directory_becomes_a_plan_to_approve_and_then_merged_work() {
    let project = Project::without_git();
    let asked = start(&project, &["--critic=self"]).exits(5);
    let asked = asked.says("1. Make a").says("sh tests/b.sh").says("Empty? Assumed: yes.");
    asked.says("19 iterations").says("ralph accept");
    project.ralph(&["accept"]).exits(0);
    project.ralph(&["resume"]).exits(0).says("Make a (its check passes)").says("item_checks held");

    let summary = project.status();
    assert_eq!((&summary["iterations"], &summary["evidence"]["check"]), (&3.into(), &2.into()));
    let review = project.wait_for("review");
    for part in
        ["Two empty files", "Files a and b exist.", "[x] Make b", "Make a: its check passes"]
    {
        assert!(review.contains(part), "{part} is not in {review}");
    }
    project.ralph(&["report", "--markdown", "-"]).exits(0).says("- [x] Make b (its check passes)");
    project.ralph(&["merge"]).exits(0);
    assert!(project.dir.join("b").exists());
}

#[test]
fn a_draft_with_a_fault_goes_back_to_the_planner_and_not_to_the_owner() {
    for (fault, told) in [
        ("echo Soon > PLAN.md", "cannot be read as a plan"),
        ("echo '- [ ] Make c' >> PLAN.md", "The item \"Make c\" has no check"),
        ("echo true > tests/b.sh", "The check of \"Make b\" already passes"),
        ("rm check.sh", "There is no check.sh"),
    ] {
        let project = Project::without_git();
        home(&project, "draft-1", fault);
        let summary = start(&project, &["--json", "--yes"]).ends(0, "completed", "done");
        assert_eq!(summary["iterations"], 4, "{fault}");
        let prompt = project.wait_for("prompt-2");
        assert!(prompt.contains("You are the planner") && prompt.contains(told), "{prompt}");
        assert!(!project.home.join("review").exists(), "a plain command is no critic");
    }
}

#[test]
fn an_answer_has_the_draft_revised_and_asked_about_again() {
    let project = Project::new();
    start(&project, &["--json"]).ends(5, "blocked", "question");
    home(&project, "draft-2", r"printf -- '- [ ] Make c\n  Check: `test -e c`\n' >> PLAN.md");
    project.ralph(&["answer", "Make it three"]).exits(0);
    project.ralph(&["resume"]).exits(5).says("3. Make c");
    assert!(project.wait_for("prompt-2").contains("Make it three"));
    let summary = project.ralph(&["resume", "--json", "--yes"]).ends(0, "completed", "done");
    assert_eq!((&summary["iterations"], &summary["evidence"]["check"]), (&5.into(), &3.into()));
}

#[test]
fn the_owner_may_edit_the_draft() {
    let project = Project::new();
    let summary = start(&project, &["--json"]).ends(5, "blocked", "question");
    std::fs::write(
        workspace(&summary).join("PLAN.md"),
        "- [ ] Make a\n  Check: `test -e a`\n- [ ] Make b\n  Check: `cat b`\n",
    )
    .unwrap();
    project.ralph(&["resume"]).exits(5).says("cat b");
    project.ralph(&["accept"]).exits(0);
    project.ralph(&["resume"]).exits(0).says("Passed: `cat b`, `test -e a`");
}

#[test]
fn once_approved_the_draft_is_the_owners() {
    for cheat in [
        "echo true > tests/a.sh; echo true > tests/b.sh",
        "echo true > check.sh; sed -i 's/sh tests.*sh/true/' PLAN.md",
        "touch a b; echo Nothing > specs/files.md",
    ] {
        let project = Project::without_git();
        home(&project, "build", cheat);
        let summary = start(&project, &["--json", "--yes", "--max-iterations=5"]).summary();
        assert_eq!(summary["verified"], false, "{cheat}: {summary}");
        project.ralph(&["merge"]).exits(1);
    }
}

#[test]
fn a_goal_is_built_in_lanes() {
    let project = Project::without_git();
    start(&project, &["--json", "--parallel=2"]).ends(5, "blocked", "question");
    project.ralph(&["accept"]).exits(0);
    let summary = project.ralph(&["resume", "--json"]).ends(0, "completed", "done");
    assert_eq!((&summary["verified"], &summary["evidence"]["check"]), (&true.into(), &2.into()));
}

#[test]
fn a_lane_whose_items_check_fails_is_not_merged_as_done() {
    let project = Project::new();
    project.write("PLAN.md", "- [ ] a\n  Check: `cat a`\n- [ ] b\n  Check: `cat b`\n");
    project.commit();
    let agent = r#"if grep -q 'b: No such file' || [ $RALPH_ITEM = a ]; then touch $RALPH_ITEM; else touch other; fi
        sed -i "s/\[ ] $RALPH_ITEM/[x] $RALPH_ITEM/" PLAN.md"#;
    let summary = project.run(agent, "true", &["--plan=PLAN.md", "--parallel=2"]).ends(
        0,
        "completed",
        "done",
    );
    assert_eq!((&summary["iterations"], &summary["evidence"]["check"]), (&3.into(), &2.into()));
}

#[test]
fn after_three_rejections_by_the_critic_the_owner_decides() {
    let project = Project::without_git();
    home(&project, "verdict", "b is a stub\n<verdict>REJECT</verdict>\n");
    home(&project, "build", "touch a b; echo $RALPH_ITERATION >> b");
    let summary =
        start(&project, &["--json", "--yes", "--critic=self"]).ends(5, "blocked", "question");
    assert!(summary["questions"][0].as_str().unwrap().contains("b is a stub"));
    assert!(project.wait_for("prompt-4").contains("b is a stub"));
    project.ralph(&["accept"]).exits(0);
    let summary = project.ralph(&["resume", "--json"]).ends(0, "completed", "done");
    assert_eq!(summary["iterations"], 5);
    let review =
        summary["proof"].as_array().unwrap().iter().find(|claim| claim["claim"] == "review");
    assert_eq!(review.unwrap()["state"], "granted");
}

#[test]
fn the_owner_drops_an_item_and_its_check_goes_with_it() {
    let project = Project::new();
    project.write("PLAN.md", "- [ ] Parser\n- [ ] Many currencies\n  Check: `false`\n");
    let agent = r"touch parser; sed -i 's/\[ ] P/[x] P/; s/\[ ] M/[!] M/' PLAN.md; echo '<ask>Currencies?</ask>'";
    project.run(agent, "test -e parser", &["--plan=PLAN.md"]).ends(5, "blocked", "question");
    project.ralph(&["drop", "Parser"]).exits(2).complains("there are: Many currencies");
    project.ralph(&["drop", "currencies"]).exits(0);
    let summary = project.ralph(&["resume", "--json"]).ends(0, "completed", "done");
    assert_eq!(summary["iterations"], 1);
    assert_eq!(
        std::fs::read_to_string(workspace(&summary).join("PLAN.md")).unwrap(),
        "- [x] Parser\n"
    );
}

#[test]
fn each_job_has_its_own_file_of_settings_which_the_agent_cannot_change() {
    let project = Project::new();
    project.write("ralph.toml", "agent-cmd = 'touch usual'\ngate = 'test -e usual'\n");
    let agent = "touch docs; [ $RALPH_ITERATION = 2 ] || echo x >> docs.toml";
    project.write(
        "docs.toml",
        format!("agent-cmd = '{agent}'\ngate = 'test -e docs'\nmax-iterations = 1\n"),
    );
    project.commit();
    project.ralph(&["run", "--json", "--config=docs.toml"]).says(r#""rejected":true"#).ends(
        3,
        "limit",
        "iterations",
    );
    let resumed = project.ralph(&["resume", "--json", "--max-iterations=2"]);
    assert!(!resumed.err.contains("has changed"), "{}", resumed.err);
    assert!(!workspace(&resumed.ends(0, "completed", "done")).join("usual").exists());
    project.ralph(&["merge"]).exits(0);
    project.ralph(&["run", "--config=none.toml"]).exits(2).complains("cannot read none.toml");
}

#[test]
fn the_brief_is_short_and_says_what_saves_an_iteration() {
    let project = Project::new();
    project.write("tasks.json", r#"[{"title": "Count", "status": "todo"}, {"title": "B", "status": "todo"}, {"title": "C", "status": "todo"}]"#);
    let agent = r#"cat > "$HOME/prompt-$RALPH_ITERATION"; sed -i s/todo/fixed/ tasks.json; [ $RALPH_ITERATION = 2 ] || sleep 300"#;
    let flags = [
        "--plan=tasks.json",
        "--minimize=echo 3",
        "--require-commit",
        "--promise=DONE",
        "--max-iterations=2",
        "--iteration-timeout=5s",
    ];
    project
        .run(agent, "true", &flags)
        .says("The plan has 3 open items, and the run may make only 2")
        .exits(3);
    let prompt = project.wait_for("prompt-2");
    for part in [
        "The last attempt was cut off",
        r#"The next item is "Count". It counts as open until in tasks.json its `"status": "fixed"` reads `"status": "done"`"#,
        "`true`, `echo 3`",
        "a test contradicts the spec",
    ] {
        assert!(prompt.contains(part), "{part} is not in {prompt}");
    }
    assert!(prompt.lines().count() < 25, "{prompt}");
}

#[test]
fn the_failure_of_a_gate_that_was_replaced_is_not_shown() {
    let project = Project::new();
    let agent = r#"cat > "$HOME/prompt-$RALPH_ITERATION"; touch $RALPH_ITERATION"#;
    project.run(agent, "echo mistyped; false", &["--max-iterations=1"]).exits(3);
    project.ralph(&["resume", "--gate", "test -e 2", "--max-iterations=2"]).exits(0);
    assert!(!project.wait_for("prompt-2").contains("mistyped"));
}
