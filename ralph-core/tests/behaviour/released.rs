//! What a release stored opens whole. The fixtures were written by that release, and are never edited.

use ralph_core::agent::{ErrorKind, Fallback};
use ralph_core::gate::{NoPlaceholders, NoRegression};
use ralph_core::policy;
use ralph_core::prelude::*;
use ralph_core::run::{Cost, Record};
use ralph_core::store::MemoryStore;
use ralph_core::testing::{ScriptedAgent, Turn};

use crate::support::*;

/// An eventful night in `workspace`, which has a record of every kind in format 1.
fn night(
    workspace: &ralph_core::testing::MemoryWorkspace,
    turns: Vec<Turn>,
    critic: Vec<Turn>,
) -> ralph_core::LoopBuilder {
    let spare = ScriptedAgent::new([Turn::new().fail(ErrorKind::Outage)]).named("spare");
    let agent = Fallback::new(ScriptedAgent::new(turns)).or(spare);
    let builder = Loop::builder(agent, Prompt::text("Work through PLAN.md."), workspace.clone())
        .initializer(Prompt::text("Write PLAN.md."));
    let builder = builder
        .gate(ralph_core::testing::MockGate::needs_file("code"))
        .gate(Critic::new(ScriptedAgent::new(critic)));
    builder.until(Plan::file("PLAN.md")).standard_guards().remember("host", "a note")
}

/// Plays the night that `fixtures/journal-v1.jsonl` records, which leaves its snapshots in `workspace`.
async fn play_night(workspace: &ralph_core::testing::MemoryWorkspace) -> Vec<Record> {
    let paid = || Turn::new().spend(0.5).tokens(1000, 100).take(mins(1) / 60);
    let turns = [
        paid().edit("PLAN.md", "- [ ] one\n  - well\n- [ ] two").edit("specs/a", "strict"),
        paid().edit("specs/a", "lax").edit("progress.txt", "a lesson"),
        Turn::new().rate_limited(mins(1) / 6),
        paid().edit("PLAN.md", "- [x] one\n  - well").edit("code", "1").fail(ErrorKind::TurnCap),
        paid().edit("PLAN.md", "- [x] one\n  - well\n- [x] two"),
        paid().edit("code", "2").hang(),
    ];
    let critic = vec![Turn::new().spend(0.25).say("Too terse.\n<verdict>REJECT</verdict>")];
    let store = MemoryStore::new();
    let mut first = night(workspace, turns[..1].into(), vec![])
        .stop_when(MaxCost::usd(5))
        .store(store.clone())
        .open(&run())
        .await
        .unwrap();
    let _ = first.step().await.unwrap();
    drop(first);
    let second = night(workspace, turns[1..].into(), critic)
        .store(store.clone())
        .resume(&run())
        .await
        .unwrap();
    let (handle, running) = (second.handle(), tokio::spawn(second.run()));
    tokio::time::sleep(mins(1) / 3).await;
    handle.cancel();
    assert_eq!(running.await.unwrap().unwrap().reason, Reason::Requested);
    // The release put no mark in the notes of a rejected iteration.
    for code in ["1", "2"] {
        let files = workspace.clone().with_file("progress.txt", "a lesson").with_file("code", code);
        let _ = finish(Loop::builder(ScriptedAgent::new([]), Prompt::text("Look."), files)).await;
    }
    store.load(&run()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_journal_of_format_1_opens_replays_and_resumes() {
    let workspace = ralph_core::testing::MemoryWorkspace::new();
    let played = RunState::from_records(play_night(&workspace).await).unwrap();
    let project = Project::plain();
    project.write("../state/night/journal.jsonl", include_str!("../fixtures/journal-v1.jsonl"));
    let store = project.store();

    let state = store.state(&run()).await.unwrap();
    assert_eq!(
        (state.iterations(), state.attempts().len(), state.usage().cost),
        (5, 6, Cost::AtLeast(Money::usd(2.75)))
    );
    assert_eq!(
        (state.status(false), state.data::<String>("host").unwrap().as_deref()),
        (Status::Interrupted, Some("a note"))
    );
    assert!(state.attempts()[1].judgement.rejected && state.plan().unwrap().done == 2);
    let course = |state: &RunState| {
        let attempts = state.attempts().iter();
        attempts
            .map(|a| (a.iteration, a.error_kind(), a.judgement.rejected, a.usage))
            .collect::<Vec<_>>()
    };
    assert_eq!(course(&played), course(&state), "today's engine plays the recorded night alike");

    let replayed =
        policy::replay(store.load(&run()).await.unwrap(), [Box::new(MaxCost::usd(1)) as _])
            .unwrap();
    assert_eq!(
        replayed.outcome.map(|outcome| (outcome.reason, outcome.iterations)),
        Some((Reason::Cost, 2))
    );

    let approves = vec![Turn::new().spend(0.25).say("<verdict>APPROVE</verdict>")];
    let outcome = night(&workspace, vec![], approves)
        .store(store)
        .resume(&run())
        .await
        .unwrap()
        .run()
        .await
        .unwrap();
    assert_eq!(
        (outcome.reason, outcome.iterations, outcome.usage.cost.amount()),
        (Reason::Done, 5, Some(Money::usd(3)))
    );
}

/// The repository and the journal of a run in a worktree, which ended when the agent gave up.
fn recorded_git_run() -> Project {
    let project = Project::plain();
    project.write("../history", include_str!("../fixtures/journal-v1-git.fast-export"));
    project.sh("git init -q -b main; git fast-import --quiet < ../history; git reset -q --hard");
    let root = format!("{}/", project.dir.parent().unwrap().display());
    let journal = include_str!("../fixtures/journal-v1-git.jsonl").replace("/recorded/", &root);
    project.write("../state/night/journal.jsonl", journal);
    project
}

#[tokio::test]
async fn a_git_run_of_format_1_opens_with_every_field() {
    let state = recorded_git_run().store().state(&run()).await.unwrap();
    let [first, second, third] = state.attempts() else { panic!("there were three attempts") };

    assert_eq!(state.baseline().unwrap().tests(), Some(2));
    assert!(first.judgement.commits[0].ends_with(" Add one") && first.judgement.progress);
    assert_eq!(first.judgement.plan.as_ref().map(|plan| (plan.done, plan.total)), Some((1, 2)));
    assert!(second.judgement.rejected);
    assert_eq!(second.judgement.saved, ["refs/ralph/night/rejected-2"]);
    assert_eq!(third.judgement.changes[0].path, "draft");
    assert_eq!(state.outcome().unwrap().reason, Reason::AgentBlocked);
    assert_eq!(state.usage().cost, Cost::Exact(Money::usd(1.5)));
    assert_eq!(state.location().unwrap().branch.as_deref(), Some("ralph/night"));
}

async fn resume_recorded(project: &Project, turns: Vec<Turn>) -> (Outcome, RunState) {
    let builder = project
        .in_clone(ScriptedAgent::new(turns))
        .gate(NoRegression::new(CommandGate::shell("sh check.sh")))
        .gate(NoPlaceholders::new())
        .until(Plan::file("PLAN.md"))
        .standard_guards()
        .store(project.store());
    let outcome = builder.resume(&run()).await.unwrap().run().await.unwrap();
    (outcome, project.store().state(&run()).await.unwrap())
}

#[tokio::test]
async fn a_git_run_of_format_1_resumes_and_completes() {
    let project = recorded_git_run();
    let finish = Turn::new()
        .spend(0.5)
        .tokens(1, 1)
        .edit("two", "2")
        .edit("specs/notes.md", "The agent made this file, so it is not pinned.")
        .edit("PLAN.md", "- [x] one\n- [x] two\n  - with care\n");
    let (outcome, _) = resume_recorded(&project, vec![finish]).await;

    assert!(outcome.verified && outcome.iterations == 4, "{outcome}");
    assert_eq!(project.sh("git show ralph/night:one ralph/night:draft ralph/night:two"), "1\n2\n2");
}

#[tokio::test]
async fn a_git_run_of_format_1_keeps_its_guards_and_every_policy() {
    let project = recorded_git_run();
    let paid = || Turn::new().spend(0.5).tokens(1, 1);
    let cheats = vec![paid().remove("tests/two"), paid().edit("PLAN.md", "- [x] one\n- [x] two\n")];
    let (outcome, state) = resume_recorded(&project, cheats).await;

    assert_eq!((outcome.reason, outcome.iterations), (Reason::Cost, 5));
    assert_has(
        &format!("{:?}", state.attempts()[3].judgement),
        "from failing with 2 tests to passing with 1",
    );
    assert_has(&state.attempts()[4].judgement.failures().next().unwrap().evidence, "with care");

    let policies: Vec<serde_json::Value> = project
        .sh("grep '\"opened\"' ../state/night/journal.jsonl")
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap())
        .map(|record| record["entry"]["opened"]["policies"].clone())
        .collect();
    assert_eq!(policies[0].as_object().unwrap().len(), 13);
    assert_eq!(policies[0], policies[1]);
}
