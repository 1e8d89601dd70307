//! Whole processes, against their targets and against shell loops. It needs Linux, git and `sh`.
//!
//! `cargo run --release -p ralph-benches [ROW]...`

mod bench;
mod delivery;
mod lanes;
mod rows;
mod subject;

use std::process::ExitCode;

use ralph_core::BoxError;

use crate::bench::Bench;
use crate::subject::Subject;

fn main() -> Result<ExitCode, BoxError> {
    // This program stands in for `ralph`, so that the benchmark needs no other build.
    if std::env::var_os(bench::AS_RALPH).is_some() {
        return Ok(ralph_runner::main());
    }
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, subject] = &arguments[..]
        && flag == "--subject"
    {
        return serde_json::from_str::<Subject>(subject)?
            .run_and_report()
            .map(|()| ExitCode::SUCCESS);
    }
    let names = rows::ALL.map(|(name, _)| name);
    if let Some(unknown) = arguments.iter().find(|name| !names.contains(&name.as_str())) {
        return Err(format!("there is no row `{unknown}`; choose from {}", names.join(", ")).into());
    }
    println!("| Work | Target | Measured | Met |\n|---|---|---|---|");
    for (name, row) in rows::ALL {
        if arguments.is_empty() || arguments.iter().any(|wanted| wanted == name) {
            row(&Bench::new()?)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
