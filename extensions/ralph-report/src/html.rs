//! A run as one page, with no script and nothing to fetch.

use askama::Template;
use ralph_core::BoxError;
use ralph_core::run::Status;

use crate::Report;
use crate::delivery::Delivery;
use crate::plot::{self, Plot};
use crate::section::{Section, SectionReader};
use crate::timeline::{LaneRow, Timeline};
use crate::wording::{self, clean};
/// Of a longer run, only the last attempts are listed. The plots show them all.
const MOST_ENTRIES: usize = 500;

/// The bytes of diffs, messages and gate output that all entries share.
const TEXT_BUDGET: usize = 3 << 20;

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    run: String,
    tone: &'static str,
    headline: String,
    detail: String,
    caveat: Option<&'static str>,
    proof: Vec<String>,
    review: Vec<String>,
    /// Open questions, and blocked items with their reasons.
    needs_owner: Vec<String>,
    figures: Vec<(&'static str, String)>,
    facts: Vec<(&'static str, String)>,
    plots: Vec<Plot>,
    timeline: Vec<LaneRow>,
    delivery: &'a Delivery,
    left_out: usize,
    entries: Vec<Section>,
}

pub(crate) async fn render(report: &Report<'_>) -> Result<String, BoxError> {
    Ok(Page::of(report).await?.render()?)
}

impl<'a> Page<'a> {
    async fn of(report: &'a Report<'_>) -> Result<Self, BoxError> {
        let (store, Report { state, summary, delivery, .. }) = (report.store, report);
        let Timeline { attempts, timeline } = Timeline::of(state, store).await;
        let left_out = attempts.len().saturating_sub(MOST_ENTRIES);
        let share = TEXT_BUDGET / (attempts.len() - left_out + 1);
        let reader = SectionReader { store, run: state.id(), share };
        let mut entries = Vec::new();
        if let Some(baseline) = state.baseline() {
            entries.push(reader.baseline(baseline).await?);
        }
        for (number, one) in (1..).zip(&attempts).skip(left_out) {
            let reader = SectionReader { run: &one.run, ..reader };
            entries.push(Section { number, ..reader.attempt(&one.attempt, one.lane).await? });
        }

        let mut figures = vec![
            ("Iterations", summary.iterations.to_string()),
            ("Time", wording::span(state.elapsed())),
            ("Cost", wording::cost(summary)),
        ];
        figures.extend(summary.tokens.map(|tokens| ("Tokens", plot::compact(tokens as f64))));
        figures
            .extend(state.plan().map(|plan| ("Plan", format!("{} of {}", plan.done, plan.total))));
        let rejected = attempts.iter().filter(|one| one.attempt.judgement.rejected);
        figures.push(("Rejected", rejected.count().to_string()));

        let mut facts = vec![
            ("agent", wording::brief(state.agent(), 200)),
            ("started", wording::local(state.started())),
        ];
        facts.extend(summary.commit.clone().map(|commit| ("commit", commit)));
        facts.extend(report.facts.iter().map(|(label, text)| (*label, clean(text))));
        Ok(Self {
            run: state.id().to_string(),
            tone: match summary.outcome {
                Status::Completed if summary.verified => "good",
                Status::Failed | Status::Crashed => "bad",
                _ => "mixed",
            },
            headline: wording::headline(summary),
            detail: clean(&summary.detail),
            caveat: wording::caveat(summary),
            proof: summary
                .proof
                .iter()
                .map(ToString::to_string)
                .chain(summary.flaky.iter().map(|name| format!("Flaky: {name}")))
                .map(|line| clean(&line))
                .collect(),
            review: summary.review.iter().map(|item| clean(&item.text)).collect(),
            needs_owner: summary
                .questions
                .iter()
                .chain(&summary.blocked)
                .map(|text| clean(text))
                .collect(),
            figures,
            facts,
            plots: plot::all(state, &attempts),
            timeline,
            delivery,
            left_out,
            entries,
        })
    }
}
