//! What is measured, and the target for each.

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use ralph_benches::claude_exchange;
use ralph_core::BoxError;

use crate::bench::{Bench, medians};
use crate::delivery;
use crate::subject::{EDITING_AGENT, FAILING_GATE, IDLE_AGENT, SANDBOXES, STATE, Subject};

type Row = fn(&Bench) -> Result<(), BoxError>;

/// The floods come last, because the disk stays busy for a while after them.
pub const ALL: [(&str, Row); 13] = [
    ("instant", instant),
    ("full-small", |bench| full(bench, 100, 50)),
    ("full-large", |bench| full(bench, 20_000, 20)),
    ("sandbox", sandbox),
    ("mock", mock),
    ("growth", growth),
    ("resume", resume),
    ("crowd", crowd),
    ("lanes", lanes),
    ("scheduling", scheduling),
    ("screen", delivery::screen),
    ("runs", delivery::many_runs),
    ("flood", flood),
];

pub fn print(work: &str, target: &str, measured: &str, met: bool) {
    println!("| {work} | {target} | {measured} | {} |", if met { "yes" } else { "no" });
}

/// A run of one iteration gives the start-up. What a longer run adds gives the cost of an iteration.
fn against_shell(
    work: &str,
    most: f64,
    iterations: u32,
    ours: impl Fn(u32) -> Result<f64, BoxError>,
    shell: impl Fn(&str) -> Result<f64, BoxError>,
) -> Result<(), BoxError> {
    let (long, long_text) = (iterations + 1, (iterations + 1).to_string());
    let round = || Ok([ours(1)?, shell("1")?, ours(long)?, shell(&long_text)?]);
    let [our_start, its_start, ours, its] = medians(round)?.map(|seconds| seconds * 1e3);
    let [ours, its] = [ours - our_start, its - its_start].map(|ms| ms / f64::from(iterations));
    let ratio = ours / its;
    let measured = format!(
        "{ratio:.2}x: {ours:.2} ms against {its:.2} ms. \
         A run of one iteration: {our_start:.0} ms against {its_start:.0} ms"
    );
    print(work, &format!("at most {most:.2}x the shell"), &measured, ratio <= most);
    Ok(())
}

fn instant(bench: &Bench) -> Result<(), BoxError> {
    against_shell(
        "Instant command agent, no snapshots",
        1.0,
        300,
        |iterations| Ok(bench.ours(Subject::Instant(iterations))?.0),
        |iterations| bench.shell(include_str!("../../shell/instant.sh"), &[iterations, IDLE_AGENT]),
    )
}

pub fn commit_files(bench: &Bench, files: u32) -> Result<(), BoxError> {
    for number in 0..files {
        let dir = bench.path(&format!("src/{}", number / 50));
        fs::create_dir_all(&dir)?;
        fs::write(dir.join(format!("{number}.txt")), format!("line of {number}\n").repeat(60))?;
    }
    // Git reads a file again and again for as long as it is no older than the index.
    let commit = "git init -q && git config gc.auto 0 && git add -A && \
        git -c user.name=Bench -c user.email=bench@example.com commit -qm Start && sync -f . && sleep 1";
    bench.shell(commit, &[]).map(drop)
}

fn full(bench: &Bench, files: u32, iterations: u32) -> Result<(), BoxError> {
    commit_files(bench, files)?;
    let script = include_str!("../../shell/full.sh");
    against_shell(
        &format!("Full iteration, {files} files"),
        1.25,
        iterations,
        |iterations| Ok(bench.ours(Subject::Full(iterations))?.0),
        |iterations| bench.shell(script, &[iterations, EDITING_AGENT, FAILING_GATE, STATE]),
    )
}

fn sandbox(bench: &Bench) -> Result<(), BoxError> {
    commit_files(bench, 100)?;
    let milliseconds = |sandbox: usize| -> Result<f64, BoxError> {
        let seconds = |iterations| bench.ours(Subject::Default { iterations, sandbox });
        Ok((seconds(51)?.0 - seconds(1)?.0) * 1e3 / 50.0)
    };
    let [without, with @ ..] =
        medians(|| Ok([milliseconds(0)?, milliseconds(1)?, milliseconds(2)?]))?;
    for (name, with) in SANDBOXES[1..].iter().zip(with) {
        let measured = format!("{:.0} ms: {with:.0} ms against {without:.0} ms", with - without);
        print(
            &format!("What {name} adds to an iteration"),
            "at most 50 ms",
            &measured,
            with - without <= 50.0,
        );
    }
    Ok(())
}

fn mock(bench: &Bench) -> Result<(), BoxError> {
    let [seconds] = medians(|| Ok([bench.ours(Subject::Mock(100_000))?.1.seconds]))?;
    let measured = format!("{:.0} a second", 100_000.0 / seconds);
    print("Mock agent, all in memory", "100,000 iterations a second", &measured, seconds <= 1.0);
    Ok(())
}

fn growth(bench: &Bench) -> Result<(), BoxError> {
    for (work, subjects) in [
        ("From 10,000 to 100,000 mock iterations", [10_000, 100_000].map(Subject::Mock)),
        ("From 100 to 1,000 with real processes", [100, 1000].map(Subject::Instant)),
    ] {
        let seconds = |place: usize| bench.ours(subjects[place]).map(|(_, report)| report.seconds);
        let [few, many] = medians(|| Ok([seconds(0)?, seconds(1)?]))?;
        print(work, "at most 12x the time", &format!("{:.1}x", many / few), many / few <= 12.0);
    }
    Ok(())
}

fn resume(bench: &Bench) -> Result<(), BoxError> {
    let [seconds] = medians(|| Ok([bench.ours(Subject::Resume(10_000))?.1.seconds]))?;
    print("Resuming 10,000 iterations", "under 0.5 s", &format!("{seconds:.2} s"), seconds < 0.5);
    Ok(())
}

fn crowd(bench: &Bench) -> Result<(), BoxError> {
    let (seconds, report) = bench.ours(Subject::Crowd(200))?;
    let (peak, leaked) = (report.peak_mib, report.leaked_descriptors);
    let measured = format!("all in {seconds:.1} s, {peak:.0} MiB, {leaked} descriptors leaked");
    let target = "all finish, under 128 MiB, no leak";
    print("200 loops at once", target, &measured, peak < 128.0 && leaked == 0);
    Ok(())
}

fn lanes(bench: &Bench) -> Result<(), BoxError> {
    const ITEMS: u32 = 32;
    fs::write(bench.path("PLAN.md"), crate::lanes::plan(ITEMS))?;
    let seconds = |count: u32, breaks: bool| -> Result<f64, BoxError> {
        let commit = "rm -rf .git && git init -q && git add -A && \
            git -c user.name=Bench -c user.email=bench@example.com commit -qm Start";
        bench.shell(commit, &[])?;
        Ok(bench.ours(Subject::Lanes { count, breaks })?.0)
    };
    let mut rows: Vec<(String, f64, f64)> = Vec::new();
    for (count, breaks, least) in [(4, false, 3.3), (8, false, 5.5), (8, true, 3.5)] {
        let work = if breaks {
            "The same, where one item in eight breaks its merge once".into()
        } else {
            format!("{ITEMS} items of 6 s with a check of 2 s, on {count} lanes")
        };
        rows.push((work, seconds(count, breaks)?, least));
        if !breaks {
            let counts = fs::read_to_string(bench.path(crate::lanes::COUNTS))?;
            let (checks, setups) = (
                counts.matches("check").count() as f64 / f64::from(ITEMS),
                counts.matches("setup").count(),
            );
            let (work, target) = (
                format!("Checks for each item, and setups, on {count} lanes"),
                format!("at most 1.5, and {}", count + 3),
            );
            print(
                &work,
                &target,
                &format!("{checks:.2}, and {setups}"),
                checks <= 1.5 && setups <= count as usize + 3,
            );
        }
    }
    let one = seconds(1, false)?;
    for (work, many, least) in rows {
        let measured = format!("{:.2}x: {many:.1} s against {one:.1} s", one / many);
        print(&work, &format!("at least {least}x as fast as one"), &measured, one / many >= least);
    }
    Ok(())
}

fn scheduling(bench: &Bench) -> Result<(), BoxError> {
    let seconds = |open: u32, all: u32| {
        bench.ours(Subject::MockItems { open, all }).map(|(_, report)| report.seconds)
    };
    let [small_plan, few, many] =
        medians(|| Ok([seconds(100, 100)?, seconds(100, 1000)?, seconds(1000, 1000)?]))?;
    for (work, few, most) in [
        ("From 100 to 1,000 items of one plan, on 16 mock lanes", few, 12.0),
        ("The same, where the plan also grows from 100 items", small_plan, 20.0),
    ] {
        let measured = format!("{:.1}x: {many:.2} s against {few:.2} s", many / few);
        print(work, &format!("at most {most}x the time"), &measured, many / few <= most);
    }
    Ok(())
}

/// Stands in for Claude Code.
const REPLAY: &str = r#"#!/bin/sh
[ "$1" = --version ] && exec echo 'a recording'
cat > /dev/null
cat flood
echo
echo '{"type":"result","subtype":"success","is_error":false,"result":"<promise>DONE</promise>"}'
"#;

fn flood(bench: &Bench) -> Result<(), BoxError> {
    bench.shell(r#"printf %s "$1" > replay && chmod +x replay"#, &[REPLAY])?;
    for (shape, line_end) in [("many lines", "\n"), ("one line", " ")] {
        let mut file = BufWriter::new(File::create(bench.path("flood"))?);
        for number in 0..=500_000_000 / claude_exchange(0).len() as u64 {
            file.write_all(claude_exchange(number).replace('\n', line_end).as_bytes())?;
        }
        file.into_inner()?.sync_all()?;

        let peak = |subject| bench.ours(subject).map(|(_, report)| report.peak_mib);
        let (agent, gate) = (peak(Subject::AgentFlood)?, peak(Subject::GateFlood)?);
        let harness = peak(Subject::HarnessFlood)?;
        let measured = format!("agent {agent:.0}, gate {gate:.0}, harness {harness:.0} MiB");
        let met = agent.max(gate).max(harness) <= 32.0;
        print(&format!("500 MB of output, {shape}"), "at most 32 MiB", &measured, met);

        if line_end == "\n" {
            let [seconds] = medians(|| Ok([bench.ours(Subject::HarnessFlood)?.1.seconds]))?;
            let speed = 500.0 / seconds;
            print("Parsing events", "200 MB/s", &format!("{speed:.0} MB/s"), speed >= 200.0);
        }
    }
    Ok(())
}
