//! Makes the temporary checkout in which work is verified.

use std::path::{Path, PathBuf};

use ralph_process::sandbox::Mounts;
use ralph_process::{Command, Supervisor};
use ralph_support::fs::remove_dir;
use ralph_support::{BoxError, blocking};

use super::private::{
    Start, {self},
};
use super::repo::Repo;
use super::setup::{
    Setup, {self},
};
use super::submodules;
use crate::borrow::Lender;
use crate::redirect::Redirect;
use crate::{Dependencies, PreparedCheckout};

pub(super) struct Order<'a> {
    /// The user's repository. Making the checkout from it shows that it has all of the work.
    pub source: &'a Repo,
    pub start: Start<'a>,
    pub setup: &'a Setup,
    /// The working tree that lends its dependencies, if no setup command installs them.
    pub lender: &'a Path,
    /// Whether it is to be as a new clone would be, and not a close copy of the lender.
    pub fresh: bool,
    pub dir: &'a Path,
}

pub(super) async fn check_out(
    order: &Order<'_>,
    supervisor: &Supervisor,
) -> Result<PreparedCheckout, BoxError> {
    let mounts = Mounts::new().readable(&order.source.common_dir).writable(order.dir);
    let project: PathBuf = order.dir.join(&order.source.prefix).components().collect();
    let mut supervisor = supervisor.in_dir(project).with_mounts(mounts);
    let mut checkout = write_files(order).await?;

    let has_setup = order.fresh && order.setup.command.is_some();
    let mut failure: Option<String> = None;
    if has_setup {
        let redirected = redirect(order, &order.source.top, supervisor.clone()).await?;
        failure = order.setup.run_command(&redirected.with_ci_variable()).await?;
    }
    let dependencies = match failure {
        None if has_setup => Dependencies::Installed,
        Some(why) if !supervisor.is_sandboxed() => Dependencies::Failed(why),
        // The sandbox may lack the network or the registry's token, which is not the agent's fault.
        Some(why) => {
            let half_set_up = order.dir.to_owned();
            blocking(move || remove_dir(&half_set_up)).await??;
            checkout = write_files(order).await?;
            borrow(order, &checkout, &mut supervisor).await?;
            Dependencies::BorrowedAfterFailure(why)
        }
        None => Dependencies::Borrowed(borrow(order, &checkout, &mut supervisor).await?),
    };
    setup::relink_packages(order.source, &checkout).await?;
    let supervisor = redirect(order, &order.source.top, supervisor).await?;

    let lender = Lender { tree: order.lender.to_owned(), checkout: order.dir.to_owned() };
    let missing = blocking(move || lender.missing_work()).await??;
    let missing = missing.iter().map(|file| checkout.local(file.as_bytes())).collect();
    Ok(PreparedCheckout { missing, ..PreparedCheckout::new(supervisor, dependencies) })
}

async fn write_files(order: &Order<'_>) -> Result<Repo, BoxError> {
    let checkout =
        private::create(order.source, order.dir, &order.dir.join(".git"), order.start).await?;
    order.setup.copy_files(order.source, &checkout).await?;
    Ok(checkout)
}

/// Has the commands of `supervisor` load the checkout's code, and not that in `from`.
async fn redirect(
    order: &Order<'_>,
    from: &Path,
    supervisor: Supervisor,
) -> Result<Supervisor, BoxError> {
    let (from, to) = (from.to_owned(), order.dir.to_owned());
    let (project, has_setup) = (from.join(&order.source.prefix), order.setup.command.is_some());
    let apply = move || {
        Redirect::find(supervisor.environment(), &from, &project).apply(supervisor, &to, has_setup)
    };
    Ok(blocking(apply).await?)
}

async fn borrow(
    order: &Order<'_>,
    checkout: &Repo,
    supervisor: &mut Supervisor,
) -> Result<Vec<String>, BoxError> {
    // A virtual environment names its own directory, so it must be readable where it was made.
    let readable = Mounts::new().readable(order.lender);
    *supervisor = supervisor.clone().with_mounts(readable);
    let mut borrowed = clone_submodules(order, checkout, supervisor).await?;
    let lender = Lender { tree: order.lender.to_owned(), checkout: order.dir.to_owned() };
    let is_copy = !order.fresh;
    let lend = move || {
        if is_copy {
            lender.copy_loose_files()?;
        }
        lender.lend_dependencies()
    };
    borrowed.extend(blocking(lend).await??);
    if order.lender != order.source.top {
        *supervisor = redirect(order, order.lender, supervisor.clone()).await?;
    }
    Ok(borrowed)
}

/// Clones each submodule that only the lender has. The agent can write its configuration, so this
/// git runs in the sandbox.
async fn clone_submodules(
    order: &Order<'_>,
    checkout: &Repo,
    supervisor: &Supervisor,
) -> Result<Vec<String>, BoxError> {
    const CLONE: &str =
        r#"git clone -q --shared --no-checkout -- "$1" "$2" && git -C "$2" checkout -q "$3""#;
    let mut cloned: Vec<String> = Vec::new();
    for (dir, commit) in submodules::all(checkout, order.start.content).await? {
        let (from, to) = (order.lender.join(&dir), order.dir.join(&dir));
        if from.join(".git").exists() && !to.join(".git").exists() {
            let clone = Command::shell(CLONE).arg("sh").arg(from).arg(to).arg(commit);
            // A submodule of the run's keeps its objects in the run's git directory.
            let clone = clone.reads(order.lender.with_extension("git"));
            if supervisor.probe(clone).await?.exit.success() {
                cloned.push(dir.to_string_lossy().into_owned());
            }
        }
    }
    Ok(cloned)
}
