use async_trait::async_trait;

use crate::gate::by_check::checks;
use crate::gate::{Gate, Role, Verdict};
use crate::{BoxError, Inspection, Phase};

/// A final gate that does not verify a check which exits with 0 while its test runner reports
/// failures, as behind `| tail` or `|| true`.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct PrintedFailures;

impl PrintedFailures {
    /// The gate.
    pub fn new() -> Self {
        Self
    }
}

#[async_trait]
impl Gate for PrintedFailures {
    fn name(&self) -> &str {
        "printed failures"
    }

    fn role(&self) -> Role {
        Role::Final
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        if inspection.phase() != Phase::Completing {
            return Ok(Verdict::pass());
        }
        Ok(match checks(inspection.reports()).find(|check| check.has_failed()) {
            Some(check) => Verdict::unverified(format!(
                "`{}` exits with 0, but its own output says that tests failed.\n\n{}",
                check.name, check.evidence
            )),
            None => Verdict::pass(),
        })
    }
}
