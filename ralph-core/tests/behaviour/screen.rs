//! No secret and no large file leaves a run.

use proptest::prelude::*;
use ralph_core::prelude::*;
use ralph_core::process::Environment;
use ralph_core::run::Message;
use ralph_core::testing::{ScriptedAgent, Turn};
use ralph_core::text::Screen;

use crate::support::*;

const COMMIT: &str = "git add -A; git commit -qm Work";

fn until_done(builder: LoopBuilder, project: &Project) -> LoopBuilder {
    builder.gate(CommandGate::shell("test -e done")).store(project.store())
}

async fn state(project: &Project) -> RunState {
    project.store().state(&run()).await.unwrap()
}

#[tokio::test]
async fn work_with_a_secret_is_rejected_reaches_no_ref_and_can_be_recovered() {
    let add =
        format!("printf 'one\\nkey = {}\\n' > settings.py; echo learned > progress.txt", token());
    let only_in_history = format!("{add}; {COMMIT}; echo clean > settings.py; {COMMIT}");
    for work in [add.clone(), format!("{add}; {COMMIT}"), only_in_history] {
        for kind in ["private", "linked", "in place"] {
            let project = Project::git("");
            let agent = shell(&[&work, "touch done"]);
            let workspace = match kind {
                "private" => project.private_clone(),
                "linked" => project.linked_worktree(),
                _ => Git::in_place(&project.dir),
            };
            assert!(
                finish(until_done(project.on(workspace, agent.clone()), &project))
                    .await
                    .is_completed()
            );
            assert_has(&agent.prompts()[1], "settings.py:2 (a secret)");
            assert!(!project.sh("git log -p --all").contains(&token()), "{kind}: {work}");
            assert!(kind != "private" || !project.has_object_with(&token()), "{work}");

            let bundle = state(&project).await.attempts()[0].judgement.saved[0].clone();
            assert_has(
                &project.sh(&format!("git fetch -q '{bundle}'; git log -p FETCH_HEAD")),
                &token(),
            );
        }
    }
}

#[tokio::test]
async fn each_kind_of_finding_is_named() {
    let key = format!(
        "-----BEGIN {0}-----\\n{1}\\n-----END {0}-----",
        "PRIVATE KEY",
        "Dummy+".repeat(11)
    );
    for (work, named) in [
        ("truncate -s 51M core.1".into(), "core.1 (51 MiB, over the limit of 50 MiB)"),
        (format!("printf -- '{key}' > deploy_key"), "deploy_key:1 (a secret)"),
        (format!("echo DB_PASSWORD=dummy-4-tests > .env; {COMMIT}"), ".env:1 (a secret)"),
        (format!("printf '\\377\\0' > store.p12; {COMMIT}"), "store.p12 (a secret)"),
        (
            format!("git commit -q --allow-empty -m 'Use {}'", token()),
            "the message of a commit (a secret)",
        ),
        (format!("echo {} > progress.txt", token()), "progress.txt:1 (a secret)"),
    ] {
        let (project, agent) = (Project::git(""), shell(&[&work, "touch done"]));
        assert!(finish(until_done(project.in_clone(agent.clone()), &project)).await.is_completed());
        assert_has(&agent.prompts()[1], named);
        assert_eq!(project.sh("git ls-tree --name-only ralph/night"), "PROMPT.md\ndone");
    }
}

#[tokio::test]
async fn a_secret_in_a_submodule_stays_out_of_the_users_also_where_git_is_to_ignore_that() {
    let project = Project::git(
        "git init -q ../lib; git -C ../lib commit -q --allow-empty -m One
        git -c protocol.file.allow=always submodule -q add ../lib lib
        git config -f .gitmodules submodule.lib.ignore all",
    );
    let work = format!("test -e lib/.git && cd lib && echo {} > key && {{ {COMMIT}; }}", token());
    let agent = shell(&[&work, "touch done"]);
    assert!(finish(until_done(project.in_clone(agent.clone()), &project)).await.is_completed());
    assert_has(&agent.prompts()[1], "in the submodule lib, key:1 (a secret)");
    assert!(!project.sh("git -C lib cat-file --batch-all-objects --batch").contains(&token()));
}

/// A script that makes `name` a pointer of Git LFS, to what the command `content` prints.
fn in_lfs(name: &str, hash: &str, content: &str) -> String {
    let (hash, dir) = (hash.repeat(64), format!("{0}{0}/{0}{0}", hash));
    format!(
        "dir=\"$(git rev-parse --git-common-dir)/lfs/objects/{dir}\"; mkdir -p \"$dir\"; {{ {content}; }} > \"$dir/{hash}\"
        printf 'version https://git-lfs.github.com/spec/v1\\noid sha256:{hash}\\nsize 41\\n' > {name}"
    )
}

/// A command that prints over 50 MiB, with a secret on line 3 that lies across that mark.
fn large_with_secret() -> String {
    format!("echo; head -c {} /dev/zero; echo; echo {}", (50 << 20) - 20, token())
}

#[tokio::test]
async fn a_file_in_git_lfs_is_screened_at_any_size_and_may_keep_the_owners_secret() {
    for (content, line) in [(format!("echo {}", token()), 1), (large_with_secret(), 3)] {
        let project = Project::git(&in_lfs("old.ipynb", "a", &content));
        let edit = in_lfs("old.ipynb", "c", &format!("{content} and more"));
        let agent = shell(&[&in_lfs("new.ipynb", "b", &content), &format!("{edit}; touch done")]);
        let builder = until_done(project.in_place(agent.clone()), &project);
        assert!(finish(builder.stop_when(MaxIterations::new(2))).await.is_completed());
        assert_has(&agent.prompts()[1], &format!("new.ipynb:{line} (a secret)"));
    }
}

#[tokio::test]
async fn a_link_among_the_files_of_git_lfs_is_not_followed() {
    let project = Project::git("");
    project.sh(&format!("echo {} > ../outside", token()));
    let link = format!("ln -sf \"$PWD/../outside\" \"$dir/{}\"", "a".repeat(64));
    let agent = shell(&[&format!("{}; {link}; touch done", in_lfs("new", "a", "true"))]);
    let builder = until_done(project.in_place(agent), &project);
    assert!(finish(builder.stop_when(MaxIterations::new(1))).await.is_completed());
}

#[tokio::test]
async fn the_users_uncommitted_large_file_for_git_lfs_stays_behind_if_it_has_a_secret() {
    let project = Project::git("echo 'dump filter=lfs' > .gitattributes; echo small > dump");
    project.sh(&format!("{{ {}; }} > dump", large_with_secret()));
    let builder = until_done(project.in_clone(shell(&["touch done"])), &project);
    assert!(finish(builder).await.is_completed());
    assert_eq!(project.sh("git show ralph/night:dump | head -c 5"), "small");
}

#[tokio::test]
async fn cleaning_keeps_a_stash_with_the_secret_of_a_copied_file_out_of_the_repository() {
    let project = Project::git("echo .env > .gitignore; touch file");
    project.write(".env", "DB_PASSWORD=dummy-4-tests\n");
    let agent = shell(&["cat .env > file; git stash -q; touch done"]);
    let builder = project.on(project.private_clone().copy(".env"), agent);
    assert!(finish(until_done(builder, &project)).await.is_completed());
    project.sh("git merge -q ralph/night");
    let kept = project.private_clone().clean(&state(&project).await, false).await.unwrap_err();
    assert_has(&kept.to_string(), "file:1 (a secret)");
    assert!(!project.has_object_with("dummy-4-tests"));
}

#[tokio::test]
async fn what_the_start_has_and_what_only_looks_like_a_secret_is_no_finding() {
    let project = Project::git(&format!("echo {} > fixture; truncate -s 51M data", token()));
    let work = format!(
        "mv fixture moved; echo more >> moved; echo more >> data; echo engine-strict=true > .npmrc
        echo 'API_KEY=your-key-goes-here' > .env.test; echo 'ghp_{}' > README; echo AAAAKIA{}A > image.b64
        echo 'if pem.startswith(\"-----BEGIN PRIVATE KEY-----\"):' > keys.py; touch done; {COMMIT}",
        "x".repeat(36),
        "QZ".repeat(8)
    );
    let outcome = finish(
        until_done(project.in_clone(shell(&[&work])), &project).stop_when(MaxIterations::new(1)),
    )
    .await;
    assert!(outcome.is_completed(), "{:?}", state(&project).await.attempts());
}

#[tokio::test]
async fn the_owner_can_accept_a_test_key_and_later_work_may_build_on_it() {
    let project = Project::git("");
    let agent = shell(&[
        &format!("echo {} > test.key; {COMMIT}", token()),
        &format!("cp test.key copy; echo >> copy; touch done; {COMMIT}"),
    ]);
    let describe = |most| {
        until_done(project.in_clone(agent.clone()), &project).stop_when(MaxIterations::new(most))
    };
    assert_eq!(finish(describe(1)).await.reason, Reason::Iterations);
    project
        .store()
        .post(&run(), &Message::accept(&state(&project).await, 1).unwrap())
        .await
        .unwrap();
    assert!(describe(2).resume(&run()).await.unwrap().run().await.unwrap().is_completed());
    assert_eq!(project.sh("git show ralph/night:test.key"), token());
}

#[tokio::test]
async fn neither_a_hook_nor_a_stash_brings_a_secret_into_the_repository() {
    let project = Project::git("");
    let add = format!("echo {} > key; git add key", token());
    let agent = shell(&[&format!("{add}; git stash -q; touch done")]);
    let hook = ralph_core::Hook::shell(format!("{add}; git commit -qm Late"));
    assert!(
        finish(until_done(project.in_clone(agent), &project).on_stop(hook)).await.is_completed()
    );
    let state = state(&project).await;
    project.sh_in(&state.location().unwrap().dir, "git reset -q --hard HEAD^");
    project.sh("git merge -q ralph/night");
    assert_has(
        &project.private_clone().clean(&state, false).await.unwrap_err().to_string(),
        "key:1 (a secret)",
    );
    assert!(!project.has_object_with(&token()));
}

#[tokio::test]
async fn planted_secrets_are_in_no_object_journal_log_prompt_event_or_outcome() {
    let project = Project::git("echo .env > .gitignore");
    project.sh(
        "echo 'DB_PASSWORD=PLANTED-in-a-copy' > .env; echo ann,PLANTED-untracked > customers.csv",
    );
    let mut vars = project.vars();
    vars.push(("SERVICE_TOKEN".into(), "PLANTED-in-a-variable".into()));
    let gate = "cat .env; echo $SERVICE_TOKEN; test -e done # PLANTED-in-a-variable";
    let agent = ScriptedAgent::new([
        Turn::new().shell("cp .env backup; git add -A; git commit -qm \"Use $SERVICE_TOKEN\""),
        Turn::new().shell("echo $SERVICE_TOKEN > progress.txt"),
        Turn::new()
            .shell("touch more")
            .say(format!("I used {}.\n<ask>Is PLANTED-in-a-copy right?</ask>", token())),
    ]);
    let events = Events::default();
    let builder = project.on(project.private_clone().copy(".env"), agent.clone());
    let builder = builder
        .environment(Environment::from_vars(vars).pass("SERVICE_TOKEN"))
        .gate(CommandGate::shell(gate));
    let outcome =
        finish(builder.standard_guards().store(project.store()).observe(events.clone())).await;

    assert_eq!(outcome.reason, Reason::Question);
    let stored =
        project.sh("cd ../state/night; find journal.jsonl attempts -type f -exec cat {} +");
    assert_has(&stored, "DB_PASSWORD=[secret]");
    for text in [stored, events.json(), agent.prompts().concat(), format!("{outcome:?}")] {
        assert!(!text.contains("PLANTED") && !text.contains(&token()), "{text}");
    }
    assert!(!project.has_object_with("PLANTED"));
}

#[test]
fn a_variable_teaches_only_what_is_secret_in_it() {
    let screen = Screen::default();
    screen.learn_variables([
        ("DATABASE_URL", "postgres://application:dummy-4-db@db.example.invalid/shop"),
        ("AUTH_URL", "https://login.example.invalid/authorize"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("CREDENTIALS", r#"{"type": "service_account", "client_secret": "dummy-4-cloud"}"#),
    ]);
    let plain = "postgres application service_account https://login.example.invalid/authorize";
    assert_eq!(
        screen.mask(&format!("dummy-4-db dummy-4-cloud {plain}")),
        format!("[secret] [secret] {plain}")
    );
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_private_key_is_masked_wherever_its_stream_is_cut(size in 1_usize..100) {
        let [start, end] = ["BEGIN", "END"].map(|word| format!("-----{word} PRIVATE KEY-----\n"));
        let text = format!("It is {start}{}{end}", format!("{}\n", "Ab1+".repeat(16)).repeat(3));
        let (mut stream, mut masked) = (Screen::default().stream(), Vec::<u8>::new());
        text.as_bytes().chunks(size).for_each(|chunk| masked.extend(stream.push(chunk)));
        masked.extend(stream.finish());
        prop_assert_eq!(String::from_utf8(masked).unwrap(), format!("It is [secret]\n{end}"));
    }

    #[test]
    fn a_stream_is_masked_alike_wherever_it_is_cut(cuts in proptest::collection::vec(1_usize..40, 1..40)) {
        let screen = Screen::default();
        screen.learn_variables([("PASSWORD", "correct horse, correct"), ("KEY", "é-dummy-4-é")]);
        let text = format!("correct correct horse, correcté-dummy-4-é\n{{\"out\":\"{0}\"}} {0}", token());
        let (mut stream, mut rest, mut masked) = (screen.stream(), text.as_bytes(), Vec::new());
        for cut in cuts.iter().chain([&usize::MAX]) {
            let (chunk, after) = rest.split_at(rest.len().min(*cut));
            masked.extend(stream.push(chunk));
            rest = after;
        }
        masked.extend(stream.finish());
        prop_assert_eq!(String::from_utf8(masked).unwrap(), "correct [secret][secret]\n{\"out\":\"[secret]\"} [secret]");
    }
}
