//! From a builder to a loop that is ready for its first step.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use tracing::Instrument;

use super::builder::Parts;
use super::writer::Writer;
use super::{Loop, LoopBuilder, Reopened};
use crate::agent::Preflight;
use crate::context::{Context, Observers};
use crate::inspection::Files;
use crate::observer::Event;
use crate::paths::{self, Globs};
use crate::process::{Command, Supervisor};
use crate::run::{Entry, Location, RunId, RunState, Session, Snapshot};
use crate::sandbox::Mounts;
use crate::store::StoreError;
use crate::support::LazyDir;
use crate::workspace::{Capture, Diff, Opening, Tree};
use crate::{BoxError, Error, support};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Start,
    Resume,
    Open,
}

pub(super) async fn open(builder: LoopBuilder, run: RunId, mode: Mode) -> Result<Loop, Error> {
    let span = support::usage_span!("run", id = run.as_str());
    let mut journal = builder.parts.store.open(&run).await?;
    let earlier = match (builder.parts.store.state(&run).await, mode) {
        (Ok(_), Mode::Start) => {
            return Err(Error::refused(format!(
                "a run named {run} exists; resume it, or choose another name"
            )));
        }
        (Ok(state), _) => Some(state),
        (Err(StoreError::NotFound(_)), Mode::Start | Mode::Open) => None,
        (Err(error @ StoreError::NotFound(_)), Mode::Resume) => {
            return Err(journal.discard().await.err().unwrap_or(error).into());
        }
        (Err(error), _) => return Err(error.into()),
    };
    let blank = || RunState::new(Session::blank(run), UNIX_EPOCH);
    let writer = Writer::new(journal, earlier.unwrap_or_else(blank));
    assemble(builder, writer, mode, span.clone()).instrument(span).await
}

async fn assemble(
    mut builder: LoopBuilder,
    mut writer: Writer,
    mode: Mode,
    span: tracing::Span,
) -> Result<Loop, Error> {
    let is_new = writer.state.records == 0;
    let is_over =
        writer.state.outcome().is_some_and(|outcome| mode == Mode::Open || outcome.is_completed());
    let mut supervisor = Supervisor::new("", builder.environment.take().unwrap_or_default());
    let temporary = LazyDir::default();
    let scratch = writer.journal.scratch().unwrap_or_else(|| temporary.path().to_owned());

    let (mut files, mut tree): (Files, Box<dyn Tree>) = (Files::default(), Box::new(Closed));
    if !is_over {
        match prepare(&mut builder, &mut writer, &mut supervisor, &scratch, mode).await {
            Ok(prepared) => (files, tree) = prepared,
            Err(error) => return Err(give_up(&builder, &mut writer, is_new, error).await),
        }
    }
    let evidence = scratch.join("evidence");
    let LoopBuilder { parts, observers, handle, .. } = builder;
    let supervisor = tree
        .equip(&supervisor)
        .with_mounts(Mounts { read: vec![evidence.clone()], ..Mounts::default() });
    let context = Arc::new(Context {
        supervisor,
        tree,
        clock: writer.clock,
        observers,
        outbox: writer.outbox.clone(),
        handle,
    });
    let reopened = Reopened { reload_prompt: mode == Mode::Resume };
    let mut opened = Loop {
        parts,
        writer,
        context,
        files: Arc::new(files),
        reopened: Some(reopened),
        stepping: false,
        span,
        evidence,
        _temporary: temporary,
    };
    if is_over {
        opened.context.observers.emit(|| Event::Stopped(Box::new(opened.state().summary(true))));
        return Ok(opened);
    }
    opened.context.observers.emit(|| Event::Started {
        agent: opened.state().agent().to_owned(),
        resumed: !is_new,
        summary: Box::new(opened.state().summary(true)),
        elapsed: opened.state().elapsed(),
    });
    let caught_up = if opened.state().current().is_none() {
        opened.take_in_edits(reopened).await
    } else {
        Ok(())
    };
    match opened.follow(caught_up).await {
        Ok(_) => Ok(opened),
        Err(error @ Error::Refused(_)) if is_new => {
            opened.abandon().await;
            Err(error)
        }
        Err(error @ Error::Refused(_)) => {
            opened.writer.fail(&error).await;
            Err(error)
        }
        Err(error) => Err(opened.fail(error).await),
    }
}

impl Loop {
    /// Removes a run that never made an attempt.
    pub(super) async fn abandon(&mut self) {
        if let Err(error) = self.context.tree.abandon().await {
            self.context
                .observers
                .notice(format!("The run's workspace could not be removed: {error}"));
        }
        let _ = self.writer.journal.discard().await;
    }
}

/// A refusal leaves nothing of a new run, and an old one as it was. Anything else is an outcome.
async fn give_up(builder: &LoopBuilder, writer: &mut Writer, is_new: bool, error: Error) -> Error {
    match (&error, builder.handle.stopping()) {
        (Error::Refused(_), _) | (Error::Cancelled, _) if writer.state.records == 0 => {
            drop(writer.journal.discard().await)
        }
        (Error::Refused(_), _) if is_new => drop(writer.journal.discard().await),
        (Error::Refused(_), _) => {}
        (_, stopping) => {
            match stopping.filter(|_| matches!(error, Error::Cancelled)) {
                Some(reason) => writer.stop_for(reason, &error).await,
                None => writer.fail(&error).await,
            }
            builder.observers.emit(|| Event::Stopped(Box::new(writer.state.summary(true))));
        }
    }
    error
}

/// Checks all that can be checked for free, and then opens the workspace.
async fn prepare(
    builder: &mut LoopBuilder,
    writer: &mut Writer,
    supervisor: &mut Supervisor,
    scratch: &Path,
    mode: Mode,
) -> Result<(Files, Box<dyn Tree>), Error> {
    let is_new = writer.state.records == 0;
    Supervisor::sweep(&writer.state.session.marker).await;
    let project = builder.workspace.project().await.map_err(Error::refused)?;
    *supervisor = supervisor.in_dir(&project).with_cache(scratch.join("cache"));
    if let Some(sandbox) = builder.sandbox.take() {
        *supervisor = supervisor.clone().with_sandbox(sandbox);
    }
    builder.parts.policies.complete(&writer.state.session.policies);
    let (files, watched) = describe_files(builder, project).map_err(Error::refused)?;
    let unpinned = writer.state.prompt.is_none();
    let reads_prompt = unpinned || (mode == Mode::Resume && writer.state.current().is_none());
    let prompts = if reads_prompt {
        Some(builder.parts.load_prompts(&files.project).await.map_err(Error::refused)?)
    } else {
        None
    };
    let checks = preflight(&builder.parts, &writer.state, supervisor);
    let notes = unless_cancelled(builder, checks).await?.map_err(Error::refused)?;
    notes.into_iter().for_each(|note| builder.observers.notice(note));

    // A new run is journalled before it makes anything, and an old one only once it is sure to go on.
    if is_new {
        open_session(builder, writer, supervisor).await?;
    }
    if let Some((text, initializer)) = prompts.filter(|_| unpinned) {
        writer.record(Entry::Prompt { text, initializer }).await?;
    }
    let observers = builder.observers.clone();
    let opening = Opening {
        run: writer.state.id().clone(),
        supervisor: supervisor.clone(),
        scratch: scratch.to_owned(),
        resumed: !is_new,
        earlier: writer.state.location().cloned().zip(writer.state.accepted().cloned()),
        watched,
        notify: Arc::new(move |text| observers.notice(text)),
    };
    let tree = unless_cancelled(builder, builder.workspace.open(opening)).await?;
    let tree = tree.map_err(Error::of_workspace)?;
    if supervisor.is_sandboxed() && scratch.starts_with(tree.location().dir) {
        return Err(Error::refused(
            "the journal lies in the workspace, where the sandbox cannot protect it; keep it elsewhere",
        ));
    }
    if !is_new {
        open_session(builder, writer, supervisor).await?;
    }
    if writer.state.location() != Some(&tree.location()) {
        writer.record(Entry::Located(tree.location())).await?;
    }
    Ok((files, tree))
}

async fn unless_cancelled<T>(
    builder: &LoopBuilder,
    work: impl Future<Output = T>,
) -> Result<T, Error> {
    tokio::select! {
        biased;
        done = work => Ok(done),
        () = builder.handle.cancelled() => Err(Error::Cancelled),
    }
}

async fn preflight(
    parts: &Parts,
    state: &RunState,
    supervisor: &Supervisor,
) -> Result<Vec<String>, BoxError> {
    parts.policies.0.iter().try_for_each(|policy| policy.check())?;
    let supervisor = supervisor
        .clone()
        .with_mounts(Mounts { read: vec![supervisor.dir().into()], ..Mounts::default() });
    let mut notes = Vec::new();
    if supervisor.is_sandboxed() {
        // A wrapper that swallows the command, or its exit code, would pass every check.
        let tried =
            supervisor.probe(Command::shell("exit 42")).await.map_err(|error| error.to_string());
        let tried = tried.and_then(|ran| {
            if ran.exit.code() == Some(42) {
                Ok(())
            } else {
                Err(format!("{}\n{}", ran.exit, ran.stderr))
            }
        });
        tried.map_err(|why| {
            format!("the sandbox does not work, and nothing runs without it: {}", why.trim_end())
        })?;
    }
    if let withheld @ [_, ..] = &supervisor.environment().withheld()[..] {
        notes.push(format!(
            "Withheld as secret-looking (pass one with --env): {}",
            withheld.join(", ")
        ));
    }
    let preflight = Preflight::new(supervisor, parts.policies.allowance(state));
    notes.extend(preflight.admit(&parts.agent).await.map_err(|error| error.message)?);
    for gate in &parts.gates {
        notes.extend(
            gate.part
                .preflight(&preflight)
                .await
                .map_err(|error| format!("cannot use `{}`: {error}", gate.name))?,
        );
    }
    Ok(notes)
}

/// What the workspace's files are to the run, and globs for those that snapshots must hold.
fn describe_files(builder: &LoopBuilder, project: PathBuf) -> Result<(Files, Vec<String>), String> {
    let parts = &builder.parts;
    let prompts = parts
        .prompt
        .path()
        .into_iter()
        .chain(parts.initializer.as_ref().and_then(|prompt| prompt.path()));
    let globs =
        prompts.map(paths::literal).chain(parts.gates.iter().flat_map(|gate| gate.part.inputs()));
    // A path may be absolute, or a link to the file that matters.
    let local =
        |glob: String| [paths::normalize(glob.as_ref()), paths::within(&project, glob.as_ref())];
    let mut inputs: Vec<String> = globs
        .flat_map(local)
        .filter(|path| path.is_relative())
        .map(|path| path.to_string_lossy().into())
        .collect();
    inputs.sort();
    inputs.dedup();
    let plans = parts.detectors.iter().flat_map(|detector| detector.part.files());
    let plans: Vec<String> =
        plans.map(|plan| paths::literal(&paths::within(&project, &plan))).collect();
    let watched = [&inputs[..], &plans[..]].concat();
    let (input_globs, plans, notes) =
        (Globs::new(&inputs)?, Globs::new(plans)?, Globs::new(&builder.notes)?);
    Ok((Files { project, inputs, input_globs, plans, notes }, watched))
}

async fn open_session(
    builder: &LoopBuilder,
    writer: &mut Writer,
    supervisor: &Supervisor,
) -> Result<(), Error> {
    let parts = &builder.parts;
    let session = Session {
        run: writer.state.id().clone(),
        marker: supervisor.marker().to_owned(),
        agent: parts.agent.name().to_owned(),
        gates: parts.gates.iter().map(|gate| gate.name.clone()).collect(),
        detectors: parts.detectors.iter().map(|detector| detector.name.clone()).collect(),
        policies: parts.policies.settings(),
        data: builder.data.clone(),
    };
    if writer.state.records > 0 {
        report_changes(&writer.state.session, &session, &builder.observers);
    }
    Ok(writer.record(Entry::Opened(Box::new(session))).await?)
}

fn report_changes(old: &Session, new: &Session, observers: &Observers) {
    let mut changed: Vec<&str> = Vec::new();
    changed.extend((old.agent != new.agent).then_some("the agent"));
    changed.extend((old.gates != new.gates).then_some("the gates"));
    changed.extend((old.detectors != new.detectors).then_some("the detectors"));
    let policies = old
        .policies
        .keys()
        .chain(new.policies.keys().filter(|name| !old.policies.contains_key(*name)));
    changed.extend(
        policies
            .filter(|name| old.policies.get(*name) != new.policies.get(*name))
            .map(String::as_str),
    );
    if !changed.is_empty() {
        observers.notice(format!("Changed since the run was last open: {}", changed.join(", ")));
    }
}

/// Stands for the tree of a run that is over, which may have been removed long ago.
struct Closed;

#[async_trait::async_trait]
impl Tree for Closed {
    fn location(&self) -> Location {
        Location::new(Path::new(""))
    }

    async fn snapshot(&self, _: Capture<'_>) -> Result<Snapshot, BoxError> {
        Err("the run is over".into())
    }

    async fn diff(&self, _: &Snapshot, _: &Snapshot) -> Result<Diff, BoxError> {
        Err("the run is over".into())
    }
}
