use std::fmt;

/// Something that not every [`Tree`](crate::Tree) can do. A gate that needs one which the tree lacks
/// is refused at the start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Capability {
    /// Snapshots differ when the files do. Without this, every finished attempt counts as progress.
    Changes,
    /// A [`Diff`](crate::Diff) has a patch.
    Patches,
    /// A [`Snapshot`](crate::Snapshot) says what version control has committed.
    Commits,
    /// [`files_at`](crate::Tree::files_at) and [`read_at`](crate::Tree::read_at) give earlier content.
    History,
    /// [`check_out`](crate::Tree::check_out) makes a copy of the tree.
    Checkout,
    /// [`check_out`](crate::Tree::check_out) makes what a new clone of the run's branch would be.
    FreshCheckout,
    /// [`fork`](crate::Tree::fork), [`combine`](crate::Tree::combine) and
    /// [`remove_fork`](crate::Tree::remove_fork) work.
    Lanes,
}

/// Completes the sentence "It needs ...".
impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Changes => "a workspace that sees which files change",
            Self::Patches => "a workspace that makes patches, such as a git repository",
            Self::Commits => "a git repository",
            Self::History => {
                "a workspace that keeps earlier versions of files, such as a git repository"
            }
            Self::Checkout => "a workspace that can make a checkout",
            Self::FreshCheckout => "a workspace that can make a checkout without what git ignores",
            Self::Lanes => "a repository of its own for each lane, and so cannot work in place",
        })
    }
}
