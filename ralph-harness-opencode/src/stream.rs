//! Reading `opencode run --format json`, which has no event for the start, the end or a retry.

use std::path::PathBuf;
use std::time::Duration;

use ralph_core::agent::harness::{Ending, Events, Json, Parser};
use ralph_core::agent::{AgentError, AgentEvent, ErrorKind, Reply};
use ralph_core::process::Command;
use ralph_core::run::{Cost, Money, Tokens, Usage};

use crate::errors;
use crate::subagents::{Spent, Subagents};

/// How long the CLI may retry unheard. It obeys any `Retry-After`, and the loop waits better.
const PATIENCE: Duration = Duration::from_secs(20);

/// After a reply without a finish reason the CLI asks again at once, and without end.
const MOST_UNFINISHED: u32 = 5;

/// The most of a final message that is kept.
const LONGEST_ANSWER: usize = 8 << 20;

/// The arguments that say most about a tool call, the best first.
const MAIN_ARGUMENTS: [&str; 6] = ["command", "filePath", "pattern", "url", "query", "description"];

#[derive(Default)]
pub(crate) struct Stream {
    /// The text of the step in progress, or of the last one.
    answer: String,
    /// Why the last step ended, unless another has started.
    reason: Option<String>,
    unfinished: u32,
    /// The tool that the last step was refused.
    rejected: Option<String>,
    /// An error that no step has followed.
    error: Option<AgentError>,
    /// What the log says of a failure that no step has followed.
    logged: Option<AgentError>,
    spent: Option<Spent>,
    /// The context size of a `stop` step that has not been reported yet.
    held: Option<u64>,
    subagents: Subagents,
}

impl Parser for Stream {
    fn stdout(&mut self, line: &str, events: &mut Events<'_>) {
        let [kind, part, error] = Json::new(line).fields(["type", "part", "error"]);
        match &*kind.text() {
            "step_start" => {
                if let Some(context) = self.held.take() {
                    self.report(context, events);
                }
                self.answer.clear();
                (self.reason, self.rejected, self.error, self.logged) = (None, None, None, None);
                events.emit(AgentEvent::Activity);
            }
            "text" => self.text(part, events),
            "reasoning" => events.emit(AgentEvent::Reasoning(part.get("text").text().into())),
            "tool_use" => self.tool(part, events),
            "step_finish" => self.step_finish(part, events),
            // Not always the end: after an overflow the CLI compacts and goes on.
            "error" => self.error = Some(errors::from_event(error)),
            _ => {}
        }
    }

    fn stderr(&mut self, line: &str, events: &mut Events<'_>) {
        if self.is_routine(line)
            && line.contains(" message=stream ")
            && line.ends_with(" mode=subagent")
        {
            let session = line.split(' ').find_map(|field| field.strip_prefix("session.id="));
            self.subagents.saw(session.unwrap_or_default());
            return events.emit(AgentEvent::Activity);
        }
        let Some(error) = errors::from_log(line) else { return };
        events.emit(AgentEvent::Notice(format!("A request failed: {:.300}", error.message)));
        if error.kind.is_refusal() || error.kind == ErrorKind::Billing {
            events.give_up_after(PATIENCE, error.clone());
        }
        self.logged = Some(error);
    }

    fn is_routine(&self, line: &str) -> bool {
        line.starts_with("timestamp=") && line.split(' ').nth(1) != Some("level=ERROR")
    }

    fn query(&mut self, program: &Command) -> Option<Command> {
        self.subagents.query(program)
    }

    fn answer(&mut self, stdout: &str, events: &mut Events<'_>) {
        self.subagents.answer(stdout);
        // After what looks like the last step, the total waits for the end.
        if let Some(usage) = self.usage().filter(|_| self.held.is_none()) {
            events.emit(AgentEvent::Usage(usage.so_far()));
        }
    }

    fn finish(self, ending: &Ending, events: &mut Events<'_>) -> Result<Reply, AgentError> {
        let stopped = self.reason.as_deref() == Some("stop") && self.error.is_none();
        if !self.subagents.are_counted() {
            let why = "OpenCode did not tell all that its subagents have spent, so its total is a lower bound.";
            events.emit(AgentEvent::Notice(why.into()));
        }
        if let Some(usage) = self.usage() {
            let cut = self.reason.is_none() || ending.exit.interrupted();
            events.emit(AgentEvent::Usage(if cut { usage.so_far() } else { usage }));
        }
        // Exit code 1 follows an overflow even when the work was then finished.
        if stopped && matches!(ending.exit.code(), Some(0 | 1)) && !ending.exit.interrupted() {
            return Ok(Reply::new(self.answer));
        }
        Err(match (self.error, self.logged, self.rejected) {
            (Some(error), Some(logged), _)
                if error.kind == ErrorKind::Unknown && logged.kind.is_permanent() =>
            {
                logged
            }
            (Some(error), ..) | (None, Some(error), _) => error,
            (.., Some(tool)) => errors::explain(ErrorKind::Denied, &tool),
            _ if self.reason.as_deref() == Some("length") => {
                AgentError::new(ErrorKind::TurnCap, "the reply reached the model's output limit")
            }
            _ => errors::without_event(ending),
        })
    }
}

impl Stream {
    pub(crate) fn new(database: Option<PathBuf>) -> Self {
        Self { subagents: Subagents::new(database), ..Self::default() }
    }

    fn text(&mut self, part: Json<'_>, events: &mut Events<'_>) {
        let [text, synthetic, metadata] = part.fields(["text", "synthetic", "metadata"]);
        if metadata.get("compaction_continue").is_true() {
            // The step before was the summary, which ends in `stop` and may quote the promise.
            self.reason = None;
            events.emit(AgentEvent::Compacted);
        } else if !synthetic.is_true() {
            let text = text.text();
            if self.answer.len() > LONGEST_ANSWER {
                self.answer.clear();
            }
            self.answer.extend([if self.answer.is_empty() { "" } else { "\n" }, &text]);
            events.emit(AgentEvent::Text(text.into()));
        }
    }

    fn tool(&mut self, part: Json<'_>, events: &mut Events<'_>) {
        let [tool, state] = part.fields(["tool", "state"]);
        let (tool, [input, error]) = (tool.text(), state.fields(["input", "error"]));
        let main = input.fields(MAIN_ARGUMENTS).into_iter().find(|arg| arg.exists());
        let main = main.unwrap_or_default().text();
        events.tool(&tool, &main);
        let session = state.get("metadata").get("sessionId");
        // A task that was refused has no session, and has spent nothing.
        if tool == "task" && (session.exists() || !error.exists()) {
            self.subagents.saw(&session.text());
        } else if tool == "task" {
            self.subagents.refresh();
        }
        if error.text().starts_with("The user rejected permission") {
            let call = self.rejected.insert(format!("{tool} {main:.200}"));
            events.emit(AgentEvent::Notice(format!("Denied: {call}")));
        }
    }

    fn step_finish(&mut self, part: Json<'_>, events: &mut Events<'_>) {
        let [reason, cost, tokens] = part.fields(["reason", "cost", "tokens"]);
        let [input, output, reasoning, cache] =
            tokens.fields(["input", "output", "reasoning", "cache"]);
        let [read, written] = cache.fields(["read", "write"]).map(Json::count);
        let output = output.count().saturating_add(reasoning.count());
        let tokens = Tokens::new(input.count(), output).with_cache(read, written);
        let spent = self.spent.get_or_insert_default();
        spent.tokens = spent.tokens + tokens;
        spent.dollars += cost.number().unwrap_or_default().max(0.0);

        let reason = reason.text();
        self.unfinished = if reason == "unknown" { self.unfinished.saturating_add(1) } else { 0 };
        if self.unfinished >= MOST_UNFINISHED {
            let why = "the model's server keeps ending its replies without a finish reason";
            events.give_up(self.error.insert(AgentError::new(ErrorKind::Unknown, why)).clone());
        }
        // This is most likely the last step, and a cap must not cut off a call that has finished.
        if reason == "stop" {
            self.held = Some(tokens.all_input());
        } else {
            self.report(tokens.all_input(), events);
        }
        self.reason = Some(reason.into());
    }

    fn report(&self, context: u64, events: &mut Events<'_>) {
        events.emit(AgentEvent::Usage(self.usage().unwrap_or_default().so_far()));
        events.emit(AgentEvent::Context(context));
    }

    /// Zeros are no figures: they stand for a server without usage, or a model without prices.
    fn usage(&self) -> Option<Usage> {
        let theirs = self.subagents.spent;
        let own = self.spent.or((theirs.tokens.total() > 0).then(Spent::default))?;
        let (tokens, dollars) = (own.tokens + theirs.tokens, own.dollars + theirs.dollars);
        let cost = if dollars > 0.0 { Cost::Exact(Money::usd(dollars)) } else { Cost::Unknown };
        let usage = Usage::new((tokens.total() > 0).then_some(tokens), cost);
        Some(if self.subagents.are_counted() { usage } else { usage.so_far() })
    }
}
