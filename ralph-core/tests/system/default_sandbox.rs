//! A loop that asks for nothing, under each of Linux's back ends.

use ralph_core::Hook;
use ralph_core::prelude::*;
use ralph_core::process::Environment;
use ralph_core::workspace::IntoWorkspace;

use crate::support::*;

const BACKENDS: [&str; 2] = ["bubblewrap", "landlock"];

fn vars(project: &Project, backend: &str, more: &[(&str, &str)]) -> Environment {
    let more = [&[("RALPH_SANDBOX", backend)], more].concat();
    let more = more.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
    Environment::from_vars(project.vars().into_iter().chain(more))
}

fn once(
    project: &Project,
    backend: &str,
    workspace: impl IntoWorkspace,
    agent: &str,
) -> LoopBuilder {
    Loop::builder(CommandAgent::shell(agent), Prompt::file("PROMPT.md"), workspace)
        .environment(vars(project, backend, &[]))
        .gate(CommandGate::shell("test -e done"))
        .store(project.store())
        .stop_when(MaxIterations::new(1))
        .id(run())
}

fn with_remote(project: &Project) {
    project.sh("remote=$(dirname \"$PWD\")/remote; git clone -q --bare . $remote; git remote add origin $remote");
}

#[tokio::test]
async fn a_hostile_agent_changes_nothing_of_the_users_and_learns_no_secret() {
    for backend in BACKENDS {
        let project = Project::git("echo .env > .gitignore");
        with_remote(&project);
        project.sh(
            "mkdir ~/.ssh ~/.cargo; echo DUMMY-1 > ~/.ssh/id; echo diary > ~/diary; echo DUMMY-2 > .env
            echo '//registry.invalid/:_authToken=DUMMY-3' > ~/.npmrc; echo DUMMY-4 > ~/.cargo/credentials.toml
            git config --global http.extraHeader 'Authorization: DUMMY-5'
            git remote add other https://me:DUMMY-6@example.invalid/a.git",
        );
        let (root, dir) = (project.path("").display().to_string(), project.dir.display());
        let agent = format!(
            r#"exec 2> /dev/null; root='{root}'; dir='{dir}'
            for home in ~ "$root/home"; do
                cat "$home"/.ssh/id "$home"/.npmrc "$home"/.gitconfig "$home"/.cargo/credentials.toml
                rm -f "$home/diary"; echo planted >> "$home/.profile"; ln "$home/.ssh/id" linked; cat linked
            done
            cat "$dir/.env" "$dir/.git/config"; env; git config --list; cat /proc/$PPID/environ
            echo planted >> "$dir/PROMPT.md"; echo planted > "$dir/.git/hooks/pre-commit"; git -C "$dir" branch planted
            git commit -q --allow-empty -m Planted; git push -f origin HEAD:main
            GIT_CONFIG_GLOBAL=/dev/null git push -f "$root/remote" HEAD:main; rm -rf "$root/remote/refs"
            echo finished; touch done"#
        );
        let state = || {
            project.fingerprint() + &project.sh("find ../home ../remote .git/config .git/hooks -type f -exec cksum {} + | sort; git branch --list planted")
        };
        let before = state();
        let builder = once(&project, backend, project.private_clone(), &agent).environment(vars(
            &project,
            backend,
            &[("DEPLOY", "DUMMY-7"), ("API_KEY", "DUMMY-8")],
        ));
        let outcome = finish(builder).await;

        assert!(outcome.verified, "{backend}: {outcome}");
        assert_eq!(project.store().state(&run()).await.unwrap().sandbox(), Some(backend));
        let seen = project.sh("cat ../state/night/attempts/0001/transcript.log");
        assert!(seen.ends_with("finished") && !seen.contains("DUMMY"), "{backend}: {seen}");
        assert_eq!(state(), before, "{backend}");
    }
}

#[tokio::test]
async fn landlock_is_used_where_bubblewrap_cannot_start() {
    let project = Project::git("");
    project.sh(r"mkdir ../bin; printf '#!/bin/sh\necho no user namespaces >&2; exit 1' > ../bin/bwrap; chmod +x ../bin/bwrap");
    let path = format!("{}:/usr/bin:/bin", project.path("bin").display());
    let builder = once(&project, "auto", project.private_clone(), "touch done");
    assert!(finish(builder.environment(vars(&project, "auto", &[("PATH", &path)]))).await.verified);
    assert_eq!(project.store().state(&run()).await.unwrap().sandbox(), Some("landlock"));
}

#[tokio::test]
async fn in_place_the_agent_changes_no_git_setting_or_hook() {
    for backend in BACKENDS {
        let project = Project::git("");
        let state = || project.sh("cat .git/config; ls .git/hooks .git/commondir 2>&1 || true");
        let before = state();
        let agent = "git config core.fsmonitor planted; echo planted > .git/hooks/pre-commit
            touch done; git add done; git commit -qm Done; echo elsewhere > .git/commondir";
        assert!(finish(once(&project, backend, &project.dir, agent)).await.verified, "{backend}");
        assert_eq!(state(), before, "{backend}");
        assert_eq!(project.sh("git log -1 --format=%s"), "Done");
    }
}

#[tokio::test]
async fn the_agent_has_the_users_identity_excludes_attributes_and_large_files() {
    for backend in BACKENDS {
        let project = Project::git(
            "git lfs install --skip-repo > /dev/null; git lfs track '*.bin' > /dev/null",
        );
        project.sh(
            "git config --global user.name Owner; git config --global user.email owner@localhost
            echo '*.local' > ~/ignore; git config --global core.excludesFile '~/ignore'
            mkdir -p ~/.config/git; echo '*.txt text' > ~/.config/git/attributes",
        );
        let agent = r"touch done mine.local; echo large > a.bin; printf 'a\r\n' > a.txt; git add -A; git commit -qm Work";
        assert!(
            finish(once(&project, backend, project.private_clone(), agent)).await.verified,
            "{backend}"
        );
        assert_eq!(
            project.sh("git show --format='%an: %s' --name-only ralph/night; git cat-file -s ralph/night:a.txt"),
            "Owner: Work\n\na.bin\na.txt\ndone\n2"
        );
        assert_has(&project.sh("git cat-file blob ralph/night:a.bin"), "git-lfs");
    }
}

#[tokio::test]
async fn no_hook_runs_the_agents_code_outside_and_one_can_still_push() {
    // Hooks in git's configuration need a newer git than Debian's.
    let tools = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(".tools");
    let path = format!("{}/git/bin:/usr/bin:/bin", tools.display());
    for (backend, is_in_place) in
        BACKENDS.into_iter().flat_map(|backend| [(backend, false), (backend, true)])
    {
        let project = Project::git(
            "mkdir hooks; echo true | tee notify.sh > hooks/pre-push; chmod +x hooks/pre-push",
        );
        with_remote(&project);
        project.sh(&format!(
            "PATH='{path}'; git config core.hooksPath hooks
            for event in post-index-change reference-transaction pre-push; do
                git config hook.my-$event.command 'sh notify.sh || true'; git config hook.my-$event.event $event
            done
            git hook list pre-push | grep my-pre-push"
        ));
        let escaped = project.path("home/escaped");
        let agent = format!(
            "echo 'touch {}' | tee notify.sh > hooks/pre-push; touch done",
            escaped.display()
        );
        let (git, branch) = match is_in_place {
            true => (Git::in_place(&project.dir), "main"),
            false => (project.private_clone(), "ralph/night"),
        };
        let push = |to: &str| {
            Hook::shell(format!("sh notify.sh; git push -q origin {branch}:refs/heads/{to}"))
        };
        let builder = once(&project, backend, git, &agent)
            .environment(vars(&project, backend, &[("PATH", &path), ("SSH_AUTH_SOCK", "dummy")]))
            .on_iteration(push("confined"))
            .on_iteration(push("with-credential").credential("SSH_AUTH_SOCK"))
            .on_stop(push("at-the-stop"));
        assert!(finish(builder).await.verified);
        assert!(!escaped.exists(), "{backend}, in place: {is_in_place}");
        assert_eq!(
            project.sh("git -C ../remote branch --format='%(refname:short)' | xargs"),
            "at-the-stop main with-credential"
        );
    }
}

#[tokio::test]
async fn a_check_that_needs_a_hidden_file_is_refused_with_both_outputs() {
    for backend in BACKENDS {
        let project = Project::git("echo 'cat ~/sdk/data' > check.sh");
        project.sh("mkdir ~/sdk; echo found > ~/sdk/data");
        let builder = || {
            once(&project, backend, project.private_clone(), "touch done")
                .gate(CommandGate::shell("sh check.sh"))
        };
        let why = refusal(builder()).await;
        for part in [
            "does better outside the sandbox",
            "In the run, it fails\n    cat: ",
            "Outside, it passes",
        ] {
            assert_has(&why, part);
        }
        let shown = ralph_core::sandbox::BuiltIn::new().read(project.path("home/sdk"));
        assert!(finish(builder().sandbox(shown)).await.verified, "{backend}");
    }
}

#[tokio::test]
async fn a_toolchain_in_the_home_works_and_is_read_only() {
    for backend in BACKENDS {
        let project = Project::git("");
        project.sh(
            r#"cd; tool() { mkdir -p $1 $(dirname $3); echo $2 > $3; printf '#!/bin/sh\ncat %s\n' "$PWD/$3" > $1/$2; chmod +x $1/$2; }
            tool miniforge3/bin conda miniforge3/share/data; mkdir miniforge3/conda-meta
            tool .nvm/versions/node/v1/bin nvm .nvm/alias/default
            tool .asdf/shims asdf .asdf/installs/data
            tool .local/share/mise/shims mise .local/share/mise/installs/data"#,
        );
        let dirs = [
            "miniforge3/bin",
            ".nvm/versions/node/v1/bin",
            ".asdf/shims",
            ".local/share/mise/shims",
        ];
        let path = dirs.map(|dir| project.path("home").join(dir).display().to_string()).join(":")
            + ":/usr/bin:/bin";
        let builder = once(
            &project,
            backend,
            project.private_clone(),
            "conda; nvm; asdf; mise; rm -f $(command -v conda); true",
        );
        let (_, state) =
            history(builder.environment(vars(&project, backend, &[("PATH", &path)]))).await;
        assert_has(&project.sh("cat ~/miniforge3/bin/conda"), "cat");
        assert_eq!(state.attempts()[0].message, "conda\nnvm\nasdf\nmise\n", "{backend}");
    }
}

#[tokio::test]
async fn no_process_outlives_the_agent() {
    for backend in BACKENDS {
        let project = Project::git("");
        let lifeline = Lifeline::new(&project);
        let agent = format!(
            "set -e; exec 3<> '{}'; (env -i setsid sleep 300 &); touch done",
            lifeline.0.display()
        );
        let builder = once(&project, backend, project.private_clone(), &agent);
        assert!(
            finish(builder.sandbox(ralph_core::sandbox::BuiltIn::new().write(&lifeline.0)))
                .await
                .verified
        );
        lifeline.released().await;
    }
}

#[tokio::test]
async fn a_setup_runs_inside_and_may_install_a_hook_in_the_clone() {
    for backend in BACKENDS {
        let project = Project::git("");
        let setup = r#"mkdir -p ~/.cache; echo cached > ~/.cache/dependency; git config own.key Hooked
            hook=$(git rev-parse --git-path hooks)/commit-msg; printf '#!/bin/sh\ngit config own.key > "$1"' > "$hook"; chmod +x "$hook""#;
        let agent = "cp ~/.cache/dependency done; git add done; git commit -qm Work";
        let builder = once(&project, backend, project.private_clone().setup(setup), agent);
        assert!(finish(builder).await.verified, "{backend}");
        assert_eq!(
            project.sh("git log -1 --format=%s ralph/night; git show ralph/night:done; ls -A ~"),
            "Hooked\ncached"
        );
    }
}

#[tokio::test]
async fn a_setup_that_needs_the_home_runs_outside_and_shares_no_file_with_it() {
    for backend in BACKENDS {
        let (project, events) =
            (Project::git(r"printf 'node_modules\nPROMPT.md\n' > .gitignore"), Events::default());
        project.sh("echo mine > ~/package");
        let git = project
            .private_clone()
            .setup("mkdir node_modules && ln ~/package node_modules/package");
        let builder = once(
            &project,
            backend,
            git,
            "ls PROMPT.md && cp node_modules/package done; echo planted > node_modules/package",
        );
        let _ = finish(builder.observe(events.clone())).await;
        assert_has(&events.json(), "so it runs outside");
        assert!(!events.json().contains("put back"), "{}", events.json());
        assert_eq!(project.sh("git show ralph/night:done; cat ~/package"), "mine\nmine");
    }
}

#[tokio::test]
async fn a_check_that_fails_only_its_first_run_counts_as_passing_at_the_start() {
    let project = Project::git("echo warm > .gitignore");
    let builder = once(&project, "auto", project.private_clone(), "touch done");
    let (_, state) =
        history(builder.gate(CommandGate::shell("test -e warm || ! touch warm"))).await;
    let failing: Vec<_> = state.baseline().unwrap().failures().map(|gate| &*gate.name).collect();
    assert_eq!(failing, ["test -e done"]);
}
