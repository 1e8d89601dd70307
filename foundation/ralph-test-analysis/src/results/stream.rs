//! Hands the lines of one package, or those with no prefix, to every format.

use super::format::AnyFormat;
use super::matcher::Match;
use super::run::{Run, Runs, Usage};
use super::{TestResults, formats};

#[derive(Debug)]
pub(super) struct Stream {
    formats: Vec<FormatState>,
    pub runs: Runs,
}

#[derive(Debug)]
struct FormatState {
    reader: Box<dyn AnyFormat>,
    results: TestResults,
    /// A copy of the reader's answer, which saves a virtual call for each format on each line.
    wants_other_lines: bool,
    /// The number of the last line that the reader was given.
    last_line: u64,
}

impl Default for Stream {
    fn default() -> Self {
        let formats = formats::all().into_iter().map(|reader| FormatState {
            wants_other_lines: reader.wants_other_lines(),
            reader,
            results: TestResults::default(),
            last_line: 0,
        });
        Self { formats: formats.collect(), runs: Runs::default() }
    }
}

impl Stream {
    /// Reads one line. If a run ends and drops its inner runs, returns the line where it started.
    pub fn read(&mut self, line: &str, matches: &[Match], usage: &mut Usage) -> Option<u64> {
        let mut dropped_since = None;
        for format in 0..self.formats.len() {
            let state = &mut self.formats[format];
            let found = matches.iter().find(|found| found.format == format);
            if found.is_none() && !state.wants_other_lines {
                continue;
            }
            state.last_line = usage.lines;
            let mut run = Run { results: &mut state.results, usage, runs: &mut self.runs, format };
            match found {
                Some(found) => state.reader.apply(found.rule, &found.line, &mut run),
                None => state.reader.other_line(line, &mut run),
            }
            state.wants_other_lines = state.reader.wants_other_lines();

            if let Some(first_line) = self.runs.dropped_since.take() {
                self.reset_inner_formats(format, first_line);
                dropped_since = Some(first_line);
            }
        }
        dropped_since
    }

    /// Other formats may have read half of a run from the output of the `outer` format's tests.
    /// They forget it, or it would later be reported as a run that never finished.
    fn reset_inner_formats(&mut self, outer: usize, first_line: u64) {
        for (format, state) in self.formats.iter_mut().enumerate() {
            if format != outer && state.last_line >= first_line && !self.runs.is_open(format) {
                state.reader.reset();
                state.results = TestResults::default();
                state.wants_other_lines = state.reader.wants_other_lines();
            }
        }
    }

    pub fn finish(mut self, usage: &mut Usage) -> Option<TestResults> {
        for (format, state) in self.formats.iter_mut().enumerate() {
            let mut run = Run { results: &mut state.results, usage, runs: &mut self.runs, format };
            state.reader.finish(&mut run);
            run.cancel();
        }
        self.runs.finished
    }
}
