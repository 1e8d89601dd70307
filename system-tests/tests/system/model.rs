//! A scripted model on loopback, which speaks each vendor's protocol.

use std::sync::{Arc, Mutex};

use ralph_core::agent::ErrorKind;
use ralph_core::run::Tokens;
use serde_json::{Value, json};
use wiremock::matchers::method;
use wiremock::{Match, Mock, MockServer, Request, Respond, ResponseTemplate};

/// What the model does in every conversation.
#[derive(Clone)]
pub enum Script {
    Work(Work),
    Refuse(ErrorKind),
    /// The same, with a header that keeps a CLI from waiting long between its retries.
    RefuseBriefly(ErrorKind),
    /// A 429 that asks for a wait of this many seconds.
    RetryAfter(u32),
    /// Each of these commands in turn, and then the final message.
    Commands(Vec<String>),
    /// A call of a subagent, which runs these commands, and then the final message.
    Delegate(Vec<String>),
}

const SUBTASK: &str = "The subtask-77e1.";

/// A remark and a shell command; then, after its result, the final message.
#[derive(Clone)]
pub struct Work {
    pub remark: String,
    pub command: String,
    pub message: String,
    /// The usage of each of the two responses.
    pub tokens: Tokens,
}

pub const REMARK: &str = "A remark-51ab on the way.";
pub const MESSAGE: &str = "The final-83cd message.";

impl Script {
    pub fn run(command: &str) -> Self {
        Self::Work(Work::running(command))
    }
}

pub struct Model {
    server: MockServer,
    script: Arc<Mutex<Script>>,
    asked: Arc<Mutex<Vec<Asked>>>,
}

/// One request for a response.
#[derive(Clone)]
pub struct Asked {
    /// All of its strings.
    pub text: String,
    /// How many tool results it carried.
    pub results: usize,
}

impl Model {
    pub async fn start(script: Script) -> Self {
        let server = MockServer::builder().disable_request_recording().start().await;
        let model = Self { server, script: Arc::new(script.into()), asked: Arc::default() };
        let (script, log) = (model.script.clone(), model.asked.clone());
        let respond = move |request: &Request| {
            let mut asked = Asked { text: String::new(), results: 0 };
            asked.read(&request.body_json().unwrap_or_default());
            // Codex's newer models have one tool, which runs JavaScript that calls the others.
            let has_code_mode = asked.text.contains("tools.exec_command");
            let path = if has_code_mode { "code mode" } else { request.url.path() };
            let mut log = log.lock().unwrap();
            log.push(asked.clone());
            match &*script.lock().unwrap() {
                Script::Work(work) => work.respond(path, asked.results, log.len()),
                Script::Commands(commands) => {
                    let command = commands.get(asked.results);
                    let work = Work::running(command.map_or("", String::as_str));
                    work.respond(path, usize::from(command.is_none()), log.len())
                }
                Script::Delegate(commands) => {
                    delegate(commands, request.url.path(), &asked, log.len())
                }
                Script::Refuse(kind) => refusal(request.url.path(), *kind),
                Script::RefuseBriefly(kind) => {
                    refusal(request.url.path(), *kind).insert_header("retry-after-ms", "10")
                }
                Script::RetryAfter(seconds) => refusal(request.url.path(), ErrorKind::RateLimit)
                    .insert_header("retry-after", seconds.to_string()),
            }
        };
        Mock::given(method("POST")).respond_with(respond).mount(&model.server).await;
        model
    }

    pub fn url(&self) -> String {
        self.server.uri()
    }

    /// Answers the requests that `matcher` picks with `responder`, and not from the script.
    pub async fn intercept(
        &self,
        matcher: impl Match + 'static,
        responder: impl Respond + 'static,
    ) {
        Mock::given(matcher).respond_with(responder).with_priority(1).mount(&self.server).await;
    }

    /// Changes the script, and forgets the requests so far.
    pub fn play(&self, script: Script) {
        *self.script.lock().unwrap() = script;
        self.asked.lock().unwrap().clear();
    }

    pub fn asked(&self) -> Vec<Asked> {
        self.asked.lock().unwrap().clone()
    }
}

impl Asked {
    fn read(&mut self, value: &Value) {
        let is_result = matches!(
            value["type"].as_str(),
            Some("tool_result" | "function_call_output" | "custom_tool_call_output")
        ) || value["role"] == "tool"
            || value["functionResponse"].is_object();
        self.results += usize::from(is_result);
        match value {
            Value::String(text) => self.text.extend([text, "\n"]),
            Value::Array(items) => items.iter().for_each(|item| self.read(item)),
            Value::Object(fields) => fields.values().for_each(|field| self.read(field)),
            _ => {}
        }
    }
}

fn delegate(commands: &[String], path: &str, asked: &Asked, number: usize) -> ResponseTemplate {
    let is_codex = path == "/v1/responses";
    let calls = match is_codex {
        true => vec![
            ("spawn_agent", json!({"message": SUBTASK, "task_name": "part", "fork_turns": "none"})),
            ("wait_agent", json!({"timeout_ms": 120_000})),
        ],
        false => vec![(
            "task",
            json!({"description": "Part", "prompt": SUBTASK, "subagent_type": "general"}),
        )],
    };
    if !asked.text.contains("Take the next step.") {
        let command = commands.get(asked.results);
        return Work::running(command.map_or("", String::as_str)).respond(
            path,
            usize::from(command.is_none()),
            number,
        );
    }
    let work = Work::running("");
    let Some((name, arguments)) = calls.get(asked.results) else {
        return work.respond(path, 1, number);
    };
    let id = format!("id_{number}");
    let mut events =
        if is_codex { responses } else { chat_completions }(&id, REMARK, Some(""), work.tokens);
    let function = match is_codex {
        true => &mut events[1]["item"],
        false => &mut events[1]["choices"][0]["delta"]["tool_calls"][0]["function"],
    };
    (function["name"], function["arguments"]) = ((*name).into(), arguments.to_string().into());
    if is_codex {
        function["namespace"] = "collaboration".into();
    }
    stream(events)
}

fn stream(events: Vec<Value>) -> ResponseTemplate {
    let events = events.into_iter().map(|event| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    });
    ResponseTemplate::new(200).set_body_raw(events.collect::<String>(), "text/event-stream")
}

impl Work {
    fn running(command: &str) -> Self {
        let tokens = Tokens::new(400, 50).with_cache(600, 0);
        Self { remark: REMARK.into(), command: command.into(), message: MESSAGE.into(), tokens }
    }

    fn respond(&self, path: &str, results: usize, number: usize) -> ResponseTemplate {
        let (text, command) =
            if results == 0 { (&self.remark, Some(&*self.command)) } else { (&self.message, None) };
        let protocol = match path {
            "/v1/messages" => messages,
            "/v1/responses" => responses,
            "code mode" => responses_with_code,
            "/v1/chat/completions" => chat_completions,
            _ if path.ends_with(":streamGenerateContent") => generate_content,
            _ => return ResponseTemplate::new(404),
        };
        stream(protocol(&format!("id_{number}"), text, command, self.tokens))
    }
}

fn messages(id: &str, text: &str, command: Option<&str>, tokens: Tokens) -> Vec<Value> {
    let usage = json!({"input_tokens": tokens.input, "cache_read_input_tokens": tokens.cache_read, "output_tokens": 1});
    let message = json!({"id": id, "role": "assistant", "model": "claude-sonnet-5-6", "content": [], "usage": usage});
    let words = (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": text}));
    let call = command.map(|command| {
        let input = json!({"command": command}).to_string();
        let block = json!({"type": "tool_use", "id": id, "name": "Bash", "input": {}});
        (block, json!({"type": "input_json_delta", "partial_json": input}))
    });
    let mut events = vec![json!({"type": "message_start", "message": message})];
    for (index, (block, delta)) in [words].into_iter().chain(call).enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let delta = json!({"stop_reason": if command.is_some() { "tool_use" } else { "end_turn" }});
    let usage = json!({"output_tokens": tokens.output});
    events.push(json!({"type": "message_delta", "delta": delta, "usage": usage}));
    events.push(json!({"type": "message_stop"}));
    events
}

fn responses(id: &str, text: &str, command: Option<&str>, tokens: Tokens) -> Vec<Value> {
    let content = json!([{"type": "output_text", "text": text}]);
    let words = json!({"type": "message", "role": "assistant", "content": content});
    let call = command.map(|command| {
        let arguments = json!({"cmd": command}).to_string();
        json!({"type": "function_call", "call_id": id, "name": "exec_command", "arguments": arguments})
    });
    let usage = json!({
        "input_tokens": tokens.all_input(),
        "input_tokens_details": {"cached_tokens": tokens.cache_read},
        "output_tokens": tokens.output,
        "total_tokens": tokens.total(),
    });
    let items = [words].into_iter().chain(call);
    let events = items.map(|item| json!({"type": "response.output_item.done", "item": item}));
    let end = json!({"type": "response.completed", "response": {"id": id, "usage": usage}});
    events.chain([end]).collect()
}

fn responses_with_code(id: &str, text: &str, command: Option<&str>, tokens: Tokens) -> Vec<Value> {
    let mut events = responses(id, text, command, tokens);
    if let Some(command) = command {
        let code = format!("text(await tools.exec_command({}))", json!({"cmd": command}));
        events[1]["item"] =
            json!({"type": "custom_tool_call", "call_id": id, "name": "exec", "input": code});
    }
    events
}

fn chat_completions(id: &str, text: &str, command: Option<&str>, tokens: Tokens) -> Vec<Value> {
    let call = command.map(|command| {
        let arguments = json!({"command": command, "description": "Run it"}).to_string();
        let function = json!({"name": "bash", "arguments": arguments});
        json!({"tool_calls": [{"index": 0, "id": id, "type": "function", "function": function}]})
    });
    let usage = json!({
        "prompt_tokens": tokens.all_input(),
        "prompt_tokens_details": {"cached_tokens": tokens.cache_read},
        "completion_tokens": tokens.output,
    });
    let reason = if command.is_some() { "tool_calls" } else { "stop" };
    let deltas = [json!({"content": text})].into_iter().chain(call);
    let events = deltas.map(|delta| json!({"choices": [{"index": 0, "delta": delta}]}));
    let end =
        json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": usage});
    events.chain([end]).collect()
}

fn generate_content(_: &str, text: &str, command: Option<&str>, tokens: Tokens) -> Vec<Value> {
    let call = command.map(|command| {
        json!({"functionCall": {"name": "run_shell_command", "args": {"command": command}}})
    });
    let parts: Vec<Value> = [json!({"text": text})].into_iter().chain(call).collect();
    vec![json!({
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": tokens.all_input(),
            "cachedContentTokenCount": tokens.cache_read,
            "candidatesTokenCount": tokens.output,
            "totalTokenCount": tokens.total(),
        },
    })]
}

/// The vendor's own form of an error.
pub fn refusal(path: &str, kind: ErrorKind) -> ResponseTemplate {
    use ErrorKind::*;
    let (status, code, message) = match (path == "/v1/messages", kind) {
        (true, Auth) => (401, "authentication_error", "invalid x-api-key"),
        (true, Billing) => (400, "invalid_request_error", "Your credit balance is too low."),
        (true, UnknownModel) => (404, "not_found_error", "model: claude-sonnet-5-6"),
        (true, RateLimit) => (429, "rate_limit_error", "Too many input tokens per minute."),
        (true, ContextFull) => {
            (400, "invalid_request_error", "prompt is too long: 1200000 tokens > 1000000 maximum")
        }
        (true, _) => (529, "overloaded_error", "Overloaded"),
        (_, Auth) => (401, "invalid_api_key", "Incorrect API key provided."),
        (_, Billing) => (429, "insufficient_quota", "You exceeded your current quota."),
        (_, UnknownModel) => (404, "model_not_found", "The model `m` does not exist."),
        (_, RateLimit) => (429, "rate_limit_exceeded", "Rate limit reached."),
        (_, ContextFull) => (
            400,
            "context_length_exceeded",
            "This model's maximum context length is 200000 tokens.",
        ),
        _ => (500, "server_error", "The server had an error."),
    };
    let mut error = json!({"type": code, "code": code, "message": message});
    if path.starts_with("/v1beta/") {
        error["code"] = status.into();
    }
    ResponseTemplate::new(status).set_body_json(json!({"type": "error", "error": error}))
}
