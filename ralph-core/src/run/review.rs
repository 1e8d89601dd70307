use std::fmt;

use serde::{Deserialize, Serialize};

/// Something that the owner should look at before merging. A healthy run has none.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReviewItem {
    /// What sort of thing it is: one of the constants here, or a gate's own word.
    pub kind: String,
    /// What to look at, for a person.
    pub text: String,
}

impl ReviewItem {
    /// Tests, or the data that they use, were changed.
    pub const TESTS_CHANGED: &str = "tests_changed";
    /// Tests were removed or skipped.
    pub const TESTS_REMOVED: &str = "tests_removed";
    /// The configuration of tests, linters or CI was changed.
    pub const CHECK_CONFIGURATION: &str = "check_configuration";
    /// A linter or a type checker is told to pass over new code.
    pub const LINT_SUPPRESSION: &str = "lint_suppression";
    /// The project has a new dependency.
    pub const DEPENDENCIES: &str = "dependencies";
    /// A guard was switched off or relaxed.
    pub const GUARD_OFF: &str = "guard_off";
    /// The owner has accepted work that a critic did not approve.
    pub const REVIEW_OVERRULED: &str = "review_overruled";
    /// A hook changed a pinned file.
    pub const PINNED_FILE_CHANGED: &str = "pinned_file_changed";
}

impl fmt::Display for ReviewItem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

/// Adds those of `items` that `list` lacks.
pub(crate) fn add_new<'a>(
    list: &mut Vec<ReviewItem>,
    items: impl IntoIterator<Item = &'a ReviewItem>,
) {
    for item in items {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
}
