//! Showing a run as it goes: as JSON Lines, as plain lines, or as those above a live panel.

mod activity;
pub mod ending;
mod lanes;
pub mod limits;
pub mod lines;
mod panel;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ralph_core::observer::{AgentEvent, Event, Observer};
use ralph_core::run::Summary;
use ralph_parallel::Lane;
use serde_json::json;

use self::lines::Lines;
use self::panel::Panel;
use crate::settings::Settings;
use crate::{advice, term};

/// With this many events unwritten, the agent's text is passed over. The transcript has it all.
const BACKLOG: usize = 1000;

enum Message {
    /// An event of the run itself, or of one of its lanes.
    Event(Option<Lane>, Event),
    Remark(String),
    /// What the run has been sent, and has not yet acted on.
    Pending(Vec<String>),
    Close,
}

/// It writes on a thread of its own, so that a reader who stalls cannot hold up the loop's timeouts.
pub struct Display {
    sender: Sender<Message>,
    backlog: Arc<AtomicUsize>,
    thread: JoinHandle<Option<Summary>>,
}

impl Display {
    pub fn open(settings: &Settings) -> std::io::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let backlog = Arc::new(AtomicUsize::new(0));
        let human = (!settings.output.json).then(|| {
            (Lines::with_settings(settings), Panel::new(&settings.limits, settings.output.verbose))
        });
        let unwritten = Arc::clone(&backlog);
        let thread = thread::Builder::new().spawn(move || show(&receiver, &unwritten, human))?;
        Ok(Self { sender, backlog, thread })
    }

    pub fn observer(&self) -> impl Observer + use<> {
        let send = self.event_sender();
        move |event: &Event| send(None, event)
    }

    pub fn lane_observer(&self) -> impl Fn(&Lane, &Event) + Send + Sync + use<> {
        let send = self.event_sender();
        move |lane: &Lane, event: &Event| send(Some(lane), event)
    }

    fn event_sender(&self) -> impl Fn(Option<&Lane>, &Event) + Send + Sync + use<> {
        use AgentEvent::{Reasoning, Text};
        let (sender, backlog) = (self.sender.clone(), Arc::clone(&self.backlog));
        move |lane: Option<&Lane>, event: &Event| {
            let is_chatter = matches!(event, Event::Agent(Text(_) | Reasoning(_)));
            if !is_chatter || backlog.load(Relaxed) < BACKLOG {
                backlog.fetch_add(1, Relaxed);
                let _ = sender.send(Message::Event(lane.cloned(), event.clone()));
            }
        }
    }

    /// Shows a remark of the runner's own.
    pub fn tell(&self, text: &str) {
        let _ = self.sender.send(Message::Remark(text.to_owned()));
    }

    pub fn show_pending(&self, pending: Vec<String>) {
        let _ = self.sender.send(Message::Pending(pending));
    }

    /// Writes what is left, and returns the run's summary if there was one.
    pub fn close(self) -> Option<Summary> {
        let _ = self.sender.send(Message::Close);
        self.thread.join().ok().flatten()
    }
}

fn show(
    messages: &Receiver<Message>,
    backlog: &AtomicUsize,
    mut human: Option<(Lines, Panel)>,
) -> Option<Summary> {
    let mut summary = None;
    loop {
        match messages.recv_timeout(Duration::from_millis(100)) {
            Ok(Message::Event(Some(lane), mut event)) => {
                advice::add_flags(&mut event, advice::with_flags);
                backlog.fetch_sub(1, Relaxed);
                match &mut human {
                    Some((_, panel)) => panel.observe_lane(&lane, &event),
                    None => term::say_json(&json!({
                        "type": "lane", "lane": lane.id, "slot": lane.slot, "item": lane.item, "event": event,
                    })),
                }
            }
            Ok(Message::Event(None, mut event)) => {
                advice::add_flags(&mut event, advice::with_flags);
                backlog.fetch_sub(1, Relaxed);
                match &mut human {
                    Some((lines, panel)) => {
                        panel.observe(&event);
                        panel.print(&lines.of(&event));
                    }
                    None => term::say_json(&event),
                }
                if let Event::Stopped(stopped) = event {
                    summary = Some(*stopped);
                }
            }
            Ok(Message::Remark(text)) => match &human {
                Some((_, panel)) => panel.print(&[lines::notice(&text)]),
                None => term::complain("note", text),
            },
            Ok(Message::Pending(pending)) => {
                if let Some((_, panel)) = &mut human {
                    panel.pending = pending;
                }
            }
            Err(RecvTimeoutError::Timeout) => {}
            Ok(Message::Close) | Err(RecvTimeoutError::Disconnected) => return summary,
        }
        if let Some((_, panel)) = &human {
            panel.draw();
        }
    }
}
