//! Loops over what Codex 0.177.3 printed. `recordings/index.tsv` says how each was made.
#![allow(missing_docs, clippy::unwrap_used)]

use jiff::Timestamp;
use ralph_core::LoopBuilder;
use ralph_core::agent::{AgentEvent, ErrorKind};
use ralph_core::policy::{MaxContext, Stall};
use ralph_core::prelude::*;
use ralph_core::run::{Cost, Tokens, Usage};
use ralph_core::testing::{Played, RecordedCli};
use ralph_harness_codex::Codex;

const RECORDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings");

fn text(name: &str) -> String {
    std::fs::read_to_string(format!("{RECORDINGS}/{name}.stdout")).unwrap()
}

fn recorded(name: &str) -> RecordedCli {
    RecordedCli::load(RECORDINGS, name)
}

/// What the CLI logs after a response of `thread`, and before it if that calls a tool.
fn log(thread: &str, input: u64, calls_tool: bool) -> String {
    let line = |fields: &str| {
        format!(
            "2026-12-30T10:28:30.745023Z  INFO codex_otel.trace_safe: {fields} conversation.id={thread} model=m\n"
        )
    };
    let call =
        if calls_tool { line(r#"event.name="codex.tool_call_received""#) } else { String::new() };
    call + &line(&format!(
        r#"event.name="codex.sse_event" event.kind=response.completed input_token_count={input} output_token_count=10 cached_token_count=0"#
    ))
}

fn success() -> RecordedCli {
    recorded("success").stderr(log("own", 100, false))
}

fn with(cli: &RecordedCli, codex: Codex) -> LoopBuilder {
    cli.builder(codex.program(cli.program()))
}

async fn play(cli: RecordedCli) -> Played {
    Played::once(with(&cli, Codex::new())).await
}

async fn reset(name: &str, zone: &str) -> Timestamp {
    let cli = recorded(name).exit(1);
    let error = Played::once(with(&cli, Codex::new().env("TZ", zone))).await.attempt.error.unwrap();
    assert_eq!(error.kind, ErrorKind::RateLimit);
    error.resets_at.unwrap().try_into().unwrap()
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
    no_key_is_an_auth_error: "no-key", 1 => Auth, "MOCK_API_KEY";
    a_401_is_an_auth_error: "auth-401", 1 => Auth, "codex login";
    an_empty_quota_is_a_billing_error: "quota", 1 => Billing, "Quota exceeded";
    a_404_is_an_unknown_model: "unknown-model", 1 => UnknownModel, "no-such-model";
    a_429_is_a_rate_limit: "rate-limit-429", 1 => RateLimit, "429";
    a_500_is_an_outage: "server-500", 1 => Outage, "high demand";
    a_refused_connection_is_an_outage: "connection-refused", 137 => Outage, "Connection failed";
    a_full_window_is_a_full_context: "context-exceeded", 1 => ContextFull, "out of room";
    a_refused_flag_is_permanent: "unknown-flag", 2 => Config, "--full-auto";
    a_refused_directory_is_permanent: "not-git-repo", 1 => Config, "trusted directory";
    sigterm_leaves_no_result: "sigterm", 1 => Unknown, "exit code 1";
    plain_text_is_no_result: "plain-text", 0 => Unknown, "no result";
}

#[tokio::test]
async fn a_success_gives_the_final_message_and_no_cost() {
    let attempt = play(success()).await.attempt;
    assert_eq!(attempt.message, "Nothing left to do.\n<promise>COMPLETE</promise>");
    assert_eq!(attempt.usage, Usage::new(Tokens::new(100, 10), Cost::Unknown));
}

#[tokio::test]
async fn tools_are_shown_and_cached_tokens_are_counted_once() {
    let Played { attempt, events, .. } = play(recorded("tools")).await;
    assert_eq!(attempt.message, "All done.\n<promise>COMPLETE</promise>");
    assert_eq!(attempt.usage.tokens, Some(Tokens::new(5800, 200).with_cache(14500, 700)));
    for tool in ["shell echo out; echo err >&2; exit 3", "search rust"] {
        assert!(events.contains(&AgentEvent::Tool(tool.into())), "{tool} in {events:#?}");
    }
}

#[tokio::test]
async fn a_remark_on_the_way_is_not_the_final_message() {
    let without_phase = text("no-final-answer").replace(r#","phase":"commentary""#, "");
    for cli in [recorded("no-final-answer"), RecordedCli::new(without_phase)] {
        let attempt = play(cli).await.attempt;
        assert_eq!((attempt.error, &*attempt.message), (None, ""));
    }
}

#[tokio::test]
async fn a_subagent_is_counted_and_one_that_is_still_at_work_makes_a_lower_bound() {
    let dollars = Money::usd(0.2);
    for (is_at_work, cost) in [(false, Cost::Exact(dollars)), (true, Cost::AtLeast(dollars))] {
        let cli = recorded("success").stderr(log("own", 100, false) + &log("sub", 100, is_at_work));
        let played =
            Played::once(with(&cli, Codex::new().prices("900,1000".parse().unwrap()))).await;
        assert_eq!(played.attempt.usage.cost, cost);
    }
}

#[tokio::test]
async fn a_total_is_never_exact_when_the_log_lacks_a_response() {
    let spawn = r#"{"type":"item.completed","item":{"type":"collab_tool_call","tool":"spawn_agent","receiver_thread_ids":["sub"]}}"#;
    let unseen_subagent =
        RecordedCli::new(format!("{spawn}\n{}", text("success"))).stderr(log("own", 100, false));
    for cli in
        [recorded("success"), recorded("success").stderr(log("own", 60, false)), unseen_subagent]
    {
        let Played { attempt, events, .. } = play(cli).await;
        assert_eq!(attempt.usage, Usage::new(Tokens::new(100, 10), Cost::Unknown).so_far());
        assert!(format!("{events:?}").contains("did not log the usage"), "{events:?}");
    }
}

#[tokio::test]
async fn a_failed_turn_is_charged_what_was_logged_and_its_error_has_no_log() {
    let cli = RecordedCli::new("").stderr(log("own", 100, true).repeat(40) + "It broke.").exit(1);
    let attempt = play(cli).await.attempt;
    assert_eq!(attempt.usage.tokens, Some(Tokens::new(4000, 400)));
    assert!(attempt.error.unwrap().message.trim().ends_with("exit code 1\nIt broke."));
}

#[tokio::test]
async fn an_error_event_is_not_the_end() {
    let attempt = play(recorded("retry-then-success")).await.attempt;
    assert_eq!((attempt.error, &*attempt.message), (None, "Done."));
}

#[tokio::test]
async fn a_reset_on_a_later_day_is_read_in_the_clis_zone() {
    assert_eq!(reset("usage-limit-later-day", "UTC0").await.to_string(), "2026-12-28T12:02:00Z");
    assert_eq!(reset("usage-limit-later-day", "JST-9").await.to_string(), "2026-12-28T03:02:00Z");
}

#[tokio::test]
async fn a_reset_without_a_day_is_today() {
    let today = || Timestamp::now().strftime("%FT13:45:00Z").to_string();
    let (before, reset) = (today(), reset("usage-limit-today", "UTC0").await.to_string());
    assert!(reset == before || reset == today(), "{reset}");
}

#[tokio::test]
async fn the_first_401_ends_a_cli_that_would_go_on_retrying() {
    let first: String = text("auth-401").split_inclusive('\n').take(3).collect();
    let attempt = play(RecordedCli::new(first).hang()).await.attempt;
    assert_eq!(attempt.error_kind(), Some(ErrorKind::Auth));
}

#[tokio::test]
async fn talk_of_limits_is_no_limit() {
    let talk = "unexpected status 429: You’ve hit your usage limit.";
    let stream = text("tools").replace("All done.", talk).replace(r"err\nout", talk);
    let attempt = play(RecordedCli::new(stream).stderr(talk)).await.attempt;
    assert!(attempt.error.is_none() && attempt.message.starts_with(talk), "{attempt:?}");
}

#[tokio::test]
async fn noise_in_the_stream_does_not_lose_the_result() {
    let stream = [
        b"{\"type\":\"turn.started\"}\n",
        format!("{{\"type\":\"item.updated\",\"item\":\"{}\"}}\n", "x".repeat(10 << 20)).as_bytes(),
        b"\xff\xfe not text\n[1]\n{\"type\":\"turn.failed\",\n{\"type\":\"novel\",\"error\":[]}\n",
        b"{\"type\":\"item.completed\",\"item\":{\"type\":\"novel\",\"text\":7}}\n",
        text("success")
            .replace(r#""cached_input_tokens":0"#, r#""cached_input_tokens":{}"#)
            .as_bytes(),
    ]
    .concat();
    let attempt = play(RecordedCli::new(stream)).await.attempt;
    assert!(attempt.message.starts_with("Nothing left"), "{attempt:?}");
    assert_eq!(attempt.usage.tokens, Some(Tokens::new(100, 10)));
}

#[tokio::test]
async fn a_cost_cap_without_prices_is_refused() {
    let cli = recorded("success");
    let refusal = with(&cli, Codex::new()).stop_when(MaxCost::usd(1)).start().await.unwrap_err();
    assert!(refusal.to_string().contains(&ralph_core::Remedy::GivePrices.to_string()), "{refusal}");
}

#[tokio::test]
async fn a_cost_cap_with_prices_binds() {
    let cli = success();
    let builder = with(&cli, Codex::new().prices("900,1000".parse().unwrap()));
    let builder = builder.stop_when(Stall::off()).stop_when(MaxCost::usd(0.8));
    let outcome = builder.start().await.unwrap().run().await.unwrap();
    assert_eq!((outcome.reason, outcome.iterations), (Reason::Cost, 8));
    assert_eq!(outcome.usage.cost, Cost::Exact(Money::usd(0.8)));
}

#[tokio::test]
async fn only_the_agents_own_context_counts_against_the_cap() {
    let capped = |cli: &RecordedCli| with(cli, Codex::new()).stop_when(MaxContext::new(1000));
    let own = RecordedCli::new("").stderr(log("own", 1001, true)).hang();
    assert_eq!(Played::once(capped(&own)).await.attempt.error_kind(), Some(ErrorKind::ContextFull));
    let theirs = recorded("success").stderr(log("own", 100, true) + &log("sub", 5000, false));
    assert_eq!(Played::once(capped(&theirs)).await.attempt.error, None);
}

#[tokio::test]
async fn each_access_level_has_its_flags_and_no_others() {
    for (access, flags) in [
        (Access::ReadOnly, "-s read-only --ignore-rules"),
        (Access::Workspace, "-s workspace-write -c sandbox_workspace_write.network_access=true"),
        (Access::Full, "--dangerously-bypass-approvals-and-sandbox"),
    ] {
        let cli = recorded("success");
        Played::once(with(&cli, Codex::new().access(access).model("m").effort("low"))).await;
        let expected = format!("/work -m m -c model_reasoning_effort=low {flags} -");
        assert!(cli.args().ends_with(&expected), "{}", cli.args());
        assert!(cli.args().contains("--disable memories --disable unbounded_connection_retries"));
    }
}

#[tokio::test]
async fn package_caches_are_writable_and_programs_are_not() {
    let cli = recorded("success");
    for dir in [".cargo/registry", ".cargo/bin"] {
        std::fs::create_dir_all(cli.program().with_file_name(dir)).unwrap();
    }
    Played::once(with(&cli, Codex::new())).await;
    assert_eq!(cli.args().matches("--add-dir").count(), 1, "{}", cli.args());
    assert!(cli.args().contains("/.cargo/registry "), "{}", cli.args());
}

#[tokio::test]
async fn a_local_model_is_named_by_its_provider() {
    let cli = recorded("success");
    Played::once(with(&cli, Codex::new().model("lmstudio/org/model:7b"))).await;
    assert!(
        cli.args().contains("--oss --local-provider lmstudio -m org/model:7b"),
        "{}",
        cli.args()
    );
}

#[tokio::test]
async fn the_user_is_told_of_a_key_that_codex_ignores() {
    let cli = recorded("success");
    let environment = cli.environment(&[("OPENAI_API_KEY", "dummy")]);
    let played = Played::once(with(&cli, Codex::new()).environment(environment)).await;
    assert!(played.notices.contains("ignores OPENAI_API_KEY"), "{}", played.notices);
    assert_eq!(cli.var("OPENAI_API_KEY"), None);
}

#[tokio::test]
async fn the_errors_of_logins_and_proxies_are_told_apart() {
    for (message, kind) in [
        ("Failed to refresh token: 503 Service Unavailable", ErrorKind::Outage),
        ("error sending request for url (https://auth.example/oauth/token)", ErrorKind::Outage),
        ("Your access token could not be refreshed. Please sign in again.", ErrorKind::Auth),
        ("To use Codex with your ChatGPT plan, upgrade to Plus", ErrorKind::Billing),
        ("unexpected status 403 Forbidden: Access blocked by Cloudflare.", ErrorKind::Outage),
        ("Error while reading the server response: connection reset", ErrorKind::Outage),
        ("request timed out", ErrorKind::Outage),
    ] {
        let line = format!(r#"{{"type":"turn.failed","error":{{"message":"{message}"}}}}"#);
        let attempt = play(RecordedCli::new(line).exit(1)).await.attempt;
        assert_eq!(attempt.error_kind(), Some(kind), "{message}");
    }
}

#[tokio::test]
async fn build_caches_are_writable_wherever_the_system_keeps_them() {
    let cli = recorded("success");
    let home = cli.program().with_file_name("");
    let caches = [
        "Library/Caches/go-build",
        ".gradle/caches",
        ".nuget/packages",
        ".bun/install/cache",
        "go-cache",
    ];
    for dir in caches.iter().chain(&[".gradle/init.d", ".bun/bin"]) {
        std::fs::create_dir_all(home.join(dir)).unwrap();
    }
    Played::once(with(&cli, Codex::new().env("GOCACHE", home.join("go-cache")))).await;
    assert_eq!(cli.args().matches("--add-dir").count(), caches.len(), "{}", cli.args());
    assert!(caches.iter().all(|dir| cli.args().contains(dir)), "{}", cli.args());
}

#[tokio::test]
async fn the_default_cap_on_tokens_cuts_a_call() {
    let cli = RecordedCli::new("").stderr(log("own", 50_000_000, true)).hang();
    let played = Played::once(with(&cli, Codex::new())).await;
    assert_eq!(played.attempt.error_kind(), Some(ErrorKind::Budget));
}
