//! What the journal holds, and how large it grows.

use ralph_core::gate;
use ralph_core::prelude::*;
use ralph_core::run::Record;
use ralph_core::store::MemoryStore;
use ralph_core::testing::{MemoryWorkspace, MockGate, ScriptedAgent, Turn, misbehaving};

use crate::support::*;

async fn records(builder: ralph_core::LoopBuilder) -> Vec<Record> {
    let store = MemoryStore::new();
    let _ = finish(builder.store(store.clone()).id(run())).await;
    store.load(&run()).await.unwrap()
}

fn plan(items: u32, done: u32) -> String {
    let line = |item| format!("- [{}] Build part {item}\n", if item < done { 'x' } else { ' ' });
    (0..items).map(line).collect()
}

async fn size_of_journal_for(items: u32) -> usize {
    let agent = ScriptedAgent::by_iteration(move |n| {
        Turn::new().edit("work", n.to_string()).edit("PLAN.md", plan(items, n))
    });
    let workspace = MemoryWorkspace::new().with_file("PLAN.md", plan(items, 0));
    let builder = Loop::builder(agent, Prompt::text("Go."), workspace)
        .until(Plan::file("PLAN.md"))
        .standard_guards()
        .stop_when(MaxIterations::unlimited());
    let records = records(builder).await;
    let size = records.iter().map(|record| record.to_json().unwrap().len()).sum();
    let state = RunState::from_records(records).unwrap();
    assert_eq!((state.iterations(), state.status(false)), (items, Status::Completed));
    size
}

#[tokio::test(start_paused = true)]
async fn ten_times_the_plan_makes_at_most_twelve_times_the_journal() {
    let (small, large) = (size_of_journal_for(20).await, size_of_journal_for(200).await);
    assert!(large <= small * 12, "{small} bytes grew to {large}");
}

#[tokio::test]
async fn a_guard_that_cannot_read_what_it_remembered_does_not_pass() {
    let (store, workspace) = (MemoryStore::new(), MemoryWorkspace::new());
    let builder = |most| {
        Loop::builder(busy(|turn| turn), Prompt::text("Go."), workspace.clone())
            .store(store.clone())
            .stop_when(MaxIterations::new(most))
            .id(run())
    };
    let older = gate::from_fn("mark", |_| async { Ok(Verdict::pass().remember("words")) });
    let _ = finish(builder(1).gate(older.with_role(Role::Guard))).await;
    let newer = gate::from_fn("mark", |tree| async move {
        Ok(Verdict::pass().remember(tree.remembered::<u32>().unwrap_or(0)))
    });
    let resumed = builder(2).gate(newer.with_role(Role::Guard)).resume(&run()).await.unwrap();
    let outcome = resumed.run().await.unwrap();
    assert_eq!(outcome.reason, Reason::GateFailed);
    assert_has(&outcome.detail, "`gate:mark` cannot be read");
}

#[tokio::test]
async fn a_journalled_cap_that_cannot_be_read_refuses_the_resume() {
    let project = Project::git("");
    let builder = || {
        let builder = project.in_place(misbehaving::spender(1.0)).gate(MockGate::failing("no"));
        builder.store(project.store())
    };
    assert_eq!(finish(builder().stop_when(MaxCost::usd(1))).await.reason, Reason::Cost);
    let journal = project.path("state/night/journal.jsonl");
    let text = std::fs::read_to_string(&journal).unwrap();
    let (opened, rest) = text.split_once('\n').unwrap();
    std::fs::write(&journal, format!("{}\n{rest}", opened.replace("1000000", "\"$1\""))).unwrap();
    assert_has(
        &builder().resume(&run()).await.unwrap_err().to_string(),
        "`MaxCost` cannot be read",
    );
}
