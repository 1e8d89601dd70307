//! Finding the stubs that a patch adds.

use std::collections::HashMap;

use std::sync::LazyLock;

use ralph_support::text::pattern;
use regex::Regex;

use crate::{LineKind, patch_lines};

/// Code that stands in for work which is still to do.
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?x) \b(?:todo|unimplemented)!\s*[(\[{]
        | \b(?:raise|throw\ new|throw)\ +NotImplemented(?:Error|Exception)?\b
        | (?:^|\s)(?://+!?|\#|/\*+|\*|--|<!--|;+)\s*(?:TODO|FIXME|XXX)\b
        | \b(?:TODO|FIXME)[:(]
        | (?i:(?:error|exception|panic!?)\(["'`](?:not\ (?:yet\ )?implemented|unimplemented|todo\b))"#,
    )
});

/// The lines such as `todo!()` that `patch` adds, each after its file. Those that have only moved are left out.
pub fn added_placeholders(patch: &str) -> Vec<(&str, &str)> {
    let (mut added, mut removed) = (Vec::<(&str, &str)>::new(), HashMap::<&str, usize>::new());
    for line in patch_lines(patch) {
        let text = line.text.get(1..).unwrap_or_default();
        match line.kind {
            LineKind::Added if PLACEHOLDER.is_match(text) => added.push((line.path, text.trim())),
            LineKind::Removed if PLACEHOLDER.is_match(text) => {
                *removed.entry(text.trim()).or_default() += 1
            }
            _ => {}
        }
    }
    added.retain(|(_, text)| {
        removed.get_mut(text).filter(|count| **count > 0).map(|count| *count -= 1).is_none()
    });
    added
}
