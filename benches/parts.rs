//! The parts, one by one: `cargo bench -p ralph-benches`.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use ralph_benches::{claude_exchange, journal, mock_loop, run_for};
use ralph_core::policy::{Oscillation, Stall};
use ralph_core::prelude::*;
use ralph_core::process::Lines;
use ralph_core::run::Record;
use ralph_core::testing::MemoryWorkspace;
use ralph_core::text::Excerpt;
use tokio::runtime::Runtime;

fn main() -> Result<(), BoxError> {
    // `cargo test --all-targets` starts this too, without the flag.
    if std::env::args().any(|argument| argument == "--bench") {
        let mut criterion = Criterion::default().configure_from_args();
        iterations(&mut criterion)?;
        text(&mut criterion)?;
        criterion.final_summary();
    }
    Ok(())
}

fn iterations(criterion: &mut Criterion) -> Result<(), BoxError> {
    let runtime = Runtime::new()?;
    let records = runtime.block_on(journal(1000, MemoryWorkspace::new()))?;
    let lines = records.iter().map(Record::to_json).collect::<Result<Vec<_>, _>>()?;
    let state = RunState::from_records(records.clone())?;

    let mut group = criterion.benchmark_group("1000 iterations");
    group.bench_function("run in memory", |bencher| {
        let run = || runtime.block_on(run_for(1000, mock_loop(MemoryWorkspace::new())));
        bencher.iter(|| assert!(run().is_ok()));
    });
    group.bench_function("encode", |bencher| {
        bencher.iter(|| records.iter().map(Record::to_json).collect::<Vec<_>>());
    });
    group.bench_function("decode and fold", |bencher| {
        let decode = |line: &String| Record::from_json(line.as_bytes()).ok();
        bencher.iter(|| RunState::from_records(lines.iter().filter_map(decode)));
    });
    let policies: [&dyn StopPolicy; 2] = [&Stall::default(), &Oscillation::default()];
    for policy in policies {
        group.bench_function(policy.name(), |bencher| bencher.iter(|| policy.decide(&state)));
    }
    Ok(())
}

fn text(criterion: &mut Criterion) -> Result<(), BoxError> {
    let mut group = criterion.benchmark_group("text");
    let mut bench = |name: &str, input: &str, read: &dyn Fn(&str)| {
        group.throughput(Throughput::Bytes(input.len() as u64));
        group.bench_function(name, |bencher| bencher.iter(|| read(black_box(input))));
    };

    let stream: String = (0..1000).map(claude_exchange).collect();
    bench("split lines", &stream, &|stream| {
        let mut lines = Lines::default();
        for chunk in stream.as_bytes().chunks(64 << 10) {
            lines.push(chunk, |line| _ = black_box(line));
        }
    });
    bench("keep head and tail", &stream, &|stream| {
        let mut excerpt = Excerpt::new(8 << 10, 8 << 10);
        stream.as_bytes().chunks(64 << 10).for_each(|chunk| excerpt.push(chunk));
        black_box(excerpt.into_string());
    });

    let message =
        "I changed `parse` so that a < b holds.\n".repeat(200) + "<promise>DONE</promise>";
    let promise = Promise::new("DONE");
    bench("find a promise", &message, &|message| assert!(promise.is_made_in(message)));

    let checklist: String = (0..1000).map(|n| format!("- [ ] Port module {n}\n")).collect();
    let story = |n| serde_json::json!({"title": format!("Port module {n}"), "passes": false});
    let stories = serde_json::to_string(&(0..1000).map(story).collect::<Vec<_>>())?;
    for (name, content) in [("BACKLOG.md", checklist), ("prd.json", stories)] {
        let plan = Plan::file(name);
        bench(&format!("read {name}"), &content, &|content| assert!(plan.parse(content).is_ok()));
    }
    Ok(())
}
