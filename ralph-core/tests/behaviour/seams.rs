//! What a user needs in order to write the built-in gates and wrappers.

use std::error::Error as _;
use std::time::{Duration, UNIX_EPOCH};

use ralph_core::agent::{self, AgentRequest};
use ralph_core::gate::{self, Action};
use ralph_core::prelude::*;
use ralph_core::store::MemoryStore;
use ralph_core::testing::{
    FakeCommands, FakeRun, History, MemoryWorkspace, MockGate, ScriptedAgent, Turn,
};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_wrapper_changes_the_prompt() {
    let inner = ScriptedAgent::new([Turn::new().promise("DONE")]);
    let wrapped = inner.clone();
    let wrapper = agent::from_fn(move |request: AgentRequest| {
        let (inner, prompt) = (wrapped.clone(), format!("Be brief. {}", request.prompt()));
        async move { inner.run(request.with_prompt(prompt)).await }
    });
    let _ = finish(in_memory(wrapper).until(Promise::new("DONE"))).await;
    assert_eq!(inner.prompts(), [format!("Be brief. {PROMPT}")]);
}

#[tokio::test(start_paused = true)]
async fn both_agents_of_a_wrapper_count_against_the_cap() {
    let (planner, coder) = (busy(|turn| turn.spend(0.9)), busy(|turn| turn.spend(0.1)));
    let wrapper = agent::from_fn(move |request: AgentRequest| {
        let (planner, coder) = (planner.clone(), coder.clone());
        async move {
            planner.run(request.clone()).await?;
            coder.run(request).await
        }
    });
    let outcome = finish(in_memory(wrapper).stop_when(MaxCost::usd(2))).await;
    assert_eq!((outcome.reason, outcome.iterations), (Reason::Cost, 2));
    assert_eq!(outcome.usage.cost.amount(), Some(Money::usd(2)));
}

#[tokio::test(start_paused = true)]
async fn a_wrapper_reads_and_changes_a_verdict() {
    let inner = MockGate::verdicts([Verdict::reject("too slow").with_tests(7)]);
    let lenient = gate::from_fn("lenient", move |tree| {
        let inner = inner.clone();
        async move {
            let verdict = inner.judge(tree).await?;
            let evidence = format!("Only a warning: {}", verdict.evidence());
            Ok(verdict.with_action(Action::Keep).with_evidence(evidence))
        }
    });
    let builder = in_memory(busy(|turn| turn)).gate(lenient).stop_when(MaxIterations::new(1));
    let (_, state) = history(builder).await;
    let judgement = &state.attempts()[0].judgement;
    let report = &judgement.gates[0];
    assert!(!judgement.rejected);
    assert_eq!((report.evidence.as_str(), report.tests), ("Only a warning: too slow", Some(7)));
}

#[tokio::test(start_paused = true)]
async fn an_audit_reads_the_middle_of_a_long_output() {
    let filler = "a line of output\n".repeat(10_000);
    let output = format!("{filler}DeprecationWarning\n{filler}");
    let commands = FakeCommands::new().on("make test", [FakeRun::exit(0).stdout(&output)]);
    let audit = gate::from_fn("no warnings", move |tree| {
        let expected = output.clone();
        async move {
            let check = &tree.reports()[0];
            assert!(!check.evidence.contains("DeprecationWarning"));
            assert_eq!(tree.output(check).await?, expected);
            Ok(Verdict::fail("There is a warning."))
        }
    });
    let builder = in_memory(busy(|turn| turn.promise("DONE")))
        .fake_commands(commands)
        .gate(CommandGate::shell("make test"))
        .gate(audit.with_role(Role::Audit))
        .until(Promise::new("DONE"))
        .stop_when(MaxIterations::new(1));
    assert_eq!(finish(builder).await.reason, Reason::Iterations);
}

#[tokio::test(start_paused = true)]
async fn a_faked_command_that_hangs_is_cut_off_in_virtual_time() {
    let runs = [FakeRun::exit(1), FakeRun::exit(0).stdout("started").take(mins(600))];
    let builder = in_memory(busy(|turn| turn))
        .fake_commands(FakeCommands::new().on("make", runs))
        .gate(CommandGate::shell("make test").with_timeout(mins(5)))
        .stop_when(MaxIterations::new(1));
    let (_, state) = history(builder).await;
    let evidence = &state.attempts()[0].judgement.gates[0].evidence;
    assert!(evidence.starts_with("started") && evidence.contains("timed out"), "{evidence}");
    assert!(state.elapsed() < mins(6));
}

#[tokio::test(start_paused = true)]
async fn the_clock_can_be_set() {
    let evening = UNIX_EPOCH + Duration::from_hours(500_010);
    let builder = in_memory(busy(|turn| turn.take(mins(30)))).clock_at(evening);
    let (_, state) = history(builder.stop_when(MaxIterations::new(2))).await;
    assert_eq!((state.started(), state.now()), (evening, evening + mins(60)));
}

#[test]
fn a_history_keeps_what_gates_remember_unless_the_work_was_rejected() {
    let state = History::new()
        .turn(Turn::new().edit("a", "1"))
        .verdict("coverage", Verdict::pass().remember(80))
        .turn(Turn::new().edit("a", "2"))
        .verdict("coverage", Verdict::reject("it fell").remember(60))
        .data("owner", "ops")
        .state();
    assert_eq!(state.data("gate:coverage"), Ok(Some(80)));
    assert_eq!(state.data("owner"), Ok(Some("ops".to_owned())));
}

#[tokio::test(start_paused = true)]
async fn open_can_refuse_a_run_whose_parts_have_gone_missing() {
    let (store, workspace) = (MemoryStore::new(), MemoryWorkspace::new());
    let builder = || {
        let builder = Loop::builder(busy(|turn| turn), Prompt::text("Go."), workspace.clone());
        builder.store(store.clone()).refuse_missing_parts()
    };
    let gate = || MockGate::failing("no").named("the tests");
    let policy = || ralph_core::policy::from_fn("office hours", |_| Decision::Continue);
    let whole = || builder().gate(gate()).stop_when(policy());
    let _ = whole().open(&run()).await.unwrap().step().await.unwrap();

    for (builder, missing) in
        [(builder().stop_when(policy()), "the tests"), (builder().gate(gate()), "office hours")]
    {
        assert_has(&builder.open(&run()).await.unwrap_err().to_string(), missing);
    }
    assert_eq!(whole().open(&run()).await.unwrap().state().iterations(), 1);
}

#[tokio::test]
async fn an_error_of_the_store_leads_to_its_cause() {
    let project = Project::plain();
    let store = FileStore::new(project.dir.join("PROMPT.md/state"));
    let error = in_memory(busy(|turn| turn)).store(store).start().await.unwrap_err();
    let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
    assert!(causes.any(|cause| cause.is::<std::io::Error>()), "{error:?}");
}

#[tokio::test]
async fn a_wrapped_agent_keeps_its_name_and_its_preflight() {
    let missing = || CommandAgent::shell("no-such-agent-anywhere");
    let wrapped = agent::wrap(missing(), |inner, request| async move { inner.run(request).await });
    assert_eq!(wrapped.name(), missing().name());
    assert_has(&refusal(Project::plain().in_place(wrapped)).await, "no-such-agent-anywhere");
}

#[tokio::test(start_paused = true)]
async fn a_resume_that_lacks_a_gate_is_refused_unless_it_drops_that_on_purpose() {
    let (store, files) = (MemoryStore::new(), MemoryWorkspace::new());
    let forgetful = || {
        let builder = Loop::builder(busy(|turn| turn), Prompt::text("Go."), files.clone());
        builder.store(store.clone()).id(run()).gate(MockGate::needs_file("work.txt"))
    };
    let whole = forgetful().gate(MockGate::failing("no").named("the tests"));
    assert_eq!(finish(whole.stop_when(MaxIterations::new(1))).await.reason, Reason::Iterations);
    assert_has(&forgetful().resume(&run()).await.unwrap_err().to_string(), "the gate `the tests`");
    let on_purpose = forgetful().dropping_gate("the tests").stop_when(MaxIterations::new(2));
    assert!(on_purpose.resume(&run()).await.unwrap().run().await.unwrap().is_completed());
}
