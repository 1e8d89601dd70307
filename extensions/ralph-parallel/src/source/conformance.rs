use ralph_core::BoxError;
use ralph_core::run::RunId;

use super::task::{Progress, TaskSource};

/// Tests that a source keeps the contract of [`TaskSource`].
///
/// `source` has to have at least three tasks, which this uses up. `reopen` gives another handle to the same tasks, as a
/// process would get after a crash.
///
/// # Errors
///
/// The first rule that it breaks, or its own error.
pub async fn check<S: TaskSource>(
    source: S,
    reopen: impl AsyncFn() -> Result<S, BoxError>,
) -> Result<(), BoxError> {
    let run: RunId = "conformance".parse()?;
    let ids = async |source: &S| {
        Ok::<Vec<String>, BoxError>(source.tasks().await?.into_iter().map(|task| task.id).collect())
    };
    let require =
        |holds: bool, rule: &str| if holds { Ok(()) } else { Err(BoxError::from(rule.to_owned())) };

    let all = ids(&source).await?;
    let [first, second, _, ..] = &all[..] else {
        return Err("the source needs three tasks for this test".into());
    };
    require(
        all.iter().all(|id| all.iter().filter(|other| *other == id).count() == 1),
        "each task has an id of its own",
    )?;
    require(
        ids(&source).await? == all,
        "listing the tasks takes none away, and their ids stay the same",
    )?;

    let (mut left, blocked) = (all.clone(), Progress::Blocked("It's \"stuck\".\nWhy?".into()));
    for (id, progress, rule) in [
        (first, Progress::Started, "a task that is started is still listed"),
        (first, Progress::Merged, "a task that is merged is no longer listed, and the others are"),
        (second, Progress::Started, "a task that is started is still listed"),
        (second, blocked, "a task that is blocked is no longer listed, and the others are"),
    ] {
        left.retain(|other| other != id || progress == Progress::Started);
        let is_left =
            |now: Vec<String>| now.len() == left.len() && now.iter().all(|id| left.contains(id));
        source.report(&run, id, &progress).await?;
        require(is_left(ids(&source).await?), rule)?;
        require(
            is_left(ids(&reopen().await?).await?),
            "what has been reported outlasts the process",
        )?;
        source
            .report(&run, id, &progress)
            .await
            .map_err(|error| format!("a report may come twice: {error}"))?;
        require(is_left(ids(&source).await?), "a report that comes twice changes nothing")?;
    }
    let unknown = source.report(&run, "a task that was deleted", &Progress::Merged).await;
    Ok(unknown.map_err(|error| format!("a report on a task that is gone is no error: {error}"))?)
}
