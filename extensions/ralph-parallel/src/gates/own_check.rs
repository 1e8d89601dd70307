use ralph_core::gate::{Gate, Role, Verdict};
use ralph_core::plan::ItemChecks;
use ralph_core::{BoxError, Inspection, Phase, async_trait};

/// Keeps a lane at work until the check of its item passes.
pub(crate) struct OwnCheck(pub String);

impl OwnCheck {
    pub const NAME: &str = "the item's check";
}

#[async_trait]
impl Gate for OwnCheck {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn role(&self) -> Role {
        Role::Audit
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        if inspection.phase() == Phase::Baseline {
            return Ok(Verdict::pass());
        }
        let failure = ItemChecks::run_with_retry(&self.0, &inspection).await;
        Ok(failure.map_or(Verdict::pass(), |output| {
            Verdict::fail(format!("`{}` fails:\n{output}", self.0))
        }))
    }
}
