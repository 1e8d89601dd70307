//! Why a call of a model's service failed.

mod provider;

use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

pub use self::provider::provider_error;
use crate::{text, wire};

/// Why an agent's call failed. The kind decides what the loop does next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The program is not there. Permanent.
    NotInstalled,
    /// The credential is missing or was not accepted. Permanent.
    Auth,
    /// The account has no credit or quota. Permanent.
    Billing,
    /// The service does not know the model. Permanent.
    UnknownModel,
    /// A flag or setting was not accepted. Permanent.
    Config,
    /// A rate or usage limit. The loop waits.
    RateLimit,
    /// An overload, a server error or no connection. The loop backs off.
    Outage,
    /// The process died, or exited with an error.
    Crash,
    /// The time allowed ran out.
    Timeout,
    /// The agent gave no sign of life for too long.
    Silence,
    /// The context window filled up.
    ContextFull,
    /// A cap on turns or on the length of a reply was reached.
    TurnCap,
    /// The agent was denied a permission.
    Denied,
    /// The money or tokens allowed ran out. A wrapper that returns this before it has used anything
    /// ends the run at a cost limit.
    Budget,
    /// The loop was cancelled, or its process died, during the call.
    Interrupted,
    /// An ending that the harness does not recognise.
    Unknown,
}

impl ErrorKind {
    /// Whether trying again is pointless until a person changes something.
    pub fn is_permanent(self) -> bool {
        use ErrorKind::*;
        matches!(self, NotInstalled | Auth | Billing | UnknownModel | Config)
    }

    /// Whether the service turned the attempt away, so that it uses no iteration.
    pub fn is_refusal(self) -> bool {
        matches!(self, Self::RateLimit | Self::Outage)
    }

    /// The kind that an HTTP status from a model's service stands for, if it says enough.
    pub fn from_http_status(status: u16) -> Option<Self> {
        match status {
            401 | 403 => Some(Self::Auth),
            402 => Some(Self::Billing),
            404 => Some(Self::UnknownModel),
            429 => Some(Self::RateLimit),
            408 | 500..600 => Some(Self::Outage),
            _ => None,
        }
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NotInstalled => "not installed",
            Self::Auth => "not authorised",
            Self::Billing => "out of credit",
            Self::UnknownModel => "unknown model",
            Self::Config => "bad configuration",
            Self::RateLimit => "rate limit",
            Self::Outage => "outage",
            Self::Crash => "crashed",
            Self::Timeout => "timed out",
            Self::Silence => "went silent",
            Self::ContextFull => "context full",
            Self::TurnCap => "cap reached",
            Self::Denied => "permission denied",
            Self::Budget => "budget spent",
            Self::Interrupted => "interrupted",
            Self::Unknown => "unknown ending",
        })
    }
}

/// A failed call of an agent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{kind}: {message}")]
#[non_exhaustive]
pub struct AgentError {
    /// What sort of failure it was.
    pub kind: ErrorKind,
    /// What happened, in the CLI's own words where it gave any.
    pub message: String,
    /// When a limit or an outage is said to end.
    #[serde(default, with = "wire::maybe_time", skip_serializing_if = "Option::is_none")]
    pub resets_at: Option<SystemTime>,
}

impl AgentError {
    /// An error of `kind`. Of a message over 4 KiB, the head and tail are kept.
    pub fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        Self { kind, message: text::shorten(message.as_ref().trim(), 4096), resets_at: None }
    }

    /// Says when it is worth trying again.
    #[must_use]
    pub fn until(self, reset: impl Into<Option<SystemTime>>) -> Self {
        Self { resets_at: reset.into(), ..self }
    }
}

impl From<std::io::Error> for AgentError {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Crash, error.to_string())
    }
}
