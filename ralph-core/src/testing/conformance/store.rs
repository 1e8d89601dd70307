use crate::prompt::Prompt;
use crate::run::{Entry, Message, Parent, Record, RunId, Session};
use crate::store::{Artifact, StateStore, StoreError};
use crate::testing::{History, MemoryWorkspace, MockGate, ScriptedAgent, Turn};
use crate::{Loop, Step};

/// Checks the contract of [`StateStore`].
///
/// Each call of `connect` must give a store on the same storage, as another process would get. The
/// storage must start empty.
///
/// Returns, and prints, the optional powers that it skipped because the store lacks them.
///
/// # Panics
///
/// At the first breach.
pub async fn store<S: StateStore + 'static>(connect: impl Fn() -> S) -> Vec<&'static str> {
    let (one, other) = (connect(), connect());
    assert!(
        one.runs().await.expect("listing an empty store").is_empty(),
        "the storage starts empty"
    );
    keeps_records_whole_and_in_order(&one, &other).await;
    has_one_writer(&one, &other).await;
    keeps_artifacts(&one, &other).await;
    discards_a_run(&one).await;
    let optional = [
        ("inbox", keeps_messages_in_order(&one, &other).await),
        ("liveness", tells_whether_a_run_is_live(&one, &other).await),
        ("scratch directory", keeps_a_scratch_directory(&one, &other).await),
        ("hiding lanes", lists_no_lanes(&one).await),
    ];
    carries_a_run_from_process_to_process(connect).await;
    let skipped: Vec<&str> =
        optional.iter().filter(|(_, has_it)| !has_it).map(|(name, _)| *name).collect();
    if !skipped.is_empty() {
        eprintln!("Not checked, since the store lacks it: {}", skipped.join(", "));
    }
    skipped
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

/// Returns whether the store has an inbox.
async fn keeps_messages_in_order(one: &dyn StateStore, other: &dyn StateStore) -> bool {
    let run = id("inbox");
    let mut journal = one.open(&run).await.expect("opening a new run");
    journal.append(&records()[0]).await.expect("appending");
    let texts = ["quotes \" ' lines \r\n nul \0 日本語", "again", "again"];
    let messages = texts.map(|text| Message::tell(text).expect("a valid message"));
    for message in &messages {
        match other.post(&run, message).await {
            Err(StoreError::NoInbox) => return false,
            posted => posted.expect("posting beside a writer"),
        }
    }
    assert_eq!(one.inbox(&run, 0).await.expect("reading"), messages, "an inbox keeps each message");
    assert_eq!(one.inbox(&run, 2).await.expect("reading"), messages[2..], "a reader can skip some");
    assert!(one.inbox(&run, 9).await.expect("reading").is_empty(), "there is nothing past the end");
    let unknown = other.post(&id("unknown"), &messages[0]).await;
    assert!(matches!(unknown, Err(StoreError::NotFound(_))), "an unknown run takes no message");
    true
}

/// Returns whether the store can tell.
async fn tells_whether_a_run_is_live(one: &dyn StateStore, other: &dyn StateStore) -> bool {
    let run = id("live");
    match other.is_live(&run).await {
        Err(StoreError::LivenessUnknown) => return false,
        is_live => {
            assert!(!is_live.expect("asking about an unknown run"), "an unknown run is not live")
        }
    }
    let mut journal = one.open(&run).await.expect("opening a new run");
    journal.append(&records()[0]).await.expect("appending");
    assert!(other.is_live(&run).await.expect("asking"), "a run with a writer is live");
    drop(journal);
    // A server learns a moment later that a connection has closed.
    let mut tries: u32 = 0;
    while other.is_live(&run).await.expect("asking") {
        tries += 1;
        assert!(tries < 500, "a run whose writer is gone is not live");
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    true
}

/// Returns whether the store names such a directory.
async fn keeps_a_scratch_directory(one: &dyn StateStore, other: &dyn StateStore) -> bool {
    let scratch = async |store: &dyn StateStore, run: &str| {
        store.open(&id(run)).await.expect("opening a run").scratch()
    };
    let Some(dir) = scratch(one, "scratch").await else { return false };
    assert_eq!(
        scratch(other, "scratch").await.as_ref(),
        Some(&dir),
        "a run finds its working files again"
    );
    assert_ne!(
        scratch(other, "other-scratch").await,
        Some(dir),
        "two runs never share working files"
    );
    true
}

/// Returns whether the store leaves lanes out of its list.
async fn lists_no_lanes(store: &dyn StateStore) -> bool {
    let (lane, lookalike) = (id("records").lane(1), id("named").lane(1));
    for (run, parent) in
        [(&lane, Some(Parent { run: id("records"), item: None })), (&lookalike, None)]
    {
        let opened = Entry::Opened(Box::new(Session { parent, ..Session::blank(run.clone()) }));
        let first = Record::new(0, records()[0].at(), std::time::Duration::ZERO, opened);
        store.open(run).await.expect("opening a new run").append(&first).await.expect("appending");
    }
    let runs = store.runs().await.expect("listing");
    assert!(runs.contains(&lookalike), "a run is listed although its name looks like a lane's");
    !runs.contains(&lane)
}

async fn whole(store: &dyn StateStore, artifact: &Artifact) -> Vec<u8> {
    artifact.reader(store).read_to_end().await.expect("reading an artifact")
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
