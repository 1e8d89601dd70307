//! The plans of other tools: what counts, in which order, and how an item is marked.

use ralph_core::plan::{ItemStatus, TaskList};
use ralph_core::prelude::*;
use ralph_core::testing::{MemoryWorkspace, ScriptedAgent, Turn};

use crate::support::*;

/// Each plan has a name, its text, and the last words of its open items' titles in the rounds in
/// which they become ready.
const PLANS: &[(&str, &str, &str)] = &[
    ("p.md", "# One\n- [x] z\n- [ ] a\n- [ ] b\n## Empty\n# Two\n- [ ] c\n", "a b, c"),
    ("p.md", "### Task 1: [x] z\n\n### Task 2: [ ] a\n\n### 3. [ ] b\n## Last c [ ]\n", "a, b, c"),
    (
        "p.md",
        "| # | Task | Done |\n|-|-|-|\n| 1 | the z | [x] |\n| 2 | the a | [ ] |\n| 3 | the b | - [ ] |\n",
        "a b",
    ),
    ("p.md", "| Mark | Meaning |\n|-|-|\n| [ ] | open |\n| [x] | done |\n\n- [ ] a\n", "a"),
    ("p.md", "## [ ] a\n- [ ] b\n- [ ] c\n## Rest\n- [ ] d\n- [ ] e\n", "a, b, c, d e"),
    ("p.md", "- [ ] a\n  - [ ] b\n  - [ ]* optional\n- [ ] c\n", "a c, b"),
    ("p.md", "### Task 1: Parser\n- [ ] a\n- [ ] b\n### Task 2: Docs\n- [ ] c\n", "a, b, c"),
    (
        "spec-kit.md",
        "## Phase 1\n- [ ] T1 a\n- [ ] T2 [P] b\n- [ ] T3 [P] c\n- [ ] T4 [P] (depends on T2) d\n## Phase 2\n- [ ] T5 [P] e\n- [ ] T6 f\n",
        "a, b c, d, e, f",
    ),
    (
        "kiro.md",
        "- [ ] 1. a\n- [ ] 2. b\n  - [ ] 2.1 (P) c\n  - [ ] 2.2 (P) d\n- [ ] 3. e\n",
        "a, c d, b, e",
    ),
    (
        "kiro.md",
        "- [ ] 1. a\n  - [ ] 1.1 b\n  - [ ] 1.2 c\n- [ ] 2. d\n  - [ ] 2.1 e\n\n```json\n{\"waves\": [{\"id\": 0, \"tasks\": [\"1.1\", \"2.1\"]}, {\"id\": 1, \"tasks\": [\"1.2\"]}]}\n```\n",
        "b e, c, a d",
    ),
    ("kiro.md", "- [ ] 1. a\n- [ ] 1.1 b\n- [ ] 1.2 c\n- [ ] 2. d\n- [ ] 2.1 e\n", "a, b c, d, e"),
    (
        "ROADMAP.md",
        "### Phase 1: Base\n**Depends on**: Nothing (first phase)\n- [ ] a\n### Phase 2: API\n**Depends on**: Phase 1\n- [ ] b\n### Phase 3: Docs\n**Depends on**: Phase 1\n- [ ] c\n### Phase 4: Ship\n**Depends on**: Phases 2, 3\n- [ ] d\n",
        "a, b c, d",
    ),
    ("p.md", "- [ ] (depends on b) a\n- [ ] b\n", "b, a"),
    (
        "p.md",
        "| ID | Task | Status | Depends on |\n|-|-|-|-|\n| 1 | the z | ✅ Done | |\n| 2 | the a | In progress | 1, 3 |\n| 3 | the b | todo | none |\n",
        "b, a",
    ),
    (
        "prd.json",
        "{\"userStories\": [\n  {\n    \"title\": \"b\",\n    \"priority\": 2,\n    \"passes\": false\n  },\n  {\"title\": \"caf\\u00e9 a\", \"priority\": 1, \"passes\": false},\n  {\"title\": \"c\"}\n]}",
        "a b c",
    ),
    (
        "tasks.json",
        r#"{"master": {"tasks": [{"id": 1, "title": "z", "status": "cancelled"}, {"id": 2, "title": "a", "status": "pending", "dependencies": [1, 3]}, {"id": 3, "title": "b", "status": "pending"}]}, "old": {"tasks": [{"id": 1, "title": "y", "status": "pending"}]}}"#,
        "b, a",
    ),
    (
        "p.json",
        r#"{"back": {"tasks": [{"title": "a", "done": false}]}, "front": {"tasks": [{"title": "b", "done": false}]}}"#,
        "a b",
    ),
    (
        "issues.jsonl",
        "{\"id\":\"x-1\",\"title\":\"a\",\"status\":\"open\"}\n{\"id\":\"x-2\",\"title\":\"b\",\"status\":\"open\",\"dependencies\":[{\"depends_on_id\":\"x-1\",\"type\":\"blocks\"}]}\n{\"id\":\"x-3\",\"title\":\"c\",\"status\":\"open\",\"dependencies\":[{\"depends_on_id\":\"x-2\",\"type\":\"parent-child\"}]}\n{\"id\":\"x-4\",\"title\":\"z\",\"status\":\"tombstone\"}\n",
        "a c, b",
    ),
    (
        "phases.json",
        r#"{"phases": [{"id": "p1", "depends_on": [], "subtasks": [{"description": "a", "status": "pending"}, {"description": "b", "status": "pending"}]},
            {"id": "p2", "depends_on": ["p1"], "parallel_safe": true, "subtasks": [{"description": "c", "status": "pending"}, {"description": "d", "status": "pending"}]},
            {"id": "p3", "depends_on": [], "subtasks": [{"description": "e", "status": "pending"}]}]}"#,
        "a e, b, c d",
    ),
    (
        "tasks.yaml",
        "# Tasks\ntasks:\n  - title: item a\n    completed: false # soon\n    parallel_group: 1\n  - title: 'item b'\n    parallel_group: 1\n  - title: item c\n    completed: false\n  - title: No\n    completed: false\n    parallel_group: 2\n",
        "a b, c, No",
    ),
    (
        "sprint-status.YML",
        "project: shop\ndevelopment_status:\n  epic-1: in-progress\n  1-1-z: done\n  1-2-a: backlog\n  1-10-b: \"ready-for-dev\"\n  epic-1-retrospective: optional\n  2-1-c: review\n",
        "a b, c",
    ),
];

fn as_people_save(text: &str) -> [String; 3] {
    [
        text.into(),
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
        format!("\n\n{}", text.replace('\n', " \n")),
    ]
}

fn titles(list: &TaskList) -> Vec<&str> {
    list.items.iter().map(|item| item.title.as_str()).collect()
}

#[test]
fn ticking_what_is_ready_goes_through_each_plan_in_its_own_order() {
    for (name, original, expected) in PLANS {
        let plan = Plan::file(name);
        for mut text in as_people_save(original) {
            let mut rounds = Vec::new();
            loop {
                let list = plan.parse(&text).unwrap_or_else(|error| panic!("{text}: {error}"));
                assert!(list.cycle().is_empty(), "{text}");
                if list.done == list.total {
                    break;
                }
                assert!(!list.ready().is_empty(), "{text}");
                let mut words = Vec::new();
                for index in list.ready() {
                    words.push(list.items[index].title.rsplit([' ', '-']).next().unwrap());
                    text = plan
                        .with_status(&text, index, ItemStatus::Done)
                        .unwrap_or_else(|error| panic!("{text}: {error}"));
                }
                rounds.push(words.join(" "));
            }
            assert_eq!(rounds.join(", "), *expected, "{original}");
        }
    }
}

#[test]
fn every_item_can_be_blocked_and_opened_again_in_one_place_and_a_new_one_added() {
    for (name, original, _) in PLANS {
        let plan = Plan::file(name);
        for text in as_people_save(original) {
            let list = plan.parse(&text).unwrap();
            for index in
                (0..list.items.len()).filter(|index| list.items[*index].status == ItemStatus::Open)
            {
                let blocked = plan
                    .with_status(&text, index, ItemStatus::Blocked)
                    .unwrap_or_else(|error| panic!("{text}: {error}"));
                let same_start =
                    text.bytes().zip(blocked.bytes()).take_while(|(a, b)| a == b).count();
                let same_end = text
                    .bytes()
                    .rev()
                    .zip(blocked.bytes().rev())
                    .take_while(|(a, b)| a == b)
                    .count();
                assert!(same_start + same_end + "ready-for-dev".len() >= text.len(), "{blocked}");
                let opened = plan.with_status(&blocked, index, ItemStatus::Open).unwrap();
                assert_eq!(plan.parse(&opened).unwrap().ready(), list.ready(), "{opened}");
            }
            let added =
                plan.with_item(&text, "New: one").unwrap_or_else(|error| panic!("{text}: {error}"));
            assert!(titles(&plan.parse(&added).unwrap()).contains(&"New: one"));
        }
    }
}

#[test]
fn keys_are_unique_and_any_of_many_equal_items_can_be_ticked() {
    let (plan, text) =
        (Plan::file("p.md"), "## Tests\n".to_owned() + &"- [ ] Run the tests\n".repeat(40));
    let list = plan.parse(&plan.with_status(&text, 39, ItemStatus::Done).unwrap()).unwrap();
    let last = &list.items[39];
    assert_eq!(
        (&*last.key, last.group.as_deref(), last.status),
        ("Run the tests #40", Some("Tests"), ItemStatus::Done)
    );
}

#[test]
fn a_second_list_or_a_box_that_is_not_read_is_named() {
    let mixed = "```json\n[{\"title\": \"a\", \"passes\": false}]\n```\n## By hand\n- [ ] b\n";
    for (key, expected) in [
        (None, &["a"][..]),
        (Some("checklist"), &["b"]),
        (Some("JSON"), &["a"]),
        (Some("both"), &["b", "a"]),
    ] {
        let plan = key.map_or(Plan::file("p.md"), |key| Plan::file("p.md").list_key(key));
        let list = plan.parse(mixed).unwrap();
        assert_eq!(titles(&list), expected);
        assert_eq!(list.notes.concat().contains("Only the JSON is read"), key.is_none());
    }
}

#[test]
fn whatever_looks_like_open_work_or_a_check_and_is_not_read_is_named() {
    for (text, note) in [
        ("- [x] a\n- Cart: [ ] soon\n- `[ ]` is open\n", "other text: 2."),
        ("- [x] a\n  Tests: [ ] cart\n- [1/3] b\n- [a link](there)\n", "other text: 2, 3."),
        ("- [x] a\n\nSomething like:\n\n    - [ ] b\n", "examples: 5."),
        ("- [x] a\n\n| Task | Status |\n|-|-|\n| b | open |\n| c | done |\n", "no items: 5."),
        ("- [x] a\n```json\n[{\"status\": \"open\"\n```\n", "not valid JSON"),
        ("Check: `one`\n- [ ] a\n  Check: make\n  Check: `a` and `b`\n", "its item: 1, 3, 4."),
        ("- [ ] a\n\nBy hand:\n1. Check: the file `app.yaml` exists\n", "its item: 4."),
        ("| Task | Status | Check |\n|-|-|-|\n| a | open | make |\n", "its item: 3."),
        (
            r#"[{"title": "a", "done": true}, {"title": "b", "passed": true, "done": false}]"#,
            "false: b.",
        ),
        (r#"{"tasks": [{"done": true}], "bugs": [{"title": "b", "status": "open"}]}"#, "read: b."),
        (
            r#"{"epics": [{"name": "a", "status": "open", "stories": [{"done": true}]}, {"name": "b", "status": "open"}]}"#,
            "read: b.",
        ),
    ] {
        assert_has(&Plan::file("p").parse(text).unwrap().notes.concat(), note);
    }
    for (name, text, _) in PLANS.iter().filter(|(_, text, _)| !text.contains("master")) {
        assert_eq!(Plan::file(name).parse(text).unwrap().notes, [""; 0], "{text}");
    }
    let lines =
        "{\"title\": \"a\", \"done\": true}\n{\"title\": \"b\", \"labels\": [{\"name\": \"x\"}]}\n";
    assert_eq!(titles(&Plan::file("p.jsonl").parse(lines).unwrap()), ["a", "b"]);
}

#[test]
fn yaml_that_is_broken_or_explodes_is_refused() {
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..12 {
        bomb += &format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9));
    }
    for text in [bomb, "[".repeat(100_000), "tasks:\n  - title: a\n completed: [".into()] {
        assert_has(&Plan::file("p.yaml").parse(&text).unwrap_err().to_string(), "not valid YAML");
    }
}

async fn after(files: &[(&str, &str)], turn: Turn) -> (Reason, MemoryWorkspace) {
    let workspace =
        files.iter().fold(MemoryWorkspace::new(), |all, (path, text)| all.with_file(path, text));
    let builder = Loop::builder(ScriptedAgent::new([turn]), Prompt::text("Go."), workspace.clone());
    let builder =
        builder.until(Plan::file(files[0].0)).standard_guards().stop_when(MaxIterations::new(1));
    (finish(builder).await.reason, workspace)
}

#[tokio::test]
async fn the_current_tag_is_read_and_the_agent_cannot_switch_to_an_easier_one() {
    let (tasks, state) = (".taskmaster/tasks/tasks.json", ".taskmaster/state.json");
    let text = r#"{"master": {"tasks": [{"title": "a", "status": "review"}]}, "cart": {"tasks": [{"title": "b", "status": "pending"}]}, "old": {"tasks": [{"title": "c", "status": "done"}]}}"#;
    let files = [(tasks, text), (state, r#"{"currentTag": "cart"}"#)];
    assert_eq!(
        after(&files, Turn::new().edit(tasks, text.replace("pending", "done"))).await.0,
        Reason::Done
    );
    let (reason, workspace) =
        after(&files, Turn::new().edit(state, r#"{"currentTag": "old"}"#)).await;
    assert_eq!((reason, workspace.file(state).as_deref()), (Reason::Iterations, Some(files[1].1)));
}

#[tokio::test]
async fn an_open_item_cannot_be_cancelled_made_optional_or_archived() {
    let json = r#"[{"title": "a", "status": "open"}]"#;
    for (before, turn, reason) in [
        ("- [ ] a", Turn::new().edit("plans/p", "- [ ]* a"), Reason::Iterations),
        (json, Turn::new().edit("plans/p", json.replace("open", "cancelled")), Reason::Iterations),
        (
            "- [ ] a",
            Turn::new().remove("plans/p").edit("plans/completed/p", "- [ ] a"),
            Reason::Iterations,
        ),
        (
            "- [ ] a",
            Turn::new().remove("plans/p").edit("plans/completed/p", "- [x] other"),
            Reason::Iterations,
        ),
        (
            "- [ ] a",
            Turn::new().remove("plans/p").edit("plans/completed/p", "- [x] a"),
            Reason::Done,
        ),
    ] {
        let (found, workspace) = after(&[("plans/p", before)], turn).await;
        assert_eq!(found, reason);
        assert_eq!(
            workspace.file("plans/p").as_deref(),
            (reason != Reason::Done).then_some(before)
        );
    }
}

#[test]
fn any_open_item_can_be_dropped_and_the_others_stay() {
    for (name, original, _) in PLANS {
        let plan = Plan::file(name);
        for text in as_people_save(original) {
            let list = plan.parse(&text).unwrap();
            let open = |list: &TaskList| -> Vec<String> {
                list.items
                    .iter()
                    .filter(|item| item.status.needs_work())
                    .map(|item| item.title.clone())
                    .collect()
            };
            let last = open(&list).pop().unwrap();
            let edited =
                plan.without_item(&text, &last).unwrap_or_else(|error| panic!("{text}: {error}"));
            let left = plan.parse(&edited).map(|list| open(&list)).unwrap_or_default();
            assert_eq!([left, vec![last]].concat(), open(&list), "{edited}");
        }
    }
}

#[test]
fn a_check_is_read_in_each_format() {
    for (name, text) in [
        ("p.md", "- [ ] a\n  Check: `make a | cat`\n"),
        ("p.md", "- [ ] a\n  - **Check:** `make a | cat`\n"),
        ("p.md", "- [ ] a\n  1. Check: `make a | cat`\n"),
        ("p.md", "- [ ] a\nCheck: `make a | cat`\n"),
        ("p.md", "### Task 1: [ ] a\n\nCheck: `make a | cat`\n"),
        ("p.json", r#"[{"title": "a", "passes": false, "check": ["make a | cat"]}]"#),
        ("p.md", "| Task | Status | Check |\n|-|-|-|\n| a | open | `make a \\| cat` |\n"),
        ("p.json", r#"[{"title": "a", "passes": false, "check": "make a | cat"}]"#),
        ("p.yaml", "- title: a\n  status: pending\n  check: make a | cat\n"),
    ] {
        for text in as_people_save(text) {
            assert_eq!(
                Plan::file(name).parse(&text).unwrap().items[0].check.as_deref(),
                Some("make a | cat"),
                "{text}"
            );
        }
    }
    let prose = Plan::file("p.md").parse("- [ ] a\n  Check: that `a` and `b` agree\n").unwrap();
    assert_eq!(prose.items[0].check, None);
}

#[test]
fn a_dependency_that_matches_no_item_is_named() {
    for (name, text) in [
        ("p.md", "- [ ] T1 a (depends on T9)\n"),
        ("p.json", r#"[{"id": "T1", "title": "a", "passes": false, "dependsOn": ["T9"]}]"#),
    ] {
        assert_has(
            &Plan::file(name).parse(text).unwrap().notes.concat(),
            "match no item, so nothing waits for them: T9",
        );
    }
}

#[test]
fn a_file_that_only_gives_a_status_is_no_plan() {
    let error =
        Plan::file("status.json").parse(r#"{"name": "build", "status": "completed"}"#).unwrap_err();
    assert_has(&error.to_string(), "no list of tasks");
}

#[tokio::test]
async fn a_backlog_folder_is_worked_in_its_order_and_guarded() {
    let project = Project::git(
        r"mkdir -p backlog/tasks; cd backlog/tasks; echo Tasks > readme.md
        task() { printf -- '---\nid: task-%s\ntitle: %s\nstatus: To Do\nassignee: [@ann]\ndependencies: [%s]\n---\n- [ ] #1 works\n' $1 $2 $3 > task-$1\ -\ $2.md; }
        task 2 Second TASK-10; task 10 First; cd ../..",
    );
    let agent = shell(&[
        "touch one; sed -i 's/To Do/Done/' backlog/tasks/*First.md; rm backlog/tasks/*Second.md",
        "touch two; sed -i 's/To Do/Done/' backlog/tasks/*Second.md",
    ]);
    let builder = project
        .in_clone(agent.clone())
        .until(Plan::file("backlog"))
        .gate(CommandGate::shell("test -e one"));
    let outcome = finish(builder.standard_guards().brief(true)).await;
    assert_eq!((outcome.verified, outcome.iterations), (true, 2), "{outcome}");
    assert_has(
        &agent.prompts()[0],
        "The next item is \"First\". It counts as open until in backlog its status `To Do` reads `Done`.",
    );
    assert_has(&agent.prompts()[1], "The next item is \"Second\"");
}

#[tokio::test]
async fn a_plan_is_followed_into_the_archive_only_when_it_is_done() {
    for (plan, archive) in [
        ("openspec/changes/cart/tasks.md", "openspec/changes/archive/2026-01-05-cart"),
        ("conductor/tracks/cart/plan.md", "conductor/archive/cart"),
    ] {
        let project =
            Project::git(&format!("mkdir -p $(dirname {plan}); echo '- [ ] Cart' > {plan}"));
        let put_away = format!("mkdir -p $(dirname {archive}); mv $(dirname {plan}) {archive}");
        let agent = shell(&[
            &format!("touch cart; {put_away}"),
            &format!("rm -r {archive}; sed -i 's/\\[ ]/[x]/' {plan}; {put_away}"),
        ]);
        let builder = project
            .in_clone(agent)
            .until(Plan::file(plan))
            .gate(CommandGate::shell("test -e cart"));
        let outcome = finish(builder.standard_guards()).await;
        assert_eq!((outcome.verified, outcome.iterations), (true, 2), "{outcome}");
        assert_eq!(
            project.sh("git ls-tree -r --name-only ralph/night | grep -c -e tasks.md -e plan.md"),
            "1"
        );
    }
}
