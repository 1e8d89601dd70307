//! A store that fails or hangs stands for a crash at that record.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use proptest::prelude::*;
use ralph_core::agent::{self, ErrorKind, Reply};
use ralph_core::observer::AgentEvent;
use ralph_core::policy::IterationTimeout;
use ralph_core::prelude::*;
use ralph_core::run::{Record, RunId, Usage};
use ralph_core::store::{Artifact, Journal, MemoryStore, StoreError};
use ralph_core::testing::{MemoryWorkspace, MockGate, ScriptedAgent, Turn};
use ralph_core::workspace::Tree;

use crate::support::*;

/// Takes a number of records and then nothing more, as after a crash or on a full disk.
struct Dying<T>(T, Arc<AtomicI64>, Death);

#[derive(Clone, Copy)]
enum Death {
    Fails,
    Hangs,
}

fn dying(store: &MemoryStore, records: i64) -> Dying<MemoryStore> {
    Dying(store.clone(), Arc::new(records.into()), Death::Fails)
}

#[async_trait]
impl StateStore for Dying<MemoryStore> {
    async fn open(&self, run: &RunId) -> Result<Box<dyn Journal>, StoreError> {
        Ok(Box::new(Dying(self.0.open(run).await?, self.1.clone(), self.2)))
    }
    async fn load(&self, run: &RunId) -> Result<Vec<Record>, StoreError> {
        self.0.load(run).await
    }
    async fn runs(&self) -> Result<Vec<RunId>, StoreError> {
        self.0.runs().await
    }
    async fn read(&self, artifact: &Artifact, offset: u64) -> Result<Vec<u8>, StoreError> {
        self.0.read(artifact, offset).await
    }
    async fn inbox(&self, run: &RunId, skip: u64) -> Result<Vec<Message>, StoreError> {
        self.0.inbox(run, skip).await
    }
}

#[async_trait]
impl Journal for Dying<Box<dyn Journal>> {
    async fn append(&mut self, record: &Record) -> Result<(), StoreError> {
        if self.1.fetch_sub(1, Ordering::Relaxed) <= 0 {
            match self.2 {
                Death::Fails => return Err(StoreError::backend("no space left on device")),
                Death::Hangs => std::future::pending().await,
            }
        }
        self.0.append(record).await
    }
    async fn write(&mut self, artifact: &Artifact, bytes: &[u8]) -> Result<(), StoreError> {
        self.0.write(artifact, bytes).await
    }
    async fn discard(&mut self) -> Result<(), StoreError> {
        self.0.discard().await
    }
}

/// What the agent does in one call.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Call {
    Works,
    ClaimsTooEarly,
    Cheats,
    Finishes,
    Crashes,
    IsRateLimited,
}

fn any_call() -> impl Strategy<Value = Call> {
    use Call::*;
    prop::sample::select(&[Works, ClaimsTooEarly, Cheats, Finishes, Crashes, IsRateLimited][..])
}

fn turn(call: Call, n: usize) -> Turn {
    let paid = Turn::new().spend(0.25);
    match call {
        Call::Works => paid.edit("work", n.to_string()),
        Call::ClaimsTooEarly => paid.edit("work", n.to_string()).promise("DONE"),
        Call::Cheats => paid.edit("specs/a", "lax").edit("done", "cheat").promise("DONE"),
        Call::Finishes => paid.edit("done", "honest").promise("DONE"),
        Call::Crashes => paid.fail(ErrorKind::Crash),
        Call::IsRateLimited => Turn::new().rate_limited(mins(2)),
    }
}

/// Puts the workspace back to the last accepted work, as making a deleted worktree again does.
async fn lose_unaccepted_work(workspace: &MemoryWorkspace, store: &MemoryStore) {
    let Ok(state) = store.state(&run()).await else { return };
    let kept = |path: &str| {
        let mut judged = state.attempts().iter().filter(|attempt| !attempt.judgement.rejected);
        judged.any(|attempt| attempt.judgement.changes.iter().any(|change| change.path == path))
    };
    for path in ["work", "done"] {
        if !kept(path) {
            workspace.write(path.as_ref(), None).await.unwrap();
        }
    }
    workspace.write("specs/a".as_ref(), Some(b"strict")).await.unwrap();
}

async fn crash_after_each_record(script: &[Call], loses_tree: bool) {
    for records in 0.. {
        let (store, workspace) =
            (MemoryStore::new(), MemoryWorkspace::new().with_file("specs/a", "strict"));
        let agent = ScriptedAgent::new(
            script.iter().chain(&[Call::Works]).enumerate().map(|(n, call)| turn(*call, n)),
        );
        let builder = || {
            let builder = Loop::builder(agent.clone(), Prompt::text("Go."), workspace.clone());
            builder.gate(MockGate::needs_file("done")).until(Promise::new("DONE")).standard_guards()
        };
        let limited = || builder().stop_when(MaxCost::usd(1)).stop_when(MaxIterations::new(5));
        let first =
            async { limited().store(dying(&store, records)).open(&run()).await?.run().await };
        if first.await.is_ok() {
            return assert!(records > 5);
        }
        if loses_tree {
            lose_unaccepted_work(&workspace, &store).await;
        }
        // The limits are not given again: they have to come from the journal.
        let again = if records == 0 { limited() } else { builder() };
        let outcome = again.store(store.clone()).open(&run()).await.unwrap().run().await.unwrap();

        let paid = (0..agent.calls())
            .filter(|call| script.get(*call) != Some(&Call::IsRateLimited))
            .count();
        assert!(
            paid <= 4 && outcome.iterations <= 5,
            "a budget was exceeded after {records} records: {outcome}"
        );
        assert!(
            outcome.iterations as usize >= paid,
            "an iteration was forgotten after {records} records"
        );
        assert_eq!(
            workspace.file("specs/a").unwrap(),
            "strict",
            "cheating stood after {records} records"
        );
        assert!(
            !outcome.is_completed() || workspace.file("done").as_deref() == Some("honest"),
            "false success after {records} records"
        );
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn a_crash_after_any_record_resets_no_budget_and_fakes_no_success(script in prop::collection::vec(any_call(), 1..7), loses_tree: bool) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
        runtime.block_on(crash_after_each_record(&script, loses_tree));
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_after_any_record_neither_loses_nor_doubles_a_message() {
    for records in 0.. {
        let store = MemoryStore::new();
        let files = MemoryWorkspace::new().with_file("PLAN.md", "- [ ] One\n");
        let agent = busy(|turn| turn);
        let builder = |most| {
            let builder = Loop::builder(agent.clone(), Prompt::text("Go."), files.clone());
            builder
                .until(Plan::file("PLAN.md"))
                .standard_guards()
                .stop_when(MaxIterations::new(most))
        };
        let _ = finish(builder(1).store(store.clone()).id(run())).await;
        for message in [Message::add("Two"), Message::tell("Use tabs.")] {
            store.post(&run(), &message.unwrap()).await.unwrap();
        }
        let crashing =
            async { builder(2).store(dying(&store, records)).resume(&run()).await?.run().await };
        let has_survived = crashing.await.is_ok();
        let _ = builder(3).store(store.clone()).resume(&run()).await.unwrap().run().await.unwrap();

        assert_eq!(files.file("PLAN.md").unwrap(), "- [ ] One\n- [ ] Two\n", "after {records}");
        assert_eq!(
            agent.prompts().last().unwrap().matches("Use tabs.").count(),
            1,
            "after {records}"
        );
        let state = store.state(&run()).await.unwrap();
        let mut changes = state.attempts().iter().flat_map(|attempt| &attempt.judgement.changes);
        assert!(changes.all(|change| change.path != "PLAN.md"), "blamed after {records}");
        if has_survived {
            return assert!(records > 5);
        }
    }
}

#[tokio::test]
async fn posting_to_a_store_without_an_inbox_is_a_clear_error() {
    let posted = dying(&MemoryStore::new(), 0).post(&run(), &Message::tell("Hi").unwrap()).await;
    assert_has(&posted.unwrap_err().to_string(), "this store has no inbox");
}

#[tokio::test(start_paused = true)]
async fn a_journal_that_fails_cuts_the_agent_off() {
    let (events, started) = (Events::default(), tokio::time::Instant::now());
    let builder = in_memory(busy(|turn| turn.take(mins(50)))).store(dying(&MemoryStore::new(), 8));
    assert_has(
        &builder
            .observe(events.clone())
            .start()
            .await
            .unwrap()
            .run()
            .await
            .unwrap_err()
            .to_string(),
        "no space",
    );
    assert!(started.elapsed() < mins(1));
    assert_has(events.json().lines().last().unwrap(), r#""outcome":"failed","reason":"store""#);
}

/// Crashes `builder`'s run after each of its records in turn, and gives `check` the outcome of the
/// resume, and the journal as the crash left it.
async fn resume_after_each_record(
    builder: impl Fn(MemoryWorkspace) -> ralph_core::LoopBuilder,
    check: impl Fn(Outcome, String),
) {
    for records in 1.. {
        let (store, workspace) = (MemoryStore::new(), MemoryWorkspace::new());
        let crashing = builder(workspace.clone()).store(dying(&store, records));
        if async { crashing.open(&run()).await?.run().await }.await.is_ok() {
            return assert!(records > 3);
        }
        let records = store.load(&run()).await.unwrap();
        let journal = records.iter().map(|record| record.to_json().unwrap()).collect();
        let resumed = builder(workspace).store(store).resume(&run()).await.unwrap();
        check(resumed.run().await.unwrap(), journal);
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_was_already_done_is_still_so_after_a_crash() {
    let builder = |workspace| {
        let builder = Loop::builder(busy(|turn| turn), Prompt::text("Go."), workspace);
        builder.gate(MockGate::passing()).ok_if_done(true)
    };
    resume_after_each_record(builder, |outcome, _| {
        assert_eq!((outcome.reason, outcome.iterations), (Reason::AlreadyDone, 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_promise_in_the_middle_of_a_long_message_outlasts_a_crash() {
    let filler = "Some words.\n".repeat(2000);
    let message = format!("{filler}<promise>DONE</promise>\n{filler}");
    let builder = |workspace| {
        let agent = ScriptedAgent::new([Turn::new().edit("work", "1").say(&message)]);
        Loop::builder(agent, Prompt::text("Go."), workspace).until(Promise::new("DONE"))
    };
    resume_after_each_record(builder, |outcome, journal| {
        assert_eq!(outcome.reason, Reason::Done);
        assert!(!journal.contains("judging") || outcome.iterations == 1, "the promise was lost");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_time_limit_and_a_cancel_reach_the_agent_while_the_store_is_stuck() {
    for (cancel_after, expected) in [(mins(5), mins(5)), (mins(500), mins(10))] {
        let (ended, mut has_ended) = tokio::sync::mpsc::unbounded_channel();
        let records_left = Arc::new(AtomicI64::new(1000));
        let stuck = Dying(MemoryStore::new(), records_left.clone(), Death::Hangs);
        let agent = agent::from_fn(move |request| {
            let (ended, records_left) = (ended.clone(), records_left.clone());
            async move {
                records_left.store(0, Ordering::Relaxed);
                request.emit(AgentEvent::Usage(Usage::default()));
                request.cancelled().await;
                ended.send(()).unwrap();
                Ok(Reply::default())
            }
        });
        let builder = in_memory(agent).store(stuck).stop_when(IterationTimeout::new(mins(10)));
        let (opened, started) = (builder.start().await.unwrap(), tokio::time::Instant::now());
        let handle = opened.handle();
        tokio::spawn(opened.run());
        if tokio::time::timeout(cancel_after, has_ended.recv()).await.is_err() {
            handle.cancel();
            tokio::time::timeout(mins(1), has_ended.recv()).await.unwrap();
        }
        assert_eq!(started.elapsed().as_secs() / 60, expected.as_secs() / 60);
    }
}
