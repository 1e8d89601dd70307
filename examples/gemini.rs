//! A whole harness for another CLI: Gemini's, as of version 0.72.0. To just use Gemini, take
//! `Acp::gemini()` from `ralph-harness-acp`.
//!
//! `cargo run --example gemini` replays a scripted stream. With a model as its argument, it has the
//! real `gemini` say hello, read-only, which uses your account.

use std::time::Duration;

use ralph_core::agent::harness::{Ending, Events, Harness, Json, Options, Parser};
use ralph_core::agent::{AgentError, AgentEvent, AgentInfo, AgentRequest, ErrorKind, Reply};
use ralph_core::prelude::*;
use ralph_core::process::{Command, Supervisor};
use ralph_core::run::{Cost, Tokens, Usage};
use ralph_core::testing::RecordedCli;

/// The `gemini` CLI. Notes that the model keeps in its `MEMORY.md` reach later iterations.
#[derive(Debug, Clone, Default)]
pub struct Gemini {
    options: Options,
}

// The `Agent` impl, `new`, and the setters that every harness has: `model`, `access`, `prices`...
ralph_core::harness_agent!(Gemini);

impl Harness for Gemini {
    const NAME: &'static str = "gemini";
    const INSTALL: &'static str = "npm install -g @google/gemini-cli";

    fn check(&self, _: &Supervisor) -> Result<AgentInfo, AgentError> {
        Ok(AgentInfo::new().without_cost().without_context())
    }

    fn command(&self, command: Command, request: &AgentRequest) -> Command {
        let approval: &[&str] = match self.options.access_for(request) {
            Access::Full => &["yolo"],
            Access::Workspace => &["auto_edit", "--allowed-tools", "run_shell_command"],
            // With no one to ask, this mode offers neither a shell nor edits.
            _ => &["default"],
        };
        let home = self.options.var(request.supervisor(), "HOME").unwrap_or_default();
        command
            .args(["--output-format", "stream-json", "--skip-trust", "--approval-mode"])
            .args(approval)
            .option("-m", self.options.model.as_ref())
            .pass_env(["GEMINI_*", "GOOGLE_*"])
            .reads(format!("{home}/.gemini/settings.json"))
            .login_file(format!("{home}/.gemini/oauth_creds.json"))
    }

    fn parser(&self, _: &AgentRequest) -> impl Parser {
        Stream::default()
    }
}

#[derive(Default)]
struct Stream {
    /// The model's text since its last tool call. It comes in pieces, which can split a promise.
    answer: String,
    /// Success, or the CLI's words for its failure.
    result: Option<Result<(), String>>,
}

impl Parser for Stream {
    fn stdout(&mut self, line: &str, events: &mut Events<'_>) {
        let line = Json::new(line);
        let [kind, role, content] = line.fields(["type", "role", "content"]).map(Json::text);
        match &*kind {
            "init" => events.emit(AgentEvent::Model(line.get("model").text().into())),
            // The prompt is echoed too, with the role `user`.
            "message" if role == "assistant" => {
                self.answer += &content;
                events.emit(AgentEvent::Text(content.into()));
            }
            "tool_use" => {
                let [name, parameters] = line.fields(["tool_name", "parameters"]);
                events.tool(&name.text(), &parameters.get("command").text());
            }
            "tool_result" => {
                self.answer.clear();
                events.emit(AgentEvent::Activity);
            }
            "result" => {
                let [status, error, stats] = line.fields(["status", "error", "stats"]);
                let [total, input, cached] =
                    stats.fields(["total_tokens", "input_tokens", "cached"]).map(Json::count);
                // The input includes what was cached, and only the total includes thoughts.
                let tokens = Tokens::new(input.saturating_sub(cached), total.saturating_sub(input));
                let usage = Usage::new(tokens.with_cache(cached, 0), Cost::Unknown);
                events.emit(AgentEvent::Usage(usage));
                let failure = || Err(error.get("message").text().into());
                self.result = Some(if status.text() == "success" { Ok(()) } else { failure() });
            }
            _ => {}
        }
    }

    /// The CLI retries for four minutes, and says so only here. The loop waits better.
    fn stderr(&mut self, line: &str, events: &mut Events<'_>) {
        let retry = line.strip_prefix("Attempt ").and_then(|rest| rest.split_once("with status "));
        let status = retry.and_then(|(_, rest)| rest.get(..3)?.parse().ok());
        if let Some(kind) = status.and_then(ErrorKind::from_http_status) {
            events.give_up_after(Duration::from_secs(10), AgentError::new(kind, line));
        }
    }

    fn finish(self, ending: &Ending, _: &mut Events<'_>) -> Result<Reply, AgentError> {
        let kind = match ending.exit.code() {
            Some(1) if ending.stderr.contains("ModelNotFoundError") => {
                Some(ErrorKind::UnknownModel)
            }
            Some(41) => Some(ErrorKind::Auth),
            Some(42 | 55) => Some(ErrorKind::Config),
            Some(53) => Some(ErrorKind::TurnCap),
            // After a failed request, the exit code is its HTTP status modulo 256.
            Some(code @ 144..) if self.result.is_some() => {
                ErrorKind::from_http_status(code as u16 + 256)
            }
            _ => None,
        };
        match (self.result, kind) {
            (Some(Ok(())), _) => Ok(Reply::new(self.answer)),
            (Some(Err(said)), _) => Err(AgentError::new(kind.unwrap_or(ErrorKind::Unknown), said)),
            (None, Some(kind)) => Err(AgentError::new(kind, &ending.stderr)),
            (None, None) => Err(ending.unexplained()),
        }
    }
}

const SCRIPTED: &str = r#"
{"type":"message","role":"assistant","content":"Hello.\n<promise>DO","delta":true}
{"type":"message","role":"assistant","content":"NE</promise>","delta":true}
{"type":"result","status":"success","stats":{"total_tokens":30,"input_tokens":20,"cached":0}}
"#;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let (scripted, dir) = (RecordedCli::new(SCRIPTED), tempfile::tempdir()?);
    let gemini = match std::env::args().nth(1) {
        Some(model) => Gemini::new().model(model),
        None => Gemini::new().program(scripted.program()),
    };
    let prompt =
        Prompt::text("Say hello. Then write <promise>DONE</promise> on a line of its own.");
    let builder = Loop::builder(gemini.access(Access::ReadOnly), prompt, dir.path());
    let builder = builder.until(Promise::new("DONE")).stop_when(MaxIterations::new(1));
    let outcome = builder.start().await?.run().await?;
    println!("{outcome}");
    if outcome.is_completed() { Ok(()) } else { Err("the run did not complete".into()) }
}
