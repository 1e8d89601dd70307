//! Runs the gates on a tree that no agent is to blame for, so that they have something to compare
//! later iterations with.

use std::sync::Arc;

use ralph_support::text;

use super::assessment::Assessment;
use super::ending::{self, Conclusion};
use super::examination::Examination;
use super::{Judge, Ruling, failing_checks, final_stage, outside, reviews};
use crate::context::TreeContext;
use crate::gate::Phase;
use crate::halt::Halt;
use crate::run::{Action, Attempt, GateReport, Reason, Role, RunState, Snapshot};
use crate::workspace::{Author, Capture};
use crate::writer::Writer;
use crate::{Error, Remedy};

pub(super) async fn first(
    judge: &Judge,
    context: &Arc<TreeContext>,
    writer: &mut Writer,
) -> Result<Ruling, Halt> {
    let snapshot = context.tree.snapshot(Capture::new(Author::User, None)).await?;
    let mut exam = Examination::new(judge, context, writer, Phase::Baseline, snapshot);
    run_gates(&mut exam).await?;
    if outside::compare(&mut exam).await? {
        let awaits_initializer = exam.assessment.subject.awaits_initializer;
        exam.assessment =
            Assessment::new(Phase::Baseline, exam.snapshot().clone(), awaits_initializer);
        run_gates(&mut exam).await?;
    }
    let failing: Vec<&str> =
        exam.assessment.reports().iter().flat_map(GateReport::failing).collect();
    if !failing.is_empty()
        && !judge.roster.detectors.is_empty()
        && exam.writer.state.parent().is_none()
    {
        context
            .run
            .observers
            .notice(format!("These tests fail before any work: {}.", text::list(failing)));
    }
    let open =
        exam.assessment.plan.as_ref().map_or(0, |plan| plan.total - plan.done - plan.blocked);
    if let Some(most) =
        judge.allowance(&exam.writer.state).iterations().filter(|most| open > *most as usize)
    {
        context.run.observers.notice(format!("The plan has {open} open items, and the run may make only {most} iterations. To finish it in one go, {}.", Remedy::AllowIterations));
    }
    let is_done = is_done_before_any_work(&exam)?;
    exam.accept(Some("The files as the checks left them.")).await?;
    final_stage::take_baseline(&mut exam).await?;
    if !is_done {
        let blocked = exam.assessment.blocked_reason();
        let ending = blocked.map(|why| Conclusion::unverified(Reason::PlanBlocked, why));
        return Ok(ruling(exam.assessment, ending));
    }
    let mut ending = complete(&mut exam, Reason::AlreadyDone).await?;
    if let Some(ending) = &mut ending
        && judge.roster.has(Role::Review)
    {
        ending.detail += "; with no work to look at, no review was run";
    }
    Ok(ruling(exam.assessment, ending))
}

pub(super) async fn after_edits(
    judge: &Judge,
    context: &Arc<TreeContext>,
    writer: &mut Writer,
    edited: Snapshot,
    author: Author,
) -> Result<Ruling, Halt> {
    let diff = context.diff(writer.state.accepted().unwrap_or(&edited), &edited).await?;
    // A run that was about to complete still does, if the tree passes as it is now. What the user
    // has edited may be a new task, though.
    let is_new_task = author == Author::User && !diff.changes.is_empty();
    let completion = writer.state.ending.as_ref().filter(|ending| ending.is_completed());
    let completion = completion.map(|ending| ending.reason);
    let has_changed_work = diff.changes.iter().any(|change| judge.files.is_work(&change.path));

    let rejudged = attempt_to_rejudge(&writer.state).cloned();
    let is_same_tree = diff.changes.is_empty();

    let mut exam = Examination::new(judge, context, writer, Phase::Edited, edited);
    exam.assessment.subject.message =
        rejudged.as_ref().map(|attempt| attempt.message.as_str().into());
    exam.assessment.subject.diff = Arc::new(diff);
    exam.assessment.subject.author = author;
    run_gates(&mut exam).await?;
    if rejudged.is_some() || completion.is_some() {
        failing_checks::retry_or_tolerate(&mut exam).await?;
    }
    exam.accept(Some("Edits made between iterations.")).await?;
    if rejudged.is_some() {
        let mut edited = Assessment::new(Phase::Edited, exam.snapshot().clone(), false);
        edited.subject = exam.assessment.subject.clone();
        final_stage::take_lasting_baseline(&mut exam, edited).await?;
    } else {
        final_stage::take_baseline(&mut exam).await?;
    }

    if exam.writer.state.awaits_initializer() && !exam.writer.state.attempts().is_empty() {
        after_initializer(&mut exam).await?;
    }

    let mut ending: Option<Conclusion> = None;
    if let Some(attempt) = rejudged {
        let is_reviewed = is_same_tree && !attempt.judgement.rejected;
        let approvals = if is_reviewed { &attempt.judgement.gates[..] } else { &[] };
        ending = finish_without_agent(&mut exam, approvals).await?;
    } else if let Some(reason) = completion
        && !is_new_task
        && exam.assessment.checks_pass()
    {
        keep_reviews(&mut exam, has_changed_work);
        ending = complete(&mut exam, reason).await?;
    } else if exam.assessment.reports().iter().any(|report| report.question.is_some())
        && ending::needs_answer(&exam, true)
    {
        ending = Some(Conclusion::question(exam.assessment.reports()));
    }
    Ok(ruling(exam.assessment, ending))
}

/// The attempt that the owner has accepted, or has answered a gate about. If an instruction has come
/// too, an agent has to see that first.
fn attempt_to_rejudge(state: &RunState) -> Option<&Attempt> {
    let steering = &state.steering;
    let number = steering
        .to_rejudge
        .filter(|_| steering.instructions_shown == steering.instructions.len())?;
    state.attempts().iter().find(|attempt| attempt.number == number)
}

async fn finish_without_agent(
    exam: &mut Examination<'_>,
    approvals: &[GateReport],
) -> Result<Option<Conclusion>, Halt> {
    if ending::is_done(exam) {
        reviews::run(exam, approvals).await?;
    }
    if ending::is_done(exam) {
        final_stage::verify(exam).await?;
    }
    if ending::is_done(exam) {
        return Ok(Some(Conclusion::completed(Reason::Done, exam.assessment.reports())));
    }
    let needs_answer = ending::needs_answer(exam, true);
    Ok(needs_answer.then(|| Conclusion::question(exam.assessment.reports())))
}

/// Does not run the reviews again, since they cost money. An approval stands if only commits, notes or
/// plans have changed.
fn keep_reviews(exam: &mut Examination<'_>, has_changed_work: bool) {
    for review in exam.judge.roster.gates_of(Role::Review) {
        let Some(mut report) = exam.writer.state.last_kept_report(&review.name).cloned() else {
            continue;
        };
        if has_changed_work {
            report.action = Action::Keep;
            report.evidence = "A hook changed the work after it was reviewed.".into();
            report.may_complete = true;
        }
        exam.assessment.add_report(report);
    }
}

/// Verifies a tree that no agent is waiting to hear about. Returns `None` if the run has to go on.
async fn complete(exam: &mut Examination<'_>, reason: Reason) -> Result<Option<Conclusion>, Halt> {
    final_stage::verify(exam).await?;
    let reports = exam.assessment.reports();
    // What a guard says of the owner's own tree holds nothing up.
    let stops_completion = |report: &GateReport| {
        let counts = matches!(report.role, Role::Review | Role::Final);
        counts && !report.passed() && (exam.requires_verified() || !report.may_complete)
    };
    Ok((!reports.iter().any(stops_completion)).then(|| Conclusion::completed(reason, reports)))
}

/// Has the guards take their baselines again, so that what an initializer made is protected. The
/// checks have just run on this tree, and are not run again.
pub(super) async fn after_initializer(exam: &mut Examination<'_>) -> Result<(), Halt> {
    if exam.assessment.reports().iter().any(|report| report.holds_initializer) {
        return Ok(());
    }
    let mut baseline = Assessment::new(Phase::Baseline, exam.snapshot().clone(), true);
    baseline.subject.reports = exam.assessment.reports().to_vec();
    let iteration = std::mem::replace(&mut exam.assessment, baseline);
    exam.run_gates(Role::Guard).await?;
    exam.run_gates(Role::Audit).await?;
    final_stage::take_baseline(exam).await?;
    let baseline = std::mem::replace(&mut exam.assessment, iteration);
    exam.assessment.data.extend(baseline.data);
    Ok(())
}

async fn run_gates(exam: &mut Examination<'_>) -> Result<(), Halt> {
    exam.run_gates(Role::Guard).await?;
    // The checks may take long, so a mistyped plan is refused before them.
    exam.run_detectors().await?;
    let mut changed = exam.run_checks().await?;
    changed.retain(|path| exam.judge.files.is_input(path));
    if !changed.is_empty() {
        exam.context.run.observers.notice(format!(
            "The checks changed files that the prompt or a gate relies on: {}. If they always do \
             that to a pinned file, every iteration will be rejected, so {}.",
            text::list(changed),
            Remedy::Unpin
        ));
    }
    Ok(())
}

fn is_done_before_any_work(exam: &Examination<'_>) -> Result<bool, Halt> {
    let (roster, assessment) = (&exam.judge.roster, &exam.assessment);
    if assessment.checks_pass() {
        let has_checks = roster.has(Role::Check);
        if assessment.detectors_say_done() || (has_checks && exam.judge.ok_if_done) {
            return Ok(true);
        }
        if has_checks && roster.detectors.is_empty() && !roster.has(Role::Review) {
            let reports_failures = |report: &&GateReport| {
                report.results.as_ref().is_some_and(|results| results.has_failures())
            };
            if let Some(check) = assessment.reports().iter().find(reports_failures) {
                return Err(Halt::Error(Error::refused(format!(
                    "`{}` exits with 0 although it reports failed tests, so it cannot tell when the \
                     work is done. Leave out what hides its exit code, such as `| tail` or `|| true`",
                    check.name
                ))));
            }
            return Err(Halt::Error(Error::refused(format!(
                "the checks already pass, so nothing could tell when the work is done. Add a \
                 failing test, {}, {}, or {}",
                Remedy::AddPlan,
                Remedy::AddPromise,
                Remedy::AcceptAsDone
            ))));
        }
    }
    Ok(false)
}

fn ruling(assessment: Assessment, ending: Option<Conclusion>) -> Ruling {
    Ruling {
        judgement: assessment.to_judgement(false),
        snapshot: assessment.subject.snapshot,
        accepted: true,
        data: assessment.data,
        ending,
        has_users_edits: false,
    }
}
