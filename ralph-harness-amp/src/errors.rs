//! Telling why a call failed. Amp gives no codes, so this reads its failed `result` and its own last words.

use ralph_core::agent::harness::{Ending, provider_error};
use ralph_core::agent::{AgentError, ErrorKind};

pub(crate) const NO_PROMPT: &str = "User message must be provided";

/// Amp's own phrases, in lower case. The first decides, and what a model's provider says comes after them.
const PHRASES: &[(ErrorKind, &[&str])] = &[
    (ErrorKind::Auth, &["missing api key", "no api key found", "amp login"]),
    (
        ErrorKind::Billing,
        &["out of credits", "paid credits", "insufficient-credits", "insufficient credit"],
    ),
    (ErrorKind::UnknownModel, &["invalid mode", "unknown mode", "invalid agent mode"]),
    (ErrorKind::Config, &["unknown option", "user message must be provided"]),
    (ErrorKind::ContextFull, &["context window", "context limit"]),
    (
        ErrorKind::Outage,
        &["couldn't connect", "server returned an error", "unexpected error inside amp"],
    ),
];

pub(crate) fn classify(said: &str) -> AgentError {
    let lower = said.to_lowercase();
    let own =
        PHRASES.iter().find(|(_, phrases)| phrases.iter().any(|phrase| lower.contains(phrase)));
    let status = lower.split_once(" failed: ").and_then(|(_, rest)| rest.get(..3)?.parse().ok());
    let reported = provider_error(status, said);
    explain(own.map_or(reported.kind, |(kind, _)| *kind), said).until(reported.resets_at)
}

/// What fails before its thread starts, it says on stderr alone.
pub(crate) fn without_result(ending: &Ending) -> AgentError {
    match ending.stderr.find("Error: ").and_then(|start| ending.stderr.get(start..)) {
        Some(said) if ending.exit.code() == Some(1) => classify(said),
        _ => ending.unexplained(),
    }
}

/// The CLI's words, and what to do about them.
pub(crate) fn explain(kind: ErrorKind, said: &str) -> AgentError {
    let advice = match kind {
        ErrorKind::Auth => "Run `amp login`, or set AMP_API_KEY.",
        ErrorKind::Billing => "Add credit; `amp usage` shows the balance.",
        ErrorKind::UnknownModel => "Give one of the modes in `amp --help` as the model.",
        ErrorKind::Config => "Check the extra arguments, or update Amp.",
        _ => "",
    };
    AgentError::new(kind, format!("{}\n{advice}", said.trim()))
}
