//! `ralph logs`.

use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use console::style;
use ralph_core::run::{Attempt, GateReport, RunId, RunState};
use ralph_core::store::{Artifact, StateStore};
use ralph_parallel::Lane;

use crate::Result;
use crate::runs::Which;
use crate::term::{self, say};

/// A line longer than this is printed in pieces.
const LONGEST_LINE: usize = 1 << 20;

/// The flags of `logs`.
#[derive(Args)]
pub struct Options {
    /// Keep printing until the run stops
    #[arg(short, long)]
    pub follow: bool,
    /// Print only this iteration; 0 is the start
    #[arg(long, value_name = "N", conflicts_with = "follow")]
    iteration: Option<u32>,
}

pub(crate) async fn logs(which: &Which, options: &Options) -> Result {
    let (runs, state) = which.load().await?;
    print(&runs.store, &state, options, async || Ok(runs.store.is_live(state.id()).await?)).await
}

/// Prints what the agent and the gates wrote. With `--follow`, it goes on while `is_live` says so.
pub async fn print(
    store: &dyn StateStore,
    state: &RunState,
    options: &Options,
    is_live: impl AsyncFn() -> Result<bool>,
) -> Result {
    if let Some(iteration) = options.iteration {
        return print_one(store, state, iteration).await;
    }
    let run = state.id();
    let mut own = Printer::new(store, run.clone(), String::new());
    own.gates(0, state.baseline().map_or(&[], |baseline| &baseline.gates)).await?;
    let mut lanes: Vec<Printer<'_>> = Vec::new();
    while own.is_read && lanes.iter().all(|lane| lane.is_read) {
        // Asked first, so that all which a run wrote before it ended is printed.
        let more_to_come = options.follow && is_live().await?;
        let state = store.state(run).await?;
        for (index, lane) in Lane::all(&state)?.into_iter().enumerate() {
            if index == lanes.len() {
                let mut printer =
                    Printer::new(store, lane.id.clone(), format!("lane {} │ ", lane.number()));
                printer.begin(lane.item.as_deref().unwrap_or("The whole task"));
                lanes.push(printer);
            }
            let printer = &mut lanes[index];
            if !printer.is_over
                && let Ok(of_lane) = store.state(&lane.id).await
            {
                printer.attempts(&of_lane).await?;
                printer.is_over = lane.settled_by(&state).is_some();
            }
        }
        own.attempts(&state).await?;
        if !more_to_come {
            break;
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    lanes.iter_mut().chain([&mut own]).for_each(Printer::flush);
    Ok(ExitCode::SUCCESS)
}

async fn print_one(store: &dyn StateStore, state: &RunState, iteration: u32) -> Result {
    let all =
        state.attempts().iter().chain(state.current()).filter(|attempt| attempt.lane.is_none());
    let attempts: Vec<&Attempt> = all.filter(|attempt| attempt.iteration == iteration).collect();
    if attempts.is_empty() && iteration > 0 {
        let mut why = format!("run {} has no iteration {iteration}", state.id());
        if let Some(lane) = Lane::all(state)?.first() {
            why += &format!(
                " of its own; for a lane's, name the lane, as in `ralph logs {}`",
                lane.id
            );
        }
        return Err(why.into());
    }
    let mut printer = Printer::new(store, state.id().clone(), String::new());
    if let (0, Some(baseline)) = (iteration, state.baseline()) {
        printer.gates(0, &baseline.gates).await?;
    }
    for attempt in attempts {
        printer.begin(&format!("Iteration {iteration}"));
        printer.catch_up(attempt.number, Artifact::TRANSCRIPT).await?;
        printer.judgement(attempt).await?;
    }
    printer.flush();
    Ok(ExitCode::SUCCESS)
}

/// Prints one artifact after another, in whole lines, so that no escape sequence is cut in two.
struct Printer<'a> {
    store: &'a dyn StateStore,
    run: RunId,
    /// What each line starts with, since the lines of several lanes may take turns.
    prefix: String,
    /// How many attempts have got their heading, and how many their judgement.
    begun: u32,
    finished: usize,
    /// Set for a lane that will write no more.
    is_over: bool,
    offset: u64,
    unfinished: Vec<u8>,
    is_read: bool,
}

impl<'a> Printer<'a> {
    fn new(store: &'a dyn StateStore, run: RunId, prefix: String) -> Self {
        let unfinished = Vec::new();
        Self {
            store,
            run,
            prefix,
            begun: 0,
            finished: 0,
            is_over: false,
            offset: 0,
            unfinished,
            is_read: true,
        }
    }

    /// Prints what `state` has that has not been printed.
    async fn attempts(&mut self, state: &RunState) -> Result<()> {
        for attempt in state.attempts().iter().skip(self.finished).chain(state.current()) {
            if self.begun < attempt.number {
                self.begun = attempt.number;
                self.begin(&ralph_report::wording::heading(
                    attempt.iteration,
                    attempt.lane.as_ref(),
                ));
            }
            self.catch_up(attempt.number, Artifact::TRANSCRIPT).await?;
            if attempt.number as usize <= state.attempts().len() {
                self.judgement(attempt).await?;
            }
        }
        self.finished = state.attempts().len();
        Ok(())
    }

    fn begin(&mut self, title: &str) {
        self.flush();
        self.offset = 0;
        self.is_read &=
            say(style(format!("{}── {} ──", self.prefix, term::brief(title, 200))).bold());
    }

    async fn catch_up(&mut self, attempt: u32, name: &str) -> Result<()> {
        let artifact = Artifact::new(&self.run, attempt, name.to_owned());
        while self.is_read {
            let bytes = self.store.read(&artifact, self.offset).await?;
            if bytes.is_empty() {
                break;
            }
            self.offset += bytes.len() as u64;
            self.unfinished.extend(bytes);
            match self.unfinished.iter().rposition(|byte| *byte == b'\n') {
                Some(end) => self.print(end + 1),
                None if self.unfinished.len() > LONGEST_LINE => self.flush(),
                None => {}
            }
        }
        Ok(())
    }

    async fn judgement(&mut self, attempt: &Attempt) -> Result<()> {
        if let (Some(error), None) = (&attempt.error, &attempt.lane) {
            self.begin("The agent failed");
            self.unfinished.extend(error.to_string().bytes());
        }
        self.gates(attempt.number, &attempt.judgement.gates).await
    }

    async fn gates(&mut self, attempt: u32, reports: &[GateReport]) -> Result<()> {
        let when = if attempt == 0 { "At the start, " } else { "" };
        let services = Artifact::new(&self.run, attempt, Artifact::SERVICES);
        if !self.store.read(&services, 0).await?.is_empty() {
            self.begin(&format!("{when}services"));
            self.catch_up(attempt, Artifact::SERVICES).await?;
        }
        for report in reports.iter().filter(|report| ralph_report::wording::is_telling(report)) {
            self.begin(&format!(
                "{when}{}: {}",
                report.name,
                ralph_report::wording::verdict(report)
            ));
            match &report.log {
                Some(log) => self.catch_up(attempt, log).await?,
                None => self.unfinished.extend(report.evidence.bytes()),
            }
        }
        self.flush();
        Ok(())
    }

    fn flush(&mut self) {
        self.print(self.unfinished.len());
    }

    fn print(&mut self, length: usize) {
        let bytes: Vec<u8> = self.unfinished.drain(..length).collect();
        if !bytes.is_empty() {
            let text = term::clean(&String::from_utf8_lossy(&bytes));
            self.is_read &= say(format!(
                "{}{}",
                self.prefix,
                text.replace('\n', &format!("\n{}", self.prefix))
            ));
        }
    }
}
