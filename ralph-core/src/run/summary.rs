use std::path::PathBuf;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::{
    EvidenceCounts, FinishedItem, Money, Reason, ReviewItem, RunId, RunState, Status, Tokens,
};

/// A run in one flat JSON object, for scripts and hooks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename = "summary")]
#[non_exhaustive]
pub struct Summary {
    /// The run's name.
    pub run: RunId,
    /// How it ended, or where it stands.
    pub outcome: Status,
    /// Why it stopped, as [`Reason::as_str`](super::Reason::as_str) puts it.
    #[serde(deserialize_with = "read_reason")]
    pub reason: Option<Word>,
    /// The same for a person.
    pub detail: String,
    /// Whether it completed, and was [verified](super::Outcome::verified).
    pub verified: bool,
    /// What the owner should look at before merging.
    pub review: Vec<ReviewItem>,
    /// The questions that wait for the owner's answer.
    pub questions: Vec<String>,
    /// The plan's blocked items, each with its reason.
    pub blocked: Vec<String>,
    /// The iterations used.
    pub iterations: u32,
    /// The cost in dollars, if known.
    pub cost_usd: Option<f64>,
    /// Whether the cost is exact, and not a lower bound.
    pub cost_exact: bool,
    /// All tokens, if known.
    pub tokens: Option<u64>,
    /// Where the work is.
    pub workspace: Option<PathBuf>,
    /// The run's own branch.
    pub branch: Option<String>,
    /// The full id of the commit that holds the accepted work, if one does.
    pub commit: Option<String>,
    /// The name of the sandbox's back end.
    #[serde(default)]
    pub sandbox: Option<String>,
    /// Each claim about the work with its evidence, if the run got as far as its verification.
    #[serde(default)]
    pub proof: Vec<super::Claim>,
    /// The tests, or else the checks, that failed and then passed on the same tree.
    #[serde(default)]
    pub flaky: Vec<String>,
    /// The plan's items that the run has finished.
    #[serde(default)]
    pub finished: Vec<FinishedItem>,
    /// Those items, counted by their evidence.
    #[serde(default)]
    pub evidence: EvidenceCounts,
    /// The URL of the run's pull request.
    #[serde(default)]
    pub pull_request: Option<String>,
}

impl Summary {
    /// The name under which the URL of a pull request is [journalled](crate::store::remember).
    pub const PULL_REQUEST: &str = "pull request";
}

/// Serde would try to borrow a field from its input if it were declared as `&'static str`.
type Word = &'static str;

fn read_reason<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Word>, D::Error> {
    let known = |text: String| {
        Reason::known_word(&text)
            .ok_or_else(|| D::Error::custom(format!("`{text}` is not a known reason")))
    };
    Option::<String>::deserialize(from)?.map(known).transpose()
}

impl RunState {
    /// The plan's items that the run has finished, each with its evidence.
    pub fn finished_items(&self) -> Vec<FinishedItem> {
        let plans = super::item_checks_in(self.gates(), &[&self.data]).unwrap_or_default();
        plans.into_iter().flat_map(ralph_plan::ItemChecks::finished).collect()
    }

    /// Whether the owner has given this command as the check of a plan's item.
    pub fn has_item_check(&self, command: &str) -> bool {
        let plans = super::item_checks_in(self.gates(), &[&self.data]).unwrap_or_default();
        plans.iter().flat_map(|plan| plan.all()).any(|(_, check)| check == command)
    }

    /// Sums the run up. `live` says whether a process holds the run now, which no journal can tell.
    pub fn summary(&self, live: bool) -> Summary {
        self.summary_at(live, None)
    }

    /// As [`summary`](Self::summary), for a run whose branch is now at `tip`. If someone has moved the
    /// branch since it was verified, it is no longer so.
    pub fn summary_at(&self, live: bool, tip: Option<&str>) -> Summary {
        let mut outcome = self.outcome().cloned();
        if let (Some(outcome), Some(tip)) = (&mut outcome, tip) {
            outcome.unverify_if_moved(tip);
        }
        let (outcome, usage) = (outcome.as_ref(), self.usage());
        let detail = outcome.map(|outcome| &outcome.detail).or(self.wait().map(|wait| &wait.why));
        let finished = self.finished_items();
        Summary {
            evidence: EvidenceCounts::of(&finished),
            finished,
            pull_request: self.data(Summary::PULL_REQUEST).ok().flatten(),
            run: self.id().clone(),
            outcome: self.status(live),
            reason: outcome.map(|outcome| outcome.reason.as_str()),
            detail: detail.cloned().unwrap_or_default(),
            verified: outcome.is_some_and(|outcome| outcome.verified),
            review: outcome.map_or(&self.review, |outcome| &outcome.review).clone(),
            questions: self.open_questions().map(|question| question.text.clone()).collect(),
            blocked: self.plan().map(|plan| plan.blocked_items.clone()).unwrap_or_default(),
            iterations: self.iterations(),
            cost_usd: usage.cost.amount().map(Money::as_usd),
            cost_exact: usage.cost.is_exact(),
            tokens: usage.tokens.map(Tokens::total),
            workspace: self.location().map(|location| location.dir.clone()),
            branch: self.location().and_then(|location| location.branch.clone()),
            commit: self.commit().map(str::to_owned),
            sandbox: self.sandbox().map(str::to_owned),
            proof: self.proof.clone(),
            flaky: self.flaky.iter().cloned().collect(),
        }
    }
}
