use std::path::PathBuf;

use ralph_support::text;

use crate::run::{Action, Judgement};

/// The part of a prompt that follows the pinned text. `whole` has, for each failure, the file that
/// holds all of its output.
pub(crate) fn after(iteration: u32, judgement: &Judgement, whole: &[Option<PathBuf>]) -> String {
    let mut feedback = format!("\n\n---\n\n# What the loop found after iteration {iteration}\n");
    let saved = text::list(&judgement.saved);
    let undoes = judgement.failures().any(|gate| gate.action != Action::Keep);
    feedback += &match (judgement.rejected, judgement.saved.is_empty()) {
        (true, false) => format!(
            "\nThat iteration was rejected and undone, except for notes. It is saved as {saved}.\n"
        ),
        (false, false) => {
            format!("\nSome files were restored. What they held is saved as {saved}.\n")
        }
        (_, true) if undoes => {
            "\nThe loop cannot undo changes here. Put right what is named below.\n".into()
        }
        _ => String::new(),
    };
    for (gate, whole) in judgement.failures().zip(whole) {
        let verdict = match gate.action {
            Action::Reject => "Rejected by",
            Action::Restore => "Restored by",
            _ => "Failed",
        };
        feedback += &format!(
            "\n## {verdict}: {}\n\n{}",
            gate.name,
            text::fenced(&text::without_colours(&gate.evidence))
        );
        if let Some(whole) = whole {
            feedback += &format!("\nThe whole output is in {}\n", whole.display());
        }
    }
    feedback
}
