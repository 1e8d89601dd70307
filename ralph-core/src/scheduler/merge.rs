//! The merge of a lane: an attempt in which git does the work, and which is judged like any other.

use std::collections::BTreeMap;

use ralph_support::text;

use super::Scheduler;
use crate::context::TreeContext;
use crate::halt::Halt;
use crate::policy::Decision;
use crate::run::{Entry, MergeFailure, RunState};
use crate::workspace::Combine;
use crate::{BoxError, Error};

/// How much of a lane's work is merged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum MergeScope {
    /// All of it. A conflict rejects the merge.
    All,
    /// All but the files that conflict, which stay as they are.
    WithoutConflicts,
    /// None of it. Only the [given files](LaneMerge::write) change.
    GivenFiles,
}

/// The request of [`Scheduler::merge_lane`].
#[derive(Debug, Clone)]
#[must_use]
pub struct LaneMerge<'a> {
    lane: &'a RunState,
    scope: MergeScope,
    subject: String,
    message: String,
    question: Option<String>,
    files: BTreeMap<String, Option<Vec<u8>>>,
}

impl<'a> LaneMerge<'a> {
    /// Takes the accepted work of `lane`, in a commit with this subject.
    pub fn new(lane: &'a RunState, scope: MergeScope, subject: impl Into<String>) -> Self {
        let subject: String = subject.into();
        Self {
            lane,
            scope,
            message: subject.clone(),
            subject,
            question: None,
            files: BTreeMap::new(),
        }
    }

    /// Gives a file this content in the same commit, or with `None` removes it, whatever the lane has
    /// done to it. `path` is as [`Scheduler::locate`] gives it.
    pub fn write(mut self, path: impl Into<String>, content: Option<Vec<u8>>) -> Self {
        self.files.insert(path.into(), content);
        self
    }

    /// As [`write`](Self::write), for the [text of a plan](Scheduler::read_plan).
    pub fn write_plan(self, path: &str, text: &str) -> Self {
        let files = crate::plan::folder::split(path, text).into_iter();
        files.fold(self, |merge, (path, content)| merge.write(path, Some(content.into())))
    }

    /// Sets the attempt's message, in which a detector may look for a promise that the lane's agent made.
    pub fn message(self, message: impl Into<String>) -> Self {
        Self { message: message.into(), ..self }
    }

    /// Asks the owner a question on behalf of the lane.
    pub fn ask(self, question: impl Into<String>) -> Self {
        Self { question: Some(question.into()), ..self }
    }
}

impl Scheduler {
    /// Merges the work of a lane, and judges the result. That is an [attempt](crate::run::Attempt::lane),
    /// and no iteration, so no policy is asked.
    ///
    /// The merge is undone as a whole if it conflicts or is cut off. In a run that has the
    /// [whole](super::Scope::Whole) task, it is also undone if a guard that had passed objects.
    pub async fn merge_lane(&mut self, merge: LaneMerge<'_>) -> Result<Decision, Error> {
        if self.state().current().is_some() || self.state().outcome().is_some() {
            return Err(Error::refused(
                "a run that has stopped or has an open attempt cannot merge",
            ));
        }
        self.0.begin_step()?;
        let result = self.merge_and_judge(merge).await;
        self.decision_after(result).await
    }

    async fn merge_and_judge(&mut self, merge: LaneMerge<'_>) -> Result<(), Halt> {
        let run = &mut self.0;
        run.halt_if_cancelled()?;
        run.commit_accepted_work().await?;
        let item = merge.lane.session.parent.as_ref().and_then(|parent| parent.item.clone());
        run.start_attempt(Entry::AttemptStarted {
            initializer: false,
            lane: Some(merge.lane.id().clone()),
            item,
        })
        .await?;

        let context = &run.context;
        let combining = async {
            tokio::select! {
                biased;
                () = context.run.handle.cancelled() => Some(MergeFailure::Interrupted),
                combined = combine(context, &merge) => {
                    combined.err().map(|error| MergeFailure::Failed(text::shorten(&error.to_string(), 4096)))
                }
            }
        };
        let failure = run.writer.drive(combining).await?;
        run.writer
            .record(Entry::Merged { message: merge.message, question: merge.question, failure })
            .await?;
        run.halt_if_cancelled()?;
        run.finish_attempt(tracing::Span::none()).await
    }
}

async fn combine(context: &TreeContext, merge: &LaneMerge<'_>) -> Result<(), BoxError> {
    let work = merge.lane.start().zip(merge.lane.accepted());
    let work = work.filter(|_| merge.scope != MergeScope::GivenFiles);
    let despite_conflicts = merge.scope == MergeScope::WithoutConflicts;
    let request = Combine::new(work, &merge.files, &merge.subject, despite_conflicts);
    let conflicts = context.tree.combine(request).await?;
    if conflicts.is_empty() || despite_conflicts {
        return Ok(());
    }
    Err(format!("it conflicts with what was merged first, in {}", text::list(conflicts)).into())
}
