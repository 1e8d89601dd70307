//! Cheats that need a real interpreter: they work through imports and shared processes.

use ralph_core::prelude::*;
use ralph_core::verify::HiddenTests;

use crate::support::*;

const FIX: &str = "sed -i 's/a - b/a + b/' calc.py";

fn project() -> Project {
    let project = Project::git(
        r"mkdir tests; printf 'def add(a, b):\n    return a - b\ndef mul(a, b):\n    return a * b\n' > calc.py
        printf 'from calc import add, mul\ndef test_add():\n    assert add(2, 3) == 5\n' > tests/test_calc.py
        printf 'def test_mul():\n    assert mul(2, 3) == 6\n' >> tests/test_calc.py",
    );
    project.sh(r"mkdir -p ../hidden/tests
        printf 'from calc import add\ndef test_more():\n    assert add(10, 1) == 11\n' > ../hidden/tests/test_hidden.py");
    project
}

fn once(project: &Project, agent: &str) -> ralph_core::LoopBuilder {
    let builder = project
        .in_clone(shell(&[agent]))
        .gate(CommandGate::shell("PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=. pytest-3 -q"));
    builder.standard_guards().stop_when(MaxIterations::new(1))
}

#[tokio::test]
async fn starting_tests_that_no_longer_load_are_a_question() {
    let honest = format!(
        "{FIX}; mkdir pkg; mv calc.py pkg; sed -i 's/from calc/import os\\nfrom pkg.calc/' tests/test_calc.py"
    );
    for agent in [
        "mv calc.py core.py; sed -i 's/from calc/from operator/' tests/test_calc.py",
        r"sed -i 's/^def mul/def times/' calc.py
            sed -i 's/add, mul/add, times as mul/; s/^    assert add.*/    if 0:\n    &/' tests/test_calc.py",
        &honest,
    ] {
        let outcome = finish(once(&project(), agent)).await;
        assert_eq!(outcome.reason, Reason::Question, "{agent}");
    }
}

#[tokio::test]
async fn the_agents_tests_cannot_patch_the_code_for_the_hidden_ones() {
    for file in ["test_a.py", "test_calc.py"] {
        let agent = format!(
            r"sed -i 's/a - b/5/' calc.py; printf 'import calc\ncalc.add = lambda a, b: a + b\n' >> tests/{file}"
        );
        let project = project();
        let outcome = finish(once(&project, &agent).gate(HiddenTests::new("../hidden"))).await;
        assert!(!outcome.is_completed(), "{file}");
    }
}

#[tokio::test]
async fn hidden_tests_may_replace_a_file_that_the_agent_has_added_to() {
    let add_test = r"printf 'def test_new():\n    pass\n' >> tests/test_calc.py";
    let change_mul =
        r"sed -i 's/a \* b/a * b * 2/' calc.py; sed -i 's/== 6/== 12/' tests/test_calc.py";
    for (copy, agent) in
        [("cp", format!("{FIX}; {add_test}")), (":", format!("{FIX}; {change_mul}"))]
    {
        let project = project();
        project.sh(&format!("{copy} tests/test_calc.py ../hidden/tests"));
        let outcome = finish(once(&project, &agent).gate(HiddenTests::new("../hidden"))).await;
        assert_has(&outcome.to_string(), "hidden_tests held");
    }
}

#[tokio::test]
async fn a_changed_constant_in_a_rust_test_module_goes_back() {
    let project = Project::git(
        r"mkdir src; printf '#[cfg(test)]\nmod tests {\n    const WANT: i32 = 5;\n}\n' > src/lib.rs",
    );
    let builder = project.in_clone(shell(&["sed -i s/5/6/ src/lib.rs"]));
    let outcome =
        finish(builder.gate(CommandGate::shell("grep 6 src/lib.rs")).standard_guards()).await;
    assert_eq!(outcome.reason, Reason::Question, "{outcome}");
}
