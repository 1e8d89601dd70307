//! Telling why a call failed, from the CLI's error events and its log.

use std::time::{Duration, SystemTime};

use ralph_core::agent::harness::{Ending, Json};
use ralph_core::agent::{AgentError, ErrorKind};

/// Phrases of providers' error messages, in lower case, for where there is no status or it says too
/// little. The first decides.
const PHRASES: &[(ErrorKind, &[&str])] = &[
    (ErrorKind::Billing, &["insufficient_quota", "exceeded your current quota", "credit balance"]),
    (ErrorKind::UnknownModel, &["providermodelnotfounderror", "model_not_found"]),
    (ErrorKind::RateLimit, &["rate limit", "rate_limit", "too many requests", "usage limit"]),
    (
        ErrorKind::Outage,
        &["cannot connect", "timed out", "overloaded", "unavailable", "server had an error"],
    ),
];

fn by_phrase(text: &str) -> Option<ErrorKind> {
    let text = text.to_lowercase();
    let found = PHRASES.iter().find(|(_, all)| all.iter().any(|phrase| text.contains(phrase)));
    found.map(|(kind, _)| *kind)
}

pub(crate) fn from_event(error: Json<'_>) -> AgentError {
    let [name, data] = error.fields(["name", "data"]);
    let [message, status, retryable, headers, body] =
        data.fields(["message", "statusCode", "isRetryable", "responseHeaders", "responseBody"]);
    let (name, message) = (name.text(), message.text());
    let status = status.count().try_into().ok().and_then(ErrorKind::from_http_status);
    let kind = match (&*name, by_phrase(&format!("{message} {}", body.text()))) {
        ("ContextOverflowError", _) => ErrorKind::ContextFull,
        ("ProviderAuthError", _) => ErrorKind::Auth,
        ("MessageOutputLengthError", _) => ErrorKind::TurnCap,
        // An empty account is a 429 too, and even marked as worth retrying.
        ("APIError", Some(ErrorKind::Billing)) => ErrorKind::Billing,
        ("APIError", phrase) if retryable.is_true() => {
            status.or(phrase).unwrap_or(ErrorKind::Outage)
        }
        ("APIError", _) => status.unwrap_or(ErrorKind::Unknown),
        _ => ErrorKind::Unknown,
    };
    let wait = headers.get("retry-after").text().parse::<u32>().ok().filter(|_| kind.is_refusal());
    let reset =
        wait.and_then(|wait| SystemTime::now().checked_add(Duration::from_secs(wait.into())));
    explain(kind, if message.is_empty() { &name } else { &message }).until(reset)
}

/// A failed request shows at once in the log, with neither its status nor the delay. An unknown
/// model shows nowhere else.
pub(crate) fn from_log(line: &str) -> Option<AgentError> {
    let (head, rest) = line.strip_prefix("timestamp=")?.split_once("error=\"")?;
    let said = rest.split_once("\" ").map_or(rest.trim_end_matches('"'), |(said, _)| said);
    let kind = by_phrase(said).unwrap_or(ErrorKind::Unknown);
    // A subagent's failure is only a failed tool call, and its recovery would not be seen.
    let request = head.contains("message=\"stream error\"") && !head.contains("mode=subagent");
    let start = head.contains("message=failed") && kind == ErrorKind::UnknownModel;
    (request || start).then(|| explain(kind, said))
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
