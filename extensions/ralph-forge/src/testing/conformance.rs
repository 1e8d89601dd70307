use ralph_core::async_trait;

use super::Person::{self, Maintainer, Stranger};
use crate::{CheckState, Forge, STATUS_NAME};

/// What people do on a forge. Its repository starts with the default branch `main`, and no issues.
#[async_trait]
pub trait Stage: Send + Sync {
    /// Opens an issue, and returns its number.
    async fn open_issue(&self, by: Person, title: &str, body: &str) -> u64;
    /// Adds a label as the maintainer, or takes it off.
    async fn set_label(&self, issue: u64, label: &str, is_on: bool);
    /// Writes a comment.
    async fn comment(&self, thread: u64, by: Person, body: &str);
    /// Closes an issue or a pull request.
    async fn close(&self, thread: u64);
    /// Makes a branch that is one commit ahead of `main`, and returns that commit.
    async fn push_branch(&self, branch: &str) -> String;
    /// Reports a check. It is never [undecided](CheckState::Undecided).
    async fn report(&self, commit: &str, name: &str, state: CheckState, summary: &str);
    /// Requests changes with this text, and with the same on a line. With `None`, approves.
    async fn review(&self, pull_request: u64, by: Person, changes: Option<&str>);
}

/// Checks the contract of [`Forge`]. Its token is that of a third user, who has write access.
///
/// # Panics
///
/// At the first breach.
#[expect(clippy::expect_used, reason = "a breach is a panic")]
pub async fn conformance(forge: &dyn Forge, stage: &dyn Stage) {
    const ODD: &str = "An \"odd\" text: 100% é 🦀 <b>&amp;</b>";
    const LABEL: &str = "for ralph & co";
    let repository = forge.repository().await.expect("the repository");
    assert_eq!(repository.default_branch, "main");
    forge.check_push("ralph/one").await.expect("no rule is in the way");
    for (login, can_write) in [("maintainer", true), ("stranger", false), ("nobody-at-all", false)]
    {
        assert_eq!(forge.can_write(login).await, Ok(can_write), "{login}");
    }

    let number = stage.open_issue(Stranger, ODD, ODD).await;
    let other = stage.open_issue(Maintainer, "Another", "").await;
    assert_eq!(forge.labelling(number, LABEL).await, Ok(None));
    for issue in [number, other] {
        stage.set_label(issue, LABEL, true).await;
    }
    let labelled = async |label: &str| {
        Vec::from_iter(forge.labelled(label).await.expect("the list").into_keys())
    };
    assert_eq!(labelled(LABEL).await, [number, other]);
    assert_eq!(labelled("for ralf").await, [0_u64; 0], "a misspelt label is on no issue");
    let first = forge.labelling(number, LABEL).await.expect("the events").expect("a labelling");
    let issue = forge.issue(number).await.expect("the issue");
    assert_eq!((&*issue.title, &*issue.body, &*issue.author.login), (ODD, ODD, "stranger"));
    assert!(issue.is_open_with(LABEL) && first.by.login == "maintainer" && !first.by.is_bot);
    stage.close(other).await;
    assert_eq!(
        forge.labelling(other, LABEL).await,
        Ok(None),
        "closing an issue voids its labelling"
    );
    stage.set_label(number, LABEL, false).await;
    assert_eq!(
        labelled(LABEL).await,
        [0_u64; 0],
        "neither a closed issue nor one without the label is listed"
    );
    assert!(forge.issue(9999).await.is_err());

    // These are more than a page on any forge, and the labelling comes after them.
    for count in 0..105 {
        stage.comment(number, Stranger, &count.to_string()).await;
        if count == 99 {
            assert_eq!(forge.comments(number).await.expect("the comments").len(), 100);
        }
    }
    stage.set_label(number, LABEL, true).await;
    assert!(
        forge
            .labelling(number, LABEL)
            .await
            .expect("the events")
            .is_some_and(|last| last.id > first.id)
    );
    forge.put_comment(number, None, "First").await.expect("a comment");
    let ours = forge.comments(number).await.expect("the comments").pop().expect("our comment");
    forge.put_comment(number, Some(ours.id), ODD).await.expect("an edit");
    let comments = forge.comments(number).await.expect("the comments");
    assert!(
        comments.len() == 106 && comments.is_sorted_by_key(|comment| comment.id),
        "{} comments",
        comments.len()
    );
    assert!(comments.last().is_some_and(|last| last.body == ODD && repository.is_us(&last.author)));

    stage.push_branch("ralph/two").await;
    forge.open_pull_request("ralph/two", "main", "Two", "").await.expect("another pull request");
    let commit = stage.push_branch("ralph/one").await;
    assert_eq!(forge.find_pull_request("ralph/one", "main").await, Ok(None));
    let opened =
        forge.open_pull_request("ralph/one", "main", ODD, "First").await.expect("a pull request");
    forge.describe_pull_request(opened.number, ODD).await.expect("a new text");
    let found = forge
        .find_pull_request("ralph/one", "main")
        .await
        .expect("a search")
        .expect("the pull request");
    assert_eq!(
        (found.number, &*found.body, &found.head, &*found.base, found.closed),
        (opened.number, ODD, &commit, "main", None)
    );
    assert!(forge.issue(opened.number).await.is_err(), "a pull request is no issue");

    assert_eq!(forge.checks(&commit).await, Ok(Vec::new()));
    stage.report(&commit, "test", CheckState::Pending, "").await;
    stage.report(&commit, "test", CheckState::Failed, "2 failed").await;
    forge.mark_verified(&commit, &ODD.repeat(9)).await.expect("a status");
    let mut checks = forge.checks(&commit).await.expect("the checks");
    checks.sort_by(|one, other| one.name.cmp(&other.name));
    let states: Vec<(&str, CheckState)> =
        checks.iter().map(|check| (&*check.name, check.state)).collect();
    assert_eq!(states, [(STATUS_NAME, CheckState::Passed), ("test", CheckState::Failed)]);
    assert!(checks.iter().any(|check| check.summary.contains("2 failed")));

    stage.review(opened.number, Maintainer, Some("Rename it.")).await;
    let reviews = forge.requested_changes(opened.number).await.expect("the reviews");
    let [review] = &reviews[..] else { panic!("one review, and not {reviews:?}") };
    assert!(review.author.login == "maintainer" && review.body == "Rename it.");
    assert!(
        matches!(&review.remarks[..], [(place, text)] if !place.is_empty() && text == "Rename it."),
        "{review:?}"
    );
    stage.review(opened.number, Maintainer, None).await;
    assert_eq!(
        forge.requested_changes(opened.number).await,
        Ok(Vec::new()),
        "an approval withdraws the request"
    );

    stage.close(opened.number).await;
    let closed = forge.pull_request(opened.number).await.expect("the pull request");
    assert!(closed.closed.is_some() && !closed.is_merged);
    assert!(
        forge.find_pull_request("ralph/one", "main").await.expect("a search").is_some(),
        "a closed one is found too"
    );
}
