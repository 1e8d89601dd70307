//! Builds test names, and bounds their number and length.

use std::collections::BTreeMap;

use super::TestStatus;

const MOST_NAMES: usize = 100_000;
/// A caller may assume that a test which is not named as failing has passed. So in a huge suite,
/// passing and skipped tests must leave room for the failures that come after them.
const MOST_NAMES_BEFORE_ONLY_FAILURES: usize = 90_000;
const LONGEST_NAME: usize = 300;
const DEEPEST_OUTLINE: usize = 32;

pub(super) type Names = BTreeMap<String, TestStatus>;

/// Whether one more name with this status may be kept beside `kept` others.
pub(super) fn has_room(kept: usize, status: TestStatus) -> bool {
    kept < if status.is_failure() { MOST_NAMES } else { MOST_NAMES_BEFORE_ONLY_FAILURES }
}

/// `name`, cut to the longest that is kept.
pub(super) fn cut(name: &str) -> &str {
    &name[..name.floor_char_boundary(LONGEST_NAME)]
}

/// Adds a name if there is room. If it is there already, the worse status wins.
pub(super) fn insert(names: &mut Names, name: &str, status: TestStatus) {
    let name = cut(name);
    if let Some(known) = names.get_mut(name) {
        *known = status.max(*known);
    } else if has_room(names.len(), status) {
        names.insert(name.to_owned(), status);
    }
}

/// `name` inside `parent`, which is a package, file or suite and may be empty.
pub(super) fn join(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent} > {name}") }
}

/// Puts every name inside `parent`.
pub(super) fn qualify(names: &mut Names, parent: &str) {
    for (name, status) in std::mem::take(names) {
        insert(names, &join(cut(parent), &name), status);
    }
}

/// A path as it goes into a name. Only the file name of an absolute path is kept, because the same
/// suite is run in different directories.
pub(super) fn file(path: &str) -> &str {
    if path.starts_with('/') || path.starts_with("file://") {
        path.rsplit('/').next().unwrap_or(path)
    } else {
        path.trim_start_matches("./")
    }
}

/// The titles of the suites around the current line, for runners that show nesting by indentation.
#[derive(Debug, Default)]
pub(super) struct Outline {
    titles: Vec<(usize, String)>,
}

impl Outline {
    /// Enters a suite, and leaves those that were indented as far or further.
    pub fn enter(&mut self, indent: usize, title: &str) {
        self.titles.retain(|(outer, _)| *outer < indent);
        if self.titles.len() < DEEPEST_OUTLINE {
            self.titles.push((indent, cut(title).to_owned()));
        }
    }

    /// The full name of a test that is printed at `indent`.
    pub fn name(&self, indent: usize, test: &str) -> String {
        let suites = self.titles.iter().filter(|(outer, _)| *outer < indent);
        let mut parts: Vec<&str> = suites.map(|(_, title)| title.as_str()).collect();
        parts.push(test);
        parts.join(" > ")
    }
}
