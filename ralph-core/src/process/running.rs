//! A real process, from its start until it and its descendants are gone.

use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{future, io};

use rustix::process::{self as sys, Pid};
use tokio::io::AsyncWriteExt;
use tokio::process::ChildStdin;
use tokio::time::{Instant, sleep_until};

use super::owner::{self, Owner};
use super::stream::Stream;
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
    owner: Arc<Owner>,
    marker: String,
    signal: sys::Signal,
    wrapped: bool,
    stdin: Option<(ChildStdin, Arc<[u8]>, usize)>,
    streams: [Stream; 2],
    buffer: Vec<u8>,
    interrupted: bool,
    kill_at: Option<Instant>,
    status: Option<ExitStatus>,
    group_ended: bool,
    swept: bool,
    drained: usize,
}

impl Process {
    pub fn spawn(
        mut process: tokio::process::Command,
        command: Command,
        owner: &Arc<Owner>,
        wrapped: bool,
    ) -> io::Result<Self> {
        let (stdout, out) = if command.spooled { Stream::file()? } else { Stream::pipe()? };
        let (stderr, err) =
            if command.merged { (Stream::Closed, out.try_clone()?) } else { Stream::pipe()? };
        let value = owner.enlist()?;
        let started = std::time::Instant::now();
        let mut process = process
            .env(&owner.variable, &value)
            .stdin(if command.stdin.is_some() { Stdio::piped() } else { Stdio::null() })
            .stdout(out)
            .stderr(err)
            .process_group(0)
            .spawn()?;
        let group = process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let group = group.ok_or_else(|| io::Error::other("the new process has no id"))?;
        owner.set_running(group, true);
        Ok(Self {
            stdin: process.stdin.take().zip(command.stdin).map(|(pipe, bytes)| (pipe, bytes, 0)),
            process,
            group,
            started,
            owner: Arc::clone(owner),
            marker: format!("{}={value}", owner.variable),
            signal: match command.signal {
                Signal::Terminate => sys::Signal::TERM,
                Signal::Interrupt => sys::Signal::INT,
            },
            wrapped,
            streams: [stdout, stderr],
            buffer: vec![0; 64 << 10],
            interrupted: false,
            kill_at: None,
            status: None,
            group_ended: false,
            swept: command.stays_in_group,
            drained: 0,
        })
    }

    pub async fn read(&mut self, stop: impl Future<Output = ()>) -> io::Result<Output<'_>> {
        let mut stop = std::pin::pin!(stop);
        // A command that never pauses must not starve the other tasks of this thread.
        tokio::task::consume_budget().await;
        while !self.group_ended && (self.status.is_none() || self.waits_for_sandboxed_command()) {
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
                () = feed(&mut self.stdin) => continue,
                () = stdout.ready() => Some(0),
                () = stderr.ready() => Some(1),
            };
            let Some(index) = ready else {
                self.interrupt().await;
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
        if !self.swept
            && !platform::surely_none_after(self.group, self.started.elapsed(), &self.marker)
        {
            let marker = self.marker.clone();
            crate::blocking(move || owner::sweep(&marker)).await?;
        }
        self.swept = true;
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

    /// A sandbox's wrapper dies of the polite signal at once, while the command inside still has
    /// its cost to report.
    fn waits_for_sandboxed_command(&self) -> bool {
        let open = self.streams.iter().any(|stream| matches!(stream, Stream::Pipe(_)));
        self.wrapped && self.kill_at.is_some() && open
    }

    async fn interrupt(&mut self) {
        (self.interrupted, self.kill_at) = (true, Some(Instant::now() + GRACE));
        let (marker, signal, group) = (self.marker.clone(), self.signal, self.group);
        let inside = move || platform::signal_marked(&marker, signal, Some(group));
        if self.wrapped {
            let _ = crate::blocking(inside).await;
        }
        self.signal_group(signal);
    }

    /// Only once, since the group's id may be given out again afterwards.
    fn end_group(&mut self) {
        if !std::mem::replace(&mut self.group_ended, true) {
            self.signal_group(sys::Signal::KILL);
            self.owner.set_running(self.group, false);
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
        // the host exits meanwhile, the owner's watchdog finishes the job.
        let group = if self.group_ended { None } else { Some(self.group) };
        if group.is_some() {
            self.signal_group(sys::Signal::STOP);
        }
        let (owner, marker) = (Arc::clone(&self.owner), self.marker.clone());
        let kill_all = move || {
            platform::signal_marked(&marker, sys::Signal::KILL, None);
            if let Some(group) = group {
                let _ = sys::kill_process_group(group, sys::Signal::KILL);
                owner.set_running(group, false);
            }
            owner::sweep(&marker);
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

/// Writes some of stdin, and closes it after the last byte, or if the command has.
async fn feed(stdin: &mut Option<(ChildStdin, Arc<[u8]>, usize)>) {
    let Some((pipe, bytes, sent)) = stdin else { return future::pending().await };
    match pipe.write(&bytes[*sent..]).await {
        Ok(length) if *sent + length < bytes.len() => *sent += length,
        _ => *stdin = None,
    }
}
