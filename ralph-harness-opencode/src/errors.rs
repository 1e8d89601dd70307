//! Telling why a call failed, from the CLI's error events and its log.

use std::time::{Duration, SystemTime};

use ralph_core::agent::harness::{Ending, Json, provider_error};
use ralph_core::agent::{AgentError, ErrorKind};

pub(crate) fn from_event(error: Json<'_>) -> AgentError {
    let [name, data] = error.fields(["name", "data"]);
    let [message, status, retryable, headers, body] =
        data.fields(["message", "statusCode", "isRetryable", "responseHeaders", "responseBody"]);
    let (name, message) = (name.text(), message.text());
    let status = u16::try_from(status.count()).ok();
    let reported = provider_error(status, &format!("{message} {}", body.text()));
    let kind = match (&*name, reported.kind) {
        ("ContextOverflowError", _) => ErrorKind::ContextFull,
        ("ProviderAuthError", _) => ErrorKind::Auth,
        ("MessageOutputLengthError", _) => ErrorKind::TurnCap,
        ("APIError", ErrorKind::Unknown) if retryable.is_true() => ErrorKind::Outage,
        ("APIError", kind) => kind,
        _ => ErrorKind::Unknown,
    };
    let wait = headers.get("retry-after").text().parse::<u32>().ok().filter(|_| kind.is_refusal());
    let reset =
        wait.and_then(|wait| SystemTime::now().checked_add(Duration::from_secs(wait.into())));
    explain(kind, if message.is_empty() { &name } else { &message })
        .until(reset.or(reported.resets_at))
}

/// A failed request shows at once in the log, with neither its status nor the delay. An unknown
/// model shows nowhere else.
pub(crate) fn from_log(line: &str) -> Option<AgentError> {
    let (head, rest) = line.strip_prefix("timestamp=")?.split_once("error=\"")?;
    head.contains(" level=ERROR ").then_some(())?;
    let said = rest.split_once("\" ").map_or(rest.trim_end_matches('"'), |(said, _)| said);
    let AgentError { kind, resets_at, .. } = provider_error(None, said);
    // A subagent's failure is only a failed tool call, and its recovery would not be seen.
    let request = head.contains("message=\"stream error\"") && !head.contains("mode=subagent");
    let start = head.contains("message=failed") && kind == ErrorKind::UnknownModel;
    (request || start).then(|| explain(kind, said).until(resets_at))
}

/// What the CLI refuses before it starts, it says on stderr alone.
pub(crate) fn without_event(ending: &Ending) -> AgentError {
    let has = |text| ending.exit.code() == Some(1) && ending.stderr.contains(text);
    if has("opencode run [message..]") {
        explain(ErrorKind::Config, "OpenCode did not accept an argument, and does not say which.")
    } else if has("Configuration is invalid") || has("You must provide a message") {
        explain(ErrorKind::Config, &ending.stderr)
    } else {
        ending.unexplained()
    }
}

/// The CLI's words, and what to do about them.
pub(crate) fn explain(kind: ErrorKind, said: &str) -> AgentError {
    let advice = match kind {
        ErrorKind::Auth => "Run `opencode auth login`, or correct the provider's key.",
        ErrorKind::Billing => "Add credit, or use another provider.",
        ErrorKind::UnknownModel => {
            "Choose one from `opencode models`. A provider without a key gives this error too."
        }
        ErrorKind::Config => "Check the extra arguments and opencode.json, or update OpenCode.",
        ErrorKind::Denied => "Allow it in opencode.json, or give the agent more access.",
        _ => "",
    };
    AgentError::new(kind, format!("{}\n{advice}", said.trim()))
}
