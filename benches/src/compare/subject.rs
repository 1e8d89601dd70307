//! Our side of each comparison. It runs in a child process, so that its memory is its own.

use std::fs;
use std::time::{Duration, Instant};

use ralph_benches::{bare, failing_loop, journal, mock_loop, run_for};
use ralph_core::prelude::*;
use ralph_core::process::Environment;
use ralph_core::testing::MemoryWorkspace;
use ralph_core::workspace::Directory;
use ralph_harness_claude::Claude;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use crate::lanes;

pub const STATE: &str = "../state";
pub const IDLE_AGENT: &str = "cat > /dev/null; echo working";
pub const EDITING_AGENT: &str = "cat > /dev/null; echo $$ >> work.txt; echo working";
pub const FAILING_GATE: &str = "echo not yet; exit 1";

pub const SANDBOXES: [&str; 3] = ["off", "bubblewrap", "landlock"];

/// A number is a count of iterations, or of loops, lanes or items as the name says. The floods print the file `flood`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Subject {
    Instant(u32),
    Full(u32),
    /// With the defaults, in a private clone. `RALPH_SANDBOX` is the name at that place in [`SANDBOXES`].
    Default {
        iterations: u32,
        sandbox: usize,
    },
    Mock(u32),
    Resume(u32),
    Crowd(u32),
    Lanes {
        count: u32,
        breaks: bool,
    },
    MockItems {
        open: u32,
        all: u32,
    },
    AgentFlood,
    GateFlood,
    HarnessFlood,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    /// For the work itself, without the process's start and any preparation.
    pub seconds: f64,
    pub peak_mib: f64,
    pub leaked_descriptors: usize,
}

impl Subject {
    pub fn run_and_report(self) -> Result<(), BoxError> {
        let runtime = tokio::runtime::Runtime::new()?;
        let descriptors = || fs::read_dir("/proc/self/fd").map(Iterator::count);
        let before = descriptors()?;
        let seconds = runtime.block_on(self.run())?.as_secs_f64();
        let leaked_descriptors = descriptors()?.saturating_sub(before);

        let status = fs::read_to_string("/proc/self/status")?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        let peak_mib = peak.ok_or("no VmHWM in /proc/self/status")?.trim().parse::<f64>()? / 1024.0;
        println!("{}", serde_json::to_string(&Report { seconds, peak_mib, leaked_descriptors })?);
        Ok(())
    }

    async fn run(self) -> Result<Duration, BoxError> {
        let (prompt, store) = (Prompt::file("PROMPT.md"), FileStore::new(STATE));
        let unwatched =
            |agent| bare(Loop::builder(agent, prompt.clone(), Directory::unwatched(".")));
        let started = Instant::now();
        match self {
            Self::Instant(iterations) => {
                let ralph = unwatched(CommandAgent::shell(IDLE_AGENT)).until(Promise::new("DONE"));
                run_for(iterations, ralph).await?;
            }
            Self::Full(iterations) => {
                let agent = CommandAgent::shell(EDITING_AGENT);
                let ralph = bare(Loop::builder(agent, prompt, Git::in_place("."))).store(store);
                run_for(iterations, ralph.gate(CommandGate::shell(FAILING_GATE))).await?;
            }
            Self::Default { iterations, sandbox } => {
                let choice = ("RALPH_SANDBOX".into(), SANDBOXES[sandbox].into());
                let environment = Environment::from_vars(std::env::vars_os().chain([choice]));
                let agent = CommandAgent::shell(EDITING_AGENT);
                let ralph = Loop::builder(agent, prompt, Git::private(".").under(STATE));
                let ralph = ralph.environment(environment).store(store);
                run_for(iterations, ralph.gate(CommandGate::shell(FAILING_GATE))).await?;
            }
            Self::Mock(iterations) => {
                run_for(iterations, mock_loop(MemoryWorkspace::new())).await?
            }
            Self::Resume(iterations) => return resume(iterations, store).await,
            Self::Crowd(loops) => crowd(loops, store).await?,
            Self::Lanes { count, breaks } => lanes::real(count, breaks).await?,
            Self::MockItems { open, all } => return lanes::mock(open, all).await,
            Self::AgentFlood => {
                run_for(1, unwatched(CommandAgent::shell("cat flood")).store(store)).await?;
            }
            Self::GateFlood => {
                let ralph = unwatched(CommandAgent::shell(IDLE_AGENT)).store(store);
                run_for(1, ralph.gate(CommandGate::shell("cat flood; exit 1"))).await?;
            }
            Self::HarnessFlood => {
                let agent = Claude::new().program("./replay");
                let ralph =
                    bare(Loop::builder(agent, prompt, Directory::unwatched("."))).store(store);
                // The promise is in the stream's last line, so all of it has been read.
                completed(ralph.until(Promise::new("DONE")).start().await?.run().await?)?;
            }
        }
        Ok(started.elapsed())
    }
}

pub fn completed(outcome: Outcome) -> Result<(), BoxError> {
    if outcome.is_completed() { Ok(()) } else { Err(outcome.to_string().into()) }
}

/// Times the resume and the first iteration after it.
async fn resume(iterations: u32, store: FileStore) -> Result<Duration, BoxError> {
    let (files, run) = (MemoryWorkspace::new(), "recorded".parse()?);
    let mut lines = String::new();
    for record in journal(iterations, files.clone()).await? {
        lines += &(record.to_json()? + "\n");
    }
    fs::create_dir(store.dir().join("recorded"))?;
    fs::write(store.dir().join("recorded/journal.jsonl"), lines)?;
    // Or the first sync after the resume would pay for writing the whole file.
    fs::File::open(store.dir().join("recorded/journal.jsonl"))?.sync_all()?;

    let started = Instant::now();
    let ralph = failing_loop(files).store(store).stop_when(MaxIterations::unlimited());
    let mut resumed = ralph.resume(&run).await?;
    assert_eq!(resumed.step().await?, Step::Continue);
    assert_eq!(resumed.state().iterations(), iterations + 1);
    Ok(started.elapsed())
}

/// All loops start before any runs, and each agent takes a second, so that they overlap.
async fn crowd(loops: u32, store: FileStore) -> Result<(), BoxError> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    let mut started = Vec::new();
    for number in 0..loops {
        fs::create_dir(number.to_string())?;
        let agent = CommandAgent::shell(format!("sleep 1; {EDITING_AGENT}"));
        let ralph =
            bare(Loop::builder(agent, Prompt::text("Go on."), Directory::new(number.to_string())))
                .gate(CommandGate::shell("test $(wc -l < work.txt) = 3"))
                .id(number.to_string().parse()?)
                .store(store.clone());
        started.push(ralph.start().await?);
    }
    let runs: JoinSet<_> = started.into_iter().map(Loop::run).collect();
    runs.join_all().await.into_iter().try_for_each(|outcome| completed(outcome?))
}
