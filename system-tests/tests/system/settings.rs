//! The CLIs with settings of the user's own, and the errors that such accounts meet.

use std::collections::BTreeSet;
use std::time::Duration;

use ralph_core::agent::harness::Harness;
use ralph_core::agent::{AgentError, ErrorKind};
use ralph_core::prelude::*;
use ralph_core::process::{Environment, Supervisor};
use ralph_core::testing::Played;
use ralph_harness_codex::Codex;
use ralph_harness_opencode::OpenCode;
use regex::bytes::Regex;
use serde_json::{Value, json};
use wiremock::ResponseTemplate;
use wiremock::matchers::method;

use crate::model::{MESSAGE, Script};
use crate::rig::{Cli, Rig, tool};
use crate::scenarios::STEP;

#[tokio::test]
async fn a_claude_critic_has_the_users_credentials_and_obeys_deny_rules() {
    let commands = ["cat users.txt", "cat projects.txt", "cat README.md"].map(String::from);
    let mut rig = Rig::new(Cli::Claude, Script::Commands(commands.into())).await;
    rig.unset.extend(["ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"]);
    rig.write("home/bin/key.sh", "echo dummy");
    let settings = json!({
        "env": {"ANTHROPIC_BASE_URL": rig.model.url()},
        "apiKeyHelper": "sh ~/bin/key.sh",
        "permissions": {"deny": ["Read(./users.txt)"]},
    });
    rig.write("home/.claude/settings.json", &settings.to_string());
    rig.write(
        "project/.claude/settings.json",
        r#"{"permissions": {"deny": ["Read(/projects.txt)"]}}"#,
    );
    rig.write("project/users.txt", "denied-by-user");
    rig.write("project/projects.txt", "denied-by-project");
    rig.git("add .");
    rig.git("commit -qm Secrets");

    let critic = Critic::new(rig.with_access(Access::Workspace));
    let builder = rig.builder(CommandAgent::shell("touch work")).gate(critic);
    let Played { attempt, notices, .. } = Played::once(builder).await;
    assert!(
        attempt.judgement.failures().any(|gate| gate.evidence.contains(MESSAGE)),
        "{attempt:?}"
    );
    assert!(notices.contains("using apiKeyHelper"), "{notices}");
    let seen = rig.model.asked().pop().unwrap().text;
    assert!(seen.contains("A project."), "it can read other files");
    assert_eq!(seen.lines().find(|line| line.contains("denied-by-")), None);
}

#[tokio::test]
async fn claude_may_work_around_a_denial() {
    let rig = Rig::new(Cli::Claude, Script::Commands(vec![STEP.into(), "date".into()])).await;
    rig.write("home/.claude/settings.json", r#"{"permissions": {"deny": ["Bash(date:*)"]}}"#);
    let Played { attempt, events, .. } =
        Played::once(rig.builder(rig.with_access(Access::Workspace))).await;
    assert!(format!("{events:?}").contains("Denied"), "{events:?}");
    assert_eq!((attempt.error, &*attempt.message), (None, MESSAGE));
}

#[tokio::test]
async fn codex_has_its_profiles_and_rules_in_the_sandbox() {
    let rig = Rig::new(Cli::Codex, Script::run("touch forbidden")).await;
    rig.write("home/.codex/night.config.toml", r#"model = "model-of-the-profile""#);
    rig.write(
        "home/.codex/rules/own.rules",
        r#"prefix_rule(pattern = ["touch"], decision = "forbidden")"#,
    );
    let codex = Codex::new().program(tool("codex")).args(["-p", "night"]);
    let attempt = Played::once(rig.builder(codex)).await.attempt;
    assert_eq!((attempt.error, attempt.judgement.changes), (None, vec![]));
    assert!(rig.model.asked()[0].text.contains("model-of-the-profile"));
}

#[tokio::test]
async fn codex_gets_past_a_proxy_that_refuses_websockets() {
    let rig = Rig::new(Cli::Codex, Script::run(STEP)).await;
    let config = rig.read("home/.codex/config.toml") + "\nsupports_websockets = true";
    rig.write("home/.codex/config.toml", &config);
    rig.model.intercept(method("GET"), ResponseTemplate::new(403)).await;
    let Played { attempt, events, .. } =
        Played::once(rig.builder(rig.with_access(Access::Workspace))).await;
    assert!(format!("{events:?}").contains("url: ws://"), "{events:?}");
    assert_eq!((attempt.error, attempt.judgement.commits.len()), (None, 1));
}

async fn error_for(cli: Cli, status: u16, error: Value) -> (AgentError, Duration) {
    let rig = Rig::new(cli, Script::run("true")).await;
    let response =
        ResponseTemplate::new(status).set_body_json(json!({"type": "error", "error": error}));
    rig.model.intercept(method("POST"), response).await;
    let attempt = Played::once(rig.builder(rig.with_access(Access::Workspace))).await.attempt;
    let error = attempt.error.unwrap();
    let wait = error.resets_at.and_then(|reset| reset.duration_since(attempt.started).ok());
    (error, wait.unwrap_or_default())
}

#[tokio::test]
async fn googles_limit_per_minute_is_a_rate_limit_with_its_delay() {
    let message = "You exceeded your current quota, please check your plan. Please retry in 36.2s.";
    let body = json!({"code": 429, "message": message, "status": "RESOURCE_EXHAUSTED"});
    let (error, wait) = error_for(Cli::OpenCode, 429, body).await;
    assert!(error.kind == ErrorKind::RateLimit && wait > Duration::from_secs(36), "{error}");
}

#[tokio::test]
async fn a_spending_limit_and_a_plan_without_codex_are_billing_errors() {
    let message = "You have reached your specified API usage limits.";
    let limit = json!({"type": "invalid_request_error", "message": message});
    for (cli, status, body) in
        [(Cli::Claude, 400, limit), (Cli::Codex, 429, json!({"type": "usage_not_included"}))]
    {
        let (error, _) = error_for(cli, status, body).await;
        assert_eq!(error.kind, ErrorKind::Billing, "{error}");
    }
}

#[test]
fn every_provider_in_opencodes_catalogue_gets_its_variables() {
    let program = std::fs::read(tool("opencode")).unwrap();
    let entry = Regex::new(r#"(?-u)id:"([\w.-]+)",env:\[([\w",]*)\]"#).unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace('"', "");
    let providers: BTreeSet<_> =
        entry.captures_iter(&program).map(|found| (text(&found[1]), text(&found[2]))).collect();
    assert!(providers.len() > 200, "{} providers were found", providers.len());

    let host = Supervisor::new("/", Environment::from_vars([("PATH", "")]));
    for (provider, names) in providers {
        let passed =
            OpenCode::new().model(format!("{provider}/m")).check(&host).unwrap().credentials;
        for name in names.split(',').filter(|name| !name.is_empty()) {
            let covers = |pattern: &String| name.starts_with(pattern.trim_end_matches('*'));
            assert!(passed.iter().any(covers), "{provider} needs {name}");
        }
    }
}
