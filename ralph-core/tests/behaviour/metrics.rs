//! Driving a number, and turning to a stronger agent.

use ralph_core::LoopBuilder;
use ralph_core::agent::Escalate;
use ralph_core::gate::Metric;
use ralph_core::observer::AgentEvent;
use ralph_core::prelude::*;
use ralph_core::testing::{MockGate, ScriptedAgent, Turn};

use crate::support::*;

fn driving(project: &Project, agent: &ScriptedAgent, metric: Metric) -> LoopBuilder {
    let builder = project.in_clone(agent.clone()).gate(CommandGate::shell("test ! -e broken"));
    builder.metric(metric).standard_guards()
}

fn progress(state: &RunState) -> Vec<(bool, bool)> {
    let judgements = state.attempts().iter().map(|attempt| &attempt.judgement);
    judgements.map(|judgement| (judgement.progress, judgement.rejected)).collect()
}

#[tokio::test]
async fn only_an_improvement_is_progress_and_a_worse_number_is_undone() {
    let project = Project::git("echo 9 errors > n");
    let agent = shell(&["echo 5 > n", "echo 7 > n", "touch other", "echo 0 > n"]);
    let metric = Metric::minimize("cat n; exit 1").target(0.0);
    let (outcome, state) = history(driving(&project, &agent, metric)).await;
    assert!(outcome.verified, "{outcome}");
    assert_eq!(progress(&state), [(true, false), (false, true), (false, false), (true, false)]);
    assert_has(&agent.prompts()[0], "The best so far is 9.");
    assert_has(&agent.prompts()[2], "The number went from 5 to 7.");
}

#[tokio::test]
async fn a_broken_check_sets_no_best_value() {
    let project = Project::git("echo 9 > n");
    let agent = shell(&["echo 1 > n; touch broken", "echo 6 > n; rm broken"]);
    let (outcome, state) =
        history(driving(&project, &agent, Metric::minimize("cat n").target(6.0))).await;
    assert_eq!((outcome.verified, progress(&state)), (true, vec![(false, false), (true, false)]));
}

#[tokio::test]
async fn output_without_a_number_is_never_zero() {
    let project = Project::git("echo 9 > n");
    let agent = shell(&["echo Success > n", "rm -f n"]);
    let outcome = finish(driving(&project, &agent, Metric::minimize("cat n").target(0.0))).await;
    assert_eq!(outcome.reason, Reason::NoProgress);
    assert_has(&agent.prompts()[1], "The command printed no number.");
}

#[tokio::test]
async fn without_a_target_the_run_goes_on_until_it_stalls_and_keeps_the_best() {
    let project = Project::git("echo 10.5% > n");
    let agent = shell(&["echo 20% > n", "echo 15% > n"]);
    let outcome = finish(driving(&project, &agent, Metric::maximize("cat n"))).await;
    assert_eq!((outcome.reason, outcome.iterations), (Reason::NoProgress, 4));
    assert_eq!(project.sh("git show ralph/night:n"), "20%");
}

#[tokio::test(start_paused = true)]
async fn a_stronger_agent_hands_back_after_progress_and_gets_a_full_allowance() {
    let usual = ScriptedAgent::new([Turn::new()]).named("usual");
    let helps = Turn::new().emit(AgentEvent::Model("large".into())).edit("work", "1");
    let stronger = ScriptedAgent::new([helps, Turn::new()]).named("stronger");
    let builder = in_memory(Escalate::new(usual, stronger)).gate(MockGate::failing("No."));
    let (outcome, state) = history(builder).await;
    let agents: Vec<&str> = state.attempts().iter().map(|attempt| &*attempt.agent).collect();
    assert_eq!(agents.join(" "), "usual usual stronger usual usual stronger stronger stronger");
    assert_eq!(state.attempts()[2].model.as_deref(), Some("large"));
    assert_eq!(outcome.reason, Reason::NoProgress);
}
