//! What the files of a workspace are to a run: work, notes, plans, or inputs of the prompt and gates.

use std::path::{Path, PathBuf};

use crate::paths::{self, Globs};

/// The usual names of the files in which agents keep notes for later iterations. A file of one of these
/// names is a notes file in any directory and letter case.
pub const NOTES_FILES: &[&str] =
    &["progress.txt", "ACTIVITY.md", "activity.md", "GUARDRAILS.md", "AGENTS.md"];

/// Sorts the files of a workspace.
#[derive(Debug, Default)]
pub struct FileKinds {
    /// The user's directory.
    pub project: PathBuf,
    /// Globs for what the prompt and the gates rely on.
    pub inputs: Vec<String>,
    /// Globs for what detectors read, and the agent is meant to edit.
    plans: Vec<String>,
    /// Globs for the notes files that were named.
    notes: Vec<String>,
    input_globs: Globs,
    plan_globs: Globs,
    note_globs: Globs,
}

impl FileKinds {
    /// The error says which glob is not valid.
    pub fn new(
        project: PathBuf,
        input_globs: &[String],
        plan_files: &[PathBuf],
        note_globs: &[String],
    ) -> Result<Self, String> {
        let mut inputs: Vec<String> = Vec::new();
        for glob in input_globs {
            // An input may be an absolute path, or a link to the file that matters.
            let glob = Path::new(glob);
            for path in [paths::normalize(glob), paths::within(&project, glob)] {
                if path.is_relative() {
                    inputs.push(path.to_string_lossy().into_owned());
                }
            }
        }
        inputs.sort();
        inputs.dedup();
        let plans: Vec<String> =
            plan_files.iter().map(|plan| paths::literal(&paths::within(&project, plan))).collect();
        Ok(Self {
            input_globs: Globs::new(&inputs)?,
            plan_globs: Globs::new(&plans)?,
            note_globs: Globs::new(note_globs)?,
            project,
            inputs,
            plans,
            notes: note_globs.to_vec(),
        })
    }

    /// Globs for the files that snapshots must hold even if they are ignored.
    pub fn watched(&self) -> Vec<String> {
        [&self.inputs[..], &self.plans[..], &self.notes[..]].concat()
    }

    /// Whether agents keep notes in it.
    pub fn is_note(&self, path: &str) -> bool {
        let name = paths::file_name(path);
        NOTES_FILES.iter().any(|note| name.eq_ignore_ascii_case(note))
            || self.note_globs.matches(path)
    }

    /// Whether it is neither a note nor a plan.
    pub fn is_work(&self, path: &str) -> bool {
        !self.is_note(path)
            && !self.plan_globs.matches(path)
            && paths::file_name(path) != paths::FINDER_FILE
    }

    /// Whether the prompt or a gate relies on it.
    pub fn is_input(&self, path: &str) -> bool {
        self.input_globs.matches(path) && !self.plan_globs.matches(path)
    }
}
