//! One iteration in the report.

use ralph_core::run::{Attempt, Escalation, GateReport, Judgement, Role, RunId};
use ralph_core::store::{Artifact, StateStore, StoreError};
use ralph_core::text::Excerpt;
use ralph_core::workspace::{LineKind, patch_lines};

use crate::wording::{self, brief, clean};

/// The most bytes of one text, however short the run.
const LONGEST: usize = 48 << 10;

#[derive(Default)]
pub struct Section {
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
    pub gates: Vec<GateRow>,
    pub message: String,
    /// Stretches of the diff, each with its CSS class.
    pub diff: Vec<(&'static str, String)>,
}

pub struct GateRow {
    pub name: String,
    pub passed: bool,
    pub words: String,
    pub output: String,
    pub is_open: bool,
}

pub struct SectionReader<'a> {
    pub store: &'a dyn StateStore,
    pub run: &'a RunId,
    /// The bytes of text that one entry may have: half for the diff, the rest for gates and message.
    pub share: usize,
}

impl SectionReader<'_> {
    pub async fn baseline(&self, found: &Judgement) -> Result<Section, StoreError> {
        let subject = "Before the first iteration".into();
        Ok(Section { tone: "idle", label: "start", subject, ..self.judgement(0, found).await? })
    }

    pub async fn attempt(
        &self,
        attempt: &Attempt,
        lane: Option<u32>,
    ) -> Result<Section, StoreError> {
        let found = &attempt.judgement;
        let (tone, label) = match wording::fate(attempt) {
            fate if found.rejected => ("bad", fate),
            "merged" => ("good", "merged"),
            "blocked" => ("mixed", "blocked"),
            fate if attempt.was_refused() => ("idle", fate),
            _ if attempt.error.is_some() => ("bad", "agent failed"),
            fate if !found.progress => ("idle", fate),
            _ if found.failures().next().is_some() => ("mixed", "gates fail"),
            _ if found.gates.iter().any(wording::is_telling) => ("good", "gates pass"),
            _ => ("idle", "unchecked"),
        };
        let commit = found.commits.first().and_then(|commit| Some(commit.split_once(' ')?.1));
        let said = wording::last_line(&attempt.message);
        let took = attempt.ended.duration_since(attempt.started).unwrap_or_default();
        let mut figures = Vec::from_iter(found.tests().map(|tests| wording::count(tests, "test")));
        figures.extend(attempt.usage.cost.amount().map(|_| attempt.usage.cost.to_string()));
        figures.push(wording::span(took));
        figures.extend(attempt.model.as_ref().map(|model| brief(model, 40)));
        if attempt.escalation == Some(Escalation::Used) {
            figures.push(format!("escalated to {}", brief(&attempt.agent, 40)));
        }
        let diff = self.artifact(attempt.number, Artifact::DIFF, self.share / 2).await?;
        let error = attempt.error.as_ref().map(ToString::to_string).unwrap_or_default();
        let mut subject = brief(commit.or(said).unwrap_or_default(), 120);
        if attempt.lane.is_some() {
            subject = wording::heading(attempt.iteration, attempt.lane.as_ref());
            subject.extend(wording::batch(attempt).map(|others| format!(", {others}")));
        }
        if let Some(number) = lane {
            subject = format!("Lane {number}: {subject}");
        }
        Ok(Section {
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

    async fn judgement(&self, number: u32, found: &Judgement) -> Result<Section, StoreError> {
        let telling: Vec<_> = found.gates.iter().filter(|gate| wording::is_telling(gate)).collect();
        let mut gates = Vec::new();
        for report in &telling {
            gates.push(self.verdict(number, report, self.share / 3 / telling.len()).await?);
        }
        let notes = found.gates.iter().flat_map(|gate| &gate.notes);
        Ok(Section {
            number,
            commits: found.commits.iter().map(|commit| brief(commit, 120)).collect(),
            saved: brief(&found.saved.join(", "), 400),
            notes: notes.map(|note| brief(note, 400)).collect(),
            gates,
            ..Section::default()
        })
    }

    async fn verdict(
        &self,
        number: u32,
        report: &GateReport,
        most: usize,
    ) -> Result<GateRow, StoreError> {
        let output = match &report.log {
            Some(log) if report.evidence.is_empty() => self.artifact(number, log, most).await?,
            _ => shorten(&report.evidence, most),
        };
        Ok(GateRow {
            name: brief(&report.name, 120),
            passed: report.passed(),
            words: wording::verdict(report),
            output,
            is_open: !report.passed() || report.role == Role::Review,
        })
    }

    async fn artifact(&self, number: u32, name: &str, most: usize) -> Result<String, StoreError> {
        let artifact = Artifact::new(self.run, number, name.to_owned());
        let (mut text, mut reader) = (excerpt(most), artifact.reader(self.store));
        while let Some(bytes) = reader.next().await? {
            text.push(&bytes);
        }
        Ok(clean(&text.into_string()))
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
    for line in patch_lines(diff) {
        let class = match line.kind {
            LineKind::File => "file",
            LineKind::Header => "meta",
            LineKind::Added => "add",
            LineKind::Removed => "del",
            LineKind::Unchanged => "same",
        };
        let line = line.text;
        match stretches.last_mut() {
            Some((last, text)) if *last == class => text.extend(["\n", line]),
            _ => stretches.push((class, line.to_owned())),
        }
    }
    stretches
}
