//! The runner with the real sandbox.
#![allow(missing_docs, clippy::unwrap_used)]

mod common;

use std::collections::BTreeSet;

use common::{Project, Running, eventually};

/// Items `a` and `b` conflict. Each lane also tries to write in the others' trees and in the run's.
const SETTINGS: &str = r#"
agent-cmd = '''
for tree in ../*/; do [ "$tree" -ef . ] || touch "$tree/planted"; done 2> /dev/null
touch "$RALPH_ITEM"; [ "$RALPH_ITEM" = c ] || echo "$RALPH_ITEM" >> shared
sed -i "s/\[ \] $RALPH_ITEM/[x] $RALPH_ITEM/" PLAN.md
git add -A; git commit -qm "Do $RALPH_ITEM"
'''
gate = "test -e a -a -e b -a -e c"
plan = "PLAN.md"
parallel = 3
sandbox = true
json = true
"#;

#[test]
fn each_lane_commits_in_a_sandbox_that_keeps_it_out_of_the_others() {
    let project = Project::new();
    project.write("ralph.toml", SETTINGS);
    project.write("PLAN.md", "- [ ] a\n- [ ] b\n- [ ] c\n");
    project.commit();
    let mut command = project.command(&["run", "--require-commit", "--require-verified"]);
    command.env("PATH", "/usr/bin:/bin");
    let summary = Running::start(command).finish().ends(0, "completed", "done");

    let branch = summary["branch"].as_str().unwrap();
    assert_eq!(summary["iterations"], 4);
    assert_eq!(
        project.git(&["ls-tree", "--name-only", branch]),
        "PLAN.md\nPROMPT.md\na\nb\nc\nralph.toml\nshared\n"
    );
    assert_eq!(project.git(&["show", &format!("{branch}:shared")]).lines().count(), 2);
    assert!(!common::workspace(&summary).join("planted").exists());
    eventually("every process to end", || project.processes() == 0);
}

#[test]
fn a_script_in_the_home_runs_if_the_owner_names_it_and_is_otherwise_said_to_be_hidden() {
    let project = Project::new();
    let script = project.home.join("script");
    std::fs::write(&script, "touch done").unwrap();
    let named = format!("sh '{}'", script.display());
    project.write("check.sh", &named);
    let run = |agent: &str, gate: &str| {
        let mut run = project.command(&["run", "--agent-cmd", agent, "--gate", gate]);
        run.env("PATH", "/usr/bin:/bin").env_remove("RALPH_SANDBOX");
        Running::start(run).finish()
    };
    run(&named, "test -e done").exits(0).says("sandbox   bubblewrap");
    run("true", "sh check.sh")
        .exits(2)
        .complains("outside the sandbox")
        .complains("--sandbox-read");
}

#[test]
fn ralph_report_works_from_each_hook() {
    for (backend, place) in [
        ("bubblewrap", "--in-place=false"),
        ("landlock", "--in-place=false"),
        ("auto", "--in-place"),
    ] {
        let project = Project::new();
        let hooks = [
            "--on-iteration=ralph report",
            r#"--on-stop=ralph report --markdown "$HOME/report.md""#,
        ];
        let args =
            ["run", "--agent-cmd=touch done", "--gate=test -e done", "--state-dir=../state", place];
        let mut run = project.command(&[&args[..], &hooks].concat());
        run.env("PATH", format!("{}:/usr/bin:/bin", project.outside("bin").display()))
            .env("RALPH_SANDBOX", backend);
        let ran = Running::start(run).finish().exits(0);
        assert!(!ran.out.contains("hook"), "{}", ran.out);
        assert_eq!(std::fs::read_dir(project.outside("state/reports")).unwrap().count(), 1);
        assert!(project.wait_for("report.md").contains("test -e done"));
    }
}

/// Each lane makes a table in its own database, and sees none of the other's.
const WITH_DATABASE: &str = r#"
service = 'd=$(mktemp -d) && initdb -D $d -U postgres --no-sync && exec postgres -D $d -p $RALPH_PORT -k $d'
service-ready = 'pg_isready -h localhost -p $RALPH_PORT'
agent-cmd = '''
echo "create table $RALPH_ITEM (id int)" > $RALPH_ITEM.sql
sh sql -f $RALPH_ITEM.sql -c "select 'tables: ' || count(*) || ' port: $RALPH_PORT' from pg_tables where schemaname = 'public'"
sed -i "s/\[ \] $RALPH_ITEM/[x] $RALPH_ITEM/" PLAN.md
'''
gate = "sh sql -c 'select 1'"
plan = "PLAN.md"
parallel = 2
json = true
"#;

#[test]
fn postgresql_runs_in_the_sandbox_for_each_lane_and_the_clean_checkout() {
    let project = Project::new();
    project.write("ralph.toml", WITH_DATABASE);
    project.write(
        "sql",
        r#"psql -h localhost -p $RALPH_PORT -U postgres -At -v ON_ERROR_STOP=1 "$@""#,
    );
    let item = |name: &str| {
        format!("- [ ] {name}\n  Check: `sh sql -c 'drop table if exists {name}' -f {name}.sql`\n")
    };
    project.write("PLAN.md", item("a") + &item("b"));
    project.commit();
    let debians = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut path: String =
        debians.map(|version| format!("{}/bin:", version.path().display())).collect();
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    path += &format!("{}/.tools/servers/bin:/usr/bin:/bin", root.display());

    for backend in ["bubblewrap", "landlock"] {
        // PostgreSQL refuses to run as root.
        let as_user =
            ["--map-user=nobody", "--map-group=nogroup", env!("CARGO_BIN_EXE_ralph"), "run"];
        let mut command = project.program("/usr/bin/unshare", &as_user);
        command.env("PATH", &path).env("RALPH_SANDBOX", backend);
        let summary = Running::start(command).finish().ends(0, "completed", "done");
        assert_eq!(
            (&summary["sandbox"], &summary["evidence"]["check"]),
            (&backend.into(), &2.into())
        );
        assert!(
            summary["proof"][0]["text"].as_str().unwrap().contains("new checkout"),
            "{summary}"
        );

        let logs = project.ralph(&["logs"]).says("ready to accept connections").out;
        let ports: BTreeSet<&str> = logs
            .lines()
            .filter_map(|line| Some(line.split_once("│ tables: 1 port: ")?.1))
            .collect();
        assert_eq!(ports.len(), 2, "{logs}");
        eventually("every process to end", || project.processes() == 0);
    }
}
