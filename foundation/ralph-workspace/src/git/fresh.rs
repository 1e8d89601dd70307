//! Makes the temporary checkout in which work is verified.

use std::path::{Path, PathBuf};

use ralph_process::sandbox::Mounts;
use ralph_process::{Command, Supervisor};
use ralph_support::fs::remove_dir;
use ralph_support::{BoxError, blocking};

use super::private::{self, InitialContent};
use super::repo::Repo;
use super::setup::{self, Setup};
use super::{confine, submodules};
use crate::borrow::Lender;
use crate::redirect::Redirect;
use crate::{Dependencies, PreparedCheckout};

pub(super) struct CheckoutPlan<'a> {
    /// The user's repository. Making the checkout from it shows that it has all of the work.
    pub source: &'a Repo,
    pub start: InitialContent<'a>,
    pub setup: &'a Setup,
    /// The working tree that lends its dependencies, if no setup command installs them.
    pub lender: &'a Path,
    /// Whether it is to be as a new clone would be, and not a close copy of the lender.
    pub fresh: bool,
    pub dir: &'a Path,
}

pub(super) async fn check_out(
    plan: &CheckoutPlan<'_>,
    supervisor: &Supervisor,
) -> Result<PreparedCheckout, BoxError> {
    let mounts = confine::borrowing_from(plan.source).writable(plan.dir);
    let project: PathBuf = plan.dir.join(&plan.source.prefix).components().collect();
    let mut supervisor = supervisor.in_dir(project).with_mounts(mounts);
    let mut checkout = write_files(plan).await?;

    let has_setup = plan.fresh && plan.setup.command.is_some();
    let mut failure: Option<String> = None;
    if has_setup {
        let redirected = redirect(plan, &plan.source.top, supervisor.clone()).await?;
        failure = plan.setup.run_command(&redirected.with_ci_variable()).await?;
    }
    let dependencies = match failure {
        None if has_setup => Dependencies::Installed,
        Some(why) if !supervisor.is_sandboxed() => Dependencies::Failed(why),
        // The sandbox may lack the network or the registry's token, which is not the agent's fault.
        Some(why) => {
            let half_set_up = plan.dir.to_owned();
            blocking(move || remove_dir(&half_set_up)).await??;
            checkout = write_files(plan).await?;
            borrow(plan, &checkout, &mut supervisor).await?;
            Dependencies::BorrowedAfterFailure(why)
        }
        None => Dependencies::Borrowed(borrow(plan, &checkout, &mut supervisor).await?),
    };
    setup::relink_packages(plan.source, &checkout).await?;
    let supervisor = redirect(plan, &plan.source.top, supervisor).await?;

    let lender = Lender { tree: plan.lender.to_owned(), checkout: plan.dir.to_owned() };
    let missing = blocking(move || lender.missing_work()).await??;
    let missing = missing.iter().map(|file| checkout.local(file.as_bytes())).collect();
    Ok(PreparedCheckout { missing, ..PreparedCheckout::new(supervisor, dependencies) })
}

async fn write_files(plan: &CheckoutPlan<'_>) -> Result<Repo, BoxError> {
    let checkout =
        private::create(plan.source, plan.dir, &plan.dir.join(".git"), plan.start).await?;
    plan.setup.copy_files(plan.source, &checkout).await?;
    Ok(checkout)
}

/// Has the commands of `supervisor` load the checkout's code, and not that in `from`.
async fn redirect(
    plan: &CheckoutPlan<'_>,
    from: &Path,
    supervisor: Supervisor,
) -> Result<Supervisor, BoxError> {
    let (from, to) = (from.to_owned(), plan.dir.to_owned());
    let (project, has_setup) = (from.join(&plan.source.prefix), plan.setup.command.is_some());
    let apply = move || {
        Redirect::find(supervisor.environment(), &from, &project).apply(supervisor, &to, has_setup)
    };
    Ok(blocking(apply).await?)
}

async fn borrow(
    plan: &CheckoutPlan<'_>,
    checkout: &Repo,
    supervisor: &mut Supervisor,
) -> Result<Vec<String>, BoxError> {
    // A virtual environment names its own directory, so it must be readable where it was made.
    // The user's checkout may be the lender, and its other ignored files stay hidden.
    let lender = Lender { tree: plan.lender.to_owned(), checkout: plan.dir.to_owned() };
    let mut readable = Mounts::new();
    if plan.lender != plan.source.top {
        readable = readable.readable(plan.lender);
    }
    *supervisor = supervisor.clone().with_mounts(readable);
    let mut borrowed = clone_submodules(plan, checkout, supervisor).await?;
    let is_copy = !plan.fresh;
    let lend = move || {
        if is_copy {
            lender.copy_loose_files()?;
        }
        lender.lend_dependencies()
    };
    borrowed.extend(blocking(lend).await??);
    let lent = borrowed.iter().map(|dir| plan.lender.join(dir));
    *supervisor = supervisor
        .clone()
        .with_mounts(lent.filter(|dir| !dir.is_symlink()).fold(Mounts::new(), Mounts::readable));
    if plan.lender != plan.source.top {
        *supervisor = redirect(plan, plan.lender, supervisor.clone()).await?;
    }
    Ok(borrowed)
}

/// Clones each submodule that only the lender has. The agent can write its configuration, so this
/// git runs in the sandbox.
async fn clone_submodules(
    plan: &CheckoutPlan<'_>,
    checkout: &Repo,
    supervisor: &Supervisor,
) -> Result<Vec<String>, BoxError> {
    const CLONE: &str =
        r#"git clone -q --shared --no-checkout -- "$1" "$2" && git -C "$2" checkout -q "$3""#;
    let mut cloned: Vec<String> = Vec::new();
    for (dir, commit) in submodules::all(checkout, plan.start.content).await? {
        let (from, to) = (plan.lender.join(&dir), plan.dir.join(&dir));
        if from.join(".git").exists() && !to.join(".git").exists() {
            let clone = Command::shell(CLONE).arg("sh").arg(from).arg(to).arg(commit);
            // A submodule of the run's keeps its objects in the run's git directory.
            let clone = clone.reads(plan.lender.with_extension("git"));
            if supervisor.probe(clone).await?.exit.success() {
                cloned.push(dir.to_string_lossy().into_owned());
            }
        }
    }
    Ok(cloned)
}
