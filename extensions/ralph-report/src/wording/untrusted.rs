//! Makes the text of agents and gates safe to show in a terminal or on a forge.

/// `text` without escape sequences, control characters and overrides of the writing direction.
pub fn clean(text: &str) -> String {
    let is_harmless = |c: &char| {
        !c.is_control() && !matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    // Line by line, so that a sequence which never ends hides no more than its own.
    let lines = text.lines().map(|line| {
        let line = strip_ansi_escapes::strip_str(line.replace('\t', "    ").replace('\r', " "));
        line.chars().filter(is_harmless).collect::<String>()
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// `text` with nothing that a forge would take for a mention or a link to an issue. A mention notifies someone, and
/// `Fixes #1` closes an issue. A backslash does not stop those, and a joiner of no width does.
pub fn defuse(text: &str) -> String {
    let mut defused = String::new();
    for letter in text.chars() {
        let is_number = letter.is_ascii_digit()
            && ["!", "gh-", "/issues/", "/pull/", "/pulls/"].iter().any(|start| {
                let end = defused.len().checked_sub(start.len()).and_then(|at| defused.get(at..));
                end.is_some_and(|end| end.eq_ignore_ascii_case(start))
            });
        defused.extend(is_number.then_some('\u{2060}'));
        defused.push(letter);
        defused.extend(matches!(letter, '@' | '#').then_some('\u{2060}'));
    }
    defused
}

/// `text`, cleaned, on one line of at most `width` columns.
pub fn brief(text: &str, width: usize) -> String {
    let line = clean(text).split_whitespace().collect::<Vec<_>>().join(" ");
    console::truncate_str(&line, width, "…").into_owned()
}

/// The last line of `text` that is not blank.
pub fn last_line(text: &str) -> Option<&str> {
    text.lines().rfind(|line| !line.trim().is_empty())
}
