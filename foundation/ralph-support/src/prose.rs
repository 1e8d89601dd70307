//! Reading what people and models write: what a message states and does not only quote, its numbers, and its words.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use crate::text;

/// A number may have commas between its thousands. A dash after a word is no minus sign.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    text::pattern(
        r"(?:(?:^|[^\w-])(-))?([0-9]{1,3}(?:,[0-9]{3})+\b(?:\.[0-9]+)?|[0-9]*\.?[0-9]+(?:e[-+]?[0-9]+)?)",
    )
});

/// Emphasis and code marks, which may stand around a tag.
const MARKUP: [char; 3] = ['*', '_', '`'];

/// Where in a message a tag counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Position {
    /// With nothing else on its line.
    AloneOnLine,
    /// The same, or as the last sentence of the message.
    AloneOnLineOrLastSentence,
}

/// `text` with each run of white space as one space, and none at its ends.
pub fn squeeze(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The text of the last `<tag>` that is neither in a code fence nor in a quotation.
pub fn last_tag(message: &str, tag: &str, position: Position) -> Option<String> {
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
pub fn without_quotes_of(message: &str, prompt: &str) -> String {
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

/// Whether `path` names a file of text for people.
pub fn is_prose(path: &str) -> bool {
    [".md", ".markdown", ".rst", ".txt"].iter().any(|ending| path.ends_with(ending))
}

/// Whether two versions of a file differ only in what a formatter changes: white space, quotes, commas and
/// parentheses, and in prose also Markdown's marks.
pub fn is_reformatted(path: &str, before: &str, after: &str) -> bool {
    static IN_PROSE: LazyLock<Regex> =
        LazyLock::new(|| text::pattern(r"-?[0-9]+(?:\.[0-9]+)?|[\p{L}\p{So}]+|[<>=!&$%/^]"));
    static IN_CODE: LazyLock<Regex> = LazyLock::new(|| text::pattern(r#"\w+|[^\s'",;()]"#));
    let words = |text| {
        if is_prose(path) { &IN_PROSE } else { &IN_CODE }.find_iter(text).map(|word| word.as_str())
    };
    before != after && words(before).eq(words(after))
}

/// The last number in `text`.
pub fn last_number(text: &str) -> Option<f64> {
    let found = NUMBER.captures_iter(text).last()?;
    let number: f64 =
        found[2].replace(',', "").parse().ok().filter(|number: &f64| number.is_finite())?;
    Some(if found.get(1).is_some() && number != 0.0 { -number } else { number })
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
}
