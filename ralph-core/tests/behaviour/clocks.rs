//! The system's clock is corrected. Each test runs again in a process whose clock it can set.

use std::process::Command;
use std::time::{Duration, SystemTime};

use ralph_core::agent::{Agent, AgentError, AgentRequest, ErrorKind, Reply};
use ralph_core::prelude::*;
use ralph_core::run::RunId;
use ralph_core::store::{FileStore, MemoryStore};
use ralph_core::testing::{MemoryWorkspace, ScriptedAgent, Turn};
use ralph_core::{Step, async_trait};
use tokio::time::{Instant, sleep};

use crate::support::*;

const DAY: i64 = 86_400;

/// Whether this process has a clock that can be set. If not, the test has passed in one that has.
fn has_own_clock() -> bool {
    if std::env::var_os("CLOCK_OFFSET").is_some() {
        return true;
    }
    let project = Project::plain();
    let (source, library) = ("/tests/support/wrong_clock.c", project.path("clock.so"));
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-o"]).arg(&library);
    assert!(cc.arg(env!("CARGO_MANIFEST_DIR").to_owned() + source).status().unwrap().success());
    let mut test = Command::new(std::env::current_exe().unwrap());
    test.args(["--exact", std::thread::current().name().unwrap()]);
    test.env("LD_PRELOAD", library).env("CLOCK_OFFSET", project.path("offset"));
    let ran = test.env("XDG_STATE_HOME", project.path("state")).output().unwrap();
    assert_has(&String::from_utf8_lossy(&ran.stdout), "ok. 1 passed");
    false
}

fn set_clock(offset: i64) {
    std::fs::write(std::env::var_os("CLOCK_OFFSET").unwrap(), offset.to_string()).unwrap();
}

/// Its first call takes ten minutes, and meets a limit that resets an hour later by the system's clock.
struct Limited(Instant);

#[async_trait]
impl Agent for Limited {
    fn name(&self) -> &str {
        "limited"
    }

    async fn run(&self, request: AgentRequest) -> Result<Reply, AgentError> {
        if !request.state().attempts().is_empty() {
            return Ok(Reply::new("Done."));
        }
        sleep(mins(10)).await;
        let reset = SystemTime::now() + self.0.elapsed() + mins(60);
        Err(AgentError::new(ErrorKind::RateLimit, "limited").until(reset))
    }
}

#[track_caller]
fn assert_about(time: Duration, minutes: u64) {
    // Real time passes too.
    assert!(time.abs_diff(mins(minutes)) < mins(1), "{time:?} is not {minutes} minutes");
}

#[tokio::test(start_paused = true)]
async fn a_correction_changes_neither_a_wait_nor_the_time_used() {
    if !has_own_clock() {
        return;
    }
    let first = Instant::now();
    // The first falls within the agent's call, and the second within the wait.
    for (minute, offset) in [(5, DAY), (5, -DAY), (30, DAY), (30, -DAY)] {
        set_clock(0);
        let started = Instant::now();
        let builder = in_memory(Limited(first)).stop_when(MaxIterations::new(1));
        let correct = async {
            sleep(mins(minute)).await;
            set_clock(offset);
        };
        let ((_, state), ()) = tokio::join!(history(builder), correct);
        assert_eq!(state.attempts().len(), 2);
        assert_about(started.elapsed(), 70);
        assert_about(state.elapsed(), 70);
        let call = &state.attempts()[0];
        assert_about(call.ended.duration_since(call.started).unwrap(), 10);
    }
}

#[tokio::test(start_paused = true)]
async fn a_scheduler_that_measures_a_wait_needs_no_agreement_between_clocks() {
    if !has_own_clock() {
        return;
    }
    let (store, workspace) = (MemoryStore::new(), MemoryWorkspace::new());
    let agent = ScriptedAgent::new([Turn::new().rate_limited(mins(60)), Turn::new()]);
    let step = async |offset: i64, passed: u64| {
        set_clock(offset);
        let builder = bare(Loop::builder(agent.clone(), Prompt::text("Work."), workspace.clone()));
        let builder = builder.store(store.clone()).since_last_record(mins(passed));
        builder.open(&run()).await.unwrap().step().await.unwrap()
    };
    assert_eq!(step(0, 0).await, Step::Continue);
    assert!(matches!(step(DAY, 0).await, Step::Wait(_)));
    assert!(matches!(step(2 * DAY, 59).await, Step::Wait(_)));
    assert_eq!((step(-DAY, 1).await, agent.calls()), (Step::Continue, 2));
    assert_about(store.state(&run()).await.unwrap().elapsed(), 60);
}

#[tokio::test]
async fn the_run_that_was_started_last_is_the_latest() {
    if !has_own_clock() {
        return;
    }
    let projects = [Project::plain(), Project::plain()];
    let [here, there] =
        projects.each_ref().map(|project| FileStore::for_project(project.sh("pwd")).unwrap());
    let names: [RunId; 4] = ["d", "c", "b", "a"].map(|name| name.parse().unwrap());
    let starts = [(&here, DAY), (&here, 0), (&here, -DAY), (&there, -2 * DAY)];
    for (name, (store, offset)) in names.iter().zip(starts) {
        set_clock(offset);
        in_memory(busy(|turn| turn)).store(store.clone()).id(name.clone()).start().await.unwrap();
    }
    assert_eq!(here.runs().await.unwrap(), names[..3]);
    assert!(there.latest_start().await.unwrap() > here.latest_start().await.unwrap());
    here.open(&names[2]).await.unwrap().discard().await.unwrap();
    assert_eq!(here.latest().await.unwrap().as_ref(), Some(&names[1]));
}
