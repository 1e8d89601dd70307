//! What every CLI goes through.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use ralph_core::agent::ErrorKind;
use ralph_core::prelude::*;
use ralph_core::run::{Cost, Tokens};
use ralph_core::testing::{Played, conformance};
use ralph_harness_opencode::OpenCode;
use serde_json::Value;

use crate::model::{MESSAGE, REMARK, Script};
use crate::rig::{Cli, Rig, tool};

/// Adds and commits the next of `step-1`, `step-2` and so on.
pub const STEP: &str = r#"n=$(($(ls | grep -c step-) + 1)); echo $n > step-$n; git add step-$n && git commit -qm "Step $n""#;

pub async fn commits_three_times_to_a_verified_finish(cli: Cli) {
    let rig = Rig::new(cli, Script::run(STEP)).await;
    // The CLI's own sandbox, if it has one, must let it commit. The runner's tests have ours.
    let builder = rig
        .builder(rig.with_access(Access::Workspace))
        .without_sandbox()
        .stop_when(MaxCost::usd(1));
    let run = builder.gate(CommandGate::shell("test -f step-3")).start().await.unwrap();
    let branch = format!("ralph/{}", run.id());
    let outcome = run.run().await.unwrap();

    assert!(outcome.is_completed() && outcome.verified, "{outcome}");
    assert_eq!(outcome.iterations, 3);
    assert_eq!(rig.git(&format!("log --format=%s {branch}")), "Step 3\nStep 2\nStep 1\nStart\n");
    assert_eq!(rig.git("log --format=%s") + &rig.git("status --porcelain"), "Start\n");

    let asked = rig.model.asked();
    assert_eq!(asked.iter().map(|asked| asked.results).collect::<Vec<_>>(), [0, 1, 0, 1, 0, 1]);
    for asked in &asked {
        assert_eq!(asked.text.matches(REMARK).count(), asked.results, "only its own remark");
        assert!(!asked.text.contains(MESSAGE), "no request has an earlier iteration's answer");
    }

    assert_eq!(outcome.usage.tokens, Some(Tokens::new(2400, 300).with_cache(3600, 0)));
    // Codex reports no cost, so this is six responses at the prices that the rig gives it.
    let dollars = if cli == Cli::Codex { 0.01278 } else { reported_cost(&rig.path("state")) };
    assert!(dollars > 0.0);
    assert_eq!(outcome.usage.cost, Cost::Exact(Money::usd(dollars)));
}

/// The sum of the costs that the CLI printed, in all transcripts under `path`.
fn reported_cost(path: &Path) -> f64 {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.map(|entry| reported_cost(&entry.unwrap().path())).sum();
    }
    let text = fs::read_to_string(path).unwrap_or_default();
    let events = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    events
        .filter_map(|event| event["total_cost_usd"].as_f64().or(event["part"]["cost"].as_f64()))
        .sum()
}

pub async fn cannot_write_when_read_only(cli: Cli) {
    for has_sandbox in [true, false] {
        let rig = Rig::new(cli, Script::run(STEP)).await;
        let builder = rig.builder(rig.with_access(Access::ReadOnly));
        let attempt = Played::once(if has_sandbox { builder } else { builder.without_sandbox() })
            .await
            .attempt;
        assert_eq!((attempt.error, &*attempt.message), (None, MESSAGE));
        assert_eq!(rig.model.asked().last().unwrap().results, 1, "the model tried");
        assert_eq!((attempt.judgement.changes, attempt.judgement.commits), (vec![], vec![]));
    }
}

pub async fn ends_the_run_at_the_first_401(cli: Cli) {
    let rig = Rig::new(cli, Script::Refuse(ErrorKind::Auth)).await;
    let run = rig.builder(rig.with_access(Access::Workspace)).start().await.unwrap();
    let first_request = async {
        until(|| !rig.model.asked().is_empty()).await;
        Instant::now()
    };
    let (outcome, refused_at) = tokio::join!(run.run(), first_request);
    let outcome = outcome.unwrap();
    assert_eq!(outcome.reason, Reason::AgentFailed, "{outcome}");
    assert!(outcome.detail.contains("not authorised"), "{outcome}");
    assert!(refused_at.elapsed() < Duration::from_secs(15), "{:?}", refused_at.elapsed());
}

/// Left alone, each CLI would wait out this header several times in silence.
pub async fn leaves_the_wait_after_a_429_to_the_loop(cli: Cli) {
    let rig = Rig::new(cli, Script::RetryAfter(55)).await;
    let mut run = rig.builder(rig.with_access(Access::Workspace)).start().await.unwrap();
    while run.state().wait().is_none() {
        let step = run.step().await.unwrap();
        assert!(!matches!(step, Step::Finished(_)), "{step:?}");
    }
    assert_eq!(run.state().attempts()[0].error_kind(), Some(ErrorKind::RateLimit));
    assert_eq!((run.state().iterations(), rig.model.asked().len()), (0, 1));
}

pub async fn leaves_nothing_running_when_cancelled(cli: Cli) {
    // A length of sleep that no other process has, to know ours by.
    let nap = format!("300.{}{}", std::process::id(), cli as u8);
    let command = format!("setsid nohup sleep {nap} > /dev/null 2>&1 & sleep {nap}; echo woke");
    let rig = Rig::new(cli, Script::run(&command)).await;
    let run = rig.builder(rig.with_access(Access::Workspace)).start().await.unwrap();
    let handle = run.handle();
    let cancel = async {
        until(|| sleepers(&nap) == 2).await;
        handle.cancel();
    };
    let outcome = tokio::join!(run.run(), cancel).0.unwrap();
    assert_eq!((outcome.reason, sleepers(&nap)), (Reason::Requested, 0), "{outcome}");
    if cli == Cli::Claude {
        assert!(outcome.usage.cost.amount() > Some(Money::ZERO), "SIGINT lets it report its cost");
    }
}

fn sleepers(nap: &str) -> usize {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let commands = processes.filter_map(|entry| fs::read(entry.path().join("cmdline")).ok());
    commands.filter(|command| *command == format!("sleep\0{nap}\0").as_bytes()).count()
}

pub async fn until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_mins(2), "it never happened");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

pub async fn accepts_the_flags_in_a_dry_run(cli: Cli) {
    let rig = Rig::new(cli, Script::run(STEP)).await;
    let builder = rig.builder(rig.with_access(Access::Workspace));
    builder.gate(Critic::new(rig.with_access(Access::Workspace))).dry_run().await.unwrap();
    assert_eq!((rig.model.asked().len(), rig.git("status --porcelain")), (0, String::new()));
}

pub async fn conforms(cli: Cli) {
    conformance::agent(Rig::new(cli, Script::run("true")).await).await;
}

#[tokio::test]
async fn opencode_reaches_an_ollama_model_that_no_settings_name() {
    let rig = Rig::new(Cli::OpenCode, Script::run(STEP)).await;
    let agent = OpenCode::new().program(tool("opencode")).model("ollama/qwen3:8b");
    let attempt = Played::once(rig.builder(agent)).await.attempt;
    assert_eq!((attempt.error, attempt.judgement.commits.len()), (None, 1));
    assert_eq!(attempt.usage.cost, Cost::Unknown);
}
