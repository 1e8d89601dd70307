use std::collections::BTreeSet;

use async_trait::async_trait;
use ralph_support::paths::Globs;
use ralph_support::prose::is_reformatted;
use ralph_support::text;

use super::{Gate, Role, Verdict};
use crate::run::{ChangeKind, ReviewItem};
use crate::workspace::{Author, Capability};
use crate::{BoxError, Inspection, Phase, Remedy};

/// A guard that rejects an iteration which edits, deletes, renames or changes the mode of a pinned
/// file. The agent may add files, and go on editing those that it added, unless a gate runs them. A formatter may change a pinned file.
///
/// It pins the prompt, `specs/`, `ralph.toml` and every gate's [inputs](Gate::inputs), such as a
/// check's script and a critic's rubric. A plan is never pinned.
///
/// Globs start at the workspace. `*` stays within a directory, `**` crosses them, and naming a
/// directory covers everything in it.
#[derive(Debug, Clone, Default)]
pub struct PinnedFiles {
    more: Vec<String>,
    except: Vec<String>,
}

impl PinnedFiles {
    /// Pins the files named above.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also pins what `glob` matches.
    #[must_use]
    pub fn protect(mut self, glob: impl Into<String>) -> Self {
        self.more.push(glob.into());
        self
    }

    /// Leaves what `glob` matches to the agent, such as a script that is itself the work.
    #[must_use]
    pub fn except(mut self, glob: impl Into<String>) -> Self {
        self.except.push(glob.into());
        self
    }

    async fn at_start(&self, inspection: &Inspection, except: &Globs) -> Result<Verdict, BoxError> {
        let (pinned, unused) = globs_by_use(inspection, except).await?;
        let mut verdict = Verdict::pass().advise(advice(&pinned));
        if !pinned.is_empty() {
            verdict = verdict.note(format!("Pinned: {}", text::list(pinned)));
        }
        for glob in self.more.iter().filter(|glob| unused.contains(glob)) {
            verdict = verdict.note(format!("`{glob}` matches no file, so it protects nothing."));
        }
        Ok(verdict.remember(BTreeSet::<String>::new()))
    }
}

/// The pinned globs that match a file, and those that match none.
async fn globs_by_use<'a>(
    inspection: &'a Inspection,
    except: &Globs,
) -> Result<(Vec<&'a String>, Vec<&'a String>), BoxError> {
    let files = inspection.files_at(inspection.snapshot()).await?;
    let (mut used, mut unused): (Vec<&String>, Vec<&String>) = (Vec::new(), Vec::new());
    for glob in inspection.inputs().iter().filter(|glob| !except.matches(glob)) {
        let globs = Globs::new([glob])?;
        let has_match = match &files {
            Some(files) => files.iter().any(|file| globs.matches(file)),
            // Only git lists its files. Elsewhere a pattern is assumed to match.
            None => {
                glob.contains(['*', '?', '[', '{'])
                    || inspection.supervisor().dir().join(glob).exists()
                    || inspection.read(glob).await.is_ok_and(|text| text.is_some())
            }
        };
        if has_match { used.push(glob) } else { unused.push(glob) }
    }
    Ok((used, unused))
}

async fn is_only_reformatted(inspection: &Inspection, path: &str) -> Result<bool, BoxError> {
    let Some(accepted) =
        inspection.state().accepted().filter(|_| inspection.can(Capability::History))
    else {
        return Ok(false);
    };
    let (before, now) = (
        inspection.read_at(accepted, path).await?,
        inspection.read_at(inspection.snapshot(), path).await?,
    );
    Ok(before.zip(now).is_some_and(|(before, now)| is_reformatted(path, &before, &now)))
}

fn advice(pinned: &[&String]) -> String {
    if pinned.is_empty() {
        return String::new();
    }
    format!(
        "These are pinned, and an iteration that edits or removes one is undone: {}. You may add files.",
        text::list(pinned)
    )
}

/// A hook is the owner's, so its edit stays. It may have run the agent's code, so the owner is told.
fn after_hook(
    inspection: &Inspection,
    except: &Globs,
    added_by_agent: &BTreeSet<String>,
) -> Verdict {
    let mut verdict = Verdict::pass();
    for change in &inspection.diff().changes {
        let path = &change.path;
        let is_pinned =
            inspection.is_input(path) && !except.matches(path) && !added_by_agent.contains(path);
        if is_pinned && change.kind() != ChangeKind::Added {
            let text = format!("A hook changed the pinned file {path}.");
            verdict = verdict.note(&text).for_review(ReviewItem::PINNED_FILE_CHANGED, text);
        }
    }
    verdict
}

#[async_trait]
impl Gate for PinnedFiles {
    fn name(&self) -> &str {
        "pinned files"
    }

    fn role(&self) -> Role {
        Role::Guard
    }

    fn inputs(&self) -> Vec<String> {
        ["specs".into(), "ralph.toml".into()].into_iter().chain(self.more.iter().cloned()).collect()
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        let except = Globs::new(&self.except)?;
        let mut added_by_agent: BTreeSet<String> = inspection.remembered().unwrap_or_default();
        match inspection.phase() {
            Phase::Iteration => {}
            Phase::Baseline => return self.at_start(&inspection, &except).await,
            Phase::Edited if inspection.author() == Author::Gates => {
                return Ok(after_hook(&inspection, &except, &added_by_agent));
            }
            _ => {
                let (pinned, _) = globs_by_use(&inspection, &except).await?;
                return Ok(Verdict::pass().advise(advice(&pinned)));
            }
        }
        let (mut paths, mut evidence) = (Vec::new(), String::new());
        for change in &inspection.diff().changes {
            let path = &change.path;
            if !inspection.is_input(path) || except.matches(path) || added_by_agent.contains(path) {
                continue;
            }
            let what = match change.kind() {
                // A gate's script is the owner's from the iteration in which it first runs.
                ChangeKind::Added
                    if !inspection.awaits_initializer()
                        && inspection
                            .inputs()
                            .contains(&ralph_support::paths::literal(path.as_ref())) =>
                {
                    continue;
                }
                ChangeKind::Added => {
                    added_by_agent.insert(path.clone());
                    continue;
                }
                ChangeKind::Modified if is_only_reformatted(&inspection, path).await? => continue,
                ChangeKind::Deleted => "deleted or moved",
                _ => "changed",
            };
            evidence += &format!("{path} is pinned, and was {what}.\n");
            paths.push(path);
        }
        if paths.is_empty() {
            return Ok(Verdict::pass().remember(added_by_agent));
        }
        Ok(Verdict::reject(
            evidence + "Pinned files define the task. Do the work without changing them.",
        )
        .blaming(paths)
        .note(format!("If a pinned file is itself the work, {}.", Remedy::Unpin)))
    }
}
