//! `ralph`: runs a coding agent again and again until checks outside the model pass.

fn main() -> std::process::ExitCode {
    ralph_runner::main()
}
