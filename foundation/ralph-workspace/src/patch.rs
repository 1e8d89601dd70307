//! Reads a unified diff line by line.
//!
//! A long patch is cut in the middle, which a strict parser would refuse.

/// One line of a patch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct PatchLine<'a> {
    /// The file that it is about, from the top of the repository.
    pub path: &'a str,
    /// What sort of line it is.
    pub kind: LineKind,
    /// The whole line, with its `+` or `-`, and without its line end.
    pub text: &'a str,
}

/// What sort of line a [`PatchLine`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LineKind {
    /// The first line about a file.
    File,
    /// Says something about the file or a hunk, and is none of the file's content.
    Header,
    /// The file has gained it.
    Added,
    /// The file has lost it.
    Removed,
    /// The file had it, and still has.
    Unchanged,
}

/// The lines of a patch that [`Tree::diff`](crate::Tree::diff) has made.
pub fn patch_lines(patch: &str) -> impl Iterator<Item = PatchLine<'_>> {
    let (mut path, mut is_in_hunk) = ("", false);
    patch.lines().map(move |text| {
        if let Some(names) = text.strip_prefix("diff --git ") {
            // The line is `a/NAME b/NAME`. A name may hold spaces, but both are the same.
            let second = names.get(names.len() / 2 + 1..).unwrap_or_default().trim_matches('"');
            (path, is_in_hunk) = (second.strip_prefix("b/").unwrap_or(second), false);
            return PatchLine { path, kind: LineKind::File, text };
        }
        is_in_hunk |= text.starts_with("@@");
        let kind = match text.as_bytes().first() {
            Some(b'+') if is_in_hunk => LineKind::Added,
            Some(b'-') if is_in_hunk => LineKind::Removed,
            Some(b' ') | None if is_in_hunk => LineKind::Unchanged,
            _ => LineKind::Header,
        };
        PatchLine { path, kind, text }
    })
}

#[cfg(test)]
mod tests {
    use super::LineKind::*;
    use super::*;

    #[test]
    fn content_that_looks_like_a_header_is_content() {
        let patch =
            "diff --git a/a b/c b/a b/c\n--- a/a b/c\n+++ b/a b/c\n@@ -1 +1 @@\n--- x\n+++ y\n z";
        let kinds: Vec<_> = patch_lines(patch).map(|line| line.kind).collect();
        assert_eq!(kinds, [File, Header, Header, Header, Removed, Added, Unchanged]);
        assert!(patch_lines(patch).all(|line| line.path == "a b/c"));
    }
}
