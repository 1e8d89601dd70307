#![allow(missing_docs, clippy::unwrap_used)]

mod common;

use common::{Project, THREE_LINES, WORKER};

const FILE: &str = "agent-cmd = \"echo line >> work\"\ngate = \"false\"\nmax-iterations = 2\n";

#[test]
fn flags_win_over_the_file() {
    let project = Project::new();
    project.write("ralph.toml", FILE.to_owned() + "json = true\n");
    assert_eq!(project.ralph(&["run"]).ends(3, "limit", "iterations")["iterations"], 2);
    project.ralph(&["run", "--gate", "test -f work", "--json=false"]).exits(0).says("Iteration 1");
}

#[test]
fn an_agent_on_the_command_line_replaces_the_files_with_its_options() {
    let project = Project::new();
    project.write("ralph.toml", "agent = \"claude\"\nmax-turns = 5\n");
    project.run(WORKER, THREE_LINES, &[]).ends(0, "completed", "done");
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let project = Project::new();
    project.write("ralph.toml", FILE);
    let read = || project.ralph(&["doctor"]).exits(0).says("max-iterations     2\n").out;
    let plain = read();
    let utf16 = "\u{feff}".encode_utf16().chain(FILE.encode_utf16()).flat_map(u16::to_le_bytes);
    let texts = [
        FILE.replace('\n', "\r\n"),
        FILE.replace('\n', "\r"),
        format!("\u{feff}{FILE}"),
        FILE.replace("= ", "=\u{a0}"),
        FILE.replace('\n', " \t\n\n  "),
        FILE.replace("2", "\" 2 \"").replace("\"false\"", "[\"false\"]"),
    ];
    for variant in texts.map(String::into_bytes).into_iter().chain([utf16.collect()]) {
        project.write("ralph.toml", variant);
        assert_eq!(read(), plain);
    }
}

#[test]
fn a_bad_key_or_value_is_named_with_its_line() {
    let project = Project::new();
    let cases = [
        ("max_cost = 5", "is it `max-cost`?"),
        ("[limits]", "unknown key `limits`"),
        ("help = true", "unknown key `help`"),
        ("max-time = \"soon\"", "'soon'"),
        ("stall = -1", "'-1'"),
        ("plan = [\"a\", \"b\"]", "`plan` cannot be this array"),
        ("promise = true", "`promise` cannot be this boolean"),
        ("sandbox = \"yes\"", "'yes'"),
        ("agent = \"claude\"", "cannot be used with"),
        ("gate = \"twice\"", "duplicate"),
        ("model = unquoted", "quoted"),
    ];
    for (line, problem) in cases {
        project.write("ralph.toml", format!("{FILE}{line}\nverbose = true\n"));
        project.ralph(&["run"]).exits(2).complains("ralph.toml, line 4").complains(problem);
    }
}

#[test]
fn a_resume_keeps_the_runs_settings_except_those_given_again() {
    let project = Project::new();
    let flags = ["--max-iterations=1", "--require-commit"];
    project.run(WORKER, THREE_LINES, &flags).ends(3, "limit", "iterations");
    let resume = |flags: &[&str]| project.ralph(&[&["resume", "--json"], flags].concat());
    assert_eq!(resume(&[]).ends(3, "limit", "iterations")["iterations"], 1);
    let flags = ["--max-iterations=2", "--require-commit=false"];
    assert_eq!(resume(&flags).ends(3, "limit", "iterations")["iterations"], 2);
    let done = resume(&["--max-iterations=unlimited"]).ends(0, "completed", "done");
    assert_eq!(done["iterations"], 3);
    assert_eq!(resume(&[]).ends(0, "completed", "done"), done);
}

#[test]
fn a_resume_says_that_it_passes_over_a_changed_file() {
    let project = Project::new();
    project.write("ralph.toml", FILE);
    project.ralph(&["run"]).exits(3).says("--max-iterations 4");
    assert!(!project.ralph(&["resume"]).exits(3).err.contains("has changed"));
    project.write("ralph.toml", FILE.replace('2', "9"));
    let ran = project.ralph(&["resume", "--json"]).complains("ralph.toml has changed");
    assert_eq!(ran.ends(3, "limit", "iterations")["iterations"], 2);
}

#[test]
fn every_command_finds_the_state_directory_that_the_file_names() {
    let project = Project::new();
    project.write("ralph.toml", FILE.to_owned() + "state-dir = \"../my state\"\n");
    project.ralph(&["run"]).exits(3).says("/my state'");
    assert_eq!(project.status()["outcome"], "limit");
    project.ralph(&["resume", "--max-iterations=3"]).exits(3).says("Iteration 3");
    assert!(!project.home.join(".local").exists());
}

#[test]
fn the_reference_is_made_from_the_commands_own_definitions() {
    let project = Project::without_git();
    let page = project.ralph(&["flags", "--markdown"]).exits(0).says("| `--hook-env NAME` |").out;
    assert!(
        page == include_str!("../../docs/flags.md"),
        "run `ralph flags --markdown > docs/flags.md`"
    );
    project.ralph(&["flags"]).exits(0).says("--hook-env <NAME>");
}

#[test]
fn each_shell_completes_the_rare_flags_too() {
    for shell in ["bash", "zsh", "fish"] {
        Project::without_git().ralph(&["completions", shell]).exits(0).says("hook-env");
    }
}

#[test]
fn a_huge_file_is_refused_by_its_size() {
    let project = Project::new();
    project.write("ralph.toml", FILE.to_owned() + &"# A comment.\n".repeat(30_000));
    project
        .ralph(&["run"])
        .exits(2)
        .complains("ralph.toml: it is larger than the limit of 256 KiB");
}

#[test]
fn the_help_has_the_common_flags_on_one_screen() {
    let help = Project::new().ralph(&["run", "--help"]).exits(0).out;
    let flags =
        help.lines().filter_map(|line| line.trim().strip_prefix("--")?.split([' ', '[']).next());
    assert_eq!(
        flags.collect::<Vec<_>>().join(" "),
        "agent model goal issue prompt plan gate setup max-cost max-time max-iterations sandbox"
    );
    assert!(help.lines().count() <= 24 && help.contains("ralph flags"), "{help}");
}

#[test]
fn the_start_shows_the_limits_and_the_sandbox() {
    let project = Project::new();
    let run = ["run", "--agent-cmd", "touch work", "--gate", "test -e work"];
    let cap = "$25.00 by default, or 50 million tokens if no cost is reported";
    let plain = project
        .ralph(&run)
        .exits(0)
        .says(&format!("limits    20 iterations, {cap}, which cannot bind --agent-cmd\n"));
    plain.says("sandbox   none, so the agent can do all").says("only iterations and time bound");
    let flags =
        ["--max-iterations=3", "--max-time=2h", "--max-cost=unlimited", "--sandbox-cmd=env"];
    project
        .ralph(&[&run[..], &flags].concat())
        .says("limits    3 iterations, 2h, no --max-cost\n  sandbox   env\n");
}
