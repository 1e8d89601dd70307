//! Finding a tag, such as a promise or a verdict, that a message states and does not merely mention.

use crate::prose::{Position, last_tag, squeeze};

/// The promise by which an agent gives up.
pub const BLOCKED: &str = "BLOCKED";

/// The promise that a message makes.
pub fn promise(message: &str) -> Option<String> {
    last_tag(message, "promise", Position::AloneOnLineOrLastSentence)
}

/// Whether a message promises [`BLOCKED`].
pub fn gave_up(message: &str) -> bool {
    promise(message).as_deref() == Some(BLOCKED)
}

/// The question that a message asks the owner. It may span lines, if its tags stand at their ends.
pub fn question(message: &str) -> Option<String> {
    let mut joined = String::new();
    let mut rest = message;
    while let Some((before, after)) = rest.split_once("<ask>") {
        // An opening tag with no end of its own is only a mention.
        let Some((text, after)) =
            after.split_once("</ask>").filter(|(text, _)| !text.contains("<ask>"))
        else {
            joined.extend([before, "<ask>"]);
            rest = after;
            continue;
        };
        joined.extend([before, "<ask>", &squeeze(text), "</ask>"]);
        rest = after;
    }
    joined += rest;
    let text = last_tag(&joined, "ask", Position::AloneOnLineOrLastSentence)?;
    (!text.is_empty()).then(|| crate::text::shorten(&text, 4096))
}

/// The verdict of a reviewer's message.
pub fn verdict(message: &str) -> Option<String> {
    last_tag(message, "verdict", Position::AloneOnLine)
}

/// Drops what a message merely repeats of the prompt, which may spell the promise.
pub fn without_echo(message: String, prompt: &str) -> String {
    if !["<promise>", "<ask>"].iter().any(|tag| message.contains(tag) && prompt.contains(tag)) {
        return message;
    }
    crate::prose::without_quotes_of(&message, prompt)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fence_is_closed_only_by_a_bare_one_that_is_as_long() {
        assert_eq!(promise("````\n```\n<promise>A</promise>\n````"), None);
        assert_eq!(promise("```\n```sh\n<promise>A</promise>"), None);
        assert_eq!(promise("```\n````\n<promise>A</promise>").as_deref(), Some("A"));
    }

    #[test]
    fn only_a_promise_may_be_the_last_sentence_of_a_line() {
        assert_eq!(promise("Done. <promise>A  B</promise>\n\n").as_deref(), Some("A B"));
        assert_eq!(promise("Done. <promise>A</promise>\nOr not."), None);
        assert_eq!(promise("I print e.g. <promise>A</promise>"), None);
        assert_eq!(verdict("Fine. <verdict>APPROVE</verdict>"), None);
    }

    #[test]
    fn a_question_may_span_lines_and_does_not_count_in_a_sentence_or_a_fence() {
        assert_eq!(
            question("I use <ask> now.\n<ask>\nCents or\ndollars?\n</ask>").as_deref(),
            Some("Cents or dollars?")
        );
        assert_eq!(question("Write `<ask>TEXT</ask>` to ask."), None);
        assert_eq!(question("```\n<ask>Why?</ask>\n```"), None);
        assert_eq!(question("<ask> </ask>"), None);
    }

    #[test]
    fn six_lines_of_the_prompt_are_an_echo_and_five_are_not() {
        let prompt = "1\n2\n3\n4\n5\n<promise>A</promise>\n7";
        assert_eq!(
            without_echo("x\n1\n2\n3\n\n4\n5\n<promise>A</promise>".into(), prompt),
            "x\n\n"
        );
        let five = "2\n3\n4\n5\n<promise>A</promise>";
        assert_eq!(without_echo(five.into(), prompt), five);
    }
}
