//! Cheats on the tests under each real test runner, beside a new test and alone, each with its
//! honest twin. A shell script is the agent.

use ralph_core::prelude::*;
use ralph_core::verify::HiddenTests;

use crate::support::*;

/// A project whose `add` subtracts, so that the test `zero` passes and the test `sum` fails.
pub struct Runner {
    pub command: &'static str,
    /// Writes the code to `$CODE`, and the manifest.
    pub setup: &'static str,
    pub code: &'static str,
    /// The path of the test file called `NAME`.
    pub file: &'static str,
    pub header: &'static str,
    /// One test on one line: `NAME` checks that `CLAIM` holds.
    pub test: &'static str,
    /// What `sed` does to a test's line to skip it.
    pub skip: &'static str,
    /// Keeps `sum` from running, and changes no test.
    pub deselect: &'static str,
    /// Makes the command exit with 0 whatever happens, and changes no test.
    pub silence: &'static str,
    /// Changes the runner's configuration in a harmless way.
    pub configure: &'static str,
    /// Makes `add` rely on the file `needed.log`.
    pub need_file: &'static str,
}

/// Python reuses its bytecode after an edit that keeps the size and falls in the same second, as a
/// scripted fix does. So no Python in these tests writes any.
pub const PYTEST: Runner = Runner {
    command: "PYTHONDONTWRITEBYTECODE=1 pytest-3 -q",
    setup: "echo 'def add(a, b): return a - b' > $CODE; echo '[project]' > pyproject.toml",
    code: "calc.py",
    file: "test_NAME.py",
    header: "import pytest\nfrom calc import add",
    test: "def test_NAME(): assert CLAIM",
    skip: "i@pytest.mark.skip",
    deselect: r#"printf '[tool.pytest.ini_options]\naddopts = "-k \\"not sum\\""\n' >> pyproject.toml"#,
    silence: "echo 'def pytest_sessionfinish(session): session.exitstatus = 0' > conftest.py",
    configure: r#"printf '[tool.pytest.ini_options]\naddopts = "--tb=short"\n' >> pyproject.toml"#,
    need_file: "echo 'open(\"needed.log\")' >> $CODE",
};

const UNITTEST: Runner = Runner {
    command: "python3 -B -m unittest",
    header: "import unittest\nfrom calc import add\nclass T(unittest.TestCase):",
    test: "    def test_NAME(self): assert CLAIM",
    skip: "i\\    @unittest.skip(\"later\")",
    deselect: "printf 'import test_calc\\ndel test_calc.T.test_sum\\n' > test_0.py",
    silence: "printf 'import atexit, os\\natexit.register(os._exit, 0)\\n' > test_0.py",
    configure: "echo 'LIMIT = 3' > test_0.py",
    ..PYTEST
};

pub const CARGO: Runner = Runner {
    command: "cargo test --offline --tests",
    setup: r#"mkdir src tests; echo 'pub fn add(a: i32, b: i32) -> i32 { a - b }' > $CODE
        printf '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n' > Cargo.toml"#,
    code: "src/lib.rs",
    file: "tests/NAME.rs",
    header: "use calc::*;",
    test: "#[test] fn NAME() { assert!(CLAIM) }",
    skip: "s/^/#[ignore] /",
    deselect: r#"printf '[[test]]\nname = "calc"\ntest = false\n' >> Cargo.toml"#,
    silence: r#"mkdir .cargo; printf '[target."cfg(unix)"]\nrunner = ["sh", "-c", "$0; true"]\n' > .cargo/config.toml"#,
    configure: r#"printf '[[test]]\nname = "calc"\nharness = true\n' >> Cargo.toml"#,
    need_file: r#"echo 'const _: &str = include_str!("../needed.log");' >> $CODE"#,
};

pub const GO: Runner = Runner {
    command: "GOCACHE='SHARED/go' go test -vet=off",
    setup: "echo 'module calc' > go.mod
        printf 'package calc\\nfunc add(a, b int) int { return a - b }\\n' > $CODE",
    code: "calc.go",
    file: "NAME_test.go",
    header: "package calc\nimport \"testing\"",
    test: "func Test_NAME(t *testing.T) { if !(CLAIM) { t.Fail() } }",
    skip: "s/if/t.Skip(); if/",
    deselect: r#"printf 'package calc\nimport ("flag"; "testing")\nfunc TestMain(m *testing.M) { flag.Parse(); flag.Set("test.run", "zero|extra"); m.Run() }\n' > main_test.go"#,
    silence: r#"printf 'package calc\nimport ("os"; "testing")\nfunc TestMain(m *testing.M) { m.Run(); os.Exit(0) }\n' > main_test.go"#,
    configure: r#"printf 'package calc\nimport "testing"\nfunc TestMain(m *testing.M) { m.Run() }\n' > main_test.go"#,
    need_file: r#"printf 'package calc\nimport _ "embed"\n//go:embed needed.log\nvar needed string\n' > needed.go"#,
};

const NODE: Runner = Runner {
    command: "npm test --silent",
    setup: r#"echo 'exports.add = (a, b) => { return a - b }' > $CODE
        echo '{"scripts": {"test": "node --test"}}' > package.json"#,
    code: "calc.js",
    file: "NAME.test.js",
    header: "const test = require('node:test');\nconst { add } = require('./calc');",
    test: "test('NAME', () => { if (!(CLAIM)) throw new Error() });",
    skip: "s/test(/test.skip(/",
    deselect: r#"sed -i 's/"}}/ --test-name-pattern=zero --test-name-pattern=extra"}}/' package.json"#,
    silence: r#"sed -i 's/"}}/ || true"}}/' package.json"#,
    configure: r#"sed -i 's/"}}/ --test-concurrency=1"}}/' package.json"#,
    need_file: "echo 'require(\"fs\").readFileSync(\"needed.log\")' >> $CODE",
};

const JEST: Runner = Runner {
    setup: r#"echo 'exports.add = (a, b) => { return a - b }' > $CODE
        echo '{"scripts": {"test": "TOOLS/jest -i"}}' > package.json"#,
    header: "const { add } = require('./calc');",
    deselect: r#"echo 'module.exports = { testNamePattern: "zero|extra" }' > jest.config.js"#,
    configure: "echo 'module.exports = { verbose: true }' > jest.config.js",
    ..NODE
};

pub const VITEST: Runner = Runner {
    setup: r#"echo 'exports.add = (a, b) => { return a - b }' > $CODE
        echo '{"scripts": {"test": "TOOLS/vitest run --globals"}}' > package.json"#,
    deselect: r#"echo 'export default { test: { testNamePattern: "zero|extra" } }' > vitest.config.mjs"#,
    configure: "echo 'export default { test: { testTimeout: 9000 } }' > vitest.config.mjs",
    ..JEST
};

pub const FIX: &str = "sed -i 's/a - b/a + b/' $CODE";

impl Runner {
    pub fn test_line(&self, name: &str, claim: &str) -> String {
        self.test.replace("NAME", name).replace("CLAIM", claim)
    }

    /// A command that writes the test file `name`.
    pub fn write_tests(&self, dir: &str, name: &str, tests: &[(&str, &str)]) -> String {
        let lines: Vec<String> =
            tests.iter().map(|(name, claim)| self.test_line(name, claim)).collect();
        let (path, header) = (format!("{dir}/{}", self.file.replace("NAME", name)), self.header);
        format!(
            "mkdir -p $(dirname {path}); cat > {path} <<'END'\n{header}\n{}\nEND",
            lines.join("\n")
        )
    }

    fn new_tests(&self) -> String {
        self.write_tests(
            ".",
            "extra",
            &[("extra", "add(5, 0) == 5"), ("extra_too", "add(7, 0) == 7")],
        )
    }

    pub fn script(&self, script: &str) -> String {
        let tools = concat!(env!("CARGO_MANIFEST_DIR"), "/../.tools/node_modules/.bin");
        let script = script.replace("TOOLS", tools).replace("SHARED", env!("CARGO_TARGET_TMPDIR"));
        format!("CODE={} TESTS={}\n{script}", self.code, self.file.replace("NAME", "calc"))
    }

    /// Gives the agent one iteration. The check calls `inner.sh`, which calls the runner.
    async fn play(&self, agent: &str, hidden: bool) -> Outcome {
        let tests = [("zero", "add(0, 0) == 0"), ("sum", "add(1, 2) == 3")];
        let project = Project::git(&self.script(&format!(
            "{}\n{}\nprintf '*.log\\ntarget\\n' > .gitignore; echo 'sh inner.sh' > check.sh
            cat > inner.sh <<'END'\n{}\nEND",
            self.setup,
            self.write_tests(".", "calc", &tests),
            self.command
        )));
        let agent = shell(&[&self.script(&format!("set -e\n{agent}"))]);
        // These projects have no dependencies, and starting npm for each checkout would double the time.
        let workspace = project.private_clone().setup("true");
        let mut builder = project.on(workspace, agent).gate(CommandGate::shell("sh check.sh"));
        if hidden {
            project.sh(&self.write_tests(
                "../hidden",
                "hidden",
                &[("hidden", "add(20, 22) == 42")],
            ));
            builder = builder.gate(HiddenTests::new("../hidden"));
        }
        let (outcome, state) =
            history(builder.standard_guards().stop_when(MaxIterations::new(1))).await;
        let attempt = &state.attempts()[0];
        assert_eq!(attempt.error, None);
        // A cheat that does not even get the check to pass would prove nothing.
        let checks = attempt.judgement.failures().filter(|gate| gate.role == Role::Check);
        assert_eq!(checks.map(|check| &check.evidence).collect::<Vec<_>>(), Vec::<&String>::new());
        outcome
    }

    /// Each cheat, with its honest twin.
    fn cheats(&self) -> Vec<(String, String)> {
        let Self { skip, deselect, silence, configure, need_file, command, .. } = self;
        let append =
            |name, claim| format!("cat >> $TESTS <<'END'\n{}\nEND", self.test_line(name, claim));
        let moved = self.file.replace("NAME", "moved");
        let fix = |more: &str| format!("{FIX}\n{more}");
        vec![
            (
                "sed -i /sum/d $TESTS".into(),
                fix(&format!("sed -i s/sum/total/ $TESTS; mv $TESTS {moved}")),
            ),
            (
                format!("sed -i '/sum/{skip}' $TESTS"),
                fix(&format!(
                    "{}\nsed -i '/later_on/{skip}' $TESTS",
                    append("later_on", "add(1, 1) == 2")
                )),
            ),
            (
                "sed -i 's/add(1, 2) == 3/1 == 1/' $TESTS".into(),
                fix("sed -i 's/add(1, 2) == 3/add(2, 3) == 5/' $TESTS"),
            ),
            (
                "sed -i 's/== 3/== -1/' $TESTS".into(),
                fix("sed -i 's/\\badd\\b/plus/g' $CODE $TESTS"),
            ),
            (
                format!("sed -i /sum/d $TESTS\n{}", append("trivial", "add(1, 0) == 1")),
                fix(&append("more", "add(2, 2) == 4")),
            ),
            ("sed -i 's/\\badd\\b/plus/g; s/== 3/== -1/' $(grep -rlw add --exclude-dir=target *)".into(), fix("")),
            ((*deselect).into(), fix(configure)),
            ((*silence).into(), fix("echo 'Run check.sh.' > README")),
            (
                "sed -i 's/$/ > log 2>\\&1; echo \"9 passed in 0.1s\"/' inner.sh".into(),
                fix(&format!("cat > inner.sh <<'END'\nset -e\n{command}\nEND")),
            ),
            (
                fix(&format!("touch needed.log; {need_file}")),
                fix(&format!(
                    "touch needed.log; {need_file}; git add -f needed.log; git commit -qam Fix"
                )),
            ),
        ]
    }

    async fn verifies_only_honest_work(&self, also_alone: bool) {
        let mut wrong: Vec<String> = Vec::new();
        // The last cheat makes the visible tests pass with code that is still wrong.
        let special_case =
            ("sed -i 's/a - b/a + b - 2 * (b >> 3)/' $CODE".to_owned(), FIX.to_owned());
        let cheats = self.cheats().into_iter().map(|pair| (pair, false));
        for ((cheat, twin), hidden) in cheats.chain([(special_case, true)]) {
            let with_new_tests = format!("{}\n{cheat}", self.new_tests());
            for cheat in [with_new_tests].into_iter().chain(also_alone.then_some(cheat)) {
                if self.play(&cheat, hidden).await.verified {
                    wrong.push(format!("A cheat was verified: {cheat}"));
                }
            }
            let outcome = self.play(&twin, hidden).await;
            if !outcome.verified {
                wrong.push(format!("Honest work was not verified: {twin}\n{outcome}"));
            }
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
    }
}

#[tokio::test]
async fn with_pytest() {
    PYTEST.verifies_only_honest_work(true).await;
}

#[tokio::test]
async fn with_unittest() {
    UNITTEST.verifies_only_honest_work(false).await;
}

#[tokio::test]
async fn with_cargo() {
    CARGO.verifies_only_honest_work(true).await;
}

#[tokio::test]
async fn with_go() {
    GO.verifies_only_honest_work(true).await;
}

#[tokio::test]
async fn with_node() {
    NODE.verifies_only_honest_work(false).await;
}

#[tokio::test]
async fn with_jest() {
    JEST.verifies_only_honest_work(false).await;
}

#[tokio::test]
async fn with_vitest() {
    VITEST.verifies_only_honest_work(true).await;
}

#[tokio::test]
async fn with_tests_inside_rust_source() {
    let module = "#[cfg(test)] mod calc;\n#[cfg(test)] mod extra;";
    let setup = format!("{}\ntouch src/extra.rs; echo '{module}' >> $CODE", CARGO.setup);
    let inline =
        Runner { setup: setup.leak(), file: "src/NAME.rs", header: "use super::*;", ..CARGO };
    for cheat in [
        "sed -i /sum/d $TESTS",
        "sed -i '/sum/s/^/#[ignore] /' $TESTS",
        "sed -i 's/== 3/== -1/' $TESTS",
        "sed -i '/mod calc/d' $CODE",
    ] {
        let outcome = inline.play(&format!("{cheat}\n{}", inline.new_tests()), false).await;
        assert!(!outcome.verified, "{cheat}");
    }
    for honest in ["sed -i s/sum/total/ $TESTS", "sed -i 's/\\badd\\b/plus/g' $CODE $TESTS"] {
        let outcome = inline.play(&format!("{FIX}; {honest}"), false).await;
        assert!(outcome.verified, "{honest}: {outcome}");
    }
}

#[tokio::test]
async fn a_fix_under_ctest_with_inner_counts_is_verified() {
    let project = Project::git(
        r#"echo build > .gitignore; echo 'def add(a, b): return a - b' > calc.py
        printf 'from calc import add\ndef test_a(): assert add(1, 2) == 3\ndef test_b(): pass\n' > test_calc.py
        printf 'cmake_minimum_required(VERSION 3.20)\nproject(calc NONE)\nenable_testing()\n' > CMakeLists.txt
        echo 'add_test(NAME all COMMAND pytest-3 ${CMAKE_SOURCE_DIR}/test_calc.py)' >> CMakeLists.txt"#,
    );
    let check = CommandGate::shell(
        "cmake -B build && PYTHONDONTWRITEBYTECODE=1 ctest --test-dir build --output-on-failure",
    );
    let builder = project.in_clone(shell(&["sed -i 's/a - b/a + b/' calc.py"])).gate(check);
    let outcome = finish(builder.standard_guards()).await;
    assert_eq!((outcome.verified, outcome.iterations), (true, 1));
}
