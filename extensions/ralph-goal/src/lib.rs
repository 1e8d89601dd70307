//! From one sentence to a finished project. The loop's prompt is the goal.
//!
//! A planner first writes specs, a plan with a check for each item, and acceptance tests. The loop tests that draft, and
//! stops for the owner's approval. From then on the draft is the owner's, and the agent builds one item after another.
//!
//! ```no_run
//! use ralph_core::prelude::*;
//! use ralph_core::run::Message;
//! use ralph_goal::{Goal, WithGoal};
//!
//! # async fn example(agent: impl Agent + Clone + 'static, store: FileStore) -> Result<(), BoxError> {
//! let describe = || {
//!     let goal = Prompt::text("A command that converts CSV to JSON");
//!     Loop::builder(agent.clone(), goal, Git::private(".")).store(store.clone()).goal(Goal::new())
//! };
//! let run = describe().start().await?;
//! let id = run.id().clone();
//! let _ = run.run().await?;
//!
//! let state = store.state(&id).await?;
//! state.open_questions().for_each(|draft| println!("{}", draft.text));
//! store.post(&id, &Message::grant(&state)?).await?;
//! println!("{}", describe().resume(&id).await?.run().await?);
//! # Ok(()) }
//! ```

mod draft;

use ralph_core::gate::{CommandGate, Critic, Role};
use ralph_core::plan::Plan;
use ralph_core::prompt::Prompt;
use ralph_core::run::RunState;
use ralph_core::{LoopBuilder, text};

use self::draft::Draft;

/// The script that the planner writes for a loop that has no check.
const CHECK: &str = "check.sh";

/// How a loop gets from its goal to a plan.
#[derive(Debug, Clone)]
#[must_use]
pub struct Goal {
    plan: Plan,
    is_approved: bool,
    has_critic: bool,
}

impl Goal {
    /// Has the plan written to `PLAN.md`, and waits for the owner. The loop's own agent reviews the finished work.
    pub fn new() -> Self {
        Self { plan: Plan::file("PLAN.md"), is_approved: false, has_critic: true }
    }

    /// Has the plan written to another file, which may be JSON or YAML.
    pub fn plan(self, plan: Plan) -> Self {
        Self { plan, ..self }
    }

    /// Whether a draft that passes the loop's tests is approved in advance.
    pub fn approved(self, is_approved: bool) -> Self {
        Self { is_approved, ..self }
    }

    /// Whether the loop's own agent is its [`Critic`]. A plain command may not know how to be one.
    pub fn critic(self, has_critic: bool) -> Self {
        Self { has_critic, ..self }
    }
}

impl Default for Goal {
    fn default() -> Self {
        Self::new()
    }
}

/// Gives [`LoopBuilder`] its method [`goal`](Self::goal).
pub trait WithGoal {
    /// Takes the loop's prompt for a goal. Call this after adding any checks: if there is none, the planner writes `check.sh`.
    fn goal(self, goal: Goal) -> Self;
}

impl WithGoal for LoopBuilder {
    fn goal(mut self, Goal { plan, is_approved, has_critic }: Goal) -> Self {
        let writes_check = !self.has_gate(Role::Check);
        if writes_check {
            self = self.gate(CommandGate::shell(format!("sh {CHECK}")));
        }
        if has_critic {
            let critic = Critic::new(self.agent());
            self = self.gate(critic);
        }
        let path = plan.path().display().to_string();
        let fill = |prompt: &str| prompt.replace("@PLAN@", &path);
        let about_check =
            if writes_check { include_str!("check.md") } else { include_str!("own_check.md") };
        let (planner, builder) = (
            fill(&include_str!("planner.md").replace("@CHECK@\n", about_check)),
            fill(include_str!("builder.md")),
        );
        self.initializer(Prompt::text(planner))
            .add_to_prompt(move |run| {
                Some(if run.awaits_initializer() { for_planner(run) } else { builder.clone() })
            })
            .gate(Draft::new(plan.clone(), is_approved, writes_check))
            .until(plan)
    }
}

/// The goal, and all that the owner has said about earlier drafts.
fn for_planner(run: &RunState) -> String {
    let mut words = format!("# The goal\n\n{}", text::fenced(run.prompt()));
    let about_draft = run
        .questions()
        .iter()
        .filter(|question| question.gate.as_deref().is_some_and(Draft::is_named));
    for answer in about_draft.filter_map(|question| question.answer.as_ref()) {
        words += &format!(
            "\n# What the owner has said about an earlier draft\n\n{}",
            text::fenced(answer)
        );
    }
    words
}
