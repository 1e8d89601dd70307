//! `ralph report`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use ralph_core::store::Artifact;
use ralph_report::Report;

use crate::display::ending;
use crate::journalled::journalled_settings;
use crate::runs::{self, Which};
use crate::{Result, compose, term};

/// Where a report is to be written.
#[derive(Args)]
pub struct Files {
    /// The page to write [default: a file whose path is printed]
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// The description to write
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
}

pub(crate) async fn write(which: &Which, files: Files) -> Result {
    let (runs, state, live) = which.load_current().await?;
    let merge_status = runs.merge_status(&state).await;
    let steps = ending::next_steps(&state, live, &runs, &merge_status).await;
    let settings = journalled_settings(&state, &runs).and_then(|layer| layer.parse()).ok();
    // In the project, the page would be an uncommitted change that the next run starts from.
    let usual_page = match std::env::var_os(runs::STATE_DIR) {
        Some(_) => runs::reports_of_hooks(&runs.store).join(format!("{}.html", state.id())),
        None => runs.store.path(&Artifact::new(state.id(), 0, "report.html")),
    };

    let summary = runs::summary(&state, live, &merge_status);
    let mut report = Report::new(&runs.store, state, summary).with_changes(&runs.git()).await;
    if let Some(plan) = settings.as_ref().and_then(compose::plan) {
        report = report.with_plan(&plan).await;
    }
    save(report, steps, files, usual_page).await
}

/// Writes `report`, with the `steps` that the user can take next, to `files` or else to `usual_page`.
pub async fn save(
    mut report: Report<'_>,
    steps: Vec<(&'static str, String)>,
    mut files: Files,
    usual_page: PathBuf,
) -> Result {
    for (label, step) in steps.into_iter().filter(|(label, _)| *label != "report") {
        report = report.with_fact(label, step);
    }
    let run = &report.summary().run;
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
        // A hook in the sandbox may have left a link here.
        if usual_page.is_symlink() {
            std::fs::remove_file(&usual_page)?;
        }
        files.html = Some(usual_page);
    }
    if let Some(file) = files.markdown {
        save(&file, report.pull_request())?;
    }
    if let Some(file) = files.html {
        save(&file, report.html().await?)?;
    }
    Ok(ExitCode::SUCCESS)
}
