use ralph_core::agent::{AgentEvent, ErrorKind, Fallback};
use ralph_core::policy::NoOverage;
use ralph_core::prelude::*;
use ralph_core::store::MemoryStore;
use ralph_core::testing::{MemoryWorkspace, MockGate, ScriptedAgent, Turn, misbehaving};

use crate::support::*;

fn until_done(turns: impl IntoIterator<Item = Turn>) -> ralph_core::LoopBuilder {
    let agent = ScriptedAgent::new(turns.into_iter().chain([Turn::new().edit("done", "")]));
    in_memory(agent).gate(MockGate::needs_file("done"))
}

#[tokio::test]
async fn a_permanent_error_stops_at_once_and_says_what_to_do() {
    use ErrorKind::*;
    for kind in [NotInstalled, Auth, Billing, UnknownModel, Config] {
        let outcome = finish(until_done([Turn::new().fail(kind)])).await;
        assert_eq!((outcome.reason, outcome.iterations), (Reason::AgentFailed, 1));
        assert_has(&outcome.detail, "then resume");
    }
}

#[tokio::test]
async fn other_failures_end_a_run_only_after_three_without_progress() {
    let outcome = finish(in_memory(misbehaving::crasher())).await;
    assert_eq!((outcome.reason, outcome.iterations), (Reason::AgentFailed, 3));
    assert_eq!(
        finish(in_memory(busy(|turn| turn.fail(ErrorKind::TurnCap)))).await.reason,
        Reason::Iterations
    );
}

#[tokio::test(start_paused = true)]
async fn a_night_of_rate_limits_uses_no_iteration_and_is_no_stall() {
    let limited = || Turn::new().rate_limited(mins(200));
    let events = Events::default();
    let night = [
        limited(),
        Turn::new().edit("a", "").take(mins(50)),
        limited(),
        Turn::new().fail(ErrorKind::RateLimit),
        Turn::new().fail(ErrorKind::Outage),
    ];
    let (outcome, state) =
        history(until_done(night).observe(events.clone()).stop_when(MaxIterations::new(2))).await;
    assert_eq!((outcome.reason, outcome.iterations, state.attempts().len()), (Reason::Done, 2, 6));
    assert_eq!(state.elapsed().as_secs(), 450 * 60 + 60 + 20);
    assert_eq!(events.all().iter().filter(|event| matches!(event, Event::Waiting(_))).count(), 4);
}

#[tokio::test(start_paused = true)]
async fn waits_are_bounded() {
    let forever = |turn: Turn| in_memory(ScriptedAgent::new([turn]));
    let (outcome, state) = history(forever(Turn::new().rate_limited(mins(7 * 60)))).await;
    assert_eq!((outcome.reason, state.elapsed()), (Reason::RateLimit, mins(0)));

    for turn in [Turn::new().fail(ErrorKind::RateLimit), Turn::new().rate_limited(mins(0))] {
        let (outcome, state) = history(forever(turn)).await;
        assert_eq!((outcome.reason, outcome.iterations), (Reason::RateLimit, 0));
        assert!((mins(345)..=mins(360)).contains(&state.elapsed()) && state.attempts().len() < 40);
    }

    let (outcome, state) = history(forever(Turn::new().fail(ErrorKind::Outage))).await;
    assert_eq!(outcome.reason, Reason::AgentFailed);
    assert!((mins(30)..mins(35)).contains(&state.elapsed()));

    let (outcome, state) =
        history(forever(Turn::new().rate_limited(mins(90))).stop_when(MaxTime::new(mins(120))))
            .await;
    assert_eq!((outcome.reason, state.elapsed()), (Reason::Time, mins(90)));
}

#[tokio::test(start_paused = true)]
async fn a_wait_is_a_value_that_survives_a_resume_and_can_be_stopped() {
    let (store, workspace) = (MemoryStore::new(), MemoryWorkspace::new());
    let agent = ScriptedAgent::new([Turn::new().rate_limited(mins(120))]);
    let builder = || {
        Loop::builder(agent.clone(), Prompt::text("Go."), workspace.clone()).store(store.clone())
    };
    let mut first = builder().open(&run()).await.unwrap();
    assert_eq!(first.step().await.unwrap(), Step::Continue);
    assert_eq!(store.state(&run()).await.unwrap().status(false), Status::Paused);
    let wait = first.step().await.unwrap();
    assert!(matches!(wait, Step::Wait(_)));
    drop(first);

    let mut second = builder().resume(&run()).await.unwrap();
    assert_eq!(second.step().await.unwrap(), wait);
    let handle = second.handle();
    let running = tokio::spawn(second.run());
    tokio::time::sleep(mins(10)).await;
    assert_eq!(store.state(&run()).await.unwrap().status(true), Status::Waiting);
    handle.stop();
    assert_eq!((running.await.unwrap().unwrap().reason, agent.calls()), (Reason::Requested, 1));
}

#[tokio::test(start_paused = true)]
async fn a_fallback_takes_over_at_once_and_hands_back_after_the_reset() {
    let first =
        ScriptedAgent::new([Turn::new().rate_limited(mins(45)), Turn::new().edit("done", "")])
            .named("first");
    let second = busy(|turn| turn.take(mins(20))).named("second");
    let events = Events::default();
    let builder = in_memory(Fallback::new(first.clone()).or(second.clone()))
        .gate(MockGate::needs_file("done"));
    let (outcome, state) = history(builder.observe(events.clone())).await;
    assert_eq!(
        (outcome.reason, first.calls(), second.calls(), state.elapsed()),
        (Reason::Done, 2, 3, mins(60))
    );
    assert_has(&events.json(), "Moving to second");
    assert_has(&events.json(), "Going back to first");
}

#[tokio::test(start_paused = true)]
async fn a_fallback_waits_for_the_earliest_reset_and_passes_other_errors_on() {
    let first = ScriptedAgent::new([Turn::new().rate_limited(mins(300))]);
    let second =
        ScriptedAgent::new([Turn::new().rate_limited(mins(30)), Turn::new().fail(ErrorKind::Auth)]);
    let (outcome, state) = history(in_memory(Fallback::new(first.clone()).or(second))).await;
    assert_eq!(
        (outcome.reason, first.calls(), state.elapsed()),
        (Reason::AgentFailed, 1, mins(30))
    );
}

#[tokio::test(start_paused = true)]
async fn a_policy_can_wait_instead_of_paying_for_overage() {
    for (policy, waited) in [(NoOverage::new(), 119..121), (NoOverage::off(), 0..1)] {
        let overage =
            Turn::new().emit(AgentEvent::Overage(std::time::SystemTime::now() + mins(120)));
        let (outcome, state) = history(until_done([overage]).stop_when(policy)).await;
        assert!(outcome.is_completed() && waited.contains(&(state.elapsed().as_secs() / 60)));
    }
}
