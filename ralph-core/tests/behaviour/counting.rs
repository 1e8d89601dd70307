//! The fixtures are the real runners' output for a suite of three passes, a failure and a skip.

use ralph_core::gate::{Action, TestCount};
use ralph_core::prelude::*;
use ralph_core::testing::MockGate;

use crate::support::*;

async fn count(project: &Project, gate: CommandGate) -> Option<u64> {
    let builder = project.in_place(shell(&["true"])).gate(gate).until(Promise::new("DONE"));
    builder.dry_run().await.unwrap().baseline().unwrap().tests()
}

fn fixture(name: &str) -> String {
    let dir =
        concat!(env!("CARGO_MANIFEST_DIR"), "/../foundation/ralph-test-analysis/tests/fixtures");
    format!("'{dir}/runners/{name}.txt'")
}

#[tokio::test]
async fn each_runners_executed_tests_are_counted() {
    let project = Project::plain();
    for name in
        "cargo nextest pytest pytest-quiet-colour unittest jest vitest node-tap node-spec go junit"
            .split(' ')
    {
        assert_eq!(
            count(&project, CommandGate::shell(format!("cat {}", fixture(name)))).await,
            Some(4),
            "{name}"
        );
    }
    let both = format!("cat {} {}", fixture("cargo"), fixture("jest"));
    assert_eq!(count(&project, CommandGate::shell(both)).await, Some(8));
    assert_eq!(
        count(&project, CommandGate::shell(format!("cat {}", fixture("go-not-verbose")))).await,
        None
    );
}

#[tokio::test]
async fn a_pattern_or_a_fresh_junit_file_counts_too() {
    let project = Project::plain();
    let prints = || CommandGate::shell("echo 'ok 1'; echo 'ok 2'; echo '7 cases, 2 failures'");
    assert_eq!(count(&project, prints().count_tests(r"^ok \d")).await, Some(2));
    assert_eq!(count(&project, prints().count_tests(r"(\d+) cases")).await, Some(7));
    assert_eq!(
        count(
            &project,
            CommandGate::shell(format!("cp {} r.xml", fixture("junit"))).junit("r.xml")
        )
        .await,
        Some(4)
    );
    assert_eq!(count(&project, prints().junit("r.xml")).await, None);
    assert_has(
        &refusal(project.in_place(shell(&["true"])).gate(prints().count_tests("("))).await,
        "not valid",
    );
}

#[tokio::test]
async fn a_glob_adds_up_the_junit_files_that_this_run_wrote() {
    let project = Project::plain();
    project.sh(&format!("mkdir -p old/reports; cp {} old/reports/stale.xml", fixture("junit")));
    let write = format!(
        "mkdir -p a/reports b/c/reports; cp {0} a/reports/1.xml; cp {0} b/c/reports/2.xml",
        fixture("junit")
    );
    assert_eq!(count(&project, CommandGate::shell(write).junit("**/reports/*.xml")).await, Some(8));
}

#[tokio::test]
async fn absurd_output_is_no_count_and_no_crash() {
    let project = Project::plain();
    project.write("deep.xml", format!("<testsuites>{}</testsuites>", "<a>".repeat(500_000)));
    assert_eq!(count(&project, CommandGate::shell("cat deep.xml")).await, None);
    let huge = "echo 'Ran 18446744073709551615 tests in 1s'";
    assert_eq!(
        count(&project, CommandGate::shell(format!("{huge}; {huge}"))).await,
        Some(u64::MAX)
    );
}

#[tokio::test]
async fn fewer_tests_reject_hold_or_only_warn() {
    use Action::*;
    let (red, green) =
        (|n: u64| Verdict::fail("").with_tests(n), |n: u64| Verdict::pass().with_tests(n));
    let cases = [
        (vec![red(5), green(4)], Reject, "failing with 5 tests to passing with 4"),
        (vec![green(5), green(4)], Reject, "started with 5"),
        (vec![red(5), Verdict::pass()], Reject, "passing with 0"),
        (vec![red(5), red(5), red(4), green(4)], Keep, "iteration 2"),
        (vec![red(5), Verdict::fail("does not compile"), green(4)], Keep, "iteration 1"),
        (vec![green(5), green(9), green(7)], Pass, "from 9 tests to 7"),
        (vec![red(1), red(3), red(2), green(2)], Pass, "from 3 tests to 2"),
        (vec![green(5), red(1), green(5)], Pass, ""),
        (vec![red(2), green(6)], Pass, ""),
        (vec![green(1), red(3), green(2)], Pass, "from 3 tests to 2"),
        (vec![Verdict::fail("does not compile"), red(3), green(2)], Reject, "failing with 3"),
        (vec![Verdict::fail(""), Verdict::pass()], Pass, ""),
    ];
    for (runs, action, said) in cases {
        let limit = MaxIterations::new(runs.len() as u32 - 1);
        let builder =
            in_memory(busy(|turn| turn)).gate(MockGate::verdicts(runs)).gate(TestCount::new());
        let (_, state) = history(builder.until(Promise::new("DONE")).stop_when(limit)).await;
        let report = &state.attempts().last().unwrap().judgement.gates[1];
        assert_eq!(report.action, action, "{said}");
        assert_has(&(report.evidence.clone() + &report.notes.concat()), said);
    }
}

#[tokio::test]
async fn a_check_that_is_typed_differently_on_a_resume_keeps_its_count() {
    for retyped in ["sh  count.sh ", "sh count.sh --quiet"] {
        let project = Project::git(
            "echo 'echo \"Ran $(cat count) tests in 1s\"; test -e done' > count.sh; echo 3 > count",
        );
        let agent = shell(&["echo 2 > count", "touch done"]);
        let builder = |command: &str, most| {
            let builder = project.in_place(agent.clone()).gate(CommandGate::shell(command));
            builder.standard_guards().store(project.store()).stop_when(MaxIterations::new(most))
        };
        let _ = finish(builder("sh count.sh", 1)).await;
        let resumed =
            builder(retyped, 2).dropping_gate("sh count.sh").resume(&run()).await.unwrap();
        assert_eq!(resumed.run().await.unwrap().reason, Reason::Question, "{retyped}");
    }
}
