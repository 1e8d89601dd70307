use std::time::Duration;

use ralph_core::agent::{AgentError, AgentEvent, AgentRequest, ErrorKind, Fallback, Reply};
use ralph_core::policy::NoOverage;
use ralph_core::prelude::*;
use ralph_core::run::{Cost, Usage};

use crate::rig::*;

async fn for_two_dollars(call: Call) -> Result<Reply, AgentError> {
    let reply = call.finish().await;
    call.spend(2);
    reply
}

#[tokio::test(start_paused = true)]
async fn lanes_pass_a_cap_by_no_more_than_one_lane_would() {
    let rig = Rig::with_items("abcdefgh");
    let outcome =
        finish(rig.lanes(8, || rig.builder(rig.agent(for_two_dollars)).stop_when(MaxCost::usd(7))))
            .await;
    assert_eq!((outcome.reason, outcome.usage.cost), (Reason::Cost, Cost::Exact(Money::usd(8))));
    assert_eq!(rig.calls(), "a@0 b@10 c@10 d@20");
    assert_eq!(rig.file(PLAN).matches("[x]").count(), 4, "all that was paid for is merged");

    let more =
        rig.lanes(8, || rig.builder(rig.agent(for_two_dollars)).stop_when(MaxCost::usd(100)));
    let outcome = rig.resume(more).await;
    assert_eq!((outcome.reason, outcome.usage.cost), (Reason::Done, Cost::Exact(Money::usd(16))));
    assert_has(&rig.calls(), "e@30 f@30 g@30 h@30");
}

#[tokio::test(start_paused = true)]
async fn attempts_that_turn_out_dearer_than_the_first_are_held_to_their_shares() {
    let rig = Rig::with_items("abcde");
    let work = |call: Call| async move {
        if call.item == "a" {
            return for_two_dollars(call).await;
        }
        for dollars in 1.. {
            call.request.emit(AgentEvent::Usage(
                Usage::new(None, Cost::Exact(Money::usd(dollars))).so_far(),
            ));
            tokio::select! {
                () = call.request.cancelled() => break,
                () = minutes(1) => {}
            }
        }
        Err(AgentError::new(ErrorKind::Budget, ""))
    };
    let outcome =
        finish(rig.lanes(4, || rig.builder(rig.agent(work)).stop_when(MaxCost::usd(42)))).await;
    assert_eq!((outcome.reason, outcome.usage.cost), (Reason::Cost, Cost::AtLeast(Money::usd(42))));
}

#[tokio::test(start_paused = true)]
async fn iterations_and_tokens_are_totals_and_a_merge_uses_none() {
    for (limit, reason, done) in [
        (Box::new(MaxIterations::new(3)) as Box<dyn StopPolicy>, Reason::Iterations, 3),
        (Box::new(MaxIterations::new(5)), Reason::Done, 5),
        (Box::new(MaxTokens::new(8)), Reason::Tokens, 4),
    ] {
        let (rig, limit) =
            (Rig::with_items("abcde"), std::sync::Arc::<dyn StopPolicy>::from(limit));
        let outcome = finish(
            rig.lanes(4, || rig.builder(rig.agent(for_two_dollars)).stop_when(limit.clone())),
        )
        .await;
        assert_eq!((outcome.reason, outcome.iterations as usize), (reason, done));
        assert_eq!(rig.file(PLAN).matches("[x]").count(), done);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lane_that_starts_late_has_only_the_time_that_the_run_has_left() {
    let rig = Rig::with_items("abcdef");
    let limit = MaxTime::new(Duration::from_mins(15));
    let outcome =
        finish(rig.lanes(2, || rig.builder(rig.agent(for_two_dollars)).stop_when(limit))).await;
    assert_eq!((outcome.reason, rig.minute(), outcome.iterations), (Reason::Time, 15, 4));
}

#[tokio::test(start_paused = true)]
async fn a_lane_that_is_never_merged_is_counted_too() {
    let rig = Rig::with_items("a");
    let idle = |call: Call| async move {
        call.spend(1);
        Ok(Reply::new("Nothing."))
    };
    let outcome = finish(rig.lanes(2, || rig.builder(rig.agent(idle)))).await;
    assert_eq!((outcome.reason, outcome.iterations), (Reason::PlanBlocked, 3));
    assert_eq!(rig.state().await.summary(false).cost_usd, Some(3.0));
}

#[tokio::test(start_paused = true)]
async fn a_missing_cost_or_a_bad_key_stops_the_run_and_blocks_no_item() {
    for reason in [Reason::CostUnknown, Reason::AgentFailed] {
        let rig = Rig::with_items("abc");
        let work = move |call: Call| async move {
            match reason {
                Reason::CostUnknown => call.finish().await,
                _ => Err(AgentError::new(ErrorKind::Auth, "bad key")),
            }
        };
        let outcome =
            finish(rig.lanes(3, || rig.builder(rig.agent(work)).stop_when(MaxCost::usd(9)))).await;
        assert_eq!(outcome.reason, reason);
        assert!(!rig.file(PLAN).contains("[!]"));
        let again = rig.lanes(3, || rig.builder(rig.agent(for_two_dollars)));
        assert!(rig.resume(again).await.is_completed());
    }
}

fn limited_for_an_hour(call: &Call) -> Result<Reply, AgentError> {
    Err(AgentError::new(ErrorKind::RateLimit, "slow down")
        .until(call.request.now() + Duration::from_hours(1)))
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_pauses_every_lane() {
    let rig = Rig::with_items("abc");
    let work = |call: Call| async move {
        if call.item == "a" && call.request.state().attempts().is_empty() {
            minutes(1).await;
            return limited_for_an_hour(&call);
        }
        call.finish().await
    };
    let outcome = finish(rig.lanes(2, || rig.builder(rig.agent(work)))).await;
    assert_eq!((outcome.iterations, rig.calls()), (3, "a@0 b@0 a@61 c@61".into()));
}

/// Agents of one name would share a subscription.
struct Spare<A>(A);

#[async_trait]
impl<A: Agent> Agent for Spare<A> {
    fn name(&self) -> &str {
        "spare"
    }

    async fn run(&self, request: AgentRequest) -> Result<Reply, AgentError> {
        self.0.run(request).await
    }
}

#[tokio::test(start_paused = true)]
async fn later_lanes_know_which_agent_is_held_up_and_use_the_fallback() {
    for is_overage in [false, true] {
        let rig = Rig::with_items("abc");
        let first = move |call: Call| async move {
            assert_eq!(call.item, "a");
            if !is_overage {
                return limited_for_an_hour(&call);
            }
            call.request.emit(AgentEvent::Overage(call.request.now() + Duration::from_hours(1)));
            call.finish().await
        };
        let describe = || {
            let spare = Spare(rig.agent(for_two_dollars));
            rig.builder(Fallback::new(rig.agent(first)).or(spare)).stop_when(NoOverage::new())
        };
        let outcome = finish(rig.lanes(1, describe)).await;
        assert_eq!((outcome.reason, rig.minute()), (Reason::Done, 30));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lane_that_works_alone_or_was_cut_off_gets_a_larger_share() {
    for (plan, tries) in [
        ("# One\n- [ ] a\n# Two\n- [ ] b\n", 1),
        ("- [ ] a\n- [ ] b\n- [ ] c\n- [ ] d\n- [ ] e\n", 2),
    ] {
        let rig = Rig::new(plan);
        let work = |call: Call| async move {
            let needed = if call.item == "b" { 40 } else { 1 };
            let allowed = call.request.allowance().cost().unwrap().as_usd() as u32;
            call.spend(needed.min(allowed));
            if allowed < needed {
                return Err(AgentError::new(ErrorKind::Budget, ""));
            }
            call.finish().await
        };
        let describe = || rig.builder(rig.agent(work)).stop_when(MaxCost::usd(101));
        let outcome = finish(rig.lanes(4, describe)).await;
        assert_eq!(outcome.reason, Reason::Done, "{}", rig.calls());
        assert_eq!(rig.calls().matches('b').count(), tries);
    }
}

#[tokio::test(start_paused = true)]
async fn lanes_share_the_default_cap() {
    let rig = Rig::with_items("abcdefghijklmnopqrstuvwxyz");
    let describe = || rig.builder(rig.agent(for_two_dollars)).stop_when(MaxIterations::unlimited());
    let outcome = finish(rig.lanes(4, describe)).await;
    assert_eq!((outcome.reason, outcome.usage.cost), (Reason::Cost, Cost::Exact(Money::usd(26))));
    assert!(rig.calls().starts_with("a@0 b@0 c@0 d@0"), "no lane waits: {}", rig.calls());
}
