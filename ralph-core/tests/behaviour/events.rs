//! What observers get, and what they cannot do.

use std::sync::mpsc;
use std::time::{Duration, UNIX_EPOCH};

use ralph_core::prelude::*;
use ralph_core::testing::{MockGate, ScriptedAgent, Turn};

use crate::support::*;

fn eventful() -> LoopBuilder {
    let agent = ScriptedAgent::new([
        Turn::new().rate_limited(mins(10)),
        Turn::new().edit("draft", "").spend(0.5).tokens(9, 1).take(mins(5)).fail(ErrorKind::Crash),
        Turn::new().edit("done", "").say("Done."),
    ]);
    in_memory(agent).gate(MockGate::needs_file("done")).standard_guards().id(run())
}

#[tokio::test(start_paused = true)]
async fn every_event_has_its_run_and_time_and_is_read_back_from_json() {
    let (start, (sender, events)) = (UNIX_EPOCH + Duration::from_hours(500_000), mpsc::channel());
    let builder = eventful().clock_at(start);
    let _ = finish(builder.observe_stamped(move |event| sender.send(event.clone()).unwrap())).await;

    let events: Vec<StampedEvent> = events.try_iter().collect();
    let mut kinds = std::collections::BTreeSet::new();
    for event in &events {
        let json = serde_json::to_value(event).unwrap();
        assert_eq!(json["run"], "night");
        kinds.insert(json["type"].as_str().unwrap().to_owned());
        assert_eq!(&serde_json::from_str::<StampedEvent>(&json.to_string()).unwrap(), event);
    }
    let expected = "agent attempt_finished attempt_started baseline gate_finished gate_started started summary waiting";
    assert!(expected.split(' ').all(|kind| kinds.contains(kind)), "{kinds:?}");
    assert!(events.is_sorted_by_key(|event| event.at));
    assert!(events[0].at == start && events.last().unwrap().at >= start + mins(15));
}

#[tokio::test(start_paused = true)]
async fn an_observer_that_panics_affects_neither_the_run_nor_the_next_observer() {
    let (quiet, beside_a_panic) = (Events::default(), Events::default());
    let _ = finish(eventful().observe(quiet.clone())).await;
    let builder = eventful()
        .observe(|_: &Event| panic!("a bug in an observer"))
        .observe_stamped(|_| panic!("a bug in an observer"))
        .observe(beside_a_panic.clone());
    assert!(finish(builder).await.verified);
    assert_eq!(beside_a_panic.all().len(), quiet.all().len());
}
