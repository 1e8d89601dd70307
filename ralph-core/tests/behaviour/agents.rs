//! Any command as the agent, and paid overage.

use std::time::Duration;

use ralph_core::agent::{self, AgentEvent, ErrorKind, Fallback, Reply};
use ralph_core::policy::{IdleTimeout, NoOverage};
use ralph_core::prelude::*;
use ralph_core::testing::Played;

use crate::support::*;

async fn failure(agent: CommandAgent) -> ErrorKind {
    let project = Project::plain();
    project.write("PROMPT.md", "Add a rate limit.\n");
    Played::once(project.in_place(agent)).await.attempt.error_kind().unwrap()
}

#[tokio::test]
async fn a_command_that_tells_of_a_rate_limit_is_waited_for() {
    for (line, kind) in [
        ("exit 75", ErrorKind::RateLimit),
        ("echo 'Error: 429 Too Many Requests' >&2; exit 1", ErrorKind::RateLimit),
        ("echo 'openai.RateLimitError: slow down' >&2; exit 1", ErrorKind::RateLimit),
        ("echo 'rate limit exceeded'; exit 1", ErrorKind::Crash),
        ("echo 'File \"rate_limit.py\", line 429' >&2; exit 1", ErrorKind::Crash),
        ("cat >&2; exit 1", ErrorKind::Crash),
    ] {
        assert_eq!(failure(CommandAgent::shell(line)).await, kind, "{line}");
    }
}

#[tokio::test]
async fn a_pattern_replaces_the_usual_words_for_a_rate_limit() {
    let says = |words| CommandAgent::shell(format!("echo {words} >&2; exit 1"));
    assert_eq!(failure(says("E17").rate_limit_pattern(r"E\d+")).await, ErrorKind::RateLimit);
    assert_eq!(failure(says("usage limit").rate_limit_pattern("")).await, ErrorKind::Crash);
    let project = Project::plain();
    assert_has(&refusal(project.in_place(says("").rate_limit_pattern("("))).await, "not valid");
}

#[tokio::test]
async fn changing_files_is_a_sign_of_life_and_the_journal_is_not() {
    for (line, error) in [
        ("for i in $(seq 40); do echo $i > work; sleep 0.1; done", None),
        ("sleep 600", Some(ErrorKind::Silence)),
    ] {
        let project = Project::plain();
        let builder = project.in_place(CommandAgent::shell(line));
        let builder = builder.store(FileStore::new(project.dir.join("state")));
        let builder = builder.stop_when(IdleTimeout::new(Duration::from_millis(2500)));
        assert_eq!(Played::once(builder).await.attempt.error_kind(), error);
    }
}

#[tokio::test]
async fn agents_and_gates_know_the_run_and_the_iteration() {
    let project = Project::plain();
    let log = |who| format!("echo {who} $RALPH_RUN $RALPH_ITERATION >> ../log");
    let builder = project.in_place(CommandAgent::shell(log("agent")));
    let gate = CommandGate::shell(log("gate") + "; test $RALPH_ITERATION = 2");
    assert!(finish(builder.gate(gate)).await.verified);
    let expected = "gate night 0\nagent night 1\ngate night 1\nagent night 2\ngate night 2";
    assert_eq!(project.sh("cat ../log"), expected);
}

/// Runs into overage for an hour with each call, and notes the time of the call in `calls`.
fn subscriber(reply: &'static str) -> (impl Agent, std::sync::mpsc::Receiver<Duration>) {
    let (called, calls) = std::sync::mpsc::channel();
    let start = tokio::time::Instant::now();
    let agent = agent::from_fn(move |request| {
        called.send(start.elapsed()).unwrap();
        request.emit(AgentEvent::Overage(request.now() + mins(60)));
        async move {
            if !request.is_review() {
                request.write("work.txt", request.iteration().to_string()).await?;
            }
            Ok(Reply::new(reply))
        }
    });
    (agent, calls)
}

fn hours(calls: &std::sync::mpsc::Receiver<Duration>) -> Vec<u64> {
    calls.try_iter().map(|time| (time.as_secs() + 1) / 3600).collect()
}

#[tokio::test(start_paused = true)]
async fn a_critic_is_not_called_in_overage() {
    let (critic, calls) = subscriber("<verdict>REJECT</verdict>");
    let builder = in_memory(busy(|turn| turn)).gate(Critic::new(critic));
    let _ = finish(builder.stop_when(NoOverage::new()).stop_when(MaxIterations::new(3))).await;
    assert_eq!(hours(&calls), [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_critic_waits_for_the_subscription_that_the_agent_has_used_up() {
    let ((agent, _calls), (critic, reviews)) =
        (subscriber(""), subscriber("<verdict>APPROVE</verdict>"));
    let outcome =
        finish(in_memory(agent).gate(Critic::new(critic)).stop_when(NoOverage::new())).await;
    assert_eq!((outcome.verified, hours(&reviews)), (true, vec![1]));
}

#[tokio::test(start_paused = true)]
async fn a_free_fallback_works_until_the_allowance_returns() {
    let ((first, calls), free) = (subscriber(""), busy(|turn| turn.take(mins(25))));
    let builder = in_memory(Fallback::new(first).or(free.clone())).stop_when(NoOverage::new());
    let (_, state) = history(builder.stop_when(MaxIterations::new(5))).await;
    assert_eq!((hours(&calls), free.calls(), state.elapsed()), (vec![0, 1], 3, mins(75)));
}
