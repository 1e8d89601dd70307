//! Showing a run as it goes: as JSON Lines, as plain lines, or as those above a live panel.

mod activity;
pub mod ending;
mod lanes;
pub(crate) mod limits;
pub mod lines;
mod panel;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ralph_core::observer::{AgentEvent, Event, StampedEvent};
use ralph_core::run::{RunId, Summary};
use ralph_parallel::Lane;
use serde_json::json;

use self::lines::Lines;
use self::panel::Panel;
use crate::settings::Settings;
use crate::{advice, term};

/// With this many events unwritten, the agent's text is passed over. The transcript has it all.
const BACKLOG: usize = 1000;

enum Update {
    /// An event of the run itself, or of one of its lanes.
    Event(Box<StampedEvent>),
    /// Comes before the first event of a lane.
    Lane(Lane),
    Remark(String),
    /// What the run has been sent, and has not yet acted on.
    Pending(Vec<String>),
    Close,
}

/// It writes on a thread of its own, so that a reader who stalls cannot hold up the loop's timeouts.
pub(crate) struct Display {
    sender: Sender<Update>,
    backlog: Arc<AtomicUsize>,
    thread: JoinHandle<Option<Summary>>,
}

impl Display {
    /// If other runs share the terminal, there is no panel, and each line starts with the run's name.
    pub(crate) fn open(
        settings: &Settings,
        has_default_cap: bool,
        is_shared: bool,
    ) -> std::io::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let backlog = Arc::new(AtomicUsize::new(0));
        let human = (!settings.output.json).then(|| {
            (
                Lines::with_settings(settings, has_default_cap),
                Panel::new(&settings.limits, settings.output.verbose),
            )
        });
        let unwritten = Arc::clone(&backlog);
        let thread =
            thread::Builder::new().spawn(move || show(&receiver, &unwritten, human, is_shared))?;
        Ok(Self { sender, backlog, thread })
    }

    pub(crate) fn observer(&self) -> impl Fn(&StampedEvent) + Send + Sync + use<> {
        use AgentEvent::{Reasoning, Text};
        let (sender, backlog) = (self.sender.clone(), Arc::clone(&self.backlog));
        move |stamped: &StampedEvent| {
            let is_chatter = matches!(stamped.event, Event::Agent(Text(_) | Reasoning(_)));
            if !is_chatter || backlog.load(Relaxed) < BACKLOG {
                backlog.fetch_add(1, Relaxed);
                let _ = sender.send(Update::Event(Box::new(stamped.clone())));
            }
        }
    }

    /// Learns the slot and the item of each lane, which its events do not say.
    pub(crate) fn lane_observer(&self) -> impl Fn(&Lane, &Event) + Send + Sync + use<> {
        let sender = self.sender.clone();
        move |lane: &Lane, event: &Event| {
            if !matches!(event, Event::Agent(_)) {
                let _ = sender.send(Update::Lane(lane.clone()));
            }
        }
    }
    /// Shows a remark of the runner's own.
    pub(crate) fn tell(&self, text: &str) {
        let _ = self.sender.send(Update::Remark(text.to_owned()));
    }

    pub(crate) fn show_pending(&self, pending: Vec<String>) {
        let _ = self.sender.send(Update::Pending(pending));
    }

    /// Writes what is left, and returns the run's summary if there was one.
    pub(crate) fn close(self) -> Option<Summary> {
        let _ = self.sender.send(Update::Close);
        self.thread.join().ok().flatten()
    }
}

fn show(
    messages: &Receiver<Update>,
    backlog: &AtomicUsize,
    mut human: Option<(Lines, Panel)>,
    is_shared: bool,
) -> Option<Summary> {
    let (mut summary, mut lanes) = (None, HashMap::<RunId, Lane>::new());
    loop {
        match messages.recv_timeout(Duration::from_millis(100)) {
            Ok(Update::Lane(lane)) => drop(lanes.insert(lane.id.clone(), lane)),
            Ok(Update::Event(mut stamped)) => {
                advice::add_flags(&mut stamped.event, advice::with_flags);
                backlog.fetch_sub(1, Relaxed);
                match (lanes.get(&stamped.run), &mut human) {
                    (_, Some((lines, _))) if is_shared => {
                        for line in lines
                            .of(&stamped.event)
                            .join("\n")
                            .lines()
                            .filter(|line| !line.is_empty())
                        {
                            term::say(format!("{} │ {line}", stamped.run));
                        }
                    }
                    (Some(lane), Some((_, panel))) => panel.observe_lane(lane, &stamped.event),
                    (Some(lane), None) => term::say_json(&json!({
                        "type": "lane", "lane": lane.id, "slot": lane.slot, "item": lane.item, "event": stamped,
                    })),
                    (None, Some((lines, panel))) => {
                        panel.observe(&stamped.event);
                        panel.print(&lines.of(&stamped.event));
                    }
                    (None, None) => term::say_json(&stamped),
                }
                if let (None, Event::Stopped(stopped)) = (stamped.parent, stamped.event) {
                    summary = Some(*stopped);
                }
            }
            Ok(Update::Remark(text)) => match &human {
                Some((_, panel)) => panel.print(&[lines::notice(&text)]),
                None => term::complain("note", text),
            },
            Ok(Update::Pending(pending)) => {
                if let Some((_, panel)) = &mut human {
                    panel.pending = pending;
                }
            }
            Err(RecvTimeoutError::Timeout) => {}
            Ok(Update::Close) | Err(RecvTimeoutError::Disconnected) => return summary,
        }
        if let (Some((_, panel)), false) = (&human, is_shared) {
            panel.draw();
        }
    }
}
