use std::fmt;

use serde::{Deserialize, Serialize};

use super::RunState;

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
    Answer {
        text: String,
        /// How many questions had been asked, or 0 if none was open. A later one cannot be what the owner meant.
        asked: usize,
    },
    Accept {
        attempt: u32,
        iteration: u32,
    },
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
    /// There is nothing to accept.
    #[error("the run has no rejected iteration {0} whose work it can bring back")]
    NotRejected(u32),
}

fn checked(text: &str) -> Result<String, MessageError> {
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
        Ok(Self(Kind::Add(checked(&crate::tags::squeeze(title))?)))
    }

    /// The answer to the questions that are open in `run`. It reopens the items that were blocked
    /// when they were asked. With no open question, it answers and reopens every blocked item.
    pub fn answer(run: &RunState, text: &str) -> Result<Self, MessageError> {
        let is_blocked = run.plan().is_some_and(|plan| plan.blocked > 0);
        let is_asked = run.open_questions().next().is_some();
        if !is_asked && !is_blocked {
            return Err(MessageError::NoQuestion);
        }
        Ok(Self(Kind::Answer {
            text: checked(text)?,
            asked: if is_asked { run.steering.asked } else { 0 },
        }))
    }

    /// Overrules the rejection of an iteration of `run`. Its work comes back with no agent call, as
    /// the owner's own, unless later work has changed the same files.
    pub fn accept(run: &RunState, iteration: u32) -> Result<Self, MessageError> {
        let mut attempts =
            run.attempts().iter().rev().filter(|attempt| attempt.iteration == iteration);
        let rejected =
            attempts.find(|attempt| run.steering.rejections.contains_key(&attempt.number));
        let attempt = rejected.ok_or(MessageError::NotRejected(iteration))?.number;
        Ok(Self(Kind::Accept { attempt, iteration }))
    }

    /// Whether it is an [answer](Self::answer).
    pub fn is_answer(&self) -> bool {
        matches!(self.0, Kind::Answer { .. })
    }
}

/// Such as `instruction: Use tabs.`
impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Tell(text) => write!(f, "instruction: {text}"),
            Kind::Add(title) => write!(f, "new item: {title}"),
            Kind::Answer { text, .. } => write!(f, "answer: {text}"),
            Kind::Accept { iteration, .. } => write!(f, "accept iteration {iteration}"),
        }
    }
}
