//! Loops over streams that were written after the types of Amp's SDK, and that a system test checks against them.
//! Amp's turns run on its own service, so none could be recorded.
#![allow(missing_docs, clippy::unwrap_used)]

use std::fs;

use ralph_core::agent::{AgentEvent, ErrorKind};
use ralph_core::policy::{MaxContext, MaxTokens};
use ralph_core::prelude::*;
use ralph_core::process::Environment;
use ralph_core::run::{Cost, Tokens, Usage};
use ralph_core::testing::conformance::{self, Scenario, Stage};
use ralph_core::testing::{Played, RecordedCli};
use ralph_harness_amp::Amp;

const WORK: &str = include_str!("streams/work.jsonl");
const SUBAGENT: &str = include_str!("streams/subagent.jsonl");
const FAILURE: &str = include_str!("streams/failure.jsonl");

fn with(cli: &RecordedCli, amp: Amp) -> ralph_core::LoopBuilder {
    cli.builder(amp.program(cli.program()).env("AMP_API_KEY", "dummy"))
}

fn first_lines(count: usize) -> String {
    WORK.split_inclusive('\n').take(count).collect()
}

#[tokio::test]
async fn the_message_is_the_result_and_tokens_are_a_lower_bound_with_subagents() {
    let cli = RecordedCli::new(format!("{SUBAGENT}{WORK}"));
    let Played { attempt, events, .. } = Played::once(with(&cli, Amp::new().model("high"))).await;
    assert_eq!((attempt.error, &*attempt.message), (None, "@MESSAGE"));
    let tokens = Tokens::new(1200, 150).with_cache(1800, 0);
    assert_eq!(attempt.usage, Usage::new(tokens, Cost::Unknown).so_far());
    assert!(events.contains(&AgentEvent::Tool("Bash make test".into())), "{events:?}");
    assert!(!format!("{events:?}").contains("subagent's words"));
    assert!(cli.args().contains("--visibility private") && cli.args().contains("--mode high"));
}

#[tokio::test]
async fn a_call_is_cut_off_at_the_response_that_passes_a_cap() {
    let cli = RecordedCli::new(first_lines(3)).hang();
    let tokens = Played::once(with(&cli, Amp::new()).stop_when(MaxTokens::new(1000))).await;
    assert_eq!(tokens.attempt.error_kind(), Some(ErrorKind::Budget));
    let context = Played::once(with(&cli, Amp::new()).stop_when(MaxContext::new(999))).await;
    assert_eq!(context.attempt.error_kind(), Some(ErrorKind::ContextFull));
}

#[tokio::test]
async fn a_stream_without_a_result_is_no_success() {
    let cli = RecordedCli::new(first_lines(5));
    let attempt = Played::once(with(&cli, Amp::new())).await.attempt;
    assert_eq!((attempt.error_kind(), &*attempt.message), (Some(ErrorKind::Unknown), ""));
}

#[tokio::test]
async fn a_login_is_not_waited_for() {
    let cli = RecordedCli::new("No API key found. Starting login flow...\n").hang();
    let attempt = Played::once(with(&cli, Amp::new())).await.attempt;
    assert_eq!(attempt.error_kind(), Some(ErrorKind::Auth));
}

#[tokio::test]
async fn what_amp_cannot_do_is_refused_at_the_start() {
    let cli = RecordedCli::new(WORK);
    for (builder, words) in [
        (with(&cli, Amp::new().effort("high")), "no choice of effort"),
        (with(&cli, Amp::new().access(Access::ReadOnly)), "built-in sandbox"),
        (cli.builder(Amp::new().program(cli.program())), "amp login"),
    ] {
        let refusal = builder.start().await.unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
}

/// A script in Amp's place. It keeps its prompt, runs the scenario's command, and prints the streams.
struct StandIn(RecordedCli, tempfile::TempDir);

#[async_trait]
impl Stage for StandIn {
    async fn agent(&mut self, scenario: Scenario) -> Box<dyn Agent> {
        let (before, command, after) = match scenario {
            Scenario::Work { remark, command, message, .. } => {
                let stream = WORK.replace("@REMARK", &remark).replace("@MESSAGE", &message);
                let (before, after) =
                    stream.split_at(stream.match_indices('\n').nth(2).unwrap().0 + 1);
                (before.to_owned(), command, after.to_owned())
            }
            Scenario::Refuse(kind) => {
                let said = match kind {
                    ErrorKind::Auth => "Invalid or missing API key.",
                    ErrorKind::Billing => "Out of credits",
                    ErrorKind::UnknownModel => "Invalid mode: huge",
                    ErrorKind::RateLimit => "Rate limit exceeded",
                    ErrorKind::ContextFull => "prompt is too long",
                    _ => "This connection's provider reports that its servers are overloaded.",
                };
                (String::new(), ":".into(), FAILURE.replace("@ERROR", said))
            }
            other => panic!("no script for {other:?}"),
        };
        let dir = self.1.path();
        let script = r#"cd "$1"; [ "$2" != --version ] || exit 0
            cat >> prompts; printf '\0' >> prompts; cat before; (cd "$OLDPWD"; sh "$1/command" > /dev/null); cat after"#;
        let program = format!("#!/bin/sh\nexec sh '{0}/script' '{0}' \"$@\"\n", dir.display());
        for (name, text) in [
            ("before", &*before),
            ("command", &command),
            ("after", &after),
            ("prompts", ""),
            ("script", script),
            ("text", &program),
        ] {
            fs::write(dir.join(name), text).unwrap();
        }
        // A file that this process wrote may be held open by another thread's fork, and not run.
        let install = ["-m", "755", "text", "amp"];
        assert!(
            std::process::Command::new("install")
                .args(install)
                .current_dir(dir)
                .status()
                .unwrap()
                .success()
        );
        Box::new(Amp::new().program(dir.join("amp")))
    }

    async fn requests(&mut self) -> Vec<String> {
        let prompts = fs::read_to_string(self.1.path().join("prompts")).unwrap();
        prompts.split_terminator('\0').map(str::to_owned).collect()
    }

    fn environment(&self) -> Environment {
        self.0.environment(&[("AMP_API_KEY", "dummy")])
    }
}

#[tokio::test]
async fn the_harness_conforms() {
    let skipped =
        conformance::agent(StandIn(RecordedCli::new(""), tempfile::tempdir().unwrap())).await;
    assert_eq!(skipped, [""; 0]);
}
