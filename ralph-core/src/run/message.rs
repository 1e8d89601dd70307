use std::fmt;

use serde::{Deserialize, Serialize};

/// What the owner sends to a run, live or stopped: see [`StateStore::post`](crate::store::StateStore::post).
///
/// Its text is shown to the agent as it is, and may have up to [`LONGEST`](Self::LONGEST) bytes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Message(pub(crate) Kind);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Tell(String),
    Add(String),
    Drop(String),
    Answer {
        text: String,
        /// How many questions had been asked, or 0 if none was open. A later one cannot be what the owner meant.
        asked: usize,
    },
    Accept {
        attempt: u32,
        iteration: u32,
    },
    /// Names for the objections that the owner was shown.
    Grant(Vec<String>),
}

/// Why a [`Message`] could not be made.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MessageError {
    /// It has no text.
    #[error("the message is empty")]
    Empty,
    /// It is over [`Message::LONGEST`].
    #[error("the message is over 16 KiB; put the details in a file, and name that")]
    TooLong,
    /// There is nothing to answer.
    #[error("the run has no open question and no blocked item")]
    NoQuestion,
    /// There is nothing to grant.
    #[error(
        "the run has no objection that you could accept; to overrule a rejection, name its iteration"
    )]
    NoObjection,
    /// There is nothing to accept.
    #[error("the run has no rejected iteration {0} whose work it can bring back")]
    NotRejected(u32),
}

pub(super) fn checked(text: &str) -> Result<String, MessageError> {
    match text.trim() {
        "" => Err(MessageError::Empty),
        text if text.len() > Message::LONGEST => Err(MessageError::TooLong),
        text => Ok(text.to_owned()),
    }
}

impl Message {
    /// The most bytes of text in one message.
    pub const LONGEST: usize = 16 << 10;

    /// An instruction for every later prompt, and for critics. The run does not complete before an
    /// agent has had it.
    pub fn tell(text: &str) -> Result<Self, MessageError> {
        Ok(Self(Kind::Tell(checked(text)?)))
    }

    /// A new open item at the end of the plan. In a run without a plan, it becomes an instruction.
    pub fn add(title: &str) -> Result<Self, MessageError> {
        Ok(Self(Kind::Add(checked(&ralph_support::prose::squeeze(title))?)))
    }

    /// Takes the open or blocked item with exactly this title out of the plan.
    pub fn drop(title: &str) -> Result<Self, MessageError> {
        Ok(Self(Kind::Drop(checked(title)?)))
    }

    /// An instruction as a lane is told it. An answer that has become one can be longer than a message.
    pub fn passed_on(instruction: &str) -> String {
        ralph_support::text::shorten(instruction, Self::LONGEST - 256).trim().into()
    }

    /// Whether it is an [answer](Self::answer) or a [grant](Self::grant).
    pub fn is_answer(&self) -> bool {
        matches!(self.0, Kind::Answer { .. } | Kind::Grant(_))
    }
}

/// Such as `instruction: Use tabs.`
impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Tell(text) => write!(f, "instruction: {text}"),
            Kind::Add(title) => write!(f, "new item: {title}"),
            Kind::Drop(title) => write!(f, "removal of the item: {title}"),
            Kind::Answer { text, .. } => write!(f, "answer: {text}"),
            Kind::Grant(_) => write!(f, "acceptance of the work as it is"),
            Kind::Accept { iteration, .. } => write!(f, "accept iteration {iteration}"),
        }
    }
}
