//! Telling why a call failed. Codex gives no codes, so this reads the messages of its error events,
//! which never hold the model's words or a tool's output.

use std::time::SystemTime;

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use ralph_core::agent::harness::Ending;
use ralph_core::agent::{AgentError, ErrorKind};

/// Phrases in lower case, without the apostrophes that differ between versions. The first decides.
const PHRASES: &[(ErrorKind, &[&str])] = &[
    (ErrorKind::RateLimit, &["hit your usage limit", "usage limit for", "rate limit exceeded"]),
    (ErrorKind::Billing, &["quota exceeded", "out of credits", "spend cap", "upgrade to plus"]),
    (ErrorKind::Auth, &["missing environment variable", "could not be refreshed", "sign in again"]),
    (ErrorKind::ContextFull, &["ran out of room", "context_length_exceeded"]),
    (ErrorKind::TurnCap, &["reason: max_output_tokens"]),
    (
        ErrorKind::Outage,
        &[
            "experiencing high demand",
            "is at capacity",
            "connection failed",
            "stream disconnected",
            "error sending request",
            "error while reading the server response",
            "request timed out",
        ],
    ),
];

pub(crate) fn classify(message: &str, zone: Option<&str>) -> AgentError {
    let lower = message.to_lowercase();
    let has = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let phrase = || PHRASES.iter().find(|(_, phrases)| has(phrases)).map(|(kind, _)| *kind);
    // For an unknown model, the server's own message is all that there is.
    let no_model = has(&["model"])
        && has(&["does not exist", "not found", "model_not_found", "model is not supported"]);
    let kind = if has(&["access blocked by cloudflare"]) {
        // This comes with a 403, which says nothing about the login.
        Some(ErrorKind::Outage)
    } else if lower.starts_with("failed to refresh token") {
        // A login that was refused has other words, so this is the login service's own trouble.
        let is_refused = has(&[": 400 ", ": 401 "]);
        Some(if is_refused { ErrorKind::Auth } else { ErrorKind::Outage })
    } else {
        status(&lower).and_then(ErrorKind::from_http_status).or_else(phrase)
    };
    let kind = kind.unwrap_or(if no_model { ErrorKind::UnknownModel } else { ErrorKind::Unknown });
    let reset = (kind == ErrorKind::RateLimit).then(|| reset_time(&lower, zone)).flatten();
    explain(kind, message).until(reset)
}

fn status(message: &str) -> Option<u16> {
    let starts = ["unexpected status ", "exceeded retry limit, last status: "];
    starts.iter().find_map(|start| message.strip_prefix(start))?.get(..3)?.parse().ok()
}

/// Reads `try again at 1:44 pm.` or `try again at dec 28th, 2026 12:01 pm.`, in the CLI's zone.
fn reset_time(message: &str, zone: Option<&str>) -> Option<SystemTime> {
    let text = message.rsplit_once("try again at ")?.1.split('.').next()?;
    let named = |name: &str| TimeZone::get(name).or_else(|_| TimeZone::posix(name)).ok();
    let zone = zone.and_then(|name| named(name.trim_start_matches(':')));
    let zone = zone.unwrap_or_else(TimeZone::system);
    let local = match text.split_once(", ") {
        Some((day, rest)) => {
            let day = day.trim_end_matches(char::is_alphabetic);
            DateTime::strptime("%b %d %Y %I:%M %p", format!("{day} {rest}")).ok()?
        }
        None => {
            let today = zone.to_datetime(Timestamp::now()).date();
            today.to_datetime(Time::strptime("%I:%M %p", text).ok()?)
        }
    };
    // The seconds were dropped, so the limit may last up to a minute longer.
    let reset = zone.to_ambiguous_timestamp(local).later().ok()?;
    reset.checked_add(SignedDuration::from_mins(1)).ok()?.try_into().ok()
}

/// What the CLI refuses before its turn starts, it says on stderr alone.
pub(crate) fn without_turn(ending: &Ending) -> AgentError {
    let refusals = [
        "Not inside a trusted directory",
        "No prompt provided",
        "input_too_large",
        "Error loading config",
        "Unknown feature flag",
        "unknown configuration field",
        "CODEX_HOME points to",
        "OSS setup failed",
    ];
    let refused = refusals.iter().any(|refusal| ending.stderr.contains(refusal));
    match ending.exit.code() {
        Some(2) => explain(ErrorKind::Config, &ending.stderr),
        Some(1) if refused => explain(ErrorKind::Config, &ending.stderr),
        _ => ending.unexplained(),
    }
}

/// The CLI's words, and what to do about them.
fn explain(kind: ErrorKind, said: &str) -> AgentError {
    let advice = match kind {
        ErrorKind::Auth => "Run `codex login`, or set CODEX_API_KEY (OPENAI_API_KEY is ignored).",
        ErrorKind::Billing => "Add credit, or use another account.",
        ErrorKind::UnknownModel => "Choose another model; `codex debug models` lists them.",
        ErrorKind::Config => "Check the extra arguments and config.toml, or update Codex.",
        _ => "",
    };
    AgentError::new(kind, format!("{}\n{advice}", said.trim()))
}
