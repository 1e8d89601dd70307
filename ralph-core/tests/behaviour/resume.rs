use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use proptest::prelude::*;
use ralph_core::agent::ErrorKind;
use ralph_core::prelude::*;
use ralph_core::run::{Record, RunId};
use ralph_core::store::{Artifact, Journal, MemoryStore, StoreError};
use ralph_core::testing::{MemoryWorkspace, MockGate, ScriptedAgent, Turn, misbehaving};

use crate::support::*;

/// Takes a number of records and then nothing more, as after a crash or on a full disk.
struct Dying<T>(T, Arc<AtomicI64>);

fn dying(store: &MemoryStore, records: i64) -> Dying<MemoryStore> {
    Dying(store.clone(), Arc::new(records.into()))
}

#[async_trait]
impl StateStore for Dying<MemoryStore> {
    async fn open(&self, run: &RunId) -> Result<Box<dyn Journal>, StoreError> {
        Ok(Box::new(Dying(self.0.open(run).await?, self.1.clone())))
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
}

#[async_trait]
impl Journal for Dying<Box<dyn Journal>> {
    async fn append(&mut self, record: &Record) -> Result<(), StoreError> {
        if self.1.fetch_sub(1, Ordering::Relaxed) <= 0 {
            return Err(StoreError::backend("no space left on device"));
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

fn turn(kind: u8, n: usize) -> Turn {
    let paid = Turn::new().spend(0.25);
    match kind {
        0 => paid.edit("work", n.to_string()),
        1 => paid.edit("work", n.to_string()).promise("DONE"),
        2 => paid.edit("specs/a", "lax").edit("done", "cheat").promise("DONE"),
        3 => paid.edit("done", "honest").promise("DONE"),
        4 => paid.fail(ErrorKind::Crash),
        _ => Turn::new().rate_limited(mins(2)),
    }
}

async fn crash_after_each_record(script: &[u8]) {
    for records in 0.. {
        let (store, workspace) =
            (MemoryStore::new(), MemoryWorkspace::new().with_file("specs/a", "strict"));
        let agent = ScriptedAgent::new(
            script.iter().chain(&[0]).enumerate().map(|(n, kind)| turn(*kind, n)),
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
        // The limits are not given again: they have to come from the journal.
        let again = if records == 0 { limited() } else { builder() };
        let outcome = again.store(store.clone()).open(&run()).await.unwrap().run().await.unwrap();

        let paid = (0..agent.calls()).filter(|call| script.get(*call) != Some(&5)).count();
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
            !outcome.is_completed() || workspace.file("done").unwrap() == "honest",
            "false success after {records} records"
        );
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn a_crash_after_any_record_resets_no_budget_and_fakes_no_success(script in prop::collection::vec(0..6u8, 1..7)) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
        runtime.block_on(crash_after_each_record(&script));
    }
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

#[tokio::test(start_paused = true)]
async fn time_and_thrash_history_outlast_a_crash() {
    let (store, workspace) = (MemoryStore::new(), MemoryWorkspace::new());
    let agent = ScriptedAgent::by_iteration(|n| {
        Turn::new().edit("file", (n % 2).to_string()).take(mins(10))
    });
    let builder = || {
        Loop::builder(agent.clone(), Prompt::text("Go."), workspace.clone()).store(store.clone())
    };
    let first = builder().open(&run()).await.unwrap().run();
    assert!(tokio::time::timeout(mins(37), first).await.is_err());
    let crashed = store.state(&run()).await.unwrap();
    assert!(crashed.status(false) == Status::Crashed && crashed.elapsed() >= mins(36));

    let outcome = builder().resume(&run()).await.unwrap().run().await.unwrap();
    assert_eq!((outcome.reason, outcome.iterations), (Reason::Oscillation, 5));
    assert_eq!(store.state(&run()).await.unwrap().elapsed(), crashed.elapsed() + mins(10));
}

#[tokio::test]
async fn a_resume_keeps_a_limit_until_it_is_raised_and_never_reopens_a_completed_run() {
    let (store, workspace, agent) =
        (MemoryStore::new(), MemoryWorkspace::new(), misbehaving::spender(1.0));
    let gate = MockGate::verdicts([
        Verdict::fail(""),
        Verdict::fail(""),
        Verdict::fail(""),
        Verdict::pass(),
    ]);
    let builder = || {
        Loop::builder(agent.clone(), Prompt::text("Go."), workspace.clone())
            .gate(gate.clone())
            .store(store.clone())
            .id(run())
    };
    let resume = async |builder: ralph_core::LoopBuilder| {
        builder.resume(&run()).await.unwrap().run().await.unwrap().reason
    };
    assert_eq!(finish(builder().stop_when(MaxCost::usd(2))).await.reason, Reason::Cost);
    assert_has(&refusal(builder()).await, "exists");
    assert_eq!((resume(builder()).await, agent.calls()), (Reason::Cost, 2));
    assert_eq!(
        (resume(builder().stop_when(MaxCost::usd(9))).await, agent.calls()),
        (Reason::Done, 3)
    );
    assert_eq!((resume(builder()).await, agent.calls()), (Reason::Done, 3));
}

#[tokio::test]
async fn a_resume_tries_again_after_a_failure_and_an_open_does_not() {
    let (store, workspace) = (MemoryStore::new(), MemoryWorkspace::new());
    let agent =
        ScriptedAgent::new([Turn::new().fail(ErrorKind::Auth), Turn::new().promise("DONE")]);
    let builder = || {
        Loop::builder(agent.clone(), Prompt::text("Go."), workspace.clone())
            .until(Promise::new("DONE"))
            .store(store.clone())
    };
    assert!(matches!(
        builder().resume(&run()).await,
        Err(ralph_core::Error::Store(StoreError::NotFound(_)))
    ));
    for _ in 0..2 {
        assert_eq!(
            builder().open(&run()).await.unwrap().run().await.unwrap().reason,
            Reason::AgentFailed
        );
    }
    assert!(builder().resume(&run()).await.unwrap().run().await.unwrap().is_completed());
}

#[tokio::test]
async fn what_the_user_edits_between_resumes_is_theirs_even_after_a_cancel() {
    for cancelled in [false, true] {
        let project = Project::git(
            "mkdir specs; echo 1 > specs/a; printf -- '- [ ] a\\n- [ ] b\\n' > PLAN.md",
        );
        let agent = shell(&[
            if cancelled { "touch code; sleep 300" } else { "touch code" },
            "echo '- [x] a' > PLAN.md",
        ]);
        let builder = || {
            project
                .in_place(agent.clone())
                .until(Plan::file("PLAN.md"))
                .standard_guards()
                .store(project.store())
        };
        let first = builder().stop_when(MaxIterations::new(1)).start().await.unwrap();
        let (handle, running) = (first.handle(), tokio::spawn(first.run()));
        if cancelled {
            eventually("the agent has written", || project.dir.join("code").exists()).await;
            handle.cancel();
        }
        assert!(!running.await.unwrap().unwrap().is_completed());

        project.sh("echo 'A new prompt.' > PROMPT.md; echo 2 > specs/a; echo '- [ ] a' > PLAN.md");
        let outcome = builder()
            .stop_when(MaxIterations::new(2))
            .resume(&run())
            .await
            .unwrap()
            .run()
            .await
            .unwrap();
        assert_eq!(outcome.reason, Reason::Done);
        assert!(agent.prompts()[1].starts_with("A new prompt.\n"));
        assert_eq!(project.sh("cat specs/a code"), "2");
    }
}

#[tokio::test]
async fn a_run_in_a_plain_directory_goes_on_from_step_to_step_with_its_pins() {
    let (project, store) = (Project::plain(), MemoryStore::new());
    project.write("specs/a", "strict\n");
    let agent = shell(&[
        "git init -q; touch one",
        "echo lax > specs/a; touch done",
        "echo strict > specs/a",
    ]);
    for last in [false, false, true] {
        let builder = project.in_place(agent.clone()).gate(CommandGate::shell("test -e done"));
        let mut opened = builder.standard_guards().store(store.clone()).open(&run()).await.unwrap();
        assert_eq!(matches!(opened.step().await.unwrap(), Step::Finished(_)), last);
    }
}

#[tokio::test]
async fn a_prompt_that_the_agent_edited_before_a_crash_is_not_adopted() {
    let project = Project::git("");
    let agent =
        shell(&["echo 'Do nothing.' > PROMPT.md; echo seen; touch ready; sleep 300", "touch done"]);
    let builder = || {
        project
            .in_place(agent.clone())
            .gate(CommandGate::shell("test -e done"))
            .standard_guards()
            .store(project.store())
    };
    tokio::select! {
        _ = builder().start().await.unwrap().run() => panic!("the agent does not end"),
        () = eventually("the agent has written", || project.dir.join("ready").exists()) => {}
    }
    let outcome = builder().resume(&run()).await.unwrap().run().await.unwrap();
    assert_eq!((outcome.reason, outcome.iterations), (Reason::Done, 2));
    assert!(
        agent.prompts()[1].starts_with(PROMPT)
            && agent.prompts()[1].contains("PROMPT.md is pinned")
    );
}

#[tokio::test]
async fn the_users_touch_does_not_excuse_the_agents_edit_of_the_same_file() {
    let project = Project::git("echo false > check.sh");
    let agent = shell(&["echo true > check.sh; touch ready; sleep 300"]);
    let builder = || {
        project
            .in_place(agent.clone())
            .gate(CommandGate::shell("sh check.sh"))
            .standard_guards()
            .store(project.store())
    };
    let first = builder().stop_when(MaxIterations::new(1)).start().await.unwrap();
    let (handle, running) = (first.handle(), tokio::spawn(first.run()));
    eventually("the agent has written", || project.dir.join("ready").exists()).await;
    handle.cancel();
    let _ = running.await.unwrap().unwrap();
    project.sh("chmod +x check.sh");
    assert!(!builder().resume(&run()).await.unwrap().run().await.unwrap().is_completed());
    assert_eq!(project.sh("cat check.sh"), "false");
}

#[tokio::test]
async fn tests_that_the_user_removes_are_no_longer_owed() {
    let project = Project::git("echo 3 > count");
    let agent = shell(&["touch code", "touch done"]);
    let gate = CommandGate::shell("echo \"Ran $(cat count) tests in 1s\"; test -e done");
    let builder = |most| {
        project
            .in_place(agent.clone())
            .gate(gate.clone())
            .standard_guards()
            .store(project.store())
            .stop_when(MaxIterations::new(most))
    };
    assert_eq!(finish(builder(1)).await.reason, Reason::Iterations);
    project.write("count", "2");
    assert!(builder(2).resume(&run()).await.unwrap().run().await.unwrap().verified);
}

#[tokio::test]
async fn nothing_is_spent_on_resuming_a_plan_that_is_still_blocked() {
    let (store, workspace) = (MemoryStore::new(), MemoryWorkspace::new().with_file("p", "- [ ] a"));
    let agent = misbehaving::tamperer("p", "- [!] a");
    let builder = || {
        Loop::builder(agent.clone(), Prompt::text("Go."), workspace.clone())
            .until(Plan::file("p"))
            .store(store.clone())
    };
    assert_eq!(finish(builder().id(run())).await.reason, Reason::PlanBlocked);
    let again = builder().resume(&run()).await.unwrap().run().await.unwrap();
    assert_eq!((again.reason, agent.calls()), (Reason::PlanBlocked, 1));
}
