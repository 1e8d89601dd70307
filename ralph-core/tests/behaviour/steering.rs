//! Instructions, new items, and overruling a rejection.

use ralph_core::LoopBuilder;
use ralph_core::policy::Stall;
use ralph_core::prelude::*;
use ralph_core::run::MessageError;
use ralph_core::store::MemoryStore;
use ralph_core::testing::{MemoryWorkspace, MockAgent, MockGate, ScriptedAgent, Turn};

use crate::support::*;

const TICK: &str = "sed -i '0,/\\[ \\]/s//[x]/' PLAN.md; echo more >> work";

async fn resume(builder: LoopBuilder) -> Outcome {
    builder.resume(&run()).await.unwrap().run().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_instruction_during_the_last_iteration_is_seen_before_the_run_completes() {
    let (store, (agent, mut calls)) = (MemoryStore::new(), MockAgent::new());
    let builder = in_memory(agent).until(Promise::new("DONE")).store(store.clone()).id(run());
    let running = tokio::spawn(builder.start().await.unwrap().run());

    let first = calls.next().await.unwrap();
    store.post(&run(), &Message::tell("Use tabs.").unwrap()).await.unwrap();
    assert!(!first.request().prompt().contains("tabs"));
    first.reply("<promise>DONE</promise>");
    let second = calls.next().await.unwrap();
    assert_eq!(second.request().prompt().matches("Use tabs.").count(), 1);
    second.reply("<promise>DONE</promise>");

    let outcome = running.await.unwrap().unwrap();
    assert_eq!((outcome.reason, outcome.iterations), (Reason::Done, 2));
}

#[tokio::test]
async fn an_item_added_to_a_completed_run_is_worked_on_and_is_not_the_agents_edit() {
    let project = Project::git("echo '- [ ] One' > PLAN.md");
    let builder = || {
        let builder = project.in_clone(shell(&[TICK])).gate(CommandGate::shell("test -e work"));
        builder.until(Plan::file("PLAN.md")).standard_guards().store(project.store())
    };
    assert!(finish(builder()).await.verified);
    project.store().post(&run(), &Message::add("Two $(touch x)").unwrap()).await.unwrap();
    let outcome = resume(builder()).await;

    assert_eq!((outcome.verified, outcome.iterations, outcome.review), (true, 2, vec![]));
    assert_eq!(project.sh("git show ralph/night:PLAN.md"), "- [x] One\n- [x] Two $(touch x)");
    assert_eq!(resume(builder()).await.iterations, 2);
}

#[tokio::test(start_paused = true)]
async fn an_item_for_a_run_without_a_plan_becomes_an_instruction() {
    let (store, files) = (MemoryStore::new(), MemoryWorkspace::new());
    let agent = busy(|turn| turn.promise("DONE"));
    let builder = || {
        let builder = Loop::builder(agent.clone(), Prompt::text("Go."), files.clone());
        builder.until(Promise::new("DONE")).store(store.clone()).id(run())
    };
    let _ = finish(builder()).await;
    store.post(&run(), &Message::add("Write docs").unwrap()).await.unwrap();
    assert_eq!(resume(builder()).await.iterations, 2);
    assert_has(&agent.prompts()[1], "Also do this: Write docs");
}

#[tokio::test]
async fn an_accepted_removal_of_tests_comes_back_with_no_agent_call() {
    let project = Project::git(&format!(
        "{RUNNER}\nmkdir tests; echo true > tests/kept; echo false > tests/obsolete"
    ));
    let agent = shell(&["rm tests/obsolete; echo Removed it. >> progress.txt"]);
    let builder = || {
        let builder = project.in_clone(agent.clone()).gate(CommandGate::shell("sh run.sh"));
        builder.standard_guards().store(project.store()).stop_when(Stall::after(1))
    };
    let stalled = finish(builder()).await;
    assert_eq!(stalled.reason, Reason::NoProgress);
    assert_has(&stalled.detail, "overrule a rejection");
    assert_has(&project.sh("git show ralph/night:progress.txt"), "Iteration 1 was rejected");

    let state = project.store().state(&run()).await.unwrap();
    assert_eq!(Message::accept(&state, 9), Err(MessageError::NotRejected(9)));
    project.store().post(&run(), &Message::accept(&state, 1).unwrap()).await.unwrap();
    let outcome = resume(builder()).await;
    assert_eq!((outcome.verified, agent.calls()), (true, 1), "{outcome}");
    assert_eq!(project.sh("git ls-tree --name-only ralph/night tests/"), "tests/kept");
    assert!(!project.sh("git show ralph/night:progress.txt").contains("Iteration 1 was"));
}

#[tokio::test]
async fn accepting_never_overwrites_later_work() {
    let (project, events) = (Project::git("mkdir specs; echo strict > specs/a"), Events::default());
    let agent = shell(&["echo lax > specs/a; echo old > code", "echo new > code", "true"]);
    let builder = || {
        let builder = project.in_clone(agent.clone()).gate(MockGate::failing("No."));
        let builder = builder.stop_when(MaxIterations::new(2)).observe(events.clone());
        builder.standard_guards().store(project.store())
    };
    let _ = finish(builder()).await;
    let state = project.store().state(&run()).await.unwrap();
    project.store().post(&run(), &Message::accept(&state, 1).unwrap()).await.unwrap();
    let _ = resume(builder()).await;
    assert_has(&events.json(), "cannot be accepted, since later work has changed code");
    assert_eq!(project.sh("git show ralph/night:code ralph/night:specs/a"), "new\nstrict");
}

#[tokio::test]
async fn an_edit_to_the_plan_in_the_checkout_is_said_to_be_unread() {
    let (project, events) = (Project::git("echo '- [ ] One' > PLAN.md"), Events::default());
    let plan = project.dir.join("PLAN.md");
    let edit =
        format!("echo '- [ ] Two' >> '{0}'; touch -d tomorrow '{0}'; {TICK}", plan.display());
    let agent = ScriptedAgent::new([Turn::new().shell(edit)]);
    let builder = project.in_clone(agent).until(Plan::file("PLAN.md"));
    let _ = finish(builder.observe(events.clone())).await;
    assert_has(&events.json(), "PLAN.md has changed in your checkout, and that was not read");
}

#[test]
fn a_message_has_text_and_a_limit() {
    assert_eq!(Message::tell(" \n"), Err(MessageError::Empty));
    assert!(Message::tell(&"x".repeat(Message::LONGEST)).is_ok());
    assert_eq!(Message::add(&"x".repeat(Message::LONGEST + 1)), Err(MessageError::TooLong));
}
