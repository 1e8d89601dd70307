//! One prompt, from sending it to its response.

use std::collections::VecDeque;
use std::time::Duration;

use ralph_core::agent::harness::{Json, provider_error};
use ralph_core::agent::{Access, AgentError, AgentEvent, AgentRequest, ErrorKind, Reply};
use ralph_core::run::Usage;
use ralph_core::text::Excerpt;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::connection::{Connection, Incoming};
use crate::permissions::{self, ToolCall};
use crate::session::Session;
use crate::{options, usage};

/// How long the agent has to answer `session/cancel`, before its process is ended.
const TIME_TO_CANCEL: Duration = Duration::from_secs(2);
/// How long the agent may retry a failed request. The loop waits better.
const PATIENCE: Duration = Duration::from_secs(20);
/// A longer message is not taken for an error.
const LONGEST_ERROR: usize = 1000;
/// How many tool calls can be open at once.
const MOST_TOOL_CALLS: usize = 64;

pub(crate) async fn run(
    connection: &mut Connection<'_>,
    session: &Session,
    request: &AgentRequest,
    access: Access,
) -> Result<Reply, AgentError> {
    if !session.model.is_empty() {
        request.emit(AgentEvent::Model(session.model.clone()));
    }
    let mut turn = Turn::new(request, access);
    let response = turn.exchange(connection, &session.id).await;
    turn.show_text();
    let response = response?;
    let [reason, usage] = Json::new(&response).fields(["stopReason", "usage"]);
    let counted = turn.usage.tokens.unwrap_or_default().total();
    if let Some(tokens) = usage::tokens(usage).filter(|tokens| tokens.total() >= counted) {
        turn.usage.tokens = Some(tokens);
        request.emit(AgentEvent::Usage(turn.usage.so_far()));
    }
    match &*reason.text() {
        "end_turn" => turn.into_reply(),
        "" => Err(connection.breach("sent a response without a `stopReason`")),
        "cancelled" => Err(turn.reason_for_cancelling()),
        "max_tokens" => Err(AgentError::new(ErrorKind::TurnCap, "the reply reached its limit")),
        "max_turn_requests" => {
            Err(AgentError::new(ErrorKind::TurnCap, "it made too many requests"))
        }
        "refusal" => {
            Err(AgentError::new(ErrorKind::Unknown, "the model refused to go on with this prompt"))
        }
        other => Err(AgentError::new(ErrorKind::Unknown, format!("it stopped with `{other:.80}`"))),
    }
}

struct Turn<'a> {
    request: &'a AgentRequest,
    access: Access,
    /// The protocol has no final message. This is the text since the last tool call.
    message: Excerpt,
    message_id: String,
    /// Whether usage has come since the last text.
    has_response_ended: bool,
    /// Text that waits for the end of its line before it is shown.
    unshown: String,
    tool_calls: VecDeque<ToolCall>,
    /// The last tool call that was refused, unless the agent has said or done something since.
    refused: Option<String>,
    usage: Usage,
    /// Whether the agent has thought or called a tool, which shows that a model has answered.
    has_worked: bool,
    /// Since when the agent has only been retrying, and why.
    retrying: Option<(Instant, AgentError)>,
    cancelled_at: Option<Instant>,
}

fn empty_message() -> Excerpt {
    Excerpt::new(256 << 10, 768 << 10)
}

impl<'a> Turn<'a> {
    fn new(request: &'a AgentRequest, access: Access) -> Self {
        Self {
            request,
            access,
            message: empty_message(),
            message_id: String::new(),
            has_response_ended: false,
            unshown: String::new(),
            tool_calls: VecDeque::new(),
            refused: None,
            usage: Usage::default(),
            has_worked: false,
            retrying: None,
            cancelled_at: None,
        }
    }

    async fn exchange(
        &mut self,
        connection: &mut Connection<'_>,
        session: &str,
    ) -> Result<String, AgentError> {
        let prompt = json!([{ "type": "text", "text": self.request.prompt() }]);
        connection.request("session/prompt", json!({ "sessionId": session, "prompt": prompt }))?;
        loop {
            let is_stuck =
                self.retrying.as_ref().is_some_and(|(since, _)| since.elapsed() > PATIENCE);
            if self.cancelled_at.is_none() && (is_stuck || connection.is_cancelled().await) {
                self.cancelled_at = Some(Instant::now());
                connection.notify("session/cancel", json!({ "sessionId": session }))?;
            }
            if self.cancelled_at.is_some_and(|since| since.elapsed() > TIME_TO_CANCEL) {
                return Err(self.reason_for_cancelling());
            }
            match connection.receive().await? {
                Incoming::Response(Err(_)) if self.cancelled_at.is_some() => {
                    return Err(self.reason_for_cancelling());
                }
                Incoming::Response(response) => return response,
                Incoming::Request { id, method, params }
                    if method == "session/request_permission" =>
                {
                    let outcome = self.decide(Json::new(&params));
                    connection.respond(id, json!({ "outcome": outcome }))?;
                }
                Incoming::Request { id, .. } => connection.decline(id)?,
                Incoming::Notification { method, params } if method == "session/update" => {
                    let [about, update] = Json::new(&params).fields(["sessionId", "update"]);
                    // Another session is a subagent's, whose words claim nothing.
                    if about.text() == session {
                        self.update(update);
                    } else {
                        self.request.emit(AgentEvent::Activity);
                    }
                }
                Incoming::Notification { .. } | Incoming::Nothing => {}
            }
        }
    }

    fn update(&mut self, update: Json<'_>) {
        let [kind, content, id] = update.fields(["sessionUpdate", "content", "messageId"]);
        self.add_response(update.get("_meta").get("usage"));
        match &*kind.text() {
            "agent_message_chunk" => self.add_text(&content.get("text").text(), &id.text()),
            "agent_thought_chunk" => return self.add_thought(&content.get("text").text()),
            "tool_call" => {
                self.start_message();
                self.has_worked = true;
                let call = self.tool_call(update);
                let shown = format!("{} {}", call.kind, call.title).trim().to_owned();
                self.request.emit(AgentEvent::Tool(shown));
            }
            "tool_call_update" => {
                self.tool_call(update);
                self.request.emit(AgentEvent::Activity);
            }
            "usage_update" => return self.add_usage(update),
            "notice" => {
                let [title, more] = update.fields(["title", "description"]).map(Json::text);
                return self
                    .request
                    .emit(AgentEvent::Notice(format!("{title:.200} {more:.300}").trim().into()));
            }
            "compaction_update" if update.get("status").text() == "completed" => {
                self.request.emit(AgentEvent::Compacted);
            }
            "config_option_update" => {
                let model = options::current(update, options::MODEL);
                return model
                    .into_iter()
                    .for_each(|model| self.request.emit(AgentEvent::Model(model)));
            }
            "plan" | "compaction_update" => self.request.emit(AgentEvent::Activity),
            _ => return,
        }
        self.retrying = None;
    }

    fn add_text(&mut self, text: &str, id: &str) {
        // Gemini CLI has no ids, and does not tell of a call to a tool that its mode lacks.
        let is_new = if id.is_empty() { self.has_response_ended } else { id != self.message_id };
        if is_new && !text.is_empty() {
            self.has_response_ended = false;
            self.start_message();
            self.message_id = id.into();
        }
        self.message.push(text.as_bytes());
        self.unshown += text;
        if text.ends_with('\n') || self.unshown.len() > 4096 {
            self.show_text();
        }
        self.request.emit(AgentEvent::Activity);
    }

    /// Gemini CLI tells of each failed request as if it were a thought.
    fn add_thought(&mut self, text: &str) {
        if !text.starts_with("[Retry ") {
            (self.retrying, self.has_worked) = (None, true);
            return self.request.emit(AgentEvent::Reasoning(text.into()));
        }
        if self.retrying.is_none() {
            let code =
                text.split_once("\"code\":").and_then(|(_, rest)| rest.trim_start().get(..3));
            let mut error = provider_error(code.and_then(|code| code.parse().ok()), text);
            if error.kind == ErrorKind::Unknown {
                error.kind = ErrorKind::Outage;
            }
            self.request.emit(AgentEvent::Notice(format!("A request failed: {text:.300}")));
            self.retrying = Some((Instant::now(), error));
        }
    }

    /// Qwen Code tells what each response has used.
    fn add_response(&mut self, usage: Json<'_>) {
        let Some(tokens) = usage::tokens(usage) else { return };
        self.usage.tokens = Some(self.usage.tokens.unwrap_or_default() + tokens);
        self.request.emit(AgentEvent::Usage(self.usage.so_far()));
    }

    fn add_usage(&mut self, update: Json<'_>) {
        let [used, cost] = update.fields(["used", "cost"]);
        self.has_response_ended = true;
        if let Some(cost) = usage::cost(cost) {
            self.usage.cost = cost;
            self.request.emit(AgentEvent::Usage(self.usage.so_far()));
        }
        if used.count() > 0 {
            self.request.emit(AgentEvent::Context(used.count()));
        }
    }

    fn start_message(&mut self) {
        self.show_text();
        self.message = empty_message();
        self.refused = None;
    }

    fn show_text(&mut self) {
        if !self.unshown.is_empty() {
            self.request.emit(AgentEvent::Text(std::mem::take(&mut self.unshown)));
        }
    }

    /// The tool call that `update` is about, brought up to date.
    fn tool_call(&mut self, update: Json<'_>) -> &ToolCall {
        let id = update.get("toolCallId").text();
        let index = self.tool_calls.iter().position(|call| call.id == id);
        let mut call = index.and_then(|index| self.tool_calls.remove(index)).unwrap_or_default();
        call.update(update);
        self.tool_calls.truncate(MOST_TOOL_CALLS);
        self.tool_calls.push_front(call);
        &self.tool_calls[0]
    }

    fn decide(&mut self, params: Json<'_>) -> Value {
        let [call, options] = params.fields(["toolCall", "options"]);
        let (request, access) = (self.request, self.access);
        let call = self.tool_call(call);
        let (title, is_allowed) =
            (call.title.clone(), call.is_allowed(access, request.supervisor().dir()));
        let choice = permissions::choose(options, call, is_allowed);
        let choice = choice.filter(|_| self.cancelled_at.is_none());
        if self.cancelled_at.is_none() && !(is_allowed && choice.is_some()) {
            request.emit(AgentEvent::Notice(format!("Denied: {title}")));
            self.refused = Some(title);
        }
        match choice {
            Some(option) => json!({ "outcome": "selected", "optionId": option }),
            None => json!({ "outcome": "cancelled" }),
        }
    }

    fn reason_for_cancelling(&mut self) -> AgentError {
        match self.retrying.take() {
            Some((_, error)) => error,
            None => AgentError::new(ErrorKind::Interrupted, "the turn was cancelled"),
        }
    }

    /// Some agents end the turn at a refusal, without a word.
    fn into_reply(self) -> Result<Reply, AgentError> {
        let message = self.message.into_string();
        let has_answered = self.has_worked || self.usage != Usage::default();
        if let Some(error) = error_as_text(&message).filter(|_| !has_answered) {
            return Err(error);
        }
        match self.refused {
            Some(call) if message.trim().is_empty() => {
                let why = format!("it stopped when it was refused `{call}`; give it more access");
                Err(AgentError::new(ErrorKind::Denied, why))
            }
            _ => Ok(Reply::new(message)),
        }
    }
}

/// Some agents give a failed request as their message, and end the turn as if all were well.
fn error_as_text(message: &str) -> Option<AgentError> {
    // A tag, such as a verdict, is a model's.
    if message.len() > LONGEST_ERROR || message.contains("</") {
        return None;
    }
    let lower = message.to_lowercase();
    let words: Vec<&str> =
        lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let status = words.windows(2).find_map(|pair| match pair {
        ["status" | "http" | "code" | "error", number] => number.parse::<u16>().ok(),
        _ => None,
    });
    Some(provider_error(status, message.trim())).filter(|error| error.kind != ErrorKind::Unknown)
}
