//! The merge of a lane: an attempt in which git does the work, and which is judged like any other.

use std::collections::BTreeMap;

use ralph_support::{BoxFuture, text};

use super::Scheduler;
use crate::Error;
use crate::context::TreeContext;
use crate::halt::Halt;
use crate::policy::Decision;
use crate::run::{Entry, Evidence, MergeFailure, MergedLane, RunState};
use crate::workspace::Combine;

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

/// One part of the request of [`Scheduler::merge_lanes`].
#[derive(Debug, Clone)]
#[must_use]
pub struct LaneMerge<'a> {
    lane: &'a RunState,
    scope: MergeScope,
    subject: String,
    message: String,
    question: Option<String>,
    evidence: Evidence,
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
            evidence: Evidence::None,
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

    /// Says what the lane's work [amounts to](crate::plan::evidence_in), which the diff of a batch does not show.
    pub fn evidence(self, evidence: Evidence) -> Self {
        Self { evidence, ..self }
    }

    /// Asks the owner a question on behalf of the lane.
    pub fn ask(self, question: impl Into<String>) -> Self {
        Self { question: Some(question.into()), ..self }
    }
}

impl Scheduler {
    /// Merges the work of some lanes, each in a commit of its own, and judges the result once. That is an
    /// [attempt](crate::run::Attempt::lanes), and no iteration, so no policy is asked. If a lane other than the first
    /// conflicts, the batch ends before it.
    ///
    /// The merge is undone as a whole if the first conflicts, or if it is cut off. In a run that has the
    /// [whole](super::Scope::Whole) task, it is also undone if a guard that had passed objects.
    pub fn merge_lanes<'a>(
        &'a mut self,
        merges: &'a [LaneMerge<'a>],
    ) -> BoxFuture<'a, Result<Decision, Error>> {
        Box::pin(async move {
            let is_free = self.state().current().is_none() && self.state().outcome().is_none();
            let Some(first) = merges.first().filter(|_| is_free) else {
                return Err(Error::refused(
                    "a merge needs a lane, and a run that has not stopped and has no open attempt",
                ));
            };
            self.0.begin_step()?;
            let result = self.merge_and_judge(merged_lane(first), merges).await;
            self.decision_after(result).await
        })
    }

    async fn merge_and_judge(
        &mut self,
        first: MergedLane,
        merges: &[LaneMerge<'_>],
    ) -> Result<(), Halt> {
        let run = &mut self.0;
        run.halt_if_cancelled()?;
        run.commit_accepted_work().await?;
        run.start_attempt(Entry::AttemptStarted {
            initializer: false,
            lane: Some(first.lane),
            item: first.item,
        })
        .await?;

        let (context, mut count, mut left_out) = (&run.context, 1, Vec::<String>::new());
        let combining = async {
            tokio::select! {
                biased;
                () = context.run.handle.cancelled() => Some(MergeFailure::Interrupted),
                combined = combine(context, merges, &mut count, &mut left_out) => {
                    combined.err().map(|error| MergeFailure::Failed(text::shorten(&error.to_string(), 4096)))
                }
            }
        };
        let failure = run.writer.drive(combining).await?;
        let merges = &merges[..count];
        let message = merges.iter().map(|merge| &*merge.message).collect::<Vec<_>>().join("\n");
        let question = merges.iter().find_map(|merge| merge.question.clone());
        let batch = merges.iter().filter(|_| count > 1).map(merged_lane).collect();
        run.writer.record(Entry::Merged { message, question, failure, batch, left_out }).await?;
        run.halt_if_cancelled()?;
        run.finish_attempt(tracing::Span::none()).await
    }
}

fn merged_lane(merge: &LaneMerge<'_>) -> MergedLane {
    let item = merge.lane.session.parent.as_ref().and_then(|parent| parent.item.clone());
    MergedLane { lane: merge.lane.id().clone(), item, evidence: merge.evidence }
}

/// Sets `count` to how many of `merges` it has begun.
async fn combine(
    context: &TreeContext,
    merges: &[LaneMerge<'_>],
    count: &mut usize,
    left_out: &mut Vec<String>,
) -> Result<(), crate::BoxError> {
    for (index, merge) in merges.iter().enumerate() {
        *count = index + 1;
        let work = merge.lane.start().zip(merge.lane.accepted());
        let work = work.filter(|_| merge.scope != MergeScope::GivenFiles);
        let despite_conflicts = merge.scope == MergeScope::WithoutConflicts;
        let request = Combine::new(work, &merge.files, &merge.subject, despite_conflicts);
        let conflicts = context.tree.combine(request).await?;
        if conflicts.is_empty() || despite_conflicts {
            left_out.extend(conflicts);
        } else if index > 0 {
            *count = index;
            break;
        } else {
            return Err(format!(
                "it conflicts with what was merged first, in {}",
                text::list(conflicts)
            )
            .into());
        }
    }
    Ok(())
}
