//! JUnit XML that is printed in the output.

use crate::results::format::{Format, Line, Rule};
use crate::results::junit::{self, LARGEST_XML};
use crate::results::run::Run;

/// Many packages may each be in the middle of a report, so there is a limit for all of them too.
const MOST_XML_IN_ONE_OUTPUT: usize = 8 * LARGEST_XML;

#[derive(Debug, Default)]
pub(super) struct PrintedJunit {
    report: Option<Report>,
}

/// A report whose end has not been read yet.
#[derive(Debug)]
struct Report {
    xml: String,
    end_tag: &'static str,
}

impl Format for PrintedJunit {
    const RULES: &'static [Rule<Self>] =
        &[(r"^ *(?:<\?xml [^>]*> *)?<testsuites?(?:[ >/]|$)", Self::start)];

    fn wants_other_lines(&self) -> bool {
        self.report.is_some()
    }

    /// A file may have no line end, so printing several puts the next report on the same line.
    fn other_line(&mut self, mut line: &str, run: &mut Run) {
        loop {
            let mut report = match self.report.take() {
                Some(report) => report,
                None => {
                    let Some(start) = line.find("<testsuite") else { return };
                    line = &line[start..];
                    run.start();
                    Report::starting_with(line)
                }
            };

            let end = line.find(report.end_tag).map(|start| start + report.end_tag.len());
            let (inside, rest) = line.split_at(end.unwrap_or(line.len()));
            run.usage.xml_bytes = run.usage.xml_bytes.saturating_add(inside.len() + 1);
            if report.xml.len() + inside.len() > LARGEST_XML
                || run.usage.xml_bytes > MOST_XML_IN_ONE_OUTPUT
            {
                return run.cancel();
            }
            report.xml.push_str(inside);
            report.xml.push('\n');

            if end.is_none() {
                self.report = Some(report);
                return;
            }
            report.end(run);
            line = rest;
        }
    }

    fn finish(&mut self, _: &mut Run) {}
}

impl PrintedJunit {
    fn start(&mut self, line: &Line, run: &mut Run) {
        Format::other_line(self, line.whole(), run);
    }
}

impl Report {
    fn starting_with(text: &str) -> Self {
        let is_empty = text.find('>').is_some_and(|end| text[..end].ends_with('/'));
        let end_tag = if is_empty {
            "/>"
        } else if text.starts_with("<testsuites") {
            "</testsuites>"
        } else {
            "</testsuite>"
        };
        Self { xml: String::new(), end_tag }
    }

    fn end(self, run: &mut Run) {
        let Some(mut results) = junit::parse(&self.xml) else { return run.cancel() };
        let names = std::mem::take(&mut results.names);
        *run.results = results;
        for (name, status) in names {
            run.name(&name, status);
        }
        run.end();
    }
}
