use async_trait::async_trait;

use super::{CompletionDetector, Finding};
use crate::{BoxError, Inspection, Phase};

const BLOCKED: &str = "BLOCKED";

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
        last_tag(message, "promise", true).is_some_and(|text| text == self.0)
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
        if inspection.phase() != Phase::Iteration {
            return Ok(Finding::abstain());
        }
        Ok(Finding::done_if(inspection.message().is_some_and(|message| self.is_made_in(message))))
    }
}

pub(crate) fn gave_up(message: &str) -> bool {
    last_tag(message, "promise", true).is_some_and(|text| text == BLOCKED)
}

fn squeeze(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The text of the last `<tag>` that the message states as its own.
pub(crate) fn last_tag(message: &str, tag: &str, may_end_a_line: bool) -> Option<String> {
    const MARKUP: [char; 3] = ['*', '_', '`'];
    if !message.contains('<') {
        return None;
    }
    let (open, close) = (format!("<{tag}>"), format!("</{tag}>"));
    let (mut found, mut fence, mut end) = (None, None::<&str>, 0);
    for raw in message.split_inclusive('\n') {
        end += raw.len();
        let line = raw.trim();
        let run = ['`', '~'].map(|mark| &line[..line.len() - line.trim_start_matches(mark).len()]);
        let run = run.into_iter().find(|run| run.len() >= 3 && !line[run.len()..].contains('`'));
        match (fence, run) {
            (None, Some(run)) => fence = Some(run),
            (Some(opened), Some(run)) if run == line && run.starts_with(opened) => fence = None,
            (None, None) if !line.starts_with('>') => {
                let bare = line.trim_end_matches(|c| MARKUP.contains(&c) || c == '.' || c == '!');
                let Some((before, text)) =
                    bare.strip_suffix(&close).and_then(|rest| rest.rsplit_once(&open))
                else {
                    continue;
                };
                let before =
                    before.trim_end_matches(|c: char| MARKUP.contains(&c) || c.is_whitespace());
                let is_last = may_end_a_line && message[end..].trim_start().is_empty();
                if before.is_empty() || (is_last && ends_a_sentence(before)) {
                    found = Some(squeeze(text));
                }
            }
            _ => {}
        }
    }
    found
}

fn ends_a_sentence(text: &str) -> bool {
    text.ends_with(['.', '!', '?', '。', '！'])
        && !["e.g.", "i.e.", "..."].iter().any(|end| text.ends_with(end))
}
