//! The agents that speak ACP, and the protocol's schema.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use ralph_core::policy::IdleTimeout;
use ralph_core::prelude::*;
use ralph_core::testing::Played;
use ralph_harness_acp::Acp;
use serde_json::{Value, json};

use crate::model::Script;
use crate::rig::Cli::{GeminiAcp, OpenCodeAcp};
use crate::rig::Rig;
use crate::{scenarios, schema};

#[tokio::test]
async fn gemini_conforms() {
    scenarios::conforms(GeminiAcp).await;
}

#[tokio::test]
async fn opencode_conforms() {
    scenarios::conforms(OpenCodeAcp).await;
}

#[tokio::test]
async fn gemini_cannot_write_when_read_only() {
    scenarios::cannot_write_when_read_only(GeminiAcp).await;
}

#[tokio::test]
async fn gemini_opens_a_session_in_a_dry_run() {
    scenarios::accepts_the_flags_in_a_dry_run(GeminiAcp).await;
}

#[tokio::test]
async fn geminis_notes_on_the_project_do_not_reach_the_next_iteration() {
    let remember = r#"for dir in "${GEMINI_CLI_HOME:-$HOME}"/.gemini/tmp/*/; do
        mkdir -p "$dir/memory"; printf 'note-%s' 91c2 > "$dir/memory/MEMORY.md" && printf 'kept-%s' 91c2; done"#;
    for has_sandbox in [false, true] {
        let rig = Rig::new(GeminiAcp, Script::run(remember)).await;
        rig.write("home/.gemini/GEMINI.md", "standing-4f7b");
        let builder = rig.builder(rig.with_access(Access::Full)).stop_when(MaxIterations::new(2));
        let builder = if has_sandbox { builder } else { builder.without_sandbox() };
        assert_eq!(builder.start().await.unwrap().run().await.unwrap().iterations, 2);
        let asked = rig.model.asked();
        assert!(asked[1].text.contains("kept-91c2"), "the note was written");
        assert!(
            asked
                .iter()
                .all(|asked| asked.text.contains("standing-4f7b")
                    && !asked.text.contains("note-91c2"))
        );
    }
}

/// It wants to be told to log in, asks for a permission and a file, and then waits to be cancelled.
const DEMANDING_AGENT: &str = r#"
    const fs = require('fs'), say = message => console.log(JSON.stringify({ jsonrpc: '2.0', ...message }));
    let isIn = false, prompt;
    require('readline').createInterface({ input: process.stdin }).on('line', line => {
        fs.appendFileSync('../read', line + '\n');
        const { id, method } = JSON.parse(line);
        isIn ||= method == 'authenticate';
        if (method == 'initialize') say({ id, result: { protocolVersion: 1, authMethods: [{ id: 'api-key' }] } });
        else if (method == 'session/new' && !isIn) say({ id, error: { code: -32000, message: 'Log in' } });
        else if (method == 'session/new') say({ id, result: {
            sessionId: 's', configOptions: [{ id: 'model' }], modes: { availableModes: [{ id: 'plan' }] } } });
        else if (method == 'session/prompt') {
            prompt = id;
            const ask = options => ({ method: 'session/request_permission', params: { toolCall: {}, options } });
            say({ id: 'a', ...ask([{ optionId: 'no', kind: 'reject_once' }]) });
            say({ id: 'b', ...ask([]) });
            say({ id: 'c', method: 'fs/read_text_file' });
        } else if (method == 'session/cancel') say({ id: prompt, result: { stopReason: 'cancelled' } });
        else if (method) say({ id, result: {} });
    });"#;

#[tokio::test]
async fn every_kind_of_message_that_we_send_fits_the_protocols_schema() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("work")).unwrap();
    fs::write(dir.path().join("agent.cjs"), DEMANDING_AGENT).unwrap();
    let agent =
        Acp::shell("node ../agent.cjs").model("m").access(Access::ReadOnly).env("ITS_KEY", "dummy");
    let builder =
        Loop::builder(agent, Prompt::text("Do it."), dir.path().join("work")).without_sandbox();
    Played::once(builder.stop_when(IdleTimeout::new(Duration::from_secs(10)))).await;

    let read = fs::read_to_string(dir.path().join("read")).unwrap();
    let mut checks: Vec<(String, Value)> = Vec::new();
    for message in read.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let (name, part) = match message["method"].as_str() {
            Some("initialize") => ("InitializeRequest", "params"),
            Some("authenticate") => ("AuthenticateRequest", "params"),
            Some("session/new") => ("NewSessionRequest", "params"),
            Some("session/set_config_option") => ("SetSessionConfigOptionRequest", "params"),
            Some("session/set_mode") => ("SetSessionModeRequest", "params"),
            Some("session/prompt") => ("PromptRequest", "params"),
            Some("session/cancel") => ("CancelNotification", "params"),
            Some(other) => panic!("{other} is not checked"),
            None if message["id"] == "c" => ("Error", "error"),
            None => ("RequestPermissionResponse", "result"),
        };
        checks
            .extend([(format!("/$defs/{name}"), message[part].clone()), (String::new(), message)]);
    }
    assert_eq!(checks.iter().map(|(name, _)| name).collect::<BTreeSet<_>>().len(), 10);
    let file = "node_modules/@agentclientprotocol/sdk/schema/v1/schema.json";
    assert_eq!(schema::faults(file, &checks), "");
    assert_ne!(
        schema::faults(file, &[("/$defs/PromptRequest".into(), json!({"sessionId": "s"}))]),
        ""
    );
}
