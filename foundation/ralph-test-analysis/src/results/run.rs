//! Tracks which runs are under way, so that a runner inside a test is not counted.
//!
//! A test may print the summary of another runner, often only when it fails. Results that arrive
//! while a run is open are therefore held back. If that run reaches its own summary, they were its
//! tests' output and are dropped. If it does not, it may never have been a run, and they are kept.

use super::{TestResults, TestStatus, names};

/// What all formats and packages of one output have used so far, so that limits hold for the whole.
#[derive(Debug, Default)]
pub(super) struct Usage {
    pub lines: u64,
    pub names: usize,
    pub xml_bytes: usize,
}

/// The runs of one stream of lines.
#[derive(Debug, Default)]
pub(super) struct Runs {
    /// The runs that have started and not ended, outermost first.
    open: Vec<OpenRun>,
    /// The results of runs that ended inside no other.
    pub finished: Option<TestResults>,
    /// Set when a run drops what was printed inside it, to the line at which that run started.
    pub dropped_since: Option<u64>,
}

#[derive(Debug)]
struct OpenRun {
    format: usize,
    first_line: u64,
    held_back: Option<TestResults>,
}

impl Runs {
    pub fn is_open(&self, format: usize) -> bool {
        self.position(format).is_some()
    }

    /// Adds results that were found inside all the open runs.
    pub fn add(&mut self, results: TestResults) {
        self.add_at(self.open.len(), results);
    }

    /// Adds results that were found inside the first `depth` open runs.
    fn add_at(&mut self, depth: usize, results: TestResults) {
        let total = match self.open[..depth].last_mut() {
            Some(outer) => &mut outer.held_back,
            None => &mut self.finished,
        };
        match total {
            Some(total) => total.merge(results),
            None => *total = Some(results),
        }
    }

    fn position(&self, format: usize) -> Option<usize> {
        self.open.iter().position(|run| run.format == format)
    }
}

/// The current run of one format.
pub(super) struct Run<'a> {
    /// What the format has found since its last run ended.
    pub results: &'a mut TestResults,
    pub usage: &'a mut Usage,
    pub runs: &'a mut Runs,
    pub format: usize,
}

impl Run<'_> {
    /// Opens the run, unless it is open already.
    pub fn start(&mut self) {
        if !self.is_started() {
            let first_line = self.usage.lines;
            self.runs.open.push(OpenRun { format: self.format, first_line, held_back: None });
        }
    }

    pub fn is_started(&self) -> bool {
        self.runs.is_open(self.format)
    }

    /// Names a test. If it was named before, the worse status wins.
    pub fn name(&mut self, name: &str, status: TestStatus) {
        let name = names::cut(name);
        if !self.results.names.contains_key(name) {
            if !names::has_room(self.usage.names, status) {
                return;
            }
            self.usage.names += 1;
        }
        names::insert(&mut self.results.names, name, status);
    }

    /// Names a test that may have been retried, so that its last status wins.
    pub fn name_last_try(&mut self, name: &str, status: TestStatus) {
        match self.results.names.get_mut(names::cut(name)) {
            Some(known) => *known = status,
            None => self.name(name, status),
        }
    }

    /// Ends the run at its summary, and reports its results.
    ///
    /// The run need not have started: `| tail` leaves only a summary. A format whose summary has
    /// several lines may call this for each of them, and the parts add up.
    pub fn end(&mut self) {
        self.drop_inner_runs();
        self.report();
    }

    /// Ends a run that crashed or was cut off. Its failures so far are all that is known.
    pub fn end_without_summary(&mut self) {
        let results = &mut *self.results;
        results.failed = results.failed.max(results.count_named(TestStatus::Failed));
        results.errored = results.errored.max(results.count_named(TestStatus::Errored));
        results.passed = 0;
        results.incomplete = true;
        results.only_failures_known = true;
        self.report();
    }

    /// Reports the results and closes the run, but keeps what other formats found meanwhile.
    pub fn report(&mut self) {
        let results = TestResults { summaries: 1, ..std::mem::take(self.results) };
        let depth = self.runs.position(self.format).unwrap_or(self.runs.open.len());
        self.cancel();
        self.runs.add_at(depth, results);
    }

    /// Closes what turned out not to be a run, and keeps what other formats found meanwhile.
    pub fn cancel(&mut self) {
        *self.results = TestResults::default();
        if let Some(depth) = self.runs.position(self.format)
            && let Some(held_back) = self.runs.open.remove(depth).held_back
        {
            self.runs.add_at(depth, held_back);
        }
    }

    /// Drops everything that other formats have found since this run started.
    pub fn drop_inner_runs(&mut self) {
        if let Some(depth) = self.runs.position(self.format) {
            self.runs.open.truncate(depth + 1);
            self.runs.open[depth].held_back = None;
            self.runs.dropped_since = Some(self.runs.open[depth].first_line);
        }
    }
}
