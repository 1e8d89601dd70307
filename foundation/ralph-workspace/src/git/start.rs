//! Works out the commit and the files that a run with its own branch starts from.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};

use ralph_support::fs::read_file;
use ralph_support::paths::Globs;
use ralph_support::screen::LARGEST_FILE;
use ralph_support::{BoxError, blocking, text};

use super::index::{Index, Pending};
use super::repo::{Repo, path};
use super::screening;
use super::setup::Setup;
use crate::{Author, Head, Opening, refusal, untracked};

/// These words mark the commit that holds the user's uncommitted changes, also in the runs of earlier releases.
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
    checkout.fetch_files_of(&commit).await?;
    Ok(StartingPoint { content: commit.clone(), commit, users_branch: None })
}

pub(super) async fn on_remote(clone: &Repo, name: Option<&str>) -> Result<StartingPoint, BoxError> {
    let commit = super::remote::find_start(clone, name).await?;
    at_commit(clone, commit.as_deref().or(name).unwrap_or("HEAD")).await
}

/// The user's checkout, with its tracked and staged work, and those untracked files that belong to the project.
pub(super) async fn from_checkout(
    checkout: &Repo,
    opening: &Opening,
    setup: &Setup,
) -> Result<StartingPoint, BoxError> {
    let head = checkout.head().await?;
    let mut index = Index::new(checkout, opening, "checkout").await?;
    index.add_staged_files(&head).await?;
    index.load(&checkout.tree_of(&head), &head).await?;
    index.refresh().await?;
    // The files are picked before git reads them, which would put their content into the user's repository.
    let mut pending = index.pending(&head, Author::User).await?;
    let copied: BTreeSet<Vec<u8>> = setup.files_to_copy(checkout).await?.into_iter().collect();
    pending.new.retain(|file| !copied.contains(file));
    if head.commit.is_some() {
        let inputs = text_of_inputs(checkout, opening);
        let dir = opening.supervisor().dir().to_string_lossy();
        pending.new.retain(|file| {
            untracked::is_taken(&String::from_utf8_lossy(file))
                || untracked::is_named_document(&checkout.local(file), &inputs, &dir)
        });
    }
    leave_out_findings(checkout, opening, &head, &mut pending).await?;
    let captured = index.apply(pending, &head).await?;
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
        parent => {
            let base = checkout.tree_of(&head);
            let taken = checkout.changed(&base, &committable).await?;
            if !taken.is_empty() {
                opening.notice(format!(
                    "The run starts with your uncommitted {}.",
                    text::list(taken.iter().map(|file| checkout.local(file)))
                ));
            }
            let message = checkout
                .describe(&base, &committable, &format!("These were the {UNCOMMITTED}."))
                .await?;
            checkout.commit(&committable, parent.as_slice(), &message).await?
        }
    };
    Ok(StartingPoint { commit, content, users_branch: head.branch })
}

/// The text of the prompt, the plan and the like, in which they may name other documents.
fn text_of_inputs(checkout: &Repo, opening: &Opening) -> String {
    let dir = checkout.top.join(&checkout.prefix);
    opening
        .watched()
        .iter()
        .filter_map(|file| Some(text::decode(&read_file(&dir.join(file)).ok()?)? + "\n"))
        .collect()
}

/// Takes the files that add a secret, or are too large, out of `pending`. The run cannot do without an input.
async fn leave_out_findings(
    checkout: &Repo,
    opening: &Opening,
    head: &Head,
    pending: &mut Pending,
) -> Result<(), BoxError> {
    let (repo, files) =
        (checkout.clone(), [&pending.inputs[..], &pending.edited, &pending.new].concat());
    let suspects = blocking(move || {
        let screen = repo.screen();
        let look_at = |file: Vec<u8>| {
            let full = repo.top.join(path(&file));
            let size = full.symlink_metadata().ok().filter(Metadata::is_file)?.len();
            let content = if size > LARGEST_FILE { Vec::new() } else { fs::read(full).ok()? };
            let suspects = screening::suspects_in(&repo, &screen, &file, size, &content);
            (!suspects.is_empty()).then_some((file, suspects))
        };
        files.into_iter().filter_map(look_at).collect::<BTreeMap<_, _>>()
    });
    let (inputs, mut left) = (Globs::new(opening.watched())?, Vec::<String>::new());
    for (file, mut suspects) in suspects.await? {
        // Git LFS is made for large files, and git-crypt for secret ones.
        let filter =
            checkout.text(checkout.git(["check-attr", "filter", "--"]).arg(path(&file))).await?;
        if filter.ends_with(": lfs") && suspects.iter().any(screening::Suspect::is_too_large) {
            let full = checkout.top.join(path(&file));
            suspects = screening::suspects_in_lfs(checkout, &file, full).await?;
        }
        let findings =
            screening::confirm(checkout, suspects, head.commit.as_deref().as_slice()).await?;
        if findings.is_empty() || filter.contains(": filter: git-crypt") {
            continue;
        }
        if inputs.matches(&checkout.local(&file)) {
            return Err(refusal(format!(
                "the run would have to commit {}; take that out, or commit it yourself",
                text::list(findings)
            )));
        }
        for files in [&mut pending.edited, &mut pending.new] {
            files.retain(|other| *other != file);
        }
        left.extend(findings);
    }
    if !left.is_empty() {
        opening.notice(format!(
            "The run starts without your changes to these files: {}. To give it one, commit it.",
            text::list(left)
        ));
    }
    Ok(())
}
