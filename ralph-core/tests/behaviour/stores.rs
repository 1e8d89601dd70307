use ralph_core::agent::{ErrorKind, Fallback};
use ralph_core::prelude::*;
use ralph_core::run::{Cost, Record};
use ralph_core::store::MemoryStore;
use ralph_core::testing::{ScriptedAgent, Turn, conformance};
use ralph_core::{Error, policy};

use crate::support::*;

#[tokio::test]
async fn both_stores_keep_the_contract() {
    let (memory, project) = (MemoryStore::new(), Project::plain());
    conformance::store(|| memory.clone()).await;
    conformance::store(|| project.store()).await;
}

const JOURNAL: &str = "../state/night/journal.jsonl";

fn two_steps(project: &Project) -> ralph_core::LoopBuilder {
    let agent =
        ScriptedAgent::by_iteration(|n| Turn::new().edit(n.to_string(), "text\n").say("Said."));
    project
        .in_place(agent)
        .gate(CommandGate::shell("echo checked; test -e 2"))
        .store(project.store())
}

async fn after_one_step() -> Project {
    let project = Project::git("");
    let _ = two_steps(&project).start().await.unwrap().step().await.unwrap();
    project
}

#[tokio::test]
async fn each_iteration_leaves_its_prompt_transcript_gate_output_and_diff() {
    let project = after_one_step().await;
    let files = project.sh("cd ../state/night/attempts/0001; head -1 prompt.txt; cat transcript.log gate-*; tail -1 diff.patch");
    assert_eq!(files, "Do the work.\nSaid.\nchecked\n+text");
}

#[tokio::test]
async fn a_torn_last_record_is_dropped_and_a_resaved_journal_reads_the_same() {
    let edits = [
        r#"printf '{"v":1,"seq":' >> J"#,
        "head -c 40 /dev/zero >> J",
        "printf %s \"$(cat J)\" > ../t; cat ../t > J",
        r#"awk '{ printf "%s\r\n\n", $0 }' J > ../t; cat ../t > J"#,
    ];
    for edit in edits {
        let project = after_one_step().await;
        project.sh(&edit.replace('J', JOURNAL));
        assert_eq!(
            two_steps(&project).resume(&run()).await.unwrap().run().await.unwrap().iterations,
            2,
            "{edit}"
        );
        assert!(
            project.store().state(&run()).await.unwrap().outcome().unwrap().is_completed(),
            "{edit}"
        );
    }
}

#[tokio::test]
async fn damage_or_a_newer_format_is_refused_by_name_and_left_untouched() {
    for (edit, said) in [
        ("3s/{/garbage/", "line 3"),
        ("3d", "stands in place 2"),
        ("3s/\"v\":1/\"v\":2/", "version 2"),
        ("1d", "opened"),
    ] {
        let project = after_one_step().await;
        let before = project.sh(&format!("sed '{edit}' {JOURNAL} > ../t; cat ../t > {JOURNAL}; printf torn >> {JOURNAL}; cat {JOURNAL}"));
        assert_has(&two_steps(&project).resume(&run()).await.unwrap_err().to_string(), said);
        assert_eq!(project.sh(&format!("cat {JOURNAL}")), before);
    }
}

#[tokio::test]
async fn a_live_run_is_locked_and_a_journal_removed_under_it_is_an_error() {
    let project = after_one_step().await;
    let live = two_steps(&project).resume(&run()).await.unwrap();
    assert!(project.store().is_live(&run()).await.unwrap());
    assert_has(&two_steps(&project).resume(&run()).await.unwrap_err().to_string(), "in use");
    project.sh("rm -r ../state");
    assert!(matches!(live.run().await, Err(Error::Store(_))));
}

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
    store.load(&run()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_journal_of_format_1_opens_replays_and_resumes() {
    let workspace = ralph_core::testing::MemoryWorkspace::new();
    let played = play_night(&workspace).await;
    assert!(played.len() > 40);
    let project = Project::plain();
    project.write("../state/night/journal.jsonl", include_str!("../fixtures/journal-v1.jsonl"));
    let store = project.store();

    let state = store.state(&run()).await.unwrap();
    assert_eq!(
        (state.iterations(), state.attempts().len(), state.usage().cost),
        (5, 6, Cost::AtLeast(Money::usd(2.75)))
    );
    assert_eq!(
        (state.status(false), state.data::<String>("host").as_deref()),
        (Status::Interrupted, Some("a note"))
    );
    assert!(state.attempts()[1].judgement.rejected && state.plan().unwrap().done == 2);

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
