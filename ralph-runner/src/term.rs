//! Writing to a terminal that may be gone, of text that may be hostile.

use std::fmt::Display;
use std::io::{self, Write};

use console::style;
pub use ralph_report::wording::{brief, clean, count, last_line, local, span};
use serde::Serialize;

/// Prints a line, and says whether anyone still reads. `println!` would panic on a closed pipe.
pub fn say(line: impl Display) -> bool {
    writeln!(io::stdout().lock(), "{line}").is_ok()
}

/// Prints one line of JSON.
pub fn say_json(value: &impl Serialize) {
    match serde_json::to_string(value) {
        Ok(json) => _ = say(json),
        Err(error) => complain("error", format!("cannot write JSON: {error}")),
    }
}

/// Prints to stderr, after a word such as "error" or "warning".
pub fn complain(kind: &str, message: impl Display) {
    let kind = style(format!("{kind}:")).for_stderr().bold();
    let _ = writeln!(io::stderr().lock(), "{kind} {}", clean(&message.to_string()));
}

/// A line with a label in a column of its own.
pub fn field(label: &str, value: impl Display) -> String {
    let value = clean(&value.to_string()).replace('\n', &format!("\n{:12}", ""));
    format!("  {} {value}", style(format!("{label:9}")).dim())
}

/// Quotes a word for the shell, if it needs that.
pub fn quote(word: impl Display) -> String {
    let word = word.to_string();
    shlex::try_quote(&word).map(Into::into).unwrap_or_default()
}
