//! Both servers, repositories and workers, in one scratch directory.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use ralph_servers::{Postgres, Temporal};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// The agent is `claude.sh`, and the work is done once it has added four files.
const PROJECT: &str = r#"git init -q -b main
echo 'Add a file.' > PROMPT.md
echo 'test "$(ls | grep -c ^step-)" -ge 4' > check.sh
printf 'agent = "claude"\ngate = "sh check.sh"\n' > ralph.toml"#;

pub struct Cluster {
    pub postgres: Postgres,
    pub temporal: Temporal,
    root: tempfile::TempDir,
}

impl Cluster {
    pub async fn start() -> Self {
        let (postgres, temporal) = tokio::try_join!(Postgres::start(), Temporal::start()).unwrap();
        let cluster = Self { postgres, temporal, root: tempfile::tempdir().unwrap() };
        for dir in ["bin", "owner", "remotes", "signs"] {
            fs::create_dir(cluster.path(dir)).unwrap();
        }
        let claude = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fleet/claude.sh");
        symlink(claude, cluster.path("bin/claude")).unwrap();
        cluster
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub async fn database(&self) -> tokio_postgres::Client {
        let connected = tokio_postgres::connect(&self.postgres.url(), tokio_postgres::NoTls).await;
        let (client, connection) = connected.unwrap();
        tokio::spawn(connection);
        client
    }

    /// A command with a scratch home, and none of the variables of whoever runs the tests.
    pub fn program(&self, program: &str) -> Command {
        let path = format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(program);
        command.env_clear().current_dir(self.path("owner")).stdin(Stdio::null());
        command.env("PATH", path).env("HOME", self.path("owner")).env("SIGNS", self.path("signs"));
        // Scripted agents leave their signs outside the workspace. A test of the sandbox asks for one.
        command.env("RALPH_SANDBOX", "off");
        command.env("RALPH_DATABASE_URL", self.postgres.url());
        command.env("TEMPORAL_ADDRESS", self.temporal.address());
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_ralph-fleet"));
        command.args(args);
        command
    }

    pub fn fleet(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(args))
    }

    #[track_caller]
    pub fn sh(&self, dir: &str, script: &str) -> String {
        let identity = ["AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"];
        let mut sh = self.program("sh");
        sh.envs(identity.map(|name| (format!("GIT_{name}"), "owner")));
        Ran::of(sh.args(["-ec", script]).current_dir(self.path(dir))).exits(0).out.trim().into()
    }

    /// Makes a bare repository of the usual project and what `setup` adds, and returns its path.
    pub fn repo(&self, name: &str, setup: &str) -> String {
        let bare = self.path(&format!("remotes/{name}")).display().to_string();
        let commit = format!("git add -A; git commit -qm Start; git clone -q --bare . '{bare}'");
        self.sh("owner", &format!("mkdir '{name}'; cd '{name}'\n{PROJECT}\n{setup}\n{commit}"));
        bare
    }

    #[track_caller]
    pub fn submit(&self, repo: &str, flags: &[&str]) -> String {
        self.fleet(&[&["submit", "--repo", repo], flags].concat()).exits(0).out.trim().into()
    }

    #[track_caller]
    pub fn wait(&self, run: &str, exit_code: i32) -> Value {
        self.fleet(&["wait", run, "--json"]).exits(exit_code).json()
    }

    pub fn status(&self, run: &str) -> Value {
        self.fleet(&["status", run, "--json"]).exits(0).json()
    }

    pub fn worker(&self, name: &str, flags: &[&str]) -> Worker {
        self.start_worker(name, self.command(&[]), flags)
    }

    /// The worker has a home, a temporary directory and a state directory of its own, in `name`.
    pub fn start_worker(&self, name: &str, mut command: Command, flags: &[&str]) -> Worker {
        let (dir, log) = (self.path(name), self.path(&format!("{name}.log")));
        fs::create_dir_all(dir.join("tmp")).unwrap();
        let file = fs::File::create(&log).unwrap();
        command.args(["worker", "--state-dir", "state"]).args(flags).current_dir(&dir);
        command.env("HOME", &dir).env("TMPDIR", dir.join("tmp"));
        let child = command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        Worker { child, dir, log }
    }

    /// Makes every agent wait at the start of this iteration.
    pub fn hold(&self, iteration: u32) {
        fs::write(self.path(&format!("signs/hold-{iteration}")), "").unwrap();
    }

    pub fn release(&self, iteration: u32) {
        fs::remove_file(self.path(&format!("signs/hold-{iteration}"))).unwrap();
    }

    pub fn sign(&self, name: &str) -> String {
        fs::read_to_string(self.path("signs").join(name)).unwrap_or_default()
    }

    /// The process id of each call of the run's agent so far.
    pub fn calls(&self, run: &str) -> Vec<String> {
        self.sign(&format!("calls-{run}")).lines().map(str::to_owned).collect()
    }

    /// Waits for the agent's call number `call`, and returns its process id.
    pub fn until_call(&self, run: &str, call: usize) -> String {
        eventually("the agent is called", || self.calls(run).len() >= call);
        self.calls(run).remove(call - 1)
    }
}

pub struct Worker {
    child: Child,
    pub dir: PathBuf,
    log: PathBuf,
}

impl Worker {
    pub fn id(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.id(), signal).unwrap();
    }

    pub fn printed(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("the worker exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.log.display(), self.printed());
        }
    }
}

#[derive(Debug)]
pub struct Ran {
    code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let [out, err] = ["out", "err"].map(|name| dir.path().join(name));
        command.stdout(fs::File::create(&out).unwrap()).stderr(fs::File::create(&err).unwrap());
        let mut child = command.spawn().unwrap();
        if !happens(|| child.try_wait().unwrap().is_some()) {
            child.kill().unwrap();
        }
        let code = child.wait().unwrap().code();
        Self { code, out: fs::read_to_string(out).unwrap(), err: fs::read_to_string(err).unwrap() }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.out.contains(text), "{text:?} is not in {self:#?}");
        self
    }

    #[track_caller]
    pub fn refuses(self, text: &str) -> Self {
        assert!(self.err.contains(text), "{text:?} is not in {self:#?}");
        self.exits(2)
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

/// A process that has ended may be a zombie for a while.
pub fn is_running(process: &str) -> bool {
    let stat = fs::read_to_string(Path::new("/proc").join(process).join("stat"));
    stat.is_ok_and(|stat| !stat.contains(") Z "))
}

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    assert!(happens(holds), "never happened: {what}");
}

fn happens(mut holds: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !holds() {
        if started.elapsed() > Duration::from_mins(3) {
            return false;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    true
}
