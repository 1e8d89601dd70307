use async_trait::async_trait;

use super::{Gate, Role, Verdict};
use crate::{BoxError, Inspection};

const YES: &[&str] = &["yes", "y", "ok", "okay", "approve", "approved", "lgtm"];

/// A review by the owner. When the work is done, the run stops with a question, and needs no process
/// and no time until it is [answered](crate::run::Message::answer) and resumed.
///
/// `yes`, `ok`, `approve` or `lgtm` alone approves that tree, and the run completes with no further
/// iteration. Any other answer goes to the agent.
#[derive(Debug, Clone)]
pub struct Approval {
    question: String,
}

impl Approval {
    /// Asks `question`.
    pub fn new(question: impl Into<String>) -> Self {
        Self { question: question.into() }
    }

    /// Whether the owner's `answer` is a plain yes, as that of [`Message::grant`](crate::run::Message::grant) is.
    pub fn is_yes(answer: &str) -> bool {
        YES.contains(&answer.trim_end_matches(['.', '!']).to_lowercase().as_str())
    }
}

#[async_trait]
impl Gate for Approval {
    fn name(&self) -> &str {
        "approval"
    }

    fn role(&self) -> Role {
        Role::Review
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        let Some(answer) = inspection.answer() else { return Ok(Verdict::ask(&self.question)) };
        Ok(Verdict::pass_if(Self::is_yes(answer), format!("The owner did not approve: {answer}")))
    }
}
