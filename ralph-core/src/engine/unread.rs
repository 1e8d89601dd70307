//! Tells the user when they edit the prompt or the plan in their checkout, which the run does not read.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::SystemTime;

use ralph_support::fs::read_file;
use ralph_support::paths;

use super::Loop;
use crate::Remedy;

pub(super) struct Unread {
    opened: SystemTime,
    /// Each file is named once.
    named: Vec<PathBuf>,
}

impl Unread {
    pub fn new() -> Self {
        Self { opened: SystemTime::now(), named: Vec::new() }
    }
}

impl Loop {
    pub(super) async fn notice_unread_edits(&mut self) {
        let (project, workspace) = (&self.judge.files.project, self.context.supervisor.dir());
        // A run that works for another leaves this to that one.
        if self.state().parent().is_some()
            || self.state().location().is_none_or(|location| location.branch.is_none())
        {
            return;
        }
        // The prompt is read again on each resume, and the plan is copied only at the start.
        let prompt =
            self.prompts.main.path().map(|path| (path.to_owned(), self.unread.opened, true));
        let plans = self.judge.roster.detectors.iter().flat_map(|detector| detector.part.files());
        let plans = plans.map(|path| (path, self.state().started(), false));
        let mut files: Vec<(PathBuf, SystemTime, bool)> = prompt.into_iter().chain(plans).collect();
        files.retain(|(path, ..)| !self.unread.named.contains(path));

        let (project, workspace) = (project.clone(), workspace.to_owned());
        let (start, context) = (self.state().start().cloned(), &self.context);
        for (path, read_at, is_prompt) in files {
            let (theirs, within) = (project.join(&path), paths::within(&project, &path));
            let written = tokio::fs::metadata(&theirs).await.and_then(|file| file.modified());
            if !written.is_ok_and(|written| written > read_at) {
                continue;
            }
            // A merge, or an editor that saves unchanged text, is no edit.
            let content = ralph_support::blocking(move || read_file(&theirs)).await.flatten().ok();
            let at_start = match &start {
                Some(start) => {
                    context.read_at(start, &within.to_string_lossy()).await.ok().flatten()
                }
                None => None,
            };
            let at_start = at_start.map(|file| file.content);
            let ours = context.tree.read(&within).await.ok().flatten();
            if content == at_start || is_earlier_version(&content, &at_start, &ours) {
                continue;
            }
            let remedy = match is_prompt {
                true => format!("Stop the run and resume it, or {}", Remedy::Tell),
                false => format!(
                    "Stop the run and edit it in {}, or {}",
                    workspace.display(),
                    Remedy::AddItem
                ),
            };
            let name = path.display();
            let notice =
                format!("{name} has changed in your checkout, and that was not read. {remedy}.");
            self.context.run.observers.notice(notice);
            self.unread.named.push(path);
        }
    }
}

/// Whether `theirs` could be what the run's file was when the user merged it: the run has all its lines,
/// and it has lost none since the start. The run may have added more.
fn is_earlier_version(
    theirs: &Option<Vec<u8>>,
    at_start: &Option<Vec<u8>>,
    ours: &Option<Vec<u8>>,
) -> bool {
    fn lines(file: &Option<Vec<u8>>) -> Vec<&[u8]> {
        file.as_deref().unwrap_or_default().split(|byte| *byte == b'\n').collect()
    }
    let (their_lines, our_lines) = (lines(theirs), lines(ours).into_iter().collect::<HashSet<_>>());
    theirs == ours
        || their_lines.len() >= lines(at_start).len()
            && their_lines.iter().all(|line| our_lines.contains(line))
}
