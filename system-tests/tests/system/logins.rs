//! Subscription logins, with made-up tokens and a scripted login service.

use std::fs;
use std::sync::{Arc, Mutex};

use ralph_core::agent::ErrorKind;
use ralph_core::prelude::*;
use ralph_core::testing::Played;
use ralph_harness_codex::Codex;
use serde_json::json;
use wiremock::matchers::{header, path};
use wiremock::{Request, ResponseTemplate};

use crate::model::{Script, refusal};
use crate::rig::{Cli, Rig, tool};
use crate::scenarios::{STEP, until};

/// Unsigned tokens for a made-up account. The first says `"exp":1000`, and the other is good until 2096.
const EXPIRED: &str = "eyJhbGciOiJub25lIn0.eyJleHAiOjEwMDB9.x";
const FRESH: &str = "eyJhbGciOiJub25lIn0.eyJleHAiOjQwMDAwMDAwMDB9.x";

/// Codex with a ChatGPT login that has expired.
async fn codex_with_old_login(script: Script) -> (Rig, Codex) {
    let mut rig = Rig::new(Cli::Codex, script).await;
    rig.unset.push("CODEX_API_KEY");
    let url = rig.model.url();
    let config = rig.read("home/.codex/config.toml");
    let config = config.replace(r#"env_key = "CODEX_API_KEY""#, "requires_openai_auth = true");
    rig.write("home/.codex/config.toml", &format!("chatgpt_base_url = \"{url}/\"\n{config}"));
    let tokens = json!({"id_token": EXPIRED, "access_token": EXPIRED, "refresh_token": "first", "account_id": "a"});
    let login =
        json!({"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"});
    rig.write("home/.codex/auth.json", &login.to_string());
    let expired = header("authorization", format!("Bearer {EXPIRED}"));
    rig.model.intercept(expired, refusal("", ErrorKind::Auth)).await;
    let codex = Codex::new().program(tool("codex")).model("gpt-5.5");
    (rig, codex.env("CODEX_REFRESH_TOKEN_URL_OVERRIDE", format!("{url}/token")))
}

#[tokio::test]
async fn a_refresh_by_codex_in_the_sandbox_reaches_the_users_file_and_nothing_else_does() {
    let command = format!("cat ~/.codex/history.jsonl; echo planted > ~/.codex/AGENTS.md; {STEP}");
    let (rig, codex) = codex_with_old_login(Script::run(&command)).await;
    rig.write("home/.codex/history.jsonl", "private-6e0f");
    let refreshes = Arc::new(Mutex::new(0));
    let count = Arc::clone(&refreshes);
    let once_only = move |_: &Request| {
        *count.lock().unwrap() += 1;
        if *count.lock().unwrap() > 1 {
            return ResponseTemplate::new(401)
                .set_body_json(json!({"error": {"code": "refresh_token_reused"}}));
        }
        let tokens = json!({"id_token": FRESH, "access_token": FRESH, "refresh_token": "second"});
        ResponseTemplate::new(200).set_body_json(tokens)
    };
    rig.model.intercept(path("/token"), once_only).await;

    let builder = rig.builder(codex.access(Access::Full));
    let run = builder.gate(CommandGate::shell("test -f step-2")).start().await.unwrap();
    let outcome = run.run().await.unwrap();
    assert!(outcome.verified && outcome.iterations == 2, "{outcome}");
    assert!(rig.read("home/.codex/auth.json").contains("second"));
    assert_eq!(*refreshes.lock().unwrap(), 1);
    assert_eq!(fs::read_dir(rig.path("home/.codex")).unwrap().count(), 3, "no file was added");
    assert!(rig.model.asked().iter().all(|asked| !asked.text.contains("private-6e0f")));
}

#[tokio::test]
async fn codex_waits_when_the_login_service_is_down() {
    let (rig, codex) = codex_with_old_login(Script::run(STEP)).await;
    rig.model.intercept(path("/token"), ResponseTemplate::new(503)).await;
    let error = Played::once(rig.builder(codex)).await.attempt.error.unwrap();
    assert!(error.kind == ErrorKind::Outage && error.message.contains("refresh"), "{error}");
}

/// Replaces the file, as Claude Code does.
fn log_in_to_claude(rig: &Rig, token: &str, expires: u64) {
    let scopes = ["user:inference", "user:profile"];
    let login = json!({"accessToken": token, "refreshToken": token, "expiresAt": expires, "scopes": scopes});
    rig.write("home/.claude/draft", &json!({"claudeAiOauth": login}).to_string());
    fs::rename(rig.path("home/.claude/draft"), rig.path("home/.claude/.credentials.json")).unwrap();
}

#[tokio::test]
async fn a_refresh_by_another_claude_reaches_the_sandbox() {
    let wait = "until grep -q second ~/.claude/.credentials.json; do sleep 0.05; done";
    let mut rig = Rig::new(Cli::Claude, Script::run(wait)).await;
    rig.unset.push("ANTHROPIC_API_KEY");
    log_in_to_claude(&rig, "first", 4_000_000_000_000);
    let refresh_outside = async {
        until(|| !rig.model.asked().is_empty()).await;
        let spent = header("authorization", "Bearer first");
        rig.model.intercept(spent, refusal("/v1/messages", ErrorKind::Auth)).await;
        log_in_to_claude(&rig, "second", 4_000_000_000_000);
    };
    let builder = rig.builder(rig.with_access(Access::Workspace));
    let attempt = tokio::join!(Played::once(builder), refresh_outside).0.attempt;
    assert_eq!((attempt.error, rig.model.asked().len()), (None, 2));
}

/// The tests have no network, so its login service cannot be reached.
#[tokio::test]
async fn claude_waits_when_the_login_service_is_down() {
    let mut rig = Rig::new(Cli::Claude, Script::Refuse(ErrorKind::Auth)).await;
    rig.unset.push("ANTHROPIC_API_KEY");
    log_in_to_claude(&rig, "expired", 1000);
    let attempt = Played::once(rig.builder(rig.with_access(Access::Workspace))).await.attempt;
    assert_eq!(attempt.error_kind(), Some(ErrorKind::Outage), "{:?}", attempt.error);
}
