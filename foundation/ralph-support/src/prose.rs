//! Reading what people and models write: its numbers and its words.

use std::sync::LazyLock;

use regex::Regex;

use crate::text;

/// A number may have commas between its thousands. A dash after a word is no minus sign.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    text::pattern(
        r"(?:(?:^|[^\w-])(-))?([0-9]{1,3}(?:,[0-9]{3})+\b(?:\.[0-9]+)?|[0-9]*\.?[0-9]+(?:e[-+]?[0-9]+)?)",
    )
});

/// `text` with each run of white space as one space, and none at its ends.
pub fn squeeze(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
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
