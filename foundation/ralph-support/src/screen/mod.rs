//! The one screen for all that leaves a run: it finds secrets in files, and masks them in text.

mod formats;
mod json;
mod values;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use aho_corasick::{AhoCorasick, MatchKind};

use crate::{lock, opaque_debug, secrets, text};

/// Stands in the place of a secret.
pub const MASK: &str = "[secret]";

/// The largest file that work may add. GitHub warns of larger ones, and refuses those of twice the size.
pub const LARGEST_FILE: u64 = 50 << 20;

/// No secret is shorter.
const SHORTEST: usize = 8;

/// The parts of a large file overlap by this much, so that each secret is whole in one of them.
const OVERLAP: usize = 64 << 10;

/// Knows the common formats of keys, and the secret values that it has been taught. Clones learn together.
///
/// ```
/// use ralph_support::screen::Screen;
///
/// let screen = Screen::default();
/// screen.learn_variables([("DB_PASSWORD", "tr0ub4dor-and-3"), ("DB_USER", "application")]);
/// assert_eq!(screen.mask("application:tr0ub4dor-and-3"), "application:[secret]");
/// ```
#[derive(Clone, Default)]
pub struct Screen(Arc<Mutex<Arc<Known>>>);
opaque_debug!(Screen);

#[derive(Default)]
struct Known {
    values: BTreeSet<String>,
    matcher: Option<AhoCorasick>,
}

/// A secret in a file.
pub struct Secret {
    /// Its line, from 1. `None` if the whole file is one.
    pub line: Option<usize>,
    /// One line of it, by which it can be searched for in other files. It is empty for a whole file.
    pub text: Vec<u8>,
}
opaque_debug!(Secret);

impl Screen {
    /// Learns the values of those variables whose name or value looks secret.
    pub fn learn_variables<N: AsRef<str>, V: AsRef<str>>(
        &self,
        variables: impl IntoIterator<Item = (N, V)>,
    ) {
        let mut found: Vec<String> = Vec::new();
        for (name, value) in variables {
            found.extend(
                values::of_variable(name.as_ref(), value.as_ref()).into_iter().map(str::to_owned),
            );
        }
        self.learn(found);
    }

    /// Learns the secrets in files of settings, such as `.env`, and in private keys.
    pub fn learn_files(&self, contents: impl IntoIterator<Item = Vec<u8>>) {
        let mut found: Vec<String> = Vec::new();
        for content in contents.into_iter().filter_map(|content| text::decode(&content)) {
            found.extend(values::of_file(&content).into_iter().map(str::to_owned));
        }
        self.learn(found);
    }

    /// As [`learn_files`](Self::learn_files), for a program's settings. Beside keys, those have choices and the names
    /// of variables under names such as `env_key`, which are left out.
    pub fn learn_settings(&self, contents: impl IntoIterator<Item = Vec<u8>>) {
        let is_name = |value: &str| {
            !value.contains(|letter: char| letter.is_ascii_digit())
                || value.contains(' ')
                || (value.contains('_') && value == value.to_ascii_uppercase())
        };
        for content in contents.into_iter().filter_map(|content| text::decode(&content)) {
            let keys = values::of_file(&content).into_iter().filter(|value| !is_name(value));
            self.learn(keys.map(str::to_owned).collect());
        }
    }

    fn learn(&self, new: Vec<String>) {
        let mut known = lock(&self.0);
        if new.iter().all(|value| known.values.contains(value)) {
            return;
        }
        let values: BTreeSet<String> = known.values.iter().cloned().chain(new).collect();
        // This fails only with billions of bytes of values.
        if let Ok(matcher) =
            AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&values)
        {
            *known = Arc::new(Known { values, matcher: Some(matcher) });
        }
    }

    fn known(&self) -> Arc<Known> {
        Arc::clone(&lock(&self.0))
    }

    /// Where the secrets in `text` are, in the order of their starts.
    fn find(&self, text: &[u8]) -> Vec<Range<usize>> {
        if text.len() < SHORTEST {
            return Vec::new();
        }
        let mut found: Vec<Range<usize>> = formats::find(text).collect();
        if let Some(matcher) = &self.known().matcher {
            found.extend(matcher.find_iter(text).map(|value| value.range()));
        }
        found.sort_by_key(|range| range.start);
        found
    }

    /// The secrets in the file `path`. If its name looks secret, so does any setting in it with such a name.
    pub fn secrets_in(&self, path: &str, content: &[u8]) -> Vec<Secret> {
        let looks_secret = secrets::is_secret_file(path);
        let decoded = if is_utf16(content) || looks_secret { text::decode(content) } else { None };
        if looks_secret && decoded.is_none() {
            return vec![Secret { line: None, text: Vec::new() }];
        }
        let content = decoded.as_ref().map_or(content, String::as_bytes);
        // This one shares nothing, so what it learns from the file is forgotten with it.
        let screen = Self(Arc::new(self.known().into()));
        screen.learn_files(looks_secret.then(|| content.to_vec()));
        let (mut line, mut counted) = (1, 0);
        let secret = |range: Range<usize>| {
            line += content[counted..range.start].iter().filter(|byte| **byte == b'\n').count();
            counted = range.start;
            let lines = content[range].split(|byte| b"\r\n\\".contains(byte));
            // The first lines of a private key are the same in every key of its kind.
            Secret {
                line: Some(line),
                text: lines.max_by_key(|line| line.len()).unwrap_or_default().to_vec(),
            }
        };
        screen.find(content).into_iter().map(secret).collect()
    }

    /// As [`secrets_in`](Self::secrets_in), for a file of any size. It has at most [`LARGEST_FILE`] in memory. Blocks.
    pub fn secrets_in_reader(&self, path: &str, mut file: impl Read) -> io::Result<Vec<Secret>> {
        let (mut part, mut secrets) = (Vec::<u8>::new(), Vec::<Secret>::new());
        let mut lines_before: usize = 0;
        loop {
            file.by_ref().take(LARGEST_FILE - part.len() as u64).read_to_end(&mut part)?;
            secrets.extend(self.secrets_in(path, &part).into_iter().map(|secret| Secret {
                line: secret.line.map(|line| lines_before + line),
                ..secret
            }));
            if (part.len() as u64) < LARGEST_FILE {
                return Ok(secrets);
            }
            // Each part of a UTF-16 file needs the byte-order mark.
            let mark_length: usize = if is_utf16(&part) { 2 } else { 0 };
            let finished = mark_length..part.len() - OVERLAP;
            lines_before += memchr::memchr_iter(b'\n', &part[finished.clone()]).count();
            part.drain(finished);
        }
    }

    /// `text`, with [`MASK`] in the place of each secret.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let found = self.find(text.as_bytes());
        if found.is_empty() {
            return text.into();
        }
        let mut masked: Vec<u8> = Vec::new();
        write_masked(text.as_bytes(), &found, &mut masked);
        String::from_utf8_lossy(&masked).into_owned().into()
    }

    /// For masking output that arrives in chunks.
    pub fn stream(&self) -> MaskedStream {
        MaskedStream { screen: self.clone(), held: Vec::new(), ready: Vec::new() }
    }

    /// How many bytes at the end of `text` may turn out to be a secret when more follows.
    fn unfinished(&self, text: &[u8]) -> usize {
        let private_key = formats::unfinished_private_key(text);
        if text.last().is_none_or(u8::is_ascii_control) {
            return private_key;
        }
        let started = |value: &String| {
            (1..value.len()).rev().find(|length| text.ends_with(&value.as_bytes()[..*length]))
        };
        self.known()
            .values
            .iter()
            .filter_map(started)
            .max()
            .unwrap_or(0)
            .max(formats::unfinished(text))
            .max(private_key)
    }
}

fn is_utf16(content: &[u8]) -> bool {
    content.starts_with(b"\xFF\xFE") || content.starts_with(b"\xFE\xFF")
}

fn write_masked(text: &[u8], secrets: &[Range<usize>], to: &mut Vec<u8>) {
    let mut written: usize = 0;
    for secret in secrets {
        if secret.start >= written {
            to.extend(&text[written..secret.start]);
            to.extend(MASK.as_bytes());
        }
        written = written.max(secret.end);
    }
    to.extend(&text[written..]);
}

/// Masks a secret even if it is split between chunks. It holds back only what may be the start of one.
pub struct MaskedStream {
    screen: Screen,
    held: Vec<u8>,
    ready: Vec<u8>,
}
opaque_debug!(MaskedStream);

impl MaskedStream {
    /// Takes the next chunk, and returns what can be passed on now.
    pub fn push(&mut self, chunk: &[u8]) -> &[u8] {
        self.held.extend(chunk);
        self.release(self.held.len() - self.screen.unfinished(&self.held))
    }

    /// Whether it has held anything back.
    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// Returns the rest, at the end of the stream.
    pub fn finish(&mut self) -> &[u8] {
        self.release(self.held.len())
    }

    fn release(&mut self, mut end: usize) -> &[u8] {
        let mut found = self.screen.find(&self.held);
        found.retain(|secret| secret.start < end);
        // The end of one secret may look like the start of another.
        end = found.iter().map(|secret| secret.end).fold(end, usize::max);
        self.ready.clear();
        write_masked(&self.held[..end], &found, &mut self.ready);
        self.held.drain(..end);
        &self.ready
    }
}
