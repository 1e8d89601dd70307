//! Reading `codex exec --json`.

use std::time::Duration;

use ralph_core::agent::harness::{Ending, Events, Json, Parser};
use ralph_core::agent::{AgentError, AgentEvent, ErrorKind, Reply};
use ralph_core::run::{Cost, Tokens, Usage};

use crate::errors;

/// How long the CLI may retry unheard. It obeys any `Retry-After`, and the loop waits better.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(crate) struct Stream {
    /// The CLI's `TZ`, in which it spells reset times.
    zone: Option<String>,
    /// The last message, unless it was only a remark on the way.
    answer: String,
    /// The failure that is being retried.
    retrying: Option<AgentError>,
    used_subagent: bool,
    /// How the turn ended.
    turn: Option<Result<(), AgentError>>,
}

impl Parser for Stream {
    fn stdout(&mut self, line: &str, events: &mut Events<'_>) {
        let [kind, item, message, usage, error] =
            Json::new(line).fields(["type", "item", "message", "usage", "error"]);
        match &*kind.text() {
            "turn.started" | "item.updated" => events.emit(AgentEvent::Activity),
            "item.started" => self.item(item, false, events),
            "item.completed" => self.item(item, true, events),
            // Not the end: retries are told this way too.
            "error" => self.retry(&message.text(), events),
            "turn.completed" => {
                self.turn = Some(Ok(()));
                let usage = Usage::new(tokens(usage), Cost::Unknown);
                // What a subagent uses is in no event.
                let usage = if self.used_subagent { usage.so_far() } else { usage };
                events.emit(AgentEvent::Usage(usage));
            }
            "turn.failed" => {
                let message = error.get("message").text();
                self.turn = Some(Err(errors::classify(&message, self.zone.as_deref())));
            }
            _ => {}
        }
    }

    fn finish(self, ending: &Ending, _: &mut Events<'_>) -> Result<Reply, AgentError> {
        match self.turn {
            Some(turn) => turn.map(|()| Reply::new(self.answer)),
            None => Err(self.retrying.unwrap_or_else(|| errors::without_turn(ending))),
        }
    }
}

impl Stream {
    pub(crate) fn new(zone: Option<String>) -> Self {
        Self { zone, ..Self::default() }
    }

    fn item(&mut self, item: Json<'_>, completed: bool, events: &mut Events<'_>) {
        let [kind, text, phase, message, command, changes, query, tool] = item
            .fields(["type", "text", "phase", "message", "command", "changes", "query", "tool"]);
        let kind = kind.text();
        if kind == "error" {
            return events.emit(AgentEvent::Notice(format!("{:.300}", message.text())));
        }
        self.retrying = None;
        self.used_subagent |= kind == "collab_tool_call";
        match (&*kind, completed) {
            ("agent_message", true) => {
                let text = text.text().into_owned();
                self.answer =
                    if phase.text() == "commentary" { String::new() } else { text.clone() };
                events.emit(AgentEvent::Text(text));
            }
            ("reasoning", true) => events.emit(AgentEvent::Reasoning(text.text().into())),
            ("command_execution", false) => self.tool("shell", script(&command.text()), events),
            ("file_change", false) => {
                let paths = changes.items().into_iter().map(|change| change.get("path").text());
                self.tool("edit", &paths.collect::<Vec<_>>().join(" "), events);
            }
            ("web_search", false) => self.tool("search", &query.text(), events),
            ("mcp_tool_call" | "collab_tool_call", false) => self.tool(&tool.text(), "", events),
            _ => events.emit(AgentEvent::Activity),
        }
    }

    /// A message with work after it was not the final one, whatever its phase.
    fn tool(&mut self, name: &str, argument: &str, events: &mut Events<'_>) {
        self.answer.clear();
        events.tool(name, argument);
    }

    fn retry(&mut self, message: &str, events: &mut Events<'_>) {
        events.emit(AgentEvent::Notice(format!("{message:.300}")));
        let cause = message.strip_prefix("Reconnecting...").and_then(|rest| rest.split_once('('));
        let Some((count, cause)) = cause else { return };
        // Proxies refuse WebSockets, and the CLI then falls back to HTTPS.
        if cause.contains("url: ws://") || cause.contains("url: wss://") {
            return;
        }
        let error =
            errors::classify(cause.strip_suffix(')').unwrap_or(cause), self.zone.as_deref());
        if error.kind == ErrorKind::Auth {
            events.give_up(error.clone());
        } else if error.kind == ErrorKind::RateLimit || count.contains("waiting for network") {
            events.give_up_after(PATIENCE, error.clone());
        }
        self.retrying = Some(error);
    }
}

/// Codex counts cached tokens in its input. All zeros mean that the server gave no usage.
fn tokens(usage: Json<'_>) -> Option<Tokens> {
    let names =
        ["input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens"];
    let [input, output, read, written] = usage.fields(names).map(Json::count);
    let uncached = input.saturating_sub(read).saturating_sub(written);
    Some(Tokens::new(uncached, output).with_cache(read, written)).filter(|all| all.total() > 0)
}

/// The script of `/bin/bash -lc 'script'`.
fn script(command: &str) -> &str {
    let script = command.split_once(" -lc ").map_or(command, |(_, script)| script);
    let unquoted = |quote| script.strip_prefix(quote)?.strip_suffix(quote);
    unquoted('\'').or_else(|| unquoted('"')).unwrap_or(script)
}
