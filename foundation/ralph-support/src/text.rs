//! Text that comes from files and processes, and text that goes to people.

use std::collections::VecDeque;
use std::time::Duration;

use regex::Regex;

/// Reads a text file's bytes: UTF-8, or the encoding that its byte-order mark names.
///
/// Returns `None` if the bytes are neither.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed).then(|| text.into_owned())
}

/// As [`decode`], but UTF-8 keeps its byte-order mark, so that the text can be written back.
pub fn decode_for_editing(bytes: &[u8]) -> Option<String> {
    str::from_utf8(bytes).ok().map(str::to_owned).or_else(|| decode(bytes))
}

/// Writes a duration in its two largest units, such as `1h 30m` or `45s`.
pub fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, 0, 0) if !duration.is_zero() => format!("{}ms", duration.as_millis()),
        (0, 0, s) => format!("{s}s"),
        (0, m, 0) => format!("{m}m"),
        (0, m, s) => format!("{m}m {s}s"),
        (h, 0, _) => format!("{h}h"),
        (h, m, _) => format!("{h}h {m}m"),
    }
}

/// The head and tail of a stream of any length, in bounded memory.
#[derive(Debug, Clone, Default)]
pub struct Excerpt {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    head_limit: usize,
    tail_limit: usize,
    omitted: u64,
}

impl Excerpt {
    /// Keeps the first `head` and the last `tail` bytes.
    pub fn new(head: usize, tail: usize) -> Self {
        Self { head_limit: head, tail_limit: tail, ..Self::default() }
    }

    /// Adds the stream's next bytes.
    pub fn push(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(self.head_limit - self.head.len()));
        self.head.extend(head);
        let (skipped, tail) = rest.split_at(rest.len().saturating_sub(self.tail_limit));
        let evicted = (self.tail.len() + tail.len()).saturating_sub(self.tail_limit);
        self.tail.drain(..evicted);
        self.tail.extend(tail);
        self.omitted += (skipped.len() + evicted) as u64;
    }

    /// The text, with a line that says how much is missing from the middle.
    ///
    /// Bytes that are not UTF-8 become U+FFFD. A character that a cut splits is left out.
    pub fn into_string(self) -> String {
        String::from_utf8_lossy(&self.into_bytes()).into_owned()
    }

    /// As [`into_string`](Self::into_string), with bytes that are not UTF-8 left as they are.
    pub fn into_bytes(self) -> Vec<u8> {
        let (mut head, mut tail) = (self.head, Vec::from(self.tail));
        if self.omitted > 0 {
            let last = head.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
            let first = tail.iter().take(3).take_while(|byte| *byte & 0xC0 == 0x80).count();
            head.truncate(head.len() - last);
            tail.drain(..first);
            let omitted = self.omitted + (last + first) as u64;
            head.extend(format!("\n[... {omitted} bytes left out ...]\n").bytes());
        }
        head.append(&mut tail);
        head
    }
}

/// `text`, or its head and tail if it is longer than `limit` bytes.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let mut excerpt = Excerpt::new(limit / 2, limit / 2);
    excerpt.push(text.as_bytes());
    excerpt.into_string()
}

/// Names the first few of `items` and counts the rest.
pub fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(12).map(|item| item.as_ref().to_owned()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// `text` in a Markdown fence that nothing in it can close.
pub fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}\n{}\n{fence}\n", text.strip_suffix('\n').unwrap_or(text))
}

/// Compiles a regular expression that is a constant of the program.
///
/// # Panics
///
/// If it is not valid.
#[expect(clippy::expect_used, reason = "the patterns are constants, and tests reach each of them")]
pub fn pattern(source: &'static str) -> Regex {
    Regex::new(source).expect("a built-in pattern is valid")
}

/// A short name for `text` that is the same in every process.
pub fn fingerprint(text: &str) -> String {
    format!("{:.16}", sha1_smol::Sha1::from(text).hexdigest())
}

/// The first words of `text`, fit for a file name.
pub fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let words: Vec<&str> = words.take(4).collect();
    if words.is_empty() { "unnamed".into() } else { format!("{:.40}", words.join("-")) }
}

/// `text` without the escape sequences that colour it, so that it can be parsed.
pub fn without_colours(text: &str) -> std::borrow::Cow<'_, str> {
    static COLOUR: std::sync::LazyLock<Regex> =
        std::sync::LazyLock::new(|| pattern(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\(B)"));
    COLOUR.replace_all(text, "")
}
