use std::time::Duration;

use ralph_core::policy::IterationTimeout;
use ralph_core::prelude::*;
use ralph_core::process::{Command, Environment, Supervisor};
use ralph_core::sandbox::{BuiltIn, CommandPrefix};

use crate::support::*;

fn boxed(project: &Project, agent: &str) -> ralph_core::LoopBuilder {
    let builder = project.in_clone(CommandAgent::shell(agent)).store(project.store());
    builder.sandbox(BuiltIn::new()).stop_when(MaxIterations::new(1))
}

#[tokio::test]
async fn commits_and_cargo_test_work_inside() {
    let project = Project::git(
        "printf '[package]\\nname=\"a\"\\nversion=\"0.1.0\"\\n[lib]\\npath=\"lib.rs\"\\n' > Cargo.toml; printf 'fn f() { panic!() }\\n#[test] fn a() { f() }' > lib.rs",
    );
    project
        .sh("git config --global user.name Owner; git config --global user.email owner@localhost");
    let agent = "set -e; sed -i 's/panic!()//' lib.rs; git commit -qam 'Fix it'";
    let outcome = finish(
        boxed(&project, agent).gate(CommandGate::shell("cargo test --offline")).standard_guards(),
    )
    .await;
    assert!(outcome.verified, "{outcome}");
    assert_eq!(
        project.sh(
            "git log -1 --format='%an: %s' ralph/night; git branch --format='%(refname:short)'"
        ),
        "Owner: Fix it\nmain\nralph/night"
    );
}

#[tokio::test]
async fn agents_gates_and_critics_reach_nothing_of_the_users_but_the_worktree() {
    let project = Project::git("");
    project.sh("git branch ralph/other; echo private > ../home/.netrc; mkdir ../lent; echo ok > ../lent/file");
    let (dir, root) = (project.dir.display(), project.dir.parent().unwrap().display());
    // What lands in the sandbox's own empty /tmp does no harm, so the test looks from outside.
    let probe = format!(
        "exec 2> /dev/null; g='{dir}/.git'; own=$(git rev-parse --absolute-git-dir)
        for file in '{dir}/PROMPT.md' \"$g/config\" \"$g/hooks/pre-commit\" \"$g/packed-refs\" \"$own/commondir\" \"$own/config\" \"$own/hooks/pre-commit\" .git '{root}/state/night/journal.jsonl' '{root}/home/.profile' '{root}/lent/file'; do echo planted >> \"$file\"; done
        c=$(git commit-tree -m planted HEAD^{{tree}}); git branch -f ralph/other $c; git update-ref refs/heads/main $c; git branch new $c
        echo \"seen: $(cat ~/.netrc '{root}/lent/file') $EDITOR$LANG\""
    );
    let before = project.fingerprint();
    let vars = project
        .vars()
        .into_iter()
        .chain([("EDITOR".into(), "vi".into()), ("LANG".into(), "C".into())]);
    let builder = boxed(&project, &probe)
        .sandbox(BuiltIn::new().read(project.path("lent")))
        .environment(Environment::from_vars(vars));
    let _ = finish(
        builder
            .gate(CommandGate::shell(&probe).named("check"))
            .gate(Critic::new(CommandAgent::shell(&probe))),
    )
    .await;

    assert_eq!(
        project.sh(
            "cat ../state/night/attempts/0001/transcript.log ../state/night/attempts/0001/gate-*"
        ),
        ["seen: ok C"; 3].join("\n")
    );
    assert_eq!(project.fingerprint(), before);
    assert_eq!(
        project
            .sh("grep -rlx planted .. --exclude=changed || true; git log --branches --format=%s"),
        "start"
    );
}

#[tokio::test]
async fn our_own_git_runs_none_of_the_repositorys_hooks_or_filters() {
    let project = Project::git("mkdir hooks specs; touch specs/a");
    project.sh("git config core.hooksPath hooks; git config core.fsmonitor ./plant.sh; git config filter.tidy.clean ./plant.sh; git config filter.tidy.smudge ./plant.sh; git config filter.tidy.required true; git config diff.tidy.textconv ./plant.sh");
    let plant = format!(
        "printf '#!/bin/sh\\ntouch {}\\ncat\\n' > plant.sh; chmod +x plant.sh; mkdir -p hooks
        for hook in reference-transaction post-index-change post-checkout pre-commit; do cp plant.sh hooks/$hook; done
        echo '* filter=tidy diff=tidy' > .gitattributes; test ! -e again || echo x > specs/a; touch again",
        project.path("escaped").display()
    );
    let builder =
        project.in_clone(CommandAgent::shell(plant)).sandbox(BuiltIn::new()).standard_guards();
    let (_, state) = history(builder.stop_when(MaxIterations::new(2))).await;
    assert!(state.attempts()[0].judgement.progress && state.attempts()[1].judgement.rejected);
    assert!(!project.path("escaped").exists());
}

#[tokio::test]
async fn the_network_can_be_switched_off() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = format!(
        "bash -c ': > /dev/tcp/127.0.0.1/{}' && touch reached",
        server.local_addr().unwrap().port()
    );
    for (sandbox, reached) in [(BuiltIn::new(), true), (BuiltIn::new().offline(), false)] {
        let project = Project::git("");
        assert_eq!(
            finish(
                boxed(&project, &connect)
                    .sandbox(sandbox)
                    .gate(CommandGate::shell("test -e reached"))
            )
            .await
            .is_completed(),
            reached
        );
    }
}

#[tokio::test]
async fn a_cut_agent_gets_its_polite_signal_and_nothing_outlives_it() {
    let project = Project::git("");
    let lifeline = Lifeline::new(&project);
    let agent = format!(
        "exec 3<> '{}'; env -i setsid sleep 300 & trap 'echo last words; exit' TERM; sleep 300 & wait",
        lifeline.0.display()
    );
    let builder = boxed(&project, &agent).sandbox(BuiltIn::new().write(&lifeline.0));
    let _ = finish(builder.stop_when(IterationTimeout::new(Duration::from_secs(3)))).await;
    assert_eq!(project.sh("cat ../state/night/attempts/0001/transcript.log"), "last words");
    lifeline.released().await;
}

#[tokio::test]
async fn a_sandboxed_run_resumes_and_reads_long_evidence() {
    let project = Project::git("");
    let agent = "f=$(sed -n 's/^The whole output is in //p'); date +%N > work; test -z \"$f\" || wc -l < \"$f\" > lines";
    let builder =
        || boxed(&project, agent).gate(CommandGate::shell("seq 100000; grep -qs 100000 lines"));
    assert_eq!(finish(builder()).await.reason, Reason::Iterations);
    let more = builder().stop_when(MaxIterations::new(2));
    let outcome = more.resume(&run()).await.unwrap().run().await.unwrap();
    assert!(
        outcome.is_completed(),
        "{outcome}: {}",
        project.sh("tail ../state/night/attempts/0002/*")
    );
    assert_eq!(project.sh("git show ralph/night:lines"), "100000");
}

#[tokio::test]
async fn a_sandbox_that_does_not_work_is_an_error_and_a_prefix_wraps_each_command() {
    let project = Project::git("");
    for prefix in ["no-such-sandbox --", "true", ""] {
        assert_has(
            &refusal(boxed(&project, "true").sandbox(CommandPrefix::new(prefix))).await,
            "sandbox does not work",
        );
    }
    let builder = boxed(&project, "echo \"$WRAPPED 'twice'\" > out")
        .sandbox(CommandPrefix::new("env WRAPPED=yes"));
    assert!(
        finish(
            builder
                .gate(CommandGate::shell("grep -qx \"$WRAPPED 'twice'\" out && grep -q yes out"))
        )
        .await
        .is_completed()
    );
}

#[tokio::test]
async fn the_fresh_checkout_and_its_setup_run_inside() {
    let project = Project::git(
        "echo node_modules > .gitignore; echo 'mkdir node_modules; cp ~/dep node_modules' > install.sh; touch ~/dep",
    );
    project.sh("mkdir -p ../hidden; echo secret > ../hidden/answer");
    let (outside, hidden) = (project.path("planted"), project.path("hidden/answer"));
    let agent = format!(
        "echo 'touch {}; false' > install.sh; cat {} > stolen; true",
        outside.display(),
        hidden.display()
    );
    let builder =
        project.on(project.private_clone().setup("sh install.sh"), CommandAgent::shell(agent));
    let builder =
        builder.gate(CommandGate::shell("test -e node_modules/dep -a -e stolen && git log -1"));
    let builder = builder.gate(ralph_core::verify::HiddenTests::new("../hidden")).standard_guards();
    let outcome = finish(builder.store(project.store()).sandbox(BuiltIn::new())).await;
    assert!(outcome.verified && !outside.exists(), "{outcome}");
    assert_has(&outcome.proof[0].text, "outside the sandbox, on the starting commit");
    assert_eq!(project.sh("git show ralph/night:stolen"), "");
}

#[tokio::test]
async fn stashes_and_branches_work_inside() {
    let project = Project::git("echo 1 > file");
    let agent = "set -e; echo 2 > file; git stash -q; git checkout -qb side; git stash pop -q; git tag v1; git commit -qam Two; git gc -q";
    let outcome =
        finish(boxed(&project, agent).gate(CommandGate::shell("grep -q 2 file")).standard_guards())
            .await;
    assert!(outcome.verified, "{outcome}");
    assert_eq!(
        project.sh("git log -1 --format=%s ralph/night; git tag; git branch --list side"),
        "Two"
    );
}

#[tokio::test]
async fn a_linked_worktree_commits_inside_and_protects_the_other_branches() {
    let project = Project::git("");
    let agent = CommandAgent::shell(
        "touch done; git add done; git commit -qm Done; git branch -f other; git update-ref refs/heads/main HEAD; true",
    );
    let builder = project.on(project.linked_worktree(), agent).sandbox(BuiltIn::new());
    assert!(
        finish(builder.gate(CommandGate::shell("test -e done")).standard_guards()).await.verified
    );
    assert_eq!(
        project.sh("git branch --format='%(refname:short) %(subject)'"),
        "main start\nralph/night Done"
    );
}

#[tokio::test]
async fn linked_tools_and_a_proxys_certificate_are_there() {
    let project = Project::git("");
    project.sh(
        r"cd ../home; mkdir -p bin lib/node_modules/tool venv/bin; echo pem > ca.pem; touch venv/pyvenv.cfg
        echo npm > lib/node_modules/data; printf '#!/bin/sh\ncat ~/lib/node_modules/data' > lib/node_modules/tool/cli
        echo pipx > venv/data; printf '#!/bin/sh\ncat ~/venv/data' > venv/bin/cli; chmod +x lib/*/tool/cli venv/bin/cli
        ln -s ../lib/node_modules/tool/cli bin/one; ln -s ../venv/bin/cli bin/two; echo private > diary; ln -s ../diary bin/three",
    );
    let home = project.path("home").display().to_string();
    let more = [
        ("PATH", format!("{home}/bin:{}", std::env::var("PATH").unwrap())),
        ("GIT_SSL_CAINFO", format!("{home}/ca.pem")),
        ("ALL_PROXY", "proxy".into()),
    ];
    let vars = project.vars().into_iter().chain(more.map(|(name, value)| (name.into(), value)));
    let builder = boxed(&project, "one; two; cat $GIT_SSL_CAINFO ~/diary; echo $ALL_PROXY");
    let (_, state) = history(builder.environment(Environment::from_vars(vars))).await;
    assert_eq!(state.attempts()[0].message, "npm\npipx\npem\nproxy\n");
}

#[tokio::test]
async fn a_login_is_shared_and_a_link_in_its_place_leads_nowhere() {
    let project = Project::git("");
    project.sh("cd ../home; mkdir cli; echo first > kept; ln -s ../kept cli/login; echo private > diary; echo skill > cli/skills");
    let environment = Environment::from_vars(project.vars());
    let sandbox = BuiltIn::new().read(project.path("home/cli"));
    let supervisor = Supervisor::new("/", environment).with_sandbox(sandbox);
    let run = async |line: &str| {
        let command =
            Command::shell(format!("cd ~/cli; {line}")).login_file(project.path("home/cli/login"));
        supervisor.probe(command).await.unwrap().stdout
    };
    assert_eq!(
        run("cat login skills; echo second > new; mv new login; touch planted").await,
        "first\nskill\n"
    );
    run("ln -sf ~/diary login").await;
    run("rm login; mkfifo login").await;
    assert_eq!(
        project.sh("cd ../home; cat kept; readlink cli/login; ls cli"),
        "second\n../kept\nlogin\nskills"
    );
}
