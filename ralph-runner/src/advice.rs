//! Adds this program's flags to the advice in the library's messages.

use ralph_core::Remedy;
use ralph_core::observer::{AgentEvent, Event};

/// The flag or command of `ralph` that carries out `remedy`, if there is one.
pub fn flag_for(remedy: Remedy) -> Option<&'static str> {
    match remedy {
        Remedy::AddPlan => Some("--plan"),
        Remedy::AddPromise => Some("--promise"),
        Remedy::AcceptAsDone => Some("--ok-if-done"),
        Remedy::CopyOrSetUp => Some("--copy or --setup"),
        Remedy::WorkInPlace => Some("--in-place"),
        Remedy::Unpin => Some("--unprotect"),
        Remedy::GivePrices => Some("--price IN,OUT"),
        Remedy::PassVariable => Some("--env"),
        Remedy::DropContextLimit => Some("--max-context"),
        Remedy::AllowUnverified => Some("--require-verified=false"),
        Remedy::AllowTestChanges => Some("--may-change-tests"),
        Remedy::AllowFewerTests => Some("--allow-fewer-tests"),
        Remedy::Grant => Some("ralph accept"),
        Remedy::AcceptRejection => Some("ralph accept N"),
        Remedy::Answer => Some("ralph answer TEXT"),
        Remedy::Tell => Some("ralph tell TEXT"),
        Remedy::AddItem => Some("ralph add TITLE"),
        Remedy::ChooseList => Some("--plan-key list=NAME"),
        Remedy::SayHowToCount => Some("--junit or --test-pattern"),
        Remedy::ShowInSandbox => Some("--sandbox-read"),
        Remedy::AllowWriting => Some("--sandbox-write"),
        Remedy::TurnSandboxOff => Some("--sandbox=false"),
        Remedy::AllowIterations => Some("--max-iterations"),
        Remedy::GiveCostCap => Some("--max-cost"),
        Remedy::GiveTokenCap => Some("--max-tokens"),
        _ => None,
    }
}

/// Adds this command's flags to the advice in one of the library's messages.
pub fn with_flags(message: &str) -> String {
    Remedy::annotate(message, flag_for)
}

/// Adds flags to those parts of `event` that the library wrote.
pub fn add_flags(event: &mut Event, with_flags: fn(&str) -> String) {
    match event {
        Event::Notice { text, .. } | Event::Agent(AgentEvent::Notice(text)) => {
            *text = with_flags(text);
        }
        Event::GateFinished(report) => {
            for note in &mut report.notes {
                *note = with_flags(note);
            }
        }
        Event::Baseline(found) => {
            for note in found.plan.iter_mut().flat_map(|plan| &mut plan.notes) {
                *note = with_flags(note);
            }
        }
        Event::Stopped(summary) => summary.detail = with_flags(&summary.detail),
        _ => {}
    }
}
