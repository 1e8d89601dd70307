//! Makes the temporary checkout in which work is verified.

use std::path::{Path, PathBuf};

use ralph_process::sandbox::Mounts;
use ralph_process::{Command, Supervisor};
use ralph_support::fs::{break_hard_links, copy_all, if_found, remove_dir};
use ralph_support::{BoxError, beneath, blocking};

use super::private::{self, InitialContent};
use super::repo::{Repo, path};
use super::setup::{self, Setup};
use super::{confine, submodules};
use crate::borrow::Lender;
use crate::redirect::Redirect;
use crate::{Dependencies, PreparedCheckout, build_dirs, tool_output};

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
    /// The tree of the owner's code, if a setup may run on that outside the sandbox.
    pub owners: Option<&'a str>,
    /// In place, the user's own ignored files, which their checks may need.
    pub users_files: Vec<PathBuf>,
}

pub(super) async fn check_out(
    plan: &CheckoutPlan<'_>,
    supervisor: &Supervisor,
) -> Result<PreparedCheckout, BoxError> {
    let mounts = confine::borrowing_from(plan.source).writable(plan.dir);
    let project: PathBuf = plan.dir.join(&plan.source.prefix).components().collect();
    let mut supervisor = supervisor.in_dir(project).with_mounts(mounts);
    let checkout = write_files(plan, plan.start.content).await?;
    clone_submodules(plan, &checkout, &supervisor).await?;
    let dependencies = if plan.fresh {
        supervisor = build_dirs::without_caches(supervisor);
        install(plan, &checkout, &supervisor).await?
    } else {
        supervisor = build_dirs::within_tree(supervisor);
        Dependencies::Borrowed(borrow(plan, &mut supervisor).await?)
    };
    setup::relink_packages(plan.source, &checkout).await?;
    let supervisor = redirect(plan, &plan.source.top, supervisor).await?;

    let lender = Lender { tree: plan.lender.to_owned(), checkout: plan.dir.to_owned() };
    let missing = blocking(move || lender.missing_work()).await??;
    let missing = missing.iter().map(|file| checkout.local(file.as_bytes())).collect();
    Ok(PreparedCheckout { missing, ..PreparedCheckout::new(supervisor, dependencies) })
}

async fn write_files(plan: &CheckoutPlan<'_>, content: &str) -> Result<Repo, BoxError> {
    let start = InitialContent { content, ..plan.start };
    let checkout = private::create(plan.source, plan.dir, &plan.dir.join(".git"), start).await?;
    plan.setup.copy_files(plan.source, &checkout, plan.fresh).await?;
    let (from, to, files) = (plan.lender.to_owned(), plan.dir.to_owned(), plan.users_files.clone());
    blocking(move || {
        let is_plain = |file: &&PathBuf| {
            !beneath::is_behind_link(&from, file) && !beneath::is_behind_link(&to, file)
        };
        files
            .iter()
            .filter(is_plain)
            .try_for_each(|file| if_found(copy_all(&from.join(file), &to.join(file))).map(drop))
    })
    .await??;
    Ok(checkout)
}

/// Runs the setup command, or if there is none the one that the project's files suggest.
async fn install(
    plan: &CheckoutPlan<'_>,
    checkout: &Repo,
    supervisor: &Supervisor,
) -> Result<Dependencies, BoxError> {
    let mut setup = plan.setup.clone();
    if setup.command.is_none() {
        let (lender, project) = (
            Lender { tree: plan.lender.to_owned(), checkout: plan.dir.to_owned() },
            supervisor.dir().to_owned(),
        );
        setup.command = blocking(move || lender.guess_setup(&project)).await??;
    }
    let supervisor = redirect(plan, &plan.source.top, supervisor.clone()).await?.with_ci_variable();
    let Some(failure) = setup.run_command(&supervisor).await? else {
        return Ok(Dependencies::Installed);
    };

    // The sandbox may lack the network or the registry's token, and only the owner's code may run outside it.
    if let Some(owners) = plan.owners.filter(|_| supervisor.is_sandboxed())
        && !checkout.dependencies_differ(owners, plan.start.content).await?
    {
        let start_again = async || {
            let half_set_up = plan.dir.to_owned();
            blocking(move || remove_dir(&half_set_up)).await??;
            write_files(plan, owners).await
        };
        start_again().await?;
        // If it works on the owner's code, it is the work that has broken it.
        if setup.run_command(&supervisor).await?.is_none() {
            return Ok(Dependencies::Failed(failure));
        }
        let checkout = start_again().await?;
        let failure = setup.run_command(&supervisor.without_sandbox()).await?;
        move_to_work(plan, &checkout, owners).await?;
        if failure.is_none() {
            return Ok(Dependencies::InstalledForStart);
        }
    }
    // Nobody asked for a command that was guessed, so it is for the checks to say whether it was needed.
    Ok(if plan.setup.command.is_some() {
        Dependencies::Failed(failure)
    } else {
        Dependencies::Installed
    })
}

/// Takes a checkout of the tree `owners` to the work, and keeps only the dependencies of what the setup has made.
async fn move_to_work(
    plan: &CheckoutPlan<'_>,
    checkout: &Repo,
    owners: &str,
) -> Result<(), BoxError> {
    checkout.run(checkout.git(["read-tree", "--reset", owners])).await?;
    let made = checkout.list(checkout.git(["ls-files", "-z", "--others", "--directory"])).await?;
    let top = checkout.top.clone();
    blocking(move || {
        for dir in made.iter().map(|entry| top.join(path(entry))) {
            let name = dir.file_name().unwrap_or_default().to_string_lossy();
            if tool_output::is_build_dir(&name)
                && dir.is_dir()
                && !tool_output::holds_dependencies(&dir)
            {
                remove_dir(&dir)?;
            }
        }
        // pnpm, uv and Bun link to the user's own cache, which the agent's code could then edit.
        break_hard_links(&top)
    })
    .await??;
    checkout.run(checkout.git(["read-tree", "--reset", "-u", plan.start.content])).await?;
    checkout
        .run(checkout.git([
            "read-tree",
            "--reset",
            plan.start.commit.unwrap_or(&checkout.empty_tree),
        ]))
        .await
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
    let borrowed =
        blocking(move || lender.copy_loose_files().and_then(|()| lender.lend_dependencies()))
            .await??;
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
) -> Result<(), BoxError> {
    const CLONE: &str =
        r#"git clone -q --shared --no-checkout -- "$1" "$2" && git -C "$2" checkout -q "$3""#;
    for (dir, commit) in submodules::all(checkout, plan.start.content).await? {
        let (from, to) = (plan.lender.join(&dir), plan.dir.join(&dir));
        if from.join(".git").exists() && !to.join(".git").exists() {
            let clone = Command::shell(CLONE).arg("sh").arg(from).arg(to).arg(commit);
            // A submodule of the run's keeps its objects in the run's git directory.
            let clone =
                clone.reads(plan.lender.with_extension("git")).reads(plan.lender.join(&dir));
            supervisor.probe(clone).await?;
        }
    }
    Ok(())
}
