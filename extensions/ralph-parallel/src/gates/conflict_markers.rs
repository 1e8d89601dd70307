use ralph_core::gate::{Gate, Role, Verdict};
use ralph_core::{BoxError, Inspection, async_trait, text};

/// Rejects a lane's iteration that leaves the markers of a conflict in a file. The loop's own merges
/// leave none, but an agent may make one of its own.
pub(crate) struct NoConflictMarkers;

fn conflicts_in(content: Option<String>) -> usize {
    let content = content.unwrap_or_default();
    content
        .lines()
        .filter(|line| line.starts_with("<<<<<<< ") || line.starts_with(">>>>>>> "))
        .count()
}

#[async_trait]
impl Gate for NoConflictMarkers {
    fn name(&self) -> &str {
        "conflict markers"
    }

    fn role(&self) -> Role {
        Role::Guard
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        let Some(accepted) = inspection.state().accepted() else { return Ok(Verdict::pass()) };
        let mut marked: Vec<&str> = Vec::new();
        for change in &inspection.diff().changes {
            // A file that is not text has none.
            let now = conflicts_in(inspection.read(&change.path).await.unwrap_or_default());
            if now > 0 && now > conflicts_in(inspection.read_at(accepted, &change.path).await?) {
                marked.push(&change.path);
            }
        }
        if marked.is_empty() {
            return Ok(Verdict::pass());
        }
        let evidence =
            format!("Conflict markers were left in {}. Resolve the conflict.", text::list(&marked));
        Ok(Verdict::reject(evidence).blaming(marked))
    }
}
