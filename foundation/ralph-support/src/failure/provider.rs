//! Reading the errors of models' providers, for CLIs that pass them on as they are.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use regex::Regex;

use super::{AgentError, ErrorKind};
use crate::text;

/// In lower case. The first that is found decides.
const PHRASES: &[(ErrorKind, &[&str])] = &[
    (
        ErrorKind::Billing,
        &[
            "insufficient_quota",
            "exceeded your current quota",
            "credit balance",
            "api usage limits",
        ],
    ),
    (ErrorKind::UnknownModel, &["providermodelnotfounderror", "model_not_found"]),
    (
        ErrorKind::ContextFull,
        &[
            "context_length_exceeded",
            "maximum context length",
            "prompt is too long",
            "context exceeds model limit",
        ],
    ),
    (ErrorKind::RateLimit, &["rate limit", "rate_limit", "too many requests", "usage limit"]),
    (
        ErrorKind::Auth,
        &[
            "invalid key",
            "invalid api key",
            "incorrect api key",
            "api key not valid",
            "invalid x-api-key",
        ],
    ),
    (
        ErrorKind::Outage,
        &[
            "cannot connect",
            "fetch failed",
            "timed out",
            "overloaded",
            "unavailable",
            "server had an error",
        ],
    ),
];

static DELAY: LazyLock<Regex> =
    LazyLock::new(|| text::pattern(r#"(?:retry in |retrydelay\W+)(\d{1,6})(?:\.\d+)?(m?s)"#));
static NO_SUCH_MODEL: LazyLock<Regex> =
    LazyLock::new(|| text::pattern(r"\bmodels?\b.{0,100}(does not exist|not found)"));

/// The error for what a model's provider said, with the HTTP status if that is known. `said` must be
/// from an error of the CLI's own, and never the model's words.
///
/// ```
/// use ralph_support::failure::{ErrorKind, provider_error};
///
/// let empty = provider_error(Some(429), "You exceeded your current quota.");
/// assert_eq!(empty.kind, ErrorKind::Billing);
/// let busy = provider_error(Some(429), "You exceeded your current quota. Please retry in 36s.");
/// assert!(busy.kind == ErrorKind::RateLimit && busy.resets_at.is_some());
/// ```
pub fn provider_error(status: Option<u16>, said: &str) -> AgentError {
    let lower = said.to_lowercase();
    let delay = DELAY.captures(&lower).map(|found| {
        let seconds = if &found[2] == "ms" { 0 } else { found[1].parse().unwrap_or(0) };
        Duration::from_secs(seconds + 1)
    });
    let has = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let by_phrase = PHRASES.iter().find(|(_, phrases)| has(phrases)).map(|(kind, _)| *kind);
    let by_phrase = by_phrase.or(NO_SUCH_MODEL.is_match(&lower).then_some(ErrorKind::UnknownModel));
    let kind = match (status.and_then(ErrorKind::from_http_status), by_phrase) {
        // Gemini CLI gives 500 to any error that it has no code for.
        (_, Some(kind @ (ErrorKind::UnknownModel | ErrorKind::ContextFull)))
            if status == Some(500) =>
        {
            kind
        }
        // Google words its limit per minute as others do an empty account.
        (_, Some(ErrorKind::Billing)) if delay.is_some() || has(&["resource_exhausted"]) => {
            ErrorKind::RateLimit
        }
        // An empty account is a 429 too.
        (_, Some(ErrorKind::Billing)) => ErrorKind::Billing,
        (Some(kind), _) | (None, Some(kind)) => kind,
        (None, None) => ErrorKind::Unknown,
    };
    let reset = delay.filter(|_| kind.is_refusal()).map(|delay| SystemTime::now() + delay);
    AgentError::new(kind, said).until(reset)
}
