//! Reading `--output-format stream-json`.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use ralph_core::agent::harness::{Ending, Events, Json, Parser};
use ralph_core::agent::{AgentError, AgentEvent, ErrorKind, Reply};
use ralph_core::run::{Cost, Money, Tokens, Usage};

use crate::errors::{self, Circumstances};

/// A longer wait for a retry is left to the loop, which shows it and can fall back.
const PATIENCE: Duration = Duration::from_secs(20);

/// How many messages, the subagents' included, can have their blocks interleaved.
const INTERLEAVED: usize = 64;

/// The arguments that say most about a tool call, the best first.
const MAIN_ARGUMENTS: [&str; 6] =
    ["command", "file_path", "pattern", "url", "query", "description"];

#[derive(Default)]
pub(crate) struct Stream {
    call: Circumstances,
    model: String,
    /// Whether the credential is one that the CLI cannot renew.
    fixed_key: bool,
    /// Whether the CLI has said that it uses no API key.
    has_no_key: bool,
    /// The latest messages whose usage is in `tokens`. Each of a message's blocks repeats it.
    counted: VecDeque<String>,
    tokens: Tokens,
    cost: Cost,
    /// Whether a response was cut off, so that the totals may lack what it cost.
    cut_off: bool,
    /// What the last `result` said, unless the model has gone on since.
    result: Option<Result<Reply, AgentError>>,
}

impl Parser for Stream {
    fn stdout(&mut self, line: &str, events: &mut Events<'_>) {
        // Tool results are most of the stream, and all that they tell is that the agent is alive.
        if line.starts_with(r#"{"type":"user","#) {
            return events.emit(AgentEvent::Activity);
        }
        let line = Json::new(line);
        let [kind, subtype, message, parent, error] =
            line.fields(["type", "subtype", "message", "parent_tool_use_id", "error"]);
        match (&*kind.text(), &*subtype.text()) {
            ("assistant", _) if error.exists() => self.call.api_error = error.text().into(),
            ("assistant", _) => self.message(message, parent.exists(), events),
            ("user" | "stream_event", _) | ("system", "thinking_tokens" | "status") => {
                events.emit(AgentEvent::Activity);
            }
            ("system", "init") => self.init(line, events),
            ("system", "api_retry") => self.retry(line, events),
            ("system", "compact_boundary") => events.emit(AgentEvent::Compacted),
            ("system", "permission_denied") => {
                events.emit(AgentEvent::Notice(format!("Denied: {:.300}", message.text())));
            }
            ("system", "model_fallback") => {
                self.model = line.get("fallback_model").text().into();
                events.emit(AgentEvent::Notice(format!("Claude fell back to {}.", self.model)));
                events.emit(AgentEvent::Model(self.model.clone()));
            }
            ("rate_limit_event", _) => self.limit(line.get("rate_limit_info"), events),
            ("result", _) => self.result(line, events),
            // Heartbeats among them: they go on while a command hangs.
            _ => {}
        }
    }

    fn finish(self, ending: &Ending, events: &mut Events<'_>) -> Result<Reply, AgentError> {
        let usage = self.usage();
        let Some(result) = self.result else { return Err(errors::without_result(ending)) };
        events.emit(AgentEvent::Usage(if self.cut_off { usage.so_far() } else { usage }));
        result
    }
}

impl Stream {
    pub(crate) fn new(call: Circumstances) -> Self {
        Self { call, ..Self::default() }
    }

    fn init(&mut self, line: Json<'_>, events: &mut Events<'_>) {
        let [model, key] = line.fields(["model", "apiKeySource"]).map(Json::text);
        self.fixed_key = key == "ANTHROPIC_API_KEY";
        self.call.has_login &= matches!(&*key, "none" | "");
        self.has_no_key = key == "none";
        if self.model != model {
            self.model = model.into();
            events.emit(AgentEvent::Model(self.model.clone()));
            let credential = if matches!(&*key, "none" | "") { "login" } else { &key };
            events.emit(AgentEvent::Credential(credential.into()));
        }
    }

    fn message(&mut self, message: Json<'_>, of_subagent: bool, events: &mut Events<'_>) {
        let [id, model, content, usage] = message.fields(["id", "model", "content", "usage"]);
        if model.text() == "<synthetic>" {
            return;
        }
        if !of_subagent {
            self.result = None;
            self.call.api_error.clear();
        }
        for block in content.items() {
            let [kind, text, thinking, name, input] =
                block.fields(["type", "text", "thinking", "name", "input"]);
            match &*kind.text() {
                "text" if !of_subagent => events.emit(AgentEvent::Text(text.text().into())),
                "thinking" if !of_subagent => {
                    events.emit(AgentEvent::Reasoning(thinking.text().into()));
                }
                "tool_use" => {
                    self.call.tool_calls += 1;
                    let main = input.fields(MAIN_ARGUMENTS).into_iter().find(|arg| arg.exists());
                    events.tool(&name.text(), &main.unwrap_or_default().text());
                }
                _ => events.emit(AgentEvent::Activity),
            }
        }
        let id = id.text();
        if !usage.exists() || self.counted.iter().any(|counted| *counted == id) {
            return;
        }
        self.counted.truncate(INTERLEAVED);
        self.counted.push_front(format!("{id:.200}"));
        // The output is counted as the response starts, so it is far too low until the result.
        let tokens = tokens(usage.fields([
            "input_tokens",
            "output_tokens",
            "cache_read_input_tokens",
            "cache_creation_input_tokens",
        ]));
        self.tokens = self.tokens + tokens;
        self.report_so_far(events);
        if !of_subagent {
            events.emit(AgentEvent::Context(tokens.all_input()));
        }
    }

    fn limit(&mut self, info: Json<'_>, events: &mut Events<'_>) {
        let [status, resets_at, overage] = info.fields(["status", "resetsAt", "isUsingOverage"]);
        let resets_at = errors::unix_time(resets_at.count());
        // `rejected` is no failure by itself: with overage on, the request is served.
        self.call.resets_at =
            resets_at.filter(|_| status.text() == "rejected" && !overage.is_true());
        self.call.is_subscription &= !overage.is_true();
        if let Some(until) = resets_at.filter(|_| overage.is_true()) {
            events.emit(AgentEvent::Overage(until));
        } else if status.text() == "allowed_warning" {
            events.emit(AgentEvent::Notice("The subscription is close to its limit.".into()));
        }
    }

    /// There can be several results. Their totals are cumulative, so each replaces the last.
    fn result(&mut self, line: Json<'_>, events: &mut Events<'_>) {
        let [cost, models, reason] =
            line.fields(["total_cost_usd", "modelUsage", "terminal_reason"]);
        let models = models.items();
        let names =
            ["inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"];
        let totals = models.iter().map(|model| tokens(model.fields(names)));
        self.tokens = totals.reduce(|sum, tokens| sum + tokens).unwrap_or(self.tokens);
        let guessed = models.iter().any(|model| model.get("costBasis").text() == "unknown");
        let cost = cost.number().filter(|_| !guessed).map(Money::usd);
        self.cost = cost.map_or(Cost::Unknown, Cost::Exact);
        self.cut_off = reason.text() == "aborted_streaming" && self.tokens.total() > 0;
        self.result = Some(errors::judge(line, &self.call));
        self.report_so_far(events);
    }

    fn retry(&self, line: Json<'_>, events: &mut Events<'_>) {
        let [error, status, delay] = line.fields(["error", "error_status", "retry_delay_ms"]);
        let (error, status) = (error.text(), status.count());
        let kind = errors::kind(&error, status).unwrap_or(ErrorKind::Outage);
        let what = if status == 0 { error.into() } else { format!("{error} (HTTP {status})") };
        let delay = Duration::from_millis(delay.count());
        events.emit(AgentEvent::Notice(format!("A request failed: {what}.")));
        if kind == ErrorKind::Auth && self.fixed_key {
            events.give_up(errors::explain(kind, &what));
        } else if status == 401 && self.call.has_login {
            // A login that has expired is refreshed for the retry.
            events.give_up_after(PATIENCE, errors::failed_refresh(&what));
        } else if kind == ErrorKind::Auth {
            events.give_up_after(PATIENCE, errors::explain(kind, &what));
        } else if kind.is_refusal() && delay > PATIENCE {
            events
                .give_up(errors::explain(kind, &what).until(SystemTime::now().checked_add(delay)));
        }
    }

    fn report_so_far(&self, events: &mut Events<'_>) {
        events.emit(AgentEvent::Usage(self.usage().so_far()));
    }

    fn usage(&self) -> Usage {
        let usage = Usage::new(self.tokens, self.cost);
        if self.call.is_subscription && self.has_no_key { usage.on_subscription() } else { usage }
    }
}

fn tokens(counts: [Json<'_>; 4]) -> Tokens {
    let [input, output, cache_read, cache_write] = counts.map(Json::count);
    Tokens::new(input, output).with_cache(cache_read, cache_write)
}
