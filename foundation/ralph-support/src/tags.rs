//! Finding a tag, such as a promise or a verdict, that a message states and does not merely mention.

use std::collections::HashSet;

use crate::prose::squeeze;

/// The promise by which an agent gives up.
pub const BLOCKED: &str = "BLOCKED";

/// Emphasis and code marks, which may stand around a tag.
const MARKUP: [char; 3] = ['*', '_', '`'];

/// Where in a message a tag counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Position {
    /// With nothing else on its line.
    AloneOnLine,
    /// The same, or as the last sentence of the message.
    AloneOnLineOrLastSentence,
}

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
    without_quotes_of(&message, prompt)
}

/// The text of the last `<tag>` that is neither in a code fence nor in a quotation.
fn last_tag(message: &str, tag: &str, position: Position) -> Option<String> {
    let (open, close) = (format!("<{tag}>"), format!("</{tag}>"));
    let mut found: Option<String> = None;
    let mut open_fence: Option<&str> = None;
    let mut lines = message.trim_end().lines().map(str::trim).peekable();
    while let Some(line) = lines.next() {
        if let Some(opened) = open_fence {
            if fence(line) == Some(line) && line.starts_with(opened) {
                open_fence = None;
            }
            continue;
        }
        open_fence = fence(line);
        if open_fence.is_some() || line.starts_with('>') {
            continue;
        }
        let line = line.trim_end_matches(|c| MARKUP.contains(&c) || c == '.' || c == '!');
        let Some((before, text)) =
            line.strip_suffix(&close).and_then(|rest| rest.rsplit_once(&open))
        else {
            continue;
        };
        let before = before.trim_end_matches(|c: char| MARKUP.contains(&c) || c.is_whitespace());
        let is_last_sentence = lines.peek().is_none() && ends_a_sentence(before);
        if before.is_empty()
            || (is_last_sentence && position == Position::AloneOnLineOrLastSentence)
        {
            found = Some(squeeze(text));
        }
    }
    found
}

/// The backticks or tildes with which `line` opens or closes a code fence, if it does.
fn fence(line: &str) -> Option<&str> {
    let mark = line.chars().next().filter(|mark| matches!(mark, '`' | '~'))?;
    let rest = line.trim_start_matches(mark);
    let marks = line.strip_suffix(rest)?;
    // With more backticks on the same line, it is inline code.
    (marks.len() >= 3 && !rest.contains('`')).then_some(marks)
}

fn ends_a_sentence(text: &str) -> bool {
    text.ends_with(['.', '!', '?', '。', '！'])
        && !["e.g.", "i.e.", "..."].iter().any(|end| text.ends_with(end))
}

/// `message` without what it repeats of `prompt`: the whole of it, or six of its lines in a row. Fewer may be a
/// form that the writer was asked to fill in.
fn without_quotes_of(message: &str, prompt: &str) -> String {
    let (_, prompt_lines) = lines_with_text(prompt);
    let length = prompt_lines.len().clamp(1, 6);
    let passages: HashSet<&[&str]> = prompt_lines.windows(length).collect();

    let message = message.replace(prompt.trim(), "");
    let (indices, lines) = lines_with_text(&message);
    let mut echoed: HashSet<usize> = HashSet::new();
    for (indices, passage) in indices.windows(length).zip(lines.windows(length)) {
        if passages.contains(passage) {
            echoed.extend(indices);
        }
    }
    let mut own = String::new();
    for (index, line) in message.split_inclusive('\n').enumerate() {
        // A code fence has to keep both of its ends.
        if !echoed.contains(&index) || line.trim().starts_with("```") {
            own += line;
        }
    }
    own
}

/// The index and the trimmed text of each line that is not blank.
fn lines_with_text(text: &str) -> (Vec<usize>, Vec<&str>) {
    text.lines().map(str::trim).enumerate().filter(|(_, line)| !line.is_empty()).unzip()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fence_is_three_or_more_marks_at_the_start_of_a_line() {
        assert_eq!(fence("```rust"), Some("```"));
        assert_eq!(fence("~~~~"), Some("~~~~"));
        assert_eq!(fence("``"), None);
        assert_eq!(fence("```inline```"), None);
        assert_eq!(fence("é```"), None);
    }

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
