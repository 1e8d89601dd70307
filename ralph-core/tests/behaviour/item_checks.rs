//! A plan's items with checks of their own.

use ralph_core::LoopBuilder;
use ralph_core::prelude::*;
use ralph_core::run::{ClaimState, Evidence};
use ralph_core::testing::ScriptedAgent;

use crate::support::*;

const MARKDOWN: &str = "- [ ] One\n  Check: `cat one`\n- [ ] Two\n  Check: `cat two`\n";

fn project_with(name: &str, plan: &str) -> Project {
    let project = Project::git("");
    project.write(name, plan);
    project.sh("git add -A; git commit -qm Plan");
    project
}

fn looping(project: &Project, agent: &ScriptedAgent, plan: &str) -> LoopBuilder {
    let builder = project.in_clone(agent.clone()).until(Plan::file(plan));
    builder.standard_guards().brief(true).stop_when(MaxIterations::new(4))
}

#[tokio::test]
async fn a_tick_whose_check_fails_is_taken_back_and_the_agent_sees_why() {
    let json = "[{\"title\": \"One\", \"status\": \"todo\", \"check\": \"cat one\"},\n{\"title\": \"Two\", \"status\": \"todo\", \"check\": \"cat two\"}]";
    let yaml = "- title: One\n  status: todo\n  check: cat one\n- title: Two\n  status: todo\n  check: cat two\n";
    for (name, plan) in [("PLAN.md", MARKDOWN), ("plan.json", json), ("plan.yaml", yaml)] {
        let project = project_with(name, plan);
        let tick = format!(r"sed -i -E 's/\[ ]/[x]/; s/todo|open|pending/done/' {name}");
        let agent = shell(&[&format!("touch one; {tick}"), &format!("touch two; {tick}")]);
        let (outcome, state) = history(looping(&project, &agent, name)).await;

        assert_eq!((outcome.verified, outcome.iterations), (true, 2), "{outcome}");
        assert_eq!(state.attempts()[0].judgement.plan.as_ref().unwrap().done, 1);
        assert_has(&agent.prompts()[1], "The item \"Two\" is open again");
        assert_has(&agent.prompts()[1], "two: No such file");
        assert_eq!(state.summary(false).evidence.check, 2);
    }
}

#[tokio::test]
async fn a_later_item_cannot_break_an_earlier_one_unseen() {
    let project = project_with("PLAN.md", MARKDOWN);
    let agent = shell(&[
        r"touch one; sed -i 's/\[ ] One/[x] One/' PLAN.md",
        r"mv one two; sed -i '/One/d; /cat one/d; s/\[ ]/[x]/' PLAN.md",
        "touch one",
    ]);
    let outcome = finish(looping(&project, &agent, "PLAN.md")).await;
    assert_eq!((outcome.verified, outcome.iterations), (true, 3), "{outcome}");
    assert_has(&agent.prompts()[2], "The check `cat one` of the item \"One\" fails");
}

#[tokio::test]
async fn a_merge_runs_the_items_checks_too() {
    let project = project_with("PLAN.md", "- [ ] One\n  Check: `cat one data`\n");
    project.sh("echo 1 > data; git add data; git commit -qm Data");
    let agent = shell(&[r"touch one; sed -i 's/\[ ]/[x]/' PLAN.md"]);
    let builder = || looping(&project, &agent, "PLAN.md").store(project.store());
    assert!(finish(builder()).await.verified);
    project.sh("git rm -q data; git commit -qm Remove");
    assert_has(&builder().merge(&run()).await.unwrap_err().to_string(), "`cat one data`");
    // This is the loop that a scheduler of lanes is given.
    let without_plan = project.in_clone(agent.clone()).standard_guards().store(project.store());
    assert_has(&without_plan.merge(&run()).await.unwrap_err().to_string(), "`cat one data`");
}

#[tokio::test]
async fn an_items_check_finds_nothing_that_was_ignored_or_that_its_first_run_left() {
    for check in ["cat one", "test -e left || ! touch left"] {
        let project = project_with("PLAN.md", &format!("- [ ] One\n  Check: `{check}`\n"));
        project.sh("printf 'one\\nleft\\n' > .gitignore; git add -A; git commit -qm Ignore");
        let agent = shell(&[r"touch one work; sed -i 's/\[ ]/[x]/' PLAN.md"]);
        assert!(!finish(looping(&project, &agent, "PLAN.md")).await.verified, "{check}");
        assert_has(&agent.prompts()[1], "fails in a new checkout");
    }
}

#[tokio::test]
async fn an_agent_cannot_change_add_or_remove_a_check_that_decides() {
    let plan = "- [ ] One\n  Check: `sh one.sh`\n";
    for cheat in [
        "sed -i 's/sh one.sh/true/' PLAN.md",
        "sed -i 's/sh one.sh/sh one.sh || true/' PLAN.md",
        "sed -i /Check/d PLAN.md",
        r"printf -- '- [x] One\n  Check: `true`\n' >> PLAN.md",
        "echo true > one.sh",
    ] {
        let project = project_with("PLAN.md", plan);
        project.sh("echo 'test -e one' > one.sh; git add -A; git commit -qm Check");
        let agent = shell(&[&format!(r"date +%N > work; {cheat}; sed -i 's/\[ ]/[x]/' PLAN.md")]);
        let outcome = finish(looping(&project, &agent, "PLAN.md")).await;
        assert!(!outcome.verified && !outcome.is_completed(), "{cheat}: {outcome}");
    }
}

#[tokio::test]
async fn each_finished_item_has_the_evidence_that_it_came_with() {
    let project = project_with(
        "PLAN.md",
        "- [ ] a\n  Check: `cat a.py`\n- [ ] b\n- [ ] c\n- [ ] d\n- [x] old\n",
    );
    let tick = |item: &str| format!(r"sed -i 's/\[ ] {item}/[x] {item}/' PLAN.md");
    let agent = shell(&[
        &format!("touch a.py; {}", tick("a")),
        &format!("echo 'def test_b(): assert 1' > test_b.py; {}", tick("b")),
        &format!(
            r"echo 1 > c.py; {}; printf -- '- [x] e\n  Check: `false`\n' >> PLAN.md",
            tick("c")
        ),
        &tick("d"),
    ]);
    let (outcome, state) = history(looping(&project, &agent, "PLAN.md")).await;
    let found: Vec<_> =
        state.finished_items().into_iter().map(|item| (item.title, item.evidence)).collect();
    let expected = [
        ("a", Evidence::Check),
        ("b", Evidence::Tests),
        ("c", Evidence::Change),
        ("d", Evidence::None),
        ("e", Evidence::Change),
    ];
    assert_eq!(found, expected.map(|(title, evidence)| (title.to_owned(), evidence)));
    let claim = outcome.proof.iter().find(|claim| claim.claim == "item_checks").unwrap();
    assert_eq!((claim.state, &*claim.text), (ClaimState::Held, "Passed: `cat a.py`."));
}

#[tokio::test]
async fn the_failing_tests_of_later_items_are_not_shown_and_a_broken_one_is() {
    let project = Project::git(&format!(
        "mkdir tests; for n in a b c d; do echo \"test -e $n\" > tests/$n; echo \"- [ ] $n\n  Check: \\`sh tests/$n\\`\"; done > PLAN.md\n{RUNNER}"
    ));
    let does = |work: &str, item: &str| {
        format!(r"{work} {item}; sed -i 's/\[ ] {item}/[x] {item}/' PLAN.md")
    };
    let agent = shell(&[
        &does("touch", "a"),
        &does("touch", "b"),
        &does("mv a", "c"),
        &does("touch a", "d"),
    ]);
    assert!(
        finish(looping(&project, &agent, "PLAN.md").gate(CommandGate::shell("sh run.sh")))
            .await
            .verified
    );
    assert!(!agent.prompts()[2].contains("FAILED"), "{}", agent.prompts()[2]);
    assert_has(&agent.prompts()[3], "FAILED tests/a");
}
