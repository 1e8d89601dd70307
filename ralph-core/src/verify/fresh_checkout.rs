use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use ralph_support::{blocking, text};

use super::is_already_unverified;
use crate::gate::by_check::checks;
use crate::gate::{Checkout, Gate, Role, Verdict};
use crate::run::{GateReport, ReviewItem};
use crate::workspace::{Capability, Dependencies};
use crate::{BoxError, Inspection, Phase};

/// A final gate that runs the checks on the run's commit, in a new directory.
///
/// The directory gets the workspace's copied files and setup command, and the checks get `CI=true`
/// unless `CI` is set. That catches work which relies on an ignored file, on a file that a check
/// wrote, or on a dependency that is installed and not declared. Without a setup command, the run's
/// installed dependencies are borrowed. In a sandboxed run, all of this runs in the sandbox.
///
/// It needs a run with a branch of its own.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct FreshCheckout;

impl FreshCheckout {
    /// The gate.
    pub fn new() -> Self {
        Self
    }
}

#[async_trait]
impl Gate for FreshCheckout {
    fn name(&self) -> &str {
        "fresh checkout"
    }

    fn role(&self) -> Role {
        Role::Final
    }

    /// The setup and each check have limits of their own.
    fn timeout(&self) -> Option<Duration> {
        Some(Duration::MAX)
    }

    fn needs(&self) -> Vec<Capability> {
        vec![Capability::FreshCheckout]
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        let has_checks = checks(inspection.reports()).next().is_some();
        if inspection.phase() != Phase::Completing
            || !has_checks
            || is_already_unverified(&inspection)
        {
            return Ok(Verdict::pass());
        }
        let made = inspection.fresh_checkout().await;
        let checkout =
            match made.and_then(|made| made.ok_or("the workspace cannot make one".into())) {
                Ok(checkout) => checkout,
                Err(error) => {
                    return Ok(Verdict::unverified(format!(
                        "No fresh checkout could be made: {error}"
                    )));
                }
            };
        if let Dependencies::Failed(why) = checkout.dependencies() {
            return Ok(Verdict::unverified(format!("In a fresh checkout of the commit, {why}")));
        }
        let links = links_to_this_machine(&inspection, &checkout).await?;
        if !links.is_empty() {
            return Ok(Verdict::unverified(format!(
                "The commit has symbolic links that would lead nowhere in another clone: {}.\n\
                 Make each of them relative, and commit what it leads to.",
                text::list(&links)
            )));
        }
        let verdict = compare(&inspection, &checkout, &checkout.run_checks().await);
        Ok(match checkout.dependencies() {
            Dependencies::Borrowed(dirs) if !dirs.is_empty() => verdict.note(format!(
                "There is no setup command, so the fresh checkout borrowed {} from the run.",
                text::list(dirs)
            )),
            Dependencies::BorrowedAfterFailure(why) => verdict.for_review(
                ReviewItem::BORROWED_DEPENDENCIES,
                format!(
                    "The fresh checkout borrowed the run's dependencies, since in the sandbox {}",
                    why.lines().next().unwrap_or_default().trim_end_matches(':')
                ),
            ),
            _ => verdict,
        })
    }
}

/// The links that the run has made into its workspace or the user's checkout, by an absolute path.
/// Through one of those, the checks would find files here that the commit does not have.
async fn links_to_this_machine(
    inspection: &Inspection,
    checkout: &Checkout,
) -> Result<Vec<String>, BoxError> {
    let changes = inspection.diff_since_start().await?.changes;
    let dir = checkout.dir().to_owned();
    let local = [inspection.supervisor().dir(), inspection.project()].map(Path::to_owned);
    let links = blocking(move || {
        let local: Vec<PathBuf> = local.iter().filter_map(|dir| dir.canonicalize().ok()).collect();
        let leads_here = |path: &String| {
            let target = dir.join(path).read_link().ok().filter(|target| target.is_absolute());
            let target = target.and_then(|target| target.canonicalize().ok());
            target.is_some_and(|target| local.iter().any(|dir| target.starts_with(dir)))
        };
        changes.into_iter().map(|change| change.path).filter(leads_here).collect()
    });
    Ok(links.await?)
}

fn compare(inspection: &Inspection, checkout: &Checkout, reruns: &[GateReport]) -> Verdict {
    for rerun in reruns {
        let first = checks(inspection.reports()).find(|check| check.name == rerun.name);
        let had_tests = first.is_some_and(|first| first.tests > Some(0));
        let fault = if rerun.has_failed() {
            "fails"
        } else if had_tests && rerun.tests == Some(0) {
            "runs no test"
        } else {
            continue;
        };
        let mut evidence = format!("`{}` {fault} in a fresh checkout of the commit.", rerun.name);
        if !checkout.missing().is_empty() {
            evidence += &format!(" The commit lacks: {}.", text::list(checkout.missing()));
        }
        return Verdict::unverified(format!(
            "{evidence}\nCommit each file that the checks need, with `git add -f` if it is \
             ignored, and declare each dependency.\n\n{}",
            rerun.evidence
        ));
    }
    Verdict::pass().with_evidence("The checks pass in a fresh checkout of the commit.")
}
