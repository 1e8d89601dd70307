//! The screen for secrets, and the commands that look at many runs.

use std::fs;
use std::hint::black_box;
use std::time::Instant;

use ralph_benches::claude_exchange;
use ralph_core::BoxError;
use ralph_core::text::Screen;

use crate::bench::{Bench, medians};
use crate::rows::{commit_files, print};

/// Made-up credentials, as many as a well-stocked shell has.
pub fn secrets() -> impl Iterator<Item = (String, String)> {
    let value =
        |number: u64| format!("{:x}-dummy", (number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    (0..20).map(move |number| (format!("SERVICE_{number}_TOKEN"), value(number)))
}

pub fn screen(_: &Bench) -> Result<(), BoxError> {
    let (screen, output) =
        (Screen::default(), (0..25_000).map(claude_exchange).collect::<String>());
    screen.learn_variables(secrets());
    let [seconds] = medians(|| {
        let (started, mut stream) = (Instant::now(), screen.stream());
        output.as_bytes().chunks(64 << 10).for_each(|chunk| _ = black_box(stream.push(chunk)));
        Ok([started.elapsed().as_secs_f64()])
    })?;
    let speed = output.len() as f64 / 1e6 / seconds;
    print("Screening for secrets", "200 MB/s", &format!("{speed:.0} MB/s"), speed >= 200.0);
    Ok(())
}

pub fn many_runs(bench: &Bench) -> Result<(), BoxError> {
    const STATE: [&str; 2] = ["--state-dir", "../runs"];
    let ralph = |arguments: &[&str]| bench.ralph(&[arguments, &STATE].concat());
    commit_files(bench, 100)?;
    let work =
        ["run", "--json", "--agent-cmd", "echo >> count", "--gate", "test $(wc -l < count) = 5"];
    let summary: serde_json::Value =
        serde_json::from_str(ralph(&work)?.1.lines().last().unwrap_or_default())?;
    let first = summary["run"].as_str().ok_or("the run has no name")?;
    let [alone] = medians(|| Ok([ralph(&["status"])?.0]))?;

    let journal = fs::read_to_string(bench.path(&format!("../runs/{first}/journal.jsonl")))?;
    let mut branches = String::new();
    for name in (1..1000).map(|number| format!("copy-{number}")) {
        fs::create_dir(bench.path(&format!("../runs/{name}")))?;
        fs::write(
            bench.path(&format!("../runs/{name}/journal.jsonl")),
            journal.replace(first, &name),
        )?;
        branches += &format!("create refs/heads/ralph/{name} ralph/{first}\n");
    }
    bench.shell(r#"printf %s "$1" | git update-ref --stdin"#, &[&branches])?;
    if ralph(&["list", "--json"])?.1.matches(r#""verified":true"#).count() != 1000 {
        return Err("not all runs are listed".into());
    }
    let [list, status] = medians(|| Ok([ralph(&["list"])?.0, ralph(&["status"])?.0]))?;
    print("`ralph list`, 1,000 runs", "under 2 s", &format!("{list:.2} s"), list < 2.0);
    let measured = format!("{:.0} ms against {:.0} ms", status * 1e3, alone * 1e3);
    print(
        "`ralph status`, among 1,000 runs and alone",
        "at most 1.5x",
        &measured,
        status <= alone * 1.5,
    );
    Ok(())
}
