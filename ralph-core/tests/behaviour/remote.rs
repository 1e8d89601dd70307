//! A run on a remote repository goes on from any machine. Here a machine is a directory.

use std::path::PathBuf;
use std::time::Duration;

use ralph_core::prelude::*;
use ralph_core::process::Environment;
use ralph_core::run::Status;
use ralph_core::store::MemoryStore;
use ralph_core::testing::{ScriptedAgent, Turn, conformance};
use ralph_core::workspace::Remote;
use ralph_core::{Error, Handle, Hook, LoopBuilder, Step};

use crate::support::*;

/// A bare repository, and the store that all machines share.
struct Origin {
    project: Project,
    bare: PathBuf,
    store: MemoryStore,
}

impl Origin {
    fn new(setup: &str) -> Self {
        let project = Project::git(setup);
        project.sh("git clone -q --bare . ../origin.git");
        Self { bare: project.path("origin.git"), project, store: MemoryStore::new() }
    }

    fn git(&self, machine: &str) -> Git {
        let mut vars = self.project.vars();
        vars.push(("PUSH_LOGIN".into(), "for git alone".into()));
        let remote = Remote::new(self.bare.to_string_lossy())
            .environment(Environment::from_vars(vars))
            .patience(Duration::ZERO);
        Git::remote(remote, self.project.path(machine))
    }

    /// A loop that is finished when there is a file named `done`.
    fn with(&self, git: Git, agent: &ScriptedAgent) -> LoopBuilder {
        self.project
            .on(git, agent.clone())
            .gate(CommandGate::shell("touch output; test -e done"))
            .standard_guards()
            .store(self.store.clone())
    }

    fn on(&self, machine: &str, agent: &ScriptedAgent) -> LoopBuilder {
        self.with(self.git(machine), agent)
    }

    fn sh(&self, script: &str) -> String {
        self.project.sh_in(&self.bare, script)
    }

    fn delivered(&self) -> String {
        self.sh("git ls-tree -r --name-only ralph/night").replace('\n', " ")
    }

    fn refs(&self) -> String {
        self.sh("git for-each-ref --format='%(refname)'").replace('\n', " ")
    }

    async fn state(&self) -> RunState {
        self.store.state(&run()).await.unwrap()
    }
}

async fn step(builder: LoopBuilder) -> Result<Step, Error> {
    builder.open(&run()).await?.step().await
}

async fn go_on(builder: LoopBuilder) {
    assert_eq!(step(builder).await.unwrap(), Step::Continue);
}

async fn to_the_end(builder: LoopBuilder) -> Outcome {
    builder.open(&run()).await.unwrap().run().await.unwrap()
}

#[tokio::test]
async fn a_remote_workspace_conforms() {
    let origin = Origin::new("");
    assert_eq!(conformance::workspace(|| origin.git("one")).await, ["lanes", "merge"]);
}

#[tokio::test]
async fn each_step_can_be_made_on_an_empty_disk() {
    let origin = Origin::new("mkdir specs; echo strict > specs/a");
    let agent =
        shell(&["touch one; git tag mine", "echo lax > specs/a", "touch two", "touch done"]);
    let main = origin.sh("git rev-parse main");
    for machine in ["a", "b", "c"] {
        go_on(origin.on(machine, &agent)).await;
        std::fs::remove_dir_all(origin.project.path(machine)).unwrap();
    }
    assert_eq!(origin.sh("git show refs/ralph/night/rejected-2:specs/a"), "lax");
    let outcome = to_the_end(origin.on("d", &agent)).await;

    assert!(outcome.verified, "{outcome}");
    assert_eq!(outcome.commit.unwrap(), origin.sh("git rev-parse ralph/night"));
    // The gate's `output` is not taken for work on any machine.
    assert_eq!(origin.delivered(), "PROMPT.md done one specs/a two");
    assert_eq!(origin.sh("git show ralph/night:specs/a"), "strict");
    assert_eq!(origin.refs(), "refs/heads/main refs/heads/ralph/night");
    assert_eq!(origin.sh("git fsck --no-dangling >&2; git rev-parse main"), main);
}

#[tokio::test]
async fn a_machine_that_has_had_the_run_catches_up_without_another_setup() {
    let origin = Origin::new("touch old");
    let agent = shell(&["touch one", "touch two", "rm old", "test ! -e old && touch three"]);
    let setups = origin.project.path("setups");
    for machine in ["a", "a", "b", "a"] {
        let setup = format!("echo {machine} >> '{}'", setups.display());
        go_on(origin.with(origin.git(machine).setup(setup), &agent)).await;
    }
    assert_eq!(std::fs::read_to_string(setups).unwrap(), "a\nb\n");
    assert_eq!(origin.delivered(), "PROMPT.md one three two");
}

#[tokio::test]
async fn a_machine_that_has_been_replaced_can_push_nothing() {
    let origin = Origin::new("");
    let stale_agent = shell(&["touch one", "touch stale"]);
    let mut stale = origin.on("a", &stale_agent).outlives_process().start().await.unwrap();
    assert_eq!(stale.step().await.unwrap(), Step::Continue);
    // With a copy of the journal for the second machine, only git stands in the way of the first.
    let copy = MemoryStore::new();
    let mut journal = copy.open(&run()).await.unwrap();
    for record in origin.store.load(&run()).await.unwrap() {
        journal.append(&record).await.unwrap();
    }
    drop(journal);
    let second = origin.on("b", &shell(&["touch done"])).store(copy).open(&run()).await.unwrap();

    let refs = origin.sh("git for-each-ref");
    let error = stale.step().await.unwrap_err();
    assert!(error.is_transient(), "{error}");
    assert_has(&error.to_string(), "someone else has changed");
    assert_eq!(origin.sh("git for-each-ref"), refs);
    assert!(second.run().await.unwrap().verified);
    assert_eq!(origin.delivered(), "PROMPT.md done one");
}

#[tokio::test]
async fn work_is_not_judged_until_the_remote_has_it() {
    let origin = Origin::new("");
    let (bare, away) = (origin.bare.display(), origin.project.path("away"));
    let agent = shell(&[&format!("touch done; mv '{bare}' '{}'", away.display())]);
    let error = step(origin.on("a", &agent).outlives_process()).await.unwrap_err();
    assert!(matches!(error, Error::Unavailable(_)), "{error:?}");
    let state = origin.state().await;
    assert!(state.attempts().is_empty() && state.outcome().is_none());

    std::fs::rename(away, &origin.bare).unwrap();
    assert!(to_the_end(origin.on("a", &agent)).await.verified);
    assert_eq!((agent.calls(), origin.delivered()), (1, "PROMPT.md done".into()));
}

#[tokio::test]
async fn work_that_could_not_be_pushed_is_saved_when_the_run_comes_back() {
    let origin = Origin::new("");
    let (bare, away) = (origin.bare.display(), origin.project.path("away"));
    let cut_off = format!("touch paid-for; mv '{bare}' '{}'", away.display());
    let agent = shell(&[&cut_off, "touch one", "touch two", "touch done"]);
    step(origin.on("a", &agent).outlives_process()).await.unwrap_err();
    std::fs::rename(away, &origin.bare).unwrap();
    for machine in ["b", "b", "a"] {
        go_on(origin.on(machine, &agent)).await;
    }

    let saved = origin.sh("git for-each-ref --format='%(refname)' 'refs/ralph/night/unpushed-*'");
    assert_eq!(origin.sh(&format!("git diff --name-only main {saved}")), "paid-for");
    assert!(to_the_end(origin.on("b", &agent)).await.verified);
    assert_eq!(origin.delivered(), "PROMPT.md done one two");
}

#[tokio::test]
async fn a_signal_hands_the_unjudged_work_to_the_next_machine() {
    let origin = Origin::new("");
    let ready = origin.project.path("ready");
    let work = format!("touch done '{}'", ready.display());
    let agent = ScriptedAgent::new([Turn::new().spend(2).shell(work).hang()]);
    let handle = Handle::new();
    let signal = async {
        eventually("the agent has worked", || ready.exists()).await;
        handle.for_signals().cancel();
    };
    let builder = origin.on("a", &agent).handle(handle.clone()).outlives_process();
    let (cut_off, ()) = tokio::join!(step(builder), signal);
    assert!(matches!(cut_off, Err(Error::Cancelled)), "{cut_off:?}");
    assert!(origin.state().await.outcome().is_none());

    assert!(to_the_end(origin.on("b", &agent)).await.verified);
    assert_eq!((agent.calls(), origin.delivered()), (1, "PROMPT.md done".into()));
    assert_eq!(origin.state().await.summary(false).cost_usd, Some(2.0));
}

#[tokio::test]
async fn a_rollback_is_finished_by_another_machine() {
    let origin = Origin::new("mkdir specs; echo strict > specs/a");
    // The remote goes away just as the rejected work is to be saved.
    origin.sh("mkdir -p hooks; printf '#!/bin/sh\n! grep -q rejected || kill -9 $PPID\n' > hooks/pre-receive
        chmod +x hooks/pre-receive");
    let agent = shell(&["echo lax > specs/a", "touch done"]);
    let error = step(origin.on("a", &agent).outlives_process()).await.unwrap_err();
    assert!(error.is_transient(), "{error}");

    origin.sh("rm hooks/pre-receive");
    go_on(origin.on("b", &agent)).await;
    assert_eq!(origin.sh("git show refs/ralph/night/rejected-1:specs/a"), "lax");
    assert!(to_the_end(origin.on("b", &agent)).await.verified);
    assert_eq!(origin.sh("git show ralph/night:specs/a"), "strict");
}

#[tokio::test]
async fn commits_that_the_owner_pushes_between_steps_are_taken_in() {
    let origin = Origin::new("");
    let agent = shell(&["touch one", "test -e mine && touch done"]);
    go_on(origin.on("a", &agent)).await;
    origin.project.sh("git pull -q ../origin.git ralph/night; touch mine; git add mine
        git commit -qm mine; git push -q ../origin.git HEAD:ralph/night");
    assert!(to_the_end(origin.on("b", &agent)).await.verified);
    assert_eq!(origin.delivered(), "PROMPT.md done mine one");
}

#[tokio::test]
async fn a_run_goes_on_from_its_branch_when_its_snapshots_have_been_deleted() {
    let origin = Origin::new("");
    let agent = shell(&["touch one", "touch done"]);
    go_on(origin.on("a", &agent)).await;
    origin.sh("git for-each-ref --format='delete %(refname)' refs/ralph | git update-ref --stdin");
    assert!(to_the_end(origin.on("b", &agent)).await.verified);
    assert_eq!(origin.delivered(), "PROMPT.md done one");
}

#[tokio::test]
async fn the_agent_cannot_push_to_origin_and_lacks_the_variables_for_it() {
    let origin = Origin::new("");
    let agent = shell(&["git push -q origin HEAD:refs/heads/mine; echo ${PUSH_LOGIN-no} > done"]);
    assert!(to_the_end(origin.on("a", &agent)).await.verified);
    assert_eq!(origin.sh("git show ralph/night:done; git branch --list mine"), "no");
}

#[tokio::test]
async fn a_commit_in_a_submodule_is_rejected_since_nobody_could_fetch_it() {
    let origin = Origin::new(
        "git config --global protocol.file.allow always
         git init -q ../lib; git -C ../lib commit -q --allow-empty -m lib
         git submodule -q add \"$PWD/../lib\" lib",
    );
    let commit = "git -C lib -c user.name=a -c user.email=a commit -q --allow-empty -m more";
    let agent = shell(&[&format!("{commit}; touch one"), "touch done"]);
    go_on(origin.on("a", &agent)).await;
    assert!(to_the_end(origin.on("b", &agent)).await.verified);
    assert_has(&agent.prompts()[1], "submodule lib cannot be delivered");
    assert_eq!(origin.sh("git diff --name-only main ralph/night"), "done");
}

#[tokio::test]
async fn a_start_that_cannot_work_is_refused_and_leaves_nothing() {
    let origin = Origin::new("");
    let (agent, refs) = (shell(&["touch done"]), origin.sh("git for-each-ref"));
    let missing = Remote::new(origin.project.path("missing.git").to_string_lossy());
    let missing = Git::remote(missing, origin.project.path("a"));
    assert_has(&refusal(origin.with(missing, &agent)).await, "Check the URL");
    let unknown_start = origin.git("b").start_at("no-such-branch");
    assert_has(&refusal(origin.with(unknown_start, &agent)).await, "no-such-branch");
    assert_has(&refusal(origin.with(origin.git("c").branch("main"), &agent)).await, "main");

    assert_eq!(origin.store.runs().await.unwrap(), []);
    assert_eq!((agent.calls(), origin.sh("git for-each-ref")), (0, refs));
}

#[tokio::test]
async fn a_remote_that_rejects_the_push_says_why_before_anything_is_spent() {
    let origin = Origin::new("");
    origin.sh(
        "mkdir -p hooks; printf '#!/bin/sh\necho sign your commits; exit 1\n' > hooks/pre-receive
        chmod +x hooks/pre-receive",
    );
    let agent = shell(&["touch done"]);
    let error = step(origin.on("a", &agent).outlives_process()).await.unwrap_err();
    assert!(!error.is_transient());
    assert_has(&error.to_string(), "sign your commits");
    assert_eq!(agent.calls(), 0);
}

#[tokio::test]
async fn work_with_a_secret_is_never_pushed() {
    let origin = Origin::new("");
    let agent =
        shell(&[&format!("echo {} > key; git add -A; git commit -qm Key", token()), "touch done"]);
    assert!(finish(origin.on("first", &agent)).await.verified);
    assert!(origin.state().await.attempts()[0].judgement.rejected);
    assert!(!origin.sh("git cat-file --batch-all-objects --batch").contains(&token()));
}

#[tokio::test]
async fn a_rejection_in_any_words_fails_the_run_at_once() {
    // No hook is involved in either, so git does not say "declined".
    for (setting, words) in [
        ("receive.hideRefs refs/ralph/night/rejected-1", "hidden ref"),
        ("receive.maxInputSize 1", "exceeds"),
    ] {
        let origin = Origin::new("mkdir specs; echo strict > specs/a");
        let agent = shell(&["echo lax > specs/a"]);
        let mut run = origin.on("a", &agent).outlives_process().start().await.unwrap();
        origin.sh(&format!("git config {setting}"));
        assert_has(&run.step().await.unwrap_err().to_string(), "rejected the push");
        let summary = origin.state().await.summary(false);
        assert_eq!(summary.outcome, Status::Failed);
        assert_has(&summary.detail, words);
    }
}

#[tokio::test]
async fn a_ref_that_is_locked_on_the_remote_is_no_rejection() {
    let origin = Origin::new("");
    let agent = shell(&["touch done"]);
    let mut first = origin.on("a", &agent).outlives_process().start().await.unwrap();
    origin.sh("touch refs/ralph/night/state.lock");
    let error = first.step().await.unwrap_err();
    assert!(error.is_transient(), "{error}");
    assert_has(&error.to_string(), "state.lock");
    drop(first);
    origin.sh("rm refs/ralph/night/state.lock");
    assert!(to_the_end(origin.on("a", &agent)).await.verified);
}

#[tokio::test]
async fn a_host_without_atomic_pushes_is_refused_at_the_start() {
    let origin = Origin::new("");
    origin.sh("git config receive.advertiseAtomic false");
    let agent = shell(&["touch done"]);
    assert_has(&refusal(origin.on("a", &agent)).await, "does not support atomic pushes");
    assert_eq!((agent.calls(), origin.refs()), (0, "refs/heads/main".into()));
}

#[tokio::test]
async fn a_completed_run_leaves_no_undone_work_and_can_go_on_elsewhere() {
    // No commit holds notes that git ignores, so one snapshot has to stay for them.
    for (ignored, left) in [("nothing", ""), ("NOTES.md", " refs/ralph/night/state")] {
        let origin = Origin::new(&format!(
            "mkdir specs; echo strict > specs/a; echo {ignored} > .gitignore"
        ));
        let agent = shell(&[
            "touch undone; echo lax > specs/a",
            "touch done; echo learned > NOTES.md",
            "grep learned NOTES.md > more",
        ]);
        let on = |machine: &str| origin.on(machine, &agent).notes("NOTES.md");
        let hook = Hook::shell("touch hooked; git add hooked; git commit -qm Hooked");
        assert!(finish(on("a").on_stop(hook)).await.is_completed());
        let expected = format!("refs/heads/main refs/heads/ralph/night{left}");
        assert_eq!(origin.refs(), expected);
        assert!(!origin.sh("git log --all -m --name-only").contains("undone"));

        origin.store.post(&run(), &Message::tell("Add more.").unwrap()).await.unwrap();
        let outcome = on("b").resume(&run()).await.unwrap().run().await.unwrap();
        assert!(outcome.verified, "{outcome}");
        assert_eq!(origin.sh("git show ralph/night:hooked ralph/night:more"), "learned");
        assert_eq!(origin.refs(), expected);
    }
}
