//! The lowest format version that can read a record.
//!
//! A reader refuses a record of a newer version by name, and reads any other. So a record needs a
//! higher version exactly when an older reader would fail to parse it, or would go wrong by passing
//! over one of its fields. The matches here have no wildcard, so that adding a variant to a stored
//! enum does not compile until it has been given a version.

use super::{Action, Entry, ErrorKind, Judgement, Outcome, Reason, Remembered, Role};

/// The newest format version. This release reads it and all before it.
pub(super) const NEWEST: u32 = 2;

pub(super) fn lowest_for(entry: &Entry) -> u32 {
    match entry {
        Entry::Baseline { judgement, remembered, ending, .. }
        | Entry::Judged { judgement, remembered, ending, .. } => {
            let ending = ending.as_deref().map_or(1, for_outcome);
            for_judgement(judgement).max(for_remembered(remembered)).max(ending)
        }
        Entry::AgentEnded { error, .. } => {
            error.as_ref().map_or(1, |error| for_error_kind(error.kind))
        }
        Entry::Stopped(outcome) => for_outcome(outcome),
        Entry::RollingBack { judgement, .. } => for_judgement(judgement).max(2),
        Entry::RolledBack { .. }
        | Entry::Taken(_)
        | Entry::Lane(_)
        | Entry::AttemptStarted { lane: Some(_), .. } => 2,
        Entry::Opened(_)
        | Entry::Located(_)
        | Entry::Prompt { .. }
        | Entry::Moved(_)
        | Entry::AttemptStarted { lane: None, .. }
        | Entry::Usage { .. }
        | Entry::Judging(_)
        | Entry::ClaimsVoided
        | Entry::Data { .. }
        | Entry::Waiting(_)
        | Entry::Tick
        | Entry::Paused => 1,
    }
}

fn for_remembered(remembered: &Remembered) -> u32 {
    if remembered.deltas.is_empty() { 1 } else { 2 }
}

fn for_judgement(judgement: &Judgement) -> u32 {
    // A reader that passed over a question would let the run complete without the answer.
    if judgement.question.is_some() || judgement.gates.iter().any(|gate| gate.question.is_some()) {
        return 2;
    }
    let gates = judgement.gates.iter();
    gates.map(|gate| for_role(gate.role).max(for_action(gate.action))).max().unwrap_or(1)
}

fn for_role(role: Role) -> u32 {
    match role {
        Role::Guard | Role::Check | Role::Audit | Role::Review => 1,
        Role::Final => 2,
    }
}

fn for_action(action: Action) -> u32 {
    match action {
        Action::Pass | Action::Keep | Action::Restore | Action::Reject => 1,
    }
}

fn for_outcome(outcome: &Outcome) -> u32 {
    use Reason::*;
    match outcome.reason {
        Done | AlreadyDone | AgentFailed | GateFailed | WorkspaceFailed | StoreFailed
        | CostUnknown | Iterations | Time | Cost | Tokens | RateLimit | Policy | NoProgress
        | Oscillation | AgentBlocked | PlanBlocked | Signal | Requested => 1,
        Question => 2,
    }
}

fn for_error_kind(kind: ErrorKind) -> u32 {
    use ErrorKind::*;
    match kind {
        NotInstalled | Auth | Billing | UnknownModel | Config | RateLimit | Outage | Crash
        | Timeout | Silence | ContextFull | TurnCap | Denied | Budget | Interrupted | Unknown => 1,
    }
}
