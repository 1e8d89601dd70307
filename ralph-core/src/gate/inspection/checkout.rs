//! The temporary directory in which final gates run the checks again.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use ralph_support::fs::{private_dir, remove_dir};
use ralph_support::{blocking, lock, opaque_debug};

use super::Inspection;
use crate::BoxError;
use crate::context::TreeContext;
use crate::run::{GateReport, Location, Snapshot};
use crate::workspace::{
    Capability, Capture, CheckoutFiles, CheckoutRequest, Dependencies, Diff, Overlay,
    PreparedCheckout, StoredFile, Tree,
};

/// Runs the run's checks, or else the given commands, in another directory. The judge has the checks, and implements this.
#[async_trait]
pub(crate) trait Rechecker: Send + Sync {
    async fn run_checks(
        &self,
        outer: &Inspection,
        context: Arc<TreeContext>,
        commands: Option<&[String]>,
    ) -> Vec<GateReport>;
}

/// What the final gates share, so that the checkout is made and set up only once.
pub(crate) struct FinalStage {
    dir: PathBuf,
    rechecker: Box<dyn Rechecker>,
    made: tokio::sync::Mutex<Option<Arc<OpenCheckout>>>,
    /// Once a fresh checkout has been asked for, each one that replaces it is fresh too.
    is_fresh: AtomicBool,
}

struct OpenCheckout {
    prepared: PreparedCheckout,
    files: Arc<Mutex<dyn CheckoutFiles>>,
}

impl FinalStage {
    /// `dir` is for the stage alone, and is removed with all that is in it.
    pub fn new(dir: PathBuf, rechecker: impl Rechecker + 'static) -> Self {
        let (made, is_fresh) = Default::default();
        Self { dir, rechecker: Box::new(rechecker), made, is_fresh }
    }

    /// Takes back what the last gate wrote or removed, so that the next gets the work as it is.
    pub async fn reset(&self) {
        let mut slot = self.made.lock().await;
        let Some(made) = slot.clone() else { return };
        // If the checks have removed too much for that, the next gate makes a new checkout.
        if blocking(move || lock(&made.files).undo()).await.flatten().is_err() {
            *slot = None;
        }
    }

    pub async fn remove(&self) -> io::Result<()> {
        let dir = self.dir.clone();
        blocking(move || remove_dir(&dir)).await?
    }

    async fn make(&self, inspection: &Inspection, fresh: bool) -> Result<OpenCheckout, BoxError> {
        // What cannot be removed, such as a container's files, is left where it is.
        let _ = self.remove().await;
        let parent = self.dir.clone();
        let stage = blocking(move || {
            let free =
                (0_u32..).map(|number| parent.join(number.to_string())).find(|dir| !dir.exists());
            let stage = free.unwrap_or(parent);
            private_dir(&stage).and_then(|()| stage.canonicalize())
        });
        // The path is short, since that of a Unix socket may have only about 100 bytes.
        let (stage, state) = (stage.await??, inspection.state());
        let top = stage.join("c");
        let owners = state.start().filter(|_| state.parent().is_none());
        let request = CheckoutRequest::new(inspection.snapshot(), &top, fresh).with_owners(owners);
        let checked_out = tokio::select! {
            made = inspection.call().context.tree.check_out(request) => made?,
            () = inspection.cancelled() => return Err("the checkout was not ready in time".into()),
        };
        let prepared =
            checked_out.ok_or("the workspace says that it can make a checkout, and made none")?;
        let on_disk = Overlay::new(top, prepared.supervisor.dir().into(), stage.join("originals"));
        let files = prepared.files.clone().unwrap_or_else(|| Arc::new(Mutex::new(on_disk)));
        Ok(OpenCheckout { prepared, files })
    }
}

/// The work in a temporary directory, where a [final](crate::gate::Role::Final) gate can change files and
/// run the checks again. What one gate changes is taken back before the next.
pub struct Checkout {
    inspection: Inspection,
    stage: Arc<FinalStage>,
    made: Arc<OpenCheckout>,
}
opaque_debug!(Checkout);

impl Checkout {
    pub(super) async fn get(
        inspection: &Inspection,
        fresh: bool,
    ) -> Result<Option<Self>, BoxError> {
        let stage = inspection.call().final_stage.clone();
        let stage = stage.ok_or("only a final gate gets a checkout, in `Phase::Completing`")?;
        if !inspection.can(if fresh { Capability::FreshCheckout } else { Capability::Checkout }) {
            return Ok(None);
        }
        let mut slot = stage.made.lock().await;
        let was_fresh = stage.is_fresh.fetch_or(fresh, Ordering::Relaxed);
        if slot.is_none() || (fresh && !was_fresh) {
            *slot = None;
            *slot = Some(Arc::new(stage.make(inspection, fresh || was_fresh).await?));
        }
        let made = slot.clone();
        drop(slot);
        Ok(made.map(|made| Self { inspection: inspection.clone(), stage, made }))
    }

    pub(crate) fn inspection(&self) -> &Inspection {
        &self.inspection
    }

    pub(crate) fn is_in_memory(&self) -> bool {
        self.made.prepared.files.is_some()
    }

    /// The directory that stands for the workspace.
    pub fn dir(&self) -> &Path {
        self.made.prepared.supervisor.dir()
    }

    /// Where its dependencies came from.
    pub fn dependencies(&self) -> &Dependencies {
        &self.made.prepared.dependencies
    }

    /// The files and directories that the workspace has and this lacks, without caches.
    pub fn missing(&self) -> &[String] {
        &self.made.prepared.missing
    }

    /// The file or link at `path`, if there is one.
    pub async fn read(&self, path: &str) -> Result<Option<StoredFile>, BoxError> {
        let (files, path) = (Arc::clone(&self.made.files), path.to_owned());
        Ok(blocking(move || lock(&files).get(&path)).await??)
    }

    /// Writes a file.
    pub async fn write(&self, path: &str, file: StoredFile) -> Result<(), BoxError> {
        self.replace(path, Some(file)).await
    }

    /// Removes a file, if it is there.
    pub async fn remove(&self, path: &str) -> Result<(), BoxError> {
        self.replace(path, None).await
    }

    /// Makes a file what it is in `snapshot`, or removes it if it is not there.
    pub async fn restore(&self, snapshot: &Snapshot, path: &str) -> Result<(), BoxError> {
        let file = self.inspection.call().context.read_at(snapshot, path).await?;
        self.replace(path, file).await
    }

    /// Changes the text of a file, and keeps its mode. Does nothing if there is no such text file.
    pub async fn edit(
        &self,
        path: &str,
        edit: impl FnOnce(&str) -> String,
    ) -> Result<(), BoxError> {
        let Ok(Some(mut file)) = self.read(path).await else { return Ok(()) };
        let Ok(text) = str::from_utf8(&file.content) else { return Ok(()) };
        let content = edit(text).into_bytes();
        if content == file.content {
            return Ok(());
        }
        file.content = content;
        self.write(path, file).await
    }

    async fn replace(&self, path: &str, file: Option<StoredFile>) -> Result<(), BoxError> {
        let (files, owned_path) = (Arc::clone(&self.made.files), path.to_owned());
        let replaced = blocking(move || lock(&files).replace(&owned_path, file)).await?;
        replaced.map_err(|error| format!("cannot write {path} in the checkout: {error}").into())
    }

    /// Runs each of the run's checks here, with `CI=true` unless `CI` is set. One that cannot judge
    /// has failed. Their output goes to logs of their own, which the agent does not get.
    pub async fn run_checks(&self) -> Vec<GateReport> {
        self.run(None).await
    }

    pub(crate) async fn run(&self, commands: Option<&[String]>) -> Vec<GateReport> {
        let workspace = Arc::clone(&self.inspection.call().context);
        let supervisor = self.made.prepared.supervisor.clone().with_ci_variable().with_new_ports();
        let services = supervisor.start_services(self.inspection.cancelled()).await;
        let (run, made) = (Arc::clone(&workspace.run), Arc::clone(&self.made));
        let context =
            TreeContext { run, supervisor, tree: Arc::new(CheckoutTree { made, workspace }) };
        let mut reports =
            self.stage.rechecker.run_checks(&self.inspection, Arc::new(context), commands).await;
        let ended = services.stop().await;
        self.inspection.log(ended.output.as_bytes()).await;
        for report in reports.iter_mut().filter(|report| !report.passed()) {
            report.evidence.insert_str(0, ended.fault.as_deref().unwrap_or_default());
        }
        reports
    }
}

impl Inspection {
    /// The fresh checkout, or a copy if the workspace cannot make one.
    pub(crate) async fn cleanest_checkout(&self) -> Result<Checkout, BoxError> {
        self.fresh_checkout().await?;
        self.checkout_again(false).await
    }

    /// The [checkout](Self::checkout), without what has been written to it or removed. With `is_new` it is another one
    /// of that kind, in which nothing has run.
    pub async fn checkout_again(&self, is_new: bool) -> Result<Checkout, BoxError> {
        if let Some(stage) = &self.call().final_stage {
            stage.made.lock().await.take_if(|_| is_new);
            stage.reset().await;
        }
        Ok(self.checkout().await?.ok_or("the workspace cannot make a checkout")?)
    }
}

/// Lets a check read the checkout's files, and the workspace's history.
struct CheckoutTree {
    made: Arc<OpenCheckout>,
    workspace: Arc<TreeContext>,
}

#[async_trait]
impl Tree for CheckoutTree {
    fn location(&self) -> Location {
        Location::new(self.made.prepared.supervisor.dir())
    }

    fn capabilities(&self) -> Vec<Capability> {
        self.workspace.tree.capabilities()
    }

    async fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, BoxError> {
        let (files, name) = (Arc::clone(&self.made.files), path.to_string_lossy().into_owned());
        let read = blocking(move || lock(&files).read(&name)).await?;
        read.map_err(|error| format!("cannot read {}: {error}", path.display()).into())
    }

    async fn snapshot(&self, _: Capture<'_>) -> Result<Snapshot, BoxError> {
        Err("a checkout has no snapshots".into())
    }

    async fn diff(&self, from: &Snapshot, to: &Snapshot) -> Result<Diff, BoxError> {
        self.workspace.tree.diff(from, to).await
    }

    async fn files_at(&self, snapshot: &Snapshot) -> Result<Option<Vec<String>>, BoxError> {
        self.workspace.tree.files_at(snapshot).await
    }

    async fn read_at(
        &self,
        snapshot: &Snapshot,
        path: &str,
    ) -> Result<Option<StoredFile>, BoxError> {
        self.workspace.tree.read_at(snapshot, path).await
    }
}
