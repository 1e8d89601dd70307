//! Several loops at once, with one budget for all. One is cancelled. A real agent must report its cost,
//! and spends up to $2.
//!
//! `cargo run --example shared_budget [AGENT]`

use std::sync::Arc;
use std::time::Duration;

use ralph_core::prelude::*;
use ralph_core::testing::{ScriptedAgent, Turn};
use ralph_examples::{Scratch, agent};
use tokio::sync::{Mutex, mpsc};

/// Money that several loops draw on. Each call reserves its share before it starts, so the same
/// remainder is never handed out twice.
///
/// A call is cut off when its reports reach its share, so it can pass that by one model response.
struct Budget {
    total: Money,
    per_call: Money,
    /// Spent, or reserved by calls in progress.
    taken: Mutex<Money>,
}

impl Budget {
    fn new(total: Money, per_call: Money) -> Arc<Self> {
        Arc::new(Self { total, per_call, taken: Mutex::default() })
    }

    async fn reserve(&self) -> Money {
        let mut taken = self.taken.lock().await;
        let share = self.total.saturating_sub(*taken).min(self.per_call);
        *taken += share;
        share
    }

    async fn settle(&self, share: Money, cost: Money) {
        let mut taken = self.taken.lock().await;
        *taken = taken.saturating_sub(share) + cost;
    }
}

/// A policy sees one run only, so what spans runs is a wrapper around the agent.
struct Budgeted<A>(A, Arc<Budget>);

#[async_trait]
impl<A: Agent> Agent for Budgeted<A> {
    fn name(&self) -> &str {
        self.0.name()
    }

    async fn preflight(&self, preflight: &Preflight) -> Result<AgentInfo, AgentError> {
        let info = self.0.preflight(preflight).await?;
        let unpriced = || AgentError::new(ErrorKind::Config, "it reports no cost; give its prices");
        info.cost.then_some(info).ok_or_else(unpriced)
    }

    async fn run(&self, request: AgentRequest) -> Result<Reply, AgentError> {
        let Self(agent, budget) = self;
        let share = budget.reserve().await;
        if share == Money::ZERO {
            return Err(AgentError::new(ErrorKind::Budget, "the shared budget is used up"));
        }
        let result = agent.run(request.clone().limit_cost(share)).await;

        // Unknown is not zero: a call that ran and gave no full account keeps its whole share.
        let cost = request.usage().cost;
        let is_known = cost.is_exact() || result.as_ref().is_err_and(|e| e.kind.is_refusal());
        let reported = cost.amount().unwrap_or_default();
        budget.settle(share, if is_known { reported } else { reported.max(share) }).await;
        result
    }
}

/// Makes progress for ever, at 25 cents an iteration.
fn tireless() -> ScriptedAgent {
    ScriptedAgent::by_iteration(|n| {
        Turn::new().take(Duration::from_millis(100)).edit("poem.txt", n.to_string()).spend(0.25)
    })
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let scratch = Scratch::with(&[])?;
    let budget = Budget::new(Money::usd(2), Money::usd(0.50));
    let (sender, mut events) = mpsc::unbounded_channel();

    let start = async |name: &'static str, prompt: &str, scripted: ScriptedAgent| {
        let agent = Budgeted(agent(scripted)?, Arc::clone(&budget));
        let worktree = Git::private(scratch.project()).under(scratch.state());
        let sender = sender.clone();
        let ralph = Loop::builder(agent, Prompt::text(prompt), worktree)
            .id(name.parse()?)
            .gate(CommandGate::shell("test -e done.txt"))
            .observe(move |event: &Event| drop(sender.send((name, event.clone()))));
        Ok::<_, BoxError>(ralph.start().await?)
    };
    let once = |turn| ScriptedAgent::new([turn]);
    let done = Turn::new().edit("done.txt", "").spend(0.25);
    let quick = start("quick", "Create done.txt.", once(done)).await?;
    let unwanted = start("unwanted", "Write a novel.", once(Turn::new().hang())).await?;
    let endless =
        start("endless", "Add a verse to poem.txt. Touch no other file.", tireless()).await?;

    let handle = unwanted.handle();
    let [quick, unwanted, endless] = [quick, unwanted, endless].map(|run| tokio::spawn(run.run()));
    // The stream ends when the last loop has dropped its sender.
    drop(sender);
    while let Some((name, event)) = events.recv().await {
        match event {
            Event::AttemptStarted { .. } if name == "unwanted" => handle.cancel(),
            Event::AttemptFinished { total, .. } => println!("{name}: {} so far", total.cost),
            Event::Stopped(summary) => println!("{name}: {}: {}", summary.outcome, summary.detail),
            _ => {}
        }
    }

    println!("{} of {} is gone.", budget.taken.lock().await, budget.total);
    assert_eq!(quick.await??.status(), Status::Completed);
    assert_eq!(unwanted.await??.status(), Status::Interrupted);
    assert_eq!(endless.await??.status(), Status::Limit);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn loops_that_start_together_spend_the_budget_once() -> Result<(), BoxError> {
    let budget = Budget::new(Money::usd(1), Money::usd(0.25));
    let mut runs = tokio::task::JoinSet::new();
    for _ in 0..10 {
        let agent = Budgeted(tireless(), Arc::clone(&budget));
        let files = ralph_core::testing::MemoryWorkspace::new();
        runs.spawn(Loop::builder(agent, Prompt::text("Go."), files).start().await?.run());
    }

    let mut spent = Money::ZERO;
    for outcome in runs.join_all().await {
        spent += outcome?.usage.cost.amount().unwrap_or_default();
    }
    assert_eq!(spent, Money::usd(1));
    Ok(())
}
