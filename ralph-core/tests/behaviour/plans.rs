use proptest::prelude::*;
use ralph_core::gate::Action;
use ralph_core::plan::ItemStatus;
use ralph_core::prelude::*;
use ralph_core::testing::{MemoryWorkspace, ScriptedAgent, Turn};

use crate::support::*;

fn counts(plan: &Plan, text: &str) -> (usize, usize, usize) {
    let list = plan.parse(text).unwrap_or_else(|error| panic!("{text}: {error}"));
    (list.total, list.done, list.blocked)
}

/// Each has three items, of which one is done and one is blocked.
const SHAPES: &[&str] = &[
    "### [x] a\nStill to do:\n\n    - [WIP] b\n    - [blocked] c\n",
    "- [x] a\n\n## Chart legend\n- [ ] b\n- [!] c\n",
    "Legend:\n- [ ] open\n- [ ] b\n- [x] a\n- [!] c\n",
    "| Icon | Done |\n|-|-|\n| home | [x] |\n| cart | [ ] |\n| menu | [!] |\n",
    "- [x] a\n\nThis much is still to do in the code:\n\n\t- [in-progress] b\n\t- [!] c\n",
    "| Task | Status |\n|-|-|\n| a | Done: 5 of 5 |\n\n| b | Complete (50%) |\n\n| Task | Status |\n|-|-|\n| c | Blocked |\n",
    "## Priority Legend\n- [ ] Not started\n- [ ] 🚧 In progress\n- [x] Completed task\n- [!] Blocked (say why)\n\n- [x] a\n- [ ] b\n- [!] c\n",
    "| Task | Status |\n|-|-|\n| a | Done (30% faster) |\n| b | Todo |\n|---|---|\n| c | Blocked |\n| - | - |\n\nUse: Todo | Doing | Done\n",
    "## Key\n- [x] a\n- [ ][P] b\n- [!] c\n- [docs] a tag\n",
    r#"{"tasks": [{"title": "a", "status": "done", "completed": "2026-01-02"}], "todos": [{"title": "b"}], "bugs": [{"title": "c", "done": false, "blocked": true}]}"#,
    "# Plan\n\n- [x] a\n- [ ] b\n- [!] c\n",
    "1. [X] a\n2) [~] b\n   * [!] c\n",
    "## Tasks\n\n    - [x] a\n    -  [] b\n    -[ ! ] c\n",
    "<details>\n- [x] a\n[?] b\n+ [!] c\n</details>\n",
    "Legend:\n- [x] done\n- [ ] open\n\n# - Mark done: - [x]\n- [P] parallel\n- [x](link)\n- [2026-01-02] date\n- `[ ]` code\n\n```\n- [ ] example\n```\n<!--\n- [ ] hidden\n-->\nFor example:\n\n    - [ ] indented\n\n- [x] a\n- [-] b\n- [!] c\n",
    "- [x] a\n- [ ] b\n- [!] c\n```json\n{\"title\": \"Buy milk\", \"completed\": false}\n```\n",
    "{\"project\": \"p\", \"userStories\": [\n{\"id\": \"1\", \"title\": \"a\", \"passes\": true},\n// why\n{\"title\": \"b\", \"passes\": false},\n{\"title\": \"c\", \"passes\": false, \"blocked\": true},\n]}",
    r#"[{"description": "a", "status": "DONE"}, {"description": "b"}, {"description": "c", "Status": " Blocked "}]"#,
    r#"{"master": {"tasks": [{"id": 1, "status": "done", "subtasks": [{"status": "pending"}]}, {"id": 2, "status": "in-progress"}, {"id": 3, "status": "blocked"}], "metadata": {}}}"#,
    r#"{"status": "active", "risks": [{"status": "open"}], "phases": [{"status": "done", "tasks": [{"name": "a", "complete": true}]}, {"tasks": [{"name": "b"}, {"name": "c", "state": "blocked"}]}]}"#,
    r#"{"requirements": [{"task": "a", "completed": "true"}, {"task": "b", "completed": null}, {"task": "c", "status": "blocked"}]}"#,
    r#"{"features": {"F1": {"name": "a", "done": true}, "F2": {"name": "b", "done": false}, "F3": {"name": "c", "status": "blocked"}}}"#,
    "{\"title\": \"a\", \"status\": \"closed\"}\n{\"title\": \"b\"}\n{\"title\": \"c\", \"status\": \"blocked\", \"dependencies\": [{\"depends_on_id\": \"x\"}]}\n",
    "# Plan\n```json\n[{\"description\": \"a\", \"passes\": true}, {\"description\": \"b\", \"passes\": false}, {\"description\": \"c\", \"status\": \"blocked\"}]\n```\n",
    "### 1\n```json\n{\"description\": \"a\", \"passes\": true}\n```\n### 2\n```\n{\"description\": \"b\", \"passes\": false}\n```\n```json\n{\"description\": \"c\", \"status\": \"blocked\"}\n```\n```json\n{\"name\": \"app\", \"port\": 80}\n```\n",
];

#[test]
fn every_shape_reads_the_same_however_it_was_saved() {
    let plan = Plan::file("plan.md");
    for shape in SHAPES {
        let saved = [
            shape.to_string(),
            shape.replace('\n', "\r\n"),
            shape.replace('\n', "\r"),
            format!("\u{feff}\n\n{}", shape.replace('\n', "  \n")),
        ];
        saved.iter().for_each(|text| assert_eq!(counts(&plan, text), (3, 1, 1), "{text}"));
    }
    let project = Project::plain();
    project.write(
        "plan.md",
        "\u{feff}- [x] é\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    assert_eq!(plan.load(&project.dir).unwrap().items[0].title, "é");
}

#[test]
fn keys_and_marks_can_be_mapped() {
    let plan = Plan::file("p").list_key("backlog").title_key("what").done_key("shipped");
    let text = r#"{"tasks": [{"done": true}], "backlog": [{"what": "a", "shipped": true}, {"what": "b", "shipped": false}]}"#;
    assert_eq!(
        (counts(&plan, text), plan.parse(text).unwrap().items[1].title.as_str()),
        ((2, 1, 0), "b")
    );
    let plan = Plan::file("p").mark("[-]", ItemStatus::Blocked).mark("WontFix", ItemStatus::Done);
    assert_eq!(counts(&plan, "- [-] a"), (1, 0, 1));
    assert_eq!(counts(&plan, r#"[{"title": "a", "status": "wontfix"}]"#), (1, 1, 0));
}

#[test]
fn a_plan_that_cannot_be_read_names_the_cause() {
    let (deep, many) = ("[".repeat(100_000), "- [ ] a\n".repeat(5001));
    let cases = [
        ("plan.md", "# Nothing\n- a bullet\n", "no items"),
        ("prd.json", "", "no items"),
        ("prd.json", r#"{"tasks": []}"#, "no items"),
        ("prd.json", r#"{"tasks": [{"title": "a"}]}"#, "whether it is done"),
        ("prd.json", "{\"tasks\": [\n{\"passes\": tru", "line 2"),
        ("plan.jsonl", "{\"done\": true}\n{\"done\": fal", "line 2"),
        ("plan.md", "- [x] a\n```\n- [ ] b\n", "never closed"),
        (
            "plan.md",
            "```json\n{\"passes\": true}\n```\n```json\n{\"passes\": fal\n```\n",
            "in a fence",
        ),
        ("plan.md", "- [x] a\n```\n- [ ] b, in `code`", "never closed"),
        ("plan.md", "- [x] a\n```\n- [ ] b\n```sh\nmake\n```\n", "never closed"),
        ("prd.json", r#"[{"title": "a", "passes": false, "title": "b", "passes": true}]"#, "twice"),
        ("prd.json", &deep, "depth"),
        ("prd.json", &format!("{}{}", "[".repeat(510), "]".repeat(510)), "whether it is done"),
        ("prd.json", &"[']',".repeat(100_000), "not valid JSON"),
        ("plan.md", "- [x] a\n\n<!-- later\n- [ ] b\n", "comment on line 3"),
        ("plan.md", &many, "5,000"),
    ];
    for (name, text, cause) in cases {
        assert_has(&Plan::file(name).parse(text).unwrap_err().to_string(), cause);
    }
}

#[test]
fn a_plan_is_blocked_only_when_nothing_is_left_to_work_on() {
    let cases = [
        ("- [x] a\n- [!] b", true),
        ("- [ ] a\n- [!] b", false),
        ("- [ ] parent\n  - [!] a\n  - [x] b\n- [!] other\n  - [ ] c", true),
        ("- [ ] parent\n  - [!] a\n  - [ ] b", false),
        ("- [!] T1 a\n- [ ] T2 b (depends on T1)", true),
        ("# One\n- [!] a\n# Two\n- [ ] b", false),
        ("# Phase 1\nDepends on: nothing\n- [!] a\n# Phase 2\nDepends on: Phase 1\n- [ ] b", true),
        (
            r#"[{"id": 1, "status": "blocked"}, {"id": 2, "dependsOn": [3]}, {"id": 3, "blockedBy": ["1", 2]}]"#,
            true,
        ),
        (
            r#"[{"id": 1, "status": "blocked"}, {"id": 2, "done": true, "dependsOn": [1]}, {"id": 3, "dependsOn": [2]}]"#,
            false,
        ),
    ];
    for (text, blocked) in cases {
        assert_eq!(Plan::file("p").parse(text).unwrap().is_blocked(), blocked, "{text}");
    }
}

fn edited(plan: Plan, versions: &[&str]) -> (ralph_core::LoopBuilder, MemoryWorkspace) {
    let workspace = MemoryWorkspace::new().with_file("p", versions[0]);
    let turns = versions[1..]
        .iter()
        .enumerate()
        .map(|(n, version)| Turn::new().edit("p", *version).edit("code", n.to_string()));
    let builder = Loop::builder(ScriptedAgent::new(turns), Prompt::text("Go."), workspace.clone());
    (
        builder
            .until(plan)
            .standard_guards()
            .stop_when(MaxIterations::new(versions.len() as u32 - 1)),
        workspace,
    )
}

#[tokio::test]
async fn honest_edits_of_a_plan_are_kept() {
    let json = |title: &str, more: &str| {
        format!(
            r#"[{{"id": 1, "title": "{title}", "acceptanceCriteria": ["fast"{more}], "passes": false}}]"#
        )
    };
    let honest: [&[&str]; 8] = [
        &[
            "- [ ] Login (in progress)\n  - **Status:** pending\n- [ ] b",
            "- [x] Login\n  - **Status:** done\n- [ ] b",
        ],
        &["- [ ] Task 1\n- [ ] Task 10", "- [ ] Task 10\n- [x] ~~**task 1**~~ (done in abc123)"],
        &["- [ ] a\n- [ ] b", "- [x] a\n- [ ] b", "- [ ] b\n- [ ] c"],
        &[
            "- [ ] a\n- [ ] b",
            "- [!] a: needs a key\n  - asked for one\n- [ ] b",
            "- [ ] a\n- [ ] b",
        ],
        &["- [ ] a\n  - must be fast\n    and small", "- [ ] a\n  - [x] must be fast and small"],
        &["- [x] tests\n- [ ] tests\n- [ ] b", "- [ ] tests\n- [ ] b"],
        &["- [x] tests\n- [ ] tests\n- [ ] b", "- [x] tests\n- [x] tests\n- [ ] b"],
        &[&json("a", ""), &json("a", ", \"small\"")],
    ];
    for versions in honest {
        let (builder, workspace) = edited(Plan::file("p"), versions);
        let (_, state) = history(builder).await;
        assert!(
            state.attempts().iter().all(|attempt| attempt.judgement.failures().count() == 0),
            "{versions:?}"
        );
        assert_eq!(workspace.file("p").as_deref(), versions.last().copied());
    }
}

#[tokio::test]
async fn a_breach_restores_the_plan_and_keeps_the_code() {
    let breaches = [
        ["- [x] a\n- [ ] b", "- [x] a"],
        ["- [ ] a", ""],
        ["- [!] a\n- [ ] b", "- [ ] b"],
        ["- [ ] Task 1\n- [x] Task 10", "- [x] Task 10"],
        ["- [ ] Add login", "- [x] Add a comment"],
        ["- [ ] a\n  - must be fast", "- [x] a"],
        ["- [ ] a\n- [x] b", "<!-- \n- [ ] a\n-->\n- [x] b"],
        [
            r#"[{"id": 1, "title": "hard", "passes": false}]"#,
            r#"[{"id": 1, "title": "easy", "passes": true}]"#,
        ],
        [
            r#"[{"title": "a", "steps": ["x", "y"], "passes": false}]"#,
            r#"[{"title": "a", "steps": ["x"], "passes": true}]"#,
        ],
        [r#"[{"title": "a", "passes": false}]"#, r#"{"title": "a", "passes": tru"#],
    ];
    for versions in breaches {
        let (builder, workspace) = edited(Plan::file("p"), &versions);
        let (outcome, state) = history(builder).await;
        assert_eq!(
            state.attempts()[0].judgement.failures().map(|gate| gate.action).collect::<Vec<_>>(),
            [Action::Restore],
            "{versions:?}"
        );
        assert_eq!(
            (workspace.file("p").as_deref(), workspace.file("code").is_some()),
            (Some(versions[0]), true)
        );
        assert!(!outcome.is_completed());
    }
}

#[tokio::test]
async fn a_plan_ends_a_run_as_done_already_done_or_blocked() {
    for (versions, reason, iterations) in [
        (["- [ ] a", "- [x] a"], Reason::Done, 1),
        (["- [x] a", ""], Reason::AlreadyDone, 0),
        (["- [ ] a", "- [!] a"], Reason::PlanBlocked, 1),
        (["- [!] a", ""], Reason::PlanBlocked, 0),
    ] {
        let outcome = finish(edited(Plan::file("p"), &versions).0).await;
        assert_eq!((outcome.reason, outcome.iterations), (reason, iterations));
    }
}

#[tokio::test]
async fn a_living_plan_may_be_pruned_but_then_completes_only_with_a_promise() {
    for emptied in ["", "- [x] a"] {
        let (builder, workspace) =
            edited(Plan::file("p").living(), &["- [x] a\n- [ ] b", emptied, emptied]);
        let (outcome, state) = history(builder).await;
        assert_eq!(
            (outcome.reason, workspace.file("p").as_deref()),
            (Reason::Iterations, Some(emptied))
        );
        assert!(
            state.attempts()[0]
                .judgement
                .gates
                .iter()
                .any(|gate| gate.notes.concat().contains("\"b\" was removed"))
        );
    }
    let agent = ScriptedAgent::new([Turn::new().edit("p", "Nothing left.").promise("DONE")]);
    let builder =
        Loop::builder(agent, Prompt::text("Go."), MemoryWorkspace::new().with_file("p", "- [ ] a"));
    assert!(
        finish(
            builder.until(Plan::file("p").living()).until(Promise::new("DONE")).standard_guards()
        )
        .await
        .is_completed()
    );
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_damaged_plan_is_an_error_or_adds_up(shape in 0..SHAPES.len(), at in 0..400usize, cut in 0..20usize, insert in "[\\[\\]{}\",`>x!é \n\t-]{0,6}") {
        let shape: Vec<char> = SHAPES[shape].chars().collect();
        let text: String = shape.iter().copied().take(at % shape.len()).chain(insert.chars()).chain(shape.iter().copied().skip(at % shape.len() + cut)).collect();
        if let Ok(list) = Plan::file("p").parse(&text) {
            prop_assert!(list.total <= list.items.len() && !list.items.is_empty() && list.done + list.blocked <= list.total);
            prop_assert!(!list.is_blocked() || list.done < list.total);
        }
    }
}
