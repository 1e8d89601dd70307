use std::sync::{Arc, Mutex};
use std::time::Duration;

use ralph_core::LoopBuilder;
use ralph_core::agent::{self, AgentError, AgentEvent, AgentRequest, Reply};
use ralph_core::prelude::*;
use ralph_core::run::{Cost, RunId, Tokens, Usage};
use ralph_core::store::MemoryStore;
use ralph_core::testing::MemoryWorkspace;
use ralph_parallel::Parallel;
use tokio::time::Instant;

pub const PLAN: &str = "PLAN.md";

/// What a test's agent is given.
pub struct Call {
    pub request: AgentRequest,
    /// Empty outside a lane for an item.
    pub item: String,
}

impl Call {
    pub async fn read(&self, path: &str) -> String {
        self.request.read(path).await.unwrap().unwrap_or_default()
    }

    pub async fn write(&self, path: &str, content: &str) {
        self.request.write(path, content).await.unwrap();
    }

    pub async fn append(&self, path: &str, line: &str) {
        self.write(path, &format!("{}{line}\n", self.read(path).await)).await;
    }

    pub async fn mark(&self, item: &str, mark: char) {
        let plan = self.read(PLAN).await;
        self.write(PLAN, &plan.replace(&format!("[ ] {item}\n"), &format!("[{mark}] {item}\n")))
            .await;
    }

    /// Takes ten minutes over a file of the item's name, and ticks the item.
    pub async fn finish(&self) -> Result<Reply, AgentError> {
        minutes(10).await;
        self.write(&self.item, "done").await;
        self.mark(&self.item, 'x').await;
        Ok(Reply::new("Done."))
    }

    pub fn spend(&self, dollars: u32) {
        let usage = Usage::new(Tokens::new(dollars.into(), 0), Cost::Exact(Money::usd(dollars)));
        self.request.emit(AgentEvent::Usage(usage));
    }

    pub fn lane(&self) -> u32 {
        self.request.state().id().lane_number().unwrap_or(0)
    }
}

pub async fn minutes(count: u64) {
    tokio::time::sleep(Duration::from_mins(count)).await;
}

#[derive(Clone)]
pub struct Rig {
    pub files: MemoryWorkspace,
    pub store: MemoryStore,
    pub id: RunId,
    started: Instant,
    /// Each call's item, the minute in which it began, and its prompt.
    calls: Arc<Mutex<Vec<(String, u64, String)>>>,
}

impl Rig {
    pub fn new(plan: &str) -> Self {
        Self {
            files: MemoryWorkspace::new().with_file(PLAN, plan),
            store: MemoryStore::new(),
            id: "night".parse().unwrap(),
            started: Instant::now(),
            calls: Arc::default(),
        }
    }

    /// A plan with one item for each letter.
    pub fn with_items(letters: &str) -> Self {
        Self::new(&letters.chars().map(|letter| format!("- [ ] {letter}\n")).collect::<String>())
    }

    pub fn agent<F, Fut>(&self, work: F) -> impl Agent + use<F, Fut>
    where
        F: Fn(Call) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Reply, AgentError>> + Send,
    {
        let rig = self.clone();
        agent::from_fn(move |request| {
            let item = request
                .item()
                .filter(|_| request.state().parent().is_some())
                .unwrap_or_default()
                .to_owned();
            rig.calls.lock().unwrap().push((
                item.clone(),
                rig.minute(),
                request.prompt().to_owned(),
            ));
            work(Call { request, item })
        })
    }

    pub fn builder(&self, agent: impl Agent + 'static) -> LoopBuilder {
        let builder = Loop::builder(agent, Prompt::text("Do the next item."), self.files.clone());
        builder.store(self.store.clone()).id(self.id.clone()).standard_guards()
    }

    pub fn lanes<'a>(
        &self,
        lanes: u32,
        describe: impl Fn() -> LoopBuilder + Send + Sync + 'a,
    ) -> Parallel<'a> {
        Parallel::items(Plan::file(PLAN), lanes, move || Ok(describe()))
    }

    pub async fn resume(&self, parallel: Parallel<'_>) -> Outcome {
        parallel.resume(&self.id).await.unwrap().run().await.unwrap()
    }

    pub fn minute(&self) -> u64 {
        self.started.elapsed().as_secs() / 60
    }

    /// Such as `a@0 b@0 c@10`.
    pub fn calls(&self) -> String {
        let mut calls = self.calls.lock().unwrap().clone();
        calls.sort_by_key(|(item, minute, _)| (*minute, item.clone()));
        calls
            .iter()
            .map(|(item, minute, _)| format!("{item}@{minute}"))
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn last_prompt(&self, item: &str) -> String {
        self.calls.lock().unwrap().iter().rfind(|call| call.0 == item).unwrap().2.clone()
    }

    pub fn file(&self, path: &str) -> String {
        self.files.file(path).unwrap_or_default()
    }

    pub async fn state(&self) -> RunState {
        self.store.state(&self.id).await.unwrap()
    }
}

pub async fn finish(parallel: Parallel<'_>) -> Outcome {
    parallel.start().await.unwrap().run().await.unwrap()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
