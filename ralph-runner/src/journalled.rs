//! The settings that a run keeps in its journal, from which later commands describe it again.

use ralph_core::LoopBuilder;
use ralph_core::run::RunState;

use crate::Result;
use crate::runs::{self, Runs};
use crate::settings::Layer;

/// The journal's names for the run's settings, and for what the file held when it started.
pub const SETTINGS: &str = "runner";
pub(crate) const SETTINGS_FILE: &str = "runner file";

/// The settings that the run was last opened with. One that another program started has none of
/// ours, and gets those of the project's file.
pub(crate) fn journalled_settings(state: &RunState, runs: &Runs) -> Result<Layer> {
    let journalled = state.data(SETTINGS)?;
    Ok(journalled.unwrap_or_else(|| runs::settings_if_readable(&runs.project).split().0))
}

/// A run that has our settings lacks a gate only if a flag has taken it away. One that another program
/// started may have gates that we know nothing of, and is refused without them.
pub fn allow_dropped_gates(run: LoopBuilder, state: &RunState) -> Result<LoopBuilder> {
    let has_our_settings = state.data::<Layer>(SETTINGS)?.is_some();
    Ok(state.gates().iter().filter(|_| has_our_settings).fold(run, LoopBuilder::dropping_gate))
}
