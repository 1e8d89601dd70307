//! Adds this program's commands and flags to the advice in the library's messages.

use ralph_core::Remedy;

pub fn with_flags(message: &str) -> String {
    Remedy::annotate(message, |remedy| match remedy {
        Remedy::Grant => Some("ralph-fleet accept --run RUN"),
        Remedy::AcceptRejection => Some("ralph-fleet accept --run RUN N"),
        Remedy::Answer => Some("ralph-fleet answer --run RUN TEXT"),
        Remedy::Tell => Some("ralph-fleet tell --run RUN TEXT"),
        Remedy::AddItem => Some("ralph-fleet add --run RUN TITLE"),
        Remedy::CopyOrSetUp => Some("--setup"),
        Remedy::WorkInPlace => None,
        other => ralph_runner::advice::flag_for(other),
    })
}
