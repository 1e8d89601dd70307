//! Works out the commit and the files that a run with its own branch starts from.

use ralph_support::{BoxError, text};

use super::index::Index;
use super::repo::Repo;
use crate::{Author, Opening, refusal};

/// The subject of the commit that holds the user's uncommitted changes.
pub(super) const UNCOMMITTED: &str = "uncommitted changes at the start of the run";

pub(super) struct StartingPoint {
    pub commit: String,
    /// What the commit holds, and the ignored files that the prompt and the gates rely on.
    pub content: String,
    /// The user's current branch, if the run starts from their checkout.
    pub users_branch: Option<String>,
}

pub(super) async fn at_commit(checkout: &Repo, name: &str) -> Result<StartingPoint, BoxError> {
    let ask = ["rev-parse", "-q", "--verify", "--end-of-options", &format!("{name}^{{commit}}")];
    let commit = checkout.answer(checkout.git(ask)).await?;
    let commit =
        commit.ok_or_else(|| refusal(format!("`{name}` names no commit to start from")))?;
    Ok(StartingPoint { content: commit.clone(), commit, users_branch: None })
}

pub(super) async fn on_remote(clone: &Repo, name: Option<&str>) -> Result<StartingPoint, BoxError> {
    let commit = super::remote::find_start(clone, name).await?;
    at_commit(clone, commit.as_deref().or(name).unwrap_or("HEAD")).await
}

/// The user's checkout as it is, with the changes that `git status` shows.
pub(super) async fn from_checkout(
    checkout: &Repo,
    opening: &Opening,
) -> Result<StartingPoint, BoxError> {
    let head = checkout.head().await?;
    let mut index = Index::new(checkout, opening, "checkout").await?;
    index.add_staged_files(&head).await?;
    let captured = index.capture(&head, Author::User).await?;
    let (content, hidden) = index.without_hidden_edits(&captured, &head).await?;
    if !hidden.is_empty() {
        opening.notice(format!(
            "Git is told to overlook your edits to {}, so the run has the committed version.",
            text::list(hidden.iter().map(|file| checkout.local(file)))
        ));
    }
    let committable = index.committable(&content, &head).await?;
    let commit = match head.commit.as_deref() {
        Some(commit) if head.tree.as_ref() == Some(&committable) => commit.to_owned(),
        parent => checkout.commit(&committable, parent.as_slice(), UNCOMMITTED).await?,
    };
    Ok(StartingPoint { commit, content, users_branch: head.branch })
}
