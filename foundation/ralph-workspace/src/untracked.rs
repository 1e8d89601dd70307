//! Which of the user's untracked files a run takes along. The others may be private, and stay where they are.

use std::sync::LazyLock;

use ralph_support::paths::{is_lock_file, is_manifest};
use ralph_support::text::pattern;
use ralph_test_analysis::conventions::{self, FileRole};
use regex::Regex;

static SOURCE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) \.(?: rs | go | pyi? | pyx | [cm]?[jt]sx? | vue | svelte | astro | html | s?css | sass | less | rb | erb
          | php | java | kts? | scala | groovy | clj[sc]? | cs | fs | swift | mm? | [ch](?:pp|xx)? | cc | hh | cu | zig
          | nim | dart | exs? | [eh]rl | hs | mli? | lua | pl | pm | [rR] | jl | (?:ba|z)?sh | ps1 | tf | nix | sol
          | proto | graphql | cmake | mk )$
        | (?:^|/) (?: Dockerfile | migrations?/.+\.sql )$",
    )
});

/// What agents and tools read by its name. Other dotfiles and `.ini` files often hold a login.
static READ_BY_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) (?:^|/) (?: ralph\.toml | (?:AGENTS|CLAUDE|GEMINI)\.md | specs/.+\.md | (?:pytest|mypy)\.ini
          | \.\w+ignore | \.gitattributes | \.editorconfig | \.worktreeinclude | \.\w+-versions? | \.flake8
          | \.(?:babel|coverage|eslint|mocha|nvm|prettier|pylint|swc)rc(?:\.\w+)?
          | \.(?:golangci|rubocop|ruff|rustfmt|clippy)\.\w+ )$",
    )
});

/// Whether `path` is a Markdown file that `text` names, and not only as a part of a longer path. It may stand
/// after `./`, `../`, `/` or the project's own `dir`.
pub(crate) fn is_named_document(path: &str, text: &str, dir: &str) -> bool {
    let is_in_name = |letter: char| letter.is_alphanumeric() || "_-".contains(letter);
    let stands_alone = |(start, _): (usize, &str)| {
        let before = text[..start].trim_end_matches("../").trim_end_matches("./");
        let before = before
            .strip_suffix('/')
            .map_or(before, |before| before.strip_suffix(dir).unwrap_or(before));
        !before.ends_with(|letter: char| is_in_name(letter) || "./".contains(letter))
            && !text[start + path.len()..].starts_with(is_in_name)
    };
    path.ends_with(".md") && text.match_indices(path).any(stands_alone)
}

/// Whether `path` is a test, a source file, a manifest, or a file that tools read by its name.
pub(crate) fn is_taken(path: &str) -> bool {
    if READ_BY_NAME.is_match(path) {
        return true;
    }
    let is_hidden = path.split('/').any(|name| name.starts_with('.'));
    let is_for_checks = match conventions::role(path) {
        FileRole::Test => true,
        FileRole::Settings => !path.ends_with(".ini") && !path.ends_with(".cfg"),
        FileRole::Manifest | FileRole::Source => false,
    };
    !is_hidden
        && (is_for_checks || is_manifest(path) || is_lock_file(path) || SOURCE.is_match(path))
}
