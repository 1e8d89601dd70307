//! Runs the reviews, which cost money or a person's time, and so come last.

use ralph_support::text;

use super::examination::Examination;
use super::rollback;
use crate::halt::Halt;
use crate::run::{Action, GateReport, Role};
use crate::workspace::Author;

/// Runs the reviews until one objects. The verdict of one that changed the tree is void.
///
/// `approvals` are reports on this same tree. A review that has approved it is not run again.
pub(super) async fn run(exam: &mut Examination<'_>, approvals: &[GateReport]) -> Result<(), Halt> {
    for review in exam.judge.roster.gates_of(Role::Review) {
        if let Some(approval) =
            approvals.iter().find(|report| report.name == review.name && report.passed())
        {
            exam.assessment.add_report(approval.clone());
            continue;
        }
        let reviewed = exam.snapshot().clone();
        // Its changes are undone even if it was interrupted, or a resume would take them for work.
        let result = exam.run_gate(review).await;
        let now = exam.context.snapshot(Author::Agent, &reviewed).await?;
        if now != reviewed {
            let files = text::list(exam.context.changed_paths(&reviewed, &now).await?);
            let evidence =
                format!("The reviewer changed the tree ({files}), so its verdict is void.");
            let subject = &mut exam.assessment.subject;
            subject.reports.retain(|report| report.name != review.name);
            subject.reports.push(GateReport::new(
                &review.name,
                Role::Review,
                Action::Keep,
                evidence,
            ));
            subject.snapshot = now;
            rollback::undo_all(exam, reviewed, Vec::new()).await?;
        }
        result?;
        if !exam.assessment.is_passing() {
            break;
        }
    }
    Ok(())
}
