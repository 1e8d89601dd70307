//! One iteration in the report.

use ralph_core::run::{Attempt, Escalation, GateReport, Judgement, Role, RunId};
use ralph_core::store::{Artifact, StateStore};
use ralph_core::text::Excerpt;

use crate::Result;
use crate::display::lines;
use crate::term::{self, brief, clean};

/// The most bytes of one text, however short the run.
const LONGEST: usize = 48 << 10;

#[derive(Default)]
pub struct Entry {
    pub number: u32,
    /// The iteration's number, or 0 for the start.
    pub iteration: u32,
    pub is_merge: bool,
    pub tone: &'static str,
    pub label: &'static str,
    pub subject: String,
    pub figures: String,
    pub error: String,
    pub commits: Vec<String>,
    pub saved: String,
    pub notes: Vec<String>,
    pub gates: Vec<Verdict>,
    pub message: String,
    /// Stretches of the diff, each with its CSS class.
    pub diff: Vec<(&'static str, String)>,
}

pub struct Verdict {
    pub name: String,
    pub passed: bool,
    pub words: String,
    pub output: String,
    pub is_open: bool,
}

pub struct Reader<'a> {
    pub store: &'a dyn StateStore,
    pub run: &'a RunId,
    /// The bytes of text that one entry may have: half for the diff, the rest for gates and message.
    pub share: usize,
}

impl Reader<'_> {
    pub async fn baseline(&self, found: &Judgement) -> Result<Entry> {
        let subject = "Before the first iteration".into();
        Ok(Entry { tone: "idle", label: "start", subject, ..self.judgement(0, found).await? })
    }

    pub async fn attempt(&self, attempt: &Attempt) -> Result<Entry> {
        let found = &attempt.judgement;
        let (tone, label) = match lines::fate(attempt) {
            fate if found.rejected => ("bad", fate),
            "merged" => ("good", "merged"),
            "blocked" => ("mixed", "blocked"),
            fate if attempt.was_refused() => ("idle", fate),
            _ if attempt.error.is_some() => ("bad", "agent failed"),
            fate if !found.progress => ("idle", fate),
            _ if found.failures().next().is_some() => ("mixed", "gates fail"),
            _ if found.gates.iter().any(lines::is_telling) => ("good", "gates pass"),
            _ => ("idle", "unchecked"),
        };
        let commit = found.commits.first().and_then(|commit| Some(commit.split_once(' ')?.1));
        let said = term::last_line(&attempt.message);
        let took = attempt.ended.duration_since(attempt.started).unwrap_or_default();
        let mut figures = Vec::from_iter(found.tests().map(|tests| term::count(tests, "test")));
        figures.extend(attempt.usage.cost.amount().map(|_| attempt.usage.cost.to_string()));
        figures.push(term::span(took));
        figures.extend(attempt.model.as_ref().map(|model| brief(model, 40)));
        if attempt.escalation == Some(Escalation::Used) {
            figures.push(format!("escalated to {}", brief(&attempt.agent, 40)));
        }
        let diff = self.artifact(attempt.number, Artifact::DIFF, self.share / 2).await?;
        let error = attempt.error.as_ref().filter(|_| attempt.lane.is_none());
        let error = error.map(ToString::to_string).unwrap_or_default();
        let mut subject = brief(commit.or(said).unwrap_or_default(), 120);
        if attempt.lane.is_some() {
            subject = lines::heading(attempt.iteration, attempt.lane.as_ref());
        }
        if let Some((_, number)) = self.run.as_lane() {
            subject = format!("Lane {number}: {subject}");
        }
        Ok(Entry {
            iteration: attempt.iteration,
            is_merge: attempt.lane.is_some(),
            tone,
            label,
            subject,
            figures: figures.join(" · "),
            error: shorten(&error, self.share / 8),
            message: shorten(&attempt.message, self.share / 8),
            diff: stretches(&diff),
            ..self.judgement(attempt.number, found).await?
        })
    }

    async fn judgement(&self, number: u32, found: &Judgement) -> Result<Entry> {
        let telling: Vec<_> = found.gates.iter().filter(|gate| lines::is_telling(gate)).collect();
        let mut gates = Vec::new();
        for report in &telling {
            gates.push(self.verdict(number, report, self.share / 3 / telling.len()).await?);
        }
        let notes = found.gates.iter().flat_map(|gate| &gate.notes);
        Ok(Entry {
            number,
            commits: found.commits.iter().map(|commit| brief(commit, 120)).collect(),
            saved: brief(&found.saved.join(", "), 400),
            notes: notes.map(|note| brief(note, 400)).collect(),
            gates,
            ..Entry::default()
        })
    }

    async fn verdict(&self, number: u32, report: &GateReport, most: usize) -> Result<Verdict> {
        let output = match &report.log {
            Some(log) if report.evidence.is_empty() => self.artifact(number, log, most).await?,
            _ => shorten(&report.evidence, most),
        };
        Ok(Verdict {
            name: brief(&report.name, 120),
            passed: report.passed(),
            words: lines::verdict(report),
            output,
            is_open: !report.passed() || report.role == Role::Review,
        })
    }

    async fn artifact(&self, number: u32, name: &str, most: usize) -> Result<String> {
        let artifact = Artifact::new(self.run, number, name.to_owned());
        let (mut text, mut offset) = (excerpt(most), 0);
        loop {
            let bytes = self.store.read(&artifact, offset).await?;
            if bytes.is_empty() {
                return Ok(clean(&text.into_string()));
            }
            text.push(&bytes);
            offset += bytes.len() as u64;
        }
    }
}

fn excerpt(most: usize) -> Excerpt {
    let half = most.min(LONGEST) / 2;
    Excerpt::new(half, half)
}

fn shorten(text: &str, most: usize) -> String {
    let mut excerpt = excerpt(most);
    excerpt.push(text.trim_end().as_bytes());
    clean(&excerpt.into_string())
}

/// Neighbouring lines of one kind go together, which keeps the page small.
fn stretches(diff: &str) -> Vec<(&'static str, String)> {
    let mut stretches: Vec<(&str, String)> = Vec::new();
    let mut in_header = false;
    for line in diff.lines() {
        in_header = line.starts_with("diff ") || (in_header && !line.starts_with(['@', '[']));
        let class = match line.as_bytes().first() {
            _ if line.starts_with("diff ") => "file",
            _ if in_header => "meta",
            Some(b'+') => "add",
            Some(b'-') => "del",
            Some(b'@' | b'[') => "meta",
            _ => "same",
        };
        match stretches.last_mut() {
            Some((last, text)) if *last == class => text.extend(["\n", line]),
            _ => stretches.push((class, line.to_owned())),
        }
    }
    stretches
}
