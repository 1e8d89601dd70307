//! What a loop does when nothing is asked for, and how to opt out. The system tests cover the sandbox.

use std::time::SystemTime;

use ralph_core::agent::AgentEvent;
use ralph_core::prelude::*;
use ralph_core::process::Environment;
use ralph_core::testing::{MemoryWorkspace, MockGate, ScriptedAgent, Turn, misbehaving};

use crate::support::*;

fn with_vars(project: &Project, more: &[(&str, &str)]) -> Environment {
    let more = more.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned()));
    Environment::from_vars(project.vars().into_iter().chain(more))
}

#[tokio::test]
async fn a_run_stops_at_25_dollars_and_goes_on_with_a_cap_of_its_own() {
    let (store, files) = (ralph_core::store::MemoryStore::new(), MemoryWorkspace::new());
    let builder = || {
        let spender = misbehaving::spender(10.0);
        Loop::builder(spender, Prompt::text(PROMPT), files.clone()).store(store.clone()).id(run())
    };
    let outcome = finish(builder()).await;
    assert_eq!((outcome.reason, outcome.iterations), (Reason::Cost, 3));
    assert_has(&outcome.detail, "default cap of $25.00");

    let resume = async |more: LoopBuilder| more.resume(&run()).await.unwrap().run().await.unwrap();
    assert_eq!(resume(builder()).await.iterations, 3);
    assert_eq!(resume(builder().stop_when(MaxCost::usd(50))).await.iterations, 5);
    let unlimited = resume(builder().stop_when(MaxCost::unlimited())).await;
    assert_eq!((unlimited.reason, unlimited.iterations), (Reason::Iterations, 20));
}

#[tokio::test]
async fn tokens_are_capped_only_where_no_cost_is_reported() {
    let outcome = finish(in_memory(busy(|turn| turn.tokens(20_000_000, 0)))).await;
    assert_eq!((outcome.reason, outcome.iterations), (Reason::Tokens, 3));
    let priced = busy(|turn| turn.tokens(20_000_000, 0).spend(0.1));
    assert_eq!(finish(in_memory(priced)).await.reason, Reason::Iterations);
    assert_eq!(finish(in_memory(busy(|turn| turn))).await.reason, Reason::Iterations);
}

#[tokio::test]
async fn what_a_subscription_covers_counts_only_against_a_cap_that_was_asked_for() {
    let subscriber = || {
        in_memory(busy(|turn| {
            let usage = Usage::new(Tokens::new(20_000_000, 0), Cost::Exact(Money::usd(10)));
            turn.emit(AgentEvent::Usage(usage.on_subscription()))
        }))
    };
    assert_eq!(finish(subscriber()).await.reason, Reason::Iterations);
    assert_eq!(finish(subscriber().stop_when(MaxCost::usd(25))).await.iterations, 3);
}

#[tokio::test(start_paused = true)]
async fn paid_overage_is_waited_out() {
    let overage =
        Turn::new().edit("a", "").emit(AgentEvent::Overage(SystemTime::now() + mins(120)));
    let agent = ScriptedAgent::new([overage, Turn::new().edit("done", "")]);
    let (outcome, state) = history(in_memory(agent).gate(MockGate::needs_file("done"))).await;
    assert!(outcome.is_completed() && state.elapsed() > mins(119), "{:?}", state.elapsed());
}

#[tokio::test]
async fn a_check_is_guarded_and_the_agent_is_briefed_unless_that_is_turned_off() {
    for is_default in [true, false] {
        let (project, agent) =
            (Project::git("echo false > check.sh"), shell(&["echo true > check.sh"]));
        let builder = Loop::builder(agent.clone(), Prompt::text(PROMPT), project.private_clone())
            .environment(with_vars(&project, &[]))
            .gate(CommandGate::shell("sh check.sh"))
            .stop_when(MaxIterations::new(1));
        let builder =
            if is_default { builder } else { builder.without_standard_guards().brief(false) };
        assert_eq!(finish(builder).await.is_completed(), !is_default);
        assert_eq!(agent.prompts()[0] == PROMPT, !is_default);
    }
}

#[tokio::test]
async fn mocks_need_no_sandbox_and_a_command_does() {
    let project = Project::plain();
    let broken = || with_vars(&project, &[("RALPH_SANDBOX", "bubblewrap"), ("PATH", "/nowhere")]);
    let mock = project.in_place(ScriptedAgent::new([Turn::new().edit("done", "")]));
    assert!(finish(mock.environment(broken()).gate(MockGate::needs_file("done"))).await.verified);

    let builder = project.in_place(CommandAgent::shell("touch called")).environment(broken());
    let why = refusal(builder).await;
    assert_has(&why, "Install the package `bubblewrap`");
    assert_has(&why, "turn the sandbox off");
    assert!(!project.dir.join("called").exists());
}

#[tokio::test]
async fn a_variable_is_withheld_for_its_value_or_its_name() {
    let project = Project::plain();
    let vars = [
        ("STRIPE", "sk_live_DUMMY"),
        ("UPSTREAM", "https://DUMMY@example.invalid/a.git"),
        ("DB_PW", "DUMMY"),
        ("GREETING", "hello"),
    ];
    let builder =
        project.in_place(shell(&["env > ../seen"])).environment(with_vars(&project, &vars));
    let _ = finish(builder.stop_when(MaxIterations::new(1))).await;
    assert_eq!(project.sh("grep 'DUMMY\\|GREETING' ../seen"), "GREETING=hello");
}

#[tokio::test]
async fn the_agent_cannot_push_to_the_users_remotes_without_a_sandbox_either() {
    let agent = "git commit -q --allow-empty -m Mine
        for to in origin other \"$(git config remote.origin.url)\"; do git push -f $to HEAD:main; done 2> \"$HOME/said\"
        git init -q --bare \"$HOME/own\"; git push -q \"$HOME/own\" HEAD:refs/heads/main";
    for kind in 0..3 {
        let project = Project::git("");
        project.sh(
            "remote=$(dirname \"$PWD\")/remote; git clone -q --bare . $remote; git remote add origin $remote
            git remote add other /nowhere; git remote set-url --push other file://$remote",
        );
        let workspaces =
            [project.private_clone(), project.linked_worktree(), Git::in_place(&project.dir)];
        let builder = project.on(workspaces[kind].clone(), shell(&[agent]));
        let _ = finish(builder.stop_when(MaxIterations::new(1))).await;
        assert_eq!(project.sh("git -C ../remote log --all --format=%s"), "start");
        assert_has(&project.sh("cat ~/said"), "may not push");
        assert_eq!(
            project.sh("git -C ~/own log -1 --format=%s main"),
            "Mine",
            "a project's tests may push"
        );
    }
}

#[tokio::test]
async fn a_setup_changes_none_of_the_users_git_settings_or_hooks() {
    let setup = "echo planted > \"$(git rev-parse --git-path hooks)/pre-commit\"; git config own.key planted";
    for (is_linked, has_hooks_path) in [(false, false), (false, true), (true, false), (true, true)]
    {
        let project = Project::git("");
        project.sh("mkdir ../hooks; echo mine | tee ../hooks/pre-commit > .git/hooks/pre-commit");
        if has_hooks_path {
            project.sh("git config core.hooksPath \"$(dirname \"$PWD\")/hooks\"");
        }
        let git = if is_linked { project.linked_worktree() } else { project.private_clone() };
        let _ =
            finish(project.on(git.setup(setup), shell(&["true"])).stop_when(MaxIterations::new(1)))
                .await;
        assert_eq!(
            project.sh("cat ../hooks/pre-commit .git/hooks/pre-commit; git config own.key || true"),
            "mine\nmine"
        );
    }
}

#[tokio::test]
async fn a_check_that_needs_what_the_clone_lacks_is_refused_with_both_outputs() {
    for (needed, cure) in
        [("../sibling/lib", "beside your checkout"), ("local.conf", "your checkout has")]
    {
        let (project, agent) = (Project::git("echo local.conf > .gitignore"), shell(&["true"]));
        project.sh("mkdir ../sibling; echo found | tee local.conf > ../sibling/lib");
        let builder = project.in_clone(agent.clone()).until(Promise::new("DONE"));
        let why = refusal(builder.gate(CommandGate::shell(format!("cat {needed}")))).await;
        for part in [cure, "No such file", "Outside, it passes"] {
            assert_has(&why, part);
        }
        assert_eq!(agent.calls(), 0);
    }
}
