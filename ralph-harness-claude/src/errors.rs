//! Telling how a call ended, from the CLI's own reports and never from the model's words.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ralph_core::agent::harness::{Ending, Json};
use ralph_core::agent::{AgentError, ErrorKind, Reply};

/// What is known of a call, besides its `result` event.
#[derive(Default)]
pub(crate) struct Circumstances {
    pub is_read_only: bool,
    /// Whether the credential is the CLI's own login, which it refreshes.
    pub has_login: bool,
    /// Whether a subscription covers the call.
    pub is_subscription: bool,
    pub tool_calls: usize,
    /// The `error` of the CLI's last made-up message, which the result does not repeat.
    pub api_error: String,
    pub resets_at: Option<SystemTime>,
}

/// What a `result` event means. The exit code adds nothing: it is 0 after a SIGINT or a denial.
pub(crate) fn judge(result: Json<'_>, call: &Circumstances) -> Result<Reply, AgentError> {
    let [failed, subtype, reason, text, errors, status, denials, turns] = result.fields([
        "is_error",
        "subtype",
        "terminal_reason",
        "result",
        "errors",
        "api_error_status",
        "permission_denials",
        "num_turns",
    ]);
    let (subtype, text) = (subtype.text(), text.text());
    // A failed request also has the subtype `success`.
    if !failed.is_true() && subtype == "success" {
        let mut denied: Vec<_> =
            denials.items().into_iter().map(|denial| denial.get("tool_name").text()).collect();
        // A model that was denied one tool, and could use others, may well have finished its work.
        let could_do_nothing = call.tool_calls > 0 && denied.len() >= call.tool_calls;
        denied.sort();
        denied.dedup();
        return if turns.number() == Some(0.0) {
            let why = "Claude Code ran the prompt as one of its own commands, and asked no model; \
                       do not start the prompt with a slash";
            Err(AgentError::new(ErrorKind::Config, why))
        } else if !could_do_nothing || call.is_read_only {
            Ok(Reply::new(text))
        } else {
            Err(explain(ErrorKind::Denied, &format!("{}. Claude said: {text}", denied.join(", "))))
        };
    }

    let errors = errors.items().into_iter().map(Json::text);
    let said = errors.chain([text]).collect::<Vec<_>>().join("\n");
    let kind = match (&*subtype, &*reason.text()) {
        ("error_max_turns", _) => ErrorKind::TurnCap,
        ("error_max_budget_usd", _) => ErrorKind::Budget,
        (_, "prompt_too_long" | "blocking_limit") => ErrorKind::ContextFull,
        (_, "aborted_tools" | "aborted_streaming") => ErrorKind::Interrupted,
        _ if said.contains("reached your specified API usage limits") => ErrorKind::Billing,
        _ if call.has_login && is_failed_refresh(status.count(), &said) => {
            return Err(failed_refresh(&said));
        }
        _ => kind(&call.api_error, status.count())
            .or_else(|| older_limit(&said))
            .unwrap_or(ErrorKind::Unknown),
    };
    let older_reset = || unix_time(said.trim().rsplit_once('|')?.1.parse().ok()?);
    let resets_at = call.resets_at.or_else(older_reset).filter(|_| kind == ErrorKind::RateLimit);
    Err(explain(kind, if said.trim().is_empty() { &subtype } else { &said }).until(resets_at))
}

/// When the login service does not answer, the CLI sends its old token and gets a 401. When that
/// service refuses the login, the CLI says so itself, and sends nothing.
fn is_failed_refresh(status: u64, said: &str) -> bool {
    (status == 401 && !said.contains("revoked")) || said.contains("Failed to refresh OAuth token")
}

pub(crate) fn failed_refresh(said: &str) -> AgentError {
    let advice = "The login could not be refreshed. If this lasts, run `claude` and log in.";
    AgentError::new(ErrorKind::Outage, format!("{}\n{advice}", said.trim()))
}

/// The kind for the CLI's name for a failed request, or else for its HTTP status.
pub(crate) fn kind(error: &str, status: u64) -> Option<ErrorKind> {
    match error {
        "authentication_failed" => Some(ErrorKind::Auth),
        "billing_error" => Some(ErrorKind::Billing),
        "model_not_found" => Some(ErrorKind::UnknownModel),
        "rate_limit" => Some(ErrorKind::RateLimit),
        "server_error" | "overloaded" => Some(ErrorKind::Outage),
        "max_output_tokens" => Some(ErrorKind::TurnCap),
        _ => ErrorKind::from_http_status(status.try_into().ok()?),
    }
}

/// The user's CLI may be older than the pinned one, and tell of a usage limit only in the text of an error result.
fn older_limit(said: &str) -> Option<ErrorKind> {
    let said = said.trim().replace('’', "'");
    let starts = ["Claude AI usage limit reached", "You've hit your", "You're out of extra usage"];
    starts.iter().any(|start| said.starts_with(start)).then_some(ErrorKind::RateLimit)
}

/// A flag or setting that the CLI refuses gives one line on stderr, and no result.
pub(crate) fn without_result(ending: &Ending) -> AgentError {
    let refusals = [
        "error: unknown option",
        "error: option",
        "Error: Input must be provided",
        "Error: Invalid JSON provided to --settings",
        "Error: Settings file not found",
        "cannot be used with root/sudo privileges",
    ];
    if ending.exit.code() == Some(1) && refusals.iter().any(|text| ending.stderr.contains(text)) {
        return explain(ErrorKind::Config, &ending.stderr);
    }
    ending.unexplained()
}

/// The CLI's words, and what to do about them.
pub(crate) fn explain(kind: ErrorKind, said: &str) -> AgentError {
    let advice = match kind {
        ErrorKind::Auth => "Run `claude` and log in, or correct ANTHROPIC_API_KEY.",
        ErrorKind::Billing => {
            "Add credit or raise the spending limit, or unset ANTHROPIC_API_KEY to use a subscription."
        }
        ErrorKind::UnknownModel => "Choose another model.",
        ErrorKind::Config => "Check the access level and extra arguments, or update Claude Code.",
        ErrorKind::Denied => "Allow the tool in Claude's settings, or give it more access.",
        _ => "",
    };
    AgentError::new(kind, format!("{}\n{advice}", said.trim()))
}

pub(crate) fn unix_time(seconds: u64) -> Option<SystemTime> {
    // Further off than the year 3000, it is no time in seconds.
    (1..32_503_680_000).contains(&seconds).then(|| UNIX_EPOCH + Duration::from_secs(seconds))
}
