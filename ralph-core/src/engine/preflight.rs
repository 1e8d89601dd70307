//! The checks that are made before a run is opened. They spend nothing and change nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use ralph_support::text;

use super::Loop;
use super::parts::StartupParts;
use crate::agent::Preflight;
use crate::process::Supervisor;
use crate::prompt::Pins;
use crate::run::{Role, Session};
use crate::sandbox::Mounts;
use crate::{BoxError, Error, Remedy};

/// Returns what the user should be told, and the directories that the parts want hidden.
pub(super) async fn check_parts(
    run: &Loop,
    supervisor: &Supervisor,
    pins: &Arc<Pins>,
    is_dry_run: bool,
) -> Result<(Vec<String>, Mounts), BoxError> {
    run.judge.policies.check()?;
    let roster = &run.judge.roster;
    roster.verification.iter().try_for_each(|verification| verification.check())?;
    if run.judge.require_verified == Some(true)
        && !roster.has(Role::Check)
        && !roster.has(Role::Review)
    {
        return Err(format!(
            "the run has to end verified, and no check or review could verify it; add one, or {}",
            Remedy::AllowUnverified
        )
        .into());
    }
    let project = Mounts::new().readable(supervisor.dir());
    let supervisor = supervisor.clone().with_mounts(project);
    let allowance = run.judge.policies.allowance(run.state());
    let mut preflight = Preflight::new(supervisor, allowance).with_pins(Arc::clone(pins));
    if is_dry_run {
        preflight = preflight.thorough();
    }
    let mut notes = preflight.admit(&run.agent).await.map_err(|error| error.message)?;
    for gate in &run.judge.roster.gates {
        let found = gate.part.preflight(&preflight).await;
        let mut found = found.map_err(|error| format!("cannot use `{}`: {error}", gate.name))?;
        // A critic may be the run's own agent.
        found.retain(|note| !notes.contains(note));
        notes.extend(found);
    }
    let withheld = preflight.withheld_from_all();
    if !withheld.is_empty() {
        let (names, remedy) = (withheld.join(", "), Remedy::PassVariable);
        notes.insert(
            0,
            format!("Withheld, because they look like secrets: {names}. You can {remedy}."),
        );
    }
    notes.extend(preflight.supervisor().sandbox_warning().map(str::to_owned));
    Ok((notes, preflight.hidden()))
}

/// Refuses a gate that needs what the run's tree lacks, since it could never judge.
pub(super) fn check_needs(run: &Loop) -> Result<(), String> {
    for gate in &run.judge.roster.gates {
        for capability in gate.part.needs() {
            run.context
                .require(capability)
                .map_err(|why| format!("cannot use `{}`: {why}", gate.name))?;
        }
    }
    Ok(())
}

/// Refuses to go on without a gate of `old`, or if `setup` asks for that without any part of it.
pub(super) fn refuse_missing_parts(
    old: &Session,
    new: &Session,
    startup: &StartupParts,
) -> Result<(), Error> {
    let gates = old
        .gates
        .iter()
        .filter(|name| !new.gates.contains(name) && !startup.dropped_gates.contains(name));
    let mut missing: Vec<String> = gates.map(|name| format!("the gate `{name}`")).collect();
    let remedy = if missing.is_empty() {
        "add that again"
    } else {
        "add that again, or say that it is dropped on purpose"
    };
    if startup.refuse_missing_parts {
        let detectors = old.detectors.iter().filter(|name| !new.detectors.contains(name));
        let policies = old.policies.keys().filter(|name| !new.policies.contains_key(*name));
        missing.extend(detectors.map(|name| format!("the detector `{name}`")));
        missing.extend(policies.map(|name| format!("the policy `{name}`")));
    }
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::refused(format!("the run was last open with {}; {remedy}", text::list(missing))))
}

/// What differs between two sessions, in words for the user.
pub(super) fn changed_parts<'a>(old: &'a Session, new: &'a Session) -> Vec<&'a str> {
    let mut changed: Vec<&str> = Vec::new();
    if old.agent != new.agent {
        changed.push("the agent");
    }
    if BTreeSet::from_iter(&old.gates) != BTreeSet::from_iter(&new.gates) {
        changed.push("the gates");
    }
    if old.safe_defaults && old.sandbox != new.sandbox {
        changed.push("the sandbox");
    }
    if old.detectors != new.detectors {
        changed.push("the detectors");
    }
    for name in old.policies.keys().chain(new.policies.keys()) {
        if old.policies.get(name) != new.policies.get(name) && !changed.contains(&name.as_str()) {
            changed.push(name);
        }
    }
    changed
}
