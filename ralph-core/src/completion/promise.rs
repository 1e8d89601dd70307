use async_trait::async_trait;
use ralph_support::prose::squeeze;
use ralph_support::tags::{self, BLOCKED};

use super::{CompletionDetector, Finding};
use crate::{BoxError, Inspection, Phase};

/// Done when the agent's final message says `<promise>TEXT</promise>`.
///
/// The tag counts alone on a line (bold or backticks are fine; not in a quote or a fence), or as
/// the message's last sentence by itself. So "I will not print `<promise>DONE</promise>` yet" does
/// not, and neither does an echo of the prompt. A promise is a claim: it completes nothing while a
/// gate fails. In any loop, `<promise>BLOCKED</promise>` means that the agent gives up.
#[derive(Debug, Clone)]
pub struct Promise(String);

impl Promise {
    /// Waits for this text, which may be given with its tags.
    pub fn new(text: impl AsRef<str>) -> Self {
        Self(squeeze(
            text.as_ref().trim().trim_start_matches("<promise>").trim_end_matches("</promise>"),
        ))
    }

    /// Whether `message` makes this promise.
    pub fn is_made_in(&self, message: &str) -> bool {
        tags::promise(message).is_some_and(|text| text == self.0)
    }
}

#[async_trait]
impl CompletionDetector for Promise {
    fn name(&self) -> &str {
        "promise"
    }

    async fn detect(&self, inspection: Inspection) -> Result<Finding, BoxError> {
        if self.0.is_empty() || self.0 == BLOCKED {
            return Err(
                "the promise cannot be empty or BLOCKED; use a word such as COMPLETE".into()
            );
        }
        let Some(message) = inspection.message() else {
            let is_iteration = inspection.phase() == Phase::Iteration;
            return Ok(if is_iteration { Finding::not_yet() } else { Finding::abstain() });
        };
        if self.is_made_in(message) {
            let advice = "The last iteration made the promise, but a promise ends nothing while other things are open.";
            return Ok(Finding::done().advise(advice));
        }
        if !message.contains("<promise>") || tags::gave_up(message) {
            return Ok(Finding::not_yet());
        }
        Ok(Finding::not_yet().advise(format!(
            "The last iteration's promise did not count. It has to be exactly `<promise>{}</promise>`, \
             on a line of its own, and not in a quotation or a code block.",
            self.0
        )))
    }
}
