use crate::prompt::Prompt;
use crate::run::{Message, Record, RunId};
use crate::store::{Artifact, StateStore, StoreError};
use crate::testing::{History, MemoryWorkspace, MockGate, ScriptedAgent, Turn};
use crate::{Loop, Step};

/// Checks the contract of [`StateStore`].
///
/// Each call of `connect` must give a store on the same storage, as another process would get. The
/// storage must start empty.
///
/// # Panics
///
/// At the first breach.
pub async fn store<S: StateStore + 'static>(connect: impl Fn() -> S) {
    let (one, other) = (connect(), connect());
    assert!(
        one.runs().await.expect("listing an empty store").is_empty(),
        "the storage starts empty"
    );
    keeps_records_whole_and_in_order(&one, &other).await;
    has_one_writer(&one, &other).await;
    keeps_artifacts(&one, &other).await;
    discards_a_run(&one).await;
    keeps_messages_in_order_or_has_no_inbox(&one, &other).await;
    carries_a_run_from_process_to_process(connect).await;
}

fn id(name: &str) -> RunId {
    name.parse().expect("a valid name")
}

fn records() -> Vec<Record> {
    let awkward = format!("quotes \" ' lines \r\n nul \0 日本語 🦀 {}", "long ".repeat(50_000));
    History::new()
        .turn(Turn::new().say(awkward).spend(0.25))
        .turns(5, Turn::new().edit("a", "b"))
        .records()
}

async fn keeps_records_whole_and_in_order(one: &dyn StateStore, other: &dyn StateStore) {
    let (run, records) = (id("records"), records());
    assert!(
        one.load(&run).await.expect("loading an unknown run").is_empty(),
        "an unknown run has no records"
    );
    assert!(
        matches!(one.state(&run).await, Err(StoreError::NotFound(_))),
        "an unknown run has no state"
    );
    let mut journal = one.open(&run).await.expect("opening a new run");
    assert!(
        other.runs().await.expect("listing").is_empty(),
        "a run is listed only once it has a record"
    );
    for (count, record) in records.iter().enumerate() {
        journal.append(record).await.expect("appending the next record");
        let loaded = other.load(&run).await.expect("loading beside a writer");
        assert!(loaded == records[..=count], "a reader sees each record as soon as it is appended");
    }
    assert_eq!(other.runs().await.expect("listing"), [run]);
    assert!(other.load(&id("record")).await.expect("loading").is_empty(), "runs are kept apart");
}

async fn has_one_writer(one: &dyn StateStore, other: &dyn StateStore) {
    let (run, records) = (id("writers"), records());
    let mut first = one.open(&run).await.expect("opening a new run");
    first.append(&records[0]).await.expect("appending");
    assert!(
        matches!(other.open(&run).await, Err(StoreError::Locked(_))),
        "a second writer is refused"
    );
    drop(other.open(&id("beside")).await.expect("another run can be written meanwhile"));
    for stale in [&records[0], &records[2]] {
        assert!(
            matches!(first.append(stale).await, Err(StoreError::Stale(_))),
            "a record out of turn is refused"
        );
    }
    drop(first);
    let mut second = other.open(&run).await.expect("a dropped writer blocks nobody");
    assert!(
        matches!(second.append(&records[0]).await, Err(StoreError::Stale(_))),
        "a writer that is behind is refused"
    );
    second.append(&records[1]).await.expect("the next writer goes on where the last stopped");
    assert!(
        one.load(&run).await.expect("loading") == records[..2],
        "a refused record leaves no trace"
    );
}

async fn keeps_messages_in_order_or_has_no_inbox(one: &dyn StateStore, other: &dyn StateStore) {
    let run = id("inbox");
    let mut journal = one.open(&run).await.expect("opening a new run");
    journal.append(&records()[0]).await.expect("appending");
    let texts = ["quotes \" ' lines \r\n nul \0 日本語", "again", "again"];
    let messages = texts.map(|text| Message::tell(text).expect("a valid message"));
    for message in &messages {
        match other.post(&run, message).await {
            Err(StoreError::NoInbox) => return,
            posted => posted.expect("posting beside a writer"),
        }
    }
    assert_eq!(one.inbox(&run, 0).await.expect("reading"), messages, "an inbox keeps each message");
    assert_eq!(one.inbox(&run, 2).await.expect("reading"), messages[2..], "a reader can skip some");
    assert!(one.inbox(&run, 9).await.expect("reading").is_empty(), "there is nothing past the end");
    let unknown = other.post(&id("unknown"), &messages[0]).await;
    assert!(matches!(unknown, Err(StoreError::NotFound(_))), "an unknown run takes no message");
}

async fn whole(store: &dyn StateStore, artifact: &Artifact) -> Vec<u8> {
    let mut bytes = Vec::new();
    loop {
        let more = store.read(artifact, bytes.len() as u64).await.expect("reading an artifact");
        if more.is_empty() {
            return bytes;
        }
        bytes.extend(more);
    }
}

async fn keeps_artifacts(one: &dyn StateStore, other: &dyn StateStore) {
    let run = id("artifacts");
    let [log, earlier] = [2, 1].map(|attempt| Artifact::new(&run, attempt, Artifact::TRANSCRIPT));
    let bytes: Vec<u8> = (0..3_000_000u32).map(|n| (n % 251) as u8).collect();
    let mut journal = one.open(&run).await.expect("opening a new run");
    journal.write(&earlier, b"earlier").await.expect("writing an artifact");
    for chunk in bytes.chunks(100_000) {
        journal.write(&log, chunk).await.expect("adding to an artifact");
    }
    assert!(whole(other, &log).await == bytes, "an artifact is its writes in order, byte for byte");
    assert!(
        other.read(&log, 150_001).await.expect("reading").starts_with(&bytes[150_001..150_002]),
        "any offset can be read"
    );
    assert!(
        whole(other, &Artifact::new(&run, 2, "absent")).await.is_empty(),
        "an unknown artifact is empty"
    );
}

async fn discards_a_run(store: &dyn StateStore) {
    let run = id("discarded");
    let mut journal = store.open(&run).await.expect("opening a new run");
    journal.append(&records()[0]).await.expect("appending");
    journal.discard().await.expect("discarding");
    drop(journal);
    assert!(!store.runs().await.expect("listing").contains(&run), "a discarded run is not listed");
    assert!(store.load(&run).await.expect("loading").is_empty(), "a discarded run has no records");
}

async fn carries_a_run_from_process_to_process<S: StateStore + 'static>(connect: impl Fn() -> S) {
    let (run, workspace) = (id("stepped"), MemoryWorkspace::new());
    let agent =
        ScriptedAgent::by_iteration(|n| Turn::new().edit(format!("{n}.txt"), "").spend(0.1));
    for iteration in 1..=3 {
        let builder = Loop::builder(agent.clone(), Prompt::text("Go."), workspace.clone());
        let mut opened = builder
            .gate(MockGate::needs_file("3.txt"))
            .store(connect())
            .open(&run)
            .await
            .expect("opening the loop");
        let step = opened.step().await.expect("a step");
        assert_eq!(
            matches!(step, Step::Finished(_)),
            iteration == 3,
            "the run ends in its third step"
        );
        assert!(
            connect().state(&run).await.expect("folding").attempts() == opened.state().attempts(),
            "the store has what the loop has"
        );
    }
    assert_eq!(
        connect().runs().await.expect("listing").last(),
        Some(&run),
        "the newest run is listed last"
    );
}
