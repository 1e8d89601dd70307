use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use ralph_support::text::{fenced, shorten};
use ralph_support::{lock, paths, tags};

use super::{Approval, Gate, Role, Verdict};
use crate::agent::{Agent, Preflight};
use crate::prompt::PromptSource;
use crate::run::ReviewItem;
use crate::workspace::patch_lines;
use crate::{BoxError, Inspection};

const LONGEST_DIFF: usize = 400 << 10;
const ROUNDS: u32 = 3;

/// The verdict is never spelled out here, so that no echo of the brief can be one.
const BRIEF: &str = include_str!("critic.md");

/// A review by any [`Agent`], read-only and in a fresh context, for quality that no compiler checks.
///
/// It runs only when every other gate and detector says done, so it can veto but never overrule.
/// It gets the pinned prompt, `specs/`, the plan, the rubric, the diff since the start and the evidence, and
/// never the builder's own account. Its verdict is its last `<verdict>APPROVE</verdict>` or
/// `<verdict>REJECT</verdict>` alone on a line. A rejection goes back to the builder verbatim.
/// After three in a row, the owner is asked, and can [overrule](crate::run::Message::grant) it.
///
/// No verdict, a crash, or a verdict that it only quotes is no approval, and a critic that changed
/// the tree is void. Add several to have all of them approve.
pub struct Critic {
    name: String,
    agent: Box<dyn Agent>,
    rubric: Option<Box<dyn PromptSource>>,
    pinned_rubric: Mutex<Option<String>>,
}
ralph_support::opaque_debug!(Critic);

impl Critic {
    /// A review by `agent`, which may be another vendor's.
    pub fn new(agent: impl Agent + 'static) -> Self {
        let name = format!("critic ({})", agent.name());
        Self { name, agent: Box::new(agent), rubric: None, pinned_rubric: Mutex::default() }
    }

    /// Gives the standard to judge by. It is [pinned](Preflight::load_pinned) when the run starts.
    #[must_use]
    pub fn rubric(self, rubric: impl PromptSource + 'static) -> Self {
        Self { rubric: Some(Box::new(rubric)), ..self }
    }

    async fn brief(&self, inspection: &Inspection) -> Result<String, BoxError> {
        let diff = inspection.diff_since_start().await?;
        let files: String = diff
            .changes
            .iter()
            .map(|change| format!("{:?} {}\n", change.kind(), change.path))
            .collect();
        let mut material = section("The task", inspection.state().prompt());
        if let Some(rubric) = &*lock(&self.pinned_rubric) {
            material += &section("The rubric", rubric);
        }
        let paths = inspection.files_at(inspection.snapshot()).await?;
        let paths = paths.unwrap_or_else(|| inspection.watched());
        let is_goal = |path: &&String| {
            path.starts_with("specs/") || !(inspection.is_work(path) || inspection.is_note(path))
        };
        let mut documents = String::new();
        for path in paths.iter().filter(is_goal).take(200) {
            documents.extend(
                inspection.read(path).await.ok().flatten().map(|text| section(path, &text)),
            );
        }
        material += &shorten(&documents, LONGEST_DIFF / 2);
        let from_owner = crate::prompt::from_owner(inspection.state());
        if !from_owner.is_empty() {
            material += &section("What the owner has added to the task", &from_owner);
        }
        material += &section("The files changed", &shorten(&files, 32 << 10));
        if let Some(patch) = &diff.patch {
            let patch = without_notes(patch, inspection);
            material += &section("The diff", &shorten(&patch, LONGEST_DIFF));
        }
        for check in inspection.reports().iter().filter(|report| report.role == Role::Check) {
            material += &section(
                &format!("The output of {}", check.name),
                &ralph_support::text::without_colours(&check.evidence),
            );
        }
        let finished = inspection.state().finished_items().into_iter();
        let finished: String =
            finished.map(|item| format!("{}: {}\n", item.title, item.evidence)).collect();
        if !finished.is_empty() {
            material += &section(
                "The evidence for the items of earlier iterations",
                &shorten(&finished, 32 << 10),
            );
        }
        // Whatever the critic quotes from here must not read as its own verdict.
        Ok(format!("{BRIEF}{}", material.replace("<verdict>", "&lt;verdict>")))
    }
}

fn section(title: &str, text: &str) -> String {
    format!("\n# {title}\n\n{}", fenced(text))
}

/// Notes are the builder's own account of its work.
fn without_notes(patch: &str, inspection: &Inspection) -> String {
    let lines = patch_lines(patch).filter(|line| !inspection.is_note(line.path));
    lines.flat_map(|line| [line.text, "\n"]).collect()
}

#[async_trait]
impl Gate for Critic {
    fn name(&self) -> &str {
        &self.name
    }

    fn role(&self) -> Role {
        Role::Review
    }

    fn inputs(&self) -> Vec<String> {
        self.rubric.iter().filter_map(|rubric| rubric.path()).map(paths::literal).collect()
    }

    async fn preflight(&self, preflight: &Preflight) -> Result<Vec<String>, BoxError> {
        if let Some(rubric) = &self.rubric {
            let text = preflight.load_pinned(rubric, "rubric").await?;
            *lock(&self.pinned_rubric) = Some(text);
        }
        Ok(preflight.for_review().admit(&self.agent).await.map_err(|error| error.message)?)
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        let (rejections, last): (u32, String) = inspection.remembered().unwrap_or_default();
        if let Some(answer) = inspection.answer() {
            let text = format!("{} did not approve: {}", self.name, shorten(&last, 1024));
            return Ok(match Approval::is_yes(answer) {
                true => Verdict::pass().for_review(ReviewItem::REVIEW_OVERRULED, text),
                false => Verdict::fail(format!("{last}\n\nThe owner says: {answer}"))
                    .remember((0, &last)),
            });
        }
        let verdict = self.review(&inspection).await?;
        if verdict.retry_time().is_some() {
            return Ok(verdict);
        }
        let (said, rejections) =
            (shorten(verdict.evidence(), 8192), if verdict.passed() { 0 } else { rejections + 1 });
        let question = format!(
            "The critic has not approved the work {rejections} times. Is it to stand as it is? The critic says:\n{said}"
        );
        Ok(if rejections < ROUNDS { verdict } else { Verdict::ask(question) }
            .remember((rejections, said)))
    }
}

impl Critic {
    async fn review(&self, inspection: &Inspection) -> Result<Verdict, BoxError> {
        let message = match inspection.ask(&self.agent, &self.brief(inspection).await?).await {
            Ok(reply) => reply.message,
            Err(error) if error.kind.is_permanent() => return Err(error.into()),
            Err(error) if error.kind.is_refusal() => {
                let soon = inspection.now() + Duration::from_mins(5);
                return Ok(Verdict::retry_at(error.resets_at.unwrap_or(soon), error.to_string()));
            }
            Err(error) => {
                return Ok(Verdict::fail(format!(
                    "The review did not finish, so nothing is approved ({error})."
                )));
            }
        };
        Ok(match tags::verdict(&message).as_deref() {
            Some("APPROVE") => Verdict::pass().with_evidence(message),
            Some("REJECT") => Verdict::fail(message),
            _ => Verdict::fail(format!(
                "The review gave no verdict, so nothing is approved. It said:\n{message}"
            )),
        })
    }
}
