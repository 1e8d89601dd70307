//! A real process, from its start until it and its descendants are gone.

use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{future, io};

use rustix::process::{
    Pid, {self as sys},
};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use super::platform::ProcessTree;
use super::resources::SandboxResources;
use super::sandbox::Launch;
use super::stdin::Stdin;
use super::stream::Stream;
use super::tracker::{self, ProcessTracker};
use super::{Command, Exit, Output, Signal, platform};

/// How long a command has between the polite signal and `SIGKILL`.
const GRACE: Duration = Duration::from_secs(3);

/// More than a pipe holds, so anything past it was written after the command ended.
const MOST_TO_DRAIN: usize = 4 << 20;

#[derive(Debug)]
pub(super) struct Process {
    process: tokio::process::Child,
    group: Pid,
    started: std::time::Instant,
    tracker: Arc<ProcessTracker>,
    marker: String,
    signal: sys::Signal,
    wrapped: bool,
    pub stdin: Stdin,
    pub resources: Option<SandboxResources>,
    /// Its descendants when it was told to stop. They lose their parent when it obeys.
    descendants: ProcessTree,
    streams: [Stream; 2],
    buffer: Vec<u8>,
    interrupted: bool,
    kill_at: Option<Instant>,
    status: Option<ExitStatus>,
    group_ended: bool,
    // These tasks are kept, so that a read which is dropped and made again waits for the same one.
    interrupting: Option<JoinHandle<ProcessTree>>,
    sweeping: Option<JoinHandle<()>>,
    releasing: Option<JoinHandle<io::Result<()>>>,
    swept: bool,
    drained: usize,
}

impl Process {
    pub fn spawn(
        mut process: tokio::process::Command,
        command: Command,
        tracker: &Arc<ProcessTracker>,
        launch: Launch,
    ) -> io::Result<Self> {
        let (stdout, out) = if command.spooled { Stream::file()? } else { Stream::pipe()? };
        let (stderr, err) =
            if command.merged { (Stream::Closed, out.try_clone()?) } else { Stream::pipe()? };
        let value = tracker.next_marker()?;
        let started = std::time::Instant::now();
        let marker = format!("{}={value}", tracker.variable);
        let has_stdin = command.stdin.is_some() || command.keeps_stdin_open;
        process
            .env(&tracker.variable, &value)
            .stdin(if has_stdin { Stdio::piped() } else { Stdio::null() })
            .stdout(out)
            .stderr(err)
            .process_group(0);
        let mut process = platform::spawn_marked(Some(&marker), || match launch.restriction {
            Some(restriction) => restriction.spawn(&mut process, &marker),
            None => process.spawn(),
        })?;
        let group = process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let group = group.ok_or_else(|| io::Error::other("the new process has no id"))?;
        tracker.set_running(group, true);
        Ok(Self {
            stdin: Stdin::new(
                process.stdin.take(),
                command.stdin.as_deref().unwrap_or_default(),
                command.keeps_stdin_open,
            ),
            resources: None,
            descendants: ProcessTree::default(),
            process,
            group,
            started,
            tracker: Arc::clone(tracker),
            marker,
            signal: match command.signal {
                Signal::Terminate => sys::Signal::TERM,
                Signal::Interrupt => sys::Signal::INT,
            },
            wrapped: launch.has_wrapper,
            streams: [stdout, stderr],
            buffer: vec![0; 64 << 10],
            interrupted: false,
            kill_at: None,
            status: None,
            group_ended: false,
            interrupting: None,
            sweeping: None,
            releasing: None,
            swept: command.stays_in_group,
            drained: 0,
        })
    }

    pub async fn read(&mut self, stop: impl Future<Output = ()>) -> io::Result<Output<'_>> {
        let mut stop = std::pin::pin!(stop);
        // A command that never pauses must not starve the other tasks of this thread.
        tokio::task::consume_budget().await;
        while !self.group_ended && (self.status.is_none() || self.waits_for_sandboxed_command()) {
            if let Some(task) = &mut self.interrupting {
                self.descendants = task.await.unwrap_or_default();
                self.interrupting = None;
                self.signal_group(self.signal);
            }
            let [stdout, stderr] = &self.streams;
            let ready = tokio::select! {
                () = &mut stop, if !self.interrupted => None,
                () = until(self.kill_at) => {
                    self.kill_at = None;
                    self.signal_group(sys::Signal::KILL);
                    continue;
                }
                status = self.process.wait(), if self.status.is_none() => {
                    self.status = Some(status?);
                    continue;
                }
                () = self.stdin.feed() => continue,
                () = stdout.ready() => Some(0),
                () = stderr.ready() => Some(1),
            };
            let Some(index) = ready else {
                self.interrupt();
                continue;
            };
            if let Some(length) = self.streams[index].read(&mut self.buffer, false)? {
                return Ok(self.output(index, length));
            }
        }
        self.finish().await
    }

    /// The end of the command and the end of its output are separate events: a descendant may hold
    /// the pipe open. So the descendants are killed, and what the pipes hold is all that there is.
    async fn finish(&mut self) -> io::Result<Output<'_>> {
        self.end_group();
        if !self.swept {
            self.sweep().await?;
        }
        if let Some(resources) = self.resources.take() {
            self.releasing = Some(tokio::task::spawn_blocking(move || resources.release()));
        }
        if let Some(task) = &mut self.releasing {
            let result = task.await;
            self.releasing = None;
            result.map_err(io::Error::other)??;
        }
        for index in 0..2 {
            let is_pipe = matches!(self.streams[index], Stream::Pipe(_));
            if (!is_pipe || self.drained < MOST_TO_DRAIN)
                && let Some(length) = self.streams[index].read(&mut self.buffer, true)?
            {
                self.drained += if is_pipe { length } else { 0 };
                return Ok(self.output(index, length));
            }
            self.streams[index] = Stream::Closed;
        }
        let status = self.status.unwrap_or_default();
        Ok(Output::Exited(Exit { status, interrupted: self.interrupted }))
    }

    async fn sweep(&mut self) -> io::Result<()> {
        if self.sweeping.is_none()
            && !platform::surely_none_after(self.group, self.started.elapsed(), &self.marker)
        {
            let (marker, descendants) = (self.marker.clone(), self.descendants.clone());
            self.sweeping = Some(tokio::task::spawn_blocking(move || {
                descendants.signal(sys::Signal::KILL);
                tracker::sweep(&marker);
            }));
        }
        if let Some(task) = &mut self.sweeping {
            let result = task.await;
            self.sweeping = None;
            result.map_err(io::Error::other)?;
        }
        self.swept = true;
        Ok(())
    }

    pub fn has_closed_stdout(&self) -> bool {
        matches!(self.streams[0], Stream::Closed)
    }

    /// A sandbox's wrapper dies of the polite signal at once, while the command inside still has
    /// its cost to report.
    fn waits_for_sandboxed_command(&self) -> bool {
        let open = self.streams.iter().any(|stream| matches!(stream, Stream::Pipe(_)));
        self.wrapped && self.kill_at.is_some() && open
    }

    /// The group gets its signal once its descendants are known.
    fn interrupt(&mut self) {
        (self.interrupted, self.kill_at) = (true, Some(Instant::now() + GRACE));
        let (marker, signal, group) = (self.marker.clone(), self.signal, self.group);
        let is_wrapped = self.wrapped;
        let prepare = move || {
            let descendants = ProcessTree::of(group);
            if is_wrapped {
                platform::signal_marked(&marker, signal, Some(group));
            }
            descendants
        };
        self.interrupting = Some(tokio::task::spawn_blocking(prepare));
    }

    /// Only once, since the group's id may be given out again afterwards.
    fn end_group(&mut self) {
        if !std::mem::replace(&mut self.group_ended, true) {
            self.signal_group(sys::Signal::KILL);
            self.tracker.set_running(self.group, false);
        }
    }

    fn signal_group(&self, signal: sys::Signal) {
        // The group may be empty already.
        let _ = sys::kill_process_group(self.group, signal);
    }

    fn output(&self, index: usize, length: usize) -> Output<'_> {
        let bytes = &self.buffer[..length];
        if index == 0 { Output::Stdout(bytes) } else { Output::Stderr(bytes) }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.swept {
            self.end_group();
            return;
        }
        // A sweep can take seconds, which the runtime's thread must not wait for. The group is stopped
        // at once, and killed later: the sweep traces unmarked processes through their parents. If
        // the host exits meanwhile, the tracker's watchdog finishes the job.
        let group = if self.group_ended { None } else { Some(self.group) };
        if group.is_some() {
            self.signal_group(sys::Signal::STOP);
        }
        let (tracker, marker) = (Arc::clone(&self.tracker), self.marker.clone());
        let descendants = self.descendants.clone();
        let resources = Arc::new(Mutex::new(self.resources.take()));
        let kill_all = move || {
            let now = group.map(ProcessTree::of).unwrap_or_default();
            platform::signal_marked(&marker, sys::Signal::KILL, None);
            now.signal(sys::Signal::KILL);
            descendants.signal(sys::Signal::KILL);
            if let Some(group) = group {
                let _ = sys::kill_process_group(group, sys::Signal::KILL);
                tracker.set_running(group, false);
            }
            tracker::sweep(&marker);
            drop(ralph_support::lock(&resources).take());
        };
        if std::thread::Builder::new().spawn(kill_all.clone()).is_err() {
            kill_all();
        }
    }
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => future::pending().await,
    }
}
