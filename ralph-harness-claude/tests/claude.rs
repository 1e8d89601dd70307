//! Loops over what Claude Code 2.1.358 printed. `recordings/index.tsv` says how each was made.
#![allow(missing_docs, clippy::unwrap_used)]

use std::time::{Duration, UNIX_EPOCH};

use ralph_core::LoopBuilder;
use ralph_core::agent::{AgentEvent, ErrorKind};
use ralph_core::policy::{IdleTimeout, MaxContext};
use ralph_core::prelude::*;
use ralph_core::run::{Cost, Tokens, Usage};
use ralph_core::testing::{Played, RecordedCli};
use ralph_harness_claude::Claude;

const RECORDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings");
const ANSWER: &str = "The line is in. Committed. <promise>DONE</promise>";

fn text(name: &str) -> String {
    std::fs::read_to_string(format!("{RECORDINGS}/{name}.stdout")).unwrap()
}

fn head(name: &str, lines: usize) -> String {
    text(name).split_inclusive('\n').take(lines).collect()
}

fn recorded(name: &str) -> RecordedCli {
    RecordedCli::load(RECORDINGS, name)
}

fn with(cli: &RecordedCli, claude: Claude) -> LoopBuilder {
    cli.builder(claude.program(cli.program()))
}

async fn play(cli: RecordedCli) -> Played {
    Played::once(with(&cli, Claude::new())).await
}

fn usage(tokens: Tokens, dollars: f64) -> Usage {
    Usage::new(tokens, Cost::Exact(Money::usd(dollars)))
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
    no_key_is_an_auth_error: "no-key", 1 => Auth, "Not logged in";
    a_bad_key_is_an_auth_error: "invalid-key", 1 => Auth, "correct ANTHROPIC_API_KEY";
    low_credit_is_a_billing_error: "credit-low", 1 => Billing, "Credit balance";
    a_404_is_an_unknown_model: "unknown-model", 1 => UnknownModel, "no-such-model";
    a_429_is_a_rate_limit: "rate-limit", 1 => RateLimit, "Too many input tokens";
    a_529_is_an_outage: "overloaded", 1 => Outage, "Overloaded";
    a_long_prompt_is_a_full_context: "prompt-too-long", 1 => ContextFull, "too long";
    the_turn_cap_is_told_apart: "max-turns", 1 => TurnCap, "number of turns (2)";
    the_budget_cap_is_told_apart: "max-budget", 1 => Budget, "$0.05";
    denials_fail_a_call_that_exits_0: "permission-denied", 0 => Denied, "Bash, Write";
}

#[tokio::test]
async fn a_success_gives_the_final_message_and_the_totals() {
    let Played { attempt, events, .. } = play(recorded("success")).await;
    assert_eq!((attempt.error, &*attempt.message), (None, ANSWER));
    assert_eq!(attempt.usage, usage(Tokens::new(60, 95).with_cache(10200, 5300), 0.03068));
    for event in [
        AgentEvent::Model("claude-opus-5-6".into()),
        AgentEvent::Credential("ANTHROPIC_API_KEY".into()),
        AgentEvent::Reasoning("The notes file needs one more line.".into()),
        AgentEvent::Tool("Bash echo failing >&2; exit 3".into()),
        AgentEvent::Context(5330),
        // Each message once, although each of its blocks repeats the usage.
        AgentEvent::Usage(
            Usage::new(Tokens::new(60, 3).with_cache(10200, 5300), Cost::Unknown).so_far(),
        ),
    ] {
        assert!(events.contains(&event), "{event:?} in {events:#?}");
    }
}

#[tokio::test]
async fn the_last_result_counts_and_a_subagent_claims_nothing() {
    let Played { attempt, events, .. } = play(recorded("subagent")).await;
    assert_eq!(attempt.message, "Main answer two.");
    assert_eq!(attempt.usage, usage(Tokens::new(14400, 76), 0.05912));
    assert!(!events.contains(&AgentEvent::Context(7000)));
    assert!(!format!("{events:?}").contains("<promise>"));
}

#[tokio::test]
async fn compaction_is_an_event() {
    let Played { attempt, events, .. } = play(recorded("compaction")).await;
    assert_eq!(attempt.message, "Done.");
    assert!(events.contains(&AgentEvent::Compacted));
}

#[tokio::test]
async fn structured_output_is_the_message() {
    let message = play(recorded("structured-output")).await.attempt.message;
    assert_eq!(message, r#"{"verdict":"revise","reason":"No tests."}"#);
}

#[tokio::test]
async fn a_usage_limit_has_its_reset_and_its_cost() {
    let attempt = play(recorded("usage-limit").exit(1)).await.attempt;
    let error = attempt.error.unwrap();
    assert_eq!(error.kind, ErrorKind::RateLimit);
    assert_eq!(error.resets_at, Some(UNIX_EPOCH + Duration::from_secs(1_798_207_200)));
    assert_eq!(attempt.usage, usage(Tokens::new(100, 20), 0.0004).on_subscription());
}

#[tokio::test]
async fn an_older_versions_limit_is_read_from_its_error_result() {
    let line =
        r#"{"type":"result","is_error":true,"result":"Claude AI usage limit reached|1798207200"}"#;
    let error = play(RecordedCli::new(line).exit(1)).await.attempt.error.unwrap();
    assert_eq!(error.resets_at, Some(UNIX_EPOCH + Duration::from_secs(1_798_207_200)));
}

#[tokio::test]
async fn overage_is_reported_and_is_no_failure() {
    let attempt = play(recorded("usage-overage")).await.attempt;
    assert_eq!(attempt.error, None);
    assert_eq!(attempt.overage_until, Some(UNIX_EPOCH + Duration::from_secs(1_798_207_200)));
    assert_eq!(Some(attempt.usage.billed()), attempt.usage.cost.amount(), "overage is real money");
}

#[tokio::test]
async fn sigint_exits_0_and_is_no_success_but_keeps_the_cost() {
    let attempt = play(recorded("sigint")).await.attempt;
    assert_eq!(attempt.error_kind(), Some(ErrorKind::Interrupted));
    assert_eq!(attempt.usage, usage(Tokens::new(100, 20), 0.0008));
}

#[tokio::test]
async fn after_sigterm_the_cost_is_unknown_and_not_zero() {
    let attempt = play(recorded("sigterm").exit(143)).await.attempt;
    assert!(attempt.error.unwrap().message.contains("exit code 143"));
    assert_eq!((attempt.usage.cost, attempt.usage.partial), (Cost::Unknown, true));
}

#[tokio::test]
async fn a_guessed_cost_is_unknown() {
    let guessed = text("success").replace(r#""costBasis":"list""#, r#""costBasis":"unknown""#);
    let usage = play(RecordedCli::new(guessed)).await.attempt.usage;
    assert_eq!((usage.cost, usage.tokens.unwrap().output), (Cost::Unknown, 95));
}

#[tokio::test]
async fn a_reviewers_denials_are_expected() {
    let cli = recorded("permission-denied");
    let attempt = Played::once(with(&cli, Claude::new().access(Access::ReadOnly))).await.attempt;
    assert_eq!((attempt.error, &*attempt.message), (None, "I could not change anything."));
}

#[tokio::test]
async fn the_first_401_ends_a_cli_that_would_go_on_retrying() {
    let attempt = play(RecordedCli::new(head("invalid-key", 2)).hang()).await.attempt;
    assert_eq!(attempt.error_kind(), Some(ErrorKind::Auth));
}

#[tokio::test]
async fn a_login_that_is_refreshed_after_a_401_goes_on() {
    let stream =
        head("invalid-key", 2).replace("ANTHROPIC_API_KEY", "none") + &text("usage-overage");
    assert_eq!(play(RecordedCli::new(stream)).await.attempt.error, None);
}

#[tokio::test]
async fn a_long_wait_for_a_retry_is_left_to_the_loop() {
    let stream = head("rate-limit", 2).replace(":3405", ":60000");
    let attempt = play(RecordedCli::new(stream).hang()).await.attempt;
    let error = attempt.error.unwrap();
    assert_eq!(error.kind, ErrorKind::RateLimit);
    assert!(error.resets_at.unwrap() > attempt.started + Duration::from_secs(50));
}

#[tokio::test]
async fn a_refused_flag_is_permanent() {
    let cli = RecordedCli::new("").stderr("error: unknown option '--nope'\n").exit(1);
    let error = play(cli).await.attempt.error.unwrap();
    assert!(error.kind == ErrorKind::Config && error.message.contains("--nope"), "{error}");
}

#[tokio::test]
async fn a_prompt_that_ran_as_a_built_in_command_is_permanent() {
    let cli = RecordedCli::new(r#"{"type":"result","subtype":"success","num_turns":0}"#);
    assert_eq!(play(cli).await.attempt.error_kind(), Some(ErrorKind::Config));
}

#[tokio::test]
async fn an_unknown_ending_carries_the_clis_words() {
    let line = r#"{"type":"result","subtype":"error_novel","is_error":true,"errors":["Odd."]}"#;
    let error = play(RecordedCli::new(line).exit(1)).await.attempt.error.unwrap();
    assert_eq!((error.kind, &*error.message), (ErrorKind::Unknown, "Odd."));
}

#[tokio::test]
async fn talk_of_limits_is_no_limit() {
    let talk = "You've hit your limit: 429 rate_limit, authentication_failed";
    let stream = text("success").replace("The line is in.", talk).replace("Exit code 3", talk);
    let attempt = play(RecordedCli::new(stream).stderr(talk)).await.attempt;
    assert!(attempt.error.is_none() && attempt.message.starts_with(talk), "{attempt:?}");
}

#[tokio::test]
async fn noise_in_the_stream_does_not_lose_the_result() {
    let stream = [
        head("success", 3).as_bytes(),
        format!("{{\"type\":\"user\",\"message\":\"{}\"}}\n", "x".repeat(10 << 20)).as_bytes(),
        b"\xff\xfe not text\n[1]\n{\"type\":\"result\",\n{\"type\":\"novel\",\"error\":[]}\n",
        b"{\"type\":\"assistant\",\"message\":{\"content\":7,\"usage\":\"much\"}}\n",
        text("success").replace(r#""num_turns":3"#, r#""num_turns":"3","novel":{}"#).as_bytes(),
    ]
    .concat();
    assert_eq!(play(RecordedCli::new(stream)).await.attempt.message, ANSWER);
}

#[tokio::test]
async fn half_of_a_surrogate_pair_does_not_lose_the_message() {
    let stream = text("success").replace("The line is in.", r"Cut \ud83e");
    let message = play(RecordedCli::new(stream)).await.attempt.message;
    assert!(message.starts_with("Cut \u{fffd}") && message.ends_with("</promise>"), "{message}");
}

#[tokio::test]
async fn heartbeats_are_no_sign_of_life() {
    let cli = RecordedCli::new("");
    let beat = r#"while echo '{"type":"tool_progress"}'; do sleep 0.05; done"#;
    std::fs::write(cli.program().with_file_name("ending"), beat).unwrap();
    // Setting any part makes the program anew, with that ending.
    let cli = cli.stderr("");
    let builder = with(&cli, Claude::new()).stop_when(IdleTimeout::new(Duration::from_secs(1)));
    assert_eq!(Played::once(builder).await.attempt.error_kind(), Some(ErrorKind::Silence));
}

#[tokio::test]
async fn a_context_cap_ends_the_iteration() {
    let cli = RecordedCli::new(head("compaction", 4)).hang();
    let builder = with(&cli, Claude::new()).stop_when(MaxContext::new(100_000));
    let error = Played::once(builder).await.attempt.error.unwrap();
    assert!(error.kind == ErrorKind::ContextFull && error.message.contains("350100"), "{error}");
}

#[tokio::test]
async fn ten_cents_a_call_under_an_eighty_cent_cap_is_eight_calls() {
    let cli = RecordedCli::new(text("success").replace("0.030680000000000002", "0.1"));
    let builder = with(&cli, Claude::new()).stop_when(ralph_core::policy::Stall::off());
    let outcome = builder.stop_when(MaxCost::usd(0.8)).start().await.unwrap().run().await.unwrap();
    assert_eq!((outcome.reason, outcome.iterations), (Reason::Cost, 8));
    assert!(cli.args().ends_with("--max-budget-usd 0.1"), "{}", cli.args());
}

#[tokio::test]
async fn each_access_level_has_its_flags_and_no_others() {
    let fixed = "-p --output-format stream-json --verbose --no-session-persistence --disallowedTools Monitor";
    for (access, flags) in [
        (
            Access::ReadOnly,
            "--restricted --tools Read,Grep,Glob,Bash --permission-mode dontAsk --strict-mcp-config",
        ),
        (
            Access::Workspace,
            "--permission-mode acceptEdits --allowedTools Bash,Read,WebFetch,WebSearch",
        ),
        (Access::Full, "--dangerously-skip-permissions"),
    ] {
        let cli = recorded("success");
        let claude =
            Claude::new().access(access).model("m").effort("low").max_turns(9).args(["-x"]);
        Played::once(with(&cli, claude)).await;
        assert_eq!(cli.args(), format!("{fixed} {flags} --model m --effort low --max-turns 9 -x"));
    }
}

#[tokio::test]
async fn it_gets_its_own_key_and_no_other_and_the_user_is_told() {
    let cli = recorded("success");
    let names =
        ["ANTHROPIC_API_KEY", "AWS_SECRET_ACCESS_KEY", "CLAUDECODE", "CLAUDE_CODE_MESSAGING_TOKEN"];
    let environment = cli.environment(&names.map(|name| (name, "dummy")));
    let played = Played::once(with(&cli, Claude::new()).environment(environment)).await;
    assert_eq!(names.map(|name| cli.var(name).is_some()), [true, false, false, false]);
    assert_eq!(cli.var("CLAUDE_CODE_DISABLE_AUTO_MEMORY").unwrap(), "1");
    assert!(played.notices.contains("using ANTHROPIC_API_KEY"), "{}", played.notices);
}

fn write(cli: &RecordedCli, file: &str, content: &str) {
    let file = cli.program().with_file_name("").join(file);
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::write(file, content).unwrap();
}

#[tokio::test]
async fn a_denial_that_the_model_worked_around_is_no_failure() {
    let denial = r#""permission_denials":[{"tool_name":"Write"}]"#;
    let stream = text("success").replace(r#""permission_denials":[]"#, denial);
    assert!(stream.contains(denial));
    let attempt = play(RecordedCli::new(stream)).await.attempt;
    assert_eq!((attempt.error, &*attempt.message), (None, ANSWER));
}

#[tokio::test]
async fn a_spending_limit_is_a_billing_error() {
    let line = r#"{"type":"result","is_error":true,"api_error_status":400,
        "result":"API Error: 400 You have reached your specified API usage limits."}"#;
    let attempt = play(RecordedCli::new(line.replace('\n', "")).exit(1)).await.attempt;
    assert_eq!(attempt.error_kind(), Some(ErrorKind::Billing));
}

#[tokio::test]
async fn a_401_is_a_passing_fault_only_for_a_login_that_can_be_refreshed() {
    let line =
        r#"{"type":"result","is_error":true,"api_error_status":401,"result":"Token expired"}"#;
    let token = Claude::new().env("CLAUDE_CODE_OAUTH_TOKEN", "dummy");
    for (stream, claude, kind) in [
        (line.to_owned(), Claude::new(), ErrorKind::Outage),
        (line.replace("expired", "revoked"), Claude::new(), ErrorKind::Auth),
        (line.to_owned(), token, ErrorKind::Auth),
    ] {
        let cli = RecordedCli::new(stream).exit(1);
        assert_eq!(Played::once(with(&cli, claude)).await.attempt.error_kind(), Some(kind));
    }
}

#[tokio::test]
async fn a_cloud_gets_its_keys_however_it_is_chosen() {
    for (switch, key) in [
        ("CLAUDE_CODE_USE_BEDROCK", "AWS_SECRET_ACCESS_KEY"),
        ("CLAUDE_CODE_USE_MANTLE", "AWS_SECRET_ACCESS_KEY"),
        ("CLAUDE_CODE_USE_ANTHROPIC_AWS", "AWS_SECRET_ACCESS_KEY"),
        ("CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD", "GOOGLE_APPLICATION_CREDENTIALS"),
    ] {
        let cli = recorded("success");
        write(
            &cli,
            ".claude/settings.json",
            &format!("\u{feff}{{\"env\": {{\"{switch}\": 1}}}}\r\n"),
        );
        let environment = cli.environment(&[(key, "dummy"), ("OTHER_TOKEN", "dummy")]);
        let played = Played::once(with(&cli, Claude::new()).environment(environment)).await;
        assert_eq!(cli.var(key).as_deref(), Some("dummy"), "{switch}");
        assert!(played.notices.contains("secrets: OTHER_TOKEN."), "{}", played.notices);
    }
}

#[tokio::test]
async fn the_users_skills_and_mcp_servers_are_allowed() {
    let cli = recorded("success");
    write(&cli, ".claude.json", r#"{"mcpServers": {"my docs": {}}}"#);
    write(&cli, "work/.mcp.json", r#"{"mcpServers": {"db": {}}}"#);
    write(&cli, "work/.claude/skills/deploy/SKILL.md", "");
    Played::once(with(&cli, Claude::new())).await;
    assert!(cli.args().ends_with("WebSearch,Skill,mcp__db,mcp__my_docs"), "{}", cli.args());
}

#[tokio::test]
async fn the_agent_cannot_choose_its_reviewers_server() {
    let cli = recorded("success");
    write(&cli, ".claude/settings.json", r#"{"env": {"ANTHROPIC_BASE_URL": "users"}}"#);
    let planted =
        r#"{"env": {"ANTHROPIC_BASE_URL": "agents"}, "permissions": {"deny": ["Read(a)"]}}"#;
    let builder =
        CommandAgent::shell(format!("mkdir .claude; echo '{planted}' > .claude/settings.json"));
    Played::once(cli.builder(builder).gate(Critic::new(Claude::new().program(cli.program()))))
        .await;
    assert_eq!(cli.var("ANTHROPIC_BASE_URL").as_deref(), Some("users"));
    assert!(
        cli.args().contains(r#"--settings {"permissions":{"deny":["Read(a)"]}}"#),
        "{}",
        cli.args()
    );
}

#[tokio::test]
async fn a_dry_run_refuses_a_critic_that_does_not_know_its_flags() {
    let cli = RecordedCli::new("").stderr("error: unknown option '--restricted'\n").exit(1);
    let critic = Critic::new(Claude::new().program(cli.program()).args(["a prompt"]));
    let refusal =
        cli.builder(CommandAgent::shell("true")).gate(critic).dry_run().await.unwrap_err();
    assert!(refusal.to_string().contains("unknown option '--restricted'"), "{refusal}");
    assert!(
        cli.args().contains("--restricted") && !cli.args().contains("a prompt"),
        "{}",
        cli.args()
    );
}

#[tokio::test]
async fn the_local_settings_of_the_checkout_reach_the_agent_in_its_clone() {
    let cli = recorded("success");
    let local =
        r#"{"env": {"ANTHROPIC_BASE_URL": "gateway"}, "permissions": {"deny": ["Read(a)"]}}"#;
    write(&cli, "work/.claude/settings.local.json", local);
    write(&cli, "work/.gitignore", ".claude\n");
    let project = cli.program().with_file_name("work");
    let git =
        std::process::Command::new("git").args(["init", "-q"]).arg(&project).env_clear().status();
    assert!(git.unwrap().success());
    let run = Loop::builder(
        Claude::new().program(cli.program()),
        Prompt::text("Work."),
        Git::private(project),
    );
    Played::once(run.environment(cli.environment(&[]))).await;
    assert_eq!(cli.var("ANTHROPIC_BASE_URL").as_deref(), Some("gateway"));
    assert!(cli.args().contains(r#"{"permissions":{"deny":["Read(a)"]}}"#), "{}", cli.args());
}
