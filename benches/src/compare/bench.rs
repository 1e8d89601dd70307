//! Starting and timing processes in a scratch project.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use ralph_core::BoxError;

use crate::subject::{Report, STATE, Subject};

pub const AS_RALPH: &str = "BENCH_AS_RALPH";

/// A project with a prompt, and beside it an empty home.
pub struct Bench(tempfile::TempDir);

impl Bench {
    pub fn new() -> Result<Self, BoxError> {
        let bench = Self(tempfile::tempdir()?);
        fs::create_dir(bench.path(""))?;
        fs::write(bench.path("PROMPT.md"), "Do the next most important thing.\n".repeat(60))?;
        Ok(bench)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("project").join(name)
    }

    /// Runs a shell script, and returns the seconds that its process took.
    pub fn shell(&self, script: &str, arguments: &[&str]) -> Result<f64, BoxError> {
        Ok(self.time("sh", &[&["-c", script, "sh"], arguments].concat())?.0)
    }

    /// Runs `subject` in a process of its own, and returns the seconds that took and its report.
    pub fn ours(&self, subject: Subject) -> Result<(f64, Report), BoxError> {
        let subject = serde_json::to_string(&subject)?;
        let (seconds, report) = self.time(std::env::current_exe()?, &["--subject", &subject])?;
        Ok((seconds, serde_json::from_slice(&report)?))
    }

    /// Runs the `ralph` command, and returns the seconds that took and what it printed.
    pub fn ralph(&self, arguments: &[&str]) -> Result<(f64, String), BoxError> {
        let (variable, program) =
            (format!("{AS_RALPH}=1"), std::env::current_exe()?.display().to_string());
        let (seconds, printed) =
            self.time("env", &[&[&*variable, &program], arguments].concat())?;
        Ok((seconds, String::from_utf8(printed)?))
    }

    /// Each process starts with no state, and made-up credentials in the place of the user's variables.
    fn time(&self, program: impl AsRef<OsStr>, args: &[&str]) -> Result<(f64, Vec<u8>), BoxError> {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.path("")).stderr(Stdio::inherit());
        command.env_clear().env("HOME", self.0.path());
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.envs(crate::delivery::secrets());
        fs::create_dir(self.path(STATE))?;
        let started = Instant::now();
        let output = command.output()?;
        let seconds = started.elapsed().as_secs_f64();
        fs::remove_dir_all(self.path(STATE))?;
        if !output.status.success() {
            return Err(format!("{command:?} failed ({})", output.status).into());
        }
        Ok((seconds, output.stdout))
    }
}

/// Takes each of `N` measurements in turn, three times over, and returns the median of each.
pub fn medians<const N: usize>(
    round: impl Fn() -> Result<[f64; N], BoxError>,
) -> Result<[f64; N], BoxError> {
    let mut taken = (0..3).map(|_| round()).collect::<Result<Vec<_>, _>>()?;
    Ok(std::array::from_fn(|place| {
        taken.sort_by(|a, b| a[place].total_cmp(&b[place]));
        taken[1][place]
    }))
}
