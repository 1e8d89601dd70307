//! Workflows on a real Temporal and a real PostgreSQL, which `scripts/install-servers` installs.
#![allow(clippy::unwrap_used)]

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use ralph_core::agent::ErrorKind;
use ralph_core::gate::PinnedFiles;
use ralph_core::prelude::*;
use ralph_core::run::{Reason, RunId, Status};
use ralph_core::store::StoreError;
use ralph_core::testing::{MemoryWorkspace, MockGate, ScriptedAgent, Turn};
use ralph_core::{Error, LoopBuilder};
use ralph_servers::{Postgres, Temporal};
use ralph_store_postgres::PostgresStore;
use ralph_temporal::{Fleet, FleetError, Job, Progress, Stop, Worker};
use temporalio_client::{
    Client, ClientOptions, ConnectionOptions, UntypedWorkflow, Url, WorkflowHandle,
};

struct Cluster {
    fleet: Fleet,
    client: Client,
    dir: tempfile::TempDir,
    _servers: (Postgres, Temporal),
}

impl Cluster {
    async fn start() -> Self {
        let servers = tokio::try_join!(Postgres::start(), Temporal::start()).unwrap();
        let store = PostgresStore::connect(&servers.0.url()).await.unwrap();
        let url: Url = format!("http://{}", servers.1.address()).parse().unwrap();
        let options = ClientOptions::new("default").build();
        let client = Client::connect(ConnectionOptions::new(url).build(), options).await.unwrap();
        let fleet = Fleet::new(client.clone(), store);
        Self { fleet, client, dir: tempfile::tempdir().unwrap(), _servers: servers }
    }

    /// A worker with room for one run.
    fn worker(
        &self,
        describe: impl Fn(Job) -> Result<LoopBuilder, BoxError> + Send + Sync + 'static,
    ) -> Worker {
        let describe = move |job| std::future::ready(describe(job));
        Worker::new(self.fleet.clone(), self.dir.path(), describe).max_steps(1)
    }

    /// A worker for which the run `night` has `agent`, and any other is done in one iteration.
    fn worker_with(&self, agent: &ScriptedAgent) -> Worker {
        let (agent, workspace) = (agent.clone(), MemoryWorkspace::new());
        self.worker(move |job| {
            if *job.run() == night() {
                return Ok(until_done(agent.clone(), workspace.clone()));
            }
            Ok(until_done(ScriptedAgent::new([done()]), MemoryWorkspace::new()))
        })
    }

    async fn submit(&self) {
        self.fleet.submit(&night(), &()).await.unwrap();
    }

    async fn outcome(&self) -> Outcome {
        self.fleet.wait(&night()).await.unwrap().state.unwrap().outcome().unwrap().clone()
    }

    async fn until(&self, holds: impl Fn(&Progress) -> bool) {
        while !holds(&self.fleet.progress(&night()).await.unwrap()) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    async fn until_status(&self, status: Status) {
        self.until(|now| now.state.as_ref().is_some_and(|state| state.status(true) == status))
            .await;
    }

    async fn assert_worker_is_free(&self) {
        let other: RunId = "other".parse().unwrap();
        self.fleet.submit(&other, &()).await.unwrap();
        assert!(self.fleet.wait(&other).await.unwrap().state.unwrap().summary(false).verified);
    }

    fn workflow(&self) -> WorkflowHandle<Client, UntypedWorkflow> {
        self.client.get_workflow_handle("ralph/night")
    }

    /// The events of the latest workflow of `night`, with their payloads as text.
    async fn history(&self) -> String {
        let events = self.workflow().fetch_history(Default::default()).into_events().await.unwrap();
        let mut text = format!("{events:?}");
        for event in events {
            text += &String::from_utf8_lossy(&prost::Message::encode_to_vec(&event));
        }
        text
    }
}

fn night() -> RunId {
    "night".parse().unwrap()
}

fn done() -> Turn {
    Turn::new().edit("done", "")
}

fn until_done(agent: ScriptedAgent, workspace: MemoryWorkspace) -> LoopBuilder {
    Loop::builder(agent, Prompt::text("CONFIDENTIAL prompt"), workspace)
        .gate(MockGate::needs_file("done"))
        .stop_when(MaxIterations::new(200))
}

async fn beside(worker: Worker, test: impl Future<Output = ()>) {
    tokio::select! {
        ended = worker.run(std::future::pending()) => panic!("the worker ended: {ended:?}"),
        () = tokio::time::sleep(Duration::from_mins(5)) => panic!("the test hangs"),
        () = test => {}
    }
}

#[tokio::test]
async fn a_wait_is_a_timer_and_counts_as_the_runs_time() {
    let (cluster, wait) = (Cluster::start().await, Duration::from_secs(3));
    let agent = ScriptedAgent::new([Turn::new().rate_limited(wait), done()]);
    beside(cluster.worker_with(&agent), async {
        cluster.submit().await;
        assert!(cluster.outcome().await.verified);
        assert!(cluster.history().await.contains("TimerFired"));
        assert!(cluster.fleet.store().state(&night()).await.unwrap().elapsed() >= wait);
    })
    .await;
}

#[tokio::test]
async fn a_run_that_waits_holds_no_worker_and_can_be_stopped() {
    let cluster = Cluster::start().await;
    let agent = ScriptedAgent::new([Turn::new().rate_limited(Duration::from_hours(1))]);
    beside(cluster.worker_with(&agent), async {
        cluster.submit().await;
        cluster.until_status(Status::Waiting).await;
        cluster.assert_worker_is_free().await;
        assert!(cluster.fleet.stop(&night(), Stop::AfterIteration).await.unwrap());
        assert_eq!((cluster.outcome().await.reason, agent.calls()), (Reason::Requested, 1));
        assert!(!cluster.fleet.stop(&night(), Stop::Now).await.unwrap());
    })
    .await;
}

#[tokio::test]
async fn cancelling_the_workflow_ends_a_silent_agent_and_keeps_its_spend() {
    let cluster = Cluster::start().await;
    let agent = ScriptedAgent::new([Turn::new().spend(2).hang(), done().spend(1)]);
    beside(cluster.worker_with(&agent), async {
        cluster.fleet.clone().lease(Duration::from_secs(6)).submit(&night(), &()).await.unwrap();
        cluster.until(|_| agent.calls() == 1).await;
        let refused = cluster.fleet.resume(&night(), &()).await;
        assert!(matches!(refused, Err(FleetError::Refused(_))), "{refused:?}");
        cluster.workflow().cancel(Default::default()).await.unwrap();
        assert_eq!(cluster.outcome().await.reason, Reason::Requested);

        cluster.fleet.resume(&night(), &()).await.unwrap();
        assert!(cluster.outcome().await.verified);
        let state = cluster.fleet.store().state(&night()).await.unwrap();
        assert_eq!(state.summary(false).cost_usd, Some(3.0));
    })
    .await;
}

#[tokio::test]
async fn a_long_run_continues_as_new() {
    let cluster = Cluster::start().await;
    let agent = ScriptedAgent::by_iteration(|number| match number {
        ..105 => Turn::new().edit("work", number.to_string()),
        _ => done(),
    });
    beside(cluster.worker_with(&agent).turn(Duration::ZERO), async {
        cluster.submit().await;
        assert_eq!((cluster.outcome().await.verified, agent.calls()), (true, 105));
        assert_eq!(cluster.history().await.matches("event_type: ActivityTaskCompleted").count(), 5);
    })
    .await;
}

#[tokio::test]
async fn the_history_holds_no_job_prompt_transcript_or_error() {
    let cluster = Cluster::start().await;
    let agent = ScriptedAgent::new([
        Turn::new().say("CONFIDENTIAL answer").edit("work", "CONFIDENTIAL code"),
        Turn::new().fail(ErrorKind::Crash),
        done(),
    ]);
    let (workspace, has_failed) = (MemoryWorkspace::new(), AtomicBool::new(false));
    let worker = cluster.worker(move |job| {
        if job.state().is_some() && !has_failed.swap(true, Ordering::Relaxed) {
            return Err("CONFIDENTIAL error".into());
        }
        assert_eq!(job.input::<String>()?, "CONFIDENTIAL job");
        Ok(until_done(agent.clone(), workspace.clone()))
    });
    beside(worker.turn(Duration::ZERO), async {
        cluster.fleet.submit(&night(), &"CONFIDENTIAL job").await.unwrap();
        assert!(cluster.outcome().await.verified);
        let history = cluster.history().await;
        assert!(history.contains(r#""run":"night""#), "{history}");
        assert!(history.contains("the turn failed"), "{history}");
        assert!(!history.contains("CONFIDENTIAL"), "{history}");
    })
    .await;
}

#[tokio::test]
async fn a_question_holds_no_worker_and_only_its_answer_gets_the_run_further() {
    let cluster = Cluster::start().await;
    let agent = ScriptedAgent::new([Turn::new().say("<ask>Which colour?</ask>"), done()]);
    beside(cluster.worker_with(&agent), async {
        cluster.submit().await;
        assert_eq!(cluster.outcome().await.reason, Reason::Question);
        cluster.assert_worker_is_free().await;

        cluster.fleet.send(&night(), &Message::tell("Be brief.").unwrap()).await.unwrap();
        assert_eq!((cluster.outcome().await.reason, agent.calls()), (Reason::Question, 1));
        let state = cluster.fleet.store().state(&night()).await.unwrap();
        cluster.fleet.send(&night(), &Message::answer(&state, "Ochre.").unwrap()).await.unwrap();
        assert!(cluster.outcome().await.verified);
        assert!(["Be brief.", "Ochre."].iter().all(|text| agent.prompts()[1].contains(text)));
    })
    .await;
}

#[tokio::test]
async fn a_message_that_a_blocked_run_cannot_take_resumes_it_only_once() {
    let (cluster, dir) = (Cluster::start().await, tempfile::tempdir().unwrap());
    // Outside git a rejection cannot be undone, and messages wait until it has been.
    let project = dir.path().to_owned();
    let worker = cluster.worker(move |_| {
        let agent = ScriptedAgent::new([Turn::new().edit("spec", "lax").say("<ask>May I?</ask>")]);
        Ok(Loop::builder(agent, Prompt::text("Work."), &project)
            .gate(MockGate::needs_file("done"))
            .gate(PinnedFiles::new().protect("spec")))
    });
    std::fs::write(dir.path().join("spec"), "strict").unwrap();
    beside(worker, async {
        cluster.submit().await;
        assert_eq!(cluster.outcome().await.reason, Reason::Question);
        let state = cluster.fleet.store().state(&night()).await.unwrap();
        cluster.fleet.send(&night(), &Message::answer(&state, "No.").unwrap()).await.unwrap();
        let state = cluster.fleet.wait(&night()).await.unwrap().state.unwrap();
        assert_eq!((state.status(false), state.messages_taken()), (Status::Blocked, 0));
    })
    .await;
}

#[tokio::test]
async fn a_job_that_is_replaced_while_a_worker_opens_it_takes_effect() {
    let (cluster, workspace) = (Cluster::start().await, MemoryWorkspace::new());
    let agent = ScriptedAgent::by_iteration(|number| Turn::new().edit("work", number.to_string()));
    let fleet = cluster.fleet.clone();
    let describe = move |job: Job| {
        let (fleet, builder) = (fleet.clone(), until_done(agent.clone(), workspace.clone()));
        async move {
            let most: u32 = job.input()?;
            if most == 9 {
                fleet.resume(job.run(), &2).await?;
            }
            Ok(builder.stop_when(MaxIterations::new(most)))
        }
    };
    beside(Worker::new(cluster.fleet.clone(), cluster.dir.path(), describe), async {
        cluster.fleet.submit(&night(), &9).await.unwrap();
        assert_eq!(cluster.outcome().await.iterations, 2);
    })
    .await;
}

#[tokio::test]
async fn a_job_that_is_refused_says_why_and_can_be_resumed_with_another_input() {
    let cluster = Cluster::start().await;
    let worker = cluster.worker(|job| match job.input::<bool>()? {
        true => Ok(until_done(ScriptedAgent::new([done()]), MemoryWorkspace::new())),
        false => Err("no such team".into()),
    });
    beside(worker, async {
        let fleet = &cluster.fleet;
        fleet.submit(&night(), &false).await.unwrap();
        let refused = fleet.wait(&night()).await.unwrap();
        assert_eq!((refused.is_unopened, refused.problem.as_deref()), (true, Some("no such team")));
        assert!(matches!(fleet.submit(&night(), &true).await, Err(FleetError::Exists(_))));
        let too_large = fleet.resume(&night(), &"x".repeat(2 << 20)).await;
        assert!(matches!(too_large, Err(FleetError::Refused(_))));

        fleet.resume(&night(), &true).await.unwrap();
        assert!(cluster.outcome().await.verified);
        assert_eq!(fleet.progress(&night()).await.unwrap().problem, None);
    })
    .await;
}

#[tokio::test]
async fn a_run_whose_turns_keep_failing_is_given_up_unless_a_server_is_down() {
    let cluster = Cluster::start().await;
    let (workspace, outages) = (MemoryWorkspace::new(), AtomicU32::new(0));
    let agent = ScriptedAgent::new([Turn::new().edit("work", ""), done()]);
    let worker = cluster.worker(move |job| match job.input::<String>()?.as_str() {
        "broken" if job.state().is_some() => Err("no such tool".into()),
        "broken" | "mended" => Ok(until_done(agent.clone(), workspace.clone())),
        "mistyped" => Err(Error::Unavailable("no such host".into()).into()),
        _ if outages.fetch_add(1, Ordering::Relaxed) < 5 => {
            Err(Error::Store(StoreError::backend("the database is down")).into())
        }
        _ => Ok(until_done(ScriptedAgent::new([done()]), MemoryWorkspace::new())),
    });
    beside(worker.turn(Duration::ZERO).patience(Duration::from_secs(4)), async {
        let fleet = &cluster.fleet;
        let names = ["broken", "mistyped", "unlucky"];
        let [broken, mistyped, unlucky] = names.map(|name| name.parse::<RunId>().unwrap());
        for run in [&broken, &mistyped, &unlucky] {
            fleet.submit(run, run).await.unwrap();
        }
        for (run, cause) in [(&broken, "no such tool"), (&mistyped, "no such host")] {
            let failed = fleet.wait(run).await.unwrap();
            let expected = format!("gave up after 5 turns with no progress: {cause}");
            assert_eq!((failed.has_failed, failed.problem), (true, Some(expected)));
        }
        fleet.resume(&broken, &"mended").await.unwrap();
        for run in [&broken, &unlucky] {
            let ended = fleet.wait(run).await.unwrap();
            assert!(!ended.has_failed && ended.state.unwrap().summary(false).verified);
        }
    })
    .await;
}

#[tokio::test]
async fn no_change_to_a_job_undoes_another() {
    let cluster = Cluster::start().await;
    let (fleet, run) = (&cluster.fleet, night());
    let jobs = [[0], [1], [2], [3]];
    let submits = futures::future::join_all(jobs.iter().map(|job| fleet.submit(&run, job)));
    assert_eq!(submits.await.iter().filter(|submit| submit.is_ok()).count(), 1);
    let agent = ScriptedAgent::new([Turn::new().say("<ask>Which colour?</ask>")]);
    let worker = cluster.worker_with(&agent);
    worker.run(async { drop(cluster.outcome().await) }).await.unwrap();

    let state = fleet.store().state(&run).await.unwrap();
    let answer = Message::answer(&state, "Ochre.").unwrap();
    let resume = |number: u32| {
        fleet.resume_changing(&run, move |job: Vec<u32>| Ok([job, vec![number]].concat()))
    };
    tokio::try_join!(fleet.send(&run, &answer), resume(7), resume(8), fleet.send(&run, &answer))
        .unwrap();
    let job: Vec<u32> = fleet.progress(&run).await.unwrap().input().unwrap();
    assert!(job.contains(&7) && job.contains(&8), "{job:?}");
}

#[tokio::test]
async fn a_long_lease_needs_few_heartbeats_and_does_not_delay_a_stop() {
    let cluster = Cluster::start().await;
    let agent = ScriptedAgent::new([Turn::new().hang()]);
    beside(cluster.worker_with(&agent), async {
        cluster.fleet.clone().lease(Duration::from_hours(1)).submit(&night(), &()).await.unwrap();
        cluster.until(|_| agent.calls() == 1).await;
        let workflow = cluster.workflow().describe(Default::default()).await.unwrap();
        assert_eq!(workflow.raw().pending_activities[0].last_heartbeat_time, None);
        cluster.fleet.stop(&night(), Stop::Now).await.unwrap();
        assert_eq!(cluster.outcome().await.reason, Reason::Requested);
    })
    .await;
}
