//! Decides whether a run that is about to complete is verified: the owner's checks, as the owner wrote them, ran and
//! passed on this commit in a clean checkout.
//!
//! Work is verified only if each [`Claim`](crate::run::Claim) has evidence. What is in doubt goes to the owner, who
//! can [grant](crate::run::Message::grant) it.
//!
//! | Claim | Evidence |
//! |---|---|
//! | `clean_checkout` | Every check passed in a new checkout of the commit |
//! | `owners_checks` | No file that defines the checks has changed, or every check passed with those files put back |
//! | `work_done` | Something other than the plan and the notes has changed |
//! | `item_checks` | The [check of each item](crate::plan::ItemChecks) of the plan passed in that checkout |
//!
//! A loop has a [`Verification`] by default, and an ordinary iteration pays nothing for it. [`HiddenTests`] adds a claim.
//!
//! A final gate of your own gets the same [`Checkout`]:
//!
//! ```
//! use ralph_core::gate::{self, Role, Verdict};
//! use ralph_core::workspace::{Capability, StoredFile};
//! use ralph_core::Phase;
//!
//! let on_old_node = gate::from_fn("passes on Node 20", |tree| async move {
//!     if tree.phase() != Phase::Completing {
//!         return Ok(Verdict::pass());
//!     }
//!     let checkout = tree.checkout().await?.ok_or("the workspace cannot make a checkout")?;
//!     checkout.write(".nvmrc", StoredFile::new("20")).await?;
//!     Ok(match checkout.run_checks().await.iter().find(|check| !check.passed()) {
//!         Some(check) => Verdict::unverified(format!("It fails on Node 20.\n{}", check.evidence)),
//!         None => Verdict::pass(),
//!     })
//! });
//! let on_old_node = on_old_node.with_role(Role::Final).needing(Capability::Checkout);
//! ```

mod check_files;
mod clean_checkout;
mod hidden_tests;
mod item_checks;
mod owners_checks;
mod owners_version;
mod rerun;
mod review;
mod start;

pub use hidden_tests::HiddenTests;
use ralph_support::paths::Globs;
use ralph_support::{BoxFuture, text};

use self::check_files::CheckFiles;
pub(crate) use self::rerun::run_in_checkout;
pub(crate) use self::start::Start;
use crate::gate::Checkout;
use crate::run::{ReviewItem, Snapshot};
use crate::workspace::Capability;
use crate::{BoxError, Inspection};

/// How work is verified. Give it to [`LoopBuilder::verification`](crate::LoopBuilder::verification).
///
/// All of its methods but [`tests`](Self::tests) grant something in advance, which the proof then shows.
#[derive(Debug, Clone, Default)]
pub struct Verification {
    pub(crate) more_tests: Vec<String>,
    may_change: Vec<String>,
    allows_fewer: bool,
    pub(crate) has_known_failures: bool,
    skips_clean_checkout: bool,
}

/// What has been found about one claim.
pub(crate) enum Evidence {
    Held(String),
    /// The owner has granted it in advance.
    Granted(String),
    /// Only the agent can put it right. The first line says what is wrong.
    Fault(String),
    Doubt(Doubt),
}

/// An objection that the owner can accept.
#[derive(Default)]
pub(crate) struct Doubt {
    pub text: String,
    /// What the agent is told to do about it, once, before the owner is asked.
    pub advice: Option<&'static str>,
    /// The diff or the output that shows it.
    pub details: String,
    /// What a grant has to cover. The first is the kind of objection.
    pub covers: Vec<String>,
    /// It also has to cover these files as they are, except in a merge, which may change them.
    pub files: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Proof {
    pub claims: Vec<(&'static str, Evidence)>,
    pub review: Vec<ReviewItem>,
    pub flaky: Vec<String>,
    /// How many tests ran with the owner's files, if they were put back and passed.
    pub starting_tests: Option<u64>,
}

impl Verification {
    /// One that grants nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also takes what `glob` matches for files that define the checks.
    #[must_use]
    pub fn tests(mut self, glob: impl Into<String>) -> Self {
        self.more_tests.push(glob.into());
        self
    }

    /// Lets the agent's version of what `glob` matches decide.
    #[must_use]
    pub fn may_change(mut self, glob: impl Into<String>) -> Self {
        self.may_change.push(glob.into());
        self
    }

    /// Lets the agent remove and skip tests.
    #[must_use]
    pub fn allow_fewer(self) -> Self {
        Self { allows_fewer: true, ..self }
    }

    /// Lets the tests that fail at the start go on failing.
    #[must_use]
    pub fn known_failures(self) -> Self {
        Self { has_known_failures: true, ..self }
    }

    /// Takes the checks' word in the agent's own directory.
    #[must_use]
    pub fn without_clean_checkout(self) -> Self {
        Self { skips_clean_checkout: true, ..self }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        Globs::new(self.more_tests.iter().chain(&self.may_change)).map(drop)
    }

    /// Looks for the evidence of each claim, until one has a fault.
    pub(crate) fn prove<'a>(
        &'a self,
        inspection: &'a Inspection,
    ) -> BoxFuture<'a, Result<Proof, BoxError>> {
        Box::pin(self.find_evidence(inspection))
    }

    async fn find_evidence(&self, inspection: &Inspection) -> Result<Proof, BoxError> {
        let start = Start::of(inspection.state())?;
        let files = CheckFiles::load(inspection, &start.version, self).await?;
        let mut proof =
            Proof { review: review::list(inspection, &files).await?, ..Proof::default() };
        if crate::gate::by_check::checks(inspection.reports()).next().is_some() {
            let clean = clean_checkout::prove(self, inspection, &files, &mut proof.flaky).await?;
            let has_fault = matches!(clean, Evidence::Fault(_));
            proof.claims.push(("clean_checkout", clean));
            if has_fault {
                return Ok(proof);
            }
            let owners = owners_checks::prove(self, inspection, &start, &files, &mut proof).await?;
            proof.claims.push(("owners_checks", owners));
        }
        if !inspection.call().item_checks.is_empty() {
            if !self.skips_clean_checkout {
                inspection.cleanest_checkout().await?;
            }
            proof.claims.push(("item_checks", item_checks::prove(inspection, &files).await?));
        }
        if inspection.can(Capability::Changes) {
            proof.claims.push(("work_done", work_done(inspection, &start, &files).await?));
        }
        Ok(proof)
    }

    /// Why the checks of `base`, as they are there, do not verify a merge into it. What the run was granted stands.
    pub(crate) fn objection_to_merge<'a>(
        &'a self,
        inspection: &'a Inspection,
        base: Snapshot,
    ) -> BoxFuture<'a, Result<Option<String>, BoxError>> {
        Box::pin(async {
            let (mut start, granted) = (Start::default(), &inspection.state().steering.granted);
            start.version.snapshot = Some(base);
            let files = CheckFiles::load(inspection, &start.version, self).await?;
            let proof = &mut Proof::default();
            let mut claims =
                vec![owners_checks::prove(self, inspection, &start, &files, proof).await?];
            if !inspection.call().item_checks.is_empty() {
                claims.push(item_checks::prove(inspection, &files).await?);
            }
            let is_granted = |doubt: &Doubt| {
                doubt.covers.iter().all(|name| granted.contains(&text::fingerprint(name)))
            };
            Ok(claims.into_iter().find_map(|claim| match claim {
                Evidence::Fault(text) => Some(text),
                Evidence::Doubt(doubt) if !is_granted(&doubt) => Some(doubt.text),
                _ => None,
            }))
        })
    }

    /// What the owner should look at in work that is not about to complete.
    pub(crate) fn review<'a>(
        &'a self,
        inspection: &'a Inspection,
    ) -> BoxFuture<'a, Result<Vec<ReviewItem>, BoxError>> {
        Box::pin(async {
            let start = Start::of(inspection.state())?;
            let files = CheckFiles::load(inspection, &start.version, self).await?;
            review::list(inspection, &files).await
        })
    }
}

impl Checkout {
    /// Puts the tests, and the other files that define the checks, back as the owner wrote them. Returns the paths
    /// that this has changed. It needs [`Capability::History`].
    pub async fn restore_owners_checks(&self) -> Result<Vec<String>, BoxError> {
        let inspection = self.inspection();
        let start = Start::of(inspection.state())?;
        let more_tests = inspection.call().more_tests.clone();
        let rules = Verification { more_tests, ..Verification::new() };
        let files = CheckFiles::load(inspection, &start.version, &rules).await?;
        let changed = files.to_put_back();
        files.put_back(self, &changed).await?;
        Ok(changed.iter().map(|file| file.file.path.clone()).collect())
    }
}

async fn work_done(
    inspection: &Inspection,
    start: &Start,
    files: &CheckFiles,
) -> Result<Evidence, BoxError> {
    let state = inspection.state();
    if state.attempts().is_empty() && state.current().is_none() {
        return Ok(Evidence::Held("The run was done at its start.".into()));
    }
    let mut changed: Vec<String> = files.changed.iter().map(|file| file.path.clone()).collect();
    changed.retain(|path| inspection.is_work(path));
    // What the owner has edited or accepted is work too. So is an initializer's, if it has done it all.
    if changed.is_empty() && (start.version.has_edits() || inspection.awaits_initializer()) {
        let paths = inspection.diff_since_start().await?.changes.into_iter().map(|file| file.path);
        changed.extend(paths.filter(|path| inspection.is_work(path)));
    }
    if !changed.is_empty() {
        return Ok(Evidence::Held(format!("Changed: {}.", text::list(changed))));
    }
    Ok(Evidence::Doubt(Doubt {
        text: "Nothing has changed but the plan and the notes.".into(),
        advice: Some("Do the work. If there was none to do, say why in your final message."),
        details: inspection.diff_since_start().await?.patch.unwrap_or_default(),
        covers: vec!["no work".into(), inspection.snapshot().tree.to_string()],
        ..Doubt::default()
    }))
}
