use std::time::Duration;

use ralph_core::prelude::*;
use ralph_forge::CheckState::{Failed, Passed, Pending, Undecided};
use ralph_forge::WithTask;
use ralph_forge::testing::Person::Maintainer;
use ralph_forge::testing::Stage;

use crate::scene::{FIX, LABEL, Scene, assert_has};

const MORE: &str = "echo more >> answer; git commit -qam More";

#[tokio::test]
async fn a_labelled_issue_becomes_a_pull_request_that_closes_it_from_the_forges_base() {
    let scene = Scene::new();
    scene.sh("echo mine > CLAUDE.md; git add -A; git commit -qm Unpushed; echo 7 > answer");
    scene.labelled_issue("It should be 42.").await;
    scene.will(&[FIX]);
    for _ in 0..2 {
        scene.watch().await;
    }
    let pull_request = scene.pull_request();
    assert!(pull_request.body.ends_with("\nCloses #1\n"), "{}", pull_request.body);
    assert_eq!(
        scene.sh("git -C ../origin log --format=%s ralph/issue-1"),
        "Give the answer\nStart"
    );
    assert_has(
        &scene.comment(1).await,
        &format!("**Verified:** {}\n\nCI has reported nothing", pull_request.url),
    );
}

#[tokio::test]
async fn failures_come_back_once_all_checks_have_ended_and_after_two_rounds_a_person_is_asked() {
    let scene = Scene::with_pull_request().await;
    let head = || scene.pull_request().head;
    scene.forge.report(&head(), "lint", Undecided, "").await;
    scene.watch().await;
    scene.forge.report(&head(), "test", Failed, "expected 43, s3cret-7c1d9e4b2a").await;
    scene.forge.report(&head(), "build", Pending, "").await;
    scene.watch().await;
    assert_eq!(scene.prompts().len(), 1);

    scene.forge.report(&head(), "build", Passed, "").await;
    scene.will(&[MORE, MORE]);
    scene.watch().await;
    assert!(scene.prompts()[1].contains("expected 43") && !scene.prompts()[1].contains("s3cret"));
    scene.forge.review(2, Maintainer, Some("Add a line.")).await;
    scene.watch().await;
    assert_has(&scene.prompts()[2], "In README.md:\nAdd a line.");

    scene.forge.comment(1, Maintainer, "This was before the question.").await;
    scene.forge.report(&head(), "test", Failed, "still wrong").await;
    for _ in 0..2 {
        scene.watch().await;
    }
    assert_has(&scene.comment(1).await, "A person is needed");
    scene.forge.comment(1, Maintainer, "Try the other way.").await;
    scene.forge.review(2, Maintainer, Some("And this.")).await;
    scene.will(&[MORE]);
    scene.watch().await;
    let last = scene.prompts().pop().unwrap();
    assert!(
        last.contains("Try the other way.")
            && last.contains("still wrong")
            && !last.contains("before the question")
    );
    assert_eq!(scene.sh("git -C ../origin rev-list --count main..ralph/issue-1"), "4");
    assert_has(&scene.pull_request().body, &head());
}

#[tokio::test]
async fn a_base_that_has_moved_into_conflict_is_merged_and_no_marker_is_pushed() {
    let scene = Scene::new();
    scene.labelled_issue("").await;
    scene.will(&["echo 42 > answer; echo ours > notes; git add -A; git commit -qm Work"]);
    scene.watch().await;
    scene.sh("echo 1 > answer; echo theirs > notes; echo true >> tests/old; git add -A; git commit -qm Theirs; git push -q origin main");
    let before = scene.pull_request().head;
    scene.will(&["grep -q '^<<<' answer && echo 43 > answer; git commit -qam Resolve", "true"]);
    scene.watch().await;
    assert_has(&scene.prompts()[2], "still marked in notes");
    assert_has(&scene.prompts()[1], "Resolve the conflicts in answer, notes");
    assert_has(&scene.comment(1).await, "still marked in notes");
    assert_eq!(scene.pull_request().head, before);

    scene.forge.comment(1, Maintainer, "Resolve notes too.").await;
    scene.will(&["echo both > notes; git commit -qam Resolve"]);
    scene.watch().await;
    assert!(!scene.pull_request().may_conflict);
    assert_eq!(scene.sh("cd ../origin; git merge-base --is-ancestor main ralph/issue-1; git show ralph/issue-1:answer"), "43");
}

#[tokio::test]
async fn the_run_pauses_when_somebody_else_pushes() {
    let scene = Scene::with_pull_request().await;
    let theirs = scene.forge.push_branch("ralph/issue-1").await;
    scene.forge.report(&theirs, "test", Failed, "").await;
    scene.watch().await;
    assert_has(&scene.comment(1).await, "Somebody else has pushed");
    assert_eq!((scene.prompts().len(), scene.pull_request().head), (1, theirs));
}

#[tokio::test]
async fn an_objection_is_shown_and_only_a_later_reply_accepts_it() {
    let scene = Scene::new();
    scene.sh("echo old | tee word > tests/fixture; echo 'test $(cat word) = $(cat tests/fixture)' >> tests/old
        git add -A; git commit -qm Word; git push -q origin main");
    let number = scene.forge.open_issue(Maintainer, "Change the word", "").await;
    scene.forge.set_label(number, LABEL, true).await;
    scene.forge.comment(number, Maintainer, "accept").await;
    scene.will(&["echo new | tee word > tests/fixture; git commit -qam Change"]);
    for _ in 0..2 {
        scene.watch().await;
    }
    assert_has(&scene.comment(number).await, "reply `accept`");
    assert!(scene.forge.pull_requests().is_empty());
    let calls = scene.prompts().len();
    scene.forge.comment(number, Maintainer, "Accept.\r\n").await;
    scene.watch().await;
    assert_has(&scene.pull_request().body, "granted");
    assert_eq!(scene.prompts().len(), calls);
}

#[tokio::test]
async fn taking_the_label_off_stops_the_run_and_a_new_label_resumes_it() {
    let scene = Scene::new();
    scene.labelled_issue("").await;
    scene.will(&["sleep 600", FIX]);
    let withdraw = async {
        while scene.prompts().is_empty() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        scene.forge.set_label(1, LABEL, false).await;
    };
    tokio::join!(scene.watcher().interval(Duration::from_millis(50)).once(), withdraw).0.unwrap();
    assert_has(&scene.comment(1).await, "**Stopped**");
    scene.forge.set_label(1, LABEL, true).await;
    scene.watch().await;
    assert_eq!(
        (scene.store().runs().await.unwrap().len(), scene.forge.pull_requests().len()),
        (1, 1)
    );
}

#[tokio::test]
async fn all_runs_together_keep_to_the_budget_and_go_on_when_it_is_raised() {
    let scene = Scene::new();
    for _ in 0..3 {
        scene.labelled_issue("").await;
    }
    scene.will(&["echo 1 >> answer; echo more"; 4]);
    for _ in 0..2 {
        scene.watcher().jobs(2).budget(Money::usd(4)).once().await.unwrap();
    }
    assert_eq!((scene.prompts().len(), scene.store().runs().await.unwrap().len()), (4, 2));
    assert_has(&scene.notices.lock().unwrap(), "budget of $4.00 is used up");
    scene.will(&[FIX; 3]);
    scene.watcher().budget(Money::usd(10)).once().await.unwrap();
    assert_eq!(scene.forge.pull_requests().len(), 3);
}

#[tokio::test]
async fn a_run_that_was_started_by_hand_counts_once_the_watcher_has_worked_on_it() {
    let scene = Scene::new();
    let task = scene.project().task(scene.labelled_issue("").await).await.unwrap();
    let by_hand = scene.builder(task.prompt(), task.git(scene.path("project"))).task(&task);
    drop(by_hand.start().await.unwrap());
    scene.labelled_issue("").await;
    scene.will(&[FIX]);
    scene.watcher().budget(Money::usd(1)).once().await.unwrap();
    assert_eq!((scene.prompts().len(), scene.store().runs().await.unwrap()), (1, vec![task.run]));
}

#[tokio::test]
async fn a_closed_pull_request_ends_it_until_the_issue_is_labelled_again() {
    let scene = Scene::with_pull_request().await;
    scene
        .store()
        .post(&"issue-1".parse().unwrap(), &Message::tell("More.").unwrap())
        .await
        .unwrap();
    scene.forge.close(2).await;
    scene.watch().await;
    assert_has(&scene.comment(1).await, "was closed");
    scene.forge.set_label(1, LABEL, true).await;
    scene.will(&[FIX]);
    scene.watch().await;
    assert_eq!(
        scene.sh("git -C ../origin branch --format='%(refname:short)'"),
        "main\nralph/issue-1\nralph/issue-1-2"
    );
}

#[tokio::test]
async fn a_watcher_that_has_lost_its_state_does_not_pay_for_an_issue_again() {
    let scene = Scene::new();
    scene.labelled_issue("").await;
    scene.will(&["echo '<ask>Which?</ask>'"]);
    scene.watch().await;
    scene.sh("chmod -R u+w ../state; rm -r ../state");
    scene.watch().await;
    assert_has(&scene.notices.lock().unwrap(), "its run is not here");
}

#[tokio::test]
async fn a_run_that_is_lost_does_not_count_as_free() {
    for work in ["echo '<ask>Which?</ask>'", FIX] {
        let scene = Scene::new();
        scene.labelled_issue("").await;
        scene.will(&[work, FIX]);
        scene.watch().await;
        scene.sh("chmod -R u+w ../state; rm -r ../state");
        scene.labelled_issue("").await;
        for (budget, calls) in [(25, 1), (30, 2)] {
            scene.watcher().budget(Money::usd(budget)).once().await.unwrap();
            assert_eq!(scene.prompts().len(), calls, "{work}");
        }
    }
}

#[tokio::test]
async fn after_any_lost_response_there_is_one_run_one_pull_request_and_one_comment() {
    for lost in 1..=Scene::with_pull_request().await.forge.requests() {
        let scene = Scene::new();
        scene.labelled_issue("").await;
        scene.will(&[FIX]);
        scene.forge.lose_response(lost);
        let _ = scene.watcher().once().await;
        scene.watch().await;
        assert_has(&scene.comment(1).await, &scene.pull_request().url);
        assert_eq!(scene.prompts().len(), 1, "request {lost}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_watcher_stops_after_five_failed_reads_and_an_idle_one_reads_once_a_minute() {
    let scene = Scene::new();
    assert!(tokio::time::timeout(Duration::from_secs(3599), scene.watcher().run()).await.is_err());
    assert_eq!(scene.forge.requests(), 61);
    let (forge, first) = (scene.forge.clone(), scene.forge.requests() + 2);
    forge.lose_response(first);
    let failing = scene.watcher().on_notice(move |_| forge.lose_response(forge.requests() + 1));
    assert_has(&failing.run().await.unwrap_err().to_string(), "lost");
    assert_eq!(scene.forge.requests(), first + 4);
}

#[tokio::test]
async fn a_journal_that_cannot_be_read_does_not_count_as_free() {
    let scene = Scene::new();
    let damaged = scene.store().dir().join("damaged");
    std::fs::create_dir_all(&damaged).unwrap();
    std::fs::write(damaged.join("journal.jsonl"), "no record\nnor this\n").unwrap();
    scene.labelled_issue("").await;
    scene.will(&[FIX]);
    for (budget, calls) in [(25, 0), (30, 1)] {
        scene.watcher().budget(Money::usd(budget)).once().await.unwrap();
        assert_eq!(scene.prompts().len(), calls);
    }
}
