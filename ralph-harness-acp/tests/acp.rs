//! Loops over what Gemini CLI 0.72.0 and OpenCode 1.19.5 sent in ACP mode, against a scripted model,
//! and over agents that break the protocol.
#![allow(missing_docs, clippy::unwrap_used)]

use std::fs;
use std::time::Duration;

use ralph_core::LoopBuilder;
use ralph_core::agent::{AgentEvent, ErrorKind};
use ralph_core::policy::IdleTimeout;
use ralph_core::prelude::*;
use ralph_core::process::Environment;
use ralph_core::run::{Cost, Tokens, Usage};
use ralph_core::testing::Played;
use ralph_harness_acp::Acp;
use serde_json::{Value, json};

const ANSWER: &str = "Done.\n<promise>COMPLETE</promise>";

/// A shell script as the agent. It keeps each message that it reads.
struct Script {
    dir: tempfile::TempDir,
    text: String,
}

impl Script {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("work")).unwrap();
        Self { dir, text: String::new() }
    }

    /// Plays the agent's side of a recording, with the ids that our requests have.
    fn recorded(name: &str) -> Self {
        Self::recorded_in(name, Access::Workspace)
    }

    /// No recording has the change of mode that read-only access brings.
    fn recorded_in(name: &str, access: Access) -> Self {
        let file = format!("{}/tests/recordings/{name}.jsonl", env!("CARGO_MANIFEST_DIR"));
        let (mut script, mut requests) = (Self::new(), 0);
        for line in fs::read_to_string(file).unwrap().lines() {
            let line: Value = serde_json::from_str(line).unwrap();
            let mut message = line["message"].clone();
            let has = |key| message.get(key).is_some();
            if line["from"] == "client" {
                if access == Access::ReadOnly && message["method"] == "session/prompt" {
                    requests += 1;
                    script = script.reads().says(json!({"id": requests, "result": {}}));
                }
                requests += u32::from(has("method") && has("id"));
                let is_cancel = message["method"] == "session/cancel";
                script = script.then(if is_cancel { "touch ../working" } else { ":" }).reads();
                continue;
            }
            if !has("method") {
                message["id"] = requests.into();
            }
            script = script.says(message);
        }
        script
    }

    /// One that has opened the session `s`, and has read its prompt.
    fn prompted() -> Self {
        let script = Self::new().reads().says(json!({"id": 1, "result": {"protocolVersion": 1}}));
        script.reads().says(json!({"id": 2, "result": {"sessionId": "s"}})).reads()
    }

    fn then(mut self, line: &str) -> Self {
        self.text += &format!("{line}\n");
        self
    }

    fn reads(self) -> Self {
        self.then(r#"read -r line; printf '%s\n' "$line" >> ../read"#)
    }

    fn says(self, message: Value) -> Self {
        self.then(&format!("cat <<'END'\n{message}\nEND"))
    }

    fn updates(self, update: Value) -> Self {
        self.says(
            json!({"method": "session/update", "params": {"sessionId": "s", "update": update}}),
        )
    }

    fn writes(self, text: &str) -> Self {
        self.updates(json!({"sessionUpdate": "agent_message_chunk", "content": {"text": text}}))
    }

    fn ends(self, reason: &str) -> Self {
        self.says(json!({"id": 3, "result": {"stopReason": reason}}))
    }

    fn builder(&self, configure: fn(Acp) -> Acp) -> LoopBuilder {
        // It stays alive until its stdin is closed, as real agents do.
        let file = self.dir.path().join("agent");
        fs::write(&file, format!("{}cat > /dev/null", self.text)).unwrap();
        let agent = configure(Acp::shell(format!("exec sh {}", file.display())));
        Loop::builder(agent, Prompt::text("Do it."), self.dir.path().join("work"))
            .environment(Environment::from_vars([("PATH", std::env::var("PATH").unwrap())]))
            // The script keeps what it has read beside the workspace.
            .without_sandbox()
    }

    async fn play(&self) -> Played {
        Played::once(self.builder(|agent| agent)).await
    }

    fn read(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.dir.path().join("read")).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

#[tokio::test]
async fn a_call_offers_nothing_and_grants_each_permission_once() {
    for (name, option) in [("gemini-happy", "proceed_once"), ("opencode-happy", "once")] {
        let script = Script::recorded(name);
        let attempt = script.play().await.attempt;
        assert_eq!((attempt.error, &*attempt.message), (None, ANSWER));
        let read = script.read();
        assert_eq!(
            read[0]["params"]["clientCapabilities"],
            json!({"session": {"compaction": {}, "notices": {}}})
        );
        assert_eq!(read[2]["params"]["prompt"][0]["text"], "Do it.");
        assert_eq!(read[3]["result"]["outcome"]["optionId"], option);
    }
}

#[tokio::test]
async fn usage_is_a_lower_bound_and_counts_the_cache_once() {
    let gemini = Script::recorded("gemini-happy").play().await.attempt;
    let tokens = Tokens::new(800, 100).with_cache(1200, 0);
    assert_eq!(gemini.usage, Usage::new(tokens, Cost::Unknown).so_far());
    assert_eq!(gemini.model.as_deref(), Some("gemini-2.5-flash"));

    let opencode = Script::recorded("opencode-happy").play().await.attempt.usage;
    let tokens = Tokens::new(400, 50).with_cache(600, 0);
    assert_eq!(opencode, Usage::new(tokens, Cost::AtLeast(Money::usd(0.0039))).so_far());
}

#[tokio::test]
async fn a_cost_of_zero_or_in_another_currency_is_unknown() {
    for cost in [json!({"amount": 0, "currency": "USD"}), json!({"amount": 5, "currency": "JPY"})] {
        let script =
            Script::prompted().updates(json!({"sessionUpdate": "usage_update", "cost": cost}));
        assert_eq!(script.ends("end_turn").play().await.attempt.usage.cost, Cost::Unknown);
    }
}

#[tokio::test]
async fn errors_are_told_apart_by_code_or_by_wording() {
    for (name, kind) in [
        ("gemini-no-key", ErrorKind::Auth),
        ("gemini-401", ErrorKind::Auth),
        ("gemini-429", ErrorKind::RateLimit),
        ("opencode-401", ErrorKind::Auth),
        ("opencode-429", ErrorKind::RateLimit),
    ] {
        let attempt = Script::recorded(name).play().await.attempt;
        assert_eq!((attempt.error_kind(), attempt.usage), (Some(kind), Usage::ZERO), "{name}");
    }
}

#[tokio::test]
async fn read_only_access_sets_the_mode_and_refuses_a_command() {
    let read_only: fn(Acp) -> Acp = |agent| agent.access(Access::ReadOnly);
    let gemini = Script::recorded_in("gemini-reject", Access::ReadOnly);
    assert_eq!(Played::once(gemini.builder(read_only)).await.attempt.error, None, "it goes on");
    assert_eq!(gemini.read()[2]["params"]["modeId"], "plan");
    assert_eq!(gemini.read()[4]["result"]["outcome"]["optionId"], "cancel");

    let opencode = Script::recorded_in("opencode-reject", Access::ReadOnly);
    let attempt = Played::once(opencode.builder(read_only)).await.attempt;
    assert_eq!(attempt.error_kind(), Some(ErrorKind::Denied), "it ends its turn");
    assert_eq!(opencode.read()[2]["params"]["value"], "plan");
}

#[tokio::test]
async fn workspace_access_refuses_an_edit_elsewhere_and_no_file_is_served() {
    let options =
        json!([{"optionId": "y", "kind": "allow_once"}, {"optionId": "n", "kind": "reject_once"}]);
    let mut script = Script::prompted();
    for path in ["src/lib.rs", "/etc/hosts", "src/../../outside"] {
        let call = json!({"sessionUpdate": "tool_call", "toolCallId": path, "kind": "edit", "locations": [{"path": path}]});
        let params = json!({"toolCall": {"toolCallId": path}, "options": options});
        let request = json!({"id": path, "method": "session/request_permission", "params": params});
        script = script.updates(call).says(request).reads();
    }
    let script = script.says(json!({"id": 3, "method": "fs/read_text_file"})).reads();
    let script = script.writes("Done.").ends("end_turn");
    assert_eq!(script.play().await.attempt.error, None);
    let read = script.read();
    assert_eq!(
        [3, 4, 5].map(|index| &read[index]["result"]["outcome"]["optionId"]),
        ["y", "n", "n"]
    );
    assert_eq!(read[6]["error"]["code"], -32601);
}

#[tokio::test]
async fn the_message_is_the_text_after_the_last_tool_call() {
    let script = Script::prompted()
        .then("echo 'Loaded cached credentials.'")
        .writes("First I will look. <promise>DONE</promise>")
        .updates(json!({"sessionUpdate": "tool_call", "title": "ls", "kind": "execute"}))
        .updates(json!({"sessionUpdate": "something_new"}))
        .writes("It is not ")
        .writes("done.");
    let Played { attempt, events, .. } = script.ends("end_turn").play().await;
    assert_eq!(attempt.message, "It is not done.");
    assert!(events.contains(&AgentEvent::Text("It is not done.".into())), "{events:?}");
}

#[tokio::test]
async fn a_turn_that_was_cut_short_claims_nothing() {
    for (reason, kind) in [("max_tokens", ErrorKind::TurnCap), ("refusal", ErrorKind::Unknown)] {
        let attempt = Script::prompted().writes(ANSWER).ends(reason).play().await.attempt;
        assert_eq!((attempt.error_kind(), &*attempt.message), (Some(kind), ""));
    }
}

#[tokio::test]
async fn a_cancel_goes_through_the_protocol_before_any_signal() {
    for name in ["gemini-cancel-tool", "opencode-cancel-tool"] {
        let script = Script::recorded(name);
        let run = script.builder(|agent| agent).start().await.unwrap();
        let handle = run.handle();
        let cancel = async {
            while !script.dir.path().join("working").exists() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            handle.cancel();
        };
        let outcome = tokio::join!(run.run(), cancel).0.unwrap();
        assert_eq!((outcome.reason, outcome.usage.cost), (Reason::Requested, Cost::Unknown));
        assert!(script.read().iter().any(|message| message["method"] == "session/cancel"));
    }
}

#[tokio::test]
async fn an_agent_that_ignores_the_cancel_is_ended() {
    let script = Script::prompted().then("exec sleep 600");
    let builder = script.builder(|agent| agent).stop_when(IdleTimeout::new(Duration::from_secs(1)));
    assert_eq!(Played::once(builder).await.attempt.error_kind(), Some(ErrorKind::Silence));
}

#[tokio::test]
async fn a_malformed_oversized_or_missing_response_is_an_error_that_says_so() {
    for (misdeed, words) in [
        (r#"echo '{"id": 3, "result": {'"#, "malformed JSON"),
        (r#"echo '{"id": 99, "result": {}}'"#, "malformed response"),
        (r#"echo '{"id": 3, "result": {}}'"#, "without a `stopReason`"),
        ("head -c 9000000 /dev/zero", "over 8 MiB"),
        (
            "echo oops >&2; exit 3",
            "ended (exit code 3), and did not answer `session/prompt`.\noops",
        ),
        ("exec > /dev/null", "closed its stdout"),
    ] {
        let error = Script::prompted().then(misdeed).play().await.attempt.error.unwrap();
        assert!(error.kind == ErrorKind::Crash && error.message.contains(words), "{error}");
    }
}

#[tokio::test]
async fn a_program_that_speaks_another_version_or_none_is_not_tried_again() {
    let newer = Script::new().reads().says(json!({"id": 1, "result": {"protocolVersion": 2}}));
    for (script, words) in
        [(newer, "version 2"), (Script::new().then("echo Usage; exit 2"), "Usage")]
    {
        let error = script.play().await.attempt.error.unwrap();
        assert!(error.kind == ErrorKind::Config && error.message.contains(words), "{error}");
        let refusal = script.builder(|agent| agent).dry_run().await.unwrap_err();
        assert!(refusal.to_string().contains(words), "{refusal}");
    }
}

#[tokio::test]
async fn a_model_is_chosen_in_the_session_or_refused() {
    let options = json!([{"id": "m", "category": "model", "currentValue": "small"}]);
    let script =
        Script::new().reads().says(json!({"id": 1, "result": {"protocolVersion": 1}})).reads();
    let script =
        script.says(json!({"id": 2, "result": {"sessionId": "s", "configOptions": options}}));
    let script = script.reads().says(json!({"id": 3, "result": {}})).reads();
    let script = script.says(json!({"id": 4, "result": {"stopReason": "end_turn"}}));
    let attempt = Played::once(script.builder(|agent| agent.model("large"))).await.attempt;
    assert_eq!((attempt.error, attempt.model.as_deref()), (None, Some("large")));
    assert_eq!(
        script.read()[2]["params"],
        json!({"sessionId": "s", "configId": "m", "value": "large"})
    );

    let attempt = Played::once(script.builder(|agent| agent.effort("high"))).await.attempt;
    assert_eq!(attempt.error_kind(), Some(ErrorKind::Config));
}

#[tokio::test]
async fn a_choice_may_appear_after_another_and_need_have_no_category() {
    let (model, effort) = (json!({"id": "model"}), json!({"id": "reasoning_effort"}));
    let script =
        Script::new().reads().says(json!({"id": 1, "result": {"protocolVersion": 1}})).reads();
    let script = script
        .says(json!({"id": 2, "result": {"sessionId": "s", "configOptions": [model]}}))
        .reads();
    let script =
        script.says(json!({"id": 3, "result": {"configOptions": [model, effort]}})).reads();
    let script = script.says(json!({"id": 4, "result": {}})).reads();
    let script = script.says(json!({"id": 5, "result": {"stopReason": "end_turn"}}));
    assert_eq!(
        Played::once(script.builder(|agent| agent.model("m").effort("high"))).await.attempt.error,
        None
    );
    assert_eq!(script.read()[3]["params"]["configId"], "reasoning_effort");
}

#[tokio::test]
async fn an_agent_is_told_to_log_in_only_with_a_key_that_it_was_given() {
    let methods = json!([{"id": "browser"}, {"id": "api-key-prompt", "type": "terminal"}, {"id": "openai-api-key"}]);
    let script = Script::new()
        .reads()
        .says(json!({"id": 1, "result": {"protocolVersion": 1, "authMethods": methods}}));
    let script =
        script.reads().says(json!({"id": 2, "error": {"code": -32000, "message": "Log in"}}));
    let script = script.reads().says(json!({"id": 3, "result": {}}));
    let script = script.reads().says(json!({"id": 4, "result": {"sessionId": "s"}}));
    let script = script.reads().says(json!({"id": 5, "result": {"stopReason": "end_turn"}}));
    assert_eq!(
        Played::once(script.builder(|agent| agent.env("ITS_API_KEY", "dummy"))).await.attempt.error,
        None
    );
    assert_eq!(script.read()[2]["params"], json!({"methodId": "openai-api-key"}));
    assert_eq!(script.play().await.attempt.error_kind(), Some(ErrorKind::Auth));
}

#[tokio::test]
async fn a_message_is_an_error_only_if_no_model_has_answered() {
    let limit = "exceeded retry limit, last status: 429 Too Many Requests\n\n";
    let tool = json!({"sessionUpdate": "tool_call", "title": "curl"});
    for (script, kind) in [
        (Script::prompted().writes(limit), Some(ErrorKind::RateLimit)),
        (
            Script::prompted().writes("Error: Authentication failed (HTTP 401)."),
            Some(ErrorKind::Auth),
        ),
        (Script::prompted().updates(tool).writes(limit), None),
        (Script::prompted().writes("It lacks a rate limit. <verdict>FAIL</verdict>"), None),
        (Script::prompted().writes("I fixed 500 warnings."), None),
    ] {
        assert_eq!(script.ends("end_turn").play().await.attempt.error_kind(), kind);
    }
}

#[tokio::test]
async fn an_agent_may_leave_plan_mode_but_not_stop_asking() {
    let options = json!([{"optionId": "bypass", "kind": "allow_always"}, {"optionId": "default", "kind": "allow_once"}]);
    let ask = |options: &Value| json!({"id": "p", "method": "session/request_permission", "params": {"toolCall": {"kind": "switch_mode"}, "options": options}});
    let script =
        Script::prompted().says(ask(&options)).reads().says(ask(&json!([options[0]]))).reads();
    let script = script.writes("Done.").ends("end_turn");
    script.play().await;
    assert_eq!(script.read()[3]["result"]["outcome"]["optionId"], "default");
    assert_eq!(script.read()[4]["result"]["outcome"]["outcome"], "cancelled");
}

#[tokio::test]
async fn usage_notices_and_compaction_are_read_where_an_agent_gives_them() {
    let usage = json!({"inputTokens": 1000, "outputTokens": 50, "cachedReadTokens": 600, "totalTokens": 1050});
    let response = json!({"sessionUpdate": "agent_message_chunk", "content": {"text": ""}, "_meta": {"usage": usage}});
    let script = Script::prompted().updates(response.clone()).updates(response);
    let script =
        script.updates(json!({"sessionUpdate": "notice", "severity": "warning", "title": "Slow"}));
    let script =
        script.updates(json!({"sessionUpdate": "compaction_update", "status": "completed"}));
    let Played { attempt, events, .. } = script.ends("end_turn").play().await;
    assert_eq!(attempt.usage.tokens, Some(Tokens::new(800, 100).with_cache(1200, 0)));
    assert!(
        events.contains(&AgentEvent::Notice("Slow".into()))
            && events.contains(&AgentEvent::Compacted)
    );
}
