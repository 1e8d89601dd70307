//! Writing to a terminal that may be gone, of text that may be hostile.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::SystemTime;

use console::style;
use serde::Serialize;

/// Prints a line, and says whether anyone still reads. `println!` would panic on a closed pipe.
pub fn say(line: impl Display) -> bool {
    writeln!(io::stdout().lock(), "{line}").is_ok()
}

pub fn say_json(value: &impl Serialize) {
    match serde_json::to_string(value) {
        Ok(json) => _ = say(json),
        Err(error) => complain("error", format!("cannot write JSON: {error}")),
    }
}

/// Prints an error or a warning on stderr.
pub fn complain(kind: &str, message: impl Display) {
    let kind = style(format!("{kind}:")).for_stderr().bold();
    let _ = writeln!(io::stderr().lock(), "{kind} {}", clean(&message.to_string()));
}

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

/// `text`, cleaned, on one line of at most `width` columns.
pub fn brief(text: &str, width: usize) -> String {
    let line = clean(text).split_whitespace().collect::<Vec<_>>().join(" ");
    console::truncate_str(&line, width, "…").into_owned()
}

pub fn last_line(text: &str) -> Option<&str> {
    text.lines().rfind(|line| !line.trim().is_empty())
}

/// A label and its value, for a column of them.
pub fn field(label: &str, value: impl Display) -> String {
    let value = clean(&value.to_string()).replace('\n', &format!("\n{:12}", ""));
    format!("  {} {value}", style(format!("{label:9}")).dim())
}

/// `word` as one word of a shell command.
pub fn quote(word: impl Display) -> String {
    let word = word.to_string();
    shlex::try_quote(&word).map(Into::into).unwrap_or_default()
}

/// Such as `1 test` and `2 tests`.
pub fn count(number: impl Into<u64>, noun: &str) -> String {
    match number.into() {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// `time` in the user's time zone.
pub fn local(time: SystemTime) -> String {
    let time = jiff::ZonedDateTime::try_from(time);
    time.map(|time| time.strftime("%Y-%m-%d %H:%M %Z").to_string()).unwrap_or_default()
}

/// `time` in whole seconds.
pub fn span(time: std::time::Duration) -> String {
    ralph_core::text::duration(std::time::Duration::from_secs(time.as_secs()))
}
