use ralph_core::agent::{AgentEvent, ErrorKind};
use ralph_core::policy::{self, IdleTimeout, IterationTimeout, MaxContext};
use ralph_core::prelude::*;
use ralph_core::run::{Cost, Prices, Tokens};
use ralph_core::store::MemoryStore;
use ralph_core::testing::{History, MockGate, ScriptedAgent, Turn, misbehaving};

use crate::support::*;

#[tokio::test]
async fn ten_cents_an_iteration_under_an_eighty_cent_cap_runs_exactly_eight() {
    let outcome = finish(in_memory(misbehaving::spender(0.10)).stop_when(MaxCost::usd(0.80))).await;
    assert_eq!((outcome.reason, outcome.iterations), (Reason::Cost, 8));
    assert_eq!(outcome.usage.cost, Cost::Exact(Money::usd(0.80)));
}

#[tokio::test]
async fn a_cap_is_refused_for_an_agent_that_is_known_to_report_nothing() {
    let project = Project::plain();
    assert_has(
        &refusal(project.in_place(CommandAgent::shell("cat")).stop_when(MaxCost::usd(1))).await,
        "no cost",
    );
    assert_has(
        &refusal(project.in_place(CommandAgent::shell("cat")).stop_when(MaxTokens::new(9))).await,
        "no tokens",
    );
    let reviewed =
        project.in_place(misbehaving::spender(0.1)).gate(Critic::new(CommandAgent::shell("cat")));
    assert_has(&refusal(reviewed.stop_when(MaxCost::usd(1))).await, "no cost");
}

#[tokio::test]
async fn an_unknown_cost_stops_a_capped_run_and_is_never_shown_as_zero() {
    let (outcome, state) = history(in_memory(busy(|turn| turn)).stop_when(MaxCost::usd(5))).await;
    assert_eq!((outcome.reason, outcome.iterations), (Reason::CostUnknown, 1));
    let summary = state.summary(false);
    assert_eq!((summary.cost_usd, summary.tokens, summary.cost_exact), (None, None, false));
}

#[tokio::test(start_paused = true)]
async fn an_attempt_cut_before_it_reported_counts_as_the_costliest_so_far() {
    let agent = ScriptedAgent::by_iteration(|n| match Turn::new().edit("work", n.to_string()) {
        turn if n <= 2 => turn.spend(0.5 / f64::from(n)),
        turn => turn.hang(),
    });
    let (outcome, state) = history(in_memory(agent).stop_when(MaxCost::usd(1.5))).await;
    assert_eq!((outcome.reason, outcome.iterations), (Reason::Cost, 4));
    assert_eq!(
        (state.charged_cost(), outcome.usage.cost),
        (Some(Money::usd(1.75)), Cost::AtLeast(Money::usd(0.75)))
    );
}

#[tokio::test(start_paused = true)]
async fn attempts_that_are_always_cut_unreported_cannot_outrun_a_cap() {
    let outcome = finish(in_memory(busy(Turn::hang)).stop_when(MaxCost::usd(1))).await;
    assert_eq!((outcome.reason, outcome.iterations), (Reason::CostUnknown, 3));
}

#[tokio::test(start_paused = true)]
async fn streamed_usage_cuts_an_attempt_at_the_cap() {
    let spree = (0..100).fold(Turn::new(), |turn, _| turn.spend(0.3).tokens(100, 0).take(mins(1)));
    let spender = || in_memory(ScriptedAgent::new([spree.clone()]));
    let outcome = finish(spender().stop_when(MaxCost::usd(1))).await;
    assert_eq!(
        (outcome.reason, outcome.usage.cost.amount()),
        (Reason::Cost, Some(Money::usd(1.2)))
    );
    let outcome = finish(spender().stop_when(MaxTokens::new(250))).await;
    assert_eq!(
        (outcome.reason, outcome.usage.tokens.map(Tokens::total)),
        (Reason::Tokens, Some(300))
    );
}

#[tokio::test]
async fn failed_refused_and_reviewing_calls_all_count() {
    let builder = ScriptedAgent::new([
        Turn::new().spend(0.1).fail(ErrorKind::Crash),
        Turn::new().spend(0.2).rate_limited(mins(0)),
        Turn::new().spend(0.3).edit("done", ""),
    ]);
    let critic = ScriptedAgent::new([Turn::new().spend(0.4).say("<verdict>APPROVE</verdict>")]);
    let outcome =
        finish(in_memory(builder).gate(MockGate::needs_file("done")).gate(Critic::new(critic)))
            .await;
    assert_eq!(
        (outcome.reason, outcome.iterations, outcome.usage.cost),
        (Reason::Done, 2, Cost::Exact(Money::usd(1)))
    );
}

#[tokio::test]
async fn no_review_is_bought_once_the_cap_is_reached() {
    let critic = ScriptedAgent::new([Turn::new().spend(1).say("<verdict>APPROVE</verdict>")]);
    let builder = in_memory(misbehaving::spender(1.0)).gate(Critic::new(critic.clone()));
    assert_eq!(
        (finish(builder.stop_when(MaxCost::usd(1))).await.reason, critic.calls()),
        (Reason::Cost, 0)
    );
}

#[test]
fn prices_cover_cached_tokens_and_round_up() {
    let tokens = Tokens::new(1_000_000, 100_000).with_cache(2_000_000, 500_000);
    assert_eq!("2, 10, $0.5".parse::<Prices>().unwrap().of(tokens), Money::usd(5));
    assert_eq!("2,10".parse::<Prices>().unwrap().of(tokens), Money::usd(8));
    assert_eq!("0.01,0".parse::<Prices>().unwrap().of(Tokens::new(1, 0)).micros(), 1);
    assert_eq!(tokens.total(), 3_600_000);
    ["", "2", "1,2,3,4", "-1,2", "nan,1", "inf,1"]
        .iter()
        .for_each(|bad| assert!(bad.parse::<Prices>().is_err(), "{bad}"));
}

#[tokio::test(start_paused = true)]
async fn a_full_context_ends_the_iteration_and_not_the_run() {
    let agent = ScriptedAgent::new([
        Turn::new().edit("a", "").emit(AgentEvent::Context(150_000)).take(mins(9)),
        Turn::new().edit("done", ""),
    ]);
    let (outcome, state) = history(
        in_memory(agent).gate(MockGate::needs_file("done")).stop_when(MaxContext::new(100_000)),
    )
    .await;
    assert_eq!(
        (outcome.reason, state.attempts()[0].error_kind()),
        (Reason::Done, Some(ErrorKind::ContextFull))
    );
}

#[tokio::test(start_paused = true)]
async fn time_bounds_an_attempt_its_silence_and_the_run() {
    let (outcome, state) = history(in_memory(misbehaving::hanger())).await;
    assert_eq!((outcome.reason, state.elapsed()), (Reason::AgentFailed, mins(45)));
    assert_eq!(state.attempts()[0].error_kind(), Some(ErrorKind::Silence));

    let slow = || in_memory(busy(|turn| turn.take(mins(500)))).stop_when(IdleTimeout::new(mins(2)));
    let (outcome, state) = history(slow().stop_when(MaxTime::new(mins(100)))).await;
    assert_eq!((outcome.reason, outcome.iterations, state.elapsed()), (Reason::Time, 2, mins(100)));

    let patient = slow()
        .stop_when(IterationTimeout::new(std::time::Duration::MAX))
        .stop_when(MaxIterations::new(1));
    assert_eq!(history(patient).await.1.attempts()[0].error, None);
}

#[tokio::test(start_paused = true)]
async fn the_time_limit_cuts_a_gate_too_and_leaves_the_work_unjudged() {
    let slow = ralph_core::gate::from_fn("slow", |tree| async move {
        if tree.state().iterations() > 0 {
            tree.cancelled().await;
        }
        Ok(Verdict::fail(""))
    });
    let builder = in_memory(busy(|turn| turn.take(mins(500)))).gate(slow);
    let (outcome, state) = history(builder.stop_when(MaxTime::new(mins(10)))).await;
    assert_eq!(
        (outcome.reason, state.elapsed(), state.current().is_some()),
        (Reason::Time, mins(11), true)
    );
}

#[tokio::test]
async fn a_wrapper_whose_shared_budget_is_spent_ends_the_run_at_a_cost_limit() {
    let outcome =
        finish(in_memory(ScriptedAgent::new([Turn::new().fail(ErrorKind::Budget)]))).await;
    assert_eq!((outcome.reason, outcome.iterations), (Reason::Cost, 1));
}

#[tokio::test]
async fn a_replay_says_where_other_limits_would_have_stopped() {
    let store = MemoryStore::new();
    let _ = finish(
        in_memory(misbehaving::spender(0.5))
            .store(store.clone())
            .id(run())
            .stop_when(MaxIterations::new(6)),
    )
    .await;
    let records = store.load(&run()).await.unwrap();
    let replay =
        |cap: u32| policy::replay(records.clone(), [Box::new(MaxCost::usd(cap)) as _]).unwrap();
    let stopped = replay(2).outcome.unwrap();
    assert_eq!(
        (stopped.reason, stopped.iterations, stopped.usage.cost),
        (Reason::Cost, 4, Cost::Exact(Money::usd(2)))
    );
    assert_eq!(replay(3).outcome.unwrap().iterations, 6);
    assert_eq!((replay(4).outcome, replay(4).state.iterations()), (None, 6));
}

#[test]
fn a_history_gives_a_policy_what_a_run_would() {
    let state = History::new()
        .turns(2, Turn::new().edit("a", "1").spend(1).take(mins(5)))
        .verdict("tests", Verdict::fail("red"))
        .state();
    assert_eq!(
        (state.iterations(), state.elapsed(), state.charged_cost()),
        (2, mins(10), Some(Money::usd(2)))
    );
    assert_eq!(
        state.attempts().iter().map(|attempt| attempt.judgement.progress).collect::<Vec<_>>(),
        [true, false]
    );
    assert_eq!(state.attempts()[1].judgement.failures().count(), 1);
}
