use ralph_core::Error;
use ralph_core::prelude::*;
use ralph_core::store::MemoryStore;
use ralph_core::testing::{ScriptedAgent, Turn, conformance};

use crate::support::*;

#[tokio::test]
async fn both_stores_keep_the_contract() {
    let (memory, project) = (MemoryStore::new(), Project::plain());
    assert_eq!(conformance::store(|| memory.clone()).await, [""; 0]);
    assert_eq!(conformance::store(|| project.store()).await, [""; 0]);
}

const JOURNAL: &str = "../state/night/journal.jsonl";

fn two_steps(project: &Project) -> ralph_core::LoopBuilder {
    let agent =
        ScriptedAgent::by_iteration(|n| Turn::new().edit(n.to_string(), "text\n").say("Said."));
    project
        .in_place(agent)
        .gate(CommandGate::shell("echo checked; test -e 2"))
        .store(project.store())
}

async fn after_one_step() -> Project {
    let project = Project::git("");
    let _ = two_steps(&project).start().await.unwrap().step().await.unwrap();
    project
}

#[tokio::test]
async fn each_iteration_leaves_its_prompt_transcript_gate_output_and_diff() {
    let project = after_one_step().await;
    let files = project.sh("cd ../state/night/attempts/0001; head -1 prompt.txt; cat transcript.log gate-*; tail -1 diff.patch");
    assert_eq!(files, "Do the work.\nSaid.\nchecked\n+text");
}

#[tokio::test]
async fn a_torn_last_record_is_dropped_and_a_resaved_journal_reads_the_same() {
    let edits = [
        r#"printf '{"v":1,"seq":' >> J"#,
        "head -c 40 /dev/zero >> J",
        "printf %s \"$(cat J)\" > ../t; cat ../t > J",
        r#"awk '{ printf "%s\r\n\n", $0 }' J > ../t; cat ../t > J"#,
    ];
    for edit in edits {
        let project = after_one_step().await;
        project.sh(&edit.replace('J', JOURNAL));
        assert_eq!(
            two_steps(&project).resume(&run()).await.unwrap().run().await.unwrap().iterations,
            2,
            "{edit}"
        );
        assert!(
            project.store().state(&run()).await.unwrap().outcome().unwrap().is_completed(),
            "{edit}"
        );
    }
}

#[tokio::test]
async fn damage_or_a_newer_format_is_refused_by_name_and_left_untouched() {
    for (edit, said) in [
        ("3s/{/garbage/", "line 3"),
        ("3d", "stands in place 2"),
        ("3s/\"v\":[0-9]*/\"v\":99/", "version 99"),
        ("1d", "opened"),
    ] {
        let project = after_one_step().await;
        let before = project.sh(&format!("sed '{edit}' {JOURNAL} > ../t; cat ../t > {JOURNAL}; printf torn >> {JOURNAL}; cat {JOURNAL}"));
        assert_has(&two_steps(&project).resume(&run()).await.unwrap_err().to_string(), said);
        assert_eq!(project.sh(&format!("cat {JOURNAL}")), before);
    }
}

#[tokio::test]
async fn a_live_run_is_locked_and_a_journal_removed_under_it_is_an_error() {
    let project = after_one_step().await;
    let live = two_steps(&project).resume(&run()).await.unwrap();
    assert!(project.store().is_live(&run()).await.unwrap());
    assert_has(&two_steps(&project).resume(&run()).await.unwrap_err().to_string(), "in use");
    project.sh("rm -r ../state");
    assert!(matches!(live.run().await, Err(Error::Store(_))));
}

#[tokio::test]
async fn a_run_whose_journal_cannot_be_opened_is_listed_and_gives_its_error() {
    let project = after_one_step().await;
    // A link to itself cannot be opened even by root.
    project.sh(&format!("rm {JOURNAL}; ln -s journal.jsonl {JOURNAL}"));
    assert_eq!(project.store().runs().await.unwrap(), [run()]);
    assert!(project.store().load(&run()).await.is_err());
}

#[tokio::test]
async fn discarding_a_run_removes_a_read_only_module_cache() {
    let project = after_one_step().await;
    project.sh(
        "cd ../state/night; mkdir -p scratch/mod; touch scratch/mod/a.go; chmod -R a-w scratch/mod",
    );
    project.store().open(&run()).await.unwrap().discard().await.unwrap();
    assert!(!project.store().dir().join("night").exists());
}

#[tokio::test]
async fn a_run_whose_name_looks_like_a_lanes_is_an_ordinary_run() {
    let (project, name) = (Project::git(""), "x--lane-1".parse::<RunId>().unwrap());
    let agent = shell(&["touch done"]);
    let describe = || {
        project
            .in_clone(agent.clone())
            .id(name.clone())
            .gate(CommandGate::shell("test -e done"))
            .store(project.store())
    };
    assert!(finish(describe().standard_guards()).await.verified);
    assert_eq!(project.store().runs().await.unwrap(), std::slice::from_ref(&name));
    describe().merge(&name).await.unwrap();
    assert!(project.dir.join("done").exists());
}
