//! Runs the commands of each guide as an ordinary user, with a script for the agent, and compares their output.
//!
//! A `console` block has commands after `$ `, and of their output the lines that matter, in order. A block after
//! `<!-- file: NAME -->` or `<!-- add to: NAME -->` is written to that file.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::json;

use crate::forges::gitea_server::Server;

const LIBRARY: &str = r#"git init -qb main; mkdir src test; echo '# Text' > README.md; echo node_modules > .gitignore
    echo '{"name": "text", "scripts": {"test": "node --test"}}' > package.json; npm install --silent --offline
    echo 'module.exports = text => text.trim();' > src/trim.js
    echo "require('node:test')('trim', () => require('assert').equal(require('../src/trim')(' a'), 'a'));" > test/trim.test.js"#;

/// The flaky test fails once, in the first iteration.
const TROUBLE: &str = r#"cat > test/old.test.js <<'END'
const test = require('node:test'), assert = require('assert'), fs = require('fs');
test('legacy export', () => assert.fail('not ported yet'));
test('database', () => require('child_process').execSync('psql -h localhost -p $RALPH_PORT -U postgres -c "select 1"'));
test('timing', () => {
    const mark = 'node_modules/failed-once';
    if (process.env.RALPH_ITERATION != 1 || !process.cwd().includes('worktrees') || fs.existsSync(mark)) return;
    fs.mkdirSync(mark, { recursive: true });
    assert.fail('too slow');
});
END"#;

const COMMIT: &str = "git add -A; git commit -qm Start";

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

struct Reader {
    dir: tempfile::TempDir,
    token: String,
}

impl Reader {
    fn with(setup: &[&str]) -> Self {
        let reader = Self { dir: tempfile::tempdir().unwrap(), token: String::new() };
        fs::create_dir_all(reader.home().join("text")).unwrap();
        let agent = repository().join("system-tests/tests/system/guides/claude.sh");
        let output = reader.sh(&format!(
            "set -e; mkdir ../../bin; install '{}' ../../bin/claude; ln -s '{}' ../../bin/ralph
            git config --global init.defaultBranch main; git config --global user.name Me; git config --global user.email me@example.com\n{}\necho ready",
            agent.display(),
            std::env::var("RALPH_BIN").unwrap(),
            setup.join("\n")
        ));
        assert!(output.ends_with("ready\n"), "{output}");
        reader
    }

    fn home(&self) -> PathBuf {
        self.dir.path().join("me")
    }

    /// All that the script prints.
    fn sh(&self, script: &str) -> String {
        let debians = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let mut path = vec![self.dir.path().join("bin"), repository().join(".tools/servers/bin")];
        path.extend(debians.map(|version| version.path().join("bin")));
        path.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap()));
        let mut sh = Command::new("unshare");
        sh.args([
            "--map-user=nobody",
            "--map-group=nogroup",
            "sh",
            "-c",
            &format!("exec 2>&1\n{script}"),
        ]);
        sh.current_dir(self.home().join("text")).stdin(Stdio::null()).env_clear();
        sh.env("HOME", self.home()).env("PATH", std::env::join_paths(path).unwrap());
        sh.envs((!self.token.is_empty()).then_some(("RALPH_FORGE_TOKEN", &self.token)));
        String::from_utf8(sh.output().unwrap().stdout)
            .unwrap()
            .replace(self.home().to_str().unwrap(), "/home/me")
    }

    fn follows(&self, guide: &str) {
        let text = fs::read_to_string(repository().join("docs/guides").join(guide)).unwrap();
        let blocks =
            Regex::new(r"(?s)(?:<!-- (file|add to): (\S+) -->\n)?```(\w+)\n(.*?)```").unwrap();
        let mut stale: Vec<String> = Vec::new();
        for block in blocks.captures_iter(&text) {
            if let (Some(how), Some(name)) = (block.get(1), block.get(2)) {
                let path = self.home().join("text").join(name.as_str());
                let mut file = fs::File::options().create(true).append(true).open(path).unwrap();
                if how.as_str() == "file" {
                    file.set_len(0).unwrap();
                }
                file.write_all(block[4].as_bytes()).unwrap();
            }
            for step in
                format!("\n{}", &block[4]).split("\n$ ").skip(1).filter(|_| &block[3] == "console")
            {
                let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
                let output = self.sh(command);
                println!("$ {command}\n{output}");
                let mut printed = output.lines().map(without_what_varies);
                let mut shown =
                    shown.lines().filter(|line| !matches!(line.trim(), "" | "...")).peekable();
                stale.extend(shown.peek().is_none().then(|| format!("{command} shows no output")));
                let missing =
                    shown.find(|line| !printed.any(|found| found == without_what_varies(line)));
                stale.extend(missing.map(|line| format!("{command} does not print: {line}")));
            }
        }
        assert!(stale.is_empty(), "{guide}: {stale:#?}");
    }
}

/// Names of runs, commits, addresses of servers, and which back end a machine has.
fn without_what_varies(line: &str) -> String {
    static VARYING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\d{8}-\d{6}-\w{4}|\b[0-9a-f]{7,40}\b|https?://[^/]+|bubblewrap|landlock")
            .unwrap()
    });
    VARYING.replace_all(line.trim_end(), "_").into()
}

#[test]
fn a_first_run() {
    Reader::with(&[LIBRARY, COMMIT]).follows("first-run.md");
}

#[test]
fn a_new_project() {
    Reader::with(&[]).follows("new-project.md");
}

#[test]
fn a_backlog() {
    Reader::with(&[LIBRARY, COMMIT]).follows("backlog.md");
}

#[test]
fn red_tests() {
    Reader::with(&[LIBRARY, TROUBLE, COMMIT]).follows("red-tests.md");
}

#[test]
fn pull_requests() {
    let gitea = Server::start(&repository().join(".tools/forges/bin/gitea"));
    let publish =
        format!("git remote add origin {}; git push -q {} main", gitea.url(), gitea.push_url());
    let reader =
        Reader { token: gitea.tokens[0].clone(), ..Reader::with(&[LIBRARY, COMMIT, &publish]) };
    gitea.wait_for_first_push();
    let post = |path: &str, body| {
        gitea.api(&reader.token, "POST", &format!("/repos/maintainer/project{path}"), body)
    };
    let label = post("/labels", json!({"name": "ralph", "color": "#00aa00"}));
    post("/issues", json!({"title": "Add shout"}));
    post("/issues", json!({"title": "Add words", "labels": [label["id"]]}));
    reader.follows("pull-requests.md");
}
