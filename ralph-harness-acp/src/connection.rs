//! JSON-RPC with the agent's process, one message a line.

use std::collections::{BTreeMap, VecDeque};
use std::future;
use std::time::Duration;

use ralph_core::agent::harness::{Json, provider_error};
use ralph_core::agent::{AgentError, AgentRequest, ErrorKind};
use ralph_core::process::{Child, Command, Exit, Lines, Output, Supervisor};
use ralph_core::text::Excerpt;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

/// Some agents print a line of log on stdout. It is passed over if a message follows within this time.
const PATIENCE_AFTER_STRAY_TEXT: Duration = Duration::from_secs(15);
/// How long the process has to exit after its stdin, or its own stdout, was closed.
const TIME_TO_EXIT: Duration = Duration::from_millis(1500);
const LOGIN_REQUIRED: f64 = -32000.0;
const METHOD_NOT_FOUND: i32 = -32601;

/// What has come from the agent.
pub(crate) enum Incoming {
    /// The result of our last request, or the error that it was answered with.
    Response(Result<String, AgentError>),
    Request {
        id: Value,
        method: String,
        params: String,
    },
    Notification {
        method: String,
        params: String,
    },
    /// Nothing has come for a moment, so the caller can look at its deadlines.
    Nothing,
}

pub(crate) struct Connection<'a> {
    child: Child,
    /// The call that gets the transcript, and that may be cancelled. A preflight has none.
    call: Option<&'a AgentRequest>,
    lines: Lines,
    unread: VecDeque<String>,
    stderr: Excerpt,
    exit: Option<Exit>,
    /// The id and the method of our last request.
    pending: (u64, &'static str),
    /// The first line that was no message since the last that was, and when it came.
    stray_text: Option<(Instant, String)>,
    stdout_closed_at: Option<Instant>,
}

impl<'a> Connection<'a> {
    pub async fn start(
        supervisor: &Supervisor,
        command: Command,
        call: Option<&'a AgentRequest>,
    ) -> Result<Self, AgentError> {
        Ok(Self {
            child: supervisor.spawn(command).await?,
            call,
            lines: Lines::default(),
            unread: VecDeque::new(),
            stderr: Excerpt::new(1024, 2048),
            exit: None,
            pending: (0, ""),
            stray_text: None,
            stdout_closed_at: None,
        })
    }

    pub fn request(&mut self, method: &'static str, params: Value) -> Result<(), AgentError> {
        self.pending = (self.pending.0 + 1, method);
        self.send(json!({ "id": self.pending.0, "method": method, "params": params }))
    }

    pub fn notify(&mut self, method: &str, params: Value) -> Result<(), AgentError> {
        self.send(json!({ "method": method, "params": params }))
    }

    pub fn respond(&mut self, id: Value, result: Value) -> Result<(), AgentError> {
        self.send(json!({ "id": id, "result": result }))
    }

    /// Answers a request for something that we did not offer, such as a file or a terminal.
    pub fn decline(&mut self, id: Value) -> Result<(), AgentError> {
        let error = json!({ "code": METHOD_NOT_FOUND, "message": "Method not found" });
        self.send(json!({ "id": id, "error": error }))
    }

    fn send(&mut self, mut message: Value) -> Result<(), AgentError> {
        message["jsonrpc"] = "2.0".into();
        Ok(self.child.write(format!("{message}\n").as_bytes())?)
    }

    pub async fn is_cancelled(&self) -> bool {
        let Some(call) = self.call else { return false };
        tokio::select! {
            biased;
            () = call.cancelled() => true,
            () = future::ready(()) => false,
        }
    }

    /// An error means that the agent has broken the protocol, or is gone.
    pub async fn receive(&mut self) -> Result<Incoming, AgentError> {
        if self.unread.is_empty() && self.exit.is_none() {
            self.read_for_a_moment().await?;
        }
        match self.unread.pop_front() {
            Some(line) => self.parse(&line),
            None => self.check_for_breach().map(|()| Incoming::Nothing),
        }
    }

    async fn read_for_a_moment(&mut self) -> Result<(), AgentError> {
        let read = self.child.read(future::pending());
        let Ok(output) = timeout(Duration::from_millis(100), read).await else { return Ok(()) };
        let output = output?;
        if let (Some(call), Output::Stdout(bytes) | Output::Stderr(bytes)) = (self.call, &output) {
            call.log(bytes).await;
        }
        match output {
            Output::Stdout(bytes) => {
                self.lines.push(bytes, |line| self.unread.push_back(line.into()))
            }
            Output::Stderr(bytes) => self.stderr.push(bytes),
            Output::Exited(exit) => {
                self.lines.finish(|line| self.unread.push_back(line.into()));
                self.exit = Some(exit);
            }
        }
        if self.lines.has_skipped() {
            return Err(self.breach("sent a message of over 8 MiB"));
        }
        Ok(())
    }

    fn check_for_breach(&mut self) -> Result<(), AgentError> {
        if let Some(exit) = self.exit {
            return Err(self.breach(&format!("ended ({exit})")));
        }
        if self.child.has_closed_stdout()
            && self.stdout_closed_at.get_or_insert_with(Instant::now).elapsed() > TIME_TO_EXIT
        {
            return Err(self.breach("closed its stdout"));
        }
        self.check_stray_text()
    }

    fn check_stray_text(&self) -> Result<(), AgentError> {
        match &self.stray_text {
            Some((since, _)) if since.elapsed() > PATIENCE_AFTER_STRAY_TEXT => {
                Err(self.breach("sent something that is not JSON"))
            }
            _ => Ok(()),
        }
    }

    fn parse(&mut self, line: &str) -> Result<Incoming, AgentError> {
        if !line.trim_start().starts_with('{') {
            if self.stray_text.is_none() && !line.trim().is_empty() {
                self.stray_text = Some((Instant::now(), format!("{line:.200}")));
            }
            return self.check_stray_text().map(|()| Incoming::Nothing);
        }
        self.stray_text = None;
        let Ok(message) = serde_json::from_str::<BTreeMap<String, &RawValue>>(line) else {
            return Err(self.breach(&format!("sent malformed JSON ({line:.200})")));
        };
        let field = |name: &str| message.get(name).map_or("", |value| value.get());
        let id: Value = serde_json::from_str(field("id")).unwrap_or_default();
        let (method, params) =
            (Json::new(field("method")).text().into_owned(), field("params").into());
        // The agent numbers its own requests, so only `method` tells them from responses.
        if !method.is_empty() {
            return Ok(match id {
                Value::Null => Incoming::Notification { method, params },
                id => Incoming::Request { id, method, params },
            });
        }
        if Json::new(field("error")).exists() {
            return Ok(Incoming::Response(Err(classify(Json::new(field("error"))))));
        }
        if id != self.pending.0 || field("result").is_empty() {
            return Err(self.breach(&format!("sent a malformed response ({line:.200})")));
        }
        Ok(Incoming::Response(Ok(field("result").into())))
    }

    /// The error for an agent that did `what` in place of answering.
    pub fn breach(&self, what: &str) -> AgentError {
        let method = self.pending.1;
        let mut why = format!("the agent {what}, and did not answer `{method}`.");
        // A program that fails at the very first message would fail the same way every time.
        let mut kind = ErrorKind::Crash;
        if method == "initialize" {
            kind = ErrorKind::Config;
            why += " Check that its command starts it in ACP mode.";
        }
        if let Some((_, text)) = &self.stray_text {
            why += &format!("\nIt printed: {text}");
        }
        AgentError::new(kind, format!("{why}\n{}", self.stderr.clone().into_string()))
    }

    /// Closes the agent's stdin, which asks it to exit. One that does not is signalled.
    pub async fn close(mut self) {
        self.child.close_stdin();
        let mut patience = std::pin::pin!(sleep(TIME_TO_EXIT));
        while let Ok(Output::Stdout(bytes) | Output::Stderr(bytes)) =
            self.child.read(&mut patience).await
        {
            if let Some(call) = self.call {
                call.log(bytes).await;
            }
        }
    }
}

/// The protocol has a code for a missing login alone. Some agents use HTTP statuses as codes.
fn classify(error: Json<'_>) -> AgentError {
    let [code, message, data] = error.fields(["code", "message", "data"]);
    let details = if data.text().is_empty() { data.get("details").text() } else { data.text() };
    let said = format!("{} {details}", message.text());
    let mut error = provider_error(u16::try_from(code.count()).ok(), &said);
    if code.number() == Some(LOGIN_REQUIRED) && !error.kind.is_refusal() {
        error.kind = ErrorKind::Auth;
    }
    if error.kind == ErrorKind::Auth {
        error.message += "\nLog in with the agent's own program, or pass its key on.";
    }
    error
}
