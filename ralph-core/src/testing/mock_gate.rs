use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;

use crate::gate::{Gate, Role, Verdict};
use crate::{BoxError, Inspection};

/// A gate with set answers. For any other, see [`gate::from_fn`](crate::gate::from_fn).
///
/// Clones share their count of calls.
#[derive(Debug, Clone)]
pub struct MockGate {
    name: String,
    role: Role,
    rule: Rule,
    calls: Arc<AtomicUsize>,
}

#[derive(Debug, Clone)]
enum Rule {
    ByIteration(Vec<Verdict>),
    NeedsFile(String),
}

impl MockGate {
    fn new(rule: Rule) -> Self {
        Self { name: "mock gate".into(), role: Role::Check, rule, calls: Arc::default() }
    }

    /// Gives the first verdict for the baseline, the second for iteration 1 and so on, and then
    /// repeats the last.
    pub fn verdicts(verdicts: impl IntoIterator<Item = Verdict>) -> Self {
        Self::new(Rule::ByIteration(verdicts.into_iter().collect()))
    }

    /// Always passes.
    pub fn passing() -> Self {
        Self::verdicts([Verdict::pass()])
    }

    /// Always fails, with `evidence`.
    pub fn failing(evidence: impl Into<String>) -> Self {
        Self::verdicts([Verdict::fail(evidence)])
    }

    /// Passes when the workspace has a file at `path`.
    pub fn needs_file(path: impl Into<String>) -> Self {
        Self::new(Rule::NeedsFile(path.into()))
    }

    /// Names the gate.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Makes it a guard, an audit or a review.
    #[must_use]
    pub fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// How often it has judged, the baseline included.
    pub fn calls(&self) -> usize {
        self.calls.load(Ordering::Relaxed)
    }
}

#[async_trait]
impl Gate for MockGate {
    fn name(&self) -> &str {
        &self.name
    }

    fn role(&self) -> Role {
        self.role
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        self.calls.fetch_add(1, Ordering::Relaxed);
        match &self.rule {
            Rule::NeedsFile(path) => Ok(Verdict::pass_if(
                inspection.read(path).await?.is_some(),
                format!("{path} is missing"),
            )),
            Rule::ByIteration(verdicts) => {
                let verdict =
                    verdicts.get(inspection.state().iterations() as usize).or(verdicts.last());
                Ok(verdict.ok_or("the mock gate has no verdicts")?.clone())
            }
        }
    }
}
