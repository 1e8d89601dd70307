//! The gates that a run with lanes has besides its own.

mod conflict_markers;
mod nothing_broken;
mod own_check;

use ralph_core::gate::{Gate, Role, Verdict};
use ralph_core::plan::Plan;
use ralph_core::workspace::Capability;
use ralph_core::{BoxError, Inspection, Phase, async_trait, plan, text};

pub(crate) use self::conflict_markers::NoConflictMarkers;
pub(crate) use self::nothing_broken::NothingBroken;
pub(crate) use self::own_check::OwnCheck;

/// Refuses a run that cannot work in lanes, before it has spent anything.
pub(crate) struct CanHaveLanes(pub Option<Plan>);

#[async_trait]
impl Gate for CanHaveLanes {
    fn name(&self) -> &str {
        "lanes"
    }

    fn role(&self) -> Role {
        Role::Guard
    }

    fn needs(&self) -> Vec<Capability> {
        vec![Capability::Lanes]
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        if inspection.phase() == Phase::Iteration {
            return Ok(Verdict::pass());
        }

        // It is for the plan's detector to say why a plan cannot be read.
        if let Some(plan) = &self.0
            && let Ok(list) = plan::read(plan, &inspection).await
            && let cycle @ [_, ..] = &list.cycle()[..]
        {
            let (path, cycle) =
                (plan.path().display(), text::list(cycle.iter().map(|item| &item.key)));
            return Err(format!(
                "{path} has a dependency cycle, so these would never be ready: {cycle}"
            )
            .into());
        }
        Ok(Verdict::pass())
    }
}
