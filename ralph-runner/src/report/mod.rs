//! `ralph report`: a run as one page, with no script and nothing to fetch.

mod delivery;
mod entry;
mod history;
mod markdown;
mod plot;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use askama::Template;
use clap::Args;
use ralph_core::run::{RunState, Status, Summary};
use ralph_core::store::{Artifact, StateStore};

pub use self::delivery::Delivery;
use self::entry::{Entry, Reader};
use self::history::{History, Row};
use self::plot::Plot;
use crate::Result;
use crate::commands::run::journalled_settings;
use crate::commands::status::with_liveness;
use crate::display::ending;
use crate::runs::{self, Which};
use crate::term::{self, clean};

/// Of a longer run, only the last attempts are listed. The plots show them all.
const MOST_ENTRIES: usize = 500;

/// The bytes of diffs, messages and gate output that all entries share.
const TEXT_BUDGET: usize = 3 << 20;

#[derive(Template)]
#[template(path = "report.html")]
struct Report {
    run: String,
    tone: &'static str,
    headline: String,
    detail: String,
    caveat: Option<&'static str>,
    review: Vec<String>,
    /// Open questions, and blocked items with their reasons.
    needs_owner: Vec<String>,
    figures: Vec<(&'static str, String)>,
    facts: Vec<(&'static str, String)>,
    plots: Vec<Plot>,
    timeline: Vec<Row>,
    delivery: Delivery,
    left_out: usize,
    entries: Vec<Entry>,
}

#[derive(Args)]
pub struct Files {
    /// The page to write [default: a file whose path is printed]
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// The description to write
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
}

/// What a report is about.
pub struct Subject<'a> {
    pub store: &'a dyn StateStore,
    pub state: &'a RunState,
    pub summary: Summary,
    pub delivery: Delivery,
    /// Where the work is, and what to do next.
    pub steps: Vec<(&'static str, String)>,
}

pub async fn write(which: &Which, files: Files) -> Result {
    let (runs, state) = which.load().await?;
    let (state, live) = with_liveness(&runs.store, state).await?;
    let merge_status = runs.merge_status(&state).await;
    let settings = journalled_settings(&state, &runs).and_then(|layer| layer.parse()).ok();
    let subject = Subject {
        store: &runs.store,
        state: &state,
        summary: runs::summary(&state, live, &merge_status),
        delivery: Delivery::of(&state, &runs.git(), settings.as_ref()).await,
        steps: ending::next_steps(&state, live, &runs, &merge_status).await,
    };
    // In the project, the page would be an uncommitted change that the next run starts from.
    let usual_page = runs.store.path(&Artifact::new(state.id(), 0, "report.html"));
    save(subject, files, usual_page).await
}

/// Writes `usual_page` if `files` names none.
pub async fn save(subject: Subject<'_>, mut files: Files, usual_page: PathBuf) -> Result {
    let run = subject.state.id();
    let save = |file: &Path, text: String| -> Result<()> {
        if file == Path::new("-") {
            term::say(text.trim_end());
            return Ok(());
        }
        std::fs::write(file, text)
            .map_err(|error| format!("cannot write {}: {error}", file.display()))?;
        term::say(format!("Wrote the report of run {run} to {}", file.display()));
        Ok(())
    };
    if files.html.is_none() && files.markdown.is_none() {
        std::fs::create_dir_all(usual_page.parent().unwrap_or(&usual_page))?;
        files.html = Some(usual_page);
    }
    if let Some(file) = files.markdown {
        save(&file, markdown::description(&subject.summary, &subject.delivery))?;
    }
    if let Some(file) = files.html {
        save(&file, Report::of(subject).await?.render()?)?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Report {
    async fn of(Subject { store, state, summary, delivery, steps }: Subject<'_>) -> Result<Self> {
        let History { happenings, timeline } = History::of(state, store).await;
        let left_out = happenings.len().saturating_sub(MOST_ENTRIES);
        let share = TEXT_BUDGET / (happenings.len() - left_out + 1);
        let reader = Reader { store, run: state.id(), share };
        let mut entries = Vec::new();
        if let Some(baseline) = state.baseline() {
            entries.push(reader.baseline(baseline).await?);
        }
        for (number, happening) in (1..).zip(&happenings).skip(left_out) {
            let reader = Reader { run: &happening.run, ..reader };
            entries.push(Entry { number, ..reader.attempt(&happening.attempt).await? });
        }

        let mut figures = vec![
            ("Iterations", summary.iterations.to_string()),
            ("Time", term::span(state.elapsed())),
            ("Cost", ending::cost(&summary)),
        ];
        figures.extend(summary.tokens.map(|tokens| ("Tokens", plot::compact(tokens as f64))));
        figures
            .extend(state.plan().map(|plan| ("Plan", format!("{} of {}", plan.done, plan.total))));
        let rejected = happenings.iter().filter(|happening| happening.attempt.judgement.rejected);
        figures.push(("Rejected", rejected.count().to_string()));

        let mut facts = vec![
            ("agent", term::brief(state.agent(), 200)),
            ("started", term::local(state.started())),
        ];
        facts.extend(summary.commit.clone().map(|commit| ("commit", commit)));
        facts.extend(
            steps
                .into_iter()
                .filter(|(label, _)| *label != "report")
                .map(|(label, step)| (label, clean(&step))),
        );
        Ok(Self {
            run: state.id().to_string(),
            tone: match summary.outcome {
                Status::Completed if summary.verified => "good",
                Status::Failed | Status::Crashed => "bad",
                _ => "mixed",
            },
            headline: ending::headline(&summary),
            detail: clean(&summary.detail),
            caveat: ending::caveat(&summary),
            review: summary.review.iter().map(|item| clean(&item.text)).collect(),
            needs_owner: summary
                .questions
                .iter()
                .chain(&summary.blocked)
                .map(|text| clean(text))
                .collect(),
            figures,
            facts,
            plots: plot::all(state, &happenings),
            timeline,
            delivery,
            left_out,
            entries,
        })
    }
}
