//! Reading `codex exec --json`.

use std::time::Duration;

use ralph_core::agent::harness::{Ending, Events, Json, Parser};
use ralph_core::agent::{AgentError, AgentEvent, ErrorKind, Reply};
use ralph_core::run::Tokens;

use crate::errors;
use crate::usage::{self, Spending};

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
    spending: Spending,
    /// How the turn ended, and what it has used.
    turn: Option<Result<Tokens, AgentError>>,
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
            "turn.completed" => self.turn = Some(Ok(usage::of_turn(usage))),
            "turn.failed" => {
                let message = error.get("message").text();
                self.turn = Some(Err(errors::classify(&message, self.zone.as_deref())));
            }
            _ => {}
        }
    }

    fn stderr(&mut self, line: &str, events: &mut Events<'_>) {
        if let Some(fields) = usage::log_fields(line) {
            self.spending.read_log(fields, events);
        }
    }

    fn is_routine(&self, line: &str) -> bool {
        usage::log_fields(line).is_some()
    }

    fn finish(self, ending: &Ending, events: &mut Events<'_>) -> Result<Reply, AgentError> {
        self.spending.finish(self.turn.clone().and_then(Result::ok), events);
        match self.turn {
            Some(turn) => turn.map(|_| Reply::new(self.answer)),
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
        self.spending.has_spawned |= completed
            && tool.text() == "spawn_agent"
            && !item.get("receiver_thread_ids").items().is_empty();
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

/// The script of `/bin/bash -lc 'script'`.
fn script(command: &str) -> &str {
    let script = command.split_once(" -lc ").map_or(command, |(_, script)| script);
    let unquoted = |quote| script.strip_prefix(quote)?.strip_suffix(quote);
    unquoted('\'').or_else(|| unquoted('"')).unwrap_or(script)
}
