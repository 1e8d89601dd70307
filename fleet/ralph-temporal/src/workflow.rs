//! The workflow of one run. It only decides when the next turn is due, and the journal decides the rest.
//!
//! Workers replay histories that earlier releases wrote, so a change to the order of its commands has to
//! go behind `ctx.patched`.

use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::future::BoxFuture;
use temporalio_client::WorkflowQueryOptions;
use temporalio_common::RetryPolicy;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::activities::ActivityContext;
use temporalio_sdk::workflows::select;
use temporalio_sdk::{
    ActivityCancellationType, ActivityOptions, ContinueAsNewOptions, SyncWorkflowContext,
    TimerOptions, WorkflowCancellationToken, WorkflowContext, WorkflowContextView, WorkflowResult,
};

use crate::order::{Next, Order, Stop};
use crate::turn::Turns;

/// After this many turns the workflow continues as new, which keeps its history short.
const MOST_TURNS: u32 = 100;

/// Temporal needs such a limit. It is the heartbeats that notice a worker which is gone.
const LONGEST_TURN: Duration = Duration::from_hours(24 * 365);

#[workflow]
pub(crate) struct RalphRun {
    order: Order,
    /// Set if the run has been resumed since the present turn was scheduled.
    is_resumed: bool,
}

#[workflow_methods]
impl RalphRun {
    #[init]
    fn new(_ctx: &WorkflowContextView, order: Order) -> Self {
        Self { order, is_resumed: false }
    }

    #[run]
    pub(crate) async fn run(ctx: &mut WorkflowContext<Self>) -> WorkflowResult<()> {
        for _ in 0..MOST_TURNS {
            ctx.state_mut(|workflow| workflow.is_resumed = false);
            let next = take_turn(ctx).await;
            if ctx.state(|workflow| workflow.is_resumed) {
                continue;
            }
            match next {
                Next::Turn => {}
                Next::WaitUntil(time) => wait_until(ctx, time).await,
                Next::Nothing => return Ok(()),
            }
        }
        let order = ctx.state(|workflow| workflow.order.clone());
        ctx.continue_as_new(order, ContinueAsNewOptions::default())?;
        Ok(())
    }

    #[signal]
    pub(crate) fn stop(&mut self, _ctx: &mut SyncWorkflowContext<Self>, when: Stop) {
        self.order.stop = self.order.stop.max(Some(when));
    }

    #[signal]
    pub(crate) fn resume(&mut self, _ctx: &mut SyncWorkflowContext<Self>, _input: ()) {
        self.order.stop = None;
        self.is_resumed = true;
    }

    /// A turn that is cancelled asks this to learn why.
    #[query]
    pub(crate) fn stop_requested(&self, _ctx: &WorkflowContextView) -> Option<Stop> {
        self.order.stop
    }
}

/// Asks the workflow that a turn belongs to whether the run is to stop. `None` too if it does not answer.
pub(crate) fn query_stop(turn: &ActivityContext) -> BoxFuture<'_, Option<Stop>> {
    Box::pin(async move {
        let workflow = turn.workflow_handle::<RalphRun>()?;
        workflow.query(RalphRun::stop_requested, (), WorkflowQueryOptions::default()).await.ok()?
    })
}

async fn take_turn(ctx: &WorkflowContext<RalphRun>) -> Next {
    let order = ctx.state(|workflow| workflow.order.clone());
    // The turn that journals a stop has to run although the workflow has been cancelled.
    let cancellation = WorkflowCancellationToken::new();
    let options = ActivityOptions::with_start_to_close_timeout(LONGEST_TURN)
        .heartbeat_timeout(Duration::from_millis(order.lease_ms))
        .retry_policy(RetryPolicy::builder().maximum_interval(Duration::from_secs(10)).build())
        .cancellation_type(ActivityCancellationType::WaitCancellationCompleted)
        .cancellation_token(cancellation.clone())
        .build();
    let is_stopping = order.stop.is_some();
    let mut turn = std::pin::pin!(ctx.execute_activity(Turns::take_turn, order, options).fuse());
    if !is_stopping {
        select! {
            result = turn => return result.unwrap_or(Next::Turn),
            () = stop_is_requested(ctx).fuse() => cancellation.cancel(),
        }
    }
    // Temporal tries a turn again until one gives the run up, so it fails only if it was cancelled.
    turn.await.unwrap_or(Next::Turn)
}

async fn wait_until(ctx: &WorkflowContext<RalphRun>, time: SystemTime) {
    let left = ctx.workflow_time().and_then(|now| time.duration_since(now).ok());
    // A worker that finds a moment of the wait left would otherwise be asked again at once, many times.
    let left = left.unwrap_or_default().max(Duration::from_secs(1));
    select! {
        _ = ctx.timer(TimerOptions::from(left)) => {}
        () = stop_is_requested(ctx).fuse() => {}
    }
}

/// Cancelling the workflow, as in Temporal's own interface, stops the run at once.
async fn stop_is_requested(ctx: &WorkflowContext<RalphRun>) {
    if ctx.wait_condition(|workflow| workflow.order.stop.is_some()).await.is_err() {
        ctx.state_mut(|workflow| workflow.order.stop = Some(Stop::Now));
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use ralph_core::BoxError;
    use temporalio_client::WorkflowHistory;
    use temporalio_common::protos::temporal::api::history::v1::History;
    use temporalio_sdk::workflow_replayer::{WorkflowReplayer, WorkflowReplayerOptions};

    use super::RalphRun;

    /// The fixture has turns, a timer that fired, and a stop during another. It is never edited.
    #[tokio::test]
    async fn a_history_that_a_release_wrote_replays() -> Result<(), BoxError> {
        let recorded: &[u8] = include_bytes!("../tests/fixtures/history-v1.binpb");
        let history = WorkflowHistory::from(History::decode(recorded)?);
        let options = WorkflowReplayerOptions::new().register_workflow::<RalphRun>()?.build();
        let replayed = WorkflowReplayer::new(options)?.replay_workflow(history).await;
        assert!(replayed.is_ok(), "{replayed:?}");
        Ok(())
    }
}
