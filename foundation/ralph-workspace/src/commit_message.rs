//! The messages of our own commits. Many projects check theirs with commitlint's conventional rules.

use std::sync::LazyLock;

use ralph_support::prose::squeeze;
use ralph_support::text::pattern;
use regex::Regex;

/// The most that commitlint allows in a line. It counts as JavaScript does, and bytes are never fewer.
const LONGEST_LINE: usize = 100;

static CONVENTIONAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^((?:build|chore|ci|docs|feat|fix|perf|refactor|revert|style|test)(?:\([^)]{1,40}\))?!?): (\S.*)",
    )
});

/// Names the changed `files`, and has `why` as its body.
pub(crate) fn for_files(files: &[String], why: &str) -> String {
    let describe = |shown: usize| match (files.len() - shown, shown) {
        (0, 0) => "update no file".to_owned(),
        (0, _) => format!("update {}", files.join(", ")),
        (1, 0) => "update one file".to_owned(),
        (all, 0) => format!("update {all} files"),
        (more, _) => format!("update {} and {more} more", files[..shown].join(", ")),
    };
    let fitting = (0..=files.len().min(5)).rev().map(describe).find(|subject| subject.len() <= 64);
    format!("{}\n\n{}", for_title(&fitting.unwrap_or_default()), cut(why))
}

/// A message of one line. `title` keeps its type if it has one.
pub(crate) fn for_title(title: &str) -> String {
    let title = squeeze(title);
    let (kind, subject) = match CONVENTIONAL.captures(&title).map(|found| found.extract()) {
        Some((_, [kind, subject])) => (kind, subject),
        None => ("chore", title.as_str()),
    };
    let subject = subject.trim_end_matches(['.', ' ']);
    let subject = if subject.is_empty() { "update" } else { subject };
    let mut letters = subject.chars();
    let (first, second) = (letters.next().unwrap_or_default(), letters.next().unwrap_or_default());
    // A subject may not start with a capital, and a name such as `API` must keep its own.
    let subject = match first.is_uppercase() && second.is_uppercase() {
        true => format!("work on {subject}"),
        false => first.to_lowercase().chain(subject.chars().skip(1)).collect(),
    };
    cut(&format!("{kind}: {subject}")).trim_end_matches(['.', ' ']).to_owned()
}

/// Lists `subjects`. The one that matters most to a release is its own, since tools read the version from that.
pub(crate) fn for_squash(subjects: &[&str], why: &str) -> String {
    let weight = |subject: &&&str| {
        let kind = CONVENTIONAL
            .captures(subject)
            .and_then(|found| found.get(1))
            .map_or("", |kind| kind.as_str());
        (
            !kind.ends_with('!'),
            !kind.starts_with("feat"),
            !kind.starts_with("fix"),
            kind.starts_with("chore"),
        )
    };
    let mut message = for_title(subjects.iter().min_by_key(weight).copied().unwrap_or_default());
    message += &format!("\n\n{}\n", cut(why));
    if subjects.len() > 1 {
        message
            .extend(subjects.iter().map(|subject| format!("\n{}", cut(&format!("- {subject}")))));
    }
    message.trim_end().to_owned()
}

fn cut(line: &str) -> &str {
    &line[..line.floor_char_boundary(LONGEST_LINE)]
}
