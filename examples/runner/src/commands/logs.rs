//! `ralph logs`.

use std::process::ExitCode;
use std::time::Duration;

use console::style;
use ralph_core::run::{Attempt, GateReport, RunId};
use ralph_core::store::{Artifact, FileStore, StateStore};

use crate::Result;
use crate::display::lines;
use crate::runs::Which;
use crate::term::{self, say};

/// A line longer than this is printed in pieces.
const LONGEST_LINE: usize = 1 << 20;

pub async fn logs(which: &Which, follow: bool) -> Result {
    let (runs, state) = which.load().await?;
    let (store, run) = (&runs.store, state.id());
    let mut printer = Printer { store, run, offset: 0, unfinished: Vec::new(), is_read: true };
    printer.gates(0, state.baseline().map_or(&[], |baseline| &baseline.gates)).await?;
    let (mut begun, mut finished) = (0, 0);
    while printer.is_read {
        // Asked first, so that all which a run wrote before it ended is printed.
        let more_to_come = follow && store.is_live(run).await?;
        let state = store.state(run).await?;
        for attempt in state.attempts().iter().skip(finished).chain(state.current()) {
            if begun < attempt.number {
                begun = attempt.number;
                printer.begin(&format!("Iteration {}", attempt.iteration));
            }
            printer.catch_up(attempt.number, Artifact::TRANSCRIPT).await?;
            if attempt.number as usize <= state.attempts().len() {
                printer.judgement(attempt).await?;
            }
        }
        finished = state.attempts().len();
        if !more_to_come {
            break;
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    printer.flush();
    Ok(ExitCode::SUCCESS)
}

pub async fn one(which: &Which, iteration: u32) -> Result {
    let (runs, state) = which.load().await?;
    let all = state.attempts().iter().chain(state.current());
    let attempts: Vec<&Attempt> = all.filter(|attempt| attempt.iteration == iteration).collect();
    if attempts.is_empty() && iteration > 0 {
        return Err(format!("run {} has no iteration {iteration}", state.id()).into());
    }
    let mut printer = Printer {
        store: &runs.store,
        run: state.id(),
        offset: 0,
        unfinished: Vec::new(),
        is_read: true,
    };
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
    store: &'a FileStore,
    run: &'a RunId,
    offset: u64,
    unfinished: Vec<u8>,
    is_read: bool,
}

impl Printer<'_> {
    fn begin(&mut self, title: &str) {
        self.flush();
        self.offset = 0;
        self.is_read &= say(style(format!("── {} ──", term::brief(title, 200))).bold());
    }

    async fn catch_up(&mut self, attempt: u32, name: &str) -> Result<()> {
        let artifact = Artifact::new(self.run, attempt, name.to_owned());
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
        if let Some(error) = &attempt.error {
            self.begin("The agent failed");
            self.unfinished.extend(error.to_string().bytes());
        }
        self.gates(attempt.number, &attempt.judgement.gates).await
    }

    async fn gates(&mut self, attempt: u32, reports: &[GateReport]) -> Result<()> {
        let when = if attempt == 0 { "At the start, " } else { "" };
        for report in reports.iter().filter(|report| lines::is_telling(report)) {
            self.begin(&format!("{when}{}: {}", report.name, lines::verdict(report)));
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
            self.is_read &= say(term::clean(&String::from_utf8_lossy(&bytes)));
        }
    }
}
