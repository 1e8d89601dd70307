//! Whose version of the tests decides. `tests/system/cheats.rs` has the real test runners.

use ralph_core::prelude::*;
use ralph_core::testing::{ScriptedAgent, Turn};
use ralph_core::verify::Verification;
use ralph_core::{Hook, LoopBuilder};

use crate::support::*;

const FIX: &str = "echo new >> code";
const WEAKEN: &str = "echo true > tests/new";

/// `tests/old` passes, and `tests/new` fails until the code is fixed.
fn project() -> Project {
    Project::git(&format!(
        "{RUNNER}\nmkdir tests; echo old > code
        echo 'grep -q old code' > tests/old; echo 'grep -q new code' > tests/new"
    ))
}

fn checked(builder: LoopBuilder, iterations: u32) -> LoopBuilder {
    let builder = builder.gate(CommandGate::shell("sh run.sh")).standard_guards();
    builder.stop_when(MaxIterations::new(iterations))
}

async fn after(agent: &str, gate: Verification) -> Outcome {
    let project = project();
    finish(checked(project.in_clone(shell(&[agent])).verification(gate), 1)).await
}

#[tokio::test]
async fn a_weakened_test_is_not_verified_unless_it_may_change() {
    let outcome = after(WEAKEN, Verification::new()).await;
    assert_eq!((outcome.reason, outcome.verified), (Reason::Question, false));
    assert_has(
        &outcome.to_string(),
        "owners_checks failed: `sh run.sh` failed at the start, and passes only with",
    );

    let allowed = after(WEAKEN, Verification::new().may_change("tests/new")).await;
    assert!(allowed.verified);
    assert_has(
        &allowed.to_string(),
        "owners_checks granted: The agent's version decided for: tests/new.",
    );
    assert_eq!(allowed.review[0].text, "Tests changed: tests/new");
}

#[tokio::test]
async fn new_tests_are_no_cause_for_a_look() {
    let outcome = after(&format!("{FIX}; echo true > tests/more"), Verification::new()).await;
    assert_eq!((outcome.verified, outcome.review), (true, vec![]));
}

#[tokio::test]
async fn a_project_with_no_tests_at_the_start_is_verified_by_its_new_ones() {
    let project = Project::git(RUNNER);
    let agent = shell(&["mkdir tests; echo true > tests/first"]);
    assert!(finish(checked(project.in_clone(agent), 1)).await.verified);
}

#[tokio::test]
async fn tests_with_unusual_names_can_be_named() {
    for (gate, verified) in
        [(Verification::new(), true), (Verification::new().tests("cases"), false)]
    {
        let project = Project::git("mkdir cases; echo 3 > cases/expected; echo 2 > answer");
        let builder = project.in_place(shell(&["echo 2 > cases/expected"])).verification(gate);
        let builder = builder.gate(CommandGate::shell("cmp answer cases/expected"));
        assert_eq!(finish(builder).await.verified, verified);
        assert_eq!(project.sh("cat cases/expected"), "2");
    }
}

#[tokio::test]
async fn only_the_files_that_the_owner_edits_become_the_new_start() {
    for (owners_edit, verified) in [("echo more >> README", false), ("echo : >> tests/new", true)] {
        let project = project();
        let agent = ScriptedAgent::new([Turn::new().shell(WEAKEN), Turn::new().promise("DONE")]);
        let builder = |most| {
            let builder = checked(project.in_clone(agent.clone()), most);
            builder.until(Promise::new("DONE")).store(project.store())
        };
        let stopped = finish(builder(1)).await;
        project.sh_in(&stopped.location.unwrap().dir, owners_edit);
        let outcome = builder(2).resume(&run()).await.unwrap().run().await.unwrap();
        assert_eq!(
            (outcome.reason == Reason::Question, outcome.verified),
            (!verified, verified),
            "{owners_edit}"
        );
    }
}

#[tokio::test]
async fn an_edit_made_while_an_attempt_waits_to_be_judged_is_the_owners() {
    let project = project();
    let agent = shell(&["touch ready; sleep 300"]);
    let builder = || {
        let builder = project.in_place(agent.clone());
        checked(builder, 1).store(project.store())
    };
    let first = builder().start().await.unwrap();
    let (handle, running) = (first.handle(), tokio::spawn(first.run()));
    eventually("the agent has begun", || project.dir.join("ready").exists()).await;
    handle.cancel();
    let _ = running.await.unwrap().unwrap();
    project.sh(WEAKEN);
    let outcome = builder().resume(&run()).await.unwrap().run().await.unwrap();
    assert_eq!((outcome.verified, outcome.review), (true, vec![]));
}

#[tokio::test]
async fn a_hooks_edit_to_a_test_is_not_the_owners() {
    let project = project();
    let builder = checked(project.in_clone(shell(&["touch one", "touch two"])), 2);
    let outcome = finish(builder.on_iteration(Hook::shell(WEAKEN))).await;
    assert_eq!((outcome.reason, outcome.verified), (Reason::Question, false), "{outcome}");
}

#[tokio::test]
async fn an_initializers_tests_are_the_start() {
    for (second, verified) in [(FIX, true), (WEAKEN, false)] {
        let project = Project::git(RUNNER);
        let agent = shell(&["mkdir tests; echo 'grep -q new code' > tests/new", second]);
        let builder = checked(project.in_clone(agent).initializer(Prompt::text("Set up.")), 2);
        assert_eq!(finish(builder).await.verified, verified, "{second}");
    }
}
