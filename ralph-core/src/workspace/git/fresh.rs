//! Makes the temporary checkout in which the run's work is verified.

use super::private::{self, Start};
use super::repo::{Repo, head_of, path};
use super::run_repo::RunRepo;
use crate::process::{Command, Supervisor};
use crate::sandbox::Mounts;
use crate::support::remove_dir;
use crate::workspace::borrow::Lender;
use crate::workspace::{CheckOut, CheckedOut, Dependencies};
use crate::{BoxError, blocking};

pub(super) async fn check_out(
    run: &RunRepo,
    supervisor: &Supervisor,
    request: CheckOut<'_>,
) -> Result<CheckedOut, BoxError> {
    let mounts = Mounts { read: run.repo.borrowed_dirs(), write: vec![request.dir.to_owned()] };
    let dir: std::path::PathBuf = request.dir.join(&run.repo.prefix).components().collect();
    let mut supervisor = supervisor.in_dir(dir).with_mounts(mounts);
    let lender = Lender { tree: run.repo.top.clone(), checkout: request.dir.to_owned() };
    write_files(run, request).await?;

    let has_setup = request.fresh && run.setup.command.is_some();
    let mut failure: Option<String> = None;
    if has_setup {
        failure = run.setup.run_command(&supervisor.clone().as_in_ci()).await?;
    }
    let dependencies = match failure {
        None if has_setup => Dependencies::Installed,
        Some(why) if !run.is_sandboxed() => Dependencies::Failed(why),
        // The sandbox may lack the network or the registry's token, which is not the agent's fault.
        Some(why) => {
            let half_set_up = request.dir.to_owned();
            blocking(move || remove_dir(&half_set_up)).await??;
            write_files(run, request).await?;
            borrow(run, &mut supervisor, &lender, request).await?;
            Dependencies::BorrowedAfterFailure(why)
        }
        None => Dependencies::Borrowed(borrow(run, &mut supervisor, &lender, request).await?),
    };
    let missing = blocking(move || lender.missing_work()).await??;
    let missing = missing.iter().map(|file| run.repo.local(file.as_bytes())).collect();
    Ok(CheckedOut { missing, ..CheckedOut::new(supervisor, dependencies) })
}

/// The files are the snapshot's. Beside what the commit holds, that has only the ignored files
/// that the prompt and the gates rely on.
async fn write_files(run: &RunRepo, request: CheckOut<'_>) -> Result<(), BoxError> {
    let head = head_of(request.snapshot);
    let branch = match &run.own {
        Some(own) => own.public(),
        None => head.branch.unwrap_or_else(|| "refs/heads/ralph-checkout".into()),
    };
    let start =
        Start { branch: &branch, commit: head.commit.as_deref(), content: &request.snapshot.tree };
    let checkout = private::create(&run.repo, request.dir, start).await?;
    if let Some(own) = &run.own {
        run.setup.copy_files(&own.checkout, &checkout).await?;
    }
    Ok(())
}

async fn borrow(
    run: &RunRepo,
    supervisor: &mut Supervisor,
    lender: &Lender,
    request: CheckOut<'_>,
) -> Result<Vec<String>, BoxError> {
    // A virtual environment names its own directory, so it must be readable where it was made.
    let tree = Mounts { read: vec![run.repo.top.clone()], ..Mounts::default() };
    *supervisor = supervisor.clone().with_mounts(tree);
    let mut borrowed = clone_submodules(&run.repo, supervisor, request).await?;
    let (lender, is_copy) = (lender.clone(), !request.fresh);
    let lend = move || {
        if is_copy {
            lender.copy_loose_files()?;
        }
        lender.lend_dependencies()
    };
    borrowed.extend(blocking(lend).await??);
    Ok(borrowed)
}

/// Clones each submodule that the run's tree has, at the commit that the snapshot names. The agent
/// can write a submodule's configuration, so this git runs in the sandbox.
async fn clone_submodules(
    repo: &Repo,
    supervisor: &Supervisor,
    request: CheckOut<'_>,
) -> Result<Vec<String>, BoxError> {
    const CLONE: &str =
        r#"git clone -q --shared --no-checkout -- "$1" "$2" && git -C "$2" checkout -q "$3""#;
    let mut cloned: Vec<String> = Vec::new();
    if !request.dir.join(".gitmodules").exists() {
        return Ok(cloned);
    }
    for entry in repo.list(repo.git(["ls-tree", "-r", "-z", &request.snapshot.tree])).await? {
        let Some(entry) = entry.strip_prefix(b"160000 commit ") else { continue };
        let Some(tab) = entry.iter().position(|byte| *byte == b'\t') else { continue };
        let (commit, dir) = (path(&entry[..tab]), path(&entry[tab + 1..]));
        if repo.top.join(dir).join(".git").exists() {
            let paths = [repo.top.join(dir), request.dir.join(dir), commit.into()];
            if supervisor.probe(Command::shell(CLONE).arg("sh").args(paths)).await?.exit.success() {
                cloned.push(dir.to_string_lossy().into_owned());
            }
        }
    }
    Ok(cloned)
}
