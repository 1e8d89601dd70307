//! What Codex has used. Its stream has one total, at the end of a turn that succeeds and without subagents. Its log
//! has a line after each response of every thread.

use std::collections::BTreeMap;

use ralph_core::agent::AgentEvent;
use ralph_core::agent::harness::{Events, Json};
use ralph_core::run::{Cost, Tokens, Usage};

/// The value of `RUST_LOG` that turns those lines on. This target holds no prompt and no tool output.
pub(crate) const LOG_FILTER: &str = "error,codex_otel.trace_safe=info";

const MOST_THREADS: usize = 4096;

#[derive(Default)]
pub(crate) struct Spending {
    /// The first thread in the log is the agent's own, and the others are its subagents.
    own_id: Option<String>,
    threads: BTreeMap<String, Thread>,
    logged: Tokens,
    /// The context size of a response that has not been reported yet.
    held: Option<u64>,
    /// Whether the stream has told of a subagent.
    pub has_spawned: bool,
}

#[derive(Default)]
struct Thread {
    tokens: Tokens,
    /// Whether a tool was called since the last response.
    has_called_tool: bool,
    /// Whether its last response called no tool, so that no other is on its way.
    is_finished: bool,
}

/// The fields of a line of this log.
pub(crate) fn log_fields(line: &str) -> Option<&str> {
    let (head, fields) = line.split_once("codex_otel.trace_safe: ")?;
    head.contains(" INFO ").then_some(fields)
}

fn field<'a>(fields: &'a str, name: &str) -> Option<&'a str> {
    let value = |field: &'a str| field.strip_prefix(name)?.strip_prefix('=');
    Some(fields.split(' ').find_map(value)?.trim_matches('"'))
}

impl Spending {
    pub fn read_log(&mut self, fields: &str, events: &mut Events<'_>) {
        let (Some(name), Some(id)) =
            (field(fields, "event.name"), field(fields, "conversation.id"))
        else {
            return;
        };
        let id = format!("{id:.64}");
        let is_own = *self.own_id.get_or_insert_with(|| id.clone()) == id;
        let id = if self.threads.len() < MOST_THREADS || is_own { id } else { String::new() };
        let thread = self.threads.entry(id).or_default();
        let count = |name: &str| field(fields, name)?.parse::<u64>().ok();

        if let (Some("response.completed"), Some(input)) =
            (field(fields, "event.kind"), count("input_token_count"))
        {
            let others = ["output_token_count", "cached_token_count", "cache_write_token_count"];
            let [output, read, written] = others.map(|name| count(name).unwrap_or(0));
            let tokens = tokens([input, output, read, written]);
            thread.tokens = thread.tokens + tokens;
            thread.is_finished = !std::mem::take(&mut thread.has_called_tool);
            self.logged = self.logged + tokens;
            // This is most likely the last response, and a cap must not cut off a call that has finished.
            let is_last = is_own && thread.is_finished;
            self.held = is_own.then_some(input).or(self.held);
            if !is_last {
                self.report(events);
            }
        } else if name == "codex.tool_call_received" || name.ends_with("_request") {
            thread.has_called_tool = name == "codex.tool_call_received";
            thread.is_finished = false;
            if self.held.is_some() {
                self.report(events);
            }
        }
    }

    fn report(&mut self, events: &mut Events<'_>) {
        events.emit(AgentEvent::Usage(known(self.logged).so_far()));
        events.emit(self.held.take().map_or(AgentEvent::Activity, AgentEvent::Context));
    }

    /// `of_turn` is the stream's total, if the turn has succeeded.
    pub fn finish(self, of_turn: Option<Tokens>, events: &mut Events<'_>) {
        let Some(of_turn) = of_turn else {
            if self.logged.total() > 0 {
                events.emit(AgentEvent::Usage(known(self.logged).so_far()));
            }
            return;
        };
        let (mut own, mut of_subagents, mut subagents) = (Tokens::default(), Tokens::default(), 0);
        let mut are_finished = true;
        for (id, thread) in &self.threads {
            if Some(id) == self.own_id.as_ref() {
                own = thread.tokens;
            } else {
                (of_subagents, subagents) = (of_subagents + thread.tokens, subagents + 1);
                are_finished &= thread.is_finished;
            }
        }
        // The log may have more than the stream, such as the response that compacts the context.
        let has_gap = own.total() < of_turn.total() || (self.has_spawned && subagents == 0);
        if has_gap {
            events.emit(AgentEvent::Notice(
                "Codex did not log the usage of each response, as after an upgrade. So its total is a lower \
                 bound, and a cap can be passed by a whole iteration."
                    .into(),
            ));
        }
        let own = if own.total() < of_turn.total() { of_turn } else { own };
        let usage = known(own + of_subagents);
        events.emit(AgentEvent::Usage(if has_gap || !are_finished {
            usage.so_far()
        } else {
            usage
        }));
    }
}

/// The `usage` of `turn.completed`.
pub(crate) fn of_turn(usage: Json<'_>) -> Tokens {
    let names =
        ["input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens"];
    tokens(usage.fields(names).map(Json::count))
}

/// Codex counts cached tokens in its input.
fn tokens([input, output, read, written]: [u64; 4]) -> Tokens {
    let uncached = input.saturating_sub(read).saturating_sub(written);
    Tokens::new(uncached, output).with_cache(read, written)
}

/// All zeros mean that the server gave no usage.
fn known(tokens: Tokens) -> Usage {
    Usage::new((tokens.total() > 0).then_some(tokens), Cost::Unknown)
}
