//! The formats of keys that are known to be secret wherever they stand.
//!
//! A match throws an agent's work away, so these are stricter than the shapes by which a variable is withheld.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

use crate::text::pattern;

/// How such keys start, and a pattern for the rest.
const KEYS: &[(&str, &str)] = &[
    ("sk-ant- sk-proj- sk-svcacct- sk-admin- sk-or-v1-", r"[\w-]{40,}"),
    ("sk-", "[[:alnum:]]{20}T3BlbkFJ[[:alnum:]]{20}"),
    ("ghp_ gho_ ghu_ ghs_ ghr_ npm_", "[[:alnum:]]{36,}"),
    ("github_pat_", r"\w{60,}"),
    ("glpat- gldt- glrt-", r"[\w-]{20,}"),
    ("sk_live_ rk_live_", "[[:alnum:]]{24,}"),
    ("xoxb- xoxp- xoxa- xoxr-", "[0-9]{8,14}-[[:alnum:]-]{20,}"),
    ("hooks.slack.com/services/", "T[A-Z0-9]{8,12}/B[A-Z0-9]{8,12}/[[:alnum:]]{24}"),
    ("pypi-AgE hvs. ya29.", r"[\w-]{80,}"),
    ("hf_", "[[:alpha:]]{34}"),
    ("dop_v1_ shpat_", "[[:xdigit:]]{32,64}"),
    ("AKIA ASIA", "[A-Z0-9]{16}"),
    ("AIza", r"[\w-]{35}"),
];

pub(super) const PRIVATE_KEY_START: &str = "-----BEGIN ";

/// Code that only names the header has no line of base64 after it. In JSON, the line ends are escaped.
const PRIVATE_KEY: &str = r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:(?:\s|\\+[nr])+\+?[\w-]+: [\w,. -]+)*(?:\s|\\+[nr])+[[:alnum:]+/=]{40,}(?:(?:\s|\\+[nr])+[[:alnum:]+/=]{16,})*";

#[expect(clippy::expect_used, reason = "the patterns are constants, and tests reach them")]
static ALL: LazyLock<Regex> = LazyLock::new(|| {
    let of_key = |(starts, rest): &(&str, &str)| {
        format!("(?:{}){rest}", starts.split(' ').map(regex::escape).collect::<Vec<_>>().join("|"))
    };
    let patterns: Vec<String> = KEYS.iter().map(of_key).chain([PRIVATE_KEY.to_owned()]).collect();
    RegexBuilder::new(&patterns.join("|")).unicode(false).build().expect("the patterns are valid")
});

/// What people write in the place of a key, in docs and tests.
static PLACEHOLDER: LazyLock<regex::Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u)example|placeholder|change[-_ ]?me|your[-_ ]|x{6}|0{8}|abcdefg|1234567|\*{4}|\.{3}",
    )
});

pub(super) fn is_placeholder(text: &[u8]) -> bool {
    PLACEHOLDER.is_match(&String::from_utf8_lossy(text))
}

pub(super) fn find(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    ALL.find_iter(text).map(|found| found.range()).filter(|range| {
        let key = &text[range.clone()];
        key.starts_with(PRIVATE_KEY_START.as_bytes())
            || (stands_alone(text, range) && !is_placeholder(key))
    })
}

/// Any long run of base64 has `AKIA` in it somewhere.
fn stands_alone(text: &[u8], key: &Range<usize>) -> bool {
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'+';
    let starts_word = match text[..key.start] {
        // An escaped line end, the end of a colour code, or an added line of a diff.
        [.., b'\\', _] | [.., b'[' | b'0'..=b'9', b'm'] | [.., b'\n', b'+'] | [] => true,
        [.., last] => !is_base64(last),
    };
    starts_word && text.get(key.end).is_none_or(|next| !is_base64(*next))
}

/// How many bytes at the end of `text` may be a private key whose last line has yet to come.
pub(super) fn unfinished_private_key(text: &[u8]) -> usize {
    // A key of 16,384 bits takes 13 KB.
    let end = &text[text.len().saturating_sub(16 << 10)..];
    let is_text_of_key =
        |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=\\:,.-_ \t\r\n".contains(byte);
    let open = match memchr::memmem::rfind(end, PRIVATE_KEY_START.as_bytes()) {
        Some(at) => &end[at..],
        None => &[],
    };
    if !open.is_empty()
        && open.iter().all(is_text_of_key)
        && memchr::memmem::find(open, b"-----END").is_none()
    {
        return open.len();
    }
    let starts = |length: &usize| end.ends_with(&PRIVATE_KEY_START.as_bytes()[..*length]);
    (1..PRIVATE_KEY_START.len()).rev().find(starts).unwrap_or(0)
}

/// How many bytes at the end of `text` may turn out to be a key when more follows.
pub(super) fn unfinished(text: &[u8]) -> usize {
    let is_in_key = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-./".contains(byte);
    let word = &text[text.len() - text.iter().rev().take(1024).take_while(is_in_key).count()..];
    let may_be_key = |rest: &&[u8]| {
        let mut starts = KEYS.iter().flat_map(|(starts, _)| starts.split(' ')).map(str::as_bytes);
        starts.any(|start| rest.starts_with(start) || start.starts_with(rest))
    };
    let starts_word = |at: &usize| *at == 0 || !word[at - 1].is_ascii_alphanumeric();
    (0..word.len())
        .filter(starts_word)
        .map(|at| &word[at..])
        .find(may_be_key)
        .map_or(0, <[u8]>::len)
}
