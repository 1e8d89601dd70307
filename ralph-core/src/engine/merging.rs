//! The merge of a lane: an attempt in which git does the work, and which is judged like any other.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use ralph_support::{paths, text};

use super::{Halt, Loop};
use crate::completion::Amendment;
use crate::context::TreeContext;
use crate::judge::Judge;
use crate::policy::Decision;
use crate::run::{AgentError, CallState, Entry, ErrorKind, RunState, Usage};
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
    /// Only what it has added to notes files. The given [files](LaneMerge::write) change too.
    Notes,
}

/// The request of [`Loop::merge_lane`].
#[derive(Debug, Clone)]
#[must_use]
pub struct LaneMerge<'a> {
    lane: &'a RunState,
    scope: MergeScope,
    subject: String,
    message: String,
    files: Vec<(PathBuf, String)>,
}

impl<'a> LaneMerge<'a> {
    /// Takes the accepted work of `lane`, in a commit with this subject.
    pub fn new(lane: &'a RunState, scope: MergeScope, subject: impl Into<String>) -> Self {
        let subject: String = subject.into();
        Self { lane, scope, message: subject.clone(), subject, files: Vec::new() }
    }

    /// Gives a file this content in the same commit, whatever the lane has done to it.
    pub fn write(mut self, path: impl Into<PathBuf>, content: impl Into<String>) -> Self {
        self.files.push((path.into(), content.into()));
        self
    }

    /// Sets what stands for an agent's final message, in which detectors look for a promise or a question.
    pub fn message(self, message: impl Into<String>) -> Self {
        Self { message: message.into(), ..self }
    }
}

impl Loop {
    /// Merges the work of a lane, and judges the result. That is an [attempt](crate::run::Attempt::lane),
    /// and no iteration, so no policy is asked.
    ///
    /// What the lane has added to notes files is appended to this run's. The merge is undone as a whole
    /// if it conflicts or is cut off, and outside a lane also if a guard that had passed objects.
    pub async fn merge_lane(&mut self, merge: LaneMerge<'_>) -> Result<Decision, Error> {
        if self.state().current().is_some() || self.state().outcome().is_some() {
            return Err(Error::refused(
                "a run that has stopped or has an open attempt cannot merge",
            ));
        }
        self.begin_step()?;
        let result = self.merge_and_judge(merge).await;
        self.decision_after(result).await
    }

    async fn merge_and_judge(&mut self, merge: LaneMerge<'_>) -> Result<(), Halt> {
        self.halt_if_cancelled()?;
        self.commit_accepted_work().await?;
        self.start_attempt(Some(merge.lane.id().clone())).await?;
        let (context, judge) = (&self.context, &self.judge);
        let added = self.state().steering.added.clone();
        let combining = async {
            tokio::select! {
                biased;
                () = context.run.handle.cancelled() => Some(AgentError::new(ErrorKind::Interrupted, "")),
                combined = combine(context, judge, &added, &merge) => {
                    combined.err().map(|error| AgentError::new(ErrorKind::Crash, error.to_string()))
                }
            }
        };
        let entry = Entry::AgentEnded {
            error: self.writer.drive(combining).await?,
            message: merge.message,
            shortened: false,
            whole_message: None,
            overage_until: None,
            usage: Usage::ZERO,
            state: CallState::Done,
            agent: Some("merge".into()),
            model: None,
            escalation: None,
        };
        self.writer.record(entry).await?;
        self.halt_if_cancelled()?;
        self.finish_attempt(tracing::Span::none()).await
    }
}

/// `added` are the items that the owner has added to the plan.
async fn combine(
    context: &TreeContext,
    judge: &Judge,
    added: &[String],
    merge: &LaneMerge<'_>,
) -> Result<(), BoxError> {
    let work = merge.lane.start().zip(merge.lane.accepted());
    let only_notes = merge.scope == MergeScope::Notes;
    let mut files: BTreeMap<String, Option<Vec<u8>>> = BTreeMap::new();
    for (path, content) in &merge.files {
        let path = paths::within(&judge.files.project, path).to_string_lossy().into_owned();
        files.insert(path, Some(content.clone().into()));
    }
    if let Some((base, theirs)) = work {
        for path in context.changed_paths(base, theirs).await? {
            let is_left_out =
                if only_notes { !judge.files.is_note(&path) } else { judge.files.is_work(&path) };
            if is_left_out || files.contains_key(&path) {
                continue;
            }
            let base = context.tree.read_at(base, &path).await?.map(|file| file.content);
            let theirs = context.tree.read_at(theirs, &path).await?.map(|file| file.content);
            let ours = context.tree.read(path.as_ref()).await?;
            if ours == base {
                files.insert(path, theirs);
                continue;
            }
            let [base, ours, theirs] = [base, ours, theirs].map(Option::unwrap_or_default);
            if judge.files.is_note(&path) {
                files.insert(path, Some(merged_notes(&base, ours, &theirs)));
            } else if let Some(plan) = merged_plan(judge, added, [&base, &ours, &theirs]) {
                files.insert(path, Some(plan.into()));
            }
        }
    }
    let despite_conflicts = merge.scope == MergeScope::WithoutConflicts;
    let work = work.filter(|_| !only_notes);
    let request = Combine::new(work, &files, &merge.subject, despite_conflicts);
    let conflicts = context.tree.combine(request).await?;
    if conflicts.is_empty() || despite_conflicts {
        return Ok(());
    }
    Err(format!("it conflicts with what was merged first, in {}", text::list(conflicts)).into())
}

/// Every lane adds to the end of the same notes, which git would take for a conflict.
fn merged_notes(base: &[u8], mut ours: Vec<u8>, theirs: &[u8]) -> Vec<u8> {
    if ours.last().is_some_and(|last| *last != b'\n') {
        ours.push(b'\n');
    }
    let is_line_end = |byte: &u8| *byte == b'\n';
    let mut added: Vec<&[u8]> =
        theirs.strip_prefix(base).unwrap_or(theirs).split_inclusive(is_line_end).collect();
    if !theirs.starts_with(base) {
        let old: HashSet<&[u8]> = base.split_inclusive(is_line_end).collect();
        added.retain(|line| !old.contains(line));
    }
    // The notes of a blocked item were taken then, and come again with its work.
    let added: Vec<u8> = added.concat();
    let since_base = ours.strip_prefix(base).unwrap_or_default();
    let starts_line = |at: usize| at == 0 || since_base[at - 1] == b'\n';
    if !memchr::memmem::find_iter(since_base, &added).any(starts_line) {
        ours.extend(added);
    }
    ours
}

/// The lane's plan with the items that the owner has added meanwhile. If the run's plan has changed in
/// any other way, this returns `None`, and the two are merged like any file.
fn merged_plan(judge: &Judge, added: &[String], versions: [&[u8]; 3]) -> Option<String> {
    let [base, ours, theirs] = versions.map(String::from_utf8_lossy);
    let with_new_items = |plan: &str| -> Option<String> {
        let mut new = added.iter().filter(|title| !base.contains(*title));
        new.try_fold(plan.to_owned(), |plan, title| {
            let (plan, mut detectors) = ([plan], judge.roster.detectors.iter());
            detectors.find_map(|detector| detector.part.amend(&plan, Amendment::Add(title)).ok()?)
        })
    };
    if with_new_items(&base)? == ours { with_new_items(&theirs) } else { None }
}
