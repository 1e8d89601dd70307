use ralph_core::plan::{ItemStatus, Plan};
use ralph_core::run::RunId;
use ralph_core::{BoxError, async_trait, text};

use super::task::{Progress, Task, TaskSource};

/// A plan as a [`TaskSource`]: a file outside the project, in which the run's merges are ticked off.
///
/// For a plan in the project, use [`Parallel::items`](crate::Parallel::items), whose ticks are in the commits.
#[derive(Debug, Clone)]
pub struct PlanFile(Plan);

impl PlanFile {
    /// A relative path starts from the process's directory.
    pub fn new(plan: Plan) -> Self {
        Self(plan)
    }

    async fn read(&self) -> Result<String, BoxError> {
        let path = self.0.path().display();
        let bytes = tokio::fs::read(self.0.path())
            .await
            .map_err(|error| format!("cannot read {path}: {error}"))?;
        Ok(text::decode_for_editing(&bytes)
            .ok_or(format!("{path} is not UTF-8 text; save it as that"))?)
    }
}

#[async_trait]
impl TaskSource for PlanFile {
    async fn tasks(&self) -> Result<Vec<Task>, BoxError> {
        let list = self.0.parse(&self.read().await?)?;
        let waiting = (0..list.items.len()).filter(|index| {
            list.items[*index].status == ItemStatus::Open && !list.items[*index].ready
        });
        let task = |index: usize| {
            let item = &list.items[index];
            let steps = list.steps(index).into_iter().map(|step| &list.items[step].title);
            let details: String =
                item.criteria.iter().chain(steps).map(|line| format!("- {line}\n")).collect();
            Task {
                check: item.check.clone(),
                ..Task::new(&item.key, &item.title).with_details(details).waiting(!item.ready)
            }
        };
        Ok(list.ready().into_iter().chain(waiting).map(task).collect())
    }

    async fn report(&self, _: &RunId, id: &str, progress: &Progress) -> Result<(), BoxError> {
        let mut text = self.read().await?;
        let list = self.0.parse(&text)?;
        let (status, items) = match (progress, list.position(id)) {
            (Progress::Merged, Some(index)) => {
                (ItemStatus::Done, [vec![index], list.steps(index)].concat())
            }
            (Progress::Blocked(_), Some(index)) => (ItemStatus::Blocked, vec![index]),
            _ => return Ok(()),
        };
        for index in items.into_iter().filter(|index| list.items[*index].status.needs_work()) {
            text = self.0.with_status(&text, index, status)?;
        }
        // A crash must not leave half of the file.
        let file = tokio::fs::canonicalize(self.0.path()).await?;
        let draft = file.with_added_extension("new");
        tokio::fs::copy(&file, &draft).await?;
        tokio::fs::write(&draft, text).await?;
        Ok(tokio::fs::rename(draft, file).await?)
    }
}
