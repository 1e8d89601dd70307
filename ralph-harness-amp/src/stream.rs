//! Reading `amp --execute --stream-json`.

use ralph_core::agent::harness::{Ending, Events, Json, Parser};
use ralph_core::agent::{AgentError, AgentEvent, ErrorKind, Reply};
use ralph_core::run::{Cost, Tokens, Usage};

use crate::errors;

/// The arguments that say most about a tool call, the best first.
const MAIN_ARGUMENTS: [&str; 7] =
    ["cmd", "command", "path", "pattern", "url", "query", "description"];

#[derive(Default)]
pub(crate) struct Stream {
    tokens: Tokens,
    result: Option<Result<Reply, AgentError>>,
}

impl Parser for Stream {
    fn stdout(&mut self, line: &str, events: &mut Events<'_>) {
        // It then waits for a code that nobody is there to paste.
        if line.starts_with("No API key found") {
            let error = errors::classify(line);
            self.result = Some(Err(error.clone()));
            return events.give_up(error);
        }
        let line = Json::new(line);
        let [kind, message, parent] = line.fields(["type", "message", "parent_tool_use_id"]);
        match &*kind.text() {
            // The prompt comes back as a `user` event, so its text is never read.
            "system" | "user" => events.emit(AgentEvent::Activity),
            "assistant" => self.message(message, parent.exists(), events),
            "result" => self.result(line),
            _ => {}
        }
    }

    fn finish(self, ending: &Ending, events: &mut Events<'_>) -> Result<Reply, AgentError> {
        self.report(events);
        self.result.unwrap_or_else(|| Err(errors::without_result(ending)))
    }
}

impl Stream {
    fn message(&mut self, message: Json<'_>, of_subagent: bool, events: &mut Events<'_>) {
        let [content, usage, reason] = message.fields(["content", "usage", "stop_reason"]);
        for block in content.items() {
            let [kind, text, thinking, name, input] =
                block.fields(["type", "text", "thinking", "name", "input"]);
            match &*kind.text() {
                "text" if !of_subagent => events.emit(AgentEvent::Text(text.text().into())),
                "thinking" if !of_subagent => {
                    events.emit(AgentEvent::Reasoning(thinking.text().into()))
                }
                "tool_use" => {
                    let main = input.fields(MAIN_ARGUMENTS).into_iter().find(|arg| arg.exists());
                    events.tool(&name.text(), &main.unwrap_or_default().text());
                }
                _ => events.emit(AgentEvent::Activity),
            }
        }
        let tokens = tokens(usage);
        self.tokens = self.tokens + tokens;
        // A cap must not cut off a call that has finished.
        if of_subagent || reason.text() != "end_turn" {
            self.report(events);
            if !of_subagent && usage.exists() {
                events.emit(AgentEvent::Context(tokens.all_input()));
            }
        }
    }

    fn result(&mut self, line: Json<'_>) {
        let [subtype, failed, result, error, usage] =
            line.fields(["subtype", "is_error", "result", "error", "usage"]);
        if tokens(usage).total() > self.tokens.total() {
            self.tokens = tokens(usage);
        }
        self.result = Some(match &*subtype.text() {
            "success" if !failed.is_true() => Ok(Reply::new(result.text())),
            "error_max_turns" => Err(AgentError::new(ErrorKind::TurnCap, error.text())),
            _ => Err(errors::classify(&error.text())),
        });
    }

    fn report(&self, events: &mut Events<'_>) {
        if self.tokens.total() > 0 {
            events.emit(AgentEvent::Usage(Usage::new(self.tokens, Cost::Unknown).so_far()));
        }
    }
}

fn tokens(usage: Json<'_>) -> Tokens {
    let names =
        ["input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
    let [input, output, read, written] = usage.fields(names).map(Json::count);
    Tokens::new(input, output).with_cache(read, written)
}
