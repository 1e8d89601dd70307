//! Picks the secrets out of variables and files of settings.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::formats::{PRIVATE_KEY_START, is_placeholder};
use crate::secrets::{holds_secret, is_secret_name};
use crate::text::pattern;

/// A name and its value, as `.env`, JSON, YAML, TOML, INI and `.netrc` write them.
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?mx-u) (?: (?<name>[\w.-]+) ["']? [\ \t]* [=:] [\ \t]* | \b password [\ \t]+ )
        (?u: "(?<double>[^"\n]*)" | '(?<single>[^'\n]*)' | (?<bare>[^\s"'(\[{]+) [\ \t\r]* (?:\#.*)? $ )"#,
    )
});

static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"://(?:[^/\s:@]*:)?([^/\s]+)@|(?i-u:password|pwd|token|secret|key|sig)=([^\s&;]+)")
});

/// The parts of a variable's value that are secret, and that would not stand in any text by chance.
pub(super) fn of_variable<'a>(name: &str, value: &'a str) -> Vec<&'a str> {
    let value = value.trim();
    // These are the names of git's settings, and a marker of our own.
    if name.starts_with("GIT_CONFIG_KEY_") || name.starts_with("RALPH_OWNER_") {
        return Vec::new();
    }
    if value.starts_with('{') {
        return of_file(value);
    }
    let is_url = value.contains("://");
    let mut parts: Vec<&str> = Vec::new();
    if is_url || holds_secret(value) {
        let logins = LOGIN.captures_iter(value).filter_map(|found| found.get(1).or(found.get(2)));
        parts.extend(logins.map(|part| part.as_str()));
    }
    if value.to_ascii_lowercase().starts_with("authorization:") || value.starts_with("Bearer ") {
        parts.extend(value.rsplit(' ').next());
    }
    // `AUTH_URL` is no secret, and neither is the path in `SSH_AUTH_SOCK`.
    let is_whole_secret = match is_url {
        true => name.to_ascii_uppercase().contains("WEBHOOK"),
        false => is_secret_name(name) || (parts.is_empty() && holds_secret(value)),
    };
    if is_whole_secret && !(value.starts_with('/') && Path::new(value).exists()) {
        parts.push(value);
    }
    // JSON escapes these characters, so only what lies between them is sure to stand there as it is.
    let is_escaped = |letter: char| letter.is_control() || "\"\\".contains(letter);
    let pieces = parts.into_iter().flat_map(|part| part.split(is_escaped));
    pieces.filter(|piece| is_distinctive(piece)).collect()
}

/// The secrets in a file of settings, or the lines of a private key.
pub(super) fn of_file(text: &str) -> Vec<&str> {
    let mut found: Vec<&str> = Vec::new();
    if text.starts_with(PRIVATE_KEY_START) && text.contains("PRIVATE KEY") {
        found.extend(text.lines().filter(|line| line.len() >= 40 && !line.contains(' ')));
    }
    // Such as the `master.key` of Rails.
    let whole = text.trim();
    if whole.len() >= 32
        && whole
            .trim_end_matches('=')
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"+/_-".contains(&byte))
    {
        found.push(whole);
    }
    let has_oauth = text.contains("\"oauth\"");
    for setting in SETTING.captures_iter(text) {
        let name = setting.name("name").map_or("password", |name| name.as_str());
        // A stored OAuth login, such as OpenCode's, may leave "token" out of these names.
        let is_token = has_oauth && ["access", "refresh"].contains(&name);
        let name = if is_token { "token" } else { name };
        let value = ["double", "single", "bare"].iter().find_map(|kind| setting.name(kind));
        let value = value.map_or("", |value| value.as_str());
        let is_reference = value.contains("${") || value.trim_start().starts_with(['$', '<', '{']);
        if !is_reference && !is_placeholder(value.as_bytes()) {
            found.extend(of_variable(name, value));
        }
    }
    found
}

fn is_distinctive(value: &str) -> bool {
    let has = |is_of_kind: fn(&u8) -> bool| value.as_bytes().iter().any(is_of_kind);
    let shortest = if has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic) { 8 } else { 12 };
    value.len() >= shortest && !value.starts_with("-----")
}
