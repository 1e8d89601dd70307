//! Loops over what OpenCode 1.19.5 printed. `recordings/index.tsv` says how each was made.
#![allow(missing_docs, clippy::unwrap_used)]

use ralph_core::LoopBuilder;
use ralph_core::agent::{AgentEvent, ErrorKind};
use ralph_core::policy::MaxContext;
use ralph_core::prelude::*;
use ralph_core::run::{Cost, Tokens, Usage};
use ralph_core::testing::{Played, RecordedCli};
use ralph_harness_opencode::OpenCode;

const RECORDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings");
const ANSWER: &str = "All done. <promise>COMPLETE</promise>";
const CONFIG: &str = "OPENCODE_CONFIG_CONTENT";

fn text(name: &str) -> String {
    std::fs::read_to_string(format!("{RECORDINGS}/{name}.stdout")).unwrap()
}

fn head(name: &str, lines: usize) -> String {
    text(name).split_inclusive('\n').take(lines).collect()
}

fn recorded(name: &str) -> RecordedCli {
    RecordedCli::load(RECORDINGS, name)
}

fn opencode() -> OpenCode {
    OpenCode::new().model("mock/m1")
}

fn with(cli: &RecordedCli, opencode: OpenCode) -> LoopBuilder {
    cli.builder(opencode.program(cli.program()))
}

async fn play(cli: RecordedCli) -> Played {
    Played::once(with(&cli, opencode())).await
}

macro_rules! failures {
    ($($test:ident: $name:literal, $exit:literal => $kind:ident, $words:literal;)*) => {$(
        #[tokio::test]
        async fn $test() {
            let error = play(recorded($name).exit($exit)).await.attempt.error.unwrap();
            assert_eq!(error.kind, ErrorKind::$kind, "{error}");
            assert!(error.message.contains($words), "{error}");
        }
    )*};
}

failures! {
    a_401_is_an_auth_error: "http-401", 1 => Auth, "Incorrect API key";
    a_429_is_a_rate_limit: "http-429", 1 => RateLimit, "Rate limit reached";
    a_429_for_an_empty_quota_is_a_billing_error: "quota", 1 => Billing, "quota";
    a_500_is_an_outage: "http-500", 1 => Outage, "server had an error";
    a_refused_connection_is_an_outage: "connection-refused", 1 => Outage, "ECONNREFUSED";
    an_unknown_model_is_found_in_the_log: "unknown-model", 1 => UnknownModel, "mock/nope";
    a_lasting_overflow_is_a_full_context: "overflow-fatal", 1 => ContextFull, "250000";
    a_rejection_fails_a_call_that_exits_0: "permission-rejected", 0 => Denied, "notes.txt";
    a_reply_that_was_cut_fails_a_call_that_exits_0: "output-limit", 0 => TurnCap, "output limit";
    sigterm_leaves_no_result: "sigterm", 143 => Unknown, "exit code 143";
}

macro_rules! successes {
    ($($test:ident: $name:literal, $exit:literal, $compacted:literal;)*) => {$(
        #[tokio::test]
        async fn $test() {
            let Played { attempt, events, .. } = play(recorded($name).exit($exit)).await;
            assert_eq!((attempt.error, &*attempt.message), (None, ANSWER));
            assert_eq!(events.contains(&AgentEvent::Compacted), $compacted);
        }
    )*};
}

successes! {
    failed_tools_do_not_fail_the_call: "tool-failures", 0, false;
    a_stall_that_was_retried_is_a_success: "stall-recovered", 0, false;
    compaction_is_an_event: "compaction", 0, true;
    a_recovered_overflow_is_a_success_that_exits_1: "overflow-recovered", 1, true;
}

#[tokio::test]
async fn steps_add_up_and_reasoning_counts_as_output() {
    let Played { attempt, events, .. } = play(recorded("happy")).await;
    assert_eq!(attempt.message, ANSWER);
    let tokens = Tokens::new(600, 60).with_cache(1600, 0);
    assert_eq!(attempt.usage, Usage::new(tokens, Cost::Exact(Money::usd(0.00318))));
    assert!(events.contains(&AgentEvent::Context(1000)), "{events:#?}");
}

#[tokio::test]
async fn a_subagent_that_the_database_does_not_tell_of_makes_the_cost_a_lower_bound() {
    let attempt = play(recorded("subagent")).await.attempt;
    assert_eq!(
        (&*attempt.message, attempt.usage.cost),
        (ANSWER, Cost::AtLeast(Money::usd(0.0075)))
    );
}

#[tokio::test]
async fn a_model_without_prices_costs_an_unknown_amount() {
    let free = text("stall-recovered").replace("0.00375", "0");
    assert_eq!(play(RecordedCli::new(free)).await.attempt.usage.cost, Cost::Unknown);
}

#[tokio::test]
async fn a_summary_that_quotes_the_promise_claims_nothing() {
    for (lines, exit) in [(6, 143), (7, 0)] {
        let attempt = play(RecordedCli::new(head("compaction", lines)).exit(exit)).await.attempt;
        assert!(attempt.error.is_some() && attempt.message.is_empty(), "{attempt:?}");
    }
}

#[tokio::test]
async fn a_429_says_when_to_try_again() {
    let attempt = play(recorded("http-429").exit(1)).await.attempt;
    assert!(attempt.error.unwrap().resets_at.unwrap() > attempt.started);
}

#[tokio::test]
async fn replies_that_never_finish_are_not_asked_for_without_end() {
    let step = text("output-limit").replace(r#""length""#, r#""unknown""#);
    let error = play(RecordedCli::new(step.repeat(5)).hang()).await.attempt.error.unwrap();
    assert!(error.message.contains("without a finish reason"), "{error}");
}

#[tokio::test]
async fn a_context_cap_ends_the_iteration() {
    let cli = RecordedCli::new(head("compaction", 3)).hang();
    let builder = with(&cli, opencode()).stop_when(MaxContext::new(100_000));
    assert_eq!(Played::once(builder).await.attempt.error_kind(), Some(ErrorKind::ContextFull));
}

#[tokio::test]
async fn a_cost_cap_cuts_a_call_between_steps() {
    let cli = RecordedCli::new(head("compaction", 3)).hang();
    let builder = with(&cli, opencode()).stop_when(MaxCost::usd(0.5));
    assert_eq!(Played::once(builder).await.attempt.error_kind(), Some(ErrorKind::Budget));
}

#[tokio::test]
async fn a_cap_that_the_last_step_passes_does_not_lose_the_answer() {
    let cli = recorded("happy");
    let builder = with(&cli, opencode()).stop_when(MaxContext::new(1100));
    assert_eq!(Played::once(builder.stop_when(MaxCost::usd(0.003))).await.attempt.message, ANSWER);
}

#[tokio::test]
async fn talk_of_limits_is_no_limit() {
    let talk = "APIError 429: Rate limit reached, insufficient_quota.";
    let stream = text("happy").replace("All done.", talk).replace(r"committed\n", talk);
    let attempt = play(RecordedCli::new(stream).stderr(talk)).await.attempt;
    assert!(attempt.error.is_none() && attempt.message.starts_with(talk), "{attempt:?}");
}

#[tokio::test]
async fn noise_in_the_stream_does_not_lose_the_result() {
    let stream = [
        head("happy", 2).as_bytes(),
        format!("{{\"type\":\"tool_use\",\"part\":\"{}\"}}\n", "x".repeat(10 << 20)).as_bytes(),
        b"\xff\xfe not text\n{\"type\":\"step_finish\",\"part\":{\"tokens\":[],\"cost\":\"low\"}}\n",
        text("happy").as_bytes(),
        b"[1]\n{\"type\":\"error\",\n{\"type\":\"novel\",\"error\":[]}\n",
    ]
    .concat();
    assert_eq!(play(RecordedCli::new(stream)).await.attempt.message, ANSWER);
}

#[tokio::test]
async fn a_run_without_a_whole_model_name_is_refused() {
    for opencode in [OpenCode::new(), OpenCode::new().model("m1"), OpenCode::new().model("mock/")] {
        let cli = recorded("happy");
        let refusal = with(&cli, opencode).start().await.unwrap_err();
        assert!(refusal.to_string().contains("PROVIDER/MODEL"), "{refusal}");
    }
}

#[tokio::test]
async fn each_access_level_has_its_flags_and_no_others() {
    for (access, flags) in [
        (Access::ReadOnly, " --pure --agent ralph-reviewer"),
        (Access::Workspace, ""),
        (Access::Full, " --auto"),
    ] {
        let cli = recorded("happy");
        Played::once(with(&cli, opencode().access(access).effort("low"))).await;
        assert!(
            cli.args().ends_with(&format!("/work -m mock/m1 --variant low{flags}")),
            "{}",
            cli.args()
        );
    }
}

#[tokio::test]
async fn it_gets_the_key_of_its_provider_and_no_other() {
    let cli = recorded("happy");
    let names = ["MOCK_API_KEY", "OPENAI_API_KEY", "MOCK_DEPLOY_TOKEN"];
    let environment = cli.environment(&names.map(|name| (name, "dummy")));
    let played = Played::once(with(&cli, opencode()).environment(environment)).await;
    assert_eq!(names.map(|name| cli.var(name).is_some()), [true, false, false]);
    assert!(played.notices.contains("using MOCK_API_KEY"), "{}", played.notices);
}

#[tokio::test]
async fn a_local_model_is_declared_and_the_users_settings_are_kept_in_order() {
    let cli = recorded("happy");
    let own = r#"{"permission":{"z*":"deny","a*":"allow"},"provider":{"ollama":{"name":"Mine"}}}"#;
    let builder = with(&cli, OpenCode::new().model("ollama/qwen3:8b"));
    Played::once(builder.environment(cli.environment(&[(CONFIG, own)]))).await;
    let config = cli.var(CONFIG).unwrap();
    for part in [r#"{"z*":"deny","a*":"allow"}"#, "Mine", "qwen3:8b", "http://127.0.0.1:11434/v1"] {
        assert!(config.contains(part), "{part} in {config}");
    }
}

#[tokio::test]
async fn settings_that_would_undefine_the_reviewer_are_refused() {
    let cli = recorded("happy");
    let refusal = with(&cli, opencode().env(CONFIG, "{}")).start().await.unwrap_err();
    assert!(refusal.to_string().contains(CONFIG), "{refusal}");
}

#[tokio::test]
async fn the_keys_in_its_login_and_its_settings_are_masked() {
    let said = "dummy-login-71 dummy-refresh-72 dummy-server-73 MY_API_KEY_2";
    let cli = RecordedCli::new("").stderr(said).exit(1);
    for (file, content) in [
        (
            ".local/share/opencode/auth.json",
            r#"{"a": {"key": "dummy-login-71"}, "b": {"type": "oauth", "refresh": "dummy-refresh-72"}}"#,
        ),
        (
            ".config/opencode/opencode.json",
            r#"{"mcp": {"SERVER_TOKEN": "dummy-server-73", "env_key": "MY_API_KEY_2"}}"#,
        ),
    ] {
        let file = cli.program().with_file_name(file);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, content).unwrap();
    }
    let error = Played::once(with(&cli, opencode())).await.attempt.error.unwrap();
    assert!(error.message.contains("[secret] [secret] [secret] MY_API_KEY_2"), "{error}");
}
