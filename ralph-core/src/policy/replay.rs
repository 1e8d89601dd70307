use super::{Decision, Policies, StopPolicy};
use crate::run::{Entry, FormatError, Outcome, Record, RunState};

/// Where other policies would have ended a recorded run.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Replay {
    /// How it would have ended: by one of the policies, or by completing as it really did. `None` if
    /// the record ends before either.
    pub outcome: Option<Outcome>,
    /// The run up to that point, with its iterations, usage and time.
    pub state: RunState,
}

/// Asks `policies`, and no others, before each attempt of a recorded run. No agent is called.
///
/// Attempts are taken whole, although a live run would have cut the last one short at its cap.
/// Waits are those that the run really made.
pub fn replay(
    records: impl IntoIterator<Item = Record>,
    policies: impl IntoIterator<Item = Box<dyn StopPolicy>>,
) -> Result<Replay, FormatError> {
    let policies: Policies = policies.into_iter().collect();
    let ask = |state: &RunState| match policies.decide(state) {
        Decision::Stop { reason, detail } => Some(state.outcome_for(reason, detail)),
        _ => None,
    };
    let mut outcome = None;
    let state = RunState::fold_while(records, |state, record| {
        let is_between_attempts = state.current().is_none() && state.baseline().is_some();
        if is_between_attempts
            && matches!(
                record.entry,
                Entry::AttemptStarted { lane: None, .. } | Entry::Tick | Entry::Waiting(_)
            )
        {
            state.set_time(record.at, record.elapsed);
            outcome = ask(state);
        }
        outcome.is_none()
    })?;
    let completed =
        state.outcome().or(state.ending.as_ref()).filter(|outcome| outcome.is_completed());
    let outcome = outcome.or(completed.cloned()).or_else(|| ask(&state));
    Ok(Replay { outcome, state })
}
