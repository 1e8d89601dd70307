//! From a builder's parts to a loop that is ready for its first step.
//!
//! A run is opened in three steps: [`open_journal`], [`open_tree`] and [`catch_up`]. If one of the
//! last two fails, [`give_up`] cleans up.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use async_trait::async_trait;
use ralph_support::fs::{LazyDir, remove_dir};
use ralph_support::{FileKinds, blocking, paths};
use tracing::Instrument;

use super::edits::CatchUp;
use super::hook::Hooks;
use super::parts::{Inherited, Parts, SandboxChoice, StartupParts};
use super::unread::Unread;
use super::{Loop, preflight};
use crate::context::{Clock, Observers, RunContext, TreeContext};
use crate::judge::Judge;
use crate::observer::Event;
use crate::process::{Environment, Supervisor, TEMPORARY};
use crate::prompt::Pins;
use crate::run::{Allowance, Entry, Location, RunId, RunState, Session, Snapshot};
use crate::sandbox::{BuiltIn, Mounts};
use crate::span::usage_span;
use crate::store::StoreError;
use crate::workspace::{Capture, Diff, Opening, Tree};
use crate::writer::Writer;
use crate::{BoxError, Error, Handle};

/// Which of the builder's methods opens the run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Start,
    Resume,
    Open,
}

pub(super) async fn open(mut parts: Parts, id: RunId, mode: Mode) -> Result<Loop, Error> {
    let writer = open_journal(&parts, id, mode).await?;
    parts.apply_defaults(&writer.state);
    let inherited = parts.inherited.clone();
    let (mut run, startup) = loop_without_tree(parts, writer, mode);
    let mut is_over =
        run.state().outcome().is_some_and(|outcome| outcome.is_completed() || mode == Mode::Open);
    if is_over && mode == Mode::Resume {
        is_over =
            run.context.run.store.inbox(run.id(), run.state().messages_taken()).await?.is_empty();
    }
    if is_over {
        run.context.run.observers.emit(Event::Stopped(Box::new(run.state().summary(true))));
        return Ok(run);
    }
    let (records_before, span) = (run.state().records, run.span.clone());
    let steps = async {
        open_tree(&mut run, startup, inherited, mode).await?;
        catch_up(&mut run).await
    };
    match steps.instrument(span).await {
        Ok(()) => Ok(run),
        Err(error) => Err(give_up(run, error, records_before).await),
    }
}

/// Becomes the run's one writer, and reads what it holds.
async fn open_journal(parts: &Parts, id: RunId, mode: Mode) -> Result<Writer, Error> {
    // Opening a journal makes it, so a run that is not there to resume is found out before.
    if mode == Mode::Resume && parts.store.load(&id).await?.is_empty() {
        return Err(StoreError::NotFound(id).into());
    }
    let journal = parts.store.open(&id).await?;
    let state = match parts.store.state(&id).await {
        Ok(_) if mode == Mode::Start => {
            let why = format!("a run named {id} exists; resume it, or choose another name");
            return Err(Error::refused(why));
        }
        Err(StoreError::NotFound(_)) if mode != Mode::Resume => {
            RunState::new(Session::blank(id), UNIX_EPOCH)
        }
        state => state?,
    };
    let parent = parts.inherited.as_ref().map(|inherited| &inherited.parent.run);
    if state.records > 0 && state.parent() != parent {
        return Err(Error::refused(match state.parent() {
            Some(run) => format!("{} works for the run {run}; resume that one", state.id()),
            None => format!("a run named {} exists, and is in the way", state.id()),
        }));
    }
    let clock = match &parts.inherited {
        Some(inherited) => inherited.clock.for_child(&state),
        None => Clock::continuing(&state, parts.clock_start),
    };
    Ok(Writer::new(journal, state, clock))
}

pub(super) fn loop_without_tree(
    mut parts: Parts,
    writer: Writer,
    mode: Mode,
) -> (Loop, StartupParts) {
    let screen = writer.outbox.screen.clone();
    parts.startup.environment.get_or_insert_default().register_secrets(&screen);
    parts.roster.mask_names(&screen);
    let run = RunContext {
        clock: writer.clock.clone(),
        observers: Observers {
            list: parts.observers,
            run: writer.state.id().clone(),
            parent: parts.inherited.as_ref().map(|inherited| inherited.parent.run.clone()),
            clock: writer.clock.clone(),
            screen,
        },
        outbox: writer.outbox.clone(),
        handle: parts.handle,
        store: parts.store,
        group: parts.group,
    };
    let supervisor = Supervisor::new("", Environment::default());
    let run = Loop {
        agent: parts.agent,
        prompts: parts.prompts,
        judge: Judge {
            roster: Arc::new(parts.roster),
            files: Arc::default(),
            policies: Arc::default(),
            ok_if_done: parts.ok_if_done,
            require_verified: parts.require_verified,
            scope: parts.inherited.map(|inherited| inherited.scope).unwrap_or_default(),
            step_allowance: Allowance::default(),
            temporary_dir: PathBuf::new(),
        },
        // Hooks run in the tree, so the loop gets them when it gets a tree.
        hooks: Hooks::default(),
        context: Arc::new(TreeContext { run: Arc::new(run), tree: Arc::new(NoTree), supervisor }),
        catch_up: Some(CatchUp { is_resumed_by_user: mode == Mode::Resume, needs_baseline: false }),
        unread: Unread::new(),
        announced_wait: None,
        outlives_process: parts.outlives_process,
        is_stepping: false,
        span: usage_span!("run", id = writer.state.id().as_str()),
        writer,
        temporary_dir: LazyDir::default(),
    };
    (run, parts.startup)
}

/// Checks all that can be checked for free, and then opens the workspace.
async fn open_tree(
    run: &mut Loop,
    mut startup: StartupParts,
    inherited: Option<Inherited>,
    mode: Mode,
) -> Result<(), Error> {
    let context = Arc::clone(&run.context.run);
    let is_new = run.state().records == 0;
    Supervisor::sweep(&run.state().session.marker).await;

    let (supervisor, scratch) = assemble(run, &mut startup, inherited.as_ref()).await?;
    if !is_new {
        // A crash may have left a checkout. What cannot be removed is in the way of nothing.
        let left_over = [run.judge.temporary_dir.clone(), scratch.join(TEMPORARY)];
        let _ = blocking(move || left_over.map(|dir| remove_dir(&dir))).await;
    }
    let mut session = session(run, &supervisor);
    session.parent = inherited.map(|inherited| inherited.parent);
    // The gates of a run that works for another are that one's to choose.
    if session.parent.is_none() {
        preflight::refuse_missing_parts(&run.state().session, &session, &startup)?;
    }
    // A resume pins the prompt later. It is read now too, so that a missing one changes nothing.
    let mut prompts = None;
    if run.state().prompt.is_none() || (mode == Mode::Resume && run.state().current().is_none()) {
        prompts = Some(run.load_prompts().await?);
    }
    let pins = Arc::new(Pins::of(Arc::clone(&run.writer.state), mode == Mode::Resume));
    let checks = preflight::check_parts(run, &supervisor, &pins, startup.is_dry_run);
    let (notes, hidden) =
        unless_cancelled(&context.handle, checks).await?.map_err(Error::refused)?;
    let supervisor = supervisor.with_mounts(hidden);
    session.sandbox = supervisor.sandbox_name();
    let (pinned, notes_on_pins) = pins.finish();
    for note in notes.into_iter().chain(notes_on_pins) {
        context.observers.notice(note);
    }
    let task_files = task_files(run, supervisor.dir());
    session.data = startup.data.into_iter().chain(pinned).chain(task_files).collect();

    // A new run is journalled before it makes anything, and an old one only once it is sure to go on.
    if is_new {
        record_session(run, session.clone()).await?;
    }
    if let Some(prompts) = prompts
        && run.state().prompt.is_none()
    {
        let entry = Entry::Prompt { text: prompts.text, initializer: prompts.initializer };
        run.writer.record(entry).await?;
    }
    let opening = startup.workspace.open(opening(run, &supervisor, &scratch, is_new));
    let tree = unless_cancelled(&context.handle, opening).await?.map_err(Error::from_workspace)?;
    let location = tree.location();
    let evidence = Mounts::new().readable(&run.prompts.evidence_dir);
    let supervisor = tree.equip(&supervisor).with_mounts(evidence);
    run.context = Arc::new(TreeContext { run: context, tree: tree.into(), supervisor });
    run.hooks = startup.hooks;
    preflight::check_needs(run).map_err(Error::refused)?;

    if run.context.supervisor.is_sandboxed() && scratch.starts_with(&location.dir) {
        return Err(Error::refused(
            "the journal lies in the workspace, where the sandbox cannot protect it; keep it elsewhere",
        ));
    }
    if !is_new {
        record_session(run, session).await?;
    }
    if run.state().location() != Some(&location) {
        run.writer.record(Entry::Located(location)).await?;
    }
    Ok(())
}

/// Gives the loop its policies and its paths. Returns the supervisor for the project's directory, and the
/// directory for working files.
pub(super) async fn assemble(
    run: &mut Loop,
    startup: &mut StartupParts,
    inherited: Option<&Inherited>,
) -> Result<(Supervisor, PathBuf), Error> {
    let project = startup.workspace.project().await;
    let project = project.map_err(|error| match Error::from_workspace(error) {
        Error::Workspace(error) => Error::refused(error),
        error => error,
    })?;
    let scratch = run.writer.journal.scratch().unwrap_or_else(|| run.temporary_dir.path().into());
    let mut supervisor = supervisor(run, startup, &project, &scratch);
    supervisor.recover().await.map_err(Error::refused)?;
    let mut policies = std::mem::take(&mut startup.policies);
    if let Some(inherited) = inherited {
        supervisor = supervisor.working_for(&inherited.supervisor);
        policies.complete(&inherited.policies).map_err(Error::refused)?;
    } else if run.state().records == 0 {
        policies.add_default_caps();
    }
    let open_attempt = run.state().current().map(|attempt| attempt.iteration);
    supervisor.set_iteration(open_attempt.unwrap_or(run.state().iterations()));
    policies.complete(&run.state().session.policies).map_err(Error::refused)?;
    run.judge.policies = Arc::new(policies);
    run.judge.files = Arc::new(file_kinds(run, project, &startup.notes).map_err(Error::refused)?);
    run.prompts.evidence_dir = scratch.join("evidence");
    let in_store =
        run.context.run.store.local_dir().map(|dir| crate::store::checkout_dir(&dir, run.id()));
    run.judge.temporary_dir = in_store.unwrap_or_else(|| scratch.join(TEMPORARY));
    Ok((supervisor, scratch))
}

/// Tells observers of the start, and takes the baseline, unless an attempt has to be judged first.
async fn catch_up(run: &mut Loop) -> Result<(), Error> {
    let state = run.state();
    run.context.run.observers.emit(Event::Started {
        agent: state.agent().to_owned(),
        resumed: state.sessions > 1,
        summary: Box::new(state.summary(true)),
        elapsed: state.elapsed(),
    });
    if state.current().is_none() {
        let result = run.catch_up_with_user().await;
        // If that has stopped the run, the caller learns of it from the first step.
        let _ = run.stop_if_due(result).await?;
    }
    Ok(())
}

/// A refusal leaves nothing of a new run, and an old one as it was. Any other error is an outcome.
async fn give_up(mut run: Loop, error: Error, records_before: u64) -> Error {
    let is_refusal = matches!(error, Error::Refused(_));
    if run.state().records == 0 || (is_refusal && records_before == 0) {
        remove(&mut run).await;
    } else if !is_refusal {
        return run.fail(error).await;
    } else if run.state().records > records_before {
        // The journal says that the run was opened, so it would look as if it had crashed.
        run.record_failure(&error).await;
    }
    error
}

/// Removes a run that has made no attempt.
pub(super) async fn remove(run: &mut Loop) {
    let observers = &run.context.run.observers;
    if let Err(error) = run.context.tree.abandon().await {
        observers.notice(format!("The run's workspace could not be removed: {error}"));
    }
    if let Err(error) = run.writer.journal.discard().await {
        observers.notice(format!("The run's journal could not be removed: {error}"));
    }
}

fn supervisor(
    run: &Loop,
    startup: &mut StartupParts,
    project: &Path,
    scratch: &Path,
) -> Supervisor {
    let environment = startup.environment.take().unwrap_or_default();
    let sandbox = match std::mem::replace(&mut startup.sandbox, SandboxChoice::Off) {
        SandboxChoice::Given(sandbox) => Some(sandbox),
        SandboxChoice::Default if startup.workspace.is_on_disk() => {
            BuiltIn::unless_turned_off(&environment).map(Into::into)
        }
        SandboxChoice::Default | SandboxChoice::Off => None,
    };
    let (observers, store) = (run.context.run.observers.clone(), &run.context.run.store);
    let mut supervisor = Supervisor::new(project, environment)
        .with_scratch(scratch.into())
        .with_services(std::mem::take(&mut startup.services))
        .with_fake(startup.fake.take())
        .with_screen(run.writer.outbox.screen.clone())
        .with_mounts(store.local_dir().into_iter().fold(Mounts::new(), Mounts::hide))
        .on_notice(move |text| observers.notice(text))
        .for_run(run.id().as_str());
    for (name, value) in &startup.vars {
        supervisor = supervisor.with_env(name, value.replace('\0', ""));
    }
    sandbox.into_iter().fold(supervisor, Supervisor::with_sandbox)
}

fn file_kinds(run: &Loop, project: PathBuf, notes: &[String]) -> Result<FileKinds, String> {
    let roster = &run.judge.roster;
    let mut inputs: Vec<String> = run.prompts.files().into_iter().map(paths::literal).collect();
    inputs.extend(roster.gates.iter().flat_map(|gate| gate.part.inputs()));
    let plans: Vec<PathBuf> =
        roster.detectors.iter().flat_map(|detector| detector.part.files()).collect();
    FileKinds::new(project, &inputs, &plans, notes)
}

/// The entry for [`RunState::task_files`], if the run has such a file.
fn task_files(run: &Loop, project: &Path) -> Option<(String, serde_json::Value)> {
    let prompts = run.prompts.files().into_iter().map(Path::to_owned);
    let plans = run.judge.roster.detectors.iter().flat_map(|detector| detector.part.files());
    let files: Vec<String> = prompts
        .chain(plans)
        .map(|file| paths::within(project, &file).to_string_lossy().into_owned())
        .collect();
    (!files.is_empty()).then(|| (RunState::TASK_FILES.into(), files.into()))
}

fn session(run: &Loop, supervisor: &Supervisor) -> Session {
    Session {
        marker: supervisor.marker().to_owned(),
        agent: supervisor.screen().mask(run.agent.name()).into(),
        gates: run.judge.roster.gate_names(),
        detectors: run.judge.roster.detector_names(),
        policies: run.judge.policies.settings(),
        safe_defaults: run.state().has_safe_defaults(),
        ..Session::blank(run.id().clone())
    }
}

async fn record_session(run: &mut Loop, session: Session) -> Result<(), StoreError> {
    let changed = preflight::changed_parts(&run.state().session, &session).join(", ");
    if run.state().records > 0 && !changed.is_empty() {
        run.context.run.observers.notice(format!("Changed since the run was last open: {changed}"));
    }
    run.writer.record(Entry::Opened(Box::new(session))).await
}

fn opening(run: &Loop, supervisor: &Supervisor, scratch: &Path, is_new: bool) -> Opening {
    let (state, observers) = (run.state(), run.context.run.observers.clone());
    let opening = Opening::new(state.id().clone(), supervisor.clone(), scratch)
        .watching(run.judge.files.watched())
        .on_notice(move |text| observers.notice(text));
    if is_new {
        return opening;
    }
    opening
        .resuming(state.location().cloned().zip(state.accepted().cloned()))
        .started_at(state.start().cloned())
}

async fn unless_cancelled<T>(handle: &Handle, work: impl Future<Output = T>) -> Result<T, Error> {
    tokio::select! {
        biased;
        done = work => Ok(done),
        () = handle.cancelled() => Err(Error::Cancelled),
    }
}

/// Stands in for a tree that is not open yet, or that belongs to a run which is over.
struct NoTree;

#[async_trait]
impl Tree for NoTree {
    fn location(&self) -> Location {
        Location::new("")
    }

    async fn snapshot(&self, _: Capture<'_>) -> Result<Snapshot, BoxError> {
        Err("the run has no open tree".into())
    }

    async fn diff(&self, _: &Snapshot, _: &Snapshot) -> Result<Diff, BoxError> {
        Err("the run has no open tree".into())
    }
}
