//! The prelude alone is enough to write each of the four traits.

use std::sync::{Arc, Mutex};

use ralph_core::prelude::*;

struct Writer;

#[async_trait]
impl Agent for Writer {
    async fn preflight(&self, _: &Preflight) -> Result<AgentInfo, AgentError> {
        Ok(AgentInfo::new())
    }
    async fn run(&self, request: AgentRequest) -> Result<Reply, AgentError> {
        request.emit(AgentEvent::Usage(Usage::new(Tokens::new(1, 1), Cost::Exact(Money::usd(1)))));
        request.write("count", &request.iteration().to_string()).await?;
        Ok(Reply::new("Counted."))
    }
}

struct CountsToNine;

#[async_trait]
impl Gate for CountsToNine {
    fn name(&self) -> &str {
        "counts to nine"
    }
    fn role(&self) -> Role {
        Role::Check
    }
    async fn judge(&self, tree: Inspection) -> Result<Verdict, BoxError> {
        Ok(Verdict::pass_if(tree.read("count").await?.as_deref() == Some("9"), "not yet"))
    }
}

struct Impatient;

impl StopPolicy for Impatient {
    fn name(&self) -> &str {
        "impatient"
    }
    fn decide(&self, run: &RunState) -> Decision {
        if run.iterations() < 2 { Decision::Continue } else { Decision::stop("two is enough") }
    }
}

#[derive(Clone, Default)]
struct OneRun(Arc<Mutex<Vec<Record>>>);

#[async_trait]
impl StateStore for OneRun {
    async fn open(&self, _: &RunId) -> Result<Box<dyn Journal>, StoreError> {
        Ok(Box::new(self.clone()))
    }
    async fn load(&self, _: &RunId) -> Result<Vec<Record>, StoreError> {
        Ok(self.0.lock().unwrap().clone())
    }
    async fn runs(&self) -> Result<Vec<RunId>, StoreError> {
        Ok(Vec::new())
    }
    async fn read(&self, _: &Artifact, _: u64) -> Result<Vec<u8>, StoreError> {
        Ok(Vec::new())
    }
}

#[async_trait]
impl Journal for OneRun {
    async fn append(&mut self, record: &Record) -> Result<(), StoreError> {
        self.0.lock().unwrap().push(record.clone());
        Ok(())
    }
    async fn write(&mut self, _: &Artifact, _: &[u8]) -> Result<(), StoreError> {
        Ok(())
    }
    async fn discard(&mut self) -> Result<(), StoreError> {
        Ok(())
    }
}

#[tokio::test]
async fn a_loop_runs_on_four_parts_that_need_no_other_import() {
    let (dir, store) = (tempfile::tempdir().unwrap(), OneRun::default());
    let builder: LoopBuilder = Loop::builder(Writer, Prompt::text("Count."), dir.path());
    let run =
        builder.gate(CountsToNine).stop_when(Impatient).store(store.clone()).start().await.unwrap();
    let (id, outcome) = (run.id().clone(), run.run().await.unwrap());
    assert_eq!((outcome.reason, outcome.usage.cost), (Reason::Policy, Cost::Exact(Money::usd(2))));
    assert_eq!(store.state(&id).await.unwrap().outcome(), Some(&outcome));
}
