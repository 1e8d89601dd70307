use std::path::PathBuf;

use async_trait::async_trait;
use ralph_support::text::{self, Excerpt};
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::by_check::checks;
use super::{Action, CheckResult, CommandGate, Gate, Verdict};
use crate::agent::Preflight;
use crate::process::{Lines, Output, shell};
use crate::run::GateReport;
use crate::{BoxError, Inspection, Phase, Remedy};

/// On stderr, this comes before the exit code of the tool whose output is counted.
const STATUS: &str = "[the counted command exited with ";

/// A check that drives a number, such as type errors or coverage. Add it with
/// [`LoopBuilder::metric`](crate::LoopBuilder::metric).
///
/// | An iteration's number is | What follows |
/// |---|---|
/// | better than the best so far | progress, and the new best |
/// | the same | kept, and no progress |
/// | worse | rejected |
/// | better, while a check fails that passed with the best | kept, no progress and no new best: a syntax error lowers many counts |
/// | missing | a failed check, and never zero |
///
/// The number is the last one on the command's stdout. Its exit code is ignored, since linters exit
/// with 1. Most tools print no number when all is well, so count their lines: `mypy . | grep -c error:`.
/// There the tool's own exit code shows a crash: one that fails with nothing to count, or in a new way, gives no number.
#[derive(Debug, Clone)]
pub struct Metric {
    line: String,
    name: String,
    is_lower_better: bool,
    target: Option<f64>,
    pattern: Option<Result<Regex, regex::Error>>,
}

#[derive(Serialize, Deserialize)]
struct Best {
    value: f64,
    /// The other checks that were failing then. They were not broken by any later iteration.
    failing: Vec<String>,
    /// The exit code with which the counted tool reports its findings, once that is known.
    #[serde(default)]
    status: Option<u8>,
}

/// What one run of the command gave.
struct Measured {
    value: Option<f64>,
    output: String,
    /// The exit code of a tool whose output is piped into a count, if it has failed.
    status: Option<u8>,
}

impl Best {
    fn has_regressed(&self, check: &GateReport) -> bool {
        CheckResult::new(!self.failing.contains(&check.name)).regression(check).is_some()
    }
}

impl Metric {
    /// Drives down the number that a shell command prints.
    pub fn minimize(line: impl Into<String>) -> Self {
        let line: String = line.into();
        Self {
            name: format!("minimize {line}"),
            line,
            is_lower_better: true,
            target: None,
            pattern: None,
        }
    }

    /// Drives up the number that a shell command prints.
    pub fn maximize(line: impl Into<String>) -> Self {
        let line: String = line.into();
        Self { name: format!("maximize {line}"), is_lower_better: false, ..Self::minimize(line) }
    }

    /// The check fails until the number reaches `target`. Without one, the run goes on until it stalls,
    /// meets a limit, or a detector says done.
    #[must_use]
    pub fn target(self, target: f64) -> Self {
        Self { target: Some(target), ..self }
    }

    /// Takes the number from the last match of a regular expression, on stdout or stderr: from its first
    /// group, if it has one.
    #[must_use]
    pub fn pattern(self, pattern: &str) -> Self {
        Self { pattern: Some(Regex::new(pattern)), ..self }
    }

    pub(crate) fn has_target(&self) -> bool {
        self.target.is_some()
    }

    fn is_better(&self, one: f64, other: f64) -> bool {
        if self.is_lower_better { one < other } else { one > other }
    }

    fn number_in(&self, line: &str) -> Option<f64> {
        let line = text::without_colours(line);
        let mut text: &str = &line;
        if let Some(Ok(pattern)) = &self.pattern {
            let found = pattern.captures_iter(text).last()?;
            text = found.get(1).or(found.get(0))?.as_str();
        }
        ralph_support::prose::last_number(text)
    }

    /// The number, if the command printed one, and its output.
    async fn measure(&self, inspection: &Inspection) -> Result<Measured, BoxError> {
        // An error message has numbers too, so without a pattern only stdout is read.
        let piped = shell::reporting_status_before_pipe(&self.line, STATUS);
        let mut command =
            shell::owners_command(piped.as_ref().map_or(&self.line, |(line, _)| line));
        if self.pattern.is_some() {
            command = command.merge_stderr();
        }
        let mut child = inspection.supervisor().clone().for_checks().spawn(command).await?;
        let (mut excerpt, mut lines) = (Excerpt::new(4 << 10, 11 << 10), Lines::default());
        let mut last: Option<f64> = None;
        let mut read_line = |line: &str| {
            last = self.number_in(line.split(STATUS).next().unwrap_or(line)).or(last);
        };
        let exit = loop {
            let bytes = match child.read(inspection.cancelled()).await? {
                Output::Stdout(bytes) => {
                    lines.push(bytes, &mut read_line);
                    bytes
                }
                Output::Stderr(bytes) => bytes,
                Output::Exited(exit) => break exit,
            };
            excerpt.push(bytes);
            inspection.log(bytes).await;
        };
        lines.finish(&mut read_line);
        // What a command printed before it was killed is not its result.
        let has_finished = exit.code().is_some() && !inspection.is_cancelled();
        let (mut output, mut status) = (excerpt.into_string(), None::<u8>);
        if let Some((before, rest)) = output.rsplit_once(STATUS) {
            let (code, after) = rest.split_once('\n').unwrap_or((rest, ""));
            (status, output) = (code.parse().ok(), [before, after].concat());
        }
        // A search that finds nothing exits with 1, and a tool whose reader has left with 141.
        let is_search = piped.is_some_and(|(_, tool)| {
            tool.split_whitespace().any(|word| ["grep", "rg", "egrep", "diff"].contains(&word))
        });
        let status = status.filter(|code| !matches!((code, is_search), (0 | 141, _) | (1, true)));
        Ok(Measured { value: last.filter(|_| has_finished), output, status })
    }

    fn against_target(&self, value: f64, output: &str) -> Verdict {
        let verdict = match self.target {
            Some(target) if self.is_better(target, value) => Verdict::fail(format!(
                "{output}\nThe number is {value}, and the target is {target}."
            )),
            _ => Verdict::pass().with_evidence(output),
        };
        verdict.with_metric(value)
    }

    fn advice(&self, best: f64) -> String {
        let way = if self.is_lower_better { "Lower" } else { "Raise" };
        let target =
            self.target.map(|target| format!(" The target is {target}.")).unwrap_or_default();
        format!(
            "{way} the number that `{}` prints. The best so far is {best}.{target} An iteration that \
             makes it worse is undone.",
            self.line
        )
    }
}

#[async_trait]
impl Gate for Metric {
    fn name(&self) -> &str {
        &self.name
    }

    fn command(&self) -> Option<&str> {
        Some(&self.line)
    }

    /// The script that prints the number is pinned, also where its output is piped into a count.
    fn inputs(&self) -> Vec<String> {
        let parts: Vec<PathBuf> = self.line.split('|').flat_map(shell::scripts).collect();
        let mut inputs = CommandGate::shell(&self.line).inputs();
        let own = parts.iter().filter(|script| !crate::workspace::is_installed(script));
        inputs.extend(own.map(|script| ralph_support::paths::literal(script)));
        inputs
    }

    async fn preflight(&self, _: &Preflight) -> Result<Vec<String>, BoxError> {
        if let Some(Err(error)) = &self.pattern {
            return Err(format!("its pattern is not valid: {error}").into());
        }
        if self.target.is_some_and(|target| !target.is_finite()) {
            return Err("its target is not a number".into());
        }
        Ok(Vec::new())
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        let phase = inspection.phase();
        // `missing-linter | grep -c error` prints 0.
        if let Some(program) = shell::missing(inspection.supervisor(), &self.line, false).await? {
            if phase == Phase::Baseline && !inspection.awaits_initializer() {
                let remedy = format!("install it, or {}", Remedy::CopyOrSetUp);
                let why = shell::explain_missing(inspection.supervisor(), &program, &remedy).await;
                return Err(why.into());
            }
            return Ok(Verdict::fail(format!("`{program}` was not found.")).no_progress());
        }
        let Measured { value, output, status } = self.measure(&inspection).await?;
        let Some(value) = value else {
            return Ok(
                Verdict::fail(format!("{output}\nThe command printed no number.")).no_progress()
            );
        };
        let usual_status = inspection.remembered::<Best>().and_then(|best| best.status);
        let is_new_way =
            |code: &u8| *code != 1 && Some(*code) != usual_status && phase != Phase::Baseline;
        if let Some(code) = status.filter(|code| value == 0.0 || is_new_way(code)) {
            let why = format!(
                "{output}\nThe tool failed with exit code {code}, so {value} is no result."
            );
            return Ok(Verdict::fail(why).no_progress());
        }
        let verdict = self.against_target(value, output.trim_end());
        let others = || checks(inspection.reports()).filter(|check| check.name != self.name);
        let failing = others().filter(|check| !check.passed());
        let failing: Vec<String> = failing.map(|check| check.name.clone()).collect();
        let best: Option<Best> =
            if phase == Phase::Iteration { inspection.remembered() } else { None };

        if let Some(best) = &best {
            if self.is_better(best.value, value) {
                let evidence = format!("{output}\nThe number went from {} to {value}.", best.value);
                return Ok(verdict.with_action(Action::Reject).with_evidence(evidence));
            }
            if others().any(|check| best.has_regressed(check)) {
                let advice = format!(
                    "{} While a check is broken, {value} does not count.",
                    self.advice(best.value)
                );
                return Ok(verdict.no_progress().advise(advice));
            }
        }
        let is_improved = best.is_none_or(|best| self.is_better(value, best.value));
        let verdict = verdict.advise(self.advice(value)).remember(Best {
            value,
            failing,
            status: status.or(usual_status),
        });
        Ok(if is_improved { verdict } else { verdict.no_progress() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_number_of_a_line_is_read_as_people_write_it() {
        let read = |line| Metric::minimize("").number_in(line);
        assert_eq!(read("TOTAL 120 9 92.5%"), Some(92.5));
        assert_eq!(read("\x1b[31m1,234\x1b[0m problems."), Some(1234.0));
        assert_eq!(
            (read("score: -3"), read("utf-8"), read("1,2")),
            (Some(-3.0), Some(8.0), Some(2.0))
        );
        assert_eq!(
            (read("loss 1.5e-3"), read("Success"), read("1e999")),
            (Some(0.0015), None, None)
        );
        let found = Metric::minimize("").pattern(r"Found (\d+) error");
        assert_eq!(found.number_in("Found 7 errors in 2 files"), Some(7.0));
    }
}
